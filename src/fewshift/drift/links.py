"""Finding the features that no longer go with the other features, or with the class.

Shuffled or mirrored values can keep their distribution. What gives them away is their link: the
correlation with what the rest of the row predicts, by a regression that is fitted on the source.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.special import ndtri

_FALSE_ALARMS = 0.005  # for a whole table; half the other tests', since a lost link drops a column
# A weaker correlation is no link. A shuffle keeps none of it, and a new population more than this.
_WEAKEST_LINK, _KEPT_SHARE = 0.3, 0.35
_RIDGE = 2.0  # strong, so that a prediction leans on many columns and outlasts one broken one
_ROUNDS, _MOST_PARTNERS = 8, 1000  # these bound the time on a wide table


@dataclass(frozen=True)
class Links:
    """Each feature's link in the source and in the target, and whether it is lost.

    Two features that went only with each other, and no longer do, are not ``lost``: either could be
    the faulty one. ``pairs`` maps each to the other.
    """

    source: NDArray[np.float64]
    target: NDArray[np.float64]
    lost: NDArray[np.bool_]
    pairs: dict[int, int] = field(default_factory=dict)


def feature_links(source: NDArray, weights: NDArray, target: NDArray, moved: NDArray) -> Links:
    """Predict every feature's rank from the others, and compare how well that works in two tables.

    A broken feature spoils the prediction of its neighbours too, so the worst are set aside first
    and the rest are judged again without them. Of two that lose only each other, one that has
    ``moved`` takes the blame.
    """
    source, target, d = standardised(source, weights), standardised(target), source.shape[1]
    usable = source.any(axis=0) & target.any(axis=0)
    before, after = np.zeros(d), np.zeros(d)
    lost, ever_failed = np.zeros(d, bool), np.zeros(d, bool)
    for _ in range(_ROUNDS):
        active = np.flatnonzero(usable & ~lost)
        if len(active) < 2:
            before[active] = after[active] = 0
            break
        old, new = source[:, active], target[:, active]
        found = _compare(old, new, *predict_from_others(old, weights, new))
        before[active], after[active] = found.source, found.target
        if not found.lost.any():
            break
        failed = active[found.lost]
        ever_failed[failed] = True
        failed = failed[np.argsort(-(before[failed] - after[failed] + 0.2 * moved[failed]))]
        proven = _lost_several_partners(source, target, failed, active[~found.lost])
        lost[failed[proven]] = True
        lost[_independent(source, target, np.r_[failed[proven], failed[~proven]])] = True
    pairs = _pairs(source, lost, ever_failed & ~lost & (before < _WEAKEST_LINK), moved)
    lost[list(pairs)] = False
    return Links(before, after, lost, pairs)


def class_links(
    source: NDArray, labels: NDArray, weights: NDArray, target: NDArray, target_labels: NDArray
) -> Links:
    """Make the same comparison, with a feature's mean rank in the row's class as its prediction.

    ``weights`` give the source the class mix of the labelled target rows.
    """
    members = (labels == np.arange(labels.max() + 1)[:, None]).astype(source.dtype)
    sums, counts = members @ source, members.sum(axis=1)
    left_out = (sums[labels] - source) / np.maximum(counts[labels] - 1, 1)[:, None]
    means = (sums / np.maximum(counts, 1)[:, None])[target_labels]
    old, old_predicted = standardised(source, weights), standardised(left_out, weights)
    return _compare(old, standardised(target), old_predicted, standardised(means))


def standardised(values: NDArray, weights: NDArray | None = None) -> NDArray[np.float32]:
    """Scale rows and standardise columns, so that ZᵀZ is the weighted correlation matrix."""
    weights = np.ones(len(values)) if weights is None else weights
    scale = np.sqrt(weights / weights.sum()).astype(np.float32)[:, None]
    values = values * scale
    values -= scale * (scale.T @ values)
    size = np.sqrt(np.einsum("ij,ij->j", values, values))
    return values / np.where(size > 1e-5, size, np.inf).astype(np.float32)


def ridge_inverse(gram: NDArray, ridge: float) -> NDArray:
    """Return (G + λI)⁻¹ in G's precision, overwriting G."""
    gram[np.diag_indices_from(gram)] += ridge
    return linalg.inv(gram, overwrite_a=True, check_finite=False, assume_a="pos")


def predict_from_others(
    source: NDArray, weights: NDArray, target: NDArray
) -> tuple[NDArray, NDArray]:
    """Predict each column from all others by ridge regression, leaving a row out of its own fit.

    With P = (ZᵀZ + λI)⁻¹, the residuals of all d regressions are ZP / diag(P), and Sherman and
    Morrison's formula takes a row out of P.
    """
    n, d = source.shape
    ridge = _RIDGE * (1 + d / n)
    if d <= n:
        precision = ridge_inverse(source.T @ source, ridge)
        old, new, diagonal = source @ precision, target @ precision, precision.diagonal()
    else:
        old = ridge_inverse(source @ source.T, ridge) @ source
        new = (target - target @ source.T @ old) / ridge
        diagonal = (1 - np.einsum("ij,ij->j", source, old)) / ridge
    # A row's part in the mean must go too, or the other rows of a wide table give it away.
    leverage = np.einsum("ij,ij->i", source, old) + (weights / weights.sum()).astype(source.dtype)
    slack = np.maximum(1 - leverage, 1e-6)[:, None]
    return source - old / (slack * diagonal + old**2), target - new / diagonal


def _compare(old: NDArray, new: NDArray, old_predicted: NDArray, new_predicted: NDArray) -> Links:
    """Test, by Fisher's transform, whether each column's link surely fell, and fell far."""
    before, old_variance = _correlation(old, old_predicted)
    after, new_variance = _correlation(new, new_predicted)
    linked = (before >= _WEAKEST_LINK) & new_predicted.any(axis=0)
    if not linked.any():
        return Links(before, after, linked)
    fall = np.arctanh(before.clip(-0.99, 0.99)) - np.arctanh(after.clip(-0.99, 0.99))
    # Source rows help to predict each other, which up to doubles the variance of a weak link.
    error = np.sqrt((1 + (1 - before**2) ** 2) * old_variance + new_variance)
    sure = fall > -ndtri(_FALSE_ALARMS / len(before)) * error
    return Links(before, after, linked & sure & (after < _KEPT_SHARE * before))


def _correlation(values: NDArray, predicted: NDArray) -> tuple[NDArray, NDArray]:
    """Return correlations of matching centred columns, and the variance of their transforms.

    A rare indicator's correlation rests on its few marked rows, so the variance counts the rows
    that carry it.
    """
    squares = values**2
    size = squares.sum(axis=0, dtype=float)
    spread = np.sqrt(size * np.einsum("ij,ij->j", predicted, predicted))
    correlation = np.einsum("ij,ij->j", values, predicted) / np.where(spread > 1e-6, spread, np.inf)
    carrying = size**2 / np.maximum(np.einsum("ij,ij->j", squares, squares), 1e-30)
    return correlation, 1.1 / np.maximum(np.minimum(1.8 * carrying, len(values)) - 3, 1e-3)


def _lost_several_partners(
    source: NDArray, target: NDArray, failed: NDArray, sound: NDArray
) -> NDArray:
    """Mask the failed features that lost three sound partners or more, so need no second look."""
    sound = sound[:: len(sound) // _MOST_PARTNERS + 1]
    before, after = (table[:, failed].T @ table[:, sound] for table in (source, target))
    before *= np.abs(before) >= max(_WEAKEST_LINK, 4 / np.sqrt(len(source)))
    kept, whole = (before * after).sum(axis=1), (before**2).sum(axis=1)
    return (np.count_nonzero(before, axis=1) >= 3) & (kept < _KEPT_SHARE * whole)


def _independent(source: NDArray, target: NDArray, failed: NDArray) -> NDArray:
    """Return the failed features that did not merely lose one that comes before them."""
    old, new = source[:, failed], target[:, failed]
    taken, free = np.zeros(len(failed), bool), np.ones(len(failed), bool)
    while free.any():
        first = free.argmax()
        taken[first], free[first] = True, False
        free &= np.abs(old[:, first] @ old - new[:, first] @ new) < _WEAKEST_LINK
    return failed[taken]


def _pairs(source: NDArray, lost: NDArray, left_alone: NDArray, moved: NDArray) -> dict[int, int]:
    """Pair a lost feature with its only close partner, if that is left without any link."""
    pairs: dict[int, int] = {}
    for partner in np.flatnonzero(left_alone).tolist():
        closeness = np.abs(source[:, partner] @ source) * lost
        blamed = int(closeness.argmax())
        close = np.abs(source[:, blamed] @ source) >= closeness[blamed] / 2
        if close.sum() == 2 and moved[blamed] <= moved[partner]:
            pairs |= {partner: blamed, blamed: partner}
    return pairs
