"""Each recipe's predictions on each pair of tables, kept on disk so that a rule costs no fit."""

import pickle
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks import protocols
from numpy.typing import NDArray

from fewshift.columns import Roles, match_labels
from fewshift.metrics import Predictions, all_scores
from fewshift.recipes import PUBLISHED, Case, Traits
from fewshift.threads import one_blas_thread
from fewshift.training import (
    Plan,
    Settings,
    Unit,
    UnitResult,
    build_dataset,
    conclude,
    fit_locally,
    fit_unit,
    make_plan,
    measure_shift,
)
from fewshift.training._choice import choose
from fewshift.training._cross_fitting import Fits
from fewshift.training._draft import draft_plan
from fewshift.training._fitting import Fit, answers_of
from fewshift.training._recipe_choice import traits_of


@dataclass
class Task:
    """One source, perhaps a target, and the rows that score a model of them."""

    protocol: str
    family: str
    name: str
    source: pd.DataFrame
    target: pd.DataFrame | None
    X_test: pd.DataFrame
    y_test: pd.Series
    folder: Path
    settings: Settings = Settings()  # noqa: RUF009

    @cached_property
    def _path(self) -> Path:
        labels = "alone" if self.target is None else self.target["label"].notna().sum()
        return self.folder / f"{self.protocol}-{self.family}-{self.name}-{labels}.pickle"

    @cached_property
    def _cache(self) -> dict:
        if self._path.exists():
            return pickle.loads(self._path.read_bytes())
        dataset = build_dataset(self.source, self.target, Roles("label"))
        plan = make_plan(dataset, measure_shift(dataset), self.settings)
        return {"plan": plan, "fits": {}, "test": {}}

    @property
    def plan(self) -> Plan:
        return self._cache["plan"]

    @cached_property
    def traits(self) -> Traits:
        return traits_of(self.plan.dataset, self.plan.drift, 0)

    @cached_property
    def truth(self) -> NDArray:
        return match_labels(self.y_test, self.plan.dataset.classes)

    def answers(self, recipes: Iterable[str], folds: bool = False) -> NDArray:
        """Return the recipes' answers to the test rows. ``folds`` also fits them without each fold."""
        recipes, plan, fits = list(recipes), self.plan, self._cache["fits"]
        keys = [(), *((fold,) for fold in range(plan.folds.count * folds))]
        missing = [(key, tuple(r for r in recipes if (r, key) not in fits)) for key in keys]
        for key, names in (pair for pair in missing if pair[1]):
            asked = replace(plan.settings, recipes=names)
            wider = draft_plan(plan.dataset, plan.diagnosis, asked, plan.drift, plan.case)
            self._keep(fit_unit(wider, Unit(names, (key,))).fits)
        return np.stack([self._cache["test"][recipe] for recipe in recipes])

    def _keep(self, fits: Iterable[Fit]) -> None:
        dataset = self.plan.dataset
        values = dataset.schema.encode(self.X_test).values
        for fit in fits:
            if fit.error:
                raise RuntimeError(f"{fit.recipe} on {self.family} {self.name}: {fit.error}")
            if fit.fitted:
                self._cache["test"][fit.recipe] = answers_of(
                    fit.fitted.path, values, len(dataset.classes)
                )
            self._cache["fits"][fit.recipe, fit.held_out] = replace(fit, fitted=None)
        self.folder.mkdir(exist_ok=True)
        self._path.write_bytes(pickle.dumps(self._cache))

    def scores(self, predictions: Predictions) -> dict[str, float]:
        """Score answers to the test rows. A class that training lacked counts as always missed."""
        unseen = pd.factorize(self.y_test.where(self.truth < 0))[0]
        truth = np.where(self.truth < 0, len(self.plan.dataset.classes) + unseen, self.truth)
        chances = np.pad(predictions.probabilities, ((0, 0), (0, unseen.max() + 1)))
        return all_scores(truth, Predictions(predictions.codes, chances), self.plan.metric.positive)

    def fit_default(self) -> tuple[Predictions, float, float]:
        """Fit the default model afresh, and return its answers to the test rows and its cost.

        That is the fit's CPU seconds, and the published methods' share of the recipes' time.
        """
        start = time.process_time()
        dataset = build_dataset(self.source, self.target, Roles("label"))
        plan = make_plan(dataset, measure_shift(dataset), self.settings)
        results = fit_locally(plan)
        model = conclude(plan, results, for_report=False).model
        seconds, fits = time.process_time() - start, [f for result in results for f in result.fits]
        self._cache = {"plan": plan, "fits": {}, "test": {}}
        self._keep(fits)
        share = sum(f.seconds for f in fits if f.recipe in PUBLISHED) / sum(f.seconds for f in fits)
        return model.predict(self.X_test)[0], seconds, share

    def predictions(self, case: Case, without: Iterable[str] = ()) -> Predictions:
        """Answer the test rows by the blend that the product would choose under this case."""
        plan = self.plan
        plan = draft_plan(plan.dataset, plan.diagnosis, plan.settings, plan.drift, case)
        names = [name for name in plan.candidates if name not in without]
        given = self.answers(names, folds=True)
        fits: list[Fit] = list(self._cache["fits"].values())
        with one_blas_thread():
            answers = Fits(plan, [UnitResult(Unit((), ()), tuple(fits))]).answers(names)
            return choose(plan, answers).production.predict(given)


def with_targets(
    folder: Path, seed: int, labelled: bool, most_pairs: int | None = None
) -> list[Task]:
    """The tables and shift protocols. ``most_pairs`` takes as many of a family, evenly spaced."""
    tasks = []
    for protocol, splits in (("tables", protocols.tables(seed)), ("shift", protocols.shift(seed))):
        for s in splits:
            few = (
                s.first_labels(100 * labelled)
                if protocol == "tables"
                else s.few_labels(5 * labelled)
            )
            frames = s.X_source.assign(label=s.y_source), s.X_target.assign(label=few)
            name = f"{s.name.replace('>', ' to ')} {s.seed}"
            tasks.append(Task(protocol, s.family, name, *frames, s.X_test, s.y_test, folder))
    families = pd.Series(tasks).groupby([task.family for task in tasks], sort=False)
    steps = ((members, -(-len(members) // (most_pairs or len(members)))) for _, members in families)
    return [task for members, step in steps for task in members[::step]]


def without_targets(folder: Path, seeds: Iterable[int]) -> Iterator[Task]:
    """The imbalanced and small-data protocols."""
    for protocol, splits, metric in (
        ("imbalanced", protocols.imbalanced, "f1"),
        ("small data", protocols.small_data, "accuracy"),
    ):
        for s in splits(seeds):
            known, test = (pd.DataFrame(X).add_prefix("x") for X in (s.X_train, s.X_test))
            parts = known.assign(label=s.y_train), None, test, pd.Series(s.y_test)
            yield Task(protocol, s.name, str(s.seed), *parts, folder, Settings(metric, positive=1))
