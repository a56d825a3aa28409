import os
import pickle
import uuid
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import polars
import pytest
import sqlalchemy
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from fewshift.errors import FewshiftError, InputError
from fewshift.pyfunc import answer
from fewshift.scoring import outputs
from fewshift.scoring.record import changed_cells
from fewshift.scoring.rows import KeyCounts
from fewshift.scoring.run import Spool
from fewshift.tables import read
from fewshift.tables.read import read_table
from fewshift.tables.row_ids import audit_marks

COLUMNS = ["prediction", "probability_0", "probability_1"]
SLOW = pytest.mark.slow


def test_each_row_is_scored_once_and_keeps_its_first_answer(any_office):
    office = any_office
    office.store(office.claims(40))
    assert office.score().scored == 40
    first = office.answers()
    assert office.score().scored == 0
    office.store(office.claims(50)[::-1])
    assert office.score(version=2).scored == 10
    answers = office.answers().set_index("claim").loc[office.claims(50)["claim"]]
    assert list(answers) == [*COLUMNS, "model_version", "scored_at"]
    assert answers["model_version"].tolist() == [1] * 40 + [2] * 10
    pd.testing.assert_frame_equal(answers[:40], first.set_index("claim"), check_like=True)
    expected = answer(office.champion.model, office.claims(50)).table
    np.testing.assert_allclose(answers[COLUMNS], expected)
    age = pd.Timestamp.now("UTC") - pd.to_datetime(answers["scored_at"], utc=True)
    assert age.abs().max() < pd.Timedelta(minutes=10)

    with pytest.raises(InputError, match=r"another shape.*'reason_1', 'reason_1_value'"):
        office.begin(reasons=1)
    with pytest.raises(InputError, match="answers of the job 'm'"):
        office.begin(name="second")
    assert office.score(name="second", takes_over="m").scored == 0
    with pytest.raises(InputError, match="answers of the job 'second'"):
        office.begin()


def test_an_audit_can_be_turned_on_and_off_in_an_output_that_has_answers(any_office):
    office = any_office
    for count, share in ((20, 0), (220, 0.5), (230, 0)):
        office.store(office.claims(count))
        office.score(audit=share)
    answers = office.answers().set_index("claim").loc[office.claims(230)["claim"]].reset_index()
    assert answers["audit"].notna().tolist() == [False] * 20 + [True] * 200 + [False] * 10
    drawn = answers[20:220]
    expected = audit_marks(drawn["claim"], drawn["prediction"].to_numpy() == 1, 0.5)
    assert expected.any() and drawn["audit"].astype(bool).tolist() == expected.tolist()
    if (folder := office.root / "answers").exists():
        assert polars.read_parquet(folder)["audit"].sum() == expected.sum()
    office.store(office.claims(230).assign(amount=0.5))
    assert len(office.score().ledger.set_aside) == 230, "the record is whole"


def test_a_write_that_is_cut_off_adds_nothing_and_a_repeated_one_adds_once(any_office):
    office = any_office
    office.store(office.claims(20))
    office.score()
    office.store(office.claims(40))
    run, answers = office.prepare()

    class CutOff:
        def __iter__(self):
            yield next(iter(answers))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run.write(CutOff())
    assert len(office.answers()) == 20
    for _ in range(2):
        run.write(answers)
    assert sorted(office.answers()["claim"]) == sorted(office.claims(40)["claim"])

    # Of two runs that no lock keeps apart, only one writes.
    office.store(office.claims(45))
    run, answers = office.prepare()
    office.score()
    with pytest.raises(FewshiftError, match="Another process"):
        run.write(answers)
    assert len(office.answers()) == 45


def test_whole_ids_stay_numbers_and_any_other_is_set_aside(any_office):
    office = any_office
    office.store(office.claims(3).assign(claim=[1, 2, 2**62 + 1]))
    office.score(reasons=3)
    office.store(office.claims(7).assign(claim=["1.0", "2", "3", "005", "A6", "9" * 20, "02"]))
    aside = office.score(reasons=3).ledger.set_aside
    assert aside[["id", "code"]].to_numpy().tolist() == [
        ["A6", "unfit_id"],
        ["9" * 20, "unfit_id"],
        ["2", "reused_ids"],
    ]
    answers = office.answers()
    assert sorted(answers["claim"]) == [1, 2, 3, 5, 2**62 + 1]
    assert answers["reason_1"].notna().all() and answers["reason_3"].isna().all()


@pytest.mark.parametrize("output", ["answers", {"url_env": "CLAIMS", "table": "answers"}])
def test_ids_are_text_and_a_repeated_one_is_answered_once(office, output, monkeypatch):
    monkeypatch.chdir(office.root)
    office.keys["output"] = output
    ids = ["7", "007", "a", "A", "NA", "o'Neil; --", "=1+1"]
    office.store(office.claims(7).assign(claim=ids).iloc[[*range(7), 2]])
    repeated = office.score().findings()[-1]
    assert (repeated.code, repeated.rows, repeated.columns) == ("repeated_ids", 1, ("claim",))
    assert sorted(office.answers()["claim"]) == sorted(ids)
    assert office.score().scored == 0


def test_without_an_id_a_row_is_its_values_and_its_turn_among_equal_rows(office):
    office.keys = {"id": None, "watch": str(office.root / "in")}
    rows, folder = office.claims(10).drop(columns="claim"), office.root / "in"
    folder.mkdir()
    rows.iloc[[0, *range(10)]].drop(columns="fraud").to_csv(folder / "1.csv", index=False)
    assert office.score().scored == 11
    assert office.answers()["row_origin"][0] == f"line 2 of {folder / '1.csv'}"
    # The same rows in another format and order, now labelled, beside a stray word and a third twin.
    (folder / "1.csv").unlink()
    again = pd.concat([rows.iloc[[0, 0, *range(10)]], rows[:1].assign(amount="lost")])
    again.iloc[::-1, ::-1].to_json(folder / "2.jsonl", orient="records", lines=True)
    run = office.score()
    assert (run.scored, len(run.ledger.set_aside)) == (1, 1)
    assert office.answers()["row_key"].nunique() == 12


def test_a_row_key_never_changes(office):
    office.store(pd.DataFrame({"amount": [1.5, 1.5], "region": "north", "day": "2020-01-01"}))
    office.score(id=None)
    assert office.answers(id=None)["row_key"][0] == "8c560a39470ab30d"


def test_unreadable_rows_and_files_are_set_aside_until_they_are_corrected(office):
    office.keys["watch"] = str(folder := office.root / "in")
    folder.mkdir()
    rows = office.claims(10).astype({"amount": object})
    rows.loc[2, "amount"], rows.loc[4, "claim"] = "lost", None
    (folder / "1.csv").write_text(rows.to_csv(index=False) + "C10,2020-01-11,1,north,0,9,9\n")
    (folder / "2.parquet").write_bytes(b"PAR1\0\0")
    run = office.score()
    assert (run.scored, len(run.ledger.set_aside)) == (8, 4)
    no_id, stray, ragged, damaged = aside = list(run.ledger.set_aside.itertuples())
    assert [row.code for row in aside] == ["no_id", "faulty_cell", "broken_line", "unreadable_file"]
    assert stray.id == "C2" and "'amount'" in stray.reason and "'lost'" in stray.reason
    assert stray.place.startswith("line 4") and no_id.place.startswith("line 6")
    assert ragged.place.startswith("line 12") and damaged.place.endswith("2.parquet")
    office.claims(5).to_csv(folder / "3.csv", index=False)
    for scored in (2, 0):
        run = office.score()
        assert run.scored == scored and "C2" not in run.ledger.set_aside["id"].tolist()


@pytest.mark.parametrize(("gone", "message"), [("amount", "needs the column"), ("claim", "no col")])
def test_a_missing_column_stops_the_run_and_nothing_is_written(office, gone, message):
    (folder := office.root / "in").mkdir()
    office.claims(5).to_csv(folder / "1.csv", index=False)
    office.claims(5, 5).drop(columns=gone).to_csv(folder / "2.csv", index=False)
    with pytest.raises(InputError, match=rf"(?=.*{message})(?=.*'{gone}')(?=.*2\.csv)"):
        office.score(watch=str(folder))
    assert not (office.root / "answers").exists()


@pytest.mark.parametrize(
    ("output", "message"),
    [("in/answers", "its own answers"), ("out.csv", "Name a folder"), ("other", "of their own")],
)
def test_an_output_that_is_no_folder_of_its_own_is_refused(office, output, message):
    for name in ("in", "other"):
        (office.root / name).mkdir()
        office.claims(5).to_csv(office.root / name / "1.csv", index=False)
    with pytest.raises(InputError, match=message):
        office.score(watch=str(office.root / "in"), output=str(office.root / output))


@pytest.mark.slow
def test_a_table_that_its_owner_made_in_a_schema_keeps_its_types(office, postgres_url, monkeypatch):
    monkeypatch.setenv("OUT", postgres_url)
    engine = sqlalchemy.create_engine(postgres_url, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        connection.exec_driver_sql(
            "create schema risk; create table risk.answers (n serial, Claim uuid, prediction "
            "smallint, probability_0 real, probability_1 numeric, model_version int, scored_at "
            "timestamptz, note text default 'new')"
        )
    office.keys["output"] = {"url_env": "OUT", "table": "Risk.Answers"}
    ids = [str(uuid.uuid4()).upper(), uuid.uuid4().hex, uuid.uuid4().urn, "none"]
    office.store(office.claims(4).assign(claim=ids))
    assert [office.score().scored for _ in range(2)] == [3, 0]
    assert office.answers()["note"].tolist() == ["new"] * 3
    with pytest.raises(InputError, match="no schema 'risks'"):
        office.begin(output={"url_env": "OUT", "table": "risks.answers"})
    with engine.begin() as connection:
        connection.exec_driver_sql(
            "create role clerk login password 'clerk'; grant usage "
            "on schema risk to clerk; grant select, insert on risk.answers to clerk; grant usage on "
            "all sequences in schema risk to clerk"
        )
    clerk = engine.url.set(username="clerk", password="clerk")
    monkeypatch.setenv("OUT", clerk.render_as_string(hide_password=False))
    office.store(office.claims(4).assign(claim=[*ids[:3], str(uuid.uuid4())]))
    run = office.score()
    assert run.scored == 1 and "no_record" in [found.code for found in run.findings()]
    with pytest.raises(InputError, match=r"alter table risk\.answers add audit boolean"):
        office.store(office.claims(1).assign(claim=str(uuid.uuid4())))
        office.score(audit=0.1)
    monkeypatch.setenv("OUT", postgres_url)
    with pytest.raises(InputError, match="longer than the 63 bytes"):
        office.score(output={"url_env": "OUT", "table": "é" * 40})
    monkeypatch.setenv("OUT", postgres_url.replace("tester:", "tester:wrong-"))
    with pytest.raises(InputError, match="refused the login") as refusal:
        office.score()
    assert "wrong-" not in str(refusal.value) and refusal.value.__context__ is None


@pytest.mark.parametrize(
    ("kind", "key", "ids", "stored"),
    [
        ("sqlite", "numeric", ["00007", "1.50", "x", "1e3"], 3),
        ("sqlite", "text collate nocase primary key", ["a", "A", "b"], 2),
        pytest.param("postgres", "numeric(4, 1)", ["007", "1.25", "x", "12345"], 1, marks=SLOW),
        pytest.param("postgres", "varchar(3) unique", ["a", "long", "b\0c"], 1, marks=SLOW),
        pytest.param("mysql", "varchar(9) primary key", ["e", "E", "é", "f"], 2, marks=SLOW),
        pytest.param("mysql", "varchar(9) charset latin1", ["a", "A", "語"], 2, marks=SLOW),
    ],
)
def test_an_owners_table_costs_only_the_rows_that_it_cannot_hold(
    office, connect, monkeypatch, kind, key, ids, stored
):
    monkeypatch.setenv("PGTZ", "Asia/Tokyo")
    execute, name = connect(kind), f"t{uuid.uuid4().hex}"
    execute(
        f"create table {name} (claim {key}, prediction int, probability_0 real, probability_1 real, "
        "model_version int, scored_at timestamp)"
    )
    office.keys["output"] = {"url_env": "OUT", "table": name}
    office.store(office.claims(len(ids)).assign(claim=ids))
    for scored in (stored, 0):
        run = office.score()
        assert (run.scored, len(run.ledger.set_aside)) == (scored, len(ids) - stored)
    in_utc = ["set time_zone = '+00:00'"] * (kind == "mysql")
    times = pd.to_datetime(
        [t for (t,) in execute(*in_utc, f"select scored_at from {name}")], utc=True
    )
    assert len(times) == stored and abs(pd.Timestamp.now("UTC") - times[0]) < pd.Timedelta(hours=1)


def test_a_database_that_cannot_take_answers_is_refused_before_it_is_opened(office, monkeypatch):
    monkeypatch.setenv("OUT", f"duckdb:///{office.root / 'new.duckdb'}")
    with pytest.raises(InputError, match=r"duckdb.*SQLite, PostgreSQL or MySQL"):
        office.begin(output={"url_env": "OUT", "table": "answers"})


@pytest.mark.parametrize("kind", ["sqlite", pytest.param("postgres", marks=SLOW)])
def test_a_database_that_holds_both_sends_only_the_new_rows(office, kind, request, monkeypatch):
    if kind == "postgres":
        monkeypatch.setenv("CLAIMS", request.getfixturevalue("postgres_url"))
    engine = sqlalchemy.create_engine(os.environ["CLAIMS"], poolclass=sqlalchemy.NullPool)
    query = "select * from claims where region like '%th' order by day -- all"
    office.keys["watch"] = {"url_env": "CLAIMS", "query": query}
    office.keys["output"] = {"url_env": "CLAIMS", "table": 'an "odd" {name} 5%'}
    office.claims(3).assign(claim=[1, 2, 3]).to_sql("claims", engine, index=False)
    office.score()
    later = office.claims(3).assign(claim=["3", "4", None])
    later.to_sql("claims", engine, index=False, if_exists="replace")
    assert len(read_table(office.begin().sources[0]).frame) == 2
    run = office.score()
    assert (run.scored, len(run.ledger.set_aside)) == (1, 1)
    later.assign(claim=["3.0", "004", "1"]).to_sql(
        "claims", engine, index=False, if_exists="replace"
    )
    assert office.score().scored == 0
    office.keys["watch"]["query"] = "select * from claims; -- no subquery"
    assert office.score().scored == 0


def test_the_record_tells_which_cells_differ_from_what_they_were_when_scored(office):
    office.store(office.claims(4))
    office.score()
    now = office.claims(5).astype({"amount": np.float32, "day": "datetime64[s]"})
    now.loc[1, "amount"], now.loc[2, "region"], now.loc[3, "day"] = np.nan, "west", now["day"][0]
    job = office.job()
    changed = changed_cells(outputs.open_output(job), job, office.champion.model, now[::-1])[::-1]
    assert list(changed) == ["amount", "region"] and changed.iloc[4].isna().all()
    assert changed[:4].to_numpy(int).tolist() == [[0, 0], [1, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize("key", ["claim", None])
def test_parts_scored_apart_give_each_row_once_though_they_overlap(office, key, monkeypatch):
    office.keys = {"watch": str(file := office.root / "in.parquet"), "id": key}
    rows = pd.concat([office.claims(60), office.claims(20, 50)])
    rows.to_parquet(file, index=False, row_group_size=20)
    monkeypatch.setattr(read, "split_location", partial(read.split_location, rows=20))

    def elsewhere(work, shared, parts):
        return [work(pickle.loads(pickle.dumps(shared)), part) for part in parts]

    killed, run = office.begin(), office.begin()
    assert not list(killed.answer_parts(elsewhere))
    assert len(killed.staged) == 4 and office.answers().empty
    run.write(Spool(run.answer_parts(elsewhere)))
    assert len(office.answers()) == run.scored == (70 if key else 80)
    assert len(list((office.root / "answers").iterdir())) == 4
    assert office.score().scored == 0


def test_a_worker_of_an_earlier_try_cannot_replace_a_part(office):
    office.keys["watch"] = str(folder := office.root / "in")
    folder.mkdir()
    office.claims(5).to_csv(folder / "2.csv", index=False)
    run, late = office.begin(), []

    def lost(work, shared, parts):
        late.append(partial(work, shared, parts[0]))
        raise ConnectionError

    with pytest.raises(ConnectionError):
        list(run.answer_parts(lost))
    office.claims(5, 5).to_csv(folder / "1.csv", index=False)
    run.begin()
    answers = Spool(run.answer_parts(read.map_here))
    late[0]()
    run.write(answers)
    assert sorted(office.answers()["claim"]) == sorted(office.claims(10)["claim"])


def test_a_folder_of_an_earlier_release_loses_its_bundles_and_gains_a_record(office, monkeypatch):
    monkeypatch.setattr(outputs, "_INDEXED_FILES", 2)
    for count in range(1, 4):
        office.store(office.claims(count))
        office.score()
    folder = office.root / "answers"
    for file in list(folder.iterdir()):
        rows = parquet.read_table(file)
        parquet.write_table(rows, file) if len(rows) else file.unlink()
    parquet.write_table(parquet.read_table(folder), folder / ".bundle-part-1")
    assert [office.score().scored for _ in range(3)] == [0, 0, 0]
    assert len(list(folder.glob(".index-*"))) == 2
    for reader in (pd.read_parquet, polars.read_parquet):
        assert sorted(reader(folder)["claim"]) == ["C0", "C1", "C2"]
    assert len(polars.read_parquet(folder / "*")) == len(office.answers()) == 3
    # An index stands for its files only while they exist.
    next(f for f in folder.glob("part-*") if "C0" in pd.read_parquet(f)["claim"].tolist()).unlink()
    office.store(office.claims(3).assign(amount=0.5))
    run = office.score()
    assert run.scored == 1 and run.ledger.set_aside["id"].tolist() == ["C1", "C2"]


def test_a_folder_that_a_later_release_wrote_is_refused(office):
    office.store(office.claims(2))
    office.score()
    (file,) = (office.root / "answers").iterdir()
    later = {b"fewshift.scored_rows.format": b"99"}
    parquet.write_table(parquet.read_table(file).replace_schema_metadata(later), file)
    with pytest.raises(InputError, match="Upgrade fewshift"):
        office.begin()


def test_a_champion_with_a_new_class_goes_on_in_a_folder(office):
    office.store(office.claims(5))
    office.score()
    version = replace(office.champion.version, model=replace(office.champion.model, classes=(0, 2)))
    office.champion = replace(office.champion, version=version)
    office.store(office.claims(7))
    assert office.score().scored == 2
    assert polars.read_parquet(office.root / "answers")["probability_2"].count() == 2


@given(st.lists(st.lists(st.integers(0, 9), max_size=12), max_size=12))
def test_key_counts_agree_with_a_counter(batches):
    counts, reference = KeyCounts(), Counter()
    for batch in batches:
        expected = []
        for key in batch:
            expected.append(reference[key])
            reference[key] += 1
        assert counts.turns(np.array(batch, np.uint64)).tolist() == expected
