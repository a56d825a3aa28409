"""The part of the page that shows a diagnosis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.report import _shift_plots
from fewshift.report._plots import STATES
from fewshift.report._wording import class_name
from fewshift.shift import FeatureShift, ShiftDiagnosis, sample_values

# These keep the page of a wide or long table under a megabyte, and quick to draw.
_MOST_LISTED, _MOST_PLOTTED, _DRAWN_ROWS, _DRAWN_CELLS, _RANKED_ROWS = 300, 6, 3000, 2_000_000, 300


@dataclass(frozen=True)
class FeatureCard:
    """A feature's plot: its distributions, or its relation to the feature ``against``.

    A category has no ``image``: the page draws the shares of its levels beside their names.
    """

    feature: FeatureShift
    image: str | None = None
    against: str | None = None


@dataclass(frozen=True)
class ShiftSection:
    """``listed`` pairs a feature with its similarity, in units of the median feature's.

    A row of ``mix`` is a class's name, its share of each table, and the ends of the interval.
    """

    diagnosis: ShiftDiagnosis
    counts: dict[str, int]
    ranking: str
    listed: list[tuple[FeatureShift, float]]
    panels: list[FeatureCard]
    mix: list[tuple[str, float, float, float, float]]


def shift_section(
    diagnosis: ShiftDiagnosis, source: Any, target: Any, classes: Sequence[Any]
) -> ShiftSection:
    features, order, scores = diagnosis.features, diagnosis.worst_first(), diagnosis.scores
    similarity = scores / (np.median(scores[scores > 0]) if scores.any() else 1)
    states = np.array([feature.state for feature in features])
    flagged = int(np.sum(states != "stable"))
    plotted = order[: _MOST_PLOTTED if flagged > _MOST_PLOTTED // 2 else _MOST_PLOTTED // 2]
    shares = zip(
        diagnosis.source_mix,
        diagnosis.target_mix,
        diagnosis.target_mix_low,
        diagnosis.target_mix_high,
        strict=True,
    )
    return ShiftSection(
        diagnosis=diagnosis,
        counts={state: int(np.sum(states == state)) for state in STATES},
        ranking=_shift_plots.ranking(similarity, states),
        listed=[(features[column], similarity[column]) for column in order[:_MOST_LISTED]],
        panels=[]
        if source is None or target is None
        else _panels(features, plotted, source, target),
        mix=[(class_name(classes, code), *row) for code, row in enumerate(shares)],
    )


def _panels(
    features: Sequence[FeatureShift], columns: list[int], source: Any, target: Any
) -> list[FeatureCard]:
    offsets = np.array([feature.offset for feature in features])
    ours, theirs = (
        sample_values(table, _DRAWN_ROWS, _DRAWN_CELLS) + offsets for table in (source, target)
    )
    panels = []
    for column in columns:
        feature = features[column]
        if feature.levels:
            panels.append(FeatureCard(feature))
            continue
        # A histogram cannot show that values were shuffled; a feature it went with can.
        unlinked = feature.state == "broken" and feature.target.link < feature.source.link / 2
        other = _closest(ours, column, features) if unlinked and not feature.is_date else None
        if other is None:
            image = _shift_plots.distributions(
                ours[:, column], theirs[:, column], dates=feature.is_date
            )
            panels.append(FeatureCard(feature, image))
        else:
            image = _shift_plots.relation(ours[:, [other, column]], theirs[:, [other, column]])
            panels.append(FeatureCard(feature, image, features[other].name))
    return panels


def _closest(values: NDArray, column: int, features: Sequence[FeatureShift]) -> int | None:
    """Find the feature most correlated with this one in the source, by preference a stable one."""
    preference = {"stable": 1, "moved": 0.6, "broken": 0}
    centred = pd.DataFrame(values[:: len(values) // _RANKED_ROWS + 1]).rank()
    ranks = (centred - centred.mean()).fillna(0).to_numpy()
    closeness = np.abs(ranks[:, column] @ ranks) / np.maximum(np.linalg.norm(ranks, axis=0), 1e-9)
    closeness *= [preference[f.state] * (not (f.is_date or f.levels)) for f in features]
    return int(closeness.argmax()) if closeness.max() > 0 else None
