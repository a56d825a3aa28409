"""Both errors of the segment guard: sound versions that it holds, and harmed ones that it passes.

Champion and challengers are LightGBM models of real tables. A sound challenger learned from another
sample of the same size, or from twice the rows. A harmed one learned from twice the rows too, but one
segment's labels were shuffled, or lost their rare class. It counts as clearly worse if, on all the
rows that no model saw, its Brier loss in that segment is a fifth above the champion's.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks import peers, protocols
from lightgbm import LGBMClassifier
from numpy.typing import NDArray

from fewshift.evaluation.answers import Answers, Predictions
from fewshift.evaluation.metrics import Metric
from fewshift.gate.evidence import Evidence
from fewshift.gate.policy import Policy, Verdict
from fewshift.gate.rules import guard_segments

FAMILIES = (
    *("bank_marketing", "electricity", "hotel_bookings", "insurance_fraud"),
    *("online_shoppers", "rain_australia", "beijing_air", "food_inspections"),
)
SEEDS = (11,)
TRAINING_ROWS, EVIDENCE_ROWS, SEGMENTS = 2000, (1000, 4000), (4, 20, 100)
CLEARLY_WORSE = 1.2
METRIC = Metric("roc_auc", positive=1)


@dataclass(frozen=True)
class Contest:
    """Two models' probabilities for unseen rows, and each row's segment."""

    kind: str
    truth: NDArray
    champion: NDArray
    challenger: NDArray
    segments: NDArray


def family_rows(family: str) -> tuple[pd.DataFrame, NDArray]:
    known = protocols.table_families()[family]
    names = known["ordered"] or sorted({name for pair in known["pairs"] for name in pair})
    parts = [protocols.load(f"tables/{family}/{name}") for name in names]
    X, y = (pd.concat(side, ignore_index=True) for side in zip(*parts, strict=True))
    return peers.with_categories(X, X)[0], (y == known["positive"]).to_numpy(int)


def contests(X: pd.DataFrame, y: NDArray, seed: int) -> Iterator[Contest]:
    """Segments are of equal size along a random column, which the models read as a feature."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(y))[: 2 * TRAINING_ROWS + 12_000]
    both, unseen = np.split(order, [2 * TRAINING_ROWS])
    column = X[rng.choice(X.columns)]
    ranks = pd.factorize(column, sort=True)[0] + rng.random(len(y))
    X = X.assign(place=pd.Series(ranks).rank(pct=True, method="first") - 1e-9)

    def said(rows: NDArray, labels: NDArray = y) -> NDArray:
        model = LGBMClassifier(n_estimators=80, learning_rate=0.05, num_leaves=15, n_jobs=1)
        model.set_params(verbose=-1).fit(X.iloc[rows], labels[rows])
        return model.predict_proba(X.iloc[unseen])[:, 1]

    champion = said(both[:TRAINING_ROWS])
    sound = said(both[TRAINING_ROWS:]), said(both)
    for count in SEGMENTS:
        segments = (X["place"].to_numpy() * count).astype(int)
        for challenger in sound:
            yield Contest("sound", y[unseen], champion, challenger, segments[unseen])
        hit = segments == rng.integers(count)
        for wrong in (rng.permutation(y), np.zeros_like(y)):
            harmed, there = said(both, np.where(hit, wrong, y)), hit[unseen]
            losses = [np.mean((p - y[unseen])[there] ** 2) for p in (champion, harmed)]
            if losses[1] >= CLEARLY_WORSE * losses[0]:
                yield Contest("clearly worse", y[unseen], champion, harmed, segments[unseen])


def holds(contest: Contest, rows: int) -> dict[str, bool]:
    """Ask the guard, and two simple rules that look at each segment by itself."""
    old, new = [
        Predictions((p[:rows] > 0.5).astype(int), np.c_[1 - p[:rows], p[:rows]])
        for p in (contest.champion, contest.challenger)
    ]
    segments = contest.segments[:rows]
    cells = {"segment": pd.Series([f"s{segment}" for segment in segments])}
    evidence = Evidence(Answers(contest.truth[:rows], old), new, METRIC, cells=cells)
    verdict = guard_segments(Verdict.promoted("", {}), evidence, Policy())
    parts = [evidence.take(np.flatnonzero(segments == value)) for value in np.unique(segments)]
    margins = [part.deciding.margin for part in parts if not part.lacking]
    return {
        "the guard": not verdict.promote,
        "any fall of 5 points": any(margin.value < -0.05 for margin in margins),
        "any significant fall": any(margin.z < -1.645 for margin in margins),
    }


def run(folder: Path, seeds: tuple[int, ...] = SEEDS) -> dict[str, pd.DataFrame]:
    trials = []
    for family in FAMILIES:
        X, y = family_rows(family)
        for contest in (contest for seed in seeds for contest in contests(X, y, seed)):
            about = {"family": family, "challenger": contest.kind}
            about["segments"] = len(np.unique(contest.segments))
            trials += [about | {"rows": rows} | holds(contest, rows) for rows in EVIDENCE_ROWS]
    table = pd.DataFrame(trials)
    table.to_csv(folder / "trials.csv", index=False)
    groups = table.drop(columns=["family", "rows"]).groupby(["challenger", "segments"])
    shares = groups.mean().assign(trials=groups.size())
    shares.index = [f"{kind}, {count} segments" for kind, count in shares.index]
    return {"Share of challengers held": shares}
