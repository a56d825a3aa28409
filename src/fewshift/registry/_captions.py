"""A version's tags for people: its outcome, the reason and its scores.

MLflow lists tags in the order in which they were first written, or sorted with capitals first.
Either way these come before the digests. fewshift never reads them.
"""

from fewshift.gate import Claims
from fewshift.registry._history import Ruling
from fewshift.registry._store import Store
from fewshift.wording import figure, quoted

_OUTCOME, _REASON = "Outcome", "Reason"
_OUTCOMES = {"promoted": "promoted", "held": "held", "rolled_back": "restored", "moved": "promoted"}


def first_captions(claims: Claims) -> dict[str, str]:
    """Return the tags that a new version starts with."""
    score = claims.estimate
    scores = f"{figure(score.value)} {claims.metric} ({figure(score.low)} to {figure(score.high)})"
    chance = "" if claims.chance is None else f", {figure(claims.chance)} by chance"
    if claims.positive is not None:
        scores += f" for class {quoted(claims.positive)}"
    rarest = "" if score.rarest_rows is None else f", {score.rarest_rows:,} of the rarest class"
    return {
        _OUTCOME: "undecided",
        _REASON: "The gate has not ruled on it.",
        "Scores": f"{scores}{chance}, on {score.rows:,} rows{rarest}",
    }


def caption_ruling(store: Store, name: str, ruling: Ruling) -> None:
    """Show a decision on its version, and a rollback also on the version that it removed."""
    outcomes = {ruling.version: _OUTCOMES.get(ruling.action)}
    if ruling.awaits:
        outcomes[ruling.version] = "awaiting approval"
    if ruling.evidence.get("approved"):
        outcomes[ruling.version] = f"approved by {ruling.by} on {ruling.time[:10]}"
    if ruling.action == "rolled_back" and ruling.previous is not None:
        outcomes[ruling.previous] = "rolled back"
    for version, outcome in outcomes.items():
        if outcome is not None:
            store.client.set_model_version_tag(name, str(version), _OUTCOME, outcome)
            store.client.set_model_version_tag(name, str(version), _REASON, ruling.reason)


def caption_superseded(store: Store, name: str, version: int, newer: int) -> None:
    store.client.set_model_version_tag(name, str(version), _OUTCOME, f"superseded by {newer}")
