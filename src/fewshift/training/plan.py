"""Deciding what to fit: the folds, and the strategy that the default portfolio gives."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from fewshift.drift.results import ShiftDiagnosis
from fewshift.errors import InputError
from fewshift.evaluation.metrics import Metric
from fewshift.findings import counted, listed, quoted
from fewshift.model.decision import DecisionRule
from fewshift.tables.labels import match_labels
from fewshift.threads import one_blas_thread
from fewshift.training.dataset import Dataset, EncodedTable
from fewshift.training.folds import Folds, ScoredRows, assign_folds, rows_to_score
from fewshift.training.outcome import KeptColumns
from fewshift.training.portfolio import (
    Case,
    default_portfolio,
    read_asked,
    suited,
    traits_of,
    with_default,
)
from fewshift.training.recipes import Recipe
from fewshift.training.scaling import compact, numeric, principal
from fewshift.training.shift import read_drift
from fewshift.training.view import Drift, Rows, Training, View, sample_rows

# --- What a user asks of a fit.


@dataclass(frozen=True)
class Settings:
    """The choices of one training. ``positive`` is a label; ``budget`` is in seconds.

    Each of ``recipes`` is a recipe's name, "default", an estimator, a (name, estimator) pair, or
    "module:attribute" for an estimator. None is the default plan.
    """

    metric: str = "balanced_accuracy"
    positive: Any = None
    recipes: Sequence[Any] | None = None
    budget: float | None = None
    seed: int = 0
    n_jobs: int | None = None
    decision: Mapping[str, Any] | None = None
    trust: Sequence[str] = ()
    text_model: str | None = None


# --- Which class is the positive one, which are too small to count, and what to say of them.


# So few rows, and so small a share of a table's labels, are more often a slip than a class.
_STRAY_ROWS, _STRAY_SHARE = 2, 0.02
# Labels that people give to the class that they are not looking for.
_NEGATIVES = {"0", "0.0", "-1", "-1.0", "false", "no", "n", "negative"}


def stray_classes(dataset: Dataset, positive: Any = None) -> NDArray[np.bool_]:
    """Mark the classes of a row or two, beside at least two others. ``positive`` is never one.

    They are learned, but neither scored nor favoured for being rare.
    """
    stray = dataset.class_counts <= _STRAY_ROWS
    for table in dataset.tables:
        counts = np.bincount(table.codes[table.codes >= 0], minlength=len(stray))
        stray &= counts <= _STRAY_SHARE * counts.sum()
    if positive is not None:
        stray[positive_code(positive, dataset.classes)] = False
    return stray & (np.sum(~stray) >= 2)


def resolve_metric(settings: Settings, dataset: Dataset) -> Metric:
    """Return the metric with its positive class: of two the rarer, and of equals the later."""
    if settings.positive is not None:
        return Metric(settings.metric, positive_code(settings.positive, dataset.classes))
    codes = np.flatnonzero(~stray_classes(dataset))[::-1]
    rarest = int(codes[dataset.class_counts[codes].argmin()])
    return Metric(settings.metric, rarest if len(codes) == 2 else None)


def positive_code(positive: Any, classes: Sequence[Any]) -> int:
    code = int(match_labels([positive], classes)[0])
    if code < 0:
        raise InputError(
            f"The positive class {positive!r} is not among the labels: {listed(classes, 10)}."
        )
    return code


def class_notes(dataset: Dataset, settings: Settings, folds: Folds) -> list[str]:
    """Name a surprising positive class, and the classes that cannot be scored as others are."""
    notes, classes = [], np.array(dataset.classes, object)
    positive = resolve_metric(settings, dataset).positive
    chosen = settings.positive is None and positive is not None
    if chosen and str(classes[positive]).lower() in _NEGATIVES:
        notes.append(
            f"The positive class is {quoted(classes[positive])}, since it is the rarer. Recall, "
            "precision, F1 and any decision are about it. To choose, set `positive` (`pos_label`)."
        )
    codes = np.concatenate([table.codes for table in dataset.tables])
    fold, stray = np.r_[folds.source, folds.target], stray_classes(dataset, settings.positive)
    small = np.array([len(np.unique(fold[codes == c])) == 1 for c in range(len(classes))]) & ~stray
    new = ~np.isin(np.arange(len(classes)), dataset.source.codes) & ~small & ~stray
    for marked, what in (
        (stray, "too rare to score, and seldom predicted; if it is a slip, correct the label"),
        (small, "too small to cross-validate, so learned but scored as missed"),
        (new, "learned from the target alone, since the source lacks it"),
    ):
        if marked.any():
            rows = counted(int(dataset.class_counts[marked].sum()), "row")
            which = "Each of the classes" if marked.sum() > 1 else "Class"
            notes.append(f"{which} {listed(classes[marked].tolist(), 100)} ({rows}) is {what}.")
    return notes


# --- Whether recent rows should count for more, and by how much.


# As shares of the rows: for a slow drift, and for a rule that has lately changed.
_HALF_LIVES = (1 / 4, 1 / 16)
# The history is cut into blocks, and each of the last quarter is forecast from all before it.
_BLOCKS, _FORECAST_BLOCKS = 32, 8
# With fewer rows than this a block has about three, and every choice is noise.
_FEWEST_ROWS = 100
# These keep the choice to a few hundredths of a second, since each fold makes it anew.
_MOST_ROWS, _MOST_AXES, _CURVED_FEATURES = 8000, 48, 48
# Ridge penalties, in rows. The curved features must earn their say.
_PENALTY, _CURVED_PENALTY = 30.0, 100.0
# In standard errors: a shorter memory costs rows, so it must win clearly.
_CLEAR_GAIN = 1.64


def recency_weights(table: EncodedTable, half_life: float | None) -> NDArray:
    """Return each row's weight for its age, with a mean of 1. A row without a time is old."""
    if half_life is None:
        return np.ones(len(table))
    weights = 0.5 ** (_ages(table) / half_life)
    return weights / weights[table.taught].mean()


def best_half_life(dataset: Dataset, seed: int) -> float | None:
    """Return the half-life that would have forecast the source's latest labels clearly best.

    Ridge regression on the columns and on random curved features stands in for the recipes.
    """
    source, rows = dataset.source, np.flatnonzero(dataset.source.taught)
    if source.times is None or len(rows) < _FEWEST_ROWS:
        return None
    rows = rows[sample_rows(source.codes[rows], _MOST_ROWS, seed)]
    ages, weights = _ages(source)[rows], source.row_weights[rows]
    codes = np.unique(source.codes[rows], return_inverse=True)[1]
    block, truth = (ages * _BLOCKS).astype(int), np.eye(codes.max() + 1)[codes]
    tested = [b for b in np.unique(block)[:-1] if b < _FORECAST_BLOCKS]
    if not tested:
        return None
    features, penalty = _features(Rows(source.values[rows], codes, weights), dataset.levels, seed)
    blocks, both = np.unique(block), np.hstack([features, truth])
    sums = np.stack([(features.T * weights)[:, block == b] @ both[block == b] for b in blocks])

    def losses(half_life: float) -> NDArray:
        found = []
        for b in tested:
            decay = 0.5 ** ((blocks[blocks > b] - b - 1) / _BLOCKS / half_life)
            gram, moments = np.hsplit(np.tensordot(decay, sums[blocks > b], 1), [len(penalty)])
            answers = features[block == b] @ np.linalg.solve(gram + np.diag(penalty), moments)
            errors = answers.clip(0, 1) - truth[block == b]
            # A new class rate alone is no reason to forget rows: the blend's bias follows it.
            errors -= errors.mean(axis=0)
            found.append(weights[block == b] * (errors**2).sum(axis=1))
        return np.concatenate(found)

    best, least = None, losses(np.inf)
    for half_life in _HALF_LIVES:
        gains = least - (found := losses(half_life))
        if gains.mean() > _CLEAR_GAIN * gains.std() / np.sqrt(len(gains)):
            best, least = half_life, found
    return best


def _ages(table: EncodedTable) -> NDArray:
    """Return, for each row, the share of the rows that are newer. Rows of one moment are alike."""
    assert table.times is not None
    return 1 - rankdata(np.nan_to_num(table.times, nan=-np.inf), "max") / len(table)


def _features(rows: Rows, levels: NDArray, seed: int) -> tuple[NDArray, NDArray]:
    """Return a constant, the scaled columns and curved features of them, with each one's penalty."""
    view = compact(numeric(View.of(Training.alone(rows, levels, seed))), unit_rows=False)
    flat = (principal(view, _MOST_AXES) if len(view.levels) > _MOST_AXES else view).source.values
    rng, spread = np.random.default_rng(seed), np.sqrt(flat.var(axis=0).sum()) or 1.0
    waves = rng.normal(size=(flat.shape[1], _CURVED_FEATURES)) * 2 / spread
    curved = np.cos(flat @ waves + rng.uniform(0, 2 * np.pi, _CURVED_FEATURES))
    penalty = np.repeat([1e-6, _PENALTY, _CURVED_PENALTY], [1, flat.shape[1], _CURVED_FEATURES])
    return np.hstack([np.ones((len(flat), 1)), flat, curved]), penalty


# --- What a fit consists of: the folds, the recipes, the rows to score, and the units of work.


HeldOut = tuple[int, ...]

_MOST_NAMES_IN_A_TITLE = 3


@dataclass(frozen=True)
class Unit:
    """Fits of recipes that share work. Each entry of ``held_out`` lists the folds that a fit lacks."""

    recipes: tuple[str, ...]
    held_out: tuple[HeldOut, ...]

    @property
    def rows(self) -> str:
        folds = ("+".join(str(fold + 1) for fold in folds) or "none" for folds in self.held_out)
        return "on all rows" if self.held_out == ((),) else f"holding out {', '.join(folds)}"

    @property
    def name(self) -> str:
        names, more = self.recipes[:_MOST_NAMES_IN_A_TITLE], self.recipes[_MOST_NAMES_IN_A_TITLE:]
        return f"{', '.join(names)}{f' and {len(more)} more' * bool(more)}, {self.rows}"


@dataclass(frozen=True)
class Strategy:
    """All that is learned from labels before a recipe is fitted.

    ``candidates`` maps the recipes that may enter the blend to their prior shares. A source row's
    weight halves for each ``half_life``, a share of the rows, that is newer.
    """

    diagnosis: ShiftDiagnosis | None
    drift: Drift
    case: Case
    recipes: tuple[Recipe, ...]
    candidates: dict[str, float]
    half_life: float | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Plan:
    """All that a worker needs.

    ``probe`` is a sample of the rows most like production's. ``strategies`` has one for the fit on
    all rows, under ``()``, and for each other fit one that never saw the labels that it holds out.
    With ``nested`` the candidates are also fitted without each pair of folds, so that a fold's blend
    is chosen on answers that never saw that fold.
    """

    dataset: Dataset
    settings: Settings
    folds: Folds
    scored_rows: ScoredRows
    probe: NDArray
    strategies: dict[HeldOut, Strategy]
    nested: bool = False
    deadline: float | None = None

    def without(self, held_out: HeldOut) -> "Plan":
        """Return the plan as the fit without these folds must see it."""
        return replace(self, strategies={(): self.strategies.get(held_out, self.strategy)})

    @property
    def strategy(self) -> Strategy:
        return self.strategies[()]

    @property
    def diagnosis(self) -> ShiftDiagnosis | None:
        return self.strategy.diagnosis

    @property
    def drift(self) -> Drift:
        return self.strategy.drift

    @property
    def case(self) -> Case:
        return self.strategy.case

    @property
    def candidates(self) -> dict[str, float]:
        return self.strategy.candidates

    @property
    def in_time(self) -> bool:
        """Whether the budget lets more work start."""
        return self.deadline is None or time.time() < self.deadline

    @cached_property
    def recency(self) -> NDArray:
        """The weight that each source row gets for its age."""
        return recency_weights(self.dataset.source, self.strategy.half_life)

    @cached_property
    def metric(self) -> Metric:
        return resolve_metric(self.settings, self.dataset)

    @cached_property
    def strays(self) -> NDArray:
        """A mask of the classes that are too rare to score or to favour."""
        return stray_classes(self.dataset, self.settings.positive)

    @property
    def recipes(self) -> tuple[Recipe, ...]:
        """The recipes of every strategy, the baseline first."""
        every = (recipe for strategy in self.strategies.values() for recipe in strategy.recipes)
        return tuple({recipe.name: recipe for recipe in every}.values())

    def is_candidate(self, recipe: str) -> bool:
        """Tell whether any fold's blend may use a recipe."""
        return any(recipe in strategy.candidates for strategy in self.strategies.values())

    @property
    def held_out(self) -> list[HeldOut]:
        """The folds that each fit lacks: none, each one, and if nested each pair."""
        sizes = (0, 1, 2) if self.nested and self.folds.count > 2 else (0, 1)
        return [folds for size in sizes for folds in combinations(range(self.folds.count), size)]

    @property
    def units(self) -> tuple[Unit, ...]:
        """The work, family by family, so that a budget leaves some recipes whole."""
        families: dict[tuple, list[str]] = {}
        for recipe in self.recipes:
            families.setdefault(recipe.family, []).append(recipe.name)
        return tuple(unit for names in families.values() for unit in self._units_of(tuple(names)))

    @property
    def representation_units(self) -> tuple[Unit, ...]:
        """One for each representation that is learned, whatever classifiers follow it."""
        alike: dict[tuple, list[str]] = {}
        for recipe in self.recipes:
            if recipe.represent != "none":
                key = recipe.family, recipe.represent, recipe.most_rows
                alike.setdefault(key, []).append(recipe.name)
        return tuple(
            Unit(
                tuple(names),
                tuple(fit for unit in self._units_of(tuple(names)) for fit in unit.held_out),
            )
            for names in alike.values()
        )

    @property
    def selections(self) -> tuple[KeptColumns, ...]:
        """What each choice of ``keep`` leaves of the ranking."""
        names, order = (
            self.dataset.schema.feature_names,
            np.argsort(-self.drift.scores, kind="stable"),
        )
        found = {}
        for recipe in self.recipes:
            if recipe.keep is not None:
                kept, title = np.isin(order, recipe.features(self.drift)), f"keep {recipe.keep}"
                sides = (tuple(names[i] for i in order[mask]) for mask in (kept, ~kept))
                found[title] = KeptColumns(title, *sides)
        return tuple(found.values())

    def _units_of(self, names: tuple[str, ...]) -> list[Unit]:
        outer, pairs = (tuple(f for f in self.held_out if len(f) == size) for size in (1, 2))
        parts = [((),), outer[0::2], outer[1::2], pairs * any(map(self.is_candidate, names))]
        return [Unit(names, part) for part in parts if part]


# --- Deciding what to fit: the folds, and the strategy that the default portfolio gives.


# The target rows that each fit answers: enough for a mean probability, and more for a decision.
_PROBE_ROWS, _DECISION_PROBE_ROWS = 2000, 20_000
# Without a target nothing reads the probe's answers, and a few rows show that a path works.
_TRIAL_ROWS = 8


def outline(
    dataset: Dataset, diagnosis: ShiftDiagnosis | None, settings: Settings, *, scored: bool = True
) -> Plan:
    """Return the plan before any rehearsal, and start the budget."""
    budget = settings.budget
    if budget is not None and not (isinstance(budget, Real) and float(budget) > 0):
        raise InputError(f"The budget is {budget!r}. Give a number of seconds above 0.")
    deadline = None if budget is None else time.time() + float(budget)
    positive = resolve_metric(settings, dataset).positive
    if rule := DecisionRule.of(settings.decision):
        rule.cost_matrix(dataset.classes, positive)  # refuses a rule that does not suit
    with one_blas_thread():
        drift = read_drift(dataset, diagnosis, settings.trust)
        case = default_portfolio().case(traits_of(dataset, drift, settings.seed))
    plan = draft_plan(dataset, diagnosis, settings, drift, case)
    notes = *dataset.notes, *plan.folds.notes, *class_notes(dataset, settings, plan.folds)
    if positive is not None:  # in a part of the rows another class may be the rarer
        plan = replace(plan, settings=replace(settings, positive=dataset.classes[positive]))
    dataset = replace(dataset, notes=notes)
    return replace(plan, dataset=dataset, nested=scored and plan.nested, deadline=deadline)


def draft_plan(
    dataset: Dataset, diagnosis: ShiftDiagnosis | None, settings: Settings, drift: Drift, case: Case
) -> Plan:
    """Plan the recipes that are asked for, with those of one case of the portfolio as the default."""
    folds, target = assign_folds(dataset, settings.seed), dataset.target
    newest = np.random.default_rng(settings.seed).permutation(dataset.tables[-1].representative)
    most = _DECISION_PROBE_ROWS if settings.decision else _PROBE_ROWS
    recent = dataset.recent is not None and bool(dataset.recent.any())
    return Plan(
        dataset,
        settings,
        folds,
        rows_to_score(dataset, folds, stray_classes(dataset, settings.positive), settings.seed),
        np.sort(newest[: _TRIAL_ROWS if target is None else most]),
        {(): strategy_of(dataset, diagnosis, settings, drift, case)},
        # Only then does the gate compare models on rows that were answered out of fold.
        nested=target is None or bool(target.taught.any()) or recent,
    )


def strategy_of(
    dataset: Dataset, diagnosis: ShiftDiagnosis | None, settings: Settings, drift: Drift, case: Case
) -> Strategy:
    """Return the strategy that one case of the portfolio stands for."""
    asked = read_asked(settings.recipes)
    named, candidates = with_default(asked, case.shares, dataset)
    recipes, skipped = suited(named, asked, dataset)
    return Strategy(diagnosis, drift, case, recipes, candidates, notes=tuple(skipped))


def with_strategies(draft: Plan, strategies: Mapping[HeldOut, Strategy]) -> Plan:
    """Settle each fit's recipes, and with them the ranked columns that it keeps."""
    return replace(draft, strategies={**draft.strategies, **strategies})
