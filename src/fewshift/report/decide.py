"""`fewshift decide`: a table of thresholds, and a version derived from another by a new decision."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from mlflow.entities import LoggedModelInput
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.evaluation.metrics import Metric, scorecard
from fewshift.evaluation.scores import score
from fewshift.findings import listed, without_nan
from fewshift.gate.policy import Verdict
from fewshift.jobs.workspace import Workspace
from fewshift.model.blend import Decision
from fewshift.model.decision import DecisionRule, fit_decision
from fewshift.registry.figures import (
    KeptAnswers,
    decision_figures,
    flag_figures,
    log_figures,
    log_segments,
    read_answers,
    read_figures,
    version_metrics,
)
from fewshift.registry.locks import hold_lock
from fewshift.registry.promotion import current_user, deciding
from fewshift.registry.runs import parent_run
from fewshift.registry.state import CHAMPION, ModelState, Ruling, read_model_state, resolve
from fewshift.registry.store import Store
from fewshift.registry.versions import (
    DERIVED_FROM,
    Package,
    input_example,
    load_version,
    register_version,
)
from fewshift.report.card import write_card
from fewshift.report.verdict import score_text

# The table has the thresholds of these recalls, which suit any class rate, and some round ones.
_RECALLS = (0.1, 0.25, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1.0)
_ROUND_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
# What a version's tags say of its data and its score's rows, which a new decision leaves true.
_INHERITED = ("fewshift.inputs", "fewshift.labels", "fewshift.settings", "scored_on", "forecast")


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
    stored = _Tunable.load(store, state, number)
    shown = stored if rule is None else stored.with_decision(rule)
    before, after = stored.package.model, shown.package.model
    if rule is None and before.positive is None:
        raise InputError(
            f"A threshold is about one class, and {name}/{number} has {listed(before.classes)}. "
            "Name one as `positive` in the job, and train again."
        )
    found = {"name": name, "version": number, "derived_from": None, "awaiting_approval": False}
    if after.decision != before.decision and not dry_run:
        ruling = _register_derived(store, name, number, shown)
        found |= {"version": ruling.version, "derived_from": number, "reason": ruling.reason}
        card = write_card(store, workspace, name, ruling.version, keep=True)
        found |= {"awaiting_approval": ruling.awaits, "card": str(card)}
    costs = before.costs if after.costs is None else after.costs
    return found | shown.figures | {"thresholds": _thresholds(shown, costs)}


@dataclass(frozen=True)
class _Tunable:
    """A version with the held-out answers on which another decision can be fitted and scored."""

    package: Package
    answers: KeptAnswers
    figures: dict[str, Any]

    @classmethod
    def load(cls, store: Store, state: ModelState, number: int) -> Self:
        figures = read_figures(store, state.run_of(number))
        if not figures or (answers := read_answers(store, state.run_of(number))) is None:
            raise InputError(
                f"{state.name}/{number} has no held-out scores, which versions keep from fewshift "
                "0.3 on. Run `fewshift train JOB.yaml --force` for one that has; its --decision "
                "sets a decision at once."
            )
        return cls(load_version(store, state.name, number), answers, figures)

    def with_decision(self, rule: DecisionRule) -> "_Tunable":
        """Fit a decision as training does, and score it on the rows of the version's score."""
        model, kept, training = self.package.model, self.answers, self.package.version.training
        tables = kept.source, kept.target, kept.own
        blend = fit_decision(rule, model.blend, model.classes, model.positive, *tables)
        typical = kept.own or kept.source or kept.scored
        model = replace(model, blend=blend).expecting(typical.probabilities)
        kept = replace(kept, scored=kept.scored.answered(blend.decide(kept.scored.probabilities)))
        metric, headline = Metric(training.metric, model.positive), self.figures["score"]
        if not metric.ranks:
            estimate = score(kept.scored, metric)
            on_source = estimate.value if headline["rests_on"] == "source" else math.nan
            training = replace(training, estimate=estimate, source_score=on_source)
            headline = headline | asdict(estimate) | {"baseline": None}
        figures = self.figures | {
            "score": headline,
            "metrics": scorecard(kept.scored, model.positive),
            **decision_figures(model, metric, kept, headline["rests_on"]),
        }
        version = replace(self.package.version, model=model, training=training)
        return _Tunable(replace(self.package, version=version), kept, without_nan(figures))


def _register_derived(store: Store, name: str, parent: int, tuned: _Tunable) -> Ruling:
    """Register a version with another decision as the challenger, with its parent's lineage.

    It waits for approval if its parent is the champion, or waits itself.
    """
    client, asked = store.client, json.dumps(tuned.package.model.decision)
    with (
        hold_lock(store, name, "run"),
        parent_run(store, name, f"decision for version {parent}", kind="decide") as run,
    ):
        state = read_model_state(store, name)
        state.require(parent)
        old_tags, old_run = state.versions[parent].tags, client.get_run(state.run_of(parent))
        lineage = {DERIVED_FROM: str(parent)}
        about = {"derived_from_run": old_run.info.run_id, "headline": score_text(tuned.figures)}
        run.log(params=old_run.data.params | {"decision": asked}, tags=lineage | about)
        models = [LoggedModelInput(old_tags["model_id"])] if "model_id" in old_tags else None
        client.log_inputs(run.id, old_run.inputs.dataset_inputs if old_run.inputs else None, models)
        log_figures(run, tuned.figures, tuned.answers)
        log_segments(run, tuned.figures["segments"])
        tags = {key: old_tags[key] for key in _INHERITED if key in old_tags} | lineage
        sample, metrics = input_example(tuned.package.model.schema), version_metrics(tuned.figures)
        number = register_version(run, name, tuned.package, sample, tags, metrics)
        run.log(tags={"version": number, "mlflow.runName": f"version {number} from {parent}"})
        reason = f"It is version {parent} with the decision {asked}, and the same probabilities."
        with deciding(store, name) as session:
            evidence = {"derived_from": parent, **_inherited_wait(session.state, parent)}
            verdict = Verdict(promote=False, reason=reason, evidence=evidence)
            return session.hold(number, current_user(), verdict)


def _inherited_wait(state: ModelState, parent: int) -> dict[str, bool]:
    if parent == state.champion:
        return {"awaiting_approval": True}
    if (last := state.last_ruling(parent)) is None or not last.awaits:
        return {}
    return {key: True for key in ("awaiting_approval", "probation") if key in last.evidence}


def _thresholds(version: _Tunable, costs: NDArray | None) -> list[dict[str, Any]]:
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
