"""Derives the default portfolio and its rule from cached predictions, each family left out in turn.

It writes portfolio.json into the results. Copy that to src/fewshift/recipes/ to make it the default.
"""

import json
from collections import Counter
from dataclasses import asdict, replace
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks.classifier.cached_fits import Task, with_targets, without_targets
from benchmarks.classifier.share_fitting import best_shares, blend_loss

from fewshift.metrics import all_scores
from fewshift.recipes import PUBLISHED, Case, Portfolio, case_name

SEED, MOST_PAIRS = 100, 7
PLAIN = ("linear", "additive", "slow-trees", "forest", "smooth-kernel", *PUBLISHED)
SELF_TRAINED = tuple(
    f"{view}-{learner}"
    for view, learners in (
        ("shared", ("lda", "kernel", "graph")), ("domain", ("lda", "kernel", "graph")),
        ("selected", ("kernel", "graph")), ("profile", ("lda", "graph")), ("iml", ("graph",)),
    )
    for learner in learners
)  # fmt: skip
UNLABELLED = (*PLAIN, "repaired-additive", "repaired-forest", *SELF_TRAINED)
LABELLED = (*UNLABELLED, "target-linear", "target-forest")
NO_TARGET = (
    *(name for name in PLAIN if name != "selected-linear"),
    *("lightgbm", "logistic", "qda", "random-trees", "kernel", "narrow-kernel", "focused-kernel"),
    "fourier-boost",
)
# on_source, on_target, on_rate, caution, mix_caution, mix_belief
CONSTANTS = {
    "no target": ((3, 10, 60, 400), (0,), (0,), (1,), (1,), (1,)),
    "unlabelled": ((1000, 8000), (0,), (0,), (0.6, 0.8, 1), (0.85, 1), (0.5, 1)),
    "labelled": ((8000,), (30, 100, 500), (3, 15), (0.8, 1), (1,), (0.5, 1)),
}
FIGURES = ["roc_auc", "balanced_accuracy", "log_loss", "f1", "accuracy"]


def candidates(task: Task) -> tuple[str, ...]:
    if task.target is None:
        return NO_TARGET
    return LABELLED if task.traits.has_target_labels else UNLABELLED


def family_weights(tasks: list[Task]) -> np.ndarray:
    sizes = Counter(task.family for task in tasks)
    return np.array([1 / sizes[task.family] for task in tasks])


class Derivation:
    """The tasks, and what is derived from them without one family."""

    def __init__(self, tasks: list[Task]) -> None:
        self.tasks = tasks
        self.shares = cache(self._shares)
        self.loss = cache(self._loss)
        self.rule = cache(self._rule)
        self.scores = cache(self._scores)

    def _shares(self, members: tuple[int, ...]) -> tuple[tuple[str, float], ...]:
        tasks = [self.tasks[index] for index in members]
        names = candidates(tasks[0])
        found = best_shares([(t.answers(names), t.truth) for t in tasks], family_weights(tasks))
        return tuple((names[i], float(found[i])) for i in np.argsort(-found) if found[i])

    def _loss(self, index: int, shares: tuple[tuple[str, float], ...]) -> float:
        task, (names, weights) = self.tasks[index], zip(*shares, strict=True)
        return blend_loss(task.answers(names), task.truth, np.array(weights))

    def _rule(self, without: str | None) -> Portfolio:
        """Set the two thresholds where even blends of each side's recipes do best.

        Of equally good thresholds it takes the middle ones, which are farthest from any family.
        """
        members = [
            i for i, t in enumerate(self.tasks) if t.target is not None and t.family != without
        ]
        tasks, sides = [self.tasks[i] for i in members], (PLAIN[:5], SELF_TRAINED)
        even = [tuple((name, 1 / len(side)) for name in side) for side in sides]
        gains = [self.loss(i, even[0]) - self.loss(i, even[1]) for i in members] * family_weights(
            tasks
        )
        rules = [
            Portfolio(int(columns), round(float(overlap), 2), {})
            for columns, overlap in product(np.geomspace(50, 2048, 33), np.arange(0, 0.5, 0.01))
        ]
        totals = np.array([gains @ [rule.is_clustered(t.traits) for t in tasks] for rule in rules])
        best = [
            rule for rule, total in zip(rules, totals, strict=True) if total > totals.max() - 0.005
        ]
        middle = np.median([(rule.least_columns, rule.most_overlap) for rule in best], axis=0)
        return min(
            best,
            key=lambda r: (
                abs(np.log(r.least_columns / middle[0])) + abs(r.most_overlap - middle[1])
            ),
        )

    def case_of(self, task: Task, without: str | None) -> str:
        return case_name(task.traits, self.rule(without).is_clustered(task.traits))

    def members(self, case: str, without: str | None) -> tuple[int, ...]:
        kept = ((i, t) for i, t in enumerate(self.tasks) if t.family != without)
        return tuple(index for index, task in kept if self.case_of(task, without) == case)

    def _scores(self, index: int, without: str | None, constants: tuple) -> dict[str, float]:
        task = self.tasks[index]
        shares = dict(self.shares(self.members(self.case_of(task, without), without)))
        known = task.truth >= 0
        predictions = task.predictions(Case(shares, *constants)).take(known)
        positive = task.plan.metric.positive if task.target is None else None
        scores = all_scores(task.truth[known], predictions, positive)
        rates = np.bincount(task.truth[known]) / known.sum()
        entropy = -(rates @ np.log(rates.clip(1e-9)))
        return scores | {"regret": scores["log_loss"] / entropy - scores[task.plan.metric.name]}

    def constants(self, case: str, without: str | None) -> tuple:
        """Choose by each family's score under shares that were derived without it."""
        members = self.members(case, without)
        grid = CONSTANTS.get(case) or CONSTANTS["labelled" if "labelled" in case else "unlabelled"]
        weights = family_weights([self.tasks[index] for index in members])

        def regret(constants: tuple) -> float:
            return weights @ [
                self.scores(i, self.tasks[i].family, constants)["regret"] for i in members
            ]

        return min(product(*grid), key=regret)

    def portfolio(self, without: str | None = None) -> Portfolio:
        cases = {
            name: Case(
                dict(self.shares(self.members(name, without))), *self.constants(name, without)
            )
            for name in sorted({self.case_of(task, without) for task in self.tasks})
        }
        return replace(self.rule(without), cases=cases)

    def figures(self) -> pd.DataFrame:
        rows = []
        for index, task in enumerate(self.tasks):
            labels = "labels" if task.traits.has_target_labels else "no labels"
            condition = "no target" if task.target is None else labels
            for title, without in (("all families", None), ("left out", task.family)):
                scores = self.scores(
                    index, without, self.constants(self.case_of(task, without), without)
                )
                rows.append(
                    {
                        "trial": f"{task.protocol}, {condition}, {title}",
                        "family": task.family,
                        **scores,
                    }
                )
        by_family = pd.DataFrame(rows).groupby(["trial", "family"], sort=False)[FIGURES].mean()
        return by_family.groupby("trial").mean()


def development_tasks(folder: Path) -> list[Task]:
    folder.mkdir(exist_ok=True)
    unlabelled, labelled = (with_targets(folder, SEED, flag, MOST_PAIRS) for flag in (False, True))
    # A first training has no target, and its model meets the drifted rows all the same.
    alone = [replace(task, target=None) for task in unlabelled if task.protocol == "tables"][1::2]
    return [*unlabelled, *labelled, *alone, *without_targets(folder, [SEED])]


def run(folder: Path) -> dict[str, pd.DataFrame]:
    derivation = Derivation(development_tasks(folder / "cache"))
    portfolio = derivation.portfolio()
    (folder / "portfolio.json").write_text(json.dumps(asdict(portfolio), indent=1) + "\n")
    families = sorted(
        {task.family for task in derivation.tasks if task.protocol in ("tables", "shift")}
    )
    left_out = {family: asdict(derivation.portfolio(family)) for family in families}
    (folder / "left-out.json").write_text(json.dumps(left_out, indent=1) + "\n")
    shares = pd.DataFrame({name: case.shares for name, case in portfolio.cases.items()})
    return {"Shares": shares.fillna(0), "Scores on the development split": derivation.figures()}
