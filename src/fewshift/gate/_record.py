"""What the gate reads from a model's past decisions."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any, Protocol

# A champion that has stood against this many later labels, and of the rare class, has passed its
# probation. Decisions of earlier releases counted only the first.
_PROBATION_ROWS = {"new_labels": 1000, "new_rare_labels": 100}


class PastDecision(Protocol):
    """A decision as the registry or a backtest keeps it."""

    @property
    def action(self) -> str: ...
    @property
    def version(self) -> int: ...
    @property
    def previous(self) -> int | None: ...
    @property
    def evidence(self) -> Mapping[str, Any]: ...


def was_compared(figures: Mapping[str, Any]) -> bool:
    """Say whether a decision's figures come from a test on labels, under either rule."""
    return "look" in figures or "lead" in figures


def last_comparison(history: Sequence[PastDecision], champion: int | None) -> PastDecision | None:
    """Return the newest test against a champion, or with None the newest try for a first one."""
    tests = (past for past in reversed(history) if was_compared(past.evidence))
    return next((past for past in tests if past.previous == champion), None)


def looks_spent(history: Sequence[PastDecision], champion: int | None) -> int:
    """Count the looks against a champion, or with None those for a first one."""
    looks = (past.evidence.get("look", 0) for past in history if past.previous == champion)
    return max(looks, default=0)


def end_of_probation(history: Sequence[PastDecision]) -> PastDecision | None:
    """Return a test in which the champion has stood against enough later labels, if there is one."""
    held = takewhile(lambda past: past.action == "held", reversed(history))
    return next((past for past in held if _ends_probation(past.evidence)), None)


def _ends_probation(figures: Mapping[str, Any]) -> bool:
    enough = (figures.get(key, least) >= least for key, least in _PROBATION_ROWS.items())
    return "new_labels" in figures and all(enough)


def predecessor_on_call(history: Sequence[PastDecision]) -> int | None:
    """Return the version that probation could restore; None if the champion is not on probation."""
    move = next((past for past in reversed(history) if past.action != "held"), None)
    if move is None or move.action != "promoted" or not move.evidence.get("probation"):
        return None
    return None if end_of_probation(history) else move.previous
