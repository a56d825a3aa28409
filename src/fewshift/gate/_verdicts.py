"""The two verdicts, by name."""

from typing import Any

from fewshift.gate._policy import Verdict


def held(reason: str, figures: dict[str, Any] | None = None, look: int | None = None) -> Verdict:
    return Verdict(promote=False, reason=reason, evidence=figures or {}, look=look)


def promoted(reason: str, figures: dict[str, Any], look: int | None = None) -> Verdict:
    return Verdict(promote=True, reason=reason, evidence=figures, look=look)
