import json
import uuid

import numpy as np
import pandas as pd
import pytest

from fewshift.errors import ContractError
from fewshift.jobs import validation as _check
from fewshift.jobs.contract import load_contract
from fewshift.jobs.drafting import check_tables, ensure_contract
from fewshift.jobs.ingest import ingest
from fewshift.jobs.job import Job
from fewshift.jobs.rows import Screening, admit
from fewshift.jobs.validation import breaches, check_contract
from fewshift.tables.table import Table
from fewshift.tables.write import write_table


def rows(seed, count=30):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "x": rng.normal(size=count).round(4),
            "ward": rng.choice(["north", "south"], count),
            "y": np.resize(["ill", "well"], count),
        }
    )


def job(**keys):
    return Job(name="m", label="y", settle_seconds=0, **keys)


@pytest.fixture
def contract(tmp_path):
    ensure_contract(job(source="s"), tmp_path / "m.json", Table.of(rows(0, 100)))
    return tmp_path / "m.json"


def test_ingestion_judges_nothing_and_drafts_nothing(tmp_path):
    write_table(tmp_path / "in/1.csv", [rows(1)])
    write_table(tmp_path / "in/2.csv", [rows(2).drop(columns="x")])
    (tmp_path / "in/3.csv").write_text("")
    delivery = ingest(job(watch=str(tmp_path / "in")))
    assert [isinstance(part.content, Table) for part in delivery.stream] == [True, True, False]
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_without_an_id_late_labels_reach_an_unlabelled_source(tmp_path):
    for day in (1, 2):
        write_table(tmp_path / f"in/{day}.csv", [rows(day).drop(columns="y")])
    write_table(tmp_path / "labels/1.csv", [rows(1)])
    watched = job(watch=str(tmp_path / "in"), labels=str(tmp_path / "labels"))
    tables = admit(watched, tmp_path / "m.json", ingest(watched))
    assert tables.source.frame["y"].tolist() == rows(1)["y"].tolist()


def test_a_broken_target_is_the_contracts_to_refuse_whatever_the_labels(tmp_path, contract):
    frames = {"source": rows(1), "target": rows(2).drop(columns=["x", "y"]), "labels": rows(2)}
    for name, frame in frames.items():
        write_table(tmp_path / f"{name}.csv", [frame])
    given = job(**{name: str(tmp_path / f"{name}.csv") for name in frames})
    results = check_tables(contract, admit(given, contract, ingest(given)))
    assert "'x' is missing" in results["target"].text


def test_a_folder_at_a_url_is_watched_and_a_bad_object_stops_one_run(contract):
    folder = f"memory://{uuid.uuid4().hex}/in"
    for day, frame in enumerate([rows(1), rows(2, 20), rows(3).drop(columns="x")]):
        write_table(f"{folder}/day={day}/part.csv", [frame])
    watched, first = job(watch=folder), Screening()
    with pytest.raises(ContractError, match="day=2"):
        admit(watched, contract, ingest(watched), first)
    tables = admit(watched, contract, ingest(watched), Screening(first.verdicts()))
    assert [len(table.frame) for table in tables.sides] == [30, 20]


def test_many_files_get_the_verdicts_that_each_would_get_alone(contract):
    faults = {
        3: rows(3).drop(columns="x"),
        4: rows(4).assign(x=["broken", *range(29)]),
        11: rows(11).assign(y="unknown"),
        12: rows(12).assign(ward="7"),
        20: rows(20).head(0),
    }
    tables = [Table.of(faults.get(n, rows(n)), f"{n}.csv") for n in range(24)]
    found = breaches(load_contract(contract), tables, "target")
    assert found == [check_contract(contract, tables[n], role="target") for n in faults]


def test_sound_files_are_checked_at_once(contract, monkeypatch):
    calls, run = [], _check.run_rules
    monkeypatch.setattr(_check, "run_rules", lambda *given: calls.append(1) or run(*given))
    tables = [Table.of(rows(n), f"{n}.csv") for n in range(20)]
    assert not breaches(load_contract(contract), tables, "target")
    assert len(calls) == 1


def test_a_rule_on_a_share_is_not_diluted_by_the_other_files(contract):
    suite = json.loads(contract.read_text())
    kwargs = {"column": "x", "mostly": 0.7}
    suite["expectations"].append({"type": "expect_column_values_to_not_be_null", "kwargs": kwargs})
    contract.write_text(json.dumps(suite))
    tables = [Table.of(rows(n), f"{n}.csv") for n in range(3)]
    tables.append(Table.of(rows(3).assign(x=np.nan), "empty.csv"))
    assert [found.origin for found in breaches(load_contract(contract), tables, "target")] == [
        "empty.csv"
    ]
