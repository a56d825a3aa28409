"""A job's runs without Prefect and MLflow: what each reads, whether it trains, and its verdict."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mlflow.entities.model_registry import ModelVersion, ModelVersionTag

from fewshift.errors import ContractError, InputError
from fewshift.gate.verdict import decide, new_version
from fewshift.jobs.ingest import ingest
from fewshift.jobs.job import Job
from fewshift.jobs.rows import admit, check_tables, validated
from fewshift.registry.context import why_not_retrain
from fewshift.registry.inputs import Past, RunInputs, gate_state
from fewshift.registry.state import ModelState, Ruling
from fewshift.registry.versions import Package
from fewshift.training.shift import measure_shift
from fewshift.training.train import train

pytestmark = pytest.mark.slow


def readings(rows=120, seed=0, drift=0, first_id=0):
    ill = np.arange(rows) % 3 == 0
    values = np.random.default_rng(seed).normal(size=(rows, 3)) + np.outer(ill, [3, 3, 0.5])
    frame = pd.DataFrame((values + np.array([drift, drift, 0])).round(5), columns=list("abc"))
    return frame.assign(id=first_id + np.arange(rows), label=np.where(ill, "ill", "well"))


@dataclass
class Runs:
    """Keeps in memory what the registry would."""

    folder: Path
    past: Past = field(default_factory=lambda: Past(ModelState("m", {}, {}, ())))

    def __call__(self, source, target=None, **keys):
        """Return the gate's verdict on a new version, or None if the run made none."""
        for role, table in (("source", source), ("target", target)):
            if table is not None:
                table.to_csv(path := self.folder / f"{role}.csv", index=False)
                keys[role] = str(path)
        usual = {"name": "m", "label": "label", "recipes": ["logistic"], "settle_seconds": 0}
        job, contract = Job.model_validate(usual | keys), self.folder / "m.json"
        tables = admit(job, contract, ingest(job))
        tables = validated(job, tables, check_tables(job, tables))
        inputs = RunInputs.of(job, tables, self.past, now=0.0)
        diagnosis = measure_shift(inputs.dataset)
        if why_not_retrain(job, inputs, diagnosis):
            return None
        past = self.past
        outcome = train(inputs.dataset, inputs.settings, diagnosis=diagnosis)
        number = len(past.state.versions) + 1
        state = gate_state(past.state, number, inputs.digests, force=False)
        verdict = decide(inputs.gate_data, outcome, past.champion, job.promotion, state)
        made = new_version(outcome, inputs.gate_data, past.previous)
        state = self._recorded(number, inputs.digests, verdict)
        package = Package(made, job.roles, job.read) if verdict.promote else past.package
        self.past = Past(state, package, made)
        return verdict

    def _recorded(self, number, digests, verdict):
        state, action = self.past.state, "promoted" if verdict.promote else "held"
        champions = state.champion, number if verdict.promote else state.champion
        ruling = Ruling(number, "", action, number, "gate", "", *champions, False, verdict.record)
        tags = [ModelVersionTag(*tag) for tag in digests.items()]
        return replace(
            state,
            versions={**state.versions, number: ModelVersion("m", str(number), 0, tags=tags)},
            aliases={"champion": ruling.champion} if ruling.champion else {},
            records=(*state.records, ruling),
        )


@pytest.fixture
def run(tmp_path):
    return Runs(tmp_path)


def test_nothing_new_makes_no_version_unless_the_contract_changes(run):
    assert run(readings(), id="id").promote
    assert run(readings(), id="id") is None
    contract = run.folder / "m.json"
    contract.write_text(contract.read_text().replace('"ill"', '"ill", "unsure"'))
    assert not run(readings(), id="id").promote


def test_a_job_can_retrain_only_on_shift_or_new_labels(run):
    def night(seed, drift=0, source=None):
        target = readings(90, seed, drift).drop(columns="label")
        source = readings() if source is None else source
        return run(source, target, ignore="id", retrain_on=["shift", "labels"])

    assert night(1).promote
    assert night(2) is None
    assert not night(3, 8).promote
    assert night(4, 8) is None
    # That last target made no version, yet its rows are new once they have labels.
    assert night(5, 8, pd.concat([readings(), readings(90, 4, 8)])) is not None


def test_the_same_labels_spend_one_look_and_the_positive_class_stays(run):
    keys = {"id": "id", "metric": "f1", "promotion": {"min_gain": 0.9}}
    ill = readings(90, 1, first_id=500).query("label == 'ill'")
    labelled = pd.concat([ill, readings(36, 2, first_id=700)])
    assert run(readings(60), **keys).promote
    assert run(readings(60), labelled, **keys).look == 1
    more = pd.concat([labelled, readings(20, 3, first_id=900).drop(columns="label")])
    again = run(readings(60), more, **keys)
    assert not again.look and "No label is new" in again.reason
    assert run.past.previous.training.positive == "ill"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"label": "lable"}, "Did you mean 'label'?"),
        ({"label": "site"}, "one class only"),
        ({"id": "patient"}, "no column 'patient'"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_contract(run, keys, message):
    with pytest.raises(InputError, match=message):
        run(readings().assign(site="here"), **keys)
    assert not (run.folder / "m.json").exists()


def test_a_first_version_on_shuffled_labels_is_held(run):
    rows = readings(200)
    verdict = run(rows.assign(label=np.random.default_rng(1).permutation(rows.label)), id="id")
    assert not verdict.promote and verdict.evidence["constant"] == 0.5


def test_after_a_change_of_rule_the_first_version_is_promoted(run):
    rng = np.random.default_rng(0)
    x, slope = rng.normal(size=2000), np.where(np.arange(2000) < 1500, -0.15, 1.5)
    rows = pd.DataFrame({"x": x, "t": range(2000), "label": rng.logistic(size=2000) < slope * x})
    verdict = run(rows, time="t", metric="roc_auc")
    assert verdict.promote and verdict.record["challenger"] == pytest.approx(0.82, abs=0.1)


def test_a_retired_column_holds_the_challenger_and_gives_the_promote_command(run):
    contract, rows = run.folder / "m.json", readings()
    run(rows, id="id")
    tables = rows.drop(columns="a"), readings(90, 1, first_id=500).drop(columns="a")
    with pytest.raises(ContractError, match="column_set"):
        run(*tables, id="id")
    suite = json.loads(contract.read_text())
    for rule in suite["expectations"]:
        if "a" in rule["kwargs"].get("column_set", ()):
            rule["kwargs"]["column_set"].remove("a")
    contract.write_text(json.dumps(suite))
    verdict = run(*tables, id="id")
    assert not verdict.promote and "fewshift promote m 2" in verdict.reason
