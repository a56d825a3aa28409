"""Runs of a job without the flow: tables in, a version and the gate's view of it out."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fewshift.gate.challenger import contender
from fewshift.gate.evidence import Survey
from fewshift.gate.evidence import survey as evidence_survey
from fewshift.gate.memory import Contender
from fewshift.gate.policy import Policy
from fewshift.gate.verdict import Standing, decide
from fewshift.tables.names import Roles
from fewshift.training.dataset import build_dataset
from fewshift.training.outcome import Outcome
from fewshift.training.plan import Settings
from fewshift.training.shift import measure_shift
from fewshift.training.train import train

DAY = 86400.0
ROLES = Roles(label="y")
FRESH, PROVEN = Policy(rule="fresh"), Policy()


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


def surveyed(source, target=None, previous=None, roles=ROLES, day=0, streamed=False, window=90):
    dataset = build_dataset(source, target, roles)
    frames = [source] if target is None else [source, target]
    survey = evidence_survey(
        frames, dataset, roles, previous, streamed=streamed, window_days=window, now=day * DAY
    )
    return dataset, survey


@dataclass
class Run:
    survey: Survey
    diagnosis: object
    outcome: Outcome
    version: Contender

    def against(self, champion, policy, incumbent=None, **standing):
        standing = Standing(**standing)
        return decide(
            self.survey, self.outcome, champion, self.diagnosis, policy, standing, incumbent
        )


def run(source, target=None, previous=None, adapted=False, settings=None, **options):
    """Train logistic regression, which with ``adapted`` follows a change of units."""
    dataset, survey = surveyed(source, target, previous, **options)
    dataset = replace(dataset, recent=survey.rows_to_cross_fit(previous))
    diagnosis = measure_shift(dataset)
    asked = {"recipes": [{"adapt": "units"} if adapted else "logistic"], "positive": "yes"} | (
        settings or {}
    )
    outcome = train(dataset, Settings(**asked), diagnosis=diagnosis)
    return Run(survey, diagnosis, outcome, contender(outcome, survey, diagnosis, previous))


def accuracy(version, frame):
    model = version.model
    return np.mean(model.labels(model.predict(frame)[0]) == frame["y"])
