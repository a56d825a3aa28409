"""Registering a version, once its stored model has been seen to work: trained, or derived."""

import json
import math
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from mlflow.entities import LoggedModelInput, LoggedModelOutput
from mlflow.entities import Metric as StoredMetric
from mlflow.entities import Run as StoredRun

from fewshift.errors import FewshiftError, InputError
from fewshift.evaluation.metrics import SCORES, Metric, scorecard
from fewshift.evaluation.scores import score
from fewshift.findings import figure, quoted, without_nan
from fewshift.gate.policy import Verdict
from fewshift.gate.version import TrainingRecord
from fewshift.model.decision import DecisionRule, fit_decision
from fewshift.model.model import Model
from fewshift.pyfunc import answer
from fewshift.registry.figures import (
    KeptAnswers,
    decision_figures,
    log_figures,
    log_segments,
    read_answers,
    read_figures,
    version_metrics,
)
from fewshift.registry.locks import hold_lock
from fewshift.registry.promotion import OUTCOME, REASON, current_user, deciding
from fewshift.registry.runs import Run, milliseconds_now, parent_run
from fewshift.registry.state import ModelState, Ruling, claim_name, create_model, read_model_state
from fewshift.registry.store import Store
from fewshift.registry.versions import (
    DERIVED_FROM,
    Package,
    described_inputs,
    input_example,
    load_version,
    read_package,
    write_package,
)

# What a version's tags say of its data and its score's rows, which a new decision leaves true.
_INHERITED = ("fewshift.inputs", "fewshift.labels", "fewshift.settings", "scored_on", "forecast")


@dataclass(frozen=True)
class Tunable:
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

    def with_decision(self, rule: DecisionRule) -> "Tunable":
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
        package = Package(version, self.package.roles, self.package.options)
        return Tunable(package, kept, without_nan(figures))


def register_version(
    run: Run,
    name: str,
    package: Package,
    sample: pd.DataFrame,
    tags: Mapping[str, str],
    metrics: Mapping[str, float],
) -> int:
    """Store a model with its run, read it back, try it on ``sample``, and only then register it.

    The version's files are the run's ``model/``. The logged model has a copy of its own, because
    MLflow chooses where that lies, and either address must load without the other.
    """
    client, inputs = run.store.client, described_inputs(package.model.schema)
    stored = client.get_run(run.id)
    source = f"{stored.info.artifact_uri}/model"
    with (
        tempfile.TemporaryDirectory() as scratch,
        _logged_model(run.store, stored, name, inputs) as model_id,
    ):
        folder = Path(scratch) / "model"
        write_package(package, folder, run.id, model_id)
        client.log_artifacts(run.id, str(folder), "model")
        _check_answers(run.store, source, package.model, sample)
        client.log_model_artifacts(model_id, str(folder))
        client.log_batch(run.id, _linked_metrics(stored, model_id, metrics))
    create_model(run.store, name)
    claim_name(run.store, name)  # someone may have taken the name during the fit
    tags = {**_score_tags(package.version.training), "input_columns": inputs, **tags}
    number = int(
        client.create_model_version(name, source, run.id, tags | {"model_id": model_id}).version
    )
    # As MLflow's own registration does.
    versions = json.dumps([{"name": name, "version": number}])
    client.set_logged_model_tags(model_id, {"mlflow.modelVersions": versions})
    return number


def left_unjudged(
    store: Store, state: ModelState, digests: Mapping[str, str], model: Model, sample: pd.DataFrame
) -> int | None:
    """Find this very model among the versions, where a run was cut off before the gate ruled."""
    newest = max(state.versions, default=None)
    if newest is None or state.last_ruling(newest) is not None:
        return None
    tags = state.versions[newest].tags
    if digests.items() <= tags.items() and DERIVED_FROM not in tags:
        with suppress(FewshiftError, OSError):  # a budget or an upgrade can give another model
            source = store.client.get_model_version_download_uri(state.name, str(newest))
            _check_answers(store, source, model, sample)
            return newest
    return None


def register_derived(store: Store, name: str, parent: int, tuned: Tunable, headline: str) -> Ruling:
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
        run.log(
            params=old_run.data.params | {"decision": asked},
            tags={**lineage, "derived_from_run": old_run.info.run_id, "headline": headline},
        )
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


@contextmanager
def _logged_model(store: Store, run: StoredRun, name: str, inputs: str) -> Iterator[str]:
    """Yield the id of a new logged model, which ends ready, or failed if the block raises."""
    model_id = store.client.create_logged_model(
        run.info.experiment_id,
        name.replace(".", "-"),  # MLflow allows no dot in it
        run.info.run_id,
        params={**run.data.params, "input_columns": inputs},
        tags={key: text for key, text in run.data.tags.items() if key.startswith("mlflow.source.")},
        model_type="classifier",
    ).model_id
    try:
        store.client.log_outputs(run.info.run_id, [LoggedModelOutput(model_id, step=0)])
        yield model_id
    except BaseException:
        with suppress(Exception):
            store.client.finalize_logged_model(model_id, "FAILED")
        raise
    store.client.finalize_logged_model(model_id, "READY")


def _linked_metrics(
    run: StoredRun, model_id: str, metrics: Mapping[str, float]
) -> list[StoredMetric]:
    """Tie the scores among a run's metrics to its model, and each to the dataset that gave it."""
    datasets = run.inputs.dataset_inputs if run.inputs else []
    digests = {used.dataset.name: used.dataset.digest for used in datasets}
    tables = dict.fromkeys((*SCORES, "score"), run.data.params.get("scored_on"))
    tables["source_score"] = "source"
    linked, now = [], milliseconds_now()
    for key, value in metrics.items():
        links = {}
        if key in tables and math.isfinite(value):  # a logged model would show a NaN as 0
            links["model_id"] = model_id
            if (table := tables[key]) in digests:
                links |= {"dataset_name": table, "dataset_digest": digests[table]}
        linked.append(StoredMetric(key, float(value), now, 0, **links))
    return linked


def _score_tags(training: TrainingRecord) -> dict[str, str]:
    """Return a new version's tags for people, and then those for programs."""
    found = training.estimate
    scores = (
        f"{figure(found.value)} {training.metric} ({figure(found.low)} to {figure(found.high)})"
    )
    if training.positive is not None:
        scores += f" for class {quoted(training.positive)}"
    chance = "" if training.chance is None else f", {figure(training.chance)} by chance"
    rarest = "" if found.rarest_rows is None else f", {found.rarest_rows:,} of the rarest class"
    return {
        OUTCOME: "undecided",
        REASON: "The gate has not ruled on it.",
        "Scores": f"{scores}{chance}, on {found.rows:,} rows{rarest}",
        "metric": training.metric,
        "score": f"{found.value:.6f}",
        **({} if training.chance is None else {"score_by_chance": f"{training.chance:.6f}"}),
    }


def _check_answers(store: Store, source: str, model: Model, sample: pd.DataFrame) -> None:
    with store.fetched(source) as folder:
        stored = answer(read_package(folder).model, sample).table
    expected = answer(model, sample).table
    probabilities = stored.iloc[:, 1:].to_numpy(), expected.iloc[:, 1:].to_numpy()
    if not (stored["prediction"].equals(expected["prediction"]) and np.allclose(*probabilities)):
        raise FewshiftError("The stored model answers differently, so it was not registered.")
