"""The members' paths in the form that answers fastest."""

from collections import defaultdict
from itertools import pairwise

import numpy as np

from fewshift.model import steps
from fewshift.model.steps import Beside, Kernel, Linear, Path, Step
from fewshift.representation import PrototypeEncoder

_ANCHOR_COUNTS = (256, 512)
# Fewer anchors must give the same class to this share of rows, and explain this much of the scores.
_LEAST_AGREEMENT, _LEAST_EXPLAINED = 0.995, 0.93
_RIDGE = 1e-3  # keeps the weights small enough for single precision


def for_serving(paths: list[Path]) -> list[Path]:
    """Join each kernel and the planes that read it into one step, and write maps as plain steps."""
    planes: dict[Kernel, list[Linear]] = defaultdict(list)
    for kernel, plane in (pair for path in paths for pair in pairwise(path)):
        if isinstance(kernel, Kernel) and isinstance(plane, Linear):
            planes[kernel].append(plane)
    swaps: dict[Step, Step] = {
        step: Beside(tuple(sum(map(_plain, part), ()) for part in step.paths))
        for path in paths
        for step in path
        if isinstance(step, Beside)
    }
    for kernel, readers in planes.items():
        weights = np.hstack([plane.weights for plane in readers])
        whole = Linear(weights, np.concatenate([plane.bias for plane in readers]))
        fewer, plane = thinned(kernel, whole, len(readers))
        centres, weights = (
            np.ascontiguousarray(part.T, np.float32) for part in (fewer.anchors, plane.weights)
        )
        swaps[kernel] = steps.KernelSum(centres, kernel.gamma, kernel.pointed, weights, plane.bias)
        columns = np.split(np.arange(len(plane.bias)), len(readers))
        swaps |= dict(zip(readers, map(steps.Columns, columns), strict=True))
    return [tuple(swaps.get(step, step) for step in path) for path in paths]


def thinned(kernel: Kernel, plane: Linear, members: int = 1) -> tuple[Kernel, Linear]:
    """Return a kernel of fewer anchors, and its plane, if they score rows as these do.

    The plane is fitted to the scores of the anchors themselves, and checked on a quarter of them that
    it never saw. Its columns are those of several ``members`` side by side.
    """
    if not (counts := [count for count in _ANCHOR_COUNTS if 3 * count <= len(kernel.anchors)]):
        return kernel, plane
    rows = np.random.default_rng(0).permutation(kernel.anchors)
    scores, held = plane(kernel(rows)).astype(float), len(rows) // 4
    for count in counts:
        fewer = Kernel(rows[-count:], kernel.gamma, kernel.pointed)
        features = np.column_stack([fewer(rows), np.ones(len(rows))])
        gram = features[held:].T @ features[held:] + _RIDGE * np.eye(count + 1)
        table = np.linalg.solve(gram, features[held:].T @ scores[held:])
        ours, theirs = (
            s.reshape(held, members, -1) for s in (features[:held] @ table, scores[:held])
        )
        agreement = np.mean(ours.argmax(axis=2) == theirs.argmax(axis=2))
        unexplained = np.mean((ours - theirs) ** 2) / (theirs.var(axis=0).mean() + 1e-30)
        if agreement >= _LEAST_AGREEMENT and 1 - unexplained >= _LEAST_EXPLAINED:
            return fewer, Linear(table[:-1], table[-1])
    return kernel, plane


def _plain(step: Step) -> Path:
    """Write a map's code, √softmax(−distance / bandwidth), in steps that need no scikit-learn."""
    if not isinstance(encoder := getattr(step, "estimator", None), PrototypeEncoder):
        return (step,)
    axes, units = encoder.projection_, encoder.map_.prototypes_[encoder.units_].astype(float)
    # A row's own length is the same for every unit, so the softmax drops it.
    nearness = Linear(2 * units.T / np.sqrt(axes.shape[1]), -np.square(units).sum(axis=1))
    code = steps.Softmax(1 / encoder.bandwidth_), steps.Root(np.zeros(len(units)))
    return Linear(axes, -encoder.mean_ @ axes), steps.UnitRows(), nearness, *code
