"""Deciding what to fit: the folds, the recipes, the rows to score, and the units of work."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewshift.columns import counted, listed, match_labels
from fewshift.errors import InputError
from fewshift.metrics import Metric
from fewshift.representation import one_blas_thread
from fewshift.selection._dataset import Dataset
from fewshift.selection._drift import Drift, read_drift
from fewshift.selection._folds import Folds, assign_folds
from fewshift.selection._recipes import BASELINE, is_costly, planned_recipes
from fewshift.selection._training import Recipe
from fewshift.shift import ShiftDiagnosis, diagnose_shift

HeldOut = tuple[int, ...]

_MOST_SOURCE_ROWS_SCORED = 20_000
_MOST_EVIDENCE_ROWS = 100_000
_MOST_CLASS_NOTES = 3


@dataclass(frozen=True)
class Settings:
    """``positive`` is a label; ``budget`` is in seconds.

    Each of ``recipes`` is a recipe's name, "default", an estimator, a (name, estimator) pair, or
    "module:attribute" for an estimator. None is the default plan.
    """

    metric: str = "balanced_accuracy"
    positive: Any = None
    recipes: Sequence[Any] | None = None
    budget: float | None = None
    seed: int = 0
    n_jobs: int | None = None


class Kind(IntEnum):
    SOURCE = 0  # a source row, through the source's path
    TARGET = 1  # a labelled target row
    RECENT = 2  # a recent source row, through the path that production rows take


@dataclass(frozen=True)
class Panel:
    """The labelled rows that are predicted out of fold. ``rows`` are positions in their table."""

    kind: NDArray
    rows: NDArray
    fold: NDArray
    truth: NDArray
    weights: NDArray
    groups: NDArray

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: NDArray) -> "Panel":
        return Panel(*(getattr(self, field.name)[rows] for field in fields(self)))


@dataclass(frozen=True)
class Unit:
    """Fits of one family of recipes. Each entry of ``held_out`` lists the folds that a fit lacks."""

    name: str
    recipes: tuple[str, ...]
    held_out: tuple[HeldOut, ...]


@dataclass(frozen=True)
class Plan:
    """All that a worker needs. ``units`` are in the order in which they are best started.

    ``candidates`` may enter the blend. With ``nested``, they are also fitted without each pair of
    folds, so that a fold's blend is chosen on predictions that never saw that fold.
    """

    dataset: Dataset
    diagnosis: ShiftDiagnosis | None
    settings: Settings
    metric: Metric
    folds: Folds
    panel: Panel
    recipes: tuple[Recipe, ...]
    candidates: tuple[str, ...]
    nested: bool
    drift: Drift
    units: tuple[Unit, ...]
    deadline: float | None
    notes: tuple[str, ...]


def measure_shift(dataset: Dataset, seed: int = 0) -> ShiftDiagnosis | None:
    """Compare the tables. The plan reads the result, so the gate's evidence is kept out of it."""
    if dataset.target is None:
        return None
    codes = dataset.source.codes
    # Unless that would leave too few labels to tell a new class mix from new features.
    if dataset.recent is not None and np.mean(dataset.recent[codes >= 0]) <= 0.75:
        codes = np.where(dataset.recent, -1, codes)
    with one_blas_thread():
        return diagnose_shift(
            dataset.source.values,
            dataset.target.values,
            dataset.schema.feature_names,
            columns=dataset.schema.feature_columns,
            source_labels=codes,
            seed=seed,
        )


def make_plan(dataset: Dataset, diagnosis: ShiftDiagnosis | None, settings: Settings) -> Plan:
    """The budget starts here."""
    budget = settings.budget
    if budget is not None and not (isinstance(budget, Real) and float(budget) > 0):
        raise InputError(f"The budget is {budget!r}. Give a number of seconds above 0.")
    deadline = None if budget is None else time.time() + float(budget)
    metric = resolve_metric(settings, dataset)
    drift = read_drift(dataset, diagnosis)
    recipes, candidates = planned_recipes(dataset, drift, settings.recipes)
    folds = assign_folds(dataset, 3 if is_costly(dataset) else 4, settings.seed)
    panel = _panel(dataset, folds, settings.seed)
    nested = folds.count > 2 and (dataset.target is None or bool(np.any(panel.kind != Kind.SOURCE)))
    return Plan(
        dataset=dataset,
        diagnosis=diagnosis,
        settings=settings,
        metric=metric,
        folds=folds,
        panel=panel,
        recipes=recipes,
        candidates=candidates,
        nested=nested,
        drift=drift,
        units=_units(recipes, candidates, folds.count, nested),
        deadline=deadline,
        notes=(*folds.notes, *_class_notes(dataset, folds)),
    )


def resolve_metric(settings: Settings, dataset: Dataset) -> Metric:
    """Of two classes the rarer is positive, and of equals the later."""
    if settings.positive is None:
        counts = dataset.class_counts
        return Metric(settings.metric, int(counts[1] <= counts[0]) if len(counts) == 2 else None)
    return Metric(settings.metric, positive_code(settings.positive, dataset.classes))


def positive_code(positive: Any, classes: Sequence[Any]) -> int:
    code = int(match_labels([positive], classes)[0])
    if code < 0:
        raise InputError(
            f"The positive class {positive!r} is not among the labels: {listed(classes, 10)}."
        )
    return code


def _panel(dataset: Dataset, folds: Folds, seed: int) -> Panel:
    """A sample on large data. It is drawn without a look at the labels, so it needs no weights."""
    source, target = dataset.source, dataset.target
    rng = np.random.default_rng(seed)
    recent = np.zeros(len(source), bool) if dataset.recent is None else dataset.recent

    def some(wanted: NDArray, most: int, first: NDArray | None = None) -> NDArray:
        rows = np.flatnonzero(wanted)
        order = rng.random(len(rows)) - (0 if first is None else first[rows])
        return np.sort(rows[np.argsort(order)[:most]])

    labelled = source.codes >= 0
    # A rare class needs more rows in all before it has enough of its own.
    rarest = np.bincount(source.codes[labelled])
    share = rarest[rarest > 0].min() / rarest.sum()
    most = int(np.clip(200 / share, _MOST_SOURCE_ROWS_SCORED, _MOST_EVIDENCE_ROWS))
    first = recent if target is None else None
    parts = [(Kind.SOURCE, source, folds.source, some(labelled, most, first))]
    if target is not None:
        parts += [
            (Kind.TARGET, target, folds.target, some(target.codes >= 0, _MOST_EVIDENCE_ROWS)),
            (Kind.RECENT, source, folds.source, some(labelled & recent, _MOST_EVIDENCE_ROWS)),
        ]
    columns = []
    for kind, table, fold, rows in parts:
        given = dataset.weights if kind == Kind.TARGET else None
        weights = np.ones(len(rows)) if given is None else given[rows]
        groups = np.full(len(rows), -1) if table.groups is None else table.groups[rows]
        alone = -1 - rows
        groups = np.where(groups < 0, alone, groups)
        columns.append(
            (np.full(len(rows), kind), rows, fold[rows], table.codes[rows], weights, groups)
        )
    return Panel(*(np.concatenate(column) for column in zip(*columns, strict=True)))


def _units(
    recipes: tuple[Recipe, ...], candidates: tuple[str, ...], n_folds: int, nested: bool
) -> tuple[Unit, ...]:
    """Family by family, so that a budget leaves some recipes whole instead of all in part."""
    outer: list[HeldOut] = [(), *((fold,) for fold in range(n_folds))]
    inner: list[HeldOut] = list(combinations(range(n_folds), 2)) if nested else []
    units = []
    for family in dict.fromkeys(recipe.family for recipe in recipes):
        names = tuple(recipe.name for recipe in recipes if recipe.family == family)
        parts = [outer[:1], outer[1::2], outer[2::2]]
        if any(name in candidates for name in names):
            parts += [inner[0::2], inner[1::2]] if BASELINE in names else [inner]
        parts = [part for part in parts if part]
        units += [
            Unit(f"{family} {number} of {len(parts)}", names, tuple(part))
            for number, part in enumerate(parts, 1)
        ]
    return tuple(units)


def _class_notes(dataset: Dataset, folds: Folds) -> list[str]:
    codes = np.concatenate([table.codes for table in dataset.tables])
    fold = np.concatenate([folds.source, folds.target])
    notes, small = [], []
    for code, label in enumerate(dataset.classes):
        rows = fold[codes == code]
        if len(np.unique(rows)) == 1:
            small.append((label, len(rows)))
        elif not np.any(dataset.source.codes == code):
            notes.append(f"Class {label!r} is learned from the target alone: the source lacks it.")
    notes += [
        f"Class {label!r} is too small to cross-validate: {counted(size, 'row')}, in one fold. The "
        "model learns it, and the scores count it as missed."
        for label, size in small[:_MOST_CLASS_NOTES]
    ]
    if others := [label for label, _ in small[_MOST_CLASS_NOTES:]]:
        notes.append(f"The same goes for {listed(others, 100)}.")
    return notes
