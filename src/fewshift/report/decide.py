"""What each threshold would give a stored version, and a new version that has another decision."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewshift.drift.profile import AnswerProfile
from fewshift.errors import InputError
from fewshift.evaluation.metrics import Metric, all_scores
from fewshift.evaluation.scores import estimate
from fewshift.findings import listed
from fewshift.gate.policy import Verdict
from fewshift.jobs.workspace import Workspace
from fewshift.model.blend import Decision
from fewshift.model.decision import DecisionRule, fit_decision
from fewshift.model.model import Model
from fewshift.registry.held_out import HeldOut, log_held_out, read_figures, read_held_out
from fewshift.registry.history import Ruling
from fewshift.registry.locks import hold_lock
from fewshift.registry.package import Package
from fewshift.registry.promotion import current_user, deciding
from fewshift.registry.runs import parent_run, without_nan
from fewshift.registry.state import CHAMPION, ModelState, read_model_state, resolve
from fewshift.registry.store import Store
from fewshift.registry.versions import load_version, register_derived
from fewshift.report.card import write_card
from fewshift.report.figures import decision_figures, judged, log_score, log_segments, results

# The table has the thresholds of these recalls, which suit any class rate, and some round ones.
_RECALLS = (0.1, 0.25, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1.0)
_ROUND_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)


@dataclass(frozen=True)
class _Tunable:
    """A model with its held-out answers and their figures."""

    package: Package
    held: HeldOut
    figures: dict[str, Any]

    @property
    def model(self) -> Model:
        return self.package.contender.model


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
    shown = before = _load(store, state, number)
    if rule is not None:
        shown = _with_decision(before, rule)
    elif before.model.positive is None:
        raise InputError(
            f"A threshold is about one class, and {name}/{number} has {listed(before.model.classes)}"
            ". Name one as `positive` in the job, and train again."
        )
    found = {"name": name, "version": number, "derived_from": None, "awaiting_approval": False}
    if shown.model.decision != before.model.decision and not dry_run:
        ruling = _register(store, name, number, shown)
        found |= {"version": ruling.version, "derived_from": number, "reason": ruling.reason}
        card = write_card(store, workspace, name, ruling.version, keep=True)
        found |= {"awaiting_approval": ruling.awaits, "card": str(card)}
    costs = before.model.costs if shown.model.costs is None else shown.model.costs
    return found | shown.figures | {"thresholds": _thresholds(shown, costs)}


def _load(store: Store, state: ModelState, number: int) -> _Tunable:
    figures = read_figures(store, state.run_of(number))
    if not figures or (held := read_held_out(store, state.run_of(number))) is None:
        raise InputError(
            f"{state.name}/{number} has no held-out scores, which versions keep from fewshift 0.3 "
            "on. Run `fewshift train JOB.yaml --force` for one that has; its --decision sets a "
            "decision at once."
        )
    return _Tunable(load_version(store, state.name, number), held, figures)


def _with_decision(version: _Tunable, rule: DecisionRule) -> _Tunable:
    """Fit a decision as training does, and score it on the rows of the version's score."""
    model, held, claims = version.model, version.held, version.package.contender.claims
    tables = held.source, held.target, held.own
    blend = fit_decision(rule, model.blend, model.classes, model.positive, *tables)
    typical = blend.decide((held.own or held.source or held.scored).probabilities)
    expected = AnswerProfile.of(typical, model.classes, model.positive)
    model = replace(model, blend=blend, expected=expected)
    answers = blend.decide(held.scored.probabilities)
    held, metric = replace(held, decided=answers.codes), Metric(claims.metric, model.positive)
    rows, score = judged(held, model.positive, None), dict(version.figures["score"])
    if not metric.ranks:
        found = estimate(metric, rows.truth, answers, rows.weights, rows.groups)
        on_source = found.value if score["rests_on"] == "source" else np.nan
        claims = replace(claims, estimate=found, source_score=on_source)
        score |= {**asdict(found), "baseline": None}
    metrics = all_scores(rows.truth, answers, model.positive, rows.weights)
    figures = version.figures | {"score": score, "metrics": metrics}
    figures |= decision_figures(model, metric, held, score["rests_on"])
    contender = replace(version.package.contender, model=model, claims=claims)
    return _Tunable(replace(version.package, contender=contender), held, without_nan(figures))


def _register(store: Store, name: str, parent: int, version: _Tunable) -> Ruling:
    """Make it the challenger. It waits for approval if its parent is champion or had passed."""
    asked, figures = json.dumps(version.model.decision), version.figures
    with (
        hold_lock(store, name, "run"),
        parent_run(store, name, f"decision for version {parent}", kind="decide") as run,
    ):
        state = read_model_state(store, name)
        state.require(parent)
        log_held_out(store, run.id, version.held, figures)
        log_score(run, figures)
        log_segments(run, figures["segments"])
        number = register_derived(run, state.versions[parent], version.package, {"decision": asked})
        run.log(tags={"version": number, "mlflow.runName": f"version {number} from {parent}"})
        with deciding(store, name) as session:
            state, evidence = session.state, {"derived_from": parent}
            last = next((r for r in reversed(state.history) if r.version == parent), None)
            if parent == state.champion:
                evidence["awaiting_approval"] = True
            elif last is not None and last.awaits:
                evidence |= {
                    key: True for key in ("awaiting_approval", "probation") if key in last.evidence
                }
            reason = (
                f"It is version {parent} with the decision {asked}, and the same probabilities."
            )
            verdict = Verdict(promote=False, reason=reason, evidence=evidence)
            return session.hold(number, current_user(), verdict)


def _thresholds(version: _Tunable, costs: NDArray | None) -> list[dict[str, Any]]:
    """List what each threshold gives, from the highest down."""
    model, probabilities = version.model, version.held.scored.probabilities
    if (positive := model.positive) is None:
        return []
    rows, said = judged(version.held, positive, costs), probabilities[:, positive]
    levels = list(_ROUND_THRESHOLDS)
    if (member := rows.truth == positive).any():
        shares = 1 - np.array(_RECALLS)
        found = np.quantile(
            said[member], shares, weights=rows.weights[member], method="inverted_cdf"
        )
        levels += [_rounded_down(level) for level in found if level > 0]
    table: dict[int, dict[str, Any]] = {}
    for level in sorted(set(levels), reverse=True):
        blend = replace(model.blend, decision=Decision("threshold", level, positive, level))
        line = {"threshold": level, **results(rows, blend.decide(probabilities).codes)}
        del line["constant_cost"]
        table.setdefault(line["flagged"], line)
    return [line for flagged, line in table.items() if flagged]


def _rounded_down(level: float) -> float:
    """Keep two digits, so that a threshold can be typed as it is shown."""
    scale = 10.0 ** (1 - np.floor(np.log10(level)))
    return min(float(np.floor(level * scale) / scale), 0.99)
