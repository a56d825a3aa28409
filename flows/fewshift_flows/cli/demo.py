"""`fewshift demo`: three real runs of the retraining flow, and two of scoring, on a simulated shop."""

from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.metrics import average_precision_score

from fewshift import EventAggregator
from fewshift.findings import figure, near
from fewshift.gate.policy import Policy
from fewshift.jobs.job import EventTable, Job, Scoring
from fewshift.jobs.job_file import job_text
from fewshift.jobs.workspace import Workspace
from fewshift.pyfunc import answer
from fewshift.registry.runs import last_run
from fewshift.registry.store import Store, open_store
from fewshift.registry.versions import load_version
from fewshift.report import verdict
from fewshift.report.text import Json, Line, TextTable, finding_line, findings_in
from fewshift_flows.cli.terminal import show, without_progress
from fewshift_flows.deploy.local_run import flow_runner

ID, LABEL, TIME, KEY = "order", "fraud", "placed_at", "customer"
NIGHTS = ("1. first", "2. in cents", "3. bad join")
_ORDERS, _CUSTOMERS, _DAYS = 8400, 800, 365
_START = pd.Timestamp("2025-01-01")


def run_demo(workspace: Workspace) -> dict[str, Any]:
    """Print the three nights as they run, and return what `demo --json` gives."""
    orders, logins = _simulated_shop()
    month = orders[TIME].dt.month
    in_cents = orders.assign(amount=(100 * orders["amount"]).round())
    past, april, may = orders[month < 4], in_cents[month == 4], in_cents[month == 5]
    later = in_cents[month > 5]  # enough frauds to tell the models apart
    labelled = pd.concat([april, may])
    misjoined = past.assign(**{LABEL: np.random.default_rng(0).permutation(past[LABEL])})
    show(f"A simulated shop, where {past[LABEL].mean():.1%} of the orders are fraud.")
    with flow_runner(workspace) as run, without_progress():
        from fewshift_flows.retrain import retrain
        from fewshift_flows.scoring import score

        store = open_store(workspace.root, create=True)
        name = _unused_name(store, workspace)
        folder = workspace.root / "fewshift-demo" / name
        (folder / "new").mkdir(parents=True)

        def save(frame: pd.DataFrame, file: str) -> str:
            frame.to_csv(folder / file, index=False)
            return str(folder / file)

        def night(job: Job, *labels: str) -> dict[str, Any]:
            summary = run(retrain, job)
            show(*verdict.short_run_text(summary, labels))
            return summary

        _title(f"1. Learn from {len(past):,} orders, and from each customer's logins before each")
        job = _job(name, save(past, "orders.csv"), save(logins, "logins.csv"), folder)
        runs = [night(job, "Score", "History")]

        _title("2. In April, amounts start to come in cents. No new label has come yet")
        save(april.drop(columns=LABEL), "new/april.csv")
        job = job.model_copy(update={"target": str(folder / "new")})
        scorings = [_shown_scoring(run(score, job), "April")]
        runs.append(night(job, "Undone"))
        save(may.drop(columns=LABEL), "new/may.csv")
        scorings.append(_shown_scoring(run(score, job), "May"))

        _title("3. The new labels come, on a night when a bad join has mixed up the old ones")
        job = job.model_copy(update={"labels": save(labelled[[ID, LABEL]], "labels.csv")})
        runs.append(night(job.model_copy(update={"source": save(misjoined, "misjoined.csv")})))

    (folder / "job.yaml").write_text(job_text(job, folder), encoding="utf-8")
    show(f"Health:    {runs[-1]['health']['message']}")

    # Each night is tested on the rows as they came then: in euros, and later in cents.
    tests = [orders[month > 5], later, later]
    known = [past, past, pd.concat([misjoined, labelled])]
    models = {n: load_version(store, name, n).model for n in {made["champion"] for made in runs}}
    history = EventAggregator(logins, KEY, "at", row_time=TIME).fit(past).transform(orders)
    history = history.drop(columns=orders.columns)
    scores = {
        "LightGBM in a cron job": list(map(_cron_job, known, tests)),
        "the same, with history": [
            _cron_job(rows.join(history), test.join(history))
            for rows, test in zip(known, tests, strict=True)
        ],
        "fewshift's champion": [
            average_precision_score(
                test[LABEL], answer(models[made["champion"]], test).table["probability_1"]
            )
            for made, test in zip(runs, tests, strict=True)
        ],
    }
    _title(f"Average precision after each night, on {len(later):,} later orders")
    show(TextTable(["", *NIGHTS], [[who, *map(figure, each)] for who, each in scores.items()]))
    unseen = near(save(later.drop(columns=LABEL), "later.csv"))
    show(f"\nOpen {near(runs[1]['report'])}, or try:")
    show(f"  fewshift predict {name} {unseen} --reasons 3 --out predictions.csv")
    show(f"  fewshift train {near(folder / 'job.yaml')}  # with the join mended, the alert ends")
    show(f"  fewshift report {name}  # its life, on one page\n  fewshift ui")
    return {"name": name, "runs": runs, "scorings": scorings, "scores": scores}


def _simulated_shop() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return orders and logins. Fraud is likelier for large orders, and soon after failed logins."""
    rng = np.random.default_rng(0)
    customers, days = (
        rng.integers(_CUSTOMERS, size=_ORDERS),
        np.sort(rng.uniform(0, _DAYS, _ORDERS)),
    )
    attacked = rng.random(_ORDERS) < 0.08
    amount, items = rng.lognormal(4, 0.7, _ORDERS), 1 + rng.poisson(1.5, _ORDERS)
    delivery = rng.choice(["standard", "express", "pickup"], _ORDERS, p=[0.6, 0.25, 0.15])
    odds = -6 + 4.5 * attacked + 2.2 * (np.log(amount) - 4) + 1.2 * (delivery == "express")
    orders = pd.DataFrame(
        {
            ID: [f"O{number:05d}" for number in range(_ORDERS)],
            KEY: [f"C{number:04d}" for number in customers],
            TIME: _moments(days),
            "amount": amount.round(2),
            "items": items,
            "delivery": delivery,
            LABEL: (rng.random(_ORDERS) < expit(odds)).astype(int),
        }
    )
    usual = 18 * _CUSTOMERS
    tries = np.repeat(np.flatnonzero(attacked), 1 + rng.poisson(2, attacked.sum()))
    who = np.r_[rng.integers(_CUSTOMERS, size=usual), customers[tries]]
    when = np.r_[rng.uniform(-180, _DAYS, usual), days[tries] - rng.uniform(0.01, 2, len(tries))]
    failed = rng.random(len(who)) < np.r_[np.full(usual, 0.1), np.full(len(tries), 0.8)]
    logins = {KEY: [f"C{number:04d}" for number in who], "at": _moments(when), "failed": failed}
    return orders, pd.DataFrame(logins).sort_values("at", ignore_index=True)


def _moments(days: np.ndarray) -> pd.DatetimeIndex:
    return (_START + pd.to_timedelta(days, "D")).round("s")


def _job(name: str, orders: str, logins: str, folder: Path) -> Job:
    return Job(
        name=name,
        source=orders,
        events={"logins": EventTable(table=logins, key=KEY, time="at")},
        label=LABEL,
        id=ID,
        time=TIME,
        ignore=(KEY,),
        metric="average_precision",
        decision={"costs": {"missed": 100, "false_alarm": 10}},
        promotion=Policy(rule="fresh", without_labels="promote"),
        score=Scoring(output=str(folder / "answers")),
        settle_seconds=0,
    )


def _cron_job(known: pd.DataFrame, test: pd.DataFrame) -> float:
    """Score a regularised LightGBM that has learned from every label so far."""

    def features(rows: pd.DataFrame) -> pd.DataFrame:
        kinds = pd.CategoricalDtype(known["delivery"].unique())
        return rows.drop(columns=[ID, KEY, TIME, LABEL]).astype({"delivery": kinds})

    trees = LGBMClassifier(num_leaves=6, learning_rate=0.05, reg_lambda=5, verbose=-1, n_jobs=1)
    trees.fit(features(known), known[LABEL])
    return average_precision_score(
        test[LABEL], np.asarray(trees.predict_proba(features(test)))[:, 1]
    )


def _shown_scoring(summary: dict[str, Any], month: str) -> Json:
    share = summary["flagged"] / summary["scored"]
    show(f"Version {summary['version']} flags {share:.0%} of {month}'s orders.")
    show(*map(finding_line, findings_in(summary, "alert")))
    return summary


def _title(text: str) -> None:
    show(Line(f"\n{text}", "title"))


def _unused_name(store: Store, workspace: Workspace) -> str:
    """Find a name without a past, so that no earlier demo has to be deleted."""
    names = ("demo" if number == 1 else f"demo-{number}" for number in count(1))
    return next(
        name
        for name in names
        if last_run(store, name) is None
        and not workspace.contract(name).exists()
        and not (workspace.root / "fewshift-demo" / name).exists()
    )
