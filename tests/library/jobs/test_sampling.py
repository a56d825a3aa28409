import os
import sqlite3
import threading
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from fewshift.jobs.encoding import encode_tables
from fewshift.jobs.ingest import ingest
from fewshift.jobs.job import Job
from fewshift.jobs.rows import admit, check_tables
from fewshift.tables.options import SqlQuery
from fewshift.tables.row_ids import fingerprint_values
from fewshift.tables.weights import STANDS_FOR, representative
from fewshift.training.train import train

ROWS = 60_000


def table(rows=ROWS, seed=0, first_id=0, rate=0.004):
    rng = np.random.default_rng(seed)
    fraud = rng.random(rows) < rate
    values = (rng.normal(size=(rows, 3)) + np.outer(fraud, [2.5, 1.5, 0])).round(4)
    frame = pd.DataFrame(values, columns=list("abc")).assign(id=np.arange(rows) + first_id)
    return frame.assign(y=np.where(fraud, "fraud", "honest"))


@pytest.fixture
def job_of(tmp_path):
    def make(**keys):
        for key, value in keys.items():
            if isinstance(value, pd.DataFrame):
                value.to_parquet(path := tmp_path / f"{key}.parquet", index=False)
                keys[key] = str(path)
        usual = {"name": "m", "label": "y", "id": "id", "max_rows": 4000, "settle_seconds": 0}
        return Job(**usual | keys)

    return make


@pytest.fixture
def admitted(tmp_path):
    return lambda job: admit(job, tmp_path / "contract.json", ingest(job))


def test_the_rare_class_is_kept_and_weights_give_the_whole_tables_totals(job_of):
    whole = table()
    ingested = ingest(job_of(source=whole))
    sample, frauds = ingested.source.frame, (whole["y"] == "fraud").sum()
    assert 3700 < len(sample) < 4200
    assert sample.loc[sample["y"] == "fraud", STANDS_FOR].tolist() == [1] * frauds
    assert sample[STANDS_FOR].sum() == pytest.approx(ROWS, rel=0.05)
    plain = sample.iloc[representative(sample[STANDS_FOR].to_numpy(), len(sample))]
    assert (plain["y"] == "fraud").mean() == pytest.approx(frauds / ROWS, abs=0.003)
    assert [(note.code, note.rows) for note in ingested.notes] == [("sampled", len(sample))]
    assert "60,000 rows" in ingested.notes[0].text and f"all {frauds}" in ingested.notes[0].text
    assert ingested.source.locate(9).startswith(f"row {int(sample['id'][9]) + 1:,} of ")


def test_a_table_that_fits_is_read_whole_and_one_over_the_limit_is_sampled(job_of):
    whole = ingest(job_of(source=table(5000), max_rows=None))
    assert whole.source.frame.shape == (5000, 5) and not whole.notes
    limited = ingest(job_of(source=table(), max_rows=None, read={"max_gigabytes": 0.0005}))
    assert 5000 < len(limited.source.frame) < 13_000 and limited.notes[0].code == "sampled"


def test_the_sample_is_the_same_in_any_format_or_order_and_shrinks_as_the_table_grows(
    job_of, tmp_path, monkeypatch
):
    def ids(source, **keys):
        return set(ingest(job_of(source=source, **keys)).source.frame["id"].astype(int))

    whole = table(20_000)
    kept = ids(whole)
    whole[::-1].to_csv(tmp_path / "reversed.csv", index=False)
    with closing(sqlite3.connect(tmp_path / "rows.db")) as database:
        whole.to_sql("claims", database, index=False)
    monkeypatch.setenv("ROWS_URL", f"sqlite:///{tmp_path / 'rows.db'}")
    assert (
        ids(str(tmp_path / "reversed.csv"))
        == kept
        == ids(SqlQuery("ROWS_URL", "select * from claims"))
    )
    grown = ids(pd.concat([whole, table(2000, 1, first_id=20_000)]))
    assert {id for id in grown if id < 20_000} <= kept
    assert len(kept & ids(whole, seed=1)) < len(kept) / 2


def test_equal_rows_without_an_id_are_drawn_one_by_one(job_of):
    whole = pd.DataFrame({"a": np.arange(ROWS) % 2, "y": np.arange(ROWS) % 3 == 0})
    sample = ingest(job_of(source=whole, id=None)).source.frame
    assert np.average(sample["a"], weights=sample[STANDS_FOR]) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("id", ["id", None])
def test_labelled_target_rows_are_kept_though_their_labels_come_apart(job_of, admitted, id):
    source, target = table(1500, rate=0.1), table(seed=1, first_id=ROWS, rate=0.1)
    if id is None:
        source, target = source.drop(columns="id"), target.drop(columns="id")
    labels = target.sample(200, random_state=0)
    tables = admitted(job_of(source=source, target=target.drop(columns="y"), labels=labels, id=id))
    assert tables.target.frame["y"].notna().sum() == 200 and len(tables.target.frame) < 4200
    assert len(tables.notes) == 1


def test_labels_of_rows_left_out_are_not_counted_as_unmatched(job_of, admitted):
    whole = table()
    labels = pd.concat([whole, table(3, first_id=ROWS)])[["id", "y"]]
    tables = admitted(job_of(source=whole.drop(columns="y"), labels=labels))
    assert (tables.source.frame["y"] == "fraud").sum() == (whole["y"] == "fraud").sum()
    assert (tables.notes[-1].code, tables.notes[-1].rows) == ("unmatched_labels", 3)


def test_a_watched_table_keeps_its_newest_rows_for_the_target(job_of, admitted):
    whole = table().assign(day=np.random.default_rng(0).permutation(ROWS))
    newest = admitted(job_of(watch=whole, time="day", target_rows=500)).target.frame
    assert sorted(newest["day"]) == list(range(ROWS - 500, ROWS))
    fifth = admitted(job_of(watch=whole, time="day")).target.frame
    assert fifth["day"].min() == pytest.approx(0.8 * ROWS, rel=0.03)


def test_a_watched_folder_is_sampled_as_one_table_around_a_bad_file(job_of, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for number, rows in enumerate((20_000, 20_000, 300)):
        table(rows, number, number * ROWS).to_parquet(folder / f"{number}.parquet")
    (folder / "1b.parquet").write_text("PAR1 cut off")
    ingested = ingest(job_of(watch=str(folder)))
    old, _, new = ingested.watch
    assert list(ingested.unreadable) == [str(folder / "1b.parquet")]
    assert len(old.frame) < 2200 and len(new.frame) == 300


@pytest.mark.slow
def test_one_bad_cell_among_the_rows_left_out_breaks_the_contract(job_of, admitted, tmp_path):
    whole = table().assign(site=np.array(["north", "south"])[np.arange(ROWS) % 2])
    admitted(job_of(source=whole))
    contract = tmp_path / "contract.json"
    contract.write_text(contract.read_text().replace('"min_value": 1}', '"min_value": 50000}'))
    assert "50000" in contract.read_text()
    bad = whole.astype({"a": object})
    for row, (column, value) in enumerate(
        {"a": "oops", "b": 99.0, "c": None, "site": "east"}.items()
    ):
        bad.loc[50_000 + row, column] = value
    bad.loc[50_009, "y"] = "frawd"
    bad.to_csv(tmp_path / "bad.csv", index=False)
    job = job_of(source=str(tmp_path / "bad.csv"))
    found = check_tables(job, admitted(job))
    report = found["source"].to_dict()
    assert "line 50,002 of" in str(found["source"]) and "frawd" in str(found["source"])
    assert all(words in str(report) for words in ("'b' is outside", "'c' is empty", "new category"))
    assert "row_count" not in str(report) and STANDS_FOR not in str(report)


@pytest.mark.slow
def test_a_model_of_a_sample_has_the_whole_tables_rates(job_of, admitted):
    job = job_of(source=table(), target=table(seed=1, first_id=ROWS), recipes=["logistic"])
    dataset = encode_tables(job, admitted(job))
    outcome = train(dataset, job.settings(None))
    later = table(seed=2)
    predictions, _ = outcome.model.predict(later)
    assert outcome.model.schema.names == ("a", "b", "c")
    assert predictions.probabilities[:, 0].mean() == pytest.approx(0.004, rel=0.3)
    assert outcome.diagnosis.source_mix[0] < 0.01 and not outcome.diagnosis.class_mix_changed
    assert not outcome.model.monitor.unexpected_answers(predictions)


def test_whole_numbers_as_text_have_their_numbers_fingerprints():
    texts = pd.Series(["007", "0", "123456789012345678"], dtype="str")
    assert (fingerprint_values(texts) == fingerprint_values(texts.astype(object))).all()


def test_a_pipe_is_read_once_and_whole(job_of, tmp_path):
    os.mkfifo(pipe := tmp_path / "rows.csv")
    threading.Thread(target=pipe.write_text, args=(table(5000).to_csv(),), daemon=True).start()
    assert len(ingest(job_of(source=str(pipe))).source.frame) == 5000
