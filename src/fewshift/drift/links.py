"""Finding the features that no longer go with the other features, or with the class.

Shuffled or mirrored values can keep their distribution. What gives them away is that the rest of
the row predicted them in the source, and does not in the target.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.special import ndtri

_FALSE_ALARMS = 0.005  # for a whole table; half the other tests', since a lost tie drops a column
# A weaker correlation is no tie. A shuffle keeps none of it, and a new population more than this.
_WEAKEST_LINK, _KEPT_SHARE = 0.3, 0.35
_RIDGE = 2.0  # strong, so that a prediction leans on many columns and outlasts one broken one
_ROUNDS, _MOST_WITNESSES = 8, 1000  # these bound the time on a wide table


@dataclass(frozen=True)
class Links:
    """Each feature's rank correlation with its prediction in both tables, and whether it is lost.

    Two features that went only with each other, and no longer do, are not ``lost``: either could be
    the faulty one. ``estranged`` maps each to the other.
    """

    source: NDArray[np.float64]
    target: NDArray[np.float64]
    lost: NDArray[np.bool_]
    estranged: dict[int, int] = field(default_factory=dict)


def unit_columns(values: NDArray, weights: NDArray) -> NDArray[np.float32]:
    """Rows scaled and columns standardised so that ZᵀZ is the weighted correlation matrix."""
    scale = np.sqrt(weights / weights.sum()).astype(np.float32)[:, None]
    values = values * scale
    values -= scale * (scale.T @ values)
    size = np.sqrt(np.einsum("ij,ij->j", values, values))
    return values / np.where(size > 1e-5, size, np.inf).astype(np.float32)


def feature_links(source: NDArray, weights: NDArray, target: NDArray, suspect: NDArray) -> Links:
    """Predict every feature from the others, and compare how well that works in the two tables.

    The tables are ``unit_columns`` of ranks. A broken feature spoils the prediction of its
    neighbours too, so the worst are set aside first and the rest are judged again without them. Of
    two that lose only each other, a ``suspect`` one takes the blame.
    """
    d = source.shape[1]
    usable = source.any(axis=0) & target.any(axis=0)
    before, after, lost = np.zeros(d), np.zeros(d), np.zeros(d, bool)
    failed = lost.copy()
    for _ in range(_ROUNDS):
        active = np.flatnonzero(usable & ~lost)
        if len(active) < 2:
            before[active] = after[active] = 0
            break
        ours, theirs = source[:, active], target[:, active]
        our_guess, their_guess = _predictions(ours, weights, theirs)
        before[active], after[active], failing = _judge(ours, our_guess, theirs, their_guess)
        if not failing.any():
            break
        candidates = active[failing]
        failed[candidates] = True
        blame = before[candidates] - after[candidates] + 0.2 * suspect[candidates]
        candidates = candidates[np.argsort(-blame)]
        proven = _witnessed(source, target, candidates, active[~failing])
        lost[candidates[proven]] = True
        lost[_unrelated(source, target, np.r_[candidates[proven], candidates[~proven]])] = True
    estranged = _estranged(source, lost, failed & ~lost & (before < _WEAKEST_LINK), suspect)
    lost[list(estranged)] = False
    return Links(before, after, lost, estranged)


def class_links(
    source: NDArray, classes: NDArray, weights: NDArray, target: NDArray, target_classes: NDArray
) -> Links:
    """The same comparison on ranks, with a feature's mean in the row's class as its prediction.

    ``weights`` give the source the class mix of the labelled target rows.
    """
    members = (classes == np.arange(classes.max() + 1)[:, None]).astype(source.dtype)
    sums, counts = members @ source, members.sum(axis=1)
    our_guess = (sums[classes] - source) / np.maximum(counts[classes] - 1, 1)[:, None]
    their_guess = (sums / np.maximum(counts, 1)[:, None])[target_classes]
    even = np.ones(len(target))
    return Links(
        *_judge(
            unit_columns(source, weights), unit_columns(our_guess, weights),
            unit_columns(target, even), unit_columns(their_guess, even),
        )
    )  # fmt: skip


def ridge_inverse(gram: NDArray, ridge: float) -> NDArray:
    """(G + λI)⁻¹ in G's precision, overwriting G."""
    gram[np.diag_indices_from(gram)] += ridge
    return linalg.inv(gram, overwrite_a=True, check_finite=False, assume_a="pos")


def _predictions(source: NDArray, weights: NDArray, target: NDArray) -> tuple[NDArray, NDArray]:
    """Ridge predictions of each column from all others; a source row is left out of its own fit.

    With P = (ZᵀZ + λI)⁻¹, the residuals of all d regressions are ZP / diag(P), and Sherman and
    Morrison's formula takes a row out of P.
    """
    n, d = source.shape
    ridge = _RIDGE * (1 + d / n)
    if d <= n:
        precision = ridge_inverse(source.T @ source, ridge)
        ours, theirs, diagonal = source @ precision, target @ precision, precision.diagonal()
    else:
        ours = ridge_inverse(source @ source.T, ridge) @ source
        theirs = (target - target @ source.T @ ours) / ridge
        diagonal = (1 - np.einsum("ij,ij->j", source, ours)) / ridge
    # A row's part in the mean must go too, or the other rows of a wide table give it away.
    leverage = np.einsum("ij,ij->i", source, ours) + (weights / weights.sum()).astype(source.dtype)
    slack = np.maximum(1 - leverage, 1e-6)[:, None]
    return source - ours / (slack * diagonal + ours**2), target - theirs / diagonal


def _judge(
    source: NDArray, our_guess: NDArray, target: NDArray, their_guess: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    before, our_variance = _correlation(source, our_guess)
    after, their_variance = _correlation(target, their_guess)
    linked = (before >= _WEAKEST_LINK) & their_guess.any(axis=0)
    if not linked.any():
        return before, after, linked
    drop = np.arctanh(before.clip(-0.99, 0.99)) - np.arctanh(after.clip(-0.99, 0.99))
    # Source rows help to predict each other, which up to doubles the variance of a weak link.
    error = np.sqrt((1 + (1 - before**2) ** 2) * our_variance + their_variance)
    sure = drop > -ndtri(_FALSE_ALARMS / len(before)) * error
    return before, after, linked & sure & (after < _KEPT_SHARE * before)


def _correlation(values: NDArray, guess: NDArray) -> tuple[NDArray, NDArray]:
    """Correlations of matching centred columns, and the variance of their Fisher transforms.

    A rare indicator's correlation rests on its few marked rows, so the variance counts the rows
    that carry it.
    """
    squares = values**2
    size = squares.sum(axis=0, dtype=float)
    spread = np.sqrt(size * np.einsum("ij,ij->j", guess, guess))
    correlation = np.einsum("ij,ij->j", values, guess) / np.where(spread > 1e-6, spread, np.inf)
    carrying = size**2 / np.maximum(np.einsum("ij,ij->j", squares, squares), 1e-30)
    return correlation, 1.1 / np.maximum(np.minimum(1.8 * carrying, len(values)) - 3, 1e-3)


def _witnessed(source: NDArray, target: NDArray, candidates: NDArray, sound: NDArray) -> NDArray:
    """Which candidates lost their ties to several sound features, so need no second look."""
    sound = sound[:: len(sound) // _MOST_WITNESSES + 1]
    before = source[:, candidates].T @ source[:, sound]
    after = target[:, candidates].T @ target[:, sound]
    before *= np.abs(before) >= max(_WEAKEST_LINK, 4 / np.sqrt(len(source)))
    kept, whole = (before * after).sum(axis=1), (before**2).sum(axis=1)
    return (np.count_nonzero(before, axis=1) >= 3) & (kept < _KEPT_SHARE * whole)


def _unrelated(source: NDArray, target: NDArray, candidates: NDArray) -> NDArray:
    """The candidates whose failure is not explained by a lost tie to one taken before them."""
    ours, theirs = source[:, candidates], target[:, candidates]
    taken, free = np.zeros(len(candidates), bool), np.ones(len(candidates), bool)
    while free.any():
        first = free.argmax()
        taken[first], free[first] = True, False
        free &= np.abs(ours[:, first] @ ours - theirs[:, first] @ theirs) < _WEAKEST_LINK
    return candidates[taken]


def _estranged(
    source: NDArray, lost: NDArray, orphaned: NDArray, suspect: NDArray
) -> dict[int, int]:
    """Pair a lost feature with its only close partner, if that has no other to vouch for it."""
    pairs: dict[int, int] = {}
    for orphan in np.flatnonzero(orphaned).tolist():
        closeness = np.abs(source[:, orphan] @ source) * lost
        blamed = int(closeness.argmax())
        rivals = np.abs(source[:, blamed] @ source) >= closeness[blamed] / 2
        if rivals.sum() == 2 and suspect[blamed] <= suspect[orphan]:
            pairs |= {orphan: blamed, blamed: orphan}
    return pairs
