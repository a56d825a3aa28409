"""Contracts on columns with units, codes and ticks, and on real tables."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from fewshift.jobs.contract import draft_contract
from fewshift.jobs.validation import check_table
from fewshift.tables.inference import for_target, infer_schema
from fewshift.tables.labels import encode_labels
from fewshift.tables.names import Roles
from fewshift.tables.read import read_bytes, read_table

ROLES = Roles(label="label")


def sample(seed=100, rows=100):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "weight": [f"{kilos:.2f} kg" for kilos in rng.uniform(20, 90, rows)],
            "call": [f"0:{minutes:02}:30" for minutes in rng.integers(0, 60, rows)],
            "level": np.where(np.arange(rows) % 10, rng.random(rows), -999),
            "ticked": np.where(np.arange(rows) % 2, "1", ""),
            "diag": rng.choice(["428", "414", "250"], rows),
            "label": rng.choice(["ok", "bad"], rows),
        }
    )


def saved(frame):
    return read_bytes(frame.to_csv(index=False), roles=ROLES, origin="new.csv")


def draft(path, table):
    classes = encode_labels(table.frame.label).classes
    return draft_contract(path, "claims", table, infer_schema(table.frame, ROLES), ROLES, classes)


@pytest.fixture
def contract(tmp_path):
    return draft(tmp_path / "claims.json", saved(sample()))


def test_a_draft_keeps_the_columns_as_they_were_inferred(contract):
    frame = saved(sample()).frame
    assert infer_schema(frame, contract.roles_for(frame, ROLES)) == infer_schema(frame, ROLES)
    lines = json.loads(contract.path.read_text())["meta"]["fewshift"]["columns"]
    assert (lines["weight"]["unit"], lines["call"]["unit"]) == ("kg", "seconds")
    assert (lines["level"]["missing"], lines["level"]["min"]) == ([-999], 0)
    checked = check_table(contract, saved(sample(101)), role="source")
    assert (checked.violations, checked.warnings) == ((), ())


def test_another_unit_and_a_misspelled_label_are_named(contract):
    rows = sample(101)
    rows.loc[3, ["weight", "label"]] = ["110 lb", "ok."]
    text = str(check_table(contract, saved(rows), role="target"))
    assert "'weight' is not a number in kg in 1 of 100 rows" in text
    assert "'ok.' is near the class 'ok'" in text
    assert "value_set" not in text


def test_codes_with_letters_turn_a_number_into_a_category(contract):
    rows = sample(101)
    rows.loc[:3, "diag"] = "V57"
    table = saved(rows)
    checked = check_table(contract, table, role="source")
    assert checked.passed
    warning = checked.warnings[0]
    assert (warning.code, warning.columns, warning.rows) == ("unseen_categories", ("diag",), 4)
    assert contract.roles_for(table.frame, ROLES).types["diag"] == "category"


@pytest.mark.parametrize("family", ["diabetes_readmission", "nhanes_diabetes", "sba_loans"])
def test_real_tables_read_alike_by_every_route_and_later_ones_pass(shared_data, tmp_path, family):
    first, later = sorted((shared_data / "tables" / family).glob("*.parquet"))[:2]
    frame = pd.read_parquet(first)[:1500]
    frame.to_parquet(tmp_path / "first.parquet")
    schema = infer_schema(frame, ROLES)
    for table in (saved(frame), read_table(tmp_path / "first.parquet", roles=ROLES)):
        assert infer_schema(table.frame, ROLES) == schema
        assert_array_equal(schema.encode(table.frame).values, schema.encode(frame).values)
    target = saved(pd.read_parquet(later)[:4000])
    assert check_table(draft(tmp_path / "c.json", table), target, role="target").passed
    assert len(for_target(schema, frame, target.frame).encode(target.frame).values) == len(
        target.frame
    )
