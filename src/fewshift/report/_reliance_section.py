"""The part of the page that shows what a model relies on, and sets that against the shift."""

from dataclasses import dataclass

import numpy as np

from fewshift.model import Model
from fewshift.shift import FeatureShift, ShiftDiagnosis
from fewshift.wording import listed, quoted

_MOST_LISTED, _MOST_CLASSES = 200, 12  # the page of a wide table, or of many classes, stays small
# The columns that matter are the most important ones, which between them have this share, and
# any other that has this much alone.
_TOGETHER, _ALONE = 0.8, 0.05


@dataclass(frozen=True)
class ColumnRow:
    """A column's share of the importance, and its diagnosis if there is one."""

    name: str
    importance: float
    matters: bool
    shift: FeatureShift | None

    @property
    def shifted(self) -> bool:
        return self.shift is not None and self.shift.state != "stable"


@dataclass(frozen=True)
class RelianceSection:
    """``rows`` are the most important columns, in order, of ``count`` that have any effect."""

    rows: list[ColumnRow]
    count: int
    headline: str
    alarming: bool
    footnotes: list[str]


def reliance_section(model: Model, diagnosis: ShiftDiagnosis | None) -> RelianceSection:
    shifts = {feature.name: feature for feature in diagnosis.features} if diagnosis else {}
    order = np.argsort(-model.importances, kind="stable")
    shares = model.importances[order]
    rows = [
        ColumnRow(
            name, share, share >= _ALONE or (share > 0 and before < _TOGETHER), shifts.get(name)
        )
        for name, share, before in zip(
            (model.schema.names[i] for i in order), shares, shares.cumsum() - shares, strict=True
        )
    ]
    used = [row for row in rows if row.importance > 0]
    alarming = [row for row in rows if row.matters and row.shifted]
    minor = [row for row in rows if row.shifted and not row.matters]
    groups = {
        "of little importance": [row.name for row in minor if row.importance > 0],
        "not used": [row.name for row in minor if not row.importance],
    }
    footnotes = [
        f"Shifted, but {why}: {listed(names, 12)}." for why, names in groups.items() if names
    ]
    footnotes += [
        f"In {quoted(model.schema.feature_names[use.feature])}, the words that speak most for "
        f"{quoted(label)} are {listed(words, len(words))}."
        for use in model.word_uses
        for label, words in zip(model.classes[:_MOST_CLASSES], use.words, strict=False)
        if words
    ]
    headline = _headline(used, alarming, minor)
    return RelianceSection(used[:_MOST_LISTED], len(used), headline, bool(alarming), footnotes)


def _headline(used: list[ColumnRow], alarming: list[ColumnRow], minor: list[ColumnRow]) -> str:
    if not used:
        return "No column changes the model's answer."
    if not alarming:
        leading = listed([row.name for row in used if row.matters][:3])
        calm = " No column that matters has shifted." if minor else ""
        return f"The model relies most on {leading}.{calm}"
    first, others = alarming[0], alarming[1:]
    assert first.shift is not None
    verb = "is broken" if first.shift.state == "broken" else "moved"
    headline = (
        f"{quoted(first.name)} has {first.importance:.0%} of the model's importance, and it "
        f"{verb}. {first.shift.evidence}"
    )
    if others:
        headline += (
            f" Also shifted, with {sum(row.importance for row in others):.0%} of the importance: "
            f"{listed(r.name for r in others)}."
        )
    return headline
