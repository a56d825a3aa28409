"""What a model stores of the rows it was adapted to, and of its answers. It holds no single row."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import logit

from fewshift.drift.histograms import (
    ShareTest,
    binned,
    cohens_h,
    histograms,
    level_counts,
    level_shares,
    quantiles,
    rounding,
)
from fewshift.evaluation.answers import Predictions
from fewshift.methods.matrices import sample_values
from fewshift.tables.schema import Schema

# The stored format fixes the histograms' edges, and how many levels have a bin to themselves.
_EDGE_LEVELS, _NAMED_LEVELS = np.array([0, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 1]), 6
_LOG_ODDS = np.linspace(-10, 10, 401)
# A table with more features than this gets fewer quantiles, and a sparse one none.
_NARROW, _QUANTILES, _WIDE_QUANTILES = 256, 100, 32

# A feature is far at about 0.75 standard deviations, and by chance in one batch of 500.
_FEWEST_ROWS, _FALSE_ALARMS, _LEAST_EFFECT = 20, 0.002, 0.6

# Answers differ by a change that is both sure, in standard errors, and large: the odds of an answer
# or the deviation of the log-odds doubled or halved, or this share of the rows displaced.
_FEWEST_ANSWERS, _SURE, _FACTOR, _DISPLACED = 50, 3.5, 2.0, 0.3
# Where probabilities bunch up, a trifling move displaces many rows. So the odds at an end of the
# range that the warning quotes must also change by this factor, and by this share of the range.
_END_FACTOR, _END_SHARE = 1.5, 0.1


@dataclass(frozen=True, eq=False)
class AnswerProfile:
    """How often each class was answered, and a histogram of the log-odds. Those of batches add up.

    The log-odds are of the positive class, or without one of each row's likeliest class.
    ``AnswerProfile()`` has no rows, and nothing differs from it.
    """

    classes: tuple[Any, ...] = ()
    positive: int | None = None
    answered: NDArray = field(default_factory=lambda: np.zeros(0, int))
    histogram: NDArray = field(default_factory=lambda: np.zeros(0, int))

    @classmethod
    def of(cls, predictions: Predictions, classes: tuple[Any, ...], positive: int | None) -> Self:
        probabilities = predictions.probabilities
        chances = probabilities.max(axis=1) if positive is None else probabilities[:, positive]
        log_odds = logit(chances.clip(0, 1)).clip(_LOG_ODDS[0], _LOG_ODDS[-1])
        bins = np.rint((log_odds - _LOG_ODDS[0]) / (_LOG_ODDS[1] - _LOG_ODDS[0])).astype(int)
        answered = np.bincount(predictions.codes, minlength=predictions.n_classes)
        return cls(classes, positive, answered, np.bincount(bins, minlength=len(_LOG_ODDS)))

    def __add__(self, other: "AnswerProfile") -> "AnswerProfile":
        if not (self.rows and other.rows):
            return self if self.rows else other
        answered, histogram = self.answered + other.answered, self.histogram + other.histogram
        return replace(self, answered=answered, histogram=histogram)

    @property
    def rows(self) -> int:
        return int(self.answered.sum())

    @property
    def rates(self) -> NDArray:
        """The share of the rows that got each class as their answer."""
        return self.answered / max(self.rows, 1)

    @property
    def middle(self) -> NDArray:
        """The two log-odds between which four rows in five lie."""
        return _LOG_ODDS[np.searchsorted(self._cumulative, [0.1, 0.9])]

    def changed_rate(self, batch: "AnswerProfile") -> int | None:
        """Return the class that a batch gets far more or less often: the positive one, if it is."""
        if min(self.rows, batch.rows) < _FEWEST_ANSWERS:
            return None
        # With Anscombe's correction, rare answers need no test of their own.
        before, after = ((p.answered + 3 / 8) / (p.rows + 3 / 4) for p in (self, batch))
        errors = np.abs(cohens_h(before, after)) / np.sqrt(1 / self.rows + 1 / batch.rows)
        large = np.abs(logit(before) - logit(after)) > np.log(_FACTOR)
        changed = (errors > _SURE) & large & (self.rates != batch.rates)
        if self.positive is not None and changed[self.positive]:
            return self.positive
        return int((errors * changed).argmax()) if changed.any() else None

    def changed_spread(self, batch: "AnswerProfile") -> bool:
        """Say whether a batch's log-odds lie elsewhere, or spread far more or less."""
        if min(self.rows, batch.rows) < _FEWEST_ANSWERS:
            return False
        least = max(np.log(_END_FACTOR), _END_SHARE * np.ptp(self.middle))
        if np.abs(self.middle - batch.middle).max() < least:
            return False
        noise = np.sqrt(1 / self.rows + 1 / batch.rows)
        deviations, kurtoses = zip(self._moments(), batch._moments(), strict=True)
        error = noise * np.sqrt(max(*kurtoses, 2) - 1) / 2
        widened = np.ptp(np.log(deviations)) > max(np.log(_FACTOR), _SURE * error)
        displaced = np.abs(self._cumulative - batch._cumulative).max()
        return bool(widened or displaced > max(_DISPLACED, _SURE * noise / 1.7))

    @property
    def _cumulative(self) -> NDArray:
        return self.histogram.cumsum() / self.rows

    def _moments(self) -> tuple[float, float]:
        """Return the standard deviation and the kurtosis of the log-odds."""
        shares = self.histogram / self.rows
        squares = (_LOG_ODDS - shares @ _LOG_ODDS) ** 2
        variance = shares @ squares + (_LOG_ODDS[1] - _LOG_ODDS[0]) ** 2
        return np.sqrt(variance), shares @ squares**2 / variance**2


@dataclass(frozen=True, eq=False)
class Profile:
    """Each feature's histogram and quantiles in some encoded rows, and the model's ``answers``.

    The histograms have exact shares, which a test of rare values needs. ``edges`` has the shape
    (n_edges, n_features), and ``shares`` of the ``rows`` has two more bins: values above the last
    edge, and gaps. The features in ``coded`` are categories. Their edges hold the codes that have a
    bin to themselves, those of unlisted levels and of the commonest; the rest share the other bins.
    ``singletons`` has for each the share of levels seen once, which is how many later rows will
    have a new level.

    ``quantiles`` are typical rows, for explanations and outages: (n_quantiles, n_features), in the
    order of `Schema.parts`, each column sorted with gaps last. A wide sparse table has one row of
    them, each column's mean size where it is not 0, and as ``density`` the share of such cells.

    >>> from fewshift.tables.inference import infer_schema
    >>> source, target = np.random.default_rng(0).normal(size=(2, 200, 3))
    >>> target[:, 2] += 3
    >>> Profile.of(infer_schema(source), source).far(target)
    [2]
    """

    edges: NDArray[np.float64]
    shares: NDArray[np.float32]
    rows: int
    coded: tuple[int, ...]
    singletons: tuple[float, ...]
    quantiles: NDArray
    density: NDArray | None = None
    answers: AnswerProfile = field(default_factory=AnswerProfile)

    @classmethod
    def of(cls, schema: Schema, values: Any, answers: AnswerProfile | None = None) -> Self:
        """Summarise encoded rows, dense or sparse."""
        sample = sample_values(values, most_rows=5000, most_cells=8_000_000)
        edges = quantiles(sample, _EDGE_LEVELS)
        slack = rounding(edges, edges[-1] - edges[0])
        # An edge under the least value shows a fall from a constant or from a floor.
        edges = np.vstack([np.nextafter(edges[0] - slack[0], -np.inf), edges + slack])
        levels, singletons = level_counts(schema.feature_columns), []
        for j, n_levels in levels.items():
            listed = level_shares(sample[:, j], n_levels)[:-1]
            counts = np.rint(listed * np.sum(~np.isnan(sample[:, j])))
            singletons.append(float(listed[counts == 1].sum()))
            named = np.r_[n_levels - 1, np.argsort(-listed, kind="stable")][:_NAMED_LEVELS]
            edges[:, j] = np.pad(named, (0, len(edges) - len(named)), constant_values=-1)
        coded = tuple(levels)
        shares = _histograms(sample, edges, coded).astype(np.float32)
        typical, density = _typical_rows(schema, values)
        answers = answers or AnswerProfile()
        return cls(edges, shares, len(sample), coded, tuple(singletons), typical, density, answers)

    def far(self, values: Any) -> list[int]:
        """Return the features in which encoded rows differ surely and much, furthest first."""
        if values.shape[0] < _FEWEST_ROWS:
            return []
        sample = sample_values(values, most_rows=500, most_cells=500_000)
        before, after = self.shares.astype(float), _histograms(sample, self.edges, self.coded)
        test = ShareTest(sample.shape[1], _FALSE_ALARMS, _LEAST_EFFECT)
        change = test.compare(before, self.rows, after, len(sample))
        if coded := list(self.coded):  # their bins have no order, so each is tested by itself
            p, q = before[:-1, coded], after[:-1, coded]
            n, m = self.rows * p.sum(axis=0), len(sample) * q.sum(axis=0)
            p, q = (side / np.maximum(side.sum(axis=0), 1e-300) for side in (p, q))
            # The first bin, of unlisted levels, may grow by the share of singletons.
            unlisted = np.clip(q[0], p[0], p[0] + self.singletons)
            p = np.vstack([unlisted, p[1:] * (1 - unlisted) / np.maximum(1 - p[0], 1e-12)])
            change.values_differ[coded] = test.differ(p, n, q, m).any(axis=0)
            change.distance[coded] = np.abs(p - q).sum(axis=0) / 2 * (n * m > 0)
        distances = np.maximum(change.distance, np.abs(after[-1] - before[-1]))
        far = np.flatnonzero(change.values_differ | change.gaps_differ)
        return far[np.argsort(-distances[far], kind="stable")].tolist()


def _histograms(values: NDArray, edges: NDArray, coded: tuple[int, ...]) -> NDArray:
    bins = binned(values, edges)
    for j in coded:
        known = ~np.isnan(values[:, j])
        codes = values[known, j]
        named = codes[:, None] == edges[:_NAMED_LEVELS, j]
        shared = _NAMED_LEVELS + codes % (len(edges) + 1 - _NAMED_LEVELS)
        bins[known, j] = np.where(named.any(axis=1), named.argmax(axis=1), shared)
    return histograms(bins, len(edges) + 2)


def _typical_rows(schema: Schema, values: Any) -> tuple[NDArray, NDArray | None]:
    """Return a profile's ``quantiles`` and ``density``."""
    width = len(schema.feature_names)
    if schema.sparse and width == len(schema.columns) > _NARROW:
        sizes = abs(sparse.csr_matrix(values))
        sizes.data = np.nan_to_num(sizes.data)
        totals, counts = sizes.sum(axis=0).A1, (sizes > 0).sum(axis=0).A1
        means = np.divide(totals, counts, out=np.ones(width), where=counts > 0)
        return means[None].astype(np.float32), counts / values.shape[0]
    count = _QUANTILES if width <= _NARROW else _WIDE_QUANTILES
    sample = sample_values(values, most_rows=4000, most_cells=1_000_000)[:, schema.parts[1]]
    places = ((np.arange(count) + 0.5) / count * len(sample)).astype(int)
    return np.sort(sample, axis=0)[places].astype(np.float32), None
