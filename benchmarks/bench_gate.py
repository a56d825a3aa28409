"""How often the gate promotes, on simulated evidence with a known true gain."""

from pathlib import Path

import numpy as np
import pandas as pd

from fewshift.gate import Evidence, LabelFree, Policy, judge
from fewshift.metrics import Metric, Predictions

TRIALS, NIGHTS = 2000, 30
CHAMPION, DISAGREEMENT = 0.8, 0.2
_UNKNOWN = LabelFree(shifted=False, champion=np.nan, challenger=np.nan)


def answers(truth: np.ndarray, right: np.ndarray) -> Predictions:
    codes = np.where(right, truth, 1 - truth)
    return Predictions(codes, np.eye(2)[codes])


def promoted(
    rng: np.random.Generator, rows: int, positives: float, gains: tuple[float, float], nights: int
) -> bool:
    """Whether any night promotes. Evidence starts at ``rows`` and grows by a fifth of that nightly.

    ``gains`` is the challenger's true gain in recall on each class. Every night has a new
    challenger of that quality, which is harder on the gate than testing one model again.
    """
    step = rows // 5
    total = rows + step * (nights - 1)
    truth = np.diff(np.ceil(np.arange(total + 1) * positives - 1e-9)).astype(int)
    gain = np.array(gains)[truth]
    champion_right = rng.random(total) < CHAMPION
    differ = np.where(
        champion_right,
        (DISAGREEMENT - gain) / 2 / CHAMPION,
        (DISAGREEMENT + gain) / 2 / (1 - CHAMPION),
    )
    looks = 0
    for seen in range(rows, total + 1, step):
        challenger_right = champion_right[:seen] ^ (rng.random(seen) < differ[:seen])
        evidence = Evidence(
            truth[:seen],
            answers(truth[:seen], champion_right[:seen]),
            answers(truth[:seen], challenger_right),
        )
        verdict = judge(evidence, Metric(positive=1), Policy(), looks, _UNKNOWN)
        if verdict.promote:
            return True
        looks = verdict.look or looks
    return False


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
    return {"Trials with a promotion, %": pd.DataFrame(table)}
