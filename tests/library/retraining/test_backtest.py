import numpy as np
import pandas as pd
import pytest

from fewshift.errors import InputError
from fewshift.jobs.job import Job
from fewshift.jobs.periods import LabelBudget, cut_into_periods, read_history, rounds_of
from fewshift.report.replay import backtest
from fewshift.tables.names import Roles
from fewshift.tables.table import Table


def month(number, count=120, turned=False):
    """In a turned month the first column means the opposite."""
    rng = np.random.default_rng(number)
    ill = rng.permutation(count) < count / 3
    values = rng.normal(size=(count, 2)) + np.outer(ill, [-2.5 if turned else 2.5, 0.5])
    return pd.DataFrame(values.round(4), columns=["a", "b"]).assign(
        id=np.arange(count) + 1000 * number,
        day=f"2024-{number:02d}-15",
        shop=rng.choice(["north", "south", None], count),
        y=np.where(ill, "ill", "well"),
    )


def history(folder, **keys):
    usual = {"name": "m", "label": "y", "id": "id", "recipes": ["logistic"], "metric": "roc_auc"}
    job = Job.model_validate(usual | keys)
    return job, *read_history(job, folder / "contract.json")


def test_periods_follow_time_and_keep_equal_times_together():
    rows = Table.of(
        pd.concat([month(n, 30 * n) for n in (3, 1, 4, 2)]).sample(frac=1, random_state=0)
    )
    periods, by = cut_into_periods(rows, Roles(label="y", time="day"))
    assert by == "time" and [len(period.rows.frame) for period in periods] == [30, 60, 90, 120]
    assert periods[0].name == "2024-01-15"
    with pytest.raises(InputError, match="only 1 period"):
        cut_into_periods(rows, Roles(label="y"), by="file")
    with pytest.raises(InputError, match="no `time`"):
        cut_into_periods(rows, Roles(label="y"), by="time")


def test_files_are_periods_with_their_late_labels_and_without_copies(tmp_path):
    (tmp_path / "in").mkdir()
    for number in (2, 3, 4):
        month(number).drop(columns="y").to_csv(tmp_path / "in" / f"{number}.csv", index=False)
    month(1).to_csv(tmp_path / "old.csv", index=False)
    month(1).head(7).to_csv(tmp_path / "in" / "5.csv", index=False)
    pd.concat([month(2), month(3)])[["id", "y"]].to_csv(tmp_path / "late.csv", index=False)
    where = {"source": "old.csv", "watch": "in", "labels": "late.csv"}
    _, tables, roles = history(
        tmp_path, **{key: str(tmp_path / name) for key, name in where.items()}
    )
    periods, by = cut_into_periods(tables.source, roles)
    assert (by, [p.name for p in periods]) == ("file", ["old.csv", "2.csv", "3.csv", "4.csv"])
    assert [p.rows.frame["y"].notna().sum() for p in periods] == [120, 120, 120, 0]
    assert not (tmp_path / "contract.json").exists()


@pytest.mark.parametrize(
    ("delay", "source", "target"),
    [(0, [50, 60, 70, 80], 10), (1, [50, 60, 70, 80], 0), (3, [50, 50, 50, 60], 0)],
)
def test_a_round_has_only_the_labels_that_have_come(delay, source, target):
    rows = Table.of(pd.concat(map(month, range(1, 7))))
    periods = cut_into_periods(rows, Roles(label="y", time="day"))[0]
    first, *rounds = rounds_of(
        periods, Job(name="m", source="s", label="y"), LabelBudget(10, 50, delay)
    )
    assert first.target is None and [len(r.source.frame) for r in rounds] == source
    for each in rounds:
        assert (len(each.target.frame), each.target.frame["y"].count()) == (50, target)
        assert each.source.frame["day"].max() < each.target.frame["day"].min()
        assert each.target.frame["day"].max() < periods[each.number + 1].name


@pytest.mark.slow
def test_a_backtest_shows_a_stale_model_a_promotion_and_a_rollback(tmp_path):
    months = [month(1, 30), month(2, 240, True), month(3, 240), month(4), month(5).assign(y=None)]
    pd.concat(months).to_csv(tmp_path / "all.csv", index=False)
    keys = {"source": str(tmp_path / "all.csv"), "ignore": "day", "promotion": {"rule": "fresh"}}
    job, tables, roles = history(tmp_path, **keys)
    periods = cut_into_periods(tables.source, Roles(label="y", time="day"), 50)[0]
    found = backtest(job, tables, roles, periods, LabelBudget())
    misled, mended, unscored = found["periods"]
    assert (misled["outcome"], misled["champion"], misled["labels"]) == ("promoted", 2, 270)
    scores = misled["scores"]
    assert scores["never"] > 0.9 and scores["gated"] == scores["always"] < 0.3
    assert scores["lightgbm"] < scores["never"] and scores["logistic"] < 0.3
    assert (mended["rollback"]["from"], mended["rollback"]["to"]) == (2, 1)
    assert mended["scores"]["gated"] > 0.9 and found["rollbacks"] == 1
    assert unscored["scores"] is None and "2024-05-15" in " ".join(found["notes"])
    assert found["mean"]["never"] == pytest.approx(
        (scores["never"] + mended["scores"]["never"]) / 2
    )
    assert found["other_rule"]["rule"] == "proven" and found["other_rule"]["rollbacks"] == 0


@pytest.mark.slow
def test_labels_are_replayed_as_they_arrived_and_costs_are_scored(tmp_path):
    rows = pd.concat(map(month, range(1, 8)), ignore_index=True)
    known = pd.to_datetime(rows["day"]) + pd.to_timedelta(np.where(rows["y"] == "ill", 50, 5), "D")
    rows.assign(known=known).to_csv(tmp_path / "all.csv", index=False)
    keys = {"source": str(tmp_path / "all.csv"), "time": "day", "label_time": "known"}
    job, tables, roles = history(
        tmp_path, **keys, decision={"costs": {"missed": 3, "false_alarm": 1}}
    )
    found = backtest(job, tables, roles, cut_into_periods(tables.source, roles)[0], LabelBudget())
    assert [(p["trained_on"], p["labels"], p["scored_rows"]) for p in found["periods"]] == [
        ("2024-04-15", 240, 120),
        ("2024-05-15", 360, 0),
        ("2024-06-15", 480, 0),
    ]
    assert 0.8 < found["mean"]["gated"] < 1 and found["other_rule"]["mean_cost"] < 0.5
