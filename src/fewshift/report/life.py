"""A model's life so far: what each run found of the champion, and each decision."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ColumnShift:
    """A column that matters to the champion, as one run's diagnosis saw it.

    >>> ColumnShift("age", "moved", distance=0.4, importance=0.25).state
    'moved'
    """

    name: str
    state: str
    distance: float
    importance: float


@dataclass(frozen=True)
class Check:
    """What one run found of the version that was ``champion`` when it began. None is unknown.

    >>> Check("2026-03-01T02:00:00+00:00", "run", "failed", error="No table.").score is None
    True
    """

    time: str
    run_id: str
    outcome: str
    champion: int | None = None
    metric: str | None = None
    positive: str | None = None
    score: float | None = None
    score_low: float | None = None
    score_high: float | None = None
    scored_rows: float | None = None
    chance: float | None = None
    expected: float | None = None
    cost: float | None = None
    flag_rate: float | None = None
    mean_probability: float | None = None
    labelled_rate: float | None = None
    shift: float | None = None
    columns: tuple[ColumnShift, ...] = ()
    degraded: bool = False
    health: str | None = None
    error: str | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Life:
    """Checks and decisions, oldest first. A decision is an entry of `fewshift status`'s history.

    >>> Life("churn", None, False, (), (), ()).headline
    'There is no champion'
    """

    name: str
    champion: int | None
    pinned: bool
    alerts: tuple[str, ...]
    checks: tuple[Check, ...]
    decisions: tuple[dict[str, Any], ...]
    waiting: int | None = None
    served: dict[str, Any] | None = None

    @property
    def headline(self) -> str:
        if self.champion is None:
            return "There is no champion"
        since = None
        for decision in self.decisions:
            since = (since or decision["time"]) if decision["champion"] == self.champion else None
        if since is None:
            return f"Version {self.champion} is the champion"
        return f"Version {self.champion} has been the champion since {since[:10]}"
