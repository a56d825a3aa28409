"""Each recipe's predictions on each pair of tables, kept on disk so that a rule costs no fit."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from benchmarks import protocols
from numpy.typing import NDArray

from fewshift.evaluation.answers import Answers, Predictions
from fewshift.evaluation.metrics import scorecard
from fewshift.tables.labels import match_labels
from fewshift.tables.names import Roles
from fewshift.threads import one_blas_thread
from fewshift.training.blending import choose
from fewshift.training.dataset import build_dataset
from fewshift.training.fitting import Fits, answers_of, fit_unit
from fewshift.training.plan import Plan, Settings, Unit, outline
from fewshift.training.portfolio import Case, Traits, traits_of
from fewshift.training.shift import measure_shift

SPLITS = {
    "tables": protocols.tables,
    "more tables": protocols.more_tables,
    "shift": protocols.shift,
}


@dataclass
class Task:
    """One source, perhaps a target, and the rows that score a model of them.

    Every fold shares one diagnosis. That would flatter the model's own estimate, which is not read.
    """

    protocol: str
    family: str
    name: str
    source: pd.DataFrame
    target: pd.DataFrame | None
    X_test: pd.DataFrame
    y_test: pd.Series
    folder: Path
    settings: Settings = Settings()  # noqa: RUF009

    def _path(self, part: str) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        return self.folder / f"{self.protocol}-{self.family}-{self.name}-{part}.pickle"

    def stored(self, part: str, compute: Callable[[], Any]) -> Any:
        """Return what ``compute`` gives, from the disk if it has been called before."""
        if not (path := self._path(part)).exists():
            path.write_bytes(pickle.dumps(compute()))
        return pickle.loads(path.read_bytes())

    @cached_property
    def labels(self) -> str:
        return "alone" if self.target is None else str(self.target["label"].notna().sum())

    @cached_property
    def _prepared(self) -> tuple[Plan, Traits, Any]:
        def prepare() -> tuple[Plan, Traits, Any]:
            dataset, diagnosis = build_dataset(self.source, self.target, Roles("label")), None
            if self.target is not None:  # it reads no target label, so both conditions share it
                diagnosis = self.stored("diagnosis", lambda: measure_shift(dataset))
                if len(diagnosis.features) != len(dataset.levels):  # labels bring more columns in
                    diagnosis = measure_shift(dataset)
            plan = outline(dataset, diagnosis, self.settings)
            return (
                plan,
                traits_of(dataset, plan.drift, 0),
                dataset.schema.encode(self.X_test).values,
            )

        return self.stored(f"{self.labels}-plan", prepare)

    @property
    def plan(self) -> Plan:
        return self._prepared[0]

    @property
    def traits(self) -> Traits:
        return self._prepared[1]

    @cached_property
    def _fits(self) -> dict:
        return self.stored(f"{self.labels}-fits", dict)

    @cached_property
    def truth(self) -> NDArray:
        return match_labels(self.y_test, self.plan.dataset.classes)

    def _under(self, case: Case, recipes: Iterable[str] | None = None) -> Plan:
        settings = replace(self.plan.settings, recipes=recipes)
        return replace(self.plan, settings=settings).with_case(case)

    def answers(self, recipes: Iterable[str], *, folds: bool = False) -> NDArray:
        """Return the recipes' answers to the test rows. ``folds`` also fits them without each fold."""
        recipes, plan, fits = list(recipes), self.plan, self._fits
        known = len(fits)
        for key in [(), *((fold,) for fold in range(plan.folds.count * folds))]:
            if names := tuple(recipe for recipe in recipes if (recipe, key) not in fits):
                for fit in fit_unit(self._under(plan.case, names), Unit(names, (key,))):
                    if fit.error:
                        raise RuntimeError(f"{fit.recipe}, {self.family} {self.name}: {fit.error}")
                    test = fit.fitted and answers_of(
                        fit.fitted.path, self._prepared[2], len(plan.dataset.classes)
                    )
                    fits[fit.recipe, key] = replace(fit, fitted=None), test
        if len(fits) > known:
            self._path(f"{self.labels}-fits").write_bytes(pickle.dumps(fits))
        return np.stack([fits[recipe, ()][1] for recipe in recipes])

    def predictions(self, case: Case, without: Iterable[str] = ()) -> Predictions:
        """Answer the test rows by the blend that the product would choose under this case."""
        plan = self._under(case)
        names = [name for name in plan.candidates if name not in without]
        given = self.answers(names, folds=True)
        fits = Fits(plan, (fit for fit, _ in self._fits.values()))
        with one_blas_thread():
            return choose(plan, fits.answers(names)).production.predict(given)

    def scores(self, predictions: Predictions) -> dict[str, float]:
        """Score answers to the test rows.

        A class that training lacked counts as always missed, or in the more tables not at all.
        """
        unseen = pd.factorize(self.y_test.where(self.truth < 0))[0]
        truth = np.where(self.truth < 0, len(self.plan.dataset.classes) + unseen, self.truth)
        chances = np.pad(predictions.probabilities, ((0, 0), (0, unseen.max() + 1)))
        rows = (self.truth >= 0) | (self.protocol != "more tables")
        given = Predictions(predictions.codes, chances).take(rows)
        return scorecard(Answers(truth[rows], given), self.plan.metric.positive)


def with_targets(folder: Path, protocol: str, seed: int, *, labelled: bool) -> list[Task]:
    """Return the tasks of one of ``SPLITS``."""
    tasks = []
    for s in SPLITS[protocol](seed):
        few = s.few_labels(5 * labelled) if protocol == "shift" else s.first_labels(100 * labelled)
        frames = s.X_source.assign(label=s.y_source), s.X_target.assign(label=few)
        name = f"{s.name.replace('>', ' to ')} {s.seed}"
        tasks.append(Task(protocol, s.family, name, *frames, s.X_test, s.y_test, folder))
    return tasks


def without_targets(folder: Path, seeds: Iterable[int]) -> Iterator[Task]:
    """Yield the tasks of the imbalanced and small-data protocols."""
    for protocol, splits, metric in (
        ("imbalanced", protocols.imbalanced, "f1"),
        ("small data", protocols.small_data, "accuracy"),
    ):
        for s in splits(seeds):
            known, test = (pd.DataFrame(X).add_prefix("x") for X in (s.X_train, s.X_test))
            parts = known.assign(label=s.y_train), None, test, pd.Series(s.y_test)
            yield Task(protocol, s.name, str(s.seed), *parts, folder, Settings(metric, positive=1))
