"""What a job asks of the gate, what the gate answers, and what it reads from earlier answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, Literal, Protocol

from fewshift.errors import InputError
from fewshift.findings import Finding

# With fewer labelled rows no test is run, so none of the error rate is spent.
FEWEST_ROWS = 10
# A champion that has won a test on this many later labels has passed its probation.
_PROBATION_LABELS, _PROBATION_RARE_LABELS = 1000, 100


@dataclass(frozen=True)
class Policy:
    """The ``promotion`` section of a job file, whose reading checks the types.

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
        if not 0.5 <= self.confidence < 1:
            raise InputError(f"confidence is {self.confidence:g}; it must be from 0.5 to below 1.")
        for key in ("min_gain", "tolerance"):
            if not 0 <= getattr(self, key) < 1:
                raise InputError(f"{key} must be from 0 to below 1; two points are 0.02.")
        if not self.evidence_window > 0:
            raise InputError("evidence_window must be a positive number of days.")

    def allowed_risk(self, look: int) -> float:
        """Return the share of the error rate that look 1, 2, 3 … against one champion may spend.

        The shares sum to ``1 - confidence``. Each look has another challenger, so its evidence is
        no martingale; this union bound holds whatever ties the looks together.
        """
        return (1 - self.confidence) / (look * (look + 1))


@dataclass(frozen=True)
class Verdict:
    """Whether to promote, why, and the figures behind it. ``look`` is set when one was spent.

    ``findings`` are the failed check, which is the reason, and the alerts that go with the verdict.

    >>> Verdict(False, "It is not better.").adding("Label more rows.").reason
    'It is not better. Label more rows.'
    """

    promote: bool
    reason: str
    evidence: dict[str, Any] = field(default_factory=dict)
    look: int | None = None
    findings: tuple[Finding, ...] = ()

    @classmethod
    def held(cls, reason: str, figures: dict[str, Any], look: int | None = None) -> "Verdict":
        return cls(promote=False, reason=reason, evidence=figures, look=look)

    @classmethod
    def promoted(cls, reason: str, figures: dict[str, Any], look: int | None = None) -> "Verdict":
        return cls(promote=True, reason=reason, evidence=figures, look=look)

    @classmethod
    def failed(cls, check: Finding, figures: dict[str, Any]) -> "Verdict":
        """Hold a challenger for a failed check, which the evidence names by its code."""
        return cls.held(str(check), figures | {"failed_check": check.code}).reporting(check)

    def adding(self, sentence: str = "", **figures: Any) -> "Verdict":
        """Return the verdict with one more sentence, and with figures that it does not have yet."""
        reason = f"{self.reason} {sentence}".strip()
        return replace(self, reason=reason, evidence=figures | self.evidence)

    def reporting(self, *findings: Finding) -> "Verdict":
        """Return the verdict with more findings. The evidence records whether one is an alert."""
        verdict = replace(self, findings=(*self.findings, *findings))
        return verdict.adding(alert=True) if verdict.alert else verdict

    def awaiting(self) -> "Verdict":
        """Turn a promotion into a wait for approval.

        A pass spends no look: the error rate is about the first pass, and a version that supersedes
        this one must not face a stricter test because nobody was there to approve.
        """
        evidence = self.evidence | {"awaiting_approval": True}
        return replace(self, promote=False, evidence=evidence, look=None)

    @property
    def alert(self) -> Finding | None:
        """The first of the findings that needs someone."""
        return next((found for found in self.findings if found.severity == "alert"), None)

    @property
    def record(self) -> dict[str, Any]:
        """The figures as the history keeps them."""
        return self.evidence if self.look is None else {**self.evidence, "look": self.look}


@dataclass(frozen=True)
class GateState:
    """What a model's history means for the decision on ``version``.

    ``looks`` counts the tests against the champion, or for a first one. ``pinned`` is the champion's
    number if it is pinned, and ``tested`` the version that was held on the very same labels.

    >>> GateState("churn", version=7, looks=2).promote_command
    '`fewshift promote churn 7`'
    """

    name: str = "NAME"
    version: int | str = "VERSION"
    looks: int = 0
    pinned: int | None = None
    tested: int | None = None

    @property
    def promote_command(self) -> str:
        return f"`fewshift promote {self.name} {self.version}`"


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


def probation_fallback(history: Sequence[PastDecision]) -> int | None:
    """Return the version that probation could restore; None if the champion is not on probation."""
    move = next((past for past in reversed(history) if past.action != "held"), None)
    if move is None or move.action != "promoted" or not move.evidence.get("probation"):
        return None
    return None if end_of_probation(history) else move.previous


def end_of_probation(history: Sequence[PastDecision]) -> PastDecision | None:
    """Return a test that the champion has won on enough later labels, if there is one."""
    for past in takewhile(lambda past: past.action == "held", reversed(history)):
        # A test that did not count its rare labels goes by all of them.
        rare = past.evidence.get("new_rare_labels", _PROBATION_RARE_LABELS)
        if (
            past.evidence.get("new_labels", 0) >= _PROBATION_LABELS
            and rare >= _PROBATION_RARE_LABELS
        ):
            return past
    return None
