"""What to believe of the target's class mix, given the source's, the features and some labels."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls
from scipy.special import expit, gammaln, logit, softmax

from fewshift.drift.links import ridge_inverse

# --- Two estimates of the class shares among unlabelled rows.


_ROUNDS = 8
_SHARPNESS = 12.0


def blend_histograms(classes: NDArray, prior: NDArray, target: NDArray, rows: float) -> NDArray:
    """Find the blend of the classes that looks most like the target, column by column.

    ``classes`` (n_classes, n_bins, d) and ``target`` (n_bins, d) are histograms, whose differences
    are as noisy as one sample of ``rows``. The fit is least squares on the distribution functions,
    reweighted so that a column that no blend explains (it has moved, or is broken) loses its say.
    """
    curves, wanted = classes.cumsum(axis=1), target.cumsum(axis=0)
    before = np.tensordot(prior, curves, 1)
    curves, wanted = curves - before, wanted - before
    pooled = (before + wanted / 2).clip(0, 1)
    noise = (pooled * (1 - pooled)).sum(axis=0) / rows + 1e-9
    shares, flat = prior, curves.reshape(len(prior), -1)
    for _ in range(_ROUNDS):
        misfit = ((np.tensordot(shares, curves, 1) - wanted) ** 2).sum(axis=0)
        trusted = (curves / (noise * (1 + misfit / (3 * noise)) ** 2)).reshape(flat.shape)
        shares = _on_simplex(trusted @ flat.T, trusted @ wanted.ravel(), prior)
    return shares


def _on_simplex(gram: NDArray, moment: NDArray, prior: NDArray) -> NDArray:
    """Minimise sᵀGs − 2mᵀs over shares s; where the data do not decide, stay at the prior."""
    k = len(prior)
    scale = np.trace(gram) / k
    if not scale > 1e-9:
        return prior
    ridge, total = 1e-6, 1e4
    root = np.linalg.cholesky(gram / scale + ridge * np.eye(k) + total)
    right = np.linalg.solve(root, moment / scale + ridge * prior + total)
    shares = nnls(root.T, right, maxiter=100 * k)[0]
    return shares / shares.sum()


def classify_and_count(
    source: NDArray, classes: NDArray, target: NDArray
) -> tuple[NDArray, NDArray]:
    """Find the blend of the classes that gets the same answers from a classifier as the target.

    Returns the shares, and the standard errors of their change. It is sharper than
    ``blend_histograms`` when columns are correlated, but trusts every column. ``classes`` codes the
    source's rows from 0, with none missing.

    Lipton, Wang and Smola, "Detecting and correcting for label shift with black box predictors",
    2018.
    """
    counts = np.bincount(classes)
    k, prior = len(counts), counts / len(classes)
    ours, theirs = _class_scores(source, classes, target)
    ours, theirs = (softmax(_SHARPNESS * scores, axis=1) for scores in (ours, theirs))
    answers = np.eye(k)[classes].T @ ours / counts[:, None]
    offsets = answers - prior @ answers
    gram = offsets @ offsets.T
    shares = _on_simplex(gram, offsets @ (theirs.mean(axis=0) - prior @ answers), prior)
    sensitivity = offsets.T @ _inverse_on_simplex(gram)
    # A class's mean answer is uncertain too, and the more so the more of the target it stands for.
    residuals = (ours - answers[classes]) @ sensitivity
    unsure = (shares / counts)[classes] ** 2 @ residuals**2
    spread = np.maximum((theirs @ sensitivity).var(axis=0), (ours @ sensitivity).var(axis=0))
    errors = np.sqrt(spread / len(target) + prior * (1 - prior) / len(source) + unsure)
    return shares, errors


def _class_scores(source: NDArray, classes: NDArray, target: NDArray) -> tuple[NDArray, NDArray]:
    """Class-balanced ridge scores: leave-one-out for the source's rows, plain for the target's."""
    counts = np.bincount(classes)
    scale = np.sqrt(1 / (len(counts) * counts[classes]))[:, None]
    mean = (scale**2 * source).sum(axis=0)
    rows, wanted = (source - mean) * scale, (np.eye(len(counts))[classes] - 1 / len(counts)) * scale
    rows = rows.astype(np.float32)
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


def _inverse_on_simplex(gram: NDArray) -> NDArray:
    centre = np.eye(len(gram)) - 1 / len(gram)
    return np.linalg.pinv(centre @ gram @ centre, rcond=1e-8, hermitian=True)


# --- What to believe of the target's class mix, given the source's, the features and some labels.


COVERAGE = 0.9
_GRID = expit(np.linspace(-9, 9, 721))
_DEGREES = 3  # of freedom: real changes of mix and real errors both have heavy tails
# The chance that labels without weights were picked. It is small, so that only features which
# clearly contradict them, and not the prior, keep them from speaking for the other rows.
_PICKED = 0.002


@dataclass(frozen=True)
class MixEvidence:
    """What the features say of each class's share of the target, and how much that is worth.

    ``errors`` are the standard errors of ``shares`` that sampling alone gives. A shift of the
    features adds ``harm * exposure`` times as much: it misleads a classifier as a sample of few rows
    would, however many there are. ``drift`` is the scale of the change in a class's log-odds that
    is expected before looking. ``python -m benchmarks class_mix`` chooses the two constants.
    """

    shares: tuple[float, ...]
    errors: tuple[float, ...]
    exposure: float
    harm: float = 0.2
    drift: float = 0.7

    def widened(self, n_classes: int) -> "MixEvidence":
        """The same evidence, which says nothing of any further class."""
        more = max(n_classes - len(self.shares), 0)
        return replace(
            self, shares=self.shares + (0.0,) * more, errors=self.errors + (np.inf,) * more
        )


@dataclass(frozen=True)
class MixPosterior:
    """For each class, a distribution over the shares that its known labels leave possible."""

    shares: NDArray
    probabilities: NDArray

    def quantile(self, level: float) -> NDArray:
        places = (self.probabilities.cumsum(axis=1) < level).sum(axis=1).clip(0, len(_GRID) - 1)
        return self.shares[np.arange(len(places)), places]


def mix_posterior(
    source_mix: NDArray, evidence: MixEvidence, codes: NDArray, weights: NDArray | None = None
) -> MixPosterior:
    """Combine the evidence with the target's class ``codes``, of which −1 is no label."""
    labelled = codes >= 0
    counts = np.bincount(codes[labelled], minlength=len(source_mix))[:, None]
    shares = (counts + _GRID * np.sum(~labelled)) / len(codes)
    inner = shares.clip(1e-9, 1 - 1e-9)
    change = logit(inner) - logit(source_mix.clip(1e-3, 1 - 1e-3))[:, None]
    # The prior is a density over log-odds, so each point of the grid counts for its width in them.
    log_density = _log_t(change / evidence.drift) + np.log(_GRID * (1 - _GRID) / (inner - inner**2))
    said, errors = np.array(evidence.shares)[:, None], np.array(evidence.errors)[:, None]
    errors = errors * np.hypot(1, evidence.harm * evidence.exposure)
    log_density += _log_t((shares - said) / np.maximum(errors, 1e-4))
    if labelled.any() and not labelled.all():
        log_density += _log_label_chance(shares, counts, codes, weights)
    density = np.exp(log_density - log_density.max(axis=1, keepdims=True))
    return MixPosterior(shares, density / density.sum(axis=1, keepdims=True))


def summarise(posterior: MixPosterior, codes: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """The mix, which adds up to 1 and keeps every known label, and its interval's two ends."""
    counted = np.bincount(codes[codes >= 0], minlength=len(posterior.shares)) / len(codes)
    rest = np.maximum(posterior.quantile(0.5) - counted, 0)
    mix = counted + np.mean(codes < 0) * rest / max(rest.sum(), 1e-300)
    low, high = (posterior.quantile((1 + side * COVERAGE) / 2) for side in (-1, 1))
    return mix, np.minimum(low, mix), np.maximum(high, mix)


def _log_t(deviations: NDArray) -> NDArray:
    return -(_DEGREES + 1) / 2 * np.log1p(deviations**2 / _DEGREES)


def _log_label_chance(
    shares: NDArray, counts: NDArray, codes: NDArray, weights: NDArray | None
) -> NDArray:
    """The log chance of the labels seen, at each share: hypergeometric, unless they were picked."""
    labelled, total = codes >= 0, len(codes)
    if weights is not None:
        each = weights[labelled] * weights[labelled].sum() / (weights[labelled] ** 2).sum()
        seen = np.bincount(codes[labelled], each, len(shares))[:, None]
        return seen * np.log(shares) + (each.sum() - seen) * np.log1p(-shares)
    n = labelled.sum()
    drawn = (
        _log_choose(shares * total, counts)
        + _log_choose((1 - shares) * total, n - counts)
        - _log_choose(total, n)
    )
    return np.logaddexp(np.log1p(-_PICKED) + drawn, np.log(_PICKED / (n + 1)))


def _log_choose(n: NDArray | int, k: NDArray | int) -> NDArray:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
