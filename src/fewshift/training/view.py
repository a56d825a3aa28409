"""What one fit of a recipe is given, its view of both tables on the way, and what it returns."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fewshift.drift.repairs import Repair
from fewshift.evaluation.answers import rare_rows
from fewshift.model.steps import Columns, Matrix, Step, StepPath, stack_rows

T = TypeVar("T")
_ITSELF = object()

_MOST_DENSE_COLUMNS = 2048  # a wider sparse table stays sparse
_UNLABELLED_IN_A_SUBSAMPLE = 1000
# Counts of rows outside the commonest class: of the target's labels, and of the source.
_ROWS_FOR_HALF_THE_SHARE, _FEWEST_ROWS_TO_LEARN, _AMPLE_ROWS = 20, 4, 100


@dataclass(frozen=True)
class Pool:
    """Rows without a label of this job. ``transfer`` codes other classes, with −1 for none."""

    values: Matrix
    transfer: NDArray | None = None


@dataclass(frozen=True)
class Drift:
    """What the recipes take from a shift diagnosis. Masks and ``scores`` run over the features.

    ``repairs`` undo the moves that cannot be real, and ``moved`` masks the other numbers that moved.
    None does if the target is a mere selection of the source's rows, and a ``trusted`` feature is
    never broken, repaired or moved. ``mix`` is the best guess at the target's class shares. With
    ``new_mix`` they changed, and nothing else did that is not repaired or broken. ``separation``
    is the diagnosis's ``overall``, without the broken features.
    """

    broken: NDArray
    moved: NDArray
    trusted: NDArray
    scores: NDArray
    mix: NDArray
    repairs: tuple[Repair, ...] = ()
    features_changed: bool = False
    new_mix: bool = False
    separation: float = 0.0

    @classmethod
    def none(cls, width: int, n_classes: int) -> "Drift":
        """Return the drift of a job with no target."""
        no = np.zeros(width, bool)
        return cls(no, no, no, np.ones(width), np.full(n_classes, 1 / n_classes))


@dataclass(frozen=True)
class FitRows:
    """One table's rows in a fit. A code of −1 marks a row without a label."""

    values: Matrix
    codes: NDArray
    weights: NDArray

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: NDArray) -> "FitRows":
        return FitRows(self.values[rows], self.codes[rows], self.weights[rows])


@dataclass(frozen=True)
class FitInput:
    """The rows that one fit may see. Held-out rows are absent, and so are their labels.

    Class codes run over the classes that these rows have, and so does ``mix``, the best guess at
    their shares in the target. ``target`` has no rows when there is no target. ``levels`` is the
    number of codes of each category feature, and 0 for the others.
    """

    source: FitRows
    target: FitRows
    levels: NDArray
    n_classes: int
    mix: NDArray
    drift: Drift
    pool: Pool | None
    seed: int


@dataclass(frozen=True)
class Fitted:
    """The paths that production's and the source's rows take, and the features that they read."""

    path: StepPath
    source_path: StepPath
    reads: NDArray


@dataclass(frozen=True, eq=False)
class View:
    """The rows after ``source_path`` and ``path``, which is the one that production rows take.

    ``reads`` lists the features that the paths read. ``levels`` and ``trusted`` describe the present
    columns. Once ``scaled``, these are all dense, finite numbers on one scale.
    """

    given: FitInput
    source: FitRows
    target: FitRows
    reads: NDArray
    levels: NDArray
    trusted: NDArray
    path: StepPath = ()
    source_path: StepPath = ()
    scaled: bool = False
    _shared: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, given: FitInput) -> "View":
        """Return the view before any step."""
        every = np.arange(len(given.levels))
        return cls(given, given.source, given.target, every, given.levels, given.drift.trusted)

    @classmethod
    def alone(cls, rows: FitRows, levels: NDArray, seed: int) -> "View":
        """Return the view of one table, with no target."""
        n_classes = int(rows.codes.max()) + 1
        drift, target = Drift.none(len(levels), n_classes), rows.take(np.arange(0))
        return cls.of(FitInput(rows, target, levels, n_classes, drift.mix, drift, None, seed))

    def once(self, compute: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """Return ``compute(self, ...)``, which recipes that reach this view share."""
        key = (compute, *arguments, *options.items())
        if key not in self._shared:
            found = compute(self, *arguments, **options)
            # A view that held itself would keep its tables until the next garbage collection.
            self._shared[key] = _ITSELF if found is self else found
        return cast(T, self if self._shared[key] is _ITSELF else self._shared[key])

    def then(self, step: Step, source_step: Step | None = None) -> "View":
        """Take one more step. If it changes the number of columns, they are all numbers."""
        source_step = source_step or step
        source = single(source_step(self.source.values))
        target = single(step(self.target.values)) if len(self.target) else source[:0]
        width = source.shape[1]
        same = width == len(self.levels)
        return replace(
            self,
            source=replace(self.source, values=source),
            target=replace(self.target, values=target),
            levels=self.levels if same else np.zeros(width, int),
            trusted=self.trusted if same else np.zeros(width, bool),
            path=(*self.path, step),
            source_path=(*self.source_path, source_step),
        )

    def fitted(self, steps: StepPath, source_steps: StepPath | None = None) -> Fitted:
        """Finish the view's paths with a learner's steps."""
        return Fitted(self.path + steps, self.source_path + (source_steps or steps), self.reads)

    @cached_property
    def labelled(self) -> FitRows:
        """The labelled rows of both tables, the source's first."""
        known = self.target.take(np.flatnonzero(self.target.codes >= 0))
        return FitRows(
            stack_rows([self.source.values, known.values]),
            np.concatenate([self.source.codes, known.codes]),
            np.concatenate([self.source.weights, known.weights]),
        )

    def weights(self, target_share: float) -> NDArray:
        """Return ``labelled``'s weights, with up to this share of them on the target's rows.

        Labels are worth as much as their rarer classes, so the share is reached only as those grow.
        """
        weights, n_source = self.labelled.weights.astype(float), len(self.source)
        if count := rare_rows(self.target.codes):
            share = target_share * count / (count + _ROWS_FOR_HALF_THE_SHARE)
            odds = share / (1 - share)
            weights[n_source:] *= max(1, odds * weights[:n_source].sum() / weights[n_source:].sum())
        return weights / weights.mean()


def single(rows: Matrix) -> Matrix:
    """Return the rows in single precision."""
    return rows.astype(np.float32, copy=False)


def is_wide_sparse(values: Matrix) -> bool:
    return sparse.issparse(values) and values.shape[1] > _MOST_DENSE_COLUMNS


def without_few_labels(view: View) -> View:
    """Hide the target's labels if they hold next to no rows of a rare class that the source knows well.

    The target's rows often lie where the source has none, and there one positive would set a
    learner's answer for the whole region. The blend still reads these labels.
    """
    source, target = view.source.codes, view.target.codes
    known = rare_rows(source)
    expected = np.sum(target >= 0) * known / max(len(source), 1)
    if known < _AMPLE_ROWS or max(rare_rows(target), expected) >= _FEWEST_ROWS_TO_LEARN:
        return view
    if not (target >= 0).any() or not np.isin(target[target >= 0], source).all():
        return view
    return replace(view, target=replace(view.target, codes=np.full_like(target, -1)))


def selected(view: View, kept: tuple[int, ...]) -> View:
    """Keep these features."""
    if len(kept) == len(view.reads):
        return view
    columns = np.array(kept)
    return replace(
        view.then(Columns(columns)),
        reads=columns,
        levels=view.levels[columns],
        trusted=view.trusted[columns],
    )


def subsample(view: View, most: int, most_target: int) -> View:
    """Sample each table. The target's labelled rows come first, and few others are kept."""
    seed, codes, source = view.given.seed, view.target.codes, view.source
    known = stratified_rows(codes, most_target, seed, among=codes >= 0)
    room = min(most_target, _UNLABELLED_IN_A_SUBSAMPLE) - len(known) // 2
    unknown = stratified_rows(codes, room, seed, among=codes < 0) if room > 0 else known[:0]
    if len(source) > most:
        source = source.take(stratified_rows(source.codes, most, seed))
        lift = class_lift(view.source.codes, source.codes)
        source = replace(source, weights=source.weights * lift / lift.mean())
    return replace(view, source=source, target=view.target.take(np.concatenate([known, unknown])))


def stratified_rows(codes: NDArray, most: int, seed: int, among: NDArray | None = None) -> NDArray:
    """Return the sorted positions of about ``most`` rows, of all or of those in the mask ``among``.

    Common classes give way, and rare ones are kept whole.
    """
    rows = np.arange(len(codes)) if among is None else np.flatnonzero(among)
    if len(rows) <= most:
        return rows
    codes = codes[rows]
    classes, counts = np.unique(codes, return_counts=True)
    ascending = np.sort(counts)
    room = (most - np.cumsum(ascending) + ascending) / np.arange(len(counts), 0, -1)
    quota = max(1, int(room[np.argmax(room < ascending)]))
    draws, kept = np.random.default_rng(seed).random(len(rows)), np.ones(len(rows), bool)
    for code in classes[counts > quota]:
        members = np.flatnonzero(codes == code)
        kept[members[np.argpartition(draws[members], quota)[quota:]]] = False
    return rows[kept]


def random_rows(rows: NDArray, most: int, rng: np.random.Generator) -> NDArray:
    """Return a simple random sample of at most ``most`` of some positions, sorted."""
    return np.sort(rng.permutation(rows)[:most])


def class_lift(codes: NDArray, sample_codes: NDArray) -> NDArray:
    """Return the weight that gives each row of a stratified sample its class's share back."""
    return (np.bincount(codes) / np.maximum(np.bincount(sample_codes), 1))[sample_codes]


def balanced_weights(codes: NDArray, weights: NDArray | None = None) -> NDArray:
    """Scale row weights to a mean of 1, with the same total for every class that is present."""
    weights = np.ones(len(codes)) if weights is None else weights
    totals = np.bincount(codes, weights)
    return len(codes) * weights / (np.count_nonzero(totals) * totals[codes])
