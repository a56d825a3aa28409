"""Derives the default portfolio and its rule from cached predictions, each family left out in turn.

It writes portfolio.json and left-out.json into the results. Copy the first to src/fewshift/recipes/
to make it the default, and the second beside this file.
"""

import json
from collections import Counter
from dataclasses import asdict, replace
from functools import cache
from itertools import groupby, product
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks.classifier.cached_fits import Task, with_targets, without_targets
from benchmarks.classifier.share_fitting import best_shares, blend_loss
from benchmarks.classifier.trials import portfolio_without, stored_portfolios

from fewshift.training.portfolio import PUBLISHED, Case, Portfolio, case_name

# The tables are only ever reported with each family left out, so they can share their fits with
# the reporting seed.
SEED, TABLES_SEED, MOST_PAIRS = 100, 0, 7
PLAIN = ("linear", "additive", "slow-trees", "forest")
MIXED = (*PLAIN, "repaired-additive", "repaired-forest", *PUBLISHED)
SELF_TRAINED = (
    *("shared-lda", "shared-kernel", "domain-lda", "domain-kernel", "domain-graph"),
    *("profile-lda", "profile-graph", "selected-kernel"),
)
NO_TARGET = (*PLAIN, *PUBLISHED[1:], "qda", "narrow-kernel", "focused-kernel")
# For each case, the recipes that may get a share, and the grid of its constants.
MIXED_CONSTANTS = {"on_source": (200,), "on_drift": (1, 3, 9), "rate_belief": (0.5,)}
CASES: dict[str, tuple[tuple[str, ...], dict[str, tuple]]] = {
    "no target": (NO_TARGET, {"on_source": (3, 10, 60, 400)}),
    "mixed": (MIXED, MIXED_CONSTANTS | {"caution": (0.8, 1)}),
    "mixed, labelled": (
        (*MIXED, "target-linear"),
        MIXED_CONSTANTS | {"on_target": (30, 100), "on_rate": (15,)},
    ),
    "clustered": (
        (*MIXED, *SELF_TRAINED),
        {"on_source": (8000,), "caution": (0.6, 0.8, 1), "mix_belief": (0.5, 1)},
    ),
    "clustered, labelled": (
        (*MIXED, *SELF_TRAINED),
        {"on_source": (8000,), "on_target": (30, 100, 500), "on_rate": (3, 15)}
        | {"caution": (0.8, 1), "mix_belief": (0.5, 1)},
    ),
}


def family_weights(tasks: list[Task]) -> np.ndarray:
    sizes = Counter(task.family for task in tasks)
    return np.array([1 / sizes[task.family] for task in tasks])


class Derivation:
    """The tasks, and what is derived from them without one family.

    With ``only_mixed``, the rule and the other cases stay as they are stored.
    """

    def __init__(self, tasks: list[Task], *, only_mixed: bool) -> None:
        self.tasks, self.only_mixed = tasks, only_mixed
        self.shares = cache(self._shares)
        self.loss = cache(self._loss)
        self.rule = cache(portfolio_without if only_mixed else self._rule)
        self.regret = cache(self._regret)

    def _shares(self, case: str, without: str | None) -> dict[str, float]:
        tasks, names = [self.tasks[i] for i in self.members(case, without)], CASES[case][0]
        found = best_shares([(t.answers(names), t.truth) for t in tasks], family_weights(tasks))
        return {names[i]: float(found[i]) for i in np.argsort(-found) if found[i]}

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
        tasks, sides = [self.tasks[i] for i in members], (PLAIN, SELF_TRAINED)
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
        return case_name(task.traits, clustered=self.rule(without).is_clustered(task.traits))

    def members(self, case: str, without: str | None) -> tuple[int, ...]:
        kept = ((i, t) for i, t in enumerate(self.tasks) if t.family != without)
        return tuple(index for index, task in kept if self.case_of(task, without) == case)

    def _regret(self, index: int, case: str, constants: tuple[tuple[str, float], ...]) -> float:
        """Return a task's relative log loss less its score, under shares derived without its family."""
        task = self.tasks[index]
        scores = task.scores(
            task.predictions(Case(self.shares(case, task.family), **dict(constants)))
        )
        rates = np.bincount(task.truth[task.truth >= 0]) / np.sum(task.truth >= 0)
        return (
            scores["log_loss"] / -(rates @ np.log(rates.clip(1e-9))) - scores[task.plan.metric.name]
        )

    def case(self, name: str, without: str | None) -> Case:
        members, grid = self.members(name, without), CASES[name][1]
        weights = family_weights([self.tasks[index] for index in members])
        points = (tuple(zip(grid, point, strict=True)) for point in product(*grid.values()))
        best = min(points, key=lambda p: weights @ [self.regret(i, name, p) for i in members])
        return Case(self.shares(name, without), **dict(best))

    def portfolio(self, without: str | None = None) -> dict:
        rule, names = self.rule(without), [n for n in CASES if "mixed" in n or not self.only_mixed]
        return asdict(replace(rule, cases=rule.cases | {n: self.case(n, without) for n in names}))


def development_tasks(folder: Path, *, only_mixed: bool) -> list[Task]:
    tasks = [
        task
        for labelled, protocol in product((False, True), ("tables", "more tables"))
        for task in with_targets(folder, protocol, TABLES_SEED, labelled=labelled)
    ]
    if only_mixed:
        return tasks
    # A first training has no target, and its model meets the drifted rows all the same.
    tasks += [replace(task, target=None) for task in tasks[1 : len(tasks) // 2 : 2]]
    for labelled in (False, True):
        shift = with_targets(folder, "shift", SEED, labelled=labelled)
        for _, group in groupby(shift, lambda task: task.family):
            pairs = list(group)
            tasks += pairs[:: -(-len(pairs) // MOST_PAIRS)]
    return [*tasks, *without_targets(folder, [SEED])]


def run(folder: Path, *, only_mixed: bool = False) -> dict[str, pd.DataFrame]:
    tasks = development_tasks(folder.parent / "cache", only_mixed=only_mixed)
    derivation = Derivation(tasks, only_mixed=only_mixed)
    portfolio = derivation.portfolio()
    (folder / "portfolio.json").write_text(json.dumps(portfolio, indent=1) + "\n")
    families = {task.family for task in tasks if task.target is not None}
    left_out = stored_portfolios() | {name: derivation.portfolio(name) for name in families}
    lines = (f"{json.dumps(name)}: {json.dumps(left_out[name])}" for name in sorted(left_out))
    (folder / "left-out.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    cases = pd.DataFrame(portfolio["cases"])
    return {
        "Shares": pd.DataFrame(cases.loc["shares"].to_dict()).fillna(0),
        "Constants": cases.drop(index="shares").astype(float),
    }
