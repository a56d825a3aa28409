"""What a job asks of the gate, and what the gate answers."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from fewshift.errors import InputError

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
