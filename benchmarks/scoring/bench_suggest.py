"""Suggested rows against as many random ones, as the target's labels on the shift protocol."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks import protocols
from benchmarks.classifier.bench_shift_peers import balanced_accuracy
from benchmarks.protocols import ShiftSplit

from fewshift.drift.profile import Profile
from fewshift.model.blend import Blend
from fewshift.model.model import Member, Model
from fewshift.tables.labels import match_labels
from fewshift.tables.names import Roles
from fewshift.training.dataset import build_dataset
from fewshift.training.fitting import fit_unit
from fewshift.training.plan import Plan, Settings, Unit, outline
from fewshift.training.shift import measure_shift
from fewshift.training.suggestions import suggest_rows

ROWS_A_CLASS = 3
DRAWS = 3
LEARNERS = ("shared-kernel", "domain-graph", "shared-lda")


def even_blend(plan: Plan) -> Model:
    """The default plan's main recipes with equal weights. Leaving out the folds buys more draws."""
    dataset = plan.dataset
    fits = fit_unit(plan, Unit(LEARNERS, ((),)))
    members = tuple(Member(fit.recipe, fit.fitted.path) for fit in fits if fit.fitted)
    even = np.zeros(len(dataset.classes))
    blend = Blend(np.full(len(members), 1 / len(members)), even, even)
    relies_on = ~plan.drift.broken
    profile = Profile.of(dataset.schema, dataset.source.values[:20])
    return Model(dataset.schema, dataset.classes, members, blend, relies_on, profile)


def trial(split: ShiftSplit) -> Iterator[tuple[str, float, float]]:
    """How rows were picked, the score after learning from them, and their error as evidence."""
    dataset = build_dataset(
        split.X_source.assign(label=split.y_source), split.X_target, Roles("label")
    )
    diagnosis, settings, target = measure_shift(dataset), Settings(recipes=LEARNERS), dataset.target
    assert target is not None
    champion = even_blend(outline(dataset, diagnosis, settings))
    truth, count = (
        match_labels(split.y_target, dataset.classes),
        ROWS_A_CLASS * len(dataset.classes),
    )
    right = champion.predict_encoded(target.values).codes == truth
    for draw in range(split.seed * DRAWS, (split.seed + 1) * DRAWS):
        suggested = suggest_rows(champion, target.values, count, draw)
        random = np.random.default_rng(draw).permutation(len(target))[:count]
        for how, rows, weights in (
            ("random", random, None),
            ("suggested", suggested.rows, suggested.weights),
        ):
            codes = np.full(len(target), -1)
            codes[rows] = truth[rows].clip(-1)
            labelled = replace(dataset, target=replace(target, codes=codes))
            model = even_blend(outline(labelled, diagnosis, settings))
            score = balanced_accuracy(split.y_test, model.labels(model.predict(split.X_test)[0]))
            yield how, score, 100 * (np.average(right[rows], weights=weights) - right.mean())


def run(folder: Path, first_seed: int = 0) -> dict[str, pd.DataFrame]:
    rows = pd.DataFrame(
        [(split.family, *found) for split in protocols.shift(first_seed) for found in trial(split)],
        columns=["family", "rows", "score", "error"],
    )
    rows.to_csv(folder / "trials.csv", index=False)
    scores = rows.pivot_table("score", "rows", "family", sort=False)
    scores["mean"] = scores.mean(axis=1)
    scores.loc["gain"] = scores.loc["suggested"] - scores.loc["random"]
    errors = rows.groupby("rows").error.agg(bias="mean", spread="std")
    return {
        f"Balanced accuracy after labelling {ROWS_A_CLASS} rows for each class": scores,
        "Error of the champion's accuracy as measured on those rows, in points": errors,
    }
