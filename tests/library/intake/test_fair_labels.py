import numpy as np
import pandas as pd
import pytest

from fewshift.errors import InputError
from fewshift.jobs.ingest import ingest
from fewshift.jobs.job import Job
from fewshift.jobs.late_labels import label_rows
from fewshift.jobs.rows import admit, first_look, split_stream
from fewshift.tables.table import Table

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
    return label_rows(job(**keys), Table.of(rows), Table.of(labels))


def test_labels_of_rows_younger_than_the_delay_wait():
    rows, labels, age, truth = warehouse()
    found = fair(rows, labels, label_delay="150d")
    assert (found.complete == (age >= 150)).all()
    assert found.labels[age >= 150].tolist() == truth[age >= 150].tolist()
    assert found.labels[age < 150].isna().all() and f"{found.held_back:,} labels" in found.note


@pytest.mark.parametrize("never", [0.0, 0.3])
@pytest.mark.parametrize("slow", [0, 1])
def test_measured_delays_leave_a_fair_sample_of_the_young_rows_too(slow, never):
    rows, labels, age, _ = warehouse(slow, never)
    found = fair(rows, labels, label_time="known")
    young = found.labels[age < 130].dropna()
    assert abs(labels["y"][age[labels.index] < 130].mean() - 0.2) > 0.1
    assert len(young) > 1000 and young.mean() == pytest.approx(0.2, abs=0.025)
    assert found.complete[age >= 150].all() and not found.complete[age < 135].any()


def test_a_label_that_was_kept_stays_when_the_rows_are_reordered():
    rows, labels, *_ = warehouse()
    first, second = (fair(r, labels, label_time="known").labels for r in (rows, rows[::-1]))
    assert first.tolist() == second[::-1].tolist()


@pytest.mark.parametrize("keys", [{"label_delay": "150d"}, {"label_time": "known"}])
def test_a_list_of_positives_gets_the_default_label_once_rows_are_old_enough(keys):
    rows, labels, age, truth = warehouse()
    chargebacks = labels[labels["y"] == 1].drop(columns="y")
    found = fair(rows, chargebacks, default_label="0", positive="1", **keys)
    assert found.labels[age >= 150].tolist() == truth[age >= 150].tolist()
    assert found.labels[age < 145].isna().all()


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
    source, target = split_stream(job(target_window="30d"), None, [rows])
    assert (len(source.frame), len(target.frame)) == (370, 30)
    assert target.frame["day"].min() == TODAY - pd.Timedelta(days=29)


def test_a_new_job_is_told_of_its_labels_dates_and_of_a_delay_that_is_too_long(tmp_path):
    rows, labels, *_ = warehouse(count=800)
    rows.assign(x=np.arange(800) % 7).to_csv(tmp_path / "rows.csv", index=False)
    labels.to_csv(tmp_path / "labels.csv", index=False)
    places = {"watch": str(tmp_path / "rows.csv"), "labels": str(tmp_path / "labels.csv")}
    given = job(settle_seconds=0).model_copy(update=places)
    assert first_look(given, tmp_path / "m.json")[1]["label_time"][0] == "known"
    given = given.model_copy(update={"label_delay": 500 * 86400.0})
    with pytest.raises(InputError, match="`label_delay` is 500d, and no labelled row"):
        admit(given, tmp_path / "m.json", ingest(given))
