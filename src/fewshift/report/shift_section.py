"""The part of the page that shows a diagnosis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.drift.results import FeatureShift, ShiftDiagnosis
from fewshift.findings import counted
from fewshift.methods.matrices import sample_values
from fewshift.report.pages import class_name
from fewshift.report.plots import STATES, distributions, relation
from fewshift.report.plots import ranking as plots_ranking

# --- A diagnosis in plain words.


_FEW_ROWS = 50


def shift_verdict(
    diagnosis: "ShiftDiagnosis", classes: Sequence[Any] = ()
) -> tuple[str, tuple[str, ...]]:
    """A headline and the sentences behind it. ``classes`` names the class codes."""
    ordered = [diagnosis.features[column] for column in diagnosis.worst_first()]
    broken, moved = ([f.name for f in ordered if f.state == state] for state in ("broken", "moved"))
    total = counted(len(ordered), "feature")
    sentences = []
    if broken:
        sentences.append(f"Broken, so worth dropping or repairing upstream: {_listed(broken)}.")
    if moved:
        sentences.append(f"Moved, but worth keeping: {_listed(moved)}.")
    if broken:
        headline = f"{len(broken):,} of {total} {'is' if len(broken) == 1 else 'are'} broken"
        headline += f", and {len(moved):,} moved" if moved else ""
    elif moved:
        headline = f"{len(moved):,} of {total} moved, and none is broken"
    elif diagnosis.features_changed:
        headline = "The features have shifted a little each"
        sentences.append("No single feature stands out, but together they tell the tables apart.")
    elif diagnosis.class_mix_changed:
        headline = "The class mix changed, but the features did not"
    else:
        headline = "No shift was found"
        sentences.append("The target looks like the source.")
    sentences.append(_mix_sentence(diagnosis, classes))
    if (rows := min(diagnosis.source_rows, diagnosis.target_rows)) < _FEW_ROWS:
        sentences.append(f"With {counted(rows, 'row')} on one side, only a large change can show.")
    return headline, tuple(filter(None, sentences))


def _mix_sentence(diagnosis: "ShiftDiagnosis", classes: Sequence[Any]) -> str:
    before, after = diagnosis.source_mix, diagnosis.target_mix
    if not before:
        blind = "Without labels, a change in class mix cannot be told from one in the features."
        return blind if diagnosis.features_changed else ""
    # Two classes change alike, and the rarer is the one that people ask about.
    code = max(range(len(before)), key=lambda c: (round(abs(after[c] - before[c]), 6), -before[c]))
    name, was, now = class_name(classes, code), _share(before[code]), _share(after[code])
    low, high = _share(diagnosis.target_mix_low[code]), _share(diagnosis.target_mix_high[code])
    if diagnosis.labelled_rows == diagnosis.target_rows:
        now = f"{now} of the rows, all of which are labelled"
    else:
        labels = f", with {counted(diagnosis.labelled_rows, 'label')}" * bool(
            diagnosis.labelled_rows
        )
        now = f"about {now} of the rows (90% interval {low} to {high}{labels})"
    if diagnosis.class_mix_changed:
        verb = "changed" if diagnosis.mix_is_reliable else "may have changed"
        return f"The class mix {verb}: class {name} went from {was} to {now}."
    if diagnosis.mix_is_reliable:
        same = diagnosis.target_mix_low[code] <= before[code] <= diagnosis.target_mix_high[code]
        verdict = "shows no clear change" if same else "differs a little"
        return f"The class mix {verdict}: class {name} was {was}, and is {now}."
    return (
        "The class mix cannot be estimated well enough to tell whether it changed: "
        f"class {name} was {was}, and its 90% interval now runs from {low} to {high} of the rows."
    )


def _share(share: float) -> str:
    return f"{share:.0%}" if 0.03 <= share <= 0.97 else f"{share:.1%}"


def _listed(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


# --- The part of the page that shows a diagnosis.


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
        ranking=plots_ranking(similarity, states),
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
            image = distributions(ours[:, column], theirs[:, column], dates=feature.is_date)
            panels.append(FeatureCard(feature, image))
        else:
            image = relation(ours[:, [other, column]], theirs[:, [other, column]])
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
