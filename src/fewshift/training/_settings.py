"""What a user asks of a fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Settings:
    """The choices of one training. ``positive`` is a label; ``budget`` is in seconds.

    Each of ``recipes`` is a recipe's name, "default", an estimator, a (name, estimator) pair, or
    "module:attribute" for an estimator. None is the default plan.
    """

    metric: str = "balanced_accuracy"
    positive: Any = None
    recipes: Sequence[Any] | None = None
    budget: float | None = None
    seed: int = 0
    n_jobs: int | None = None
    decision: Mapping[str, Any] | None = None
    trust: Sequence[str] = ()
    text_model: str | None = None
