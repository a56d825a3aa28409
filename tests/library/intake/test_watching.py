import threading

import pandas as pd
import psutil
import pytest

from fewshift.errors import InputError, UnavailableError
from fewshift.jobs.ingest import ingest, unchanging, unfinished
from fewshift.jobs.job import Job
from fewshift.jobs.rows import Screening, admit, split_stream
from fewshift.tables.table import Table


def rows(day, **changes):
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
        rows(day, **changed).to_csv(tmp_path / f"in/{day}.csv", index=False)
    job, screening = watching(tmp_path / "in", time="when"), Screening()
    for culprit in (r"4\.csv", "line 2 of"):
        with pytest.raises(InputError, match=culprit):
            admit(job, tmp_path / "m.json", ingest(job), screening)
        screening = Screening(screening.verdicts())
    source, target = admit(job, tmp_path / "m.json", ingest(job), screening).sides
    assert len(source.frame) == 60 and target.origin.endswith("3.csv")


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux tells which files are open for writing")
def test_a_file_that_a_stalled_writer_holds_open_waits(tmp_path):
    rows(1).to_csv(tmp_path / "1.csv", index=False)
    with (tmp_path / "2.csv").open("w+") as file:
        rows(2).to_csv(file, index=False)
        file.flush()
        delivery = ingest(watching(tmp_path))
    assert len(delivery.stream) == 1 and "still being written" in delivery.notes[0]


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
    assert [side.frame["t"].tolist() for side in split_stream(job, None, files)] == [source, target]


@pytest.mark.parametrize(("keys", "notes"), [({}, 1), ({"labels": "labels.csv"}, 0)])
def test_files_need_no_label_column_where_labels_come_apart(tmp_path, keys, notes):
    stream = [Table.of(rows(day).drop(columns="y")) for day in (2, 3)]
    source, _ = split_stream(watching(tmp_path, id="a", **keys), Table.of(rows(1)), stream)
    assert sum("lacks 'y'" in note for note in source.notes) == notes
