"""What happens when only flagged rows get labels, with and without an audit, over eight nights.

A family's rows are cut into ten months, of which the first is labelled history. Each month the
champion scores the new rows into a folder, the labels that were sought come, and the job retrains.
A champion's cost is that of its answers to the next month, by all their labels.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from benchmarks.protocols import load, table_families

from fewshift.evaluation.segments import split_rows
from fewshift.findings import Finding
from fewshift.jobs.backtest import GateReplay, ReplayedRun, replay_run, score_period
from fewshift.jobs.ingest import ingest
from fewshift.jobs.job import Job
from fewshift.jobs.rows import Tables, assemble
from fewshift.registry.versions import Package
from fewshift.scoring.feedback import with_feedback
from fewshift.scoring.outputs import open_output
from fewshift.scoring.run import ScoringRun, Spool
from fewshift.scoring.served import measure_output
from fewshift.tables.table import Table

# The ordered families of two classes whose positive one is the rarer.
FAMILIES = (
    "bank_marketing", "beijing_air", "defects_releases", "food_inspections", "insurance_fraud",
    "online_shoppers",
)  # fmt: skip
SEEDS, MONTHS, MOST_ROWS, AUDIT, HARMFUL = (1,), 10, 12_000, 0.05, 1.1
NIGHTS = range(1, MONTHS - 1)
# For the challengers of the job without an audit, which has no fair label to test them on.
QUICK_RECIPES = ("additive",)
JOBS = ("every label", "no audit", "audit")


def history(family: str, seed: int) -> pd.DataFrame:
    """Return a family's rows in order, with made-up ids and days, and 1 as the positive class."""
    described, rng = table_families()[family], np.random.default_rng(seed)
    parts = [load(f"tables/{family}/{part}") for part in described["ordered"]]
    rows = pd.concat([X.assign(label=y) for X, y in parts], ignore_index=True)
    rows = rows.iloc[np.sort(rng.permutation(len(rows))[:MOST_ROWS])].reset_index(drop=True)
    month, share = np.divmod(np.arange(len(rows)) * MONTHS / len(rows), 1)
    days = {"year": 2023, "month": month + 1, "day": (28 * share).astype(int) + 1}
    return rows.assign(
        label=(rows["label"].astype(str) == str(described["positive"])).astype(int),
        row_id=seed * 10**6 + np.arange(len(rows)),
        row_day=pd.to_datetime(pd.DataFrame(days)),
    )


@dataclass
class Course:
    """One job's nights. ``kind`` is one of `JOBS`."""

    rows: pd.DataFrame
    kind: str
    folder: Path
    keys: dict[str, Any] = field(default_factory=dict)
    versions: dict[int, Package] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.month = self.rows["row_day"].dt.month.to_numpy() - 1
        rate = self.rows["label"][self.month == 0].mean()
        self.job = Job(
            name="flagged",
            watch=str(self.folder / "rows"),
            labels=str(self.folder / "labels.parquet"),
            label="label",
            id="row_id",
            time="row_day",
            positive="1",
            metric="average_precision",
            decision={"costs": {"missed": round((1 - rate) / rate, 1), "false_alarm": 1}},
            promotion={"rule": "fresh"},
            score={"output": str(self.folder / "out")}
            | ({"audit": AUDIT} if self.kind == "audit" else {}),
            settle_seconds=0,
            **self.keys,
        )
        (self.folder / "rows").mkdir(parents=True)

    def nights(self, first: ReplayedRun | None = None) -> Iterator[dict[str, Any]]:
        """Yield what each night leads to. All the jobs of a family can share their ``first`` fit."""
        self._arrive(0)
        self.rows[self.month == 0][["row_id", "label"]].to_parquet(self.job.labels)
        self.first = run = first or replay_run(self.job, assemble(self.job, ingest(self.job)), None)
        gate = GateReplay(self.job.promotion, run)
        for night in NIGHTS:
            incoming, answers = gate.champion, self._answer(night, gate.champion)
            sought = self.rows["row_id"].isin(answers["row_id"][self._is_sought(answers)])
            sought |= self.month == 0
            false_alerts = self._false_alerts(night, incoming) if self.kind == "every label" else {}
            served, tables = self._read(sought, incoming)
            run = replay_run(self.job, tables, run)
            decision = gate.advance(run)[-1]
            promoted = decision.action == "promoted"
            cost, period = self._cost(gate.champion, night), served["periods"][-1]
            answered = self.rows[self.month > 0].merge(answers[["row_id", "prediction"]])
            newest = answered.iloc[dict(split_rows(answered["row_day"]).segments)[period["period"]]]
            recall = newest["prediction"][newest["label"] == 1].mean()
            ends = period["recall_interval"] or {"low": np.nan, "high": np.nan}
            yield false_alerts | {
                "job": self.kind,
                "night": night,
                "cost": cost,
                "never retrained": self._cost(self.first, night),
                "alert": _alerts(tables.notes),
                "promoted": promoted,
                "reason": decision.reason,
                "challenger's cost": self._cost(run, night),
                "harmful": promoted and cost > HARMFUL * self._cost(incoming, night),
                "recall held": ends["low"] <= recall <= ends["high"],
                "recall's width": ends["high"] - ends["low"],
            }

    def _arrive(self, month: int) -> None:
        rows = self.rows[self.month == month].drop(columns="label")
        rows.to_parquet(self.folder / "rows" / f"{month}.parquet")

    def _answer(self, month: int, champion: ReplayedRun) -> pd.DataFrame:
        """Score a new month as the scoring flow does, and return all answers so far."""
        self._arrive(month)
        job, output = self.job, open_output(self.job)
        package = self.versions[champion.number] = Package(champion.version, job.roles, job.read)
        run = ScoringRun(job, package, champion.number, output)
        run.begin()
        run.write(Spool(run.answer(run.admit(run.read(run.sources)))))
        return pd.concat(open_output(job).read(), ignore_index=True)

    def _is_sought(self, answers: pd.DataFrame) -> pd.Series:
        flagged = (answers["prediction"] == 1) | (self.kind == "every label")
        return flagged | answers["audit"].astype(bool) if self.kind == "audit" else flagged

    def _read(self, labelled: Any, champion: ReplayedRun) -> tuple[dict[str, Any], Tables]:
        """Return the figures as served and the tables to retrain on, given some rows' labels."""
        job = self.job
        self.rows[labelled][["row_id", "label"]].to_parquet(job.labels)
        served = measure_output(job, champion.number, self.versions.get, {})
        assert served is not None
        (figures, feedback), tables = served, assemble(job, ingest(job))
        return figures, with_feedback(job, tables, champion.version.model, feedback)

    def _false_alerts(self, night: int, champion: ReplayedRun) -> dict[str, bool]:
        """Say whether labels that owe nothing to the answers raise the alert."""
        rng, rows = np.random.default_rng(night), self.rows
        age = (rows["row_day"][self.month == night].max() - rows["row_day"]).dt.days.to_numpy()
        labelled = {
            "a random tenth": rng.random(len(rows)) < 0.1,
            "late": rng.uniform(0, 60, len(rows)) < age,
            "positives later": rng.uniform(0, np.where(rows["label"], 90, 14)) < age,
        }
        return {
            f"alert, {name}": _alerts(
                self._read((age >= 0) & (mask | (self.month == 0)), champion)[1].notes
            )
            for name, mask in labelled.items()
        }

    def _cost(self, run: ReplayedRun, night: int) -> float:
        later, model = Table.of(self.rows[self.month == night + 1]), run.version.model
        return score_period(self.job, later, {"model": model}, "1", model)["costs"]["model"]


def _alerts(notes: tuple[Finding, ...]) -> bool:
    return any((note.code, note.severity) == ("flagged_labels", "alert") for note in notes)


def family_nights(
    family: str, seed: int, jobs: tuple[str, ...] = JOBS, **keys: Any
) -> pd.DataFrame:
    rows, first, nights = history(family, seed), None, []
    for kind in jobs:
        with tempfile.TemporaryDirectory() as folder:
            quick = {"recipes": QUICK_RECIPES} if kind == "no audit" and first else {}
            course = Course(rows, kind, Path(folder), {"seed": seed, **quick, **keys})
            nights += course.nights(first)
            first = course.first
    return pd.DataFrame(nights).assign(family=family, seed=seed)


def tables(nights: pd.DataFrame) -> dict[str, pd.DataFrame]:
    every, blind, audit = (nights[nights["job"] == kind].set_index("family") for kind in JOBS)
    costs = nights.pivot_table("cost", "family", "job")
    costs["never retrained"] = every["never retrained"].groupby("family").mean()
    more = 100 * (costs.drop(columns="every label").div(costs["every label"], axis=0) - 1)
    more.loc["mean"] = more.mean()
    second = blind[blind["night"] <= 2].groupby(["family", "seed"])["alert"].any()
    counts = {
        "no audit: runs that alert by night 2": second,
        "no audit: promotions": blind["promoted"],
        "no audit: harmful without an alert": blind["harmful"] & ~blind["alert"],
        "every label: nights with the alert": every["alert"],
        **{f"fair labels: {name}": every[name] for name in every if name.startswith("alert, ")},
        "audit: nights with the alert": audit["alert"],
        "audit: periods whose interval holds the recall": audit["recall held"],
    }
    found = {name: (int(sum(marks)), len(marks)) for name, marks in counts.items()}
    return {
        "Counts": pd.DataFrame(found, ["count", "of"]).T,
        "Cost over the job with every label, %": more,
        "Width of the recall's interval": nights.pivot_table("recall's width", "family", "job"),
    }


def run(folder: Path) -> dict[str, pd.DataFrame]:
    nights = pd.concat([family_nights(family, seed) for seed in SEEDS for family in FAMILIES])
    nights.to_csv(folder / "nights.csv", index=False)
    return tables(nights)
