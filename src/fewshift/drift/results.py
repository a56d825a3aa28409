"""What a shift diagnosis says."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fewshift.drift.mix import MixEvidence

State = Literal["stable", "moved", "broken"]


@dataclass(frozen=True)
class Spread:
    """A feature in one table. The first three are None for a category, a text, or for only gaps."""

    low: float | None
    """The 5th percentile."""
    median: float | None
    high: float | None
    """The 95th percentile."""
    gaps: float
    """The share of rows with no value."""
    link: float
    """The rank correlation with what the other features predict, by the source's rule."""


@dataclass(frozen=True)
class LevelShare:
    """One level's share of a category's known cells, the source's at the target's class mix."""

    level: str | None
    """None for the levels that are new, or were too rare to be listed."""
    code: int
    source: float
    target: float


@dataclass(frozen=True)
class FeatureShift:
    """One feature's state: a moved one is worth keeping and rescaling, a broken one is not."""

    name: str
    state: State
    score: float
    """The transport similarity, as in ``TransportFeatureSelector.scores_``."""
    evidence: str
    distance: float
    """From 0 to 1: how far its distribution, or its share of gaps, is from the source's at the
    target's class mix."""
    source: Spread
    target: Spread
    offset: float = 0.0
    """What encoding took from its values. The spreads have it back."""
    is_date: bool = False
    """Its values are then seconds since 1970."""
    periodic: bool = False
    """It is constant within each period, as a monthly index is, so a new value is no new unit."""
    levels: tuple[LevelShare, ...] = ()
    """Of a category the few levels, and of a text the few words, whose shares changed most."""


@dataclass(frozen=True)
class ShiftDiagnosis:
    """How a target differs from its source. Class mixes are indexed by class code."""

    features: tuple[FeatureShift, ...]
    """In the order of the columns."""
    features_changed: bool
    """Some feature is moved or broken, or many have each changed too little to be named."""
    overall: float
    """From 0 (alike) to 1 (no overlap): how well held-out rows of the two tables can be told apart
    once their class mixes agree, as 2·AUC − 1."""
    source_mix: tuple[float, ...]
    """Empty without source labels."""
    target_mix: tuple[float, ...]
    """Counted on the labelled rows and estimated on the others: near the source's, as far as the
    features and labels cannot tell."""
    class_mix_changed: bool
    mix_is_reliable: bool
    """False when the estimate is only a guess: most features changed, or labels are too few."""
    source_rows: int
    target_rows: int
    target_mix_low: tuple[float, ...] = ()
    target_mix_high: tuple[float, ...] = ()
    """The two ends of a 90% interval for each class's share."""
    raw_mix: tuple[float, ...] = ()
    """The estimate before it is shrunk. It can be far off unless ``mix_is_reliable``."""
    labelled_rows: int = 0
    """The target rows whose labels were counted."""
    mix_evidence: MixEvidence | None = None
    """What ``with_labels`` needs to estimate the mix again."""

    @property
    def shifted(self) -> bool:
        """Whether the features or the class mix changed."""
        return self.features_changed or self.class_mix_changed

    @property
    def scores(self) -> NDArray[np.float64]:
        return np.array([feature.score for feature in self.features])

    def mask(self, state: State) -> NDArray[np.bool_]:
        return np.array([feature.state == state for feature in self.features])

    def worst_first(self) -> list[int]:
        """Column numbers: the broken features, then the moved, then the stable."""

        def severity(column: int) -> tuple[int, float]:
            feature = self.features[column]
            group = ("broken", "moved", "stable").index(feature.state)
            return group, -feature.distance if feature.state == "moved" else feature.score

        return sorted(range(len(self.features)), key=severity)

    def to_dict(self) -> dict[str, Any]:
        """The diagnosis in JSON's types, with no NaN."""
        fields = asdict(self)
        del fields["mix_evidence"], fields["raw_mix"]
        lists = {name: list(value) for name, value in fields.items() if isinstance(value, tuple)}
        for feature in fields["features"]:
            del feature["offset"], feature["is_date"]
            feature["levels"] = [
                {key: share[key] for key in ("level", "source", "target")}
                for share in feature["levels"]
            ]
        return {"shifted": self.shifted, **fields, **lists}
