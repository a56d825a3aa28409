import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from fewshift.errors import InputError
from fewshift.jobs.contract import draft_contract, load_contract
from fewshift.jobs.validation import check_location, check_table
from fewshift.jobs.workspace import Workspace
from fewshift.tables.inference import infer_schema
from fewshift.tables.labels import encode_labels
from fewshift.tables.names import Roles
from fewshift.tables.options import ReadOptions
from fewshift.tables.read import read_bytes, read_table
from fewshift.tables.table import Table

ROLES = Roles(label="y", id="id")


def sample(seed=100, rows=200):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": [f"{row:04}" for row in range(rows)],
            "size": random.random(rows) * 10,
            "age": np.where(random.random(rows) < 0.1, np.nan, random.integers(20, 80, rows)),
            "site": random.choice(["north", "south"], rows),
            "flag": random.random(rows) < 0.5,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 99, rows), "D"),
            "unit": "mm",
            "y": random.integers(0, 2, rows),
        }
    )


def saved(frame):
    return read_bytes(frame.to_csv(index=False), roles=ROLES, origin="new.csv")


def draft(path, table, roles=ROLES, options=None):
    classes = encode_labels(table.frame[roles.label]).classes
    return draft_contract(
        path, "scans", table, infer_schema(table.frame, roles), roles, classes, options
    )


def check(path, table, role):
    return check_table(load_contract(path), table, role=role)


def check_file(path, location):
    return check_location(Workspace(path.parent), str(path), location, {})


def changed(frame, row, column, value):
    frame = frame.astype({column: object})
    frame.loc[row, column] = value
    return frame


def edit(path, change):
    suite = json.loads(path.read_text())
    change(suite)
    path.write_text(json.dumps(suite))


def add(path, kind, severity="critical", **kwargs):
    rule = {"type": f"expect_{kind}", "kwargs": kwargs, "severity": severity}
    edit(path, lambda suite: suite["expectations"].append(rule))


@pytest.fixture
def path(tmp_path):
    draft(tmp_path / "contracts" / "scans.json", saved(sample()))
    return tmp_path / "contracts" / "scans.json"


def test_a_draft_is_a_short_suite_that_is_never_overwritten(path):
    import great_expectations as gx

    text = path.read_text()
    assert len(text.splitlines()) < 90
    assert len(gx.ExpectationSuite(**json.loads(text)).expectations) == 7
    draft(path, saved(sample().drop(columns="age")))
    assert path.read_text() == text
    assert list(path.parent.iterdir()) == [path]


def test_more_of_the_same_data_passes_in_silence(path, capfd):
    same = sample(101).rename(columns=str.upper).iloc[:, ::-1].astype({"Y": float})
    validation = check(path, saved(same), role="source")
    assert (validation.passed, validation.warnings) == (True, ())
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("spoil", "column", "count", "shown"),
    [
        (lambda f: f[:0], None, None, "no rows"),
        (lambda f: f.rename(columns={"size": "sise"}), "size", None, "Did you mean 'sise'"),
        (lambda f: f.drop(columns="y"), "y", None, "'y' is missing"),
        (lambda f: changed(f, 5, "size", "big"), "size", 1, "line 7 of new.csv: 'big'"),
        (lambda f: f.assign(size=f.site), "size", 200, "is not a number"),
        (lambda f: f.assign(size=f.flag), "size", 200, "is not a number"),
        (lambda f: f.assign(site=f["size"]), "site", 200, "is not a category"),
        (lambda f: changed(f, 0, "flag", "maybe"), "flag", 1, "is not a boolean"),
        (lambda f: changed(f, 0, "day", "soon"), "day", 1, "line 2 of new.csv: 'soon'"),
        (lambda f: changed(f, [3, 4], "y", "<new>"), "y", 2, 'add "<new>" to this rule'),
    ],
)
def test_broken_data_is_a_violation(path, spoil, column, count, shown):
    validation = check(path, saved(spoil(sample())), role="source")
    (violation,) = json.loads(json.dumps(validation.to_dict()))["violations"]
    assert (violation["column"], violation["count"]) == (column, count)
    assert not validation.passed
    assert shown in str(validation)
    assert violation["rule"] in str(validation)


def test_shifted_data_only_warns_until_the_owner_says_otherwise(path):
    frame = sample()
    shifted = saved(changed(frame, 0, "site", "west").assign(size=frame["size"] + 99, age=None))
    validation = check(path, shifted, role="target")
    assert validation.passed
    counts = {(warning.code, *warning.columns): warning.rows for warning in validation.warnings}
    assert counts == {
        ("out_of_range", "size"): 200,
        ("excess_gaps", "age"): 200,
        ("unseen_categories", "site"): 1,
    }
    assert [note.code for note in validation.notes] == ["out_of_range", "excess_gaps"]
    assert [found.severity for found in validation.warnings].count("note") == 1
    path.write_text(path.read_text().replace('"severity": "warning"', '"severity": "critical"'))
    assert len(check(path, shifted, role="target").violations) == 3


def test_a_doubtful_date_is_read_as_in_the_source(tmp_path):
    frame = sample().assign(day=lambda rows: rows.day.dt.strftime("%d/%m/%y"))
    draft(path := tmp_path / "scans.json", saved(frame))
    add(path, "column_values_to_be_between", column="day", min_value="2024-02-01")
    for day, passes in (("01/02/24", True), ("02/01/24", False)):
        frame[:3].assign(day=day).to_csv(tmp_path / "new.csv", index=False)
        assert check_file(path, tmp_path / "new.csv").passed == passes


def test_labels_may_be_lacking(path):
    partly = saved(changed(changed(sample(), 0, "y", None), 1, "y", "NA"))
    assert check(path, partly, role="source").passed
    add(path, "column_values_to_not_be_null", column="y")
    assert check(path, partly, role="source").violations[0].rows == 2
    for target in (partly, saved(sample().drop(columns="y")), saved(sample().assign(y=None))):
        assert check(path, target, role="target").passed


def test_late_labels_meet_the_label_rule_alone(path):
    late = sample()[["id", "y"]]
    assert check(path, saved(late), role="labels").passed
    assert not check(path, saved(late.assign(y=2)), role="labels").passed
    edit(path, lambda suite: suite["expectations"][2]["kwargs"]["value_set"].append("2"))
    assert check(path, saved(late.assign(y=2.0)), role="labels").passed


@pytest.mark.parametrize(
    ("kind", "kwargs"),
    [
        ("column_values_to_be_between", {"column": "Size", "max_value": 9}),
        ("column_values_to_be_between", {"column": "day", "min_value": "2024-01-10"}),
        ("column_values_to_be_unique", {"column": "site"}),
        ("column_values_to_match_regex", {"column": "id", "regex": "^00"}),
        ("column_mean_to_be_between", {"column": "age", "max_value": 30}),
        ("compound_columns_to_be_unique", {"column_list": ["site", "flag"]}),
        ("column_pair_values_a_to_be_greater_than_b", {"column_A": "size", "column_B": "age"}),
        ("table_column_count_to_equal", {"value": 7}),
        ("table_row_count_to_be_between", {"min_value": 500}),
        ("column_to_exist", {"column": "operator"}),
        (
            "column_values_to_be_in_set",
            {
                "column": "y",
                "value_set": [0],
                "row_condition": "age > 50",
                "condition_parser": "pandas",
            },
        ),
    ],
)
def test_the_owners_rules_are_enforced(path, kind, kwargs):
    add(path, kind, **kwargs)
    add(path, "column_values_to_be_unique", column="id")
    add(path, "table_column_count_to_equal", value=8)
    add(path, "column_values_to_be_null", "warning", column="unit")
    validation = check(path, saved(sample()), role="source")
    (violation,) = validation.to_dict()["violations"]
    assert kind in violation["rule"]
    assert "could not be checked" not in violation["message"]
    assert [warning.columns for warning in validation.warnings] == [("unit",)]


def test_a_retired_column_is_deleted_in_one_place(path):
    source, target = saved(sample()), saved(sample().drop(columns="age"))
    assert 'delete "age" from column_set' in str(check(path, target, role="target"))
    edit(path, lambda suite: suite["expectations"][1]["kwargs"]["column_set"].remove("age"))
    assert check(path, target, role="target").passed
    (unlisted,) = check(path, source, role="source").warnings
    assert (unlisted.code, unlisted.columns) == ("unlisted_columns", ("age",))
    schema = infer_schema(source.frame, load_contract(path).roles_for(source.frame, ROLES))
    assert schema.names == ("size", "site", "flag", "day")
    assert (len(schema.encode(target.frame).values), len(schema.columns)) == (200, 4)


def test_a_column_gone_from_one_file_of_a_folder(path, tmp_path):
    sample().to_csv(tmp_path / "1.csv", index=False)
    sample(rows=9).drop(columns="size").to_csv(tmp_path / "2.csv", index=False)
    (violation,) = check_file(path, tmp_path / "*.csv").violations
    assert (violation.columns, violation.rows) == (("size",), 9)
    assert "2.csv" in violation.text


def test_a_file_is_checked_from_the_contract_alone(tmp_path):
    options = ReadOptions(missing=("unknown",))
    changed(sample(), 0, "size", "unknown").to_csv(file := tmp_path / "t.csv", index=False)
    draft(path := tmp_path / "scans.json", read_table(file, options, ROLES), options=options)
    assert check_file(path, file).passed
    assert (load_contract(path).roles, load_contract(path).classes) == (ROLES, (0, 1))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 4', '"format": 5', "format 5.*Upgrade"),
        ('"min_value": 1}', '"min_value": 1,}', r"Line \d+ .* JSON"),
        (
            "row_count_to_be",
            "rowcount_to_be",
            "Did you mean 'expect_table_row_count_to_be_between'",
        ),
        ('"min_value"', '"minimum"', "minimum"),
        ('"severity": "warning"', '"severity": "mild"', "'mild'"),
        ('"severity"', '"severty"', "'severty'"),
        ('"kind": "date"', '"kind": "time"', "'time'"),
    ],
)
def test_a_faulty_edit_is_refused_and_never_skipped(path, old, new, message):
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        check(path, saved(sample()), role="source")


def test_a_feature_named_like_the_label_is_not_the_label(tmp_path):
    frame = sample().rename(columns={"size": "Y"})
    draft(path := tmp_path / "scans.json", Table.of(frame))
    assert check(path, Table.of(frame.drop(columns="y")), role="target").passed
    for gone in "yY":
        validation = check(path, Table.of(frame.drop(columns=gone)), role="source")
        assert [violation.columns for violation in validation.violations] == [(gone,)]


def test_wide_and_sparse_tables(tmp_path):
    wide = pd.DataFrame(np.random.default_rng(100).normal(size=(50, 2000))).add_prefix("f")
    draft(path := tmp_path / "wide.json", Table.of(wide.assign(y=1)))
    validation = check(path, Table.of(wide + 50), role="target")
    assert (validation.passed, len(validation.warnings)) == (True, 2000)
    assert len(str(validation).splitlines()) < 20
    draft(path := tmp_path / "sparse.json", read_bytes("1 1:1 9:2\n-1 2:1\n", roles=ROLES))
    assert check(path, read_bytes("1 30:1\n", roles=ROLES), role="source").passed
    assert not check(path, read_bytes("5 1:1\n", roles=ROLES), role="source").passed


def test_checks_on_several_threads_do_not_mix(path):
    tables = [saved(sample().assign(y=label)) for label in (0, 5, 1, 6)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda table: check(path, table, role="source"), tables)
    assert [result.passed for result in results] == [True, False, True, False]
