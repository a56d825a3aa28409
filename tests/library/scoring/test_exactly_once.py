import os
import pickle
import uuid
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import sqlalchemy
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from fewshift.errors import FewshiftError, InputError
from fewshift.pyfunc import answer
from fewshift.scoring import outputs
from fewshift.scoring.rows import KeyCounts
from fewshift.scoring.run import Spool
from fewshift.tables import read
from fewshift.tables.read import read_table

COLUMNS = ["prediction", "probability_0", "probability_1"]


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
    pd.testing.assert_frame_equal(answers[:40].reset_index(), first)
    expected = answer(office.champion.model, office.claims(50)).table
    np.testing.assert_allclose(answers[COLUMNS], expected)
    age = pd.Timestamp.now("UTC") - pd.to_datetime(answers["scored_at"], utc=True)
    assert age.abs().max() < pd.Timedelta(minutes=10)


def test_a_write_that_is_cut_off_adds_nothing_and_a_repeated_one_adds_once(any_office):
    office = any_office
    office.store(office.claims(20))
    office.score()
    office.store(office.claims(40))
    run, answers = office.prepare()

    class CutOff:
        def __iter__(self):
            yield next(iter(answers))[:10]
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run.write(CutOff())
    assert len(office.answers()) == 20
    for _ in range(2):
        run.write(answers)
    assert sorted(office.answers()["claim"]) == sorted(office.claims(40)["claim"])


def test_of_two_runs_that_no_lock_keeps_apart_only_one_writes(any_office):
    any_office.store(any_office.claims(20))
    run, answers = any_office.prepare()
    any_office.score()
    with pytest.raises(FewshiftError):
        run.write(answers)
    assert len(any_office.answers()) == 20


def test_another_shape_is_refused_before_any_row_is_read(any_office):
    any_office.store(any_office.claims(5))
    any_office.score()
    with pytest.raises(InputError, match=r"another shape.*'reason_1', 'reason_1_value'"):
        any_office.begin(reasons=1)


def test_whole_ids_stay_numbers_and_refuse_one_that_would_not_read_back(any_office):
    office = any_office
    office.store(office.claims(3).assign(claim=[1, 2, 2**62 + 1]))
    office.score(reasons=3)
    office.store(office.claims(3).assign(claim=["1", "2", "3"]))
    office.score(reasons=3)
    answers = office.answers()
    assert sorted(answers["claim"]) == [1, 2, 3, 2**62 + 1]
    assert answers["reason_1"].notna().all() and answers["reason_3"].isna().all()
    office.store(office.claims(2).assign(claim=["4", "005"]))
    with pytest.raises(InputError, match=r"holds whole numbers.*'005'"):
        office.score(reasons=3)
    assert len(office.answers()) == 4


@pytest.mark.parametrize("output", ["answers", {"url_env": "CLAIMS", "table": "answers"}])
def test_ids_are_text_and_a_repeated_one_is_answered_once(office, output, monkeypatch):
    monkeypatch.chdir(office.root)
    office.keys["output"] = output
    ids = ["7", "007", "a", "A", "NA", "o'Neil; --", "=1+1"]
    office.store(office.claims(8).assign(claim=[*ids, "a"]))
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
    assert (run.scored, run.ledger.unreadable) == (1, 1)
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
    assert (run.scored, run.ledger.unreadable) == (8, 4)
    stray, no_id, ragged, damaged = run.ledger.set_aside
    codes = [row.reason.code for row in run.ledger.set_aside]
    assert codes == ["faulty_cell", "no_id", "broken_line", "unreadable_file"]
    assert (stray.id, stray.reason.columns) == ("C2", ("amount",))
    assert stray.place.startswith("line 4") and no_id.place.startswith("line 6")
    assert ragged.place.startswith("line 12") and damaged.place.endswith("2.parquet")
    office.claims(5).to_csv(folder / "3.csv", index=False)
    run = office.score()
    assert run.scored == 2 and "C2" not in [row.id for row in run.ledger.set_aside]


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
    office.keys["output"] = {"url_env": "OUT", "table": "risk.answers"}
    office.store(office.claims(3).assign(claim=[str(uuid.uuid4()) for _ in range(3)]))
    assert [office.score().scored for _ in range(2)] == [3, 0]
    assert office.answers()["note"].tolist() == ["new"] * 3
    with pytest.raises(InputError, match="longer than the 63 bytes"):
        office.score(output={"url_env": "OUT", "table": "é" * 40})
    monkeypatch.setenv("OUT", postgres_url.replace("tester:", "tester:wrong-"))
    with pytest.raises(InputError, match="refused the login") as refusal:
        office.score()
    assert "wrong-" not in str(refusal.value) and refusal.value.__context__ is None


@pytest.mark.parametrize("kind", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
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
    assert (run.scored, run.ledger.unreadable) == (1, 1)
    office.keys["watch"]["query"] = "select * from claims; -- no subquery"
    assert office.score().scored == 0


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


def test_bundles_stand_for_small_files_only_while_those_exist(office, monkeypatch):
    monkeypatch.setattr(outputs, "_BUNDLED_FILES", 2)
    for count in range(1, 5):
        office.store(office.claims(count))
        run = office.score()
    assert len(run.output.small) == 1 and len(run.output.parts) == 3
    assert len(office.answers()) == len(pd.read_parquet(office.root / "answers")) == 4
    for file in (office.root / "answers").glob("part-*"):
        if pd.read_parquet(file)["claim"][0] == "C0":
            file.unlink()
    assert office.score().scored == 1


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


@given(st.lists(st.lists(st.integers(0, 9), max_size=12), max_size=12))
def test_key_counts_agree_with_a_counter(batches):
    counts, reference = KeyCounts(), Counter()
    for batch in batches:
        expected = []
        for key in batch:
            expected.append(reference[key])
            reference[key] += 1
        assert counts.turns(np.array(batch, np.uint64)).tolist() == expected
