"""What one fit of a recipe is given, and what it returns."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fewshift.model.steps import Matrix, Path


@dataclass(frozen=True)
class Pool:
    """Rows without a label of this job. ``transfer`` codes other classes, with −1 for none."""

    values: Matrix
    transfer: NDArray | None = None


@dataclass(frozen=True)
class Drift:
    """What the recipes take from a shift diagnosis. Masks and ``scores`` run over the features.

    ``mix`` is the best guess at the target's class shares. A ``broad`` shift is one that a list of
    damaged features does not explain. If the target's rows are ``familiar``, they are other rows
    and not changed ones, and no feature counts as moved. A ``trusted`` one is never broken or moved.
    """

    broken: NDArray
    moved: NDArray
    trusted: NDArray
    scores: NDArray
    mix: NDArray
    features_changed: bool = False
    broad: bool = False
    familiar: bool = False

    @classmethod
    def none(cls, width: int, n_classes: int) -> "Drift":
        no = np.zeros(width, bool)
        return cls(no, no, no, np.ones(width), np.full(n_classes, 1 / n_classes))


@dataclass(frozen=True)
class Rows:
    """One table's rows in a fit. A code of −1 marks a row without a label."""

    values: Matrix
    codes: NDArray
    weights: NDArray

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: NDArray) -> "Rows":
        return Rows(self.values[rows], self.codes[rows], self.weights[rows])


@dataclass(frozen=True)
class Training:
    """The rows that one fit may see. Held-out rows are absent, and so are their labels.

    Class codes run over the classes that these rows have, and so does ``mix``, the best guess at
    their shares in the target. ``target`` has no rows when there is no target. ``levels`` is the
    number of codes of each category feature, and 0 for the others.
    """

    source: Rows
    target: Rows
    levels: NDArray
    n_classes: int
    mix: NDArray
    drift: Drift
    pool: Pool | None
    seed: int

    @classmethod
    def alone(cls, rows: Rows, levels: NDArray, seed: int) -> "Training":
        """Return a training of one table, with no target."""
        n_classes = int(rows.codes.max()) + 1
        drift = Drift.none(len(levels), n_classes)
        return cls(rows, rows.take(np.arange(0)), levels, n_classes, drift.mix, drift, None, seed)


@dataclass(frozen=True)
class Fitted:
    """The path that production rows take, and the source's where a recipe treats it otherwise."""

    path: Path
    source_path: Path | None = None
    reads: NDArray | None = None  # the features that the path reads; None is all of them


def balanced_weights(codes: NDArray, weights: NDArray | None = None) -> NDArray:
    """Scale row weights to a mean of 1, with the same total for every class that is present."""
    weights = np.ones(len(codes)) if weights is None else weights
    totals = np.bincount(codes, weights)
    return len(codes) * weights / (np.count_nonzero(totals) * totals[codes])


def minority_rows(codes: NDArray) -> int:
    """Count the labelled rows outside the commonest class: of two classes, the rarer one's."""
    counts = np.bincount(codes[codes >= 0], minlength=1)
    return int(counts.sum() - counts.max())


def sample_rows(codes: NDArray, most: int, seed: int) -> NDArray:
    """Pick about ``most`` rows, in order. Common classes give way; rare ones are kept whole."""
    if len(codes) <= most:
        return np.arange(len(codes))
    kinds, counts = np.unique(codes, return_counts=True)
    ascending = np.sort(counts)
    room = (most - np.cumsum(ascending) + ascending) / np.arange(len(counts), 0, -1)
    quota = max(1, int(room[np.argmax(room < ascending)]))
    draws, kept = np.random.default_rng(seed).random(len(codes)), np.ones(len(codes), bool)
    for kind in kinds[counts > quota]:
        rows = np.flatnonzero(codes == kind)
        kept[rows[np.argpartition(draws[rows], quota)[quota:]]] = False
    return np.flatnonzero(kept)
