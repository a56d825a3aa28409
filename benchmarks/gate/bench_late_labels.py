"""What late labels cost a job that is told of them, and whether one that is not told notices.

On each night the job has the rows so far, and the labels that had come. Its model is scored by its
cost on the rows of the next year, beside the model of a job that already had every label.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from benchmarks.protocols import load, table_families

from fewshift import gate
from fewshift.errors import InputError
from fewshift.intake import Tables, fair_labels, relabelled, split_stream
from fewshift.jobs.job import Job
from fewshift.readers import Table
from fewshift.retraining._inputs import encode_tables, survey_tables
from fewshift.retraining.backtest import PeriodScorer, Round, Version, fit_version

SEED, NIGHTS, FITTED_NIGHTS = 1, 20, 4
# One quick recipe, since the default model would take an hour of CPU time.
RECIPES = ("additive",)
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
    whole = Table.of(rows.reset_index(drop=True))
    source, target = split_stream(
        job, None, [relabelled(whole, "label", fair_labels(job, whole).labels)]
    )
    assert source is not None
    return Tables(source, target)


def is_lopsided(job: Job, tables: Tables) -> bool:
    dataset = encode_tables(tables, job.roles)
    return survey_tables(job, tables, dataset, job.roles, None, np.inf).lopsided is not None


def nights_of(
    name: str, seed: int, recipes: tuple[str, ...], fitted: int
) -> Iterator[dict[str, Any]]:
    family, rng = FAMILIES[name], np.random.default_rng(seed)
    rows = history(name, rng)
    waits = (rows["label_date"] - rows["date"]).to_numpy()
    fair = rows.assign(label_date=rows["date"] + rng.permutation(waits))
    named = {"name": name, "watch": "rows.csv", "label": "label", "id": "row_id", "time": "date"}
    named |= {"ignore": ["label_date"], "recipes": recipes, "target_rows": 800, "seed": seed}
    untold = Job.model_validate(named | family.keys)
    told = {
        "label_time": Job.model_validate(named | family.keys | {"label_time": "label_date"}),
        "label_delay": Job.model_validate(named | family.keys | {"label_delay": family.delay}),
    }

    def fit(job: Job, known: pd.DataFrame, today: pd.Timestamp) -> Version:
        tables = tables_of(job, known, today)
        return fit_version(job, job.roles, Round(0, tables.source, tables.target), None)

    def cost(version: Version, today: pd.Timestamp) -> float:
        model, later = (
            version.outcome.model,
            rows[rows["date"].between(today, today + YEAR, "right")],
        )
        scorer = PeriodScorer(later, untold.roles, untold.metric, untold.positive, model)
        answers = scorer.answers(model)
        return 1 - scorer.score(answers) if scorer.costs is None else scorer.cost(answers)

    champion = None
    for number, today in enumerate(pd.date_range(family.first, family.last, NIGHTS).floor("D")):
        tables = tables_of(untold, rows, today)
        night = {"family": name, "alert": is_lopsided(untold, tables)}
        night["false alert"] = is_lopsided(untold, tables_of(untold, fair, today))
        if champion is not None and tables.target is not None:
            outages = gate.find_outages(champion.contender, tables.target.frame, "date")
            night["outage"] = any(outage.matters for outage in outages)
        is_fitted = number % (NIGHTS // fitted) == 0
        if is_fitted or not night["alert"]:
            complete = fit(untold, rows.assign(label_date=rows["date"]), today)
            night["every label"] = cost(complete, today)
        if not night["alert"]:
            night["untold"] = cost(fit(untold, rows, today), today)
        if is_fitted:
            champion = complete
            for key, job in told.items():
                try:
                    night[key] = cost(fit(job, rows, today), today)
                except InputError:  # no row is old enough yet
                    night[key] = np.nan
        yield night


def summary(nights: pd.DataFrame) -> dict[str, pd.DataFrame]:
    nights = nights.reindex(columns=nights.columns.union(["untold"], sort=False))
    family, every = nights["family"], nights["every label"]
    told = pd.DataFrame({"every label": every[nights["label_time"].notna()].groupby(family).mean()})
    for key in ("label_time", "label_delay", "untold"):
        beside = every.where(nights[key].notna()).groupby(family).mean()
        told[f"{key}, % more"] = 100 * (nights[key].groupby(family).mean() / beside - 1)
    counts = nights[["alert", "false alert", "outage"]].eq(1).assign(nights=1)
    counts["fitted without an alert"] = nights["untold"].notna()
    counts["of these harmful"] = nights["untold"] > HARMFUL * every
    return {"Cost of a row": told, "Nights of a job that is not told": counts.groupby(family).sum()}


def run(folder: Path) -> dict[str, pd.DataFrame]:
    nights = [night for name in FAMILIES for night in nights_of(name, SEED, RECIPES, FITTED_NIGHTS)]
    return summary(pd.DataFrame(nights))
