"""Holding a challenger that is clearly worse in one segment, however well it does overall."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtr

from fewshift.gate._margins import brier_losses, mean_of, metric_margin
from fewshift.gate._paired import Evidence
from fewshift.gate._policy import Policy, Verdict
from fewshift.gate._yardstick import Yardstick
from fewshift.segments import MOST_IN_A_JOB, split_rows
from fewshift.wording import counted, quoted

# A smaller segment can show next to nothing, and testing it would only take power from the others.
_FEWEST_ROWS = 30
# The bootstrap of a metric is too sure of itself with fewer rows of a class.
_FEWEST_OF_A_CLASS = 10
# Two sound fits of the same data differ by about this share of a segment's Brier loss.
_BRIER_TOLERANCE = 0.05


def guard_segments(
    verdict: Verdict, evidence: Evidence, cells: pd.DataFrame, yardstick: Yardstick, policy: Policy
) -> Verdict:
    """Turn a promotion into a hold if the challenger is clearly worse in some segment.

    ``cells`` has the job's segment columns, with a line for each evidence row. All segments share
    one error rate, half of ``1 - confidence``, so that their number does not hold sound versions.
    """
    if not verdict.promote or cells.empty:
        return verdict
    parts = [
        (str(column), name, _part(evidence, rows))
        for column in cells
        for name, rows in split_rows(cells[column], most=MOST_IN_A_JOB).segments
        if len(rows) >= _FEWEST_ROWS
    ]
    risks = [len(parts) * _risk(part, yardstick, policy.tolerance) for _, _, part in parts]
    if min(risks, default=1) > (1 - policy.confidence) / 2:
        return verdict.adding(segments_tested=len(parts))
    column, name, part = parts[int(np.argmin(risks))]
    figures = yardstick.figures(part)
    if part.lacking(yardstick.metric):
        scores = (
            f"a Brier loss of {figures['challenger_brier']:.4f} against the champion's "
            f"{figures['champion_brier']:.4f}, on {counted(figures['rows'], 'labelled row')}"
        )
    else:
        scores = yardstick.worded(figures, brier=True)
    reason = (
        f"It passes overall, but is clearly worse where {quoted(column)} is {quoted(name)}: "
        f"{scores}. Check that segment's rows and labels."
    )
    found = {
        "failed_check": "segment",
        "segment": {"column": column, "value": name, **figures, "risk": min(risks)},
        "segments_tested": len(parts),
    }
    kept = {key: value for key, value in verdict.evidence.items() if key != "probation"}
    return replace(verdict, promote=False, reason=reason, evidence=kept | found)


def _part(evidence: Evidence, rows: NDArray) -> Evidence:
    answers = evidence.champion.take(rows), evidence.challenger.take(rows)
    units = None if evidence.units is None else evidence.units[rows]
    return Evidence(evidence.truth[rows], *answers, evidence.row_weights[rows], units)


def _risk(part: Evidence, yardstick: Yardstick, tolerance: float) -> float:
    """Return the p-value of "no worse than is tolerated", in probabilities and in the job's metric.

    Each sees what the other cannot: a ranking is blind to probabilities that all fell, and the Brier
    loss to a changed threshold. The two tests share the segment's error rate.
    """
    return 2 * min(_brier_risk(part), _metric_risk(part, yardstick, tolerance))


def _brier_risk(part: Evidence) -> float:
    tolerated = (1 + _BRIER_TOLERANCE) * brier_losses(part.truth, part.champion)
    gains = tolerated - brier_losses(part.truth, part.challenger)
    margin = mean_of(gains, part)
    if margin.value >= 0:
        return 1.0
    # With a rare class a few rows make all the variance, and are all the degrees of freedom.
    squares = np.bincount(part.row_units, part.row_weights * gains) ** 2
    return float(stdtr(squares.sum() ** 2 / (squares @ squares), margin.z))


def _metric_risk(part: Evidence, yardstick: Yardstick, tolerance: float) -> float:
    counts = np.bincount(part.truth)
    fewest = len(part.truth) - counts.max()
    if fewest < _FEWEST_OF_A_CLASS or part.lacking(yardstick.metric):
        return 1.0
    margin = metric_margin(part, yardstick.deciding(part))
    z = replace(margin, value=margin.value + tolerance).z
    return float(np.nan_to_num(stdtr(fewest - 1, z), nan=1.0))
