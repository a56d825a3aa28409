"""What a training will fit: the folds, the recipes, the rows to score, and the units of work."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from numbers import Real
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewshift.drift.diagnosis import ShiftDiagnosis
from fewshift.drift.repairs import repair_findings
from fewshift.errors import InputError
from fewshift.evaluation.metrics import Metric
from fewshift.findings import Finding, counted, listed, quoted
from fewshift.model.decision import DecisionRule
from fewshift.tables.labels import match_labels
from fewshift.threads import one_blas_thread
from fewshift.training.dataset import Dataset
from fewshift.training.folds import Folds, ScoredRows, assign_folds, rows_to_score
from fewshift.training.outcome import KeptColumns
from fewshift.training.portfolio import (
    CLUSTERS,
    LABELLED_CLUSTERS,
    Case,
    case_of,
    suited,
    with_default,
)
from fewshift.training.recipes import Recipe, read_asked
from fewshift.training.shift import read_drift
from fewshift.training.view import Drift, random_rows

HeldOutFolds = tuple[int, ...]

# The target rows that each fit answers: enough for a mean probability, and more for a decision.
_PROBE_ROWS, _DECISION_PROBE_ROWS = 1000, 20_000
# Without a target nothing reads the probe's answers, and a few rows show that a path works.
_TRIAL_ROWS = 8
# So few rows, and so small a share of a table's labels, are more often a slip than a class.
_NEGLIGIBLE_ROWS, _NEGLIGIBLE_SHARE = 2, 0.02
# Labels that people give to the class that they are not looking for.
_NEGATIVES = {"0", "0.0", "-1", "-1.0", "false", "no", "n", "negative"}
_CLASS_NOTES = {
    "negligible_class": (
        "too rare to score, and seldom predicted; if it is a slip, correct the label"
    ),
    "small_class": "too small to cross-validate, so learned but scored as missed",
    "new_class": "learned from the target alone, since the source lacks it",
}
_MOST_NAMES_IN_A_TITLE = 3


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


@dataclass(frozen=True)
class Unit:
    """Fits of recipes that share work. Each entry of ``held_out`` lists the folds that a fit lacks."""

    recipes: tuple[str, ...]
    held_out: tuple[HeldOutFolds, ...]

    @property
    def rows(self) -> str:
        """Its held-out folds, in words."""
        folds = ("+".join(str(fold + 1) for fold in folds) or "none" for folds in self.held_out)
        return "on all rows" if self.held_out == ((),) else f"holding out {', '.join(folds)}"

    @property
    def name(self) -> str:
        names, more = self.recipes[:_MOST_NAMES_IN_A_TITLE], self.recipes[_MOST_NAMES_IN_A_TITLE:]
        return f"{', '.join(names)}{f' and {len(more)} more' * bool(more)}, {self.rows}"


@dataclass(frozen=True)
class Plan:
    """All that a worker needs.

    ``recipes`` start with the baselines, and ``candidates`` maps those that may enter the blend to
    their prior shares. ``probe`` is a sample of the rows most like production's. With ``nested`` the
    candidates are also fitted without each pair of folds, so that a fold's blend is chosen on answers
    that never saw that fold. A source row's weight halves for each ``half_life``, a share of the
    rows, that is newer.
    """

    dataset: Dataset
    settings: Settings
    diagnosis: ShiftDiagnosis | None
    drift: Drift
    case: Case
    recipes: tuple[Recipe, ...]
    candidates: dict[str, float]
    folds: Folds
    scored_rows: ScoredRows
    probe: NDArray
    nested: bool
    deadline: float | None
    half_life: float | None = None
    notes: tuple[Finding, ...] = ()

    @property
    def in_time(self) -> bool:
        """Whether the budget lets more work start."""
        return self.deadline is None or time.time() < self.deadline

    @cached_property
    def recency(self) -> NDArray:
        """The weight that each source row gets for its age, with a mean of 1."""
        source, half_life = self.dataset.source, self.half_life
        if half_life is None:
            return np.ones(len(source))
        weights = 0.5 ** (source.ages / half_life)
        return weights / weights[source.trainable].mean()

    @cached_property
    def metric(self) -> Metric:
        return resolve_metric(self.settings, self.dataset)

    @cached_property
    def negligible(self) -> NDArray:
        """A mask of the classes that are too rare to score or to favour."""
        return _negligible_classes(self.dataset, self.settings.positive)

    @property
    def fits_threshold(self) -> bool:
        """Whether decisions need a threshold that is fitted to labelled rows."""
        return self.metric.name == "f1" or bool(self.settings.decision)

    def is_blended(self, recipe: str) -> bool:
        """Tell whether anything is fitted to a recipe's answers: a blend, or its own threshold."""
        return recipe in self.candidates or self.fits_threshold

    @property
    def held_out(self) -> list[HeldOutFolds]:
        """The folds that each fit lacks: none, each one, and if nested each pair."""
        sizes = (0, 1, 2) if self.nested and self.folds.count > 2 else (0, 1)
        return [folds for size in sizes for folds in combinations(range(self.folds.count), size)]

    @property
    def units(self) -> list[Unit]:
        """The work, family by family, so that a budget leaves some recipes whole."""
        whole, outer, pairs = (tuple(f for f in self.held_out if len(f) == n) for n in range(3))
        units = []
        for names in _grouped(self.recipes, "family"):
            parts = (
                whole,
                outer[0::2],
                outer[1::2],
                pairs * any(map(self.is_blended, names)),
            )
            units += [Unit(names, part) for part in parts if part]
        return units

    @property
    def representation_units(self) -> list[Unit]:
        """One for each representation that is learned, whatever classifiers follow it."""
        learned = (recipe for recipe in self.recipes if recipe.represent != "none")
        groups = _grouped(learned, "family", "represent", "most_rows")
        return [Unit(names, tuple(self.held_out)) for names in groups]

    @property
    def selections(self) -> tuple[KeptColumns, ...]:
        """What each choice of ``keep`` leaves of the ranking."""
        names, found = self.dataset.schema.feature_names, {}
        order = np.argsort(-self.drift.scores, kind="stable")
        for recipe in self.recipes:
            if recipe.keep is not None:
                kept, title = np.isin(order, recipe.features(self.drift)), f"keep {recipe.keep}"
                sides = (tuple(names[i] for i in order[mask]) for mask in (kept, ~kept))
                found[title] = KeptColumns(title, *sides)
        return tuple(found.values())


def outline(dataset: Dataset, diagnosis: ShiftDiagnosis | None, settings: Settings) -> Plan:
    """Return the plan, with all of the source's rows weighing alike. Its budget starts now."""
    budget = settings.budget
    if budget is not None and not (isinstance(budget, Real) and float(budget) > 0):
        raise InputError(f"The budget is {budget!r}. Give a number of seconds above 0.")
    deadline = None if budget is None else time.time() + float(budget)
    positive = resolve_metric(settings, dataset).positive
    if rule := DecisionRule.of(settings.decision):
        rule.cost_matrix(dataset.classes, positive)  # refuses a rule that does not suit
    with one_blas_thread():
        drift = read_drift(dataset, diagnosis, settings.trust)
        case = case_of(dataset, drift, settings.seed)
    folds, target, seed = assign_folds(dataset, settings.seed), dataset.target, settings.seed
    scored = rows_to_score(dataset, folds, _negligible_classes(dataset, settings.positive), seed)
    most = _DECISION_PROBE_ROWS if settings.decision else _PROBE_ROWS
    most = _TRIAL_ROWS if target is None else most
    probe = random_rows(dataset.tables[-1].representative, most, np.random.default_rng(seed))
    asked = read_asked(settings.recipes)
    named, candidates = with_default(asked, case.shares, dataset)
    recipes, skipped = suited(named, asked, dataset)
    recent = dataset.recent is not None and bool(dataset.recent.any())
    # Only then does the gate compare models on rows that were answered out of fold.
    nested = target is None or bool(target.trainable.any()) or recent
    plan = Plan(
        dataset, settings, diagnosis, drift, case, recipes, candidates, folds, scored, probe,
        nested, deadline,
    )  # fmt: skip
    notes = *folds.notes, *_class_notes(plan), *skipped, *_adaptation_notes(plan)
    if positive is not None:  # in a part of the rows another class may be the rarer
        settings = replace(settings, positive=dataset.classes[positive])
    return replace(plan, settings=settings, notes=notes)


def _grouped(recipes: Iterable[Recipe], *attributes: str) -> list[tuple[str, ...]]:
    """Return the names of each set of recipes that agree in some attributes."""
    groups = defaultdict(list)
    for recipe in recipes:
        groups[attrgetter(*attributes)(recipe)].append(recipe.name)
    return [tuple(names) for names in groups.values()]


def _negligible_classes(dataset: Dataset, positive: Any = None) -> NDArray:
    """Mark the classes of a row or two, beside at least two others. ``positive`` is never one.

    They are learned, but neither scored nor favoured for being rare.
    """
    tiny = dataset.class_counts <= _NEGLIGIBLE_ROWS
    for table in dataset.tables:
        counts = np.bincount(table.codes[table.codes >= 0], minlength=len(tiny))
        tiny &= counts <= _NEGLIGIBLE_SHARE * counts.sum()
    if positive is not None:
        tiny[positive_code(positive, dataset.classes)] = False
    return tiny & (np.sum(~tiny) >= 2)


def resolve_metric(settings: Settings, dataset: Dataset) -> Metric:
    """Return the metric with its positive class: of two the rarer, and of equals the later."""
    if settings.positive is not None:
        return Metric.of_job(settings.metric, positive_code(settings.positive, dataset.classes))
    codes = np.flatnonzero(~_negligible_classes(dataset))[::-1]
    rarest = int(codes[dataset.class_counts[codes].argmin()])
    return Metric.of_job(settings.metric, rarest if len(codes) == 2 else None)


def positive_code(positive: Any, classes: Sequence[Any]) -> int:
    """Return the code of the positive class. Raises InputError if no class has that label."""
    code = int(match_labels([positive], classes)[0])
    if code < 0:
        raise InputError(
            f"The positive class {positive!r} is not among the labels: {listed(classes, 10)}."
        )
    return code


def _class_notes(plan: Plan) -> Iterator[Finding]:
    """Name a surprising positive class, and the classes that cannot be scored as others are."""
    dataset, positive = plan.dataset, plan.metric.positive
    classes = np.array(dataset.classes, object)
    chosen = plan.settings.positive is None and positive is not None
    if chosen and str(classes[positive]).lower() in _NEGATIVES:
        yield Finding(
            "surprising_positive",
            f"The positive class is {quoted(classes[positive])}, since it is the rarer. Recall, "
            "precision, F1 and any decision are about it.",
            advice="To choose, set `positive` (`pos_label`).",
        )
    codes = np.concatenate([table.codes for table in dataset.tables])
    fold, tiny = np.r_[plan.folds.source, plan.folds.target], plan.negligible
    small = np.array([len(np.unique(fold[codes == c])) == 1 for c in range(len(classes))]) & ~tiny
    new = ~np.isin(np.arange(len(classes)), dataset.source.codes) & ~small & ~tiny
    for code, marked in (("negligible_class", tiny), ("small_class", small), ("new_class", new)):
        if marked.any():
            rows, names = int(dataset.class_counts[marked].sum()), classes[marked].tolist()
            which = "Each of the classes" if len(names) > 1 else "Class"
            text = f"{which} {listed(names, 100)} ({counted(rows, 'row')}) is {_CLASS_NOTES[code]}."
            yield Finding(code, text, rows=rows)


def _adaptation_notes(plan: Plan) -> Iterator[Finding]:
    """Say what the target changes in the model, and on what evidence."""
    drift, names = plan.drift, plan.dataset.schema.feature_names
    members = [recipe for recipe in plan.recipes if plan.candidates.get(recipe.name)]
    adapting = {recipe.adapt for recipe in members if not recipe.learner.reads_text} - {"none"}
    if adapting:
        yield from repair_findings(drift.repairs, names)
    moved = tuple(names[feature] for feature in np.flatnonzero(drift.moved))
    if moved and adapting == {"units"}:
        text = f"Left as it is, since it could be real: the move of {listed(moved)}."
        yield Finding("move_kept", text, columns=moved)
    if plan.case in (CLUSTERS, LABELLED_CLUSTERS) and "self-training" in adapting:
        text = (
            "Many like measurements shifted together, as those of sensors and images do, so the "
            "model also learned from the target's unlabelled rows."
        )
        yield Finding("self_trained", text)
    if drift.new_mix:
        text = "The probabilities follow the target's class mix, since it explains how the rows differ."
        yield Finding("mix_followed", text)
