"""How often the rule ``proven`` promotes, on simulated evidence with a known true gain."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fewshift.evaluation.answers import Answers, Predictions
from fewshift.evaluation.metrics import Metric
from fewshift.gate.evidence import Evidence
from fewshift.gate.policy import Policy, Verdict
from fewshift.gate.rules import judge_proven

TRIALS, NIGHTS = 2000, 30
CHAMPION, DISAGREEMENT = 0.8, 0.2


def judge(evidence: Evidence, looks: int) -> Verdict:
    if evidence.lacking:
        return Verdict.held(evidence.lacking, {})
    return judge_proven(evidence, Policy(), looks)


def answers(truth: np.ndarray, right: np.ndarray) -> Predictions:
    codes = np.where(right, truth, 1 - truth)
    return Predictions(codes, np.eye(2)[codes])


def challenge(rng: np.random.Generator, champion_right: np.ndarray, gain: ArrayLike) -> np.ndarray:
    """Draw which rows a challenger with this true gain gets right."""
    lost = np.subtract(DISAGREEMENT, gain) / 2 / CHAMPION
    won = np.add(DISAGREEMENT, gain) / 2 / (1 - CHAMPION)
    return champion_right ^ (rng.random(len(champion_right)) < np.where(champion_right, lost, won))


def promoted(
    rng: np.random.Generator, rows: int, positives: float, gains: tuple[float, float], nights: int
) -> bool:
    """Say whether any night promotes, as evidence grows from ``rows`` by a fifth of that nightly.

    ``gains`` is the challenger's true gain in recall on each class. Every night has a new
    challenger of that quality, which is harder on the gate than testing one model again.
    """
    step = rows // 5
    total = rows + step * (nights - 1)
    truth = np.diff(np.ceil(np.arange(total + 1) * positives - 1e-9)).astype(int)
    gain = np.array(gains)[truth]
    champion_right = rng.random(total) < CHAMPION
    looks = 0
    for seen in range(rows, total + 1, step):
        challenger_right = challenge(rng, champion_right[:seen], gain[:seen])
        evidence = Evidence(
            Answers(truth[:seen], answers(truth[:seen], champion_right[:seen])),
            answers(truth[:seen], challenger_right),
            Metric(positive=1),
        )
        verdict = judge(evidence, looks)
        if verdict.promote:
            return True
        looks = verdict.look or looks
    return False


def promoted_with_tiny_classes(rng: np.random.Generator, sizes: list[int], gain: float) -> bool:
    truth = np.repeat(np.arange(len(sizes)), sizes)
    champion = rng.random(len(truth)) < CHAMPION
    challenger = challenge(rng, champion, gain)
    wrong, certain = (truth + 1) % len(sizes), np.eye(len(sizes))
    codes = [np.where(right, truth, wrong) for right in (champion, challenger)]
    old, new = (Predictions(said, certain[said]) for said in codes)
    return judge(Evidence(Answers(truth, old), new, Metric()), 0).promote


def run(folder: Path) -> dict[str, pd.DataFrame]:
    cases = {
        "no better": ((0.0, 0.0), 1),
        "no better, 30 nights": ((0.0, 0.0), NIGHTS),
        "no better: +15 on negatives, -15 on positives": ((0.15, -0.15), 1),
        "5 points worse": ((-0.05, -0.05), 1),
        "5 points worse, 30 nights": ((-0.05, -0.05), NIGHTS),
        "10 points better": ((0.1, 0.1), 1),
    }
    rng = np.random.default_rng(0)
    table = {
        f"{rows} rows, {positives:.0%} positive": {
            case: 100 * np.mean([promoted(rng, rows, positives, *how) for _ in range(TRIALS)])
            for case, how in cases.items()
        }
        for positives in (0.5, 0.05)
        for rows in (20, 50, 200)
    }
    shapes = {"6 classes of 5": [5] * 6, "20 of 2": [2] * 20, "40 rows and 9 of 1": [40] + [1] * 9}
    many = {
        shape: {
            case: 100
            * np.mean([promoted_with_tiny_classes(rng, sizes, gain) for _ in range(TRIALS)])
            for case, gain in (("no better", 0.0), ("5 points worse", -0.05))
        }
        for shape, sizes in shapes.items()
    }
    return {"Trials with a promotion, %": pd.DataFrame(table), "Many classes": pd.DataFrame(many)}
