"""What the gate is told of a model's history, and what a run finds of the models in use."""

from dataclasses import dataclass
from typing import Any

from fewshift.gate.health import Health
from fewshift.gate.incumbent import Incumbent
from fewshift.gate.policy import last_comparison, looks_spent
from fewshift.gate.verdict import Standing
from fewshift.registry.history import Ruling
from fewshift.registry.inputs import LABELS, SETTINGS
from fewshift.registry.state import ModelState


@dataclass(frozen=True)
class Checkup:
    """What a run finds out about the models in use, before it trains one.

    ``incumbent_score`` is the summary's ``incumbent``.
    """

    health: Health | None = None
    rollback: Ruling | None = None
    incumbent: Incumbent | None = None
    incumbent_score: dict[str, Any] | None = None
    alerts: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def standing_of(
    state: ModelState, version: int, digests: dict[str, str], *, force: bool
) -> Standing:
    """Read the pin, the looks spent, and whether these labels and settings were tested before."""
    champion, history = state.champion, state.history
    last = last_comparison(history, champion)
    tested = None
    # A version that passed on these labels, and only waits, is no reason to hold its successor.
    if (
        last
        and last.version in state.versions
        and not (force or "awaiting_approval" in last.evidence)
    ):
        tags = state.versions[last.version].tags
        same = all(tags.get(key) == digests[key] for key in (LABELS, SETTINGS))
        tested = last.version if same else None
    looks = looks_spent(history, None) if champion is None else state.looks(champion)
    return Standing(state.name, version, looks, champion if state.pinned else None, tested)


def paired_metrics(ruling: Ruling) -> dict[str, float]:
    """Return the scores that a decision compared on the same rows, under their MLflow keys."""
    figures = ruling.evidence
    if "champion" not in figures and "incumbent" not in figures:
        return {}
    keys = {"rows": "gate_rows", "chance": "gate_chance"}
    for model in ("challenger", "champion", "incumbent"):
        keys[model] = f"gate_{model}_score"
        keys |= {f"{model}_{kind}": f"gate_{model}_{kind}" for kind in ("brier", "cost")}
    return {key: figures[name] for name, key in keys.items() if figures.get(name) is not None}
