"""The default model on a task, beside the same model without some of its choices."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import pandas as pd
from benchmarks.classifier.cached_fits import Task

from fewshift.evaluation.answers import Predictions
from fewshift.training.portfolio import PUBLISHED, Portfolio, default_portfolio

OURS = "fewshift"
Row = tuple[str, Predictions]


@cache
def stored_portfolios() -> dict[str, dict]:
    return json.loads(Path(__file__).with_name("left-out.json").read_text())


def portfolio_without(family: str | None) -> Portfolio:
    """Return the portfolio that was derived without a family: the default, if it never saw it."""
    stored = stored_portfolios().get(family or "")
    return Portfolio.from_dict(stored) if stored else default_portfolio()


def variants(task: Task) -> Iterator[Row]:
    """Yield the default model without the task's family, and each published method's part in it.

    A method is shown alone, and by the blend that is chosen without it.
    """
    case = portfolio_without(task.family).case(task.traits)
    yield OURS, task.predictions(case)
    for name in (name for name in PUBLISHED if name in task.plan.candidates):
        alone = task.answers([name])[0]
        yield f"{name} alone", Predictions(alone.argmax(axis=1), alone)
        yield f"without {name}", task.predictions(case, without=[name])


def record(task: Task, model: str, predictions: Predictions, **more: float) -> dict:
    scores = task.scores(predictions)
    points = {
        name: value * (1 if name in ("log_loss", "brier") else 100)
        for name, value in scores.items()
    }
    return {"family": task.family, "task": task.name, "model": model, **points, **more}


def by_family(rows: pd.DataFrame, figure: str) -> pd.DataFrame:
    """One row for each model, one column for each family, and their mean."""
    table = rows.pivot_table(figure, "model", "family", sort=False)
    return table.assign(mean=table.mean(axis=1))
