import json
import threading
import uuid

import numpy as np
import pandas as pd
import psutil
import pytest

from fewshift.errors import ContractError, InputError, UnavailableError
from fewshift.jobs import validation
from fewshift.jobs.contract import load_contract
from fewshift.jobs.encoding import encode_job, encode_tables
from fewshift.jobs.ingest import Ingested, ingest, unchanging, unfinished
from fewshift.jobs.job import Job
from fewshift.jobs.rows import Screening, admit, assemble, check_tables, validated
from fewshift.jobs.validation import check_table, failing_tables
from fewshift.tables.inference import infer_schema
from fewshift.tables.schema import Schema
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
    admit(job(source="s"), tmp_path / "m.json", Ingested.of(Table.of(rows(0, 100))))
    return tmp_path / "m.json"


def test_ingestion_judges_nothing_and_drafts_nothing(tmp_path):
    write_table(tmp_path / "in/1.csv", [rows(1)])
    write_table(tmp_path / "in/2.csv", [rows(2).drop(columns="x")])
    (tmp_path / "in/3.csv").write_text("")
    ingested = ingest(job(watch=str(tmp_path / "in")))
    assert len(ingested.watch) == 2 and list(ingested.unreadable) == [str(tmp_path / "in/3.csv")]
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_without_an_id_late_labels_reach_an_unlabelled_source(tmp_path):
    for day in (1, 2):
        write_table(tmp_path / f"in/{day}.csv", [rows(day).drop(columns="y")])
    write_table(tmp_path / "labels/1.csv", [rows(1)])
    watched = job(watch=str(tmp_path / "in"), labels=str(tmp_path / "labels"))
    tables = admit(watched, tmp_path / "m.json", ingest(watched))
    assert tables.source.frame["y"].tolist() == rows(1)["y"].tolist()


@pytest.mark.parametrize(
    ("changes", "keys", "cause"),
    [
        ({"y": "ill"}, {}, "one class only"),
        ({"y": None}, {}, "No source row has a label"),
        ({"y": np.arange(30) / 7}, {}, "measurement"),
        ({"w": 0}, {"weight": "w"}, "Every row weight"),
        ({"w": [1, 0] * 15}, {"weight": "w"}, "one class only"),
        ({"t": "soon"}, {"time": "t"}, "soon"),
        ({"x": ["oops", *range(29)]}, {"types": {"x": "number"}}, "oops"),
        ({}, {"types": {"ward": "date"}}, "ward"),
        ({}, {"positive": "sick"}, "sick"),
    ],
)
def test_a_source_that_cannot_be_trained_on_leaves_no_contract(tmp_path, changes, keys, cause):
    source = Ingested.of(Table.of(rows(1).assign(**changes)))
    with pytest.raises(InputError, match=cause):
        admit(job(source="s", **keys), tmp_path / "m.json", source)
    assert not (tmp_path / "m.json").exists()


def test_a_first_run_encodes_each_table_once(tmp_path, monkeypatch):
    sizes, encode = [], Schema.encode

    def counted(schema, frame, *more):
        sizes.append(len(frame))
        return encode(schema, frame, *more)

    monkeypatch.setattr(Schema, "encode", counted)
    given, target = job(source="s"), rows(2, 40)
    sides = Table.of(rows(1, 2500)), Table.of(target.drop(columns="y"))
    tables = admit(given, tmp_path / "m.json", Ingested(*sides, labels=[Table.of(target.head(9))]))
    tables = validated(given, tables, check_tables(given, tables))
    dataset = encode_job(given, tables, previous=None, champion=None, now=0.0).dataset
    # The first is the sample in which a column that gives the label away would show.
    assert sizes == [2000, 2500, 40] and dataset.target.trainable.sum() == 9


def test_late_labels_without_an_id_share_the_runs_one_schema(tmp_path, monkeypatch):
    day = pd.date_range("2024-01-01", periods=200)
    frame = rows(1, 200).assign(day=day, leak=lambda frame: frame["y"] + "!")
    ingested = Ingested.of(Table.of(frame.drop(columns="y")), Table.of(frame.assign(known=day)))
    given = job(source="s", time="day", label_time="known")
    admit(given, tmp_path / "m.json", ingested)
    calls = []
    monkeypatch.setattr(
        "fewshift.jobs.rows.infer_schema", lambda *given: calls.append(1) or infer_schema(*given)
    )
    tables = admit(given, tmp_path / "m.json", ingested)
    dataset = encode_tables(given, tables)
    anew = infer_schema(tables.source.frame, tables.roles, dataset.source.codes)
    assert len(calls) == 1 and dataset.schema == anew
    assert dataset.schema.notes == anew.notes and anew.notes[-1].columns == ("leak",)


def test_a_broken_target_is_the_contracts_to_refuse_whatever_the_labels(tmp_path, contract):
    frames = {"source": rows(1), "target": rows(2).drop(columns=["x", "y"]), "labels": rows(2)}
    for name, frame in frames.items():
        write_table(tmp_path / f"{name}.csv", [frame])
    given = job(**{name: str(tmp_path / f"{name}.csv") for name in frames})
    results = check_tables(given, admit(given, contract, ingest(given)))
    assert [(v.code, v.columns) for v in results["target"].violations] == [
        ("missing_column", ("x",))
    ]


def test_the_labels_dates_are_not_called_unused(tmp_path, contract):
    day = pd.date_range("2024-01-01", periods=100)
    frame = rows(1, 100).assign(day=day, known=day, extra=range(100))
    given = job(source="s", time="day", label_time="known")
    tables = admit(given, contract, Ingested.of(Table.of(frame)))
    notes = validated(given, tables, check_tables(given, tables)).notes
    assert [note.columns for note in notes if note.code == "unlisted_columns"] == [("extra",)]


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
    found = failing_tables(load_contract(contract), tables, "target")
    assert found == [check_table(load_contract(contract), tables[n], role="target") for n in faults]


def test_sound_files_are_checked_at_once(contract, monkeypatch):
    calls, run = [], validation.run_rules
    monkeypatch.setattr(validation, "run_rules", lambda *given: calls.append(1) or run(*given))
    tables = [Table.of(rows(n), f"{n}.csv") for n in range(20)]
    assert not failing_tables(load_contract(contract), tables, "target")
    assert len(calls) == 2  # on the rows, and on the column statistics


def test_a_rule_on_a_share_is_not_diluted_by_the_other_files(contract):
    suite = json.loads(contract.read_text())
    kwargs = {"column": "x", "mostly": 0.7}
    suite["expectations"].append({"type": "expect_column_values_to_not_be_null", "kwargs": kwargs})
    contract.write_text(json.dumps(suite))
    tables = [Table.of(rows(n), f"{n}.csv") for n in range(3)]
    tables.append(Table.of(rows(3).assign(x=np.nan), "empty.csv"))
    assert [
        found.origin for found in failing_tables(load_contract(contract), tables, "target")
    ] == ["empty.csv"]


def dated(day, **changes):
    columns = {
        "a": [n % 7 + day / 10 for n in range(60)],
        "y": ["ill", "well"] * 30,
        "when": f"2024-01-0{day}",
    }
    return pd.DataFrame(columns | changes)


def watching(folder, **keys):
    return Job(name="m", label="y", watch=str(folder), settle_seconds=0, **keys)


def test_files_that_cannot_be_ordered_or_drafted_from_do_not_jam_the_job(tmp_path):
    changes = [{"a": ["oops", *range(59)]}, {"when": ["2062-01-02"] + ["2024-01-02"] * 59}, {}]
    (tmp_path / "in").mkdir()
    for day, changed in enumerate([*changes, {"when": "soon"}], 1):
        dated(day, **changed).to_csv(tmp_path / f"in/{day}.csv", index=False)
    job, screening = watching(tmp_path / "in", time="when"), Screening()
    for culprit in (r"4\.csv", "line 2 of"):
        with pytest.raises(InputError, match=culprit):
            admit(job, tmp_path / "m.json", ingest(job), screening)
        screening = Screening(screening.verdicts())
    source, target = admit(job, tmp_path / "m.json", ingest(job), screening).sides
    assert len(source.frame) == 60 and target.origin.endswith("3.csv")


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux tells which files are open for writing")
def test_a_file_that_a_stalled_writer_holds_open_waits(tmp_path):
    dated(1).to_csv(tmp_path / "1.csv", index=False)
    with (tmp_path / "2.csv").open("w+") as file:
        dated(2).to_csv(file, index=False)
        file.flush()
        ingested = ingest(watching(tmp_path))
    assert len(ingested.watch) == 1 and [note.code for note in ingested.notes] == [
        "unfinished_file"
    ]


def test_a_file_that_changes_is_unfinished(tmp_path):
    growing, done = tmp_path / "growing.csv", tmp_path / "done.csv"
    growing.write_text("a\n")
    done.write_text("a\n")
    threading.Timer(0.3, growing.write_text, ["a\n1\n"]).start()
    assert unfinished([growing, done], 2) == {growing}
    with pytest.raises(UnavailableError, match="still being written"), unchanging([done]):
        done.write_text("a\n1\n")


@pytest.mark.parametrize(
    ("keys", "source", "target"),
    [
        ({}, [5, 6, 1, 2], [3, 4]),
        ({"time": "t"}, [1, 2, 3, 4], [5, 6]),
        ({"target_files": 9}, [5, 6], [1, 2, 3, 4]),
        ({"time": "t", "target_rows": 3}, [1, 2, 3], [5, 6, 4]),
        ({"watch": {"url_env": "DB", "query": "q"}, "time": "t"}, [5, 1, 2, 3, 4], [6]),
    ],
)
def test_the_newest_files_or_rows_are_the_target(keys, source, target):
    job = Job.model_validate({"name": "m", "label": "y", "watch": "in"} | keys)
    files = [Table.of(pd.DataFrame({"t": times})) for times in ([5, 6], [1, 2], [3, 4])]
    sides = assemble(job, Ingested(watch=files)).sides
    assert [side.frame["t"].tolist() for side in sides] == [source, target]


@pytest.mark.parametrize(("keys", "notes"), [({}, 1), ({"labels": "labels.csv"}, 0)])
def test_files_need_no_label_column_where_labels_come_apart(tmp_path, keys, notes):
    stream = [Table.of(dated(day).drop(columns="y")) for day in (2, 3)]
    tables = assemble(
        watching(tmp_path, id="a", **keys), Ingested(Table.of(dated(1)), watch=stream)
    )
    assert sum(note.columns == ("y",) for note in tables.notes) == notes
