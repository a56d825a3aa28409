"""Guessing the labels of target rows from a word model's log probabilities, at any class mix.

Guesses that assume even classes teach a model to split the common class in two when the other is
rare. So the mix is estimated, and the guesses count only as far as they are likely to be right.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from scipy.stats import pmean

# New words alone move the mean probability as if about this share of the rows had changed class.
# Only a larger change is believed.
_USUAL_CHANGE = 0.25
_MOST_GAIN = 4
_ESTIMATE_ROWS = 20  # what the estimated mix is worth, in labelled target rows
_SHARPNESS = 2.0  # log-odds for a standard deviation of the scores
_MATCHING_ROUNDS = 20
# Guesses count from the first precision on, and in full from the second.
_PRECISIONS = 0.6, 0.75
_LEANING = -4  # the power of the mean over the classes


def expected_mix(held: NDArray, codes: NDArray, target: NDArray, given: NDArray) -> NDArray:
    """Estimate the target's class shares from the mean of its probabilities (Lipton et al. 2018).

    ``held`` are the log probabilities of held-out source rows with the labels ``codes``, ``target``
    those of the unlabelled rows, and ``given`` the labels that other target rows have.
    """
    n_classes = held.shape[1]
    before, confusion = _shares(codes, n_classes), _by_class(np.exp(held), codes)
    # Unknown words flatten the scores, which would hide a change. So their spread is put back.
    gain = np.clip(_spread(held) / _spread(target), 1, _MOST_GAIN)
    surplus = softmax(gain * target, axis=1).mean(axis=0) - before @ confusion
    centred = confusion - confusion.mean(axis=0)
    change = np.linalg.solve(centred @ centred.T + 1e-4 * np.eye(n_classes), centred @ surplus)
    belief = 1 - np.exp(-((abs(change).sum() / 2 / _USUAL_CHANGE) ** 4))
    mix = np.maximum(before + belief * change, before / 10)
    mix = _ESTIMATE_ROWS * mix / mix.sum() + np.bincount(given, minlength=n_classes)
    return mix / mix.sum()


def reliability(held: NDArray, codes: NDArray, mix: NDArray) -> float:
    """Return from 0 to 1 how far guesses can be trusted, by their precision on held-out rows.

    It is taken at the source's class shares and at ``mix``, and the lower counts. The mean over the
    classes leans to the worst, so that a rare class of mostly wrong guesses stops them.
    """
    if len(np.unique(codes)) < len(mix):
        return 0.0
    before = _shares(codes, len(mix))
    rates = _by_class(np.eye(len(mix))[_matched(held, before).argmax(axis=1)], codes) + 1e-9
    worst = min(pmean(m * rates.diagonal() / (m @ rates), _LEANING) for m in (before, mix))
    return float(np.interp(worst, _PRECISIONS, (0, 1)))


def pseudo_labels(logs: NDArray, mix: NDArray) -> NDArray:
    """Return each row's weight in its likeliest class, by its margin. Classes weigh the same."""
    chances = _matched(logs, mix)
    second, best = np.split(np.sort(chances, axis=1)[:, -2:], 2, axis=1)
    sure = (chances == best) * (best - second) ** 2
    totals = sure.sum(axis=0) + 1
    return sure / totals / np.mean(1 / totals)


def _matched(logs: NDArray, mix: NDArray) -> NDArray:
    """Return probabilities of a fixed sharpness whose means are ``mix``."""
    chances = softmax(_SHARPNESS * (logs - logs.mean(axis=0)) / _spread(logs), axis=1) + 1e-12
    for _ in range(_MATCHING_ROUNDS):
        chances *= mix / chances.mean(axis=0)
        chances /= chances.sum(axis=1, keepdims=True)
    return chances


def _spread(logs: NDArray) -> float:
    """Return the standard deviation of a class's centred score from row to row."""
    return float(np.sqrt((logs - logs.mean(axis=1, keepdims=True)).var(axis=0).mean())) + 1e-9


def _shares(codes: NDArray, n_classes: int) -> NDArray:
    return (np.bincount(codes, minlength=n_classes) + 0.5) / (len(codes) + n_classes / 2)


def _by_class(values: NDArray, codes: NDArray) -> NDArray:
    """Return each class's mean row, drawn a little to the mean of all."""
    truth = np.eye(values.shape[1])[codes]
    usual = values.sum(axis=0) / max(len(values), 1)
    return (truth.T @ values + usual) / (truth.sum(axis=0) + 1)[:, None]
