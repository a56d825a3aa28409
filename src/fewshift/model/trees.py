"""The steps of tree ensembles, and the compiled loops that walk them.

LightGBM's trees are walked without LightGBM: its library needs the system's OpenMP, which slim
images lack, and its import slows every start.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from fewshift.compiling import kernel
from fewshift.model.steps import Matrix, dense

# The bits of LightGBM's ``decision_type``.
_CATEGORICAL, _GAPS_LEFT, _GAPS_LEARNED = 1, 2, 8
_BLOCK_ROWS = 256  # walked down a tree together, so that their waits for memory overlap


@dataclass(frozen=True, eq=False)
class Trees:
    """LightGBM's model text, of a binary or a multiclass objective."""

    text: str

    @cached_property
    def _parsed(self) -> tuple[NDArray, "_Nodes", int]:
        return _parse(self.text)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Trees, (self.text,)

    def __call__(self, rows: Matrix) -> NDArray:
        columns, nodes, n_scores = self._parsed
        scores = np.zeros((rows.shape[0], n_scores))
        _add_boosted_leaves(np.ascontiguousarray(dense(rows[:, columns]), float), *nodes, scores)
        if n_scores > 1:
            return special.softmax(scores, axis=1)
        return special.expit(np.hstack([-scores, scores]))


@dataclass(frozen=True, eq=False)
class Forest:
    """The mean of trees' leaf values. Rows must have no gaps.

    A row goes from a node to ``lefts[node]``, or to the node after that if its value of
    ``features[node]`` is above the threshold. A leaf leads to itself.
    """

    roots: NDArray
    features: NDArray
    thresholds: NDArray
    lefts: NDArray
    values: NDArray

    def __call__(self, rows: NDArray) -> NDArray:
        sums = np.zeros((len(rows), self.values.shape[1]))
        nodes = self.roots, self.features, self.thresholds, self.lefts, self.values
        _add_forest_leaves(np.ascontiguousarray(rows, np.float32), *nodes, sums)
        return (sums / len(self.roots)).astype(rows.dtype, copy=False)


class _Nodes(NamedTuple):
    """All trees in flat arrays: first the splits, then the leaves.

    A categorical split sends left the codes whose bits are set in ``words[first:first + n_words]``.
    """

    roots: NDArray
    places: NDArray  # of each split's column, among those that any split reads
    thresholds: NDArray
    gaps_right: NDArray
    children: NDArray
    first: NDArray
    n_words: NDArray
    words: NDArray
    leaves: NDArray


def _parse(text: str) -> tuple[NDArray, _Nodes, int]:
    """Return the columns that are read, the nodes, and the number of trees in a round."""

    def read(key: str, dtype: type = np.int64) -> NDArray:
        return np.array(" ".join(re.findall(f"\n{key}=(.*)", text)).split(), dtype)

    def starts(sizes: NDArray) -> NDArray:
        return np.cumsum(sizes) - sizes

    n_leaves, kinds, thresholds = (
        read("num_leaves"),
        read("decision_type"),
        read("threshold", float),
    )
    first_split, first_leaf = starts(n_leaves - 1), len(kinds) + starts(n_leaves)
    tree = np.repeat(np.arange(len(n_leaves)), n_leaves - 1)
    sides = np.column_stack([read("left_child"), read("right_child")])
    children = np.where(sides < 0, first_leaf[tree, None] + ~sides, first_split[tree, None] + sides)

    # A categorical split's threshold numbers its set within its tree. Each tree's bounds start at 0.
    categorical = kinds & _CATEGORICAL > 0
    sizes = np.diff(read("cat_boundaries"))
    sizes = sizes[sizes > 0]
    sets = starts(read("num_cat"))[tree[categorical]] + thresholds[categorical].astype(int)
    first, count = np.zeros((2, len(kinds)), np.int64)
    first[categorical], count[categorical] = starts(sizes)[sets], sizes[sets]

    # Where training saw no gap, LightGBM reads one as 0.
    gaps_right = np.where(kinds & _GAPS_LEARNED, kinds & _GAPS_LEFT == 0, thresholds < 0)
    columns, places = np.unique(read("split_feature"), return_inverse=True)
    nodes = _Nodes(
        np.where(n_leaves > 1, first_split, first_leaf).astype(np.uint32),
        places.astype(np.uint32),
        thresholds,
        gaps_right,
        children.astype(np.uint32),
        first,
        count,
        read("cat_threshold"),
        read("leaf_value", float),
    )
    return columns, nodes, int(read("num_tree_per_iteration")[0])


@kernel()
def _add_boosted_leaves(
    rows: NDArray,
    roots: NDArray,
    places: NDArray,
    thresholds: NDArray,
    gaps_right: NDArray,
    children: NDArray,
    first: NDArray,
    count: NDArray,
    words: NDArray,
    leaves: NDArray,
    scores: NDArray,
) -> None:
    """Add the leaf that each row reaches in each tree to the score of that tree's class."""
    n_splits = len(places)
    nodes, walking = np.empty(_BLOCK_ROWS, np.uint32), np.empty(_BLOCK_ROWS, np.uint32)
    for start in range(0, len(rows), _BLOCK_ROWS):
        block, totals = rows[start : start + _BLOCK_ROWS], scores[start : start + _BLOCK_ROWS]
        for tree, root in enumerate(roots):
            for i in range(len(block)):
                nodes[i], walking[i] = root, i
            n_walking = np.uint32(len(block) if root < n_splits else 0)
            while n_walking:
                kept = np.uint32(0)
                for place in range(n_walking):
                    row = walking[place]
                    node = nodes[row]
                    x = block[row, places[node]]
                    right = (x > thresholds[node]) | (np.isnan(x) & gaps_right[node])
                    if count[node]:
                        known = -1 < x < 32 * count[node]
                        code = int(x) if known else 0
                        right = not (known and words[first[node] + code // 32] >> code % 32 & 1)
                    node = children[node, np.uint32(right)]
                    nodes[row], walking[kept] = node, row
                    kept += np.uint32(node < n_splits)
                n_walking = kept
            score = tree % scores.shape[1]
            for i in range(len(block)):
                totals[i, score] += leaves[nodes[i] - n_splits]


@kernel()
def _add_forest_leaves(
    rows: NDArray,
    roots: NDArray,
    features: NDArray,
    thresholds: NDArray,
    lefts: NDArray,
    values: NDArray,
    sums: NDArray,
) -> None:
    """Add the values of the leaves that each row reaches."""
    nodes, walking = np.empty(_BLOCK_ROWS, np.uint32), np.empty(_BLOCK_ROWS, np.uint32)
    for start in range(0, len(rows), _BLOCK_ROWS):
        block, totals = rows[start : start + _BLOCK_ROWS], sums[start : start + _BLOCK_ROWS]
        for root in roots:
            for i in range(len(block)):
                nodes[i], walking[i] = root, i
            count = np.uint32(len(block))
            while count:
                left = np.uint32(0)
                for place in range(count):
                    row = walking[place]
                    node = nodes[row]
                    step = np.uint32(lefts[node] + (block[row, features[node]] > thresholds[node]))
                    step = np.uint32(lefts[step] + (block[row, features[step]] > thresholds[step]))
                    nodes[row], walking[left] = step, row
                    left += np.uint32(lefts[step] != step)
                count = left
            for code in range(values.shape[1]):
                for i in range(len(block)):
                    totals[i, code] += values[nodes[i], code]
