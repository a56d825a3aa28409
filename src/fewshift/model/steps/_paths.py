"""Paths of steps, and following them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fewshift.tables.text import stacked

Matrix = Any  # a dense array with NaN for gaps, or a CSR matrix

# Rows and cells that are walked at once: enough to hide the cost of a call, and few enough to stay
# in the processor's cache.
_MOST_ROWS, _MOST_CELLS = 4096, 250_000


class Step(Protocol):
    def __call__(self, rows: Matrix) -> Matrix: ...


Path = tuple[Step, ...]


def follow(path: Iterable[Step], rows: Matrix) -> Matrix:
    for step in path:
        rows = step(rows)
    return rows


def follow_all(paths: Sequence[Path], rows: Matrix, n_classes: int, dtype: type) -> NDArray:
    """Return probabilities of shape (n_paths, n_rows, n_classes). Shared steps are taken once."""
    answers: NDArray = np.empty((len(paths), rows.shape[0], n_classes), dtype)
    anchors = [len(getattr(step, "anchors", ())) for path in paths for step in path]
    block = int(np.clip(_MOST_CELLS // max([rows.shape[1], *anchors]), 128, _MOST_ROWS))
    for start in range(0, rows.shape[0], block):
        span = slice(start, start + block)
        reached: dict[Path, Matrix] = {(): rows[span].astype(dtype)}
        for index, path in enumerate(paths):
            for depth, step in enumerate(path):
                if path[: depth + 1] not in reached:
                    reached[path[: depth + 1]] = step(reached[path[:depth]])
            answers[index, span] = reached[path]
    return answers


@dataclass(frozen=True, eq=False)
class Beside:
    """The columns of several paths side by side. An empty path passes the rows on."""

    paths: tuple[Path, ...]

    def __call__(self, rows: Matrix) -> NDArray:
        return np.hstack([dense(follow(path, rows)) for path in self.paths], dtype=rows.dtype)


@dataclass(frozen=True, eq=False)
class Sum:
    """The sum of several paths' scores."""

    paths: tuple[Path, ...]

    def __call__(self, rows: Matrix) -> NDArray:
        return np.sum([follow(path, rows) for path in self.paths], axis=0)


def dense(rows: Matrix) -> NDArray:
    return rows.toarray() if sparse.issparse(rows) else rows


def stack(blocks: list[Matrix]) -> Matrix:
    blocks = [block for block in blocks if block.shape[0]] or blocks[:1]
    if len(blocks) == 1:
        return blocks[0]
    return sparse.vstack(blocks, format="csr") if sparse.issparse(blocks[0]) else stacked(blocks)


def squared_distances(rows: NDArray, anchors: NDArray) -> NDArray:
    distances = rows @ anchors.T
    distances *= -2
    distances += np.einsum("ij,ij->i", rows, rows)[:, None]
    distances += np.einsum("ij,ij->i", anchors, anchors)
    return np.maximum(distances, 0, out=distances)
