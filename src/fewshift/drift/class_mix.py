"""The target's class mix: counted on its labelled rows, and estimated on the others.

`MixEstimator` reads the features: roughly at first, and again once it is known which are stable.
`MixPosterior` weighs what they say against the source's mix and the target's labels.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls
from scipy.special import expit, gammaln, logit, ndtri, softmax

from fewshift.drift.histograms import cohens_h, histograms, mid_ranks
from fewshift.drift.links import ridge_inverse
from fewshift.drift.samples import FALSE_ALARMS, N_BINS, Samples, indicators
from fewshift.methods.matrices import some_rows

_LEAST_EFFECT = 0.15  # Cohen's h of a change that is worth saying: from 10% of the rows to 15%
_FEWEST_ROWS = 3  # a smaller class would be free to explain any shift away, so it keeps its share
_MOST_CELLS = 2_000_000  # of the classes' histograms
_MOST_SEPARATION = 0.35  # stable features that still tell the tables apart refute the estimate
_MOST_ERROR = 0.15  # beyond this standard error, the features say next to nothing of the classes
_FEW_UNLABELLED = 0.1  # with a smaller share of such rows, even a guess for them is reliable
_ROUNDS = 8  # of reweighted least squares
_SHARPNESS = 12.0  # turns ridge scores into nearly hard answers

_CLEAR = 2  # standard errors
_COVERAGE = 0.9
_GRID = expit(np.linspace(-9, 9, 721))
_DEGREES = 3  # of freedom: real changes of mix and real errors both have heavy tails
# The chance that labels without weights were picked. It is small, so that only features which
# clearly contradict them, and not the prior, keep them from speaking for the other rows.
_PICKED = 0.002


@dataclass(frozen=True)
class MixEstimate:
    """Each class's share, unshrunk, with the standard errors that sampling alone gives it."""

    shares: NDArray
    errors: NDArray
    changed: bool
    reliable: bool


class MixEstimator:
    """Estimates the mix from the features. Labelled target rows count for themselves alone."""

    def __init__(self, samples: Samples, source_labels: NDArray, target_labels: NDArray) -> None:
        n_classes = max(source_labels.max(), target_labels.max()) + 1
        old, new = source_labels[source_labels >= 0], target_labels[target_labels >= 0]
        self.source_mix = np.bincount(old, minlength=n_classes) / len(old)
        self._counted = np.bincount(new, minlength=n_classes) / len(target_labels)
        self._unlabelled = float(np.mean(target_labels < 0))
        self._rows = 1 / (1 / len(old) + 1 / len(target_labels))
        self._samples = samples
        # The classes that are estimated, the source's rows of these, and their codes among them.
        self._classes = np.flatnonzero(np.bincount(samples.source.labels) >= _FEWEST_ROWS)
        self._examples = np.isin(samples.source.labels, self._classes)
        self._labels = np.searchsorted(self._classes, samples.source.labels[self._examples])
        self._target_bins = samples.target.bins[samples.target.labels < 0]
        # A period's value says when a row was made, and would be read as a verdict on all rows.
        self._informative = ~samples.periodic
        self._estimable = (
            min(len(self._classes), len(self._target_bins)) > 1
            and self.source_mix[self._classes].any()
            and self._informative.any()
        )

    def rough(self, rng: np.random.Generator) -> NDArray:
        """Return a mix that does not need to know which features changed."""
        if not self._estimable:
            return self._counted + self._unlabelled * self.source_mix
        k, columns = len(self._classes), np.flatnonzero(self._informative)
        columns = columns[some_rows(len(columns), 1 + _MOST_CELLS // (N_BINS * k), rng)]
        old, new = self._samples.source.bins[np.ix_(self._examples, columns)], self._target_bins
        by_class = np.stack([histograms(old[self._labels == code], N_BINS) for code in range(k)])
        prior = self.source_mix[self._classes] / self.source_mix[self._classes].sum()
        target, rows = histograms(new[:, columns], N_BINS), 1 / (1 / len(old) + 1 / len(new))
        return self._whole_mix(_match_histograms(by_class, prior, target, rows))

    def refined(self, states: NDArray, moved: NDArray, rng: np.random.Generator) -> MixEstimate:
        """Count a classifier's answers on the stable features, if they agree with it; else guess.

        ``moved`` masks the features whose values changed. Where they are the rule, the few stable
        ones may only look so under a wrong mix.

        The guess ranks each table by itself. That undoes offsets and units, but also part of a new
        mix, so a change is reported only as far as the count on shared ranks confirms it.
        """
        mostly_counted = self._unlabelled < _FEW_UNLABELLED
        if not self._estimable:
            shares = self.rough(rng)
            changed = bool(self._changes(shares, np.zeros_like(shares)).any())
            return MixEstimate(shares, np.full_like(shares, np.inf), changed, mostly_counted)
        stable = self._informative & (states == "stable")
        sound = self._informative & (states != "broken")
        if stable.any() and stable.sum() >= np.sum(sound & moved):
            shares, errors = self._count(stable, own_ranks=False)
            separation, sure = self._samples.separation(shares, stable, rng)
            if not (sure and separation >= _MOST_SEPARATION):
                changed = bool(self._changes(shares, errors).any())
                return MixEstimate(shares, errors, changed, bool(errors.max() <= _MOST_ERROR))
        columns = sound if sound.any() else self._informative
        guess, errors = self._count(columns, own_ranks=True)
        changes = self._changes(guess, errors)
        if changes.any():
            changes = changes * self._changes(*self._count(columns, own_ranks=False)) > 0
        return MixEstimate(guess, errors, bool(changes.any()), mostly_counted)

    def _count(self, columns: NDArray, *, own_ranks: bool) -> tuple[NDArray, NDArray]:
        """Return the mix that a classifier on these columns finds, and its standard errors."""
        source, target = self._samples.source, self._samples.target
        weights = self._samples.weights(self.source_mix)
        before = histograms(source.bins[:, columns], N_BINS, weights)
        after = histograms(target.bins[:, columns], N_BINS) if own_ranks else before
        old = mid_ranks(source.bins[:, columns][self._examples], before)
        new = mid_ranks(self._target_bins[:, columns], after)
        if coded := [j for j in self._samples.levels if columns[j]]:
            old_levels, new_levels = indicators(source.cells, target.cells, coded)
            if own_ranks:
                usual = np.average(old_levels, axis=0, weights=weights)
                new_levels += usual - new_levels.mean(axis=0)
            old = np.hstack([old, old_levels[self._examples]])
            new = np.hstack([new, new_levels[target.labels < 0]])
        shares, estimated_errors = _classify_and_count(old, self._labels, new)
        errors = np.zeros_like(self.source_mix)
        errors[self._classes] = self._unlabelled * estimated_errors
        return self._whole_mix(shares), errors

    def _whole_mix(self, estimated: NDArray) -> NDArray:
        """Add the classes that keep their share, and the labelled rows."""
        shares = self.source_mix.copy()
        shares[self._classes] = estimated * self.source_mix[self._classes].sum()
        return (self._counted + self._unlabelled * shares).clip(0, 1)

    def _changes(self, shares: NDArray, errors: NDArray) -> NDArray:
        """Return for each class 1 if its share surely rose enough to matter, −1 if it fell, or 0."""
        pooled, change = (self.source_mix + shares) / 2, shares - self.source_mix
        errors = np.maximum(errors, np.sqrt(pooled * (1 - pooled) / self._rows))
        sure = np.abs(change) > -ndtri(_tail(len(shares))) * errors
        return np.sign(change) * (sure & matters(self.source_mix, shares))


@dataclass(frozen=True)
class MixEvidence:
    """What the features say of each class's share of the target, and how much that is worth.

    ``errors`` are the standard errors of ``shares`` that sampling alone gives them on ``rows`` rows.
    A change of population misleads a classifier as well, however many rows there are: by
    ``shift_penalty`` deviations of its score for each unit of the tables' ``separation``. A slight one,
    of ``unseen_shift`` deviations, escapes every test, and a weak classifier magnifies it into a large
    change of mix. ``prior_scale`` is the change in a class's log-odds that is expected before looking.
    ``python -m benchmarks class_mix`` chooses it and the penalty. The unseen shift is a third of the
    least that a column's test flags.
    """

    shares: tuple[float, ...]
    errors: tuple[float, ...]
    rows: float
    separation: float
    unseen_shift: float = 0.1
    shift_penalty: float = 0.2
    prior_scale: float = 0.7

    def is_clear(self, source_mix: NDArray) -> NDArray:
        """Mask the classes whose share moved by more than a change of population would explain."""
        return abs(self.shares - source_mix) > _CLEAR * self._errors(source_mix, self.unseen_shift)

    def doubts(self, source_mix: NDArray) -> NDArray:
        """Return the standard errors of ``shares``. An unseen shift counts where it could be all."""
        return self._errors(source_mix, self.unseen_shift * ~self.is_clear(source_mix))

    def _errors(self, source_mix: NDArray, unseen: NDArray | float) -> NDArray:
        errors = np.maximum(self.errors, 1e-4)
        variance = np.max([mix * (1 - mix) for mix in (source_mix, np.array(self.shares))], axis=0)
        within_classes = (1 - variance / (self.rows * errors**2)).clip(0)  # of the score's variance
        shift = unseen * within_classes + self.shift_penalty * self.separation
        return errors * np.hypot(1, shift * np.sqrt(self.rows))

    def widened(self, n_classes: int) -> "MixEvidence":
        """Return the same evidence, which says nothing of any further class."""
        more = max(n_classes - len(self.shares), 0)
        shares, errors = self.shares + (0.0,) * more, self.errors + (np.inf,) * more
        return replace(self, shares=shares, errors=errors)


class MixPosterior:
    """For each class, a distribution over the shares that the target's labels leave possible.

    ``labels`` has −1 for an unlabelled row. ``weights`` say for how many rows each label stands.
    """

    def __init__(
        self, source_mix: NDArray, evidence: MixEvidence, labels: NDArray, weights: NDArray | None
    ) -> None:
        labelled = labels >= 0
        counts = np.bincount(labels[labelled], minlength=len(source_mix))[:, None]
        shares = (counts + _GRID * np.sum(~labelled)) / len(labels)
        inner = shares.clip(1e-9, 1 - 1e-9)
        change = logit(inner) - logit(source_mix.clip(1e-3, 1 - 1e-3))[:, None]
        # The prior is a density over log-odds, so each point counts for its width in them.
        widths = _GRID * (1 - _GRID) / (inner - inner**2)
        log_density = _log_t(change / evidence.prior_scale) + np.log(widths)
        estimated, errors = np.array(evidence.shares), evidence.doubts(source_mix)
        log_density += _log_t((shares - estimated[:, None]) / errors[:, None])
        if labelled.any() and not labelled.all():
            log_density += _log_likelihood(shares, counts, labels, weights)
        density = np.exp(log_density - log_density.max(axis=1, keepdims=True))
        self._cumulative = (density / density.sum(axis=1, keepdims=True)).cumsum(axis=1)
        self._source_mix, self._shares, self._labels = source_mix, shares, labels
        self._counted = counts[:, 0] / len(labels)

    def summary(self) -> tuple[NDArray, NDArray, NDArray]:
        """Return the mix, which adds up to 1 and keeps every label, and its interval's two ends."""
        rest = np.maximum(self._quantile(0.5) - self._counted, 0)
        mix = self._counted + np.mean(self._labels < 0) * rest / max(rest.sum(), 1e-300)
        low, high = (self._quantile((1 + side * _COVERAGE) / 2) for side in (-1, 1))
        return mix, np.minimum(low, mix), np.maximum(high, mix)

    def surely_changed(self, source_rows: int) -> bool:
        """Say whether some class's share differs from the source's surely, and enough to matter."""
        before, median, tail = self._source_mix, self._quantile(0.5), _tail(len(self._source_mix))
        nearest = np.where(median > before, self._quantile(tail), self._quantile(1 - tail))
        pooled = (before + median) / 2
        error = np.sqrt(pooled * (1 - pooled) * (1 / source_rows + 1 / len(self._labels)))
        sure = np.abs(median - before) > np.hypot(median - nearest, -ndtri(tail) * error)
        return bool(np.any(sure & matters(before, median)))

    def _quantile(self, level: float) -> NDArray:
        places = (self._cumulative < level).sum(axis=1).clip(0, len(_GRID) - 1)
        return self._shares[np.arange(len(places)), places]


def matters(before: NDArray, after: NDArray) -> NDArray:
    """Mask the classes whose share changed by enough to be worth saying."""
    return np.abs(cohens_h(before, after)) >= _LEAST_EFFECT


def _tail(n_classes: int) -> float:
    """Return each one-sided test's level. Two classes rise and fall together, so are one test."""
    return FALSE_ALARMS / (2 * n_classes if n_classes > 2 else 2)


def _match_histograms(by_class: NDArray, prior: NDArray, target: NDArray, rows: float) -> NDArray:
    """Find the mix of the classes that looks most like the target, column by column.

    ``by_class`` (n_classes, n_bins, d) and ``target`` (n_bins, d) are histograms, whose differences
    are as noisy as one sample of ``rows``. The fit is least squares on the distribution functions,
    reweighted so that a column that no mix explains (it has moved, or is broken) counts for little.
    """
    curves, wanted = by_class.cumsum(axis=1), target.cumsum(axis=0)
    before = np.tensordot(prior, curves, 1)
    curves, wanted = curves - before, wanted - before
    pooled = (before + wanted / 2).clip(0, 1)
    noise = (pooled * (1 - pooled)).sum(axis=0) / rows + 1e-9
    shares, flat = prior, curves.reshape(len(prior), -1)
    for _ in range(_ROUNDS):
        misfit = ((np.tensordot(shares, curves, 1) - wanted) ** 2).sum(axis=0)
        weighted = (curves / (noise * (1 + misfit / (3 * noise)) ** 2)).reshape(flat.shape)
        shares = _solve_on_simplex(weighted @ flat.T, weighted @ wanted.ravel(), prior)
    return shares


def _classify_and_count(
    source: NDArray, labels: NDArray, target: NDArray
) -> tuple[NDArray, NDArray]:
    """Find the mix of the classes that gets the same answers from a classifier as the target.

    Returns the shares, and the standard errors of their change. It is sharper than
    `_match_histograms` when columns are correlated, but trusts every column.

    Lipton, Wang and Smola, "Detecting and correcting for label shift with black box predictors",
    2018.
    """
    counts = np.bincount(labels)
    k, prior = len(counts), counts / len(labels)
    old, new = (softmax(_SHARPNESS * s, axis=1) for s in _ridge_scores(source, labels, target))
    confusion = np.eye(k)[labels].T @ old / counts[:, None]
    offsets = confusion - prior @ confusion
    gram = offsets @ offsets.T
    shares = _solve_on_simplex(gram, offsets @ (new.mean(axis=0) - prior @ confusion), prior)
    centre = np.eye(k) - 1 / k  # shares add up to 1, so only their differences are free
    sensitivity = offsets.T @ np.linalg.pinv(centre @ gram @ centre, rcond=1e-8, hermitian=True)
    # A class's mean answer is uncertain too, and the more so the more of the target it stands for.
    residuals = (old - confusion[labels]) @ sensitivity
    of_means = (shares / counts)[labels] ** 2 @ residuals**2
    spread = np.maximum((new @ sensitivity).var(axis=0), (old @ sensitivity).var(axis=0))
    return shares, np.sqrt(spread / len(target) + prior * (1 - prior) / len(source) + of_means)


def _ridge_scores(source: NDArray, labels: NDArray, target: NDArray) -> tuple[NDArray, NDArray]:
    """Return class-balanced ridge scores: leave-one-out for the source, plain for the target."""
    counts = np.bincount(labels)
    scale = np.sqrt(1 / (len(counts) * counts[labels]))[:, None]
    mean = (scale**2 * source).sum(axis=0)
    rows = ((source - mean) * scale).astype(np.float32)
    wanted = (np.eye(len(counts))[labels] - 1 / len(counts)) * scale
    n, d = rows.shape
    ridge = (0.02 + d / n) * max((rows**2).sum() / d, 1e-12)
    if d <= n:
        solved = rows @ ridge_inverse(rows.T @ rows, ridge)
    else:
        solved = ridge_inverse(rows @ rows.T, ridge) @ rows
    coefficients = solved.T @ wanted
    leverage = np.minimum(np.einsum("ij,ij->i", rows, solved)[:, None] + scale**2, 0.99)
    held_out = wanted - (wanted - rows @ coefficients) / (1 - leverage)
    return held_out / scale, (target - mean) @ coefficients


def _solve_on_simplex(gram: NDArray, moment: NDArray, prior: NDArray) -> NDArray:
    """Minimise sᵀGs − 2mᵀs over shares s; where the data do not decide, stay at the prior."""
    k = len(prior)
    scale = np.trace(gram) / k
    if not scale > 1e-9:
        return prior
    to_prior, to_total = 1e-6, 1e4  # penalties for leaving the prior, and a sum of 1
    root = np.linalg.cholesky(gram / scale + to_prior * np.eye(k) + to_total)
    right = np.linalg.solve(root, moment / scale + to_prior * prior + to_total)
    shares = nnls(root.T, right, maxiter=100 * k)[0]
    return shares / shares.sum()


def _log_t(deviations: NDArray) -> NDArray:
    """Return the log density of Student's t, up to a constant."""
    return -(_DEGREES + 1) / 2 * np.log1p(deviations**2 / _DEGREES)


def _log_likelihood(
    shares: NDArray, counts: NDArray, labels: NDArray, weights: NDArray | None
) -> NDArray:
    """Return the labels' log chance at each share: hypergeometric, unless they were picked."""

    def log_choose(n: NDArray | int, k: NDArray | int) -> NDArray:
        return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)

    labelled, total = labels >= 0, len(labels)
    if weights is not None:
        each = weights[labelled] * weights[labelled].sum() / (weights[labelled] ** 2).sum()
        seen = np.bincount(labels[labelled], each, len(shares))[:, None]
        return seen * np.log(shares) + (each.sum() - seen) * np.log1p(-shares)
    n = labelled.sum()
    ways = log_choose(shares * total, counts) + log_choose((1 - shares) * total, n - counts)
    drawn = ways - log_choose(total, n)
    return np.logaddexp(np.log1p(-_PICKED) + drawn, np.log(_PICKED / (n + 1)))
