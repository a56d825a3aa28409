from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fewshift.errors import InputError
from fewshift.jobs.backtest import backtest, replay_run, score_period
from fewshift.jobs.ingest import ingest
from fewshift.jobs.job import Job
from fewshift.jobs.periods import LabelBudget, cut_into_periods, read_history, rounds_of
from fewshift.jobs.rows import Screening, admit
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
    job = Job.model_validate(usual | {"settle_seconds": 0} | keys)
    return job, read_history(job, folder / "contract.json")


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
    _, tables = history(tmp_path, **{key: str(tmp_path / name) for key, name in where.items()})
    periods, by = cut_into_periods(tables.source, tables.roles)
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
    assert len(first) == 1 and [len(older.frame) for older, _ in rounds] == source
    for (older, newest), following in zip(rounds, periods[2:], strict=True):
        assert (len(newest.frame), newest.frame["y"].count()) == (50, target)
        assert older.frame["day"].max() < newest.frame["day"].min()
        assert newest.frame["day"].max() < following.name


@pytest.mark.parametrize("hour", [0, 23])
@pytest.mark.parametrize("keys", [{}, {"label_delay": "1d"}, {"default_label": "well"}])
def test_no_round_depends_on_a_label_from_after_its_day(tmp_path, keys, hour):
    rows = month(1, 1200)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(1200) // 40 * 24 + hour, "h")
    known = day + pd.to_timedelta(np.random.default_rng(0).integers(0, 40, 1200), "h")

    def third_round(labels):
        rows.assign(day=day, known=known, y=labels).to_csv(tmp_path / "all.csv", index=False)
        source = str(tmp_path / "all.csv")
        job, tables = history(tmp_path, source=source, time="day", label_time="known", **keys)
        periods = cut_into_periods(tables.source, tables.roles, 6)[0]
        sides = list(rounds_of(periods, job, LabelBudget()))[2]
        return pd.concat(side.frame for side in sides)

    seen = third_round(rows["y"])
    assert str(seen["day"].max().date()) == "2024-01-15" and seen["y"].count() > 400
    pd.testing.assert_frame_equal(third_round(rows["y"].where(known < "2024-01-16")), seen)


def test_a_serving_logs_own_answers_are_not_history(tmp_path):
    rows = month(1).assign(fewshift_log=1, prediction="ill", probability_ill=0.9, model_version=1)
    rows.to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    _, tables = history(tmp_path, source=str(tmp_path / "log.jsonl"))
    assert list(tables.source.frame) == list(month(1))


def test_the_history_is_the_sample_of_a_run_and_its_weights_count_in_scores(tmp_path):
    rows = month(1, 6000)
    rows.assign(y=rows["y"].where(rows["id"] % 20 == 0, "well")).to_csv(
        tmp_path / "all.csv", index=False
    )
    job, tables = history(
        tmp_path, source=str(tmp_path / "all.csv"), max_rows=1000, metric="accuracy"
    )
    assert tables.source.frame["id"].tolist() == ingest(job).source.frame["id"].tolist()
    assert len(tables.source.frame) < 1100 and [note.code for note in tables.notes] == ["sampled"]
    model = replay_run(job, tables, None).version.model
    # Nearly a tenth of the sample is ill, and a sixtieth of the table.
    assert score_period(job, tables.source, {"m": model}, "ill", model)["chance"] == pytest.approx(
        59 / 60, abs=0.005
    )


def test_files_that_a_run_skips_are_skipped(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for number in (1, 2, 3):
        month(number).to_csv(folder / f"{number}.csv", index=False)
    (folder / "4.parquet").write_text("PAR1 cut off")

    def skipped():
        job, tables = history(tmp_path, watch=str(folder))
        assert len(tables.source.frame) == 360
        return job, [Path(note.file).name for note in tables.notes if note.code == "skipped_file"]

    job, files = skipped()
    assert files == ["4.parquet"] and not (tmp_path / "contract.json").exists()
    admit(job, tmp_path / "contract.json", ingest(job), Screening(stops=False))
    month(5).assign(a="broken").to_csv(folder / "5.csv", index=False)
    assert skipped()[1] == ["4.parquet", "5.csv"]


@pytest.mark.parametrize("given", [{"labels": -1}, {"rows": 0}, {"delay": -1}])
def test_an_impossible_budget_is_refused(given):
    with pytest.raises(InputError, match="Give at least"):
        LabelBudget(**given)


@pytest.mark.slow
def test_a_backtest_shows_a_stale_model_a_promotion_and_a_rollback(tmp_path):
    months = [month(1, 30), month(2, 240, True), month(3, 240), month(4), month(5).assign(y=None)]
    pd.concat(months).to_csv(tmp_path / "all.csv", index=False)
    keys = {"source": str(tmp_path / "all.csv"), "ignore": "day", "promotion": {"rule": "fresh"}}
    job, tables = history(tmp_path, **keys)
    periods = cut_into_periods(tables.source, Roles(label="y", time="day"), 50)[0]
    found = backtest(job, tables, periods, "time", LabelBudget())
    misled, mended, unscored = found["periods"]
    assert (misled["outcome"], misled["champion"], misled["labels"]) == ("promoted", 2, 270)
    scores = misled["scores"]
    assert scores["never"] > 0.9 and scores["gated"] == scores["always"] < 0.3
    assert scores["lightgbm"] < scores["never"] and scores["logistic"] < 0.3
    assert (mended["rollback"]["from"], mended["rollback"]["to"]) == (2, 1)
    assert mended["scores"]["gated"] > 0.9 and found["rollbacks"] == 1
    assert unscored["scores"] is None and found["findings"][0]["code"] == "unscored_period"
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
    job, tables = history(tmp_path, **keys, decision={"costs": {"missed": 3, "false_alarm": 1}})
    found = backtest(job, tables, *cut_into_periods(tables.source, tables.roles), LabelBudget())
    assert [(p["trained_on"], p["labels"], p["scored_rows"]) for p in found["periods"]] == [
        ("2024-04-15", 240, 120),
        ("2024-05-15", 360, 120),
        ("2024-06-15", 480, 120),
    ]
    assert 0.8 < found["mean"]["gated"] < 1 and found["other_rule"]["mean_cost"] < 0.5
