"""The rule ``proven`` on real, cross-fitted models: its false promotions, and its power.

A champion and its equals are trained on separate samples of one data set, so about half of these
challengers are no better. The same challengers also meet a champion that is clearly worse, because
it has only two of the columns. The thousands of rows that no model saw say which is which.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from benchmarks.protocols import load

from fewshift.evaluation.answers import Answers
from fewshift.gate.data import GateData, gate_data
from fewshift.gate.policy import GateState, Policy
from fewshift.gate.verdict import decide, new_version
from fewshift.tables.labels import match_labels
from fewshift.tables.names import Roles
from fewshift.tables.table import Table
from fewshift.training.dataset import build_dataset
from fewshift.training.outcome import Outcome
from fewshift.training.plan import Settings
from fewshift.training.suggestions import suggest_rows
from fewshift.training.train import train

SETS = ("abalone", "pageblocks", "spambase", "splice")
CHAMPIONS, CHALLENGERS = 3, 3
SOURCE_ROWS, TARGET_ROWS, LABELS = 200, 200, 50
POOR_COLUMNS = 2
ROLES = Roles(label="label", id="id")
TRUTHS = {
    "no better": 0.0,
    "up to 10 points better": 0.1,
    "10 to 20 better": 0.2,
    "over 20 better": 1.0,
}


def fit(frames: list[pd.DataFrame]) -> tuple[Outcome, GateData]:
    dataset = build_dataset(frames[0], frames[1] if frames[1:] else None, ROLES)
    tables = [Table.of(frame) for frame in frames]
    data = gate_data(tables, dataset, ROLES, None, streamed=False, window_days=90, now=0)
    return train(dataset, Settings()), data


def true_score(outcome: Outcome, rows: pd.DataFrame) -> float:
    truth = match_labels(rows["label"], outcome.model.classes)
    return outcome.metric(Answers(truth, outcome.model.predict(rows)[0]))


def trials(name: str, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
    X, y = load(f"uci/{name}")
    table = X.assign(label=y, id=np.arange(1, len(y) + 1)).drop_duplicates(list(X))
    for _ in range(CHAMPIONS):
        rest = table.sample(frac=1, random_state=rng)
        own, rest = rest[:SOURCE_ROWS], rest[SOURCE_ROWS:]
        few = list(rng.choice(X.columns[own[X.columns].nunique() > 1], POOR_COLUMNS, replace=False))
        champions = [fit([own]), fit([own[[*few, "label", "id"]]])]
        model = champions[0][0].model
        for _ in range(CHALLENGERS):
            rest = rest.sample(frac=1, random_state=rng)
            target, later = rest[:TARGET_ROWS], rest[TARGET_ROWS:]
            source, unseen = later[: SOURCE_ROWS - LABELS], later[SOURCE_ROWS - LABELS :]
            suggested = suggest_rows(model, model.schema.encode(target).values, LABELS, 0)
            picks = {
                "random": (np.arange(LABELS), 1.0),
                "suggested": (suggested.rows, suggested.weights),
            }
            for kind, (rows, weights) in picks.items():
                weight = np.full(TARGET_ROWS, np.nan)
                weight[rows] = weights
                labels = target["label"].where(weight > 0)
                outcome, data = fit([source, target.assign(label=labels, selection_weight=weight)])
                for first, first_data in champions:
                    champion = new_version(first, first_data, None)
                    verdict = decide(data, outcome, champion, Policy(), GateState())
                    gain = true_score(outcome, unseen) - true_score(first, unseen)
                    yield {"rows": kind, "gain": gain, "promoted": verdict.promote}


def run(folder: Path) -> dict[str, pd.DataFrame]:
    rng = np.random.default_rng(0)
    found = pd.DataFrame([trial for name in SETS for trial in trials(name, rng)])
    found["truth"] = pd.cut(found["gain"], [-1, *TRUTHS.values()], labels=list(TRUTHS))
    table = found.groupby(["rows", "truth"])["promoted"].agg(trials="size", promoted="sum")
    table["promoted, %"] = 100 * table["promoted"] / table["trials"]
    table.index = [f"{rows} rows, challenger {truth}" for rows, truth in table.index]
    return {"Promotions of real models": table}
