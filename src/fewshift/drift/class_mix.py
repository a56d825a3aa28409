"""The target's class mix: counted on its labelled rows, and estimated on the others."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from fewshift.drift.bins import histograms, mid_ranks
from fewshift.drift.categories import indicators
from fewshift.drift.mix import MixPosterior, blend_histograms, classify_and_count
from fewshift.drift.samples import BINS, FALSE_ALARMS, Samples
from fewshift.methods.matrices import some_rows

_FEWEST_ROWS = 3
_MOST_CELLS = 2_000_000
_LEAST_EFFECT = 0.15
_MOST_SEPARATION = 0.35
_MOST_ERROR = 0.15  # beyond this standard error, the features say next to nothing of the classes


@dataclass(frozen=True)
class Mix:
    """An unshrunk estimate, with the standard errors that sampling alone gives it."""

    shares: NDArray
    errors: NDArray
    changed: bool
    reliable: bool


class MixEstimator:
    """Labelled target rows may have been picked, so they speak for themselves and no others."""

    def __init__(self, samples: Samples, known: NDArray, given: NDArray) -> None:
        k = max(known.max(), given.max()) + 1
        self.samples = samples
        self.before = np.bincount(known[known >= 0], minlength=k) / np.sum(known >= 0)
        self.counted = np.bincount(given[given >= 0], minlength=k) / len(given)
        self.unknown = float(np.mean(given < 0))
        self.rows = 1 / (1 / np.sum(known >= 0) + 1 / len(given))
        # A class of one or two rows would be free to explain any shift away, so it keeps its share.
        classes = samples.source.classes
        self.free = np.flatnonzero(np.bincount(classes) >= _FEWEST_ROWS)
        self.examples = np.isin(classes, self.free)
        self.classes = np.searchsorted(self.free, classes[self.examples])
        self.codes = samples.target.codes[samples.target.classes < 0]
        # A period's value says when a row was made, and would be read as a verdict on all rows.
        self.informative = ~samples.periodic
        self.estimable = (
            len(self.free) > 1
            and len(self.codes) > 1
            and self.before[self.free].any()
            and self.informative.any()
        )

    def rough(self, rng: np.random.Generator) -> NDArray:
        """A mix that does not need to know which features changed."""
        if not self.estimable:
            return self.counted + self.unknown * self.before
        columns = np.flatnonzero(self.informative)
        columns = columns[some_rows(len(columns), 1 + _MOST_CELLS // (BINS * len(self.free)), rng)]
        codes = self.samples.source.codes[np.ix_(self.examples, columns)]
        shapes = [histograms(codes[self.classes == code], BINS) for code in range(len(self.free))]
        prior = self.before[self.free] / self.before[self.free].sum()
        target, rows = (
            histograms(self.codes[:, columns], BINS),
            1 / (1 / len(codes) + 1 / len(self.codes)),
        )
        return self._whole(blend_histograms(np.stack(shapes), prior, target, rows))

    def refined(self, states: NDArray, displaced: NDArray, rng: np.random.Generator) -> Mix:
        """A classifier's count on the stable features, if they agree with it; else a guess.

        ``displaced`` marks the features whose values changed. Where they are the rule, the few
        stable ones may only look so under a wrong mix.

        The guess ranks each table by itself. That undoes offsets and units, but also part of a new
        mix, so a change is reported only as far as the count on unranked values confirms it.
        """
        mostly_counted = self.unknown < 0.1
        if not self.estimable:
            shares = self.rough(rng)
            changes = self._changed(shares, np.zeros_like(shares))
            return Mix(shares, np.full_like(shares, np.inf), bool(changes.any()), mostly_counted)
        stable = self.informative & (states == "stable")
        sound = self.informative & (states != "broken")
        if stable.any() and stable.sum() >= np.sum(sound & displaced):
            shares, errors = self._count(stable, aligned=False)
            overall, sure = self.samples.separation(shares, stable, rng)
            if not (sure and overall >= _MOST_SEPARATION):
                changed = bool(self._changed(shares, errors).any())
                return Mix(shares, errors, changed, bool(errors.max() <= _MOST_ERROR))
        columns = sound if sound.any() else self.informative
        guess, errors = self._count(columns, aligned=True)
        changes = self._changed(guess, errors)
        if changes.any():
            changes = changes * self._changed(*self._count(columns, aligned=False)) > 0
        return Mix(guess, errors, bool(changes.any()), mostly_counted)

    def _count(self, columns: NDArray, *, aligned: bool) -> tuple[NDArray, NDArray]:
        everything = self.samples.source.codes[:, columns]
        reference = histograms(everything, BINS, self.samples.weights(self.before))
        own = histograms(self.samples.target.codes[:, columns], BINS) if aligned else reference
        ours, theirs = (
            mid_ranks(everything[self.examples], reference),
            mid_ranks(self.codes[:, columns], own),
        )
        coded = [j for j in self.samples.levels if columns[j]]
        if coded:
            source, target = self.samples.source, self.samples.target
            old, new = indicators([source.cells, target.cells], coded)
            if aligned:
                usual = np.average(old, axis=0, weights=self.samples.weights(self.before))
                new += usual - new.mean(axis=0)
            ours = np.hstack([ours, old[self.examples]])
            theirs = np.hstack([theirs, new[target.classes < 0]])
        shares, free_errors = classify_and_count(ours, self.classes, theirs)
        errors = np.zeros_like(self.before)
        errors[self.free] = self.unknown * free_errors
        return self._whole(shares), errors

    def _whole(self, free_shares: NDArray) -> NDArray:
        shares = self.before.copy()
        shares[self.free] = free_shares * self.before[self.free].sum()
        return (self.counted + self.unknown * shares).clip(0, 1)

    def _changed(self, shares: NDArray, errors: NDArray) -> NDArray:
        """For each class, 1 if its share surely rose by enough to matter, −1 if it fell, else 0."""
        pooled = (self.before + shares) / 2
        errors = np.maximum(errors, np.sqrt(pooled * (1 - pooled) / self.rows))
        # Two classes rise and fall together, so they are one test.
        tests = len(shares) if len(shares) > 2 else 1
        sure = np.abs(shares - self.before) > -ndtri(FALSE_ALARMS / (2 * tests)) * errors
        effect = _effect(shares, self.before)
        return np.sign(effect) * (sure & (np.abs(effect) >= _LEAST_EFFECT))


def surely_changed(posterior: MixPosterior, before: NDArray, n_source: int, n_target: int) -> bool:
    """Whether some class's share differs from the source's beyond doubt, and enough to matter."""
    tail = FALSE_ALARMS / (2 * len(before) if len(before) > 2 else 2)
    middle = posterior.quantile(0.5)
    nearest = np.where(middle > before, posterior.quantile(tail), posterior.quantile(1 - tail))
    pooled = (before + middle) / 2
    sampling = -ndtri(tail) * np.sqrt(pooled * (1 - pooled) * (1 / n_source + 1 / n_target))
    sure = np.abs(middle - before) > np.hypot(middle - nearest, sampling)
    return bool(np.any(sure & (np.abs(_effect(middle, before)) >= _LEAST_EFFECT)))


def matters(mix: NDArray, before: NDArray) -> bool:
    """Whether some class's share differs from the source's by enough to be worth saying."""
    return bool(np.any(np.abs(_effect(mix, before)) >= _LEAST_EFFECT))


def _effect(shares: NDArray, before: NDArray) -> NDArray:
    """Cohen's h of a change in shares."""
    return 2 * (np.arcsin(np.sqrt(shares.clip(0, 1))) - np.arcsin(np.sqrt(before)))
