"""What late labels cost a job that is told of them, and whether one that is not told notices.

On each night the job has the rows so far, and the labels that had come. Its model is scored by its
cost on the rows of the next year, beside the model of a job that already had every label.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from benchmarks.gate.bench_stream import noise
from benchmarks.gate.streams import advance_and_tell
from benchmarks.protocols import load, table_families

from fewshift.errors import InputError
from fewshift.findings import texts
from fewshift.jobs.backtest import GateReplay, ReplayedRun, replay_run, score_period
from fewshift.jobs.encoding import encode_tables
from fewshift.jobs.ingest import Ingested
from fewshift.jobs.job import Job
from fewshift.jobs.label_bias import find_label_bias
from fewshift.jobs.rows import Tables, assemble
from fewshift.tables.table import Table

SEEDS, NIGHTS = (2, 3), 20
# For counting alerts, which hardly depend on the recipes.
QUICK_RECIPES = ("additive",)
MOST_ROWS, YEAR = 12_000, pd.Timedelta(days=365)
# A model is harmful if it costs this much more than the one that had every label.
HARMFUL = 1.1


@dataclass(frozen=True)
class Family:
    """The first and last night, the delay that its owner would state, and the job's question."""

    first: str
    last: str
    delay: str
    keys: dict[str, Any]


def costs(missed: float, false_alarm: float) -> dict[str, Any]:
    asked = {"costs": {"missed": missed, "false_alarm": false_alarm}}
    return {"metric": "average_precision", "positive": "1", "decision": asked}


FAMILIES = {
    "claims": Family("2024-04-01", "2025-06-01", "150d", costs(15, 1)),
    "disk_failures": Family("2014-07-01", "2015-09-01", "90d", costs(50, 1)),
    "shelter_outcomes": Family("2020-01-01", "2023-06-01", "90d", {"metric": "accuracy"}),
    "injury_claims": Family("1996-06-01", "1997-03-01", "700d", costs(4, 1)),
}


def history(name: str, rng: np.random.Generator) -> pd.DataFrame:
    """Return a family's rows, with ``own`` marking those that the job's warehouse holds.

    The claims are insurance_fraud with made-up dates: a fraud takes 3 to 5 months, and an honest
    claim 1 to 4 weeks.
    """
    folder, family = ("tables", "insurance_fraud") if name == "claims" else ("more-tables", name)
    parts = [
        load(f"{folder}/{family}/{part}") for part in table_families(folder)[family]["ordered"]
    ]
    rows = pd.concat([X.assign(label=y) for X, y in parts], ignore_index=True)
    size, share = len(rows), MOST_ROWS / len(rows)
    if name == "claims":
        start = np.repeat(182 * np.arange(len(parts)), [len(y) for _, y in parts])
        day = pd.Timestamp("2023-01-01") + pd.to_timedelta(start + rng.integers(0, 182, size), "D")
        wait = np.where(rows["label"] == 1, rng.integers(90, 151, size), rng.integers(7, 29, size))
        rows, share = rows.assign(date=day, label_date=day + pd.to_timedelta(wait, "D")), 0.25
    dates = {column: pd.to_datetime(rows[column]) for column in ("date", "label_date")}
    return rows.assign(**dates, row_id=np.arange(1, size + 1), own=rng.random(size) < share)


def tables_of(job: Job, rows: pd.DataFrame, today: pd.Timestamp) -> Tables:
    """Return a night's source and target, with the labels that had come."""
    rows = rows[rows["own"] & (rows["date"] <= today)].drop(columns="own")
    rows = rows.assign(label=rows["label"].astype(object).where(rows["label_date"] <= today))
    return assemble(job, Ingested(watch=[Table.of(rows)]))


def is_biased(job: Job, tables: Tables) -> bool:
    return find_label_bias(job, tables.sides, encode_tables(job, tables), np.inf) is not None


@dataclass(frozen=True)
class Warehouse:
    """A family's rows under one seed, and the jobs that learn from them."""

    name: str
    seed: int

    @cached_property
    def rows(self) -> pd.DataFrame:
        return history(self.name, np.random.default_rng(self.seed))

    @property
    def nights(self) -> pd.DatetimeIndex:
        family = FAMILIES[self.name]
        return pd.date_range(family.first, family.last, NIGHTS).floor("D")

    def job(self, **keys: Any) -> Job:
        roles = {"label": "label", "id": "row_id", "time": "date", "ignore": ["label_date"]}
        named = {"name": self.name, "watch": "rows.csv", "target_rows": 800, "seed": self.seed}
        return Job.model_validate(named | roles | FAMILIES[self.name].keys | keys)

    def fit(self, job: Job, today: pd.Timestamp, *, every_label: bool = False) -> ReplayedRun:
        known = self.rows.assign(label_date=self.rows["date"]) if every_label else self.rows
        return replay_run(job, tables_of(job, known, today), None)

    def cost(self, run: ReplayedRun, today: pd.Timestamp) -> float:
        job, model = self.job(), run.version.model
        later = Table.of(self.rows[self.rows["date"].between(today, today + YEAR, "right")])
        found = score_period(job, later, {"model": model}, job.positive, model)
        return found["costs"]["model"] if found["costs"] else 1 - found["scores"]["model"]


def sound_nights(house: Warehouse) -> Iterator[dict[str, Any]]:
    """Yield what a job with `label_time` tells its user, when it retrains on every other night."""
    job = house.job(label_time="label_date", recipes=QUICK_RECIPES, promotion={"rule": "fresh"})
    run = course = None
    for today in house.nights[::2]:
        with suppress(InputError):  # no row is old enough yet
            run = replay_run(job, tables_of(job, house.rows, today), run)
            if course is None:
                course = GateReplay(job.promotion, run)
                continue
            told = advance_and_tell(course, run).findings
            yield {
                "family": house.name,
                "alerts": [found.code for found in told if found.severity == "alert"],
                "warnings": [found.code for found in told if found.severity == "warning"],
                "told": " ".join(texts(told, "alert", "warning")),
            }


def told_nights(house: Warehouse) -> Iterator[dict[str, Any]]:
    """Yield the default model's cost under each key, on every fifth night."""
    for today in house.nights[::5]:
        complete = house.fit(house.job(), today, every_label=True)
        night = {"family": house.name, "every label": house.cost(complete, today)}
        for key, value in (
            ("label_time", "label_date"),
            ("label_delay", FAMILIES[house.name].delay),
        ):
            with suppress(InputError):  # no row is old enough yet
                night[key] = house.cost(house.fit(house.job(**{key: value}), today), today)
        yield night


def untold_nights(house: Warehouse) -> Iterator[dict[str, Any]]:
    """Yield the alerts of a job without the keys, and of one whose delays are shuffled."""
    job, rows = house.job(recipes=QUICK_RECIPES), house.rows
    waits = np.random.default_rng(house.seed).permutation(rows["label_date"] - rows["date"])
    fair = rows.assign(label_date=rows["date"] + waits)
    for today in house.nights:
        tables = tables_of(job, rows, today)
        night = {"family": house.name, "alert": is_biased(job, tables)}
        night["false alert"] = is_biased(job, tables_of(job, fair, today))
        if not night["alert"]:
            champion = house.fit(job, today, every_label=True)
            cost = house.cost(house.fit(job, today), today)
            night["harmful without an alert"] = cost > HARMFUL * house.cost(champion, today)
        yield night


def told_costs(nights: pd.DataFrame) -> pd.DataFrame:
    family, every = nights["family"], nights["every label"]
    table = pd.DataFrame({"every label": every.groupby(family).mean()})
    for key in ("label_time", "label_delay"):
        beside = every.where(nights[key].notna()).groupby(family).mean()
        table[f"{key}, % more"] = 100 * (nights[key].groupby(family).mean() / beside - 1)
        table[f"{key}, nights"] = nights[key].groupby(family).count()
    return table


def run(folder: Path) -> dict[str, pd.DataFrame]:
    houses = [Warehouse(name, seed) for seed in SEEDS for name in FAMILIES]
    told = pd.DataFrame([night for house in houses for night in told_nights(house)])
    told.to_csv(folder / "told.csv", index=False)
    untold = pd.DataFrame([n for house in houses[: len(FAMILIES)] for n in untold_nights(house)])
    counts = untold.set_index("family").eq(1).assign(nights=1).groupby("family").sum()
    sound = pd.DataFrame([n for house in houses[: len(FAMILIES)] for n in sound_nights(house)])
    sound.to_csv(folder / "sound.csv", index=False)
    return {
        "Cost of a row": told_costs(told),
        "Nights of a job that is not told": counts,
        "What sound nights tell": noise(sound),
    }
