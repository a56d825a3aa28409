"""Leaving a backtest where people look: a plot, a JSON file and one MLflow run."""

import json
import time
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from mlflow.entities import Metric

from fewshift.jobs.backtest import MODELS, backtest
from fewshift.jobs.history import checked_events, events_contract
from fewshift.jobs.job import Job
from fewshift.jobs.periods import LabelBudget, check_cut, cut_into_periods, read_history
from fewshift.jobs.workspace import Workspace
from fewshift.registry.runs import parent_run
from fewshift.registry.store import open_store

_LINES = {
    "gated": ("#3b6fb6", "-", 3.0),
    "never": ("#55606b", ":", 1.6),
    "always": ("#1fa3b8", "--", 1.6),
    "lightgbm": ("#e07b28", "-", 1.2),
    "logistic": ("#b04a8c", "-", 1.2),
}
_SETTINGS = ("metric", "rule", "by", "labels_per_period", "rows_per_period", "delay")


def run_backtest(
    job: Job, workspace: Workspace, periods: int | None, by: str | None, budget: LabelBudget
) -> dict[str, Any]:
    """Replay a job, write the files and the run, and return what `backtest --json` prints.

    The run has an experiment of its own, so it is never taken for a run of the job.
    """
    check_cut(periods, by)
    history = read_history(job, contract := job.contract_path(workspace))
    if all(events_contract(contract, name).exists() for name in job.events):  # it drafts none
        history = checked_events(job, contract, history)
    parts, by = cut_into_periods(history.source, history.roles, periods, by)
    # Opened first, so that a store that is down does not cost the whole replay.
    store = open_store(workspace.root, create=True)
    summary = backtest(job, history, parts, by, budget)
    folder = workspace.report(job.name, "backtest").parent
    plot, listing = folder / "backtest.png", folder / "backtest.json"
    folder.mkdir(parents=True, exist_ok=True)
    _plot(summary).savefig(plot, dpi=130)
    with parent_run(store, f"{job.name} backtests", "backtest") as run:
        summary |= {"run_id": run.id, "plot": str(plot), "file": str(listing)}
        listing.write_text(json.dumps(summary, indent=2), encoding="utf-8")
        run.log(
            params={key: summary[key] for key in _SETTINGS}
            | {"periods": len(summary["periods"]) + 2},
            metrics={f"mean_{name}": v for name, v in summary["mean"].items() if v is not None}
            | {key: summary[key] for key in ("promotions", "rollbacks")},
        )
        now = int(time.time() * 1000)
        series = [
            Metric(name, score, now, period["period"])
            for period in summary["periods"]
            for name, score in (period["scores"] or {}).items()
            if score is not None
        ]
        store.client.log_batch(run.id, series)
        run.log_json("job.json", job.shown())
        for path in (plot, listing):
            store.client.log_artifact(run.id, str(path))
    return summary


def _plot(summary: dict[str, Any]) -> Figure:
    periods = [period for period in summary["periods"] if period["scores"]]
    numbers = np.array([period["period"] for period in periods])
    key, unit = ("costs", 1) if summary["mean_cost"] else ("scores", 100)
    scores = {name: np.array([p[key].get(name) for p in periods], float) for name in MODELS}
    figure = Figure(figsize=(9, 6.2), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    for name, (colour, dashes, width) in _LINES.items():
        style = {"color": colour, "linestyle": dashes, "linewidth": width, "marker": "."}
        label = f"{MODELS[name]}: {np.nanmean(scores[name]):.3f}"
        above.plot(numbers, scores[name], label=label, **style)
        # Periods differ far more than models do, so the differences get axes of their own.
        below.plot(numbers, unit * (scores[name] - scores["never"]), **style)
    events = (
        ("promoted", "^", "#3b6fb6", [period["outcome"] == "promoted" for period in periods]),
        ("rolled back", "x", "#c2352b", [period["rollback"] is not None for period in periods]),
    )
    for label, marker, colour, happened in events:
        if any(happened):
            where = numbers[happened], scores["gated"][happened]
            above.plot(*where, marker, color=colour, markersize=10, label=label)
    shown, gap = ("cost per row", "cost") if key == "costs" else (summary["metric"], "points")
    above.set_ylabel(f"{shown} on the next period")
    below.set(
        xlabel="period at whose end the models were trained", ylabel=f"{gap} above never retrained"
    )
    below.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    for axes in (above, below):
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="#e4e8ec")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure
