"""What `fewshift decide` shows: a table of thresholds, and the version that a new decision makes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.findings import listed
from fewshift.jobs.workspace import Workspace
from fewshift.model.blend import Decision
from fewshift.model.decision import DecisionRule
from fewshift.registry.figures import flag_figures
from fewshift.registry.registration import Tunable, register_derived
from fewshift.registry.state import CHAMPION, read_model_state, resolve
from fewshift.registry.store import Store
from fewshift.report.card import write_card
from fewshift.report.verdict import score_text

# The table has the thresholds of these recalls, which suit any class rate, and some round ones.
_RECALLS = (0.1, 0.25, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1.0)
_ROUND_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)


def decide(
    store: Store,
    workspace: Workspace,
    name: str,
    wanted: str | int | None = None,
    decision: Mapping[str, Any] | None = None,
    *,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Tabulate a version's thresholds. With a ``decision``, register a version that has it.

    Without ``wanted`` the version is the champion, or while there is none, the newest.
    """
    rule, state = DecisionRule.of(decision), read_model_state(store, name)
    number = resolve(store, name, state.aliases.get(CHAMPION) if wanted is None else wanted)
    stored = Tunable.load(store, state, number)
    shown = stored if rule is None else stored.with_decision(rule)
    before, after = stored.package.model, shown.package.model
    if rule is None and before.positive is None:
        raise InputError(
            f"A threshold is about one class, and {name}/{number} has {listed(before.classes)}. "
            "Name one as `positive` in the job, and train again."
        )
    found = {"name": name, "version": number, "derived_from": None, "awaiting_approval": False}
    if after.decision != before.decision and not dry_run:
        ruling = register_derived(store, name, number, shown, score_text(shown.figures))
        found |= {"version": ruling.version, "derived_from": number, "reason": ruling.reason}
        card = write_card(store, workspace, name, ruling.version, keep=True)
        found |= {"awaiting_approval": ruling.awaits, "card": str(card)}
    costs = before.costs if after.costs is None else after.costs
    return found | shown.figures | {"thresholds": _thresholds(shown, costs)}


def _thresholds(version: Tunable, costs: NDArray | None) -> list[dict[str, Any]]:
    """List what each threshold gives, from the highest down."""
    model, answers = version.package.model, version.answers.scored
    if (positive := model.positive) is None:
        return []
    levels, members = list(_ROUND_THRESHOLDS), answers.take(answers.truth == positive)
    if members:
        said, missed = members.probabilities[:, positive], 1 - np.array(_RECALLS)
        found = np.quantile(said, missed, weights=members.weights, method="inverted_cdf")
        levels += [_rounded_down(level) for level in found if level > 0]
    table: dict[int, dict[str, Any]] = {}
    for level in sorted(set(levels), reverse=True):
        blend = replace(model.blend, decision=Decision("threshold", level, positive, level))
        decided = answers.answered(blend.decide(answers.probabilities))
        line = {"threshold": level, **flag_figures(decided, positive, costs)}
        table.setdefault(line["flagged"], line)
    return [line for flagged, line in table.items() if flagged]


def _rounded_down(level: float) -> float:
    """Keep two digits, so that a threshold can be typed as it is shown."""
    scale = 10.0 ** (1 - np.floor(np.log10(level)))
    return min(float(np.floor(level * scale) / scale), 0.99)
