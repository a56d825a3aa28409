"""The default recipes and their shares, for each kind of data set.

``python -m benchmarks portfolio`` derives ``portfolio.json`` from cached predictions.
"""

import json
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

# Every default plan tries the published methods, with a share of 0 unless they have earned one.
PUBLISHED = ("selected-linear", "iml-kernel", "map-linear", "fourier-linear")


@dataclass(frozen=True)
class Case:
    """The blend's prior shares, and how readily labelled rows move them.

    ``on_source`` and ``on_target`` are penalties on moving the shares, and ``on_rate`` on moving the
    class rates, in units of one row's log loss. ``on_drift`` adds to the first, for each unit of the
    source's summed log loss times the tables' separation. Where features changed, ``caution`` scales
    the log-odds. These take ``mix_belief`` of the class mix's estimated change, and the mean
    probability then takes ``rate_belief`` of the change that it does not show already.
    """

    shares: dict[str, float]
    on_source: float
    on_drift: float = 0
    on_target: float = 0
    on_rate: float = 0
    caution: float = 1
    mix_belief: float = 0
    rate_belief: float = 0


@dataclass(frozen=True)
class Traits:
    """What the rule reads.

    ``like_columns`` counts measurements that are all in one unit, such as pixels or an embedding.
    ``overlap`` is a plane's error on the source, as a share of chance's.
    """

    has_target: bool
    has_target_labels: bool = False
    features_changed: bool = False
    like_columns: int = 0
    overlap: float = 1.0


@dataclass(frozen=True)
class Portfolio:
    """Self-training needs clusters: many like columns, or classes that lie well apart."""

    least_columns: int
    most_overlap: float
    cases: dict[str, Case]

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Portfolio":
        cases = {name: Case(**case) for name, case in stored["cases"].items()}
        return cls(stored["least_columns"], stored["most_overlap"], cases)

    def is_clustered(self, traits: Traits) -> bool:
        apart = traits.features_changed and traits.overlap <= self.most_overlap
        return apart or traits.like_columns >= self.least_columns

    def case(self, traits: Traits, *, clustered: bool | None = None) -> Case:
        """Return the case that the rule picks, or the one on a given side of it."""
        clustered = self.is_clustered(traits) if clustered is None else clustered
        return self.cases[case_name(traits, clustered=clustered)]


def case_name(traits: Traits, *, clustered: bool) -> str:
    if not traits.has_target:
        return "no target"
    return ("clustered" if clustered else "mixed") + ", labelled" * traits.has_target_labels


@cache
def default_portfolio() -> Portfolio:
    text = files(__package__).joinpath("portfolio.json").read_text(encoding="utf-8")
    return Portfolio.from_dict(json.loads(text))
