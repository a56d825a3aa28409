import numpy as np
import pandas as pd
import pytest

from fewshift.errors import InputError
from fewshift.jobs.ingest import Ingested, ingest
from fewshift.jobs.job import Job
from fewshift.jobs.new_job import initialise
from fewshift.jobs.rows import assemble
from fewshift.jobs.workspace import Workspace
from fewshift.tables.table import Table
from fewshift.tables.weights import label_weights

TODAY = pd.Timestamp("2024-12-31")


def job(**keys):
    return Job(name="m", watch="rows", label="y", id="id", time="day", **keys)


def warehouse(slow=1, never=0.0, count=20_000, days=400):
    """Rows of which a fifth are class 1. The slow class takes 30 to 150 days, the other 1 to 20."""
    rng = np.random.default_rng(0)
    truth, age = (rng.random(count) < 0.2).astype(int), np.arange(count) % days
    wait = np.where(truth == slow, rng.integers(30, 151, count), rng.integers(1, 21, count))
    rows = pd.DataFrame({"id": np.arange(1, count + 1), "day": TODAY - pd.to_timedelta(age, "D")})
    labels = rows[["id"]].assign(y=truth, known=rows["day"] + pd.to_timedelta(wait, "D"))
    return rows, labels[(wait <= age) & (rng.random(count) >= never)], age, truth


def fair(rows, labels, **keys):
    return assemble(job(**keys), Ingested.of(Table.of(rows), Table.of(labels)), split=False)


def test_labels_of_rows_younger_than_the_delay_wait():
    rows, labels, age, truth = warehouse()
    found = fair(rows, labels, label_delay="150d")
    assert (found.complete == (age >= 150)).all()
    assert found.source.frame["y"][age >= 150].tolist() == truth[age >= 150].tolist()
    assert found.source.frame["y"][age < 150].isna().all()
    assert found.held_back == found.notes[-1].rows == np.sum(age[labels.index] < 150)


@pytest.mark.parametrize("never", [0.0, 0.3])
@pytest.mark.parametrize("slow", [0, 1])
def test_measured_delays_leave_a_fair_sample_of_the_young_rows_too(slow, never):
    rows, labels, age, _ = warehouse(slow, never)
    found = fair(rows, labels, label_time="known")
    young = found.source.frame[age < 130].dropna(subset="y")
    rate = np.average(
        young["y"], weights=label_weights(young, None, np.ones(len(young), bool), str)
    )
    assert abs(labels["y"][age[labels.index] < 130].mean() - 0.2) > 0.1
    assert len(young) > 1000 and rate == pytest.approx(0.2, abs=0.025)
    assert found.complete[age >= 150].all() and not found.complete[age < 135].any()


def test_today_is_the_newest_labels_date_once_intake_has_ended():
    rows, *_, truth = warehouse(count=1000, days=100)
    wait = np.where(truth == 1, np.arange(1000) % 300 + 1, 365)
    labels = rows[["id"]].assign(y=truth, known=rows["day"] + pd.to_timedelta(wait, "D"))
    found = fair(rows, labels, label_time="known")
    assert found.complete.all() and found.source.frame["y"].tolist() == truth.tolist()


@pytest.mark.parametrize("stray", ["2025-12-24", "2199-12-31"])
def test_one_misdated_label_does_not_move_today(stray):
    rows, labels, *_ = warehouse(count=2000)
    expected = fair(rows, labels, label_time="known").complete
    labels.loc[labels.index[-1], "known"] = pd.Timestamp(stray)
    assert np.mean(fair(rows, labels, label_time="known").complete == expected) > 0.99


@pytest.mark.parametrize("zone", ["Pacific/Pago_Pago", "America/Los_Angeles", "Pacific/Auckland"])
def test_a_label_may_be_dated_by_the_local_day_of_its_row(zone):
    at = pd.Series(pd.date_range("2024-03-01", periods=96, freq="h", tz=zone))
    rows = pd.DataFrame({"id": range(96), "day": at})
    labels = rows[["id"]].assign(y=rows["id"] % 2, known=at.dt.strftime("%F"))
    assert fair(rows, labels, label_time="known").source.frame["y"].notna().all()
    with pytest.raises(InputError, match="before the row itself"):
        early = (at - pd.Timedelta(days=2)).dt.strftime("%F")
        fair(rows, labels.assign(known=early), label_time="known")


@pytest.mark.parametrize("step", [1, -1])
def test_of_two_labels_the_one_with_the_later_date_counts(step):
    own = {"y": [None, "own", "own"], "known": [None, "2024-01-09", "2024-01-02"]}
    rows = pd.DataFrame({"id": [1, 2, 3], "day": "2024-01-01", **own})
    known = ["2024-01-05", "2024-01-03", None, "2024-01-05", "2024-01-05"]
    labels = pd.DataFrame({"id": [1, 1, 1, 2, 3], "y": list("baabb"), "known": known})
    found = fair(rows, labels[::step], label_time="known", label_delay="0d")
    assert found.source.frame["y"].tolist() == ["b", "own", "b"]


@pytest.mark.parametrize("keys", [{"label_delay": "150d"}, {"label_time": "known"}])
def test_a_list_of_positives_gets_the_default_label_once_rows_are_old_enough(keys):
    rows, labels, age, truth = warehouse()
    chargebacks = labels[labels["y"] == 1].drop(columns="y")
    found = fair(rows, chargebacks, default_label="0", positive="1", **keys)
    assert found.source.frame["y"][age >= 150].tolist() == truth[age >= 150].tolist()
    assert found.source.frame["y"][age < 145].isna().all()


def test_keys_that_cannot_apply_are_refused():
    rows, labels, *_ = warehouse(count=400)
    with pytest.raises(InputError, match="before the row itself"):
        fair(rows, labels.assign(known=pd.Timestamp("2020-01-01")), label_time="known")
    with pytest.raises(InputError, match="'closed', which is neither"):
        fair(rows, labels, label_time="closed")
    with pytest.raises(InputError, match="`default_label` needs `label_delay`"):
        fair(rows, labels, default_label="0")
    with pytest.raises(InputError, match="need dates"):
        fair(rows.assign(day=range(400)), labels, label_delay="9d")


def test_the_target_window_counts_back_from_the_newest_row():
    rows = Table.of(warehouse(count=400)[0])
    source, target = assemble(job(target_window="30d"), Ingested(watch=[rows])).sides
    assert (len(source.frame), len(target.frame)) == (370, 30)
    assert target.frame["day"].min() == TODAY - pd.Timedelta(days=29)


def test_a_new_job_is_told_of_its_labels_dates_and_of_a_delay_that_is_too_long(tmp_path):
    rows, labels, *_ = warehouse(count=800)
    rows.assign(x=np.arange(800) % 7).to_csv(tmp_path / "rows.csv", index=False)
    labels.to_csv(tmp_path / "labels.csv", index=False)
    places = {"watch": str(tmp_path / "rows.csv"), "labels": str(tmp_path / "labels.csv")}
    given = job(settle_seconds=0).model_copy(update=places)
    assert "label_time: known" in initialise(given, Workspace(tmp_path)).path.read_text()
    given = given.model_copy(update={"label_delay": 500 * 86400.0})
    with pytest.raises(InputError, match="`label_delay` is 500d, and no labelled row"):
        assemble(given, ingest(given))


def join(*frames, id="id"):
    source, target, late = (Table.of(pd.DataFrame(frame)) for frame in frames)
    given = Job(name="m", source="s", label="y", id=id)
    return assemble(given, Ingested(source, target, labels=[late]))


def column(table):
    return table.frame["y"].fillna("-").tolist()


def test_the_later_label_corrects_and_one_without_a_row_is_counted():
    source = {"id": ["01", "02"], "x": [1, 2], "y": ["a", "a"]}
    late = {"id": [2, 3, 3, 9, 4], "Y": ["b", "a", "b", "a", None]}
    joined = join(source, {"id": [3, 4], "x": [3, 4]}, late)
    assert (column(joined.source), column(joined.target)) == (["a", "b"], ["b", "-"])
    assert [(n.code, n.rows) for n in joined.notes] == [
        ("unmatched_labels", 1),
        ("replaced_labels", 1),
    ]


def test_uuids_join_in_any_case_and_labels_that_find_no_row_are_an_alert():
    ids = [f"{n:08x}-abcd-4000-8000-00000000000f" for n in range(4)]
    rows = {"id": ids[:2], "x": [1, 2], "y": ["a", "b"]}, {"id": ids[2:], "x": [3, 4]}
    joined = join(*rows, {"id": [ids[3].upper(), ids[2].upper()], "y": ["a", "b"]})
    assert (column(joined.target), joined.notes) == (["b", "a"], ())
    (alert,) = join(*rows, {"id": ["claim 3", "claim 4"], "y": ["a", "b"]}).notes
    assert (alert.code, alert.severity) == ("unmatched_labels", "alert")
    (note,) = join(*rows, {"id": [*ids[2:], *map(str, range(98))], "y": "a"}).notes
    assert note.severity == "note"


def test_ids_that_restart_in_each_file_leave_old_labels_alone():
    source, target = {"id": [1, 2], "x": [1, 2], "y": ["a", "a"]}, {"id": [1, 2], "x": [8, 9]}
    joined = join(source, target, {"id": [1], "y": ["b"]})
    assert (column(joined.source), column(joined.target)) == (["a", "a"], ["b", "-"])


def test_a_label_for_two_different_rows_is_refused_but_copies_share_it():
    source, late = {"id": [7], "x": [1], "y": ["a"]}, {"id": [1], "y": ["b"]}
    joined = join(source, {"id": [1, 1], "x": [5, 5]}, late)
    assert column(joined.target) == ["b", "b"]
    with pytest.raises(InputError, match=r"row 1 of .* and row 3 of"):
        join(source, {"id": [1, 2, 1], "x": [5, 5, 6]}, late)


def test_without_an_id_one_label_goes_to_one_of_several_equal_rows():
    source = {"x": [1, 1, 2], "y": ["a", "a", "b"]}
    joined = join(source, {"x": [1, 1, 1, 2]}, {"x": [1, 1], "y": ["b", "a"]}, id=None)
    assert (column(joined.source), column(joined.target)) == (source["y"], ["b", "a", "-", "-"])
