"""What the gate reads from a model's past decisions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, Literal, Protocol

from fewshift.errors import InputError

# --- What a job asks of the gate, and what the gate answers.


# With fewer rows no test is run, so none of the error rate is spent.
FEWEST_ROWS = 10
ON_PROBATION = "It is on probation."


@dataclass(frozen=True)
class Policy:
    """The ``promotion`` section of a job file.

    >>> Policy(rule="fresh").evidence_window
    90.0
    """

    min_gain: float = 0.0
    confidence: float = 0.9
    evidence_window: float = 90.0
    without_labels: Literal["hold", "promote"] = "hold"
    tolerance: float = 0.02
    rule: Literal["proven", "fresh"] = "proven"
    approval: Literal["automatic", "manual"] = "automatic"

    def __post_init__(self) -> None:
        if self.rule not in ("proven", "fresh"):
            raise InputError(f"rule is {self.rule!r}; it must be fresh or proven.")
        if self.approval not in ("automatic", "manual"):
            raise InputError(f"approval is {self.approval!r}; it must be automatic or manual.")
        if not 0.5 <= self.confidence < 1:
            raise InputError(f"confidence is {self.confidence:g}; it must be from 0.5 to below 1.")
        for key in ("min_gain", "tolerance"):
            if not 0 <= getattr(self, key) < 1:
                raise InputError(f"{key} must be from 0 to below 1; two points are 0.02.")
        if not self.evidence_window > 0:
            raise InputError("evidence_window must be a positive number of days.")


@dataclass(frozen=True)
class Verdict:
    """The decision, why, and the figures behind it. ``look`` is set when one was spent.

    >>> Verdict(False, "It is not better.").adding("Label more rows.").reason
    'It is not better. Label more rows.'
    """

    promote: bool
    reason: str
    evidence: dict[str, Any] = field(default_factory=dict)
    look: int | None = None

    def adding(self, sentence: str = "", **figures: Any) -> "Verdict":
        """Return the verdict with one more sentence, and with figures that it does not have yet."""
        reason = f"{self.reason} {sentence}".strip()
        return replace(self, reason=reason, evidence=figures | self.evidence)

    def awaiting(self) -> "Verdict":
        """Turn a promotion into a wait for approval.

        A pass spends no look: the error rate is about the first pass, and a version that supersedes
        this one must not face a stricter test because nobody was there to approve.
        """
        reason = self.reason.replace(ON_PROBATION, "Once approved, it is on probation.")
        evidence = self.evidence | {"awaiting_approval": True}
        return Verdict(promote=False, reason=reason, evidence=evidence)

    @property
    def record(self) -> dict[str, Any]:
        """The figures as the history keeps them."""
        return self.evidence if self.look is None else {**self.evidence, "look": self.look}


# --- The two verdicts, by name.


def held(reason: str, figures: dict[str, Any] | None = None, look: int | None = None) -> Verdict:
    return Verdict(promote=False, reason=reason, evidence=figures or {}, look=look)


def promoted(reason: str, figures: dict[str, Any], look: int | None = None) -> Verdict:
    return Verdict(promote=True, reason=reason, evidence=figures, look=look)


# --- What the gate reads from a model's past decisions.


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
