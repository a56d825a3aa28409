"""Runs of a job without the flow: tables in, a version and the gate's view of it out."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fewshift.gate.data import GateData, gate_data
from fewshift.gate.policy import GateState, Policy
from fewshift.gate.verdict import decide, new_version
from fewshift.gate.version import Version
from fewshift.tables.names import Roles
from fewshift.tables.table import Table
from fewshift.training.dataset import build_dataset
from fewshift.training.outcome import Outcome
from fewshift.training.plan import Settings
from fewshift.training.train import train

DAY = 86400.0
ROLES = Roles(label="y")
FRESH, PROVEN = Policy(rule="fresh"), Policy()
WEAK = {"rate": 0.06, "signal": (1.0, 1.0, 0.0)}
COSTS = {"metric": "average_precision", "decision": {"costs": {"missed": 15, "false_alarm": 1}}}


def rows(count, seed, *, units=False, labelled=True, rate=0.5, signal=(2.0, 2.0, 0.5)):
    """Sensor readings. With ``units``, all are in another unit, which a model must adapt to."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(count) < rate * count
    values = rng.normal(size=(count, 3)) + np.outer(y, signal)
    frame = pd.DataFrame(values * 3 + 40 if units else values, columns=list("abc"))
    return frame.assign(y=np.where(y, "yes", "no") if labelled else None)


def joined(*frames):
    return pd.concat(frames, ignore_index=True)


def shuffled(frame):
    return frame.assign(y=np.random.default_rng(1).permutation(frame["y"]))


def gate_data_of(source, target=None, previous=None, **options):
    return _encoded(source, target, previous, **options)[1]


@dataclass
class Run:
    data: GateData
    outcome: Outcome
    version: Version

    def against(self, champion, policy, incumbent=None, **state):
        return decide(self.data, self.outcome, champion, policy, GateState(**state), incumbent)


def run(source, target=None, previous=None, adapted=False, settings=None, **options):
    """Train logistic regression, which with ``adapted`` follows a change of units."""
    dataset, data = _encoded(source, target, previous, **options)
    usual = {"recipes": [{"adapt": "units"} if adapted else "logistic"], "positive": "yes"}
    dataset = replace(dataset, recent=data.rows_to_cross_fit(previous))
    outcome = train(dataset, Settings(**usual | (settings or {})))
    return Run(data, outcome, new_version(outcome, data, previous))


def evidence_counts(data, champion):
    """Count the evidence rows of each table."""
    in_target = data.in_target[data.evidence_rows(champion)]
    return np.bincount(in_target, minlength=len(data.tables)).tolist()


def accuracy(version, frame):
    model = version.model
    return np.mean(model.labels(model.predict(frame)[0]) == frame["y"])


def _encoded(
    source, target=None, previous=None, roles=ROLES, day=0, streamed=False, window=90, bias=None
):
    dataset = build_dataset(source, target, roles)
    tables = [Table.of(frame) for frame in (source, target) if frame is not None]
    options = {"streamed": streamed, "window_days": window, "now": day * DAY, "bias": bias}
    return dataset, gate_data(tables, dataset, roles, previous, **options)
