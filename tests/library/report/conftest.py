from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import load_wine

from fewshift.report.run_page import ReportContent
from fewshift.tables.names import Roles
from fewshift.training.conclusion import conclude
from fewshift.training.dataset import build_dataset
from fewshift.training.outcome import KeptColumns, LearningCurve, RepresentationView
from fewshift.training.plan import Settings
from fewshift.training.recipes import BASELINE
from fewshift.training.shift import measure_shift
from fewshift.training.train import fit_locally, make_plan


@pytest.fixture(scope="session")
def run_content():
    """Makes the content of a run on the wine table, with awkward names and two damaged features."""

    def content(target_labels=0, classes=3, **settings):
        wine = load_wine(as_frame=True)
        labels = np.array(["<i>red</i>", "$y_1$", "白"])[wine.target % classes]
        frame = wine.data.rename(columns={"proline": "<b>$x$</b> 半径"}).assign(label=labels)
        source, target = frame[::2], None
        if target_labels is not None:
            target = frame[1::2].sample(frac=1, random_state=0).reset_index(drop=True)
            target["<b>$x$</b> 半径"] *= 10
            target["flavanoids"] = np.roll(target["flavanoids"], 1)
            target.loc[target_labels:, "label"] = None
        dataset = build_dataset(source, target, Roles(label="label"))
        diagnosis = measure_shift(dataset)
        plan = make_plan(dataset, diagnosis, Settings(recipes=[BASELINE], **settings))
        return ReportContent(
            "cellar",
            "Version 2 is held",
            findings=[("Why", "Run `fewshift suggest <name>` next.")],
            diagnosis=diagnosis,
            source=dataset.source.values,
            target=None if dataset.target is None else dataset.target.values,
            outcome=conclude(plan, fit_locally(plan)),
        )

    return content


@pytest.fixture(scope="session")
def full_content(run_content):
    """A run with every section, an alert and a failed recipe."""
    content = run_content(target_labels=40)
    baseline, points = content.outcome.baseline, np.arange(24.0).reshape(12, 2)
    failed = replace(baseline, name="mine", source=None, target=None, weight=0, error="<oops>")
    outcome = replace(
        content.outcome,
        recipes=(*content.outcome.recipes, failed),
        learning_curve=LearningCurve("linear", np.array([10, 30, 90]), np.array([0.7, 0.9, 0.95])),
        selections=(KeptColumns("keep 1", ("ash",), ("<b>hue</b>",)),),
        representations=(RepresentationView("iml", points, np.arange(12) % 4 - 1, points + 1),),
    )
    return replace(
        content,
        outcome=outcome,
        alerts=("The champion is <em>degraded</em>.",),
        notes=("One ` alone.",),
        facts=(("Source", "a&b.csv"),),
    )
