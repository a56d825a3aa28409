"""A small summary of the rows a model was adapted to, for checking later batches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from fewshift.drift.bins import (
    binned,
    difference,
    evidence_needed,
    histograms,
    quantiles,
    rounding,
    shares_differ,
)
from fewshift.drift.categories import level_counts, level_shares
from fewshift.errors import InputError
from fewshift.evaluation.answers import Predictions
from fewshift.findings import counted, quoted
from fewshift.methods.matrices import sample_values
from fewshift.tables.column import Column

# --- A summary of a model's answers, by which a batch is checked before any label arrives.


_LOG_ODDS = np.linspace(-10, 10, 401)
_FEWEST_ROWS = 50
# A warning needs a change that is both sure, in standard errors, and large: the odds of an answer
# or the deviation of the log-odds doubled or halved, or this share of the rows displaced.
_SURE = 3.5
_FACTOR = 2.0
_DISPLACED = 0.3
# Where probabilities bunch up, a trifling move displaces many rows. So the odds at an end of the
# range that the warning quotes must also change by this factor, and by this share of the range.
_END_FACTOR, _END_SHARE = 1.5, 0.1


@dataclass(frozen=True, eq=False)
class AnswerProfile:
    """How often each class was answered, and a histogram of the log-odds. Those of batches add up.

    The log-odds are of the positive class, or without one of each row's likeliest class.
    """

    classes: tuple[Any, ...]
    positive: int | None
    answered: NDArray
    histogram: NDArray

    @classmethod
    def of(cls, predictions: Predictions, classes: tuple[Any, ...], positive: int | None) -> Self:
        probabilities = predictions.probabilities
        said = probabilities.max(axis=1) if positive is None else probabilities[:, positive]
        log_odds = logit(said.clip(0, 1)).clip(_LOG_ODDS[0], _LOG_ODDS[-1])
        bins = np.rint((log_odds - _LOG_ODDS[0]) / (_LOG_ODDS[1] - _LOG_ODDS[0])).astype(int)
        return cls(
            classes,
            positive,
            np.bincount(predictions.codes, minlength=probabilities.shape[1]),
            np.bincount(bins, minlength=len(_LOG_ODDS)),
        )

    def __add__(self, other: "AnswerProfile") -> "AnswerProfile":
        answered, histogram = self.answered + other.answered, self.histogram + other.histogram
        return replace(self, answered=answered, histogram=histogram)

    @property
    def rows(self) -> int:
        return int(self.answered.sum())

    @property
    def rates(self) -> NDArray:
        """The share of the rows that got each class as their answer."""
        return self.answered / max(self.rows, 1)

    def departures(self, batch: "AnswerProfile") -> tuple[str, ...]:
        """Say how a batch's answers are far from these. Fewer than 50 rows never are."""
        if min(self.rows, batch.rows) < _FEWEST_ROWS:
            return ()
        classes, positive = self.classes, self.positive
        noise = np.sqrt(1 / self.rows + 1 / batch.rows)
        sentences = []
        if (code := self._changed_rate(batch, noise)) is not None:
            sentences.append(
                f"The model answers {quoted(classes[code])} for {batch.rates[code]:.1%} of "
                f"{counted(batch.rows, 'row')}, where it expects {self.rates[code]:.1%}."
            )
        if self._changed_spread(batch, noise):
            what = "the likeliest class" if positive is None else quoted(classes[positive])
            sentences.append(
                f"The probability of {what} lies between {batch._middle()} for four rows in five, "
                f"where the model expects {self._middle()}."
            )
        if not sentences:
            return ()
        return (" ".join([*sentences, "Check the rows, and label some to learn if it is right."]),)

    def _changed_rate(self, batch: "AnswerProfile", noise: float) -> int | None:
        # The arcsine evens out a share's variance, so that rare answers need no test of their own.
        ours, theirs = ((p.answered + 3 / 8) / (p.rows + 3 / 4) for p in (self, batch))
        errors = 2 * np.abs(np.arcsin(np.sqrt(ours)) - np.arcsin(np.sqrt(theirs))) / noise
        large = np.abs(logit(ours) - logit(theirs)) > np.log(_FACTOR)
        changed = (errors > _SURE) & large & (self.rates != batch.rates)
        if self.positive is not None and changed[self.positive]:
            return self.positive
        return int((errors * changed).argmax()) if changed.any() else None

    def _changed_spread(self, batch: "AnswerProfile", noise: float) -> bool:
        least = max(np.log(_END_FACTOR), _END_SHARE * np.ptp(self._ends()))
        if np.abs(self._ends() - batch._ends()).max() < least:
            return False
        displaced = np.abs(self._cumulative() - batch._cumulative()).max()
        (ours, our_tails), (theirs, their_tails) = self._moments(), batch._moments()
        error = noise * np.sqrt(max(our_tails, their_tails, 2) - 1) / 2
        widened = abs(np.log(theirs / ours)) > max(np.log(_FACTOR), _SURE * error)
        return bool(widened or displaced > max(_DISPLACED, _SURE * noise / 1.7))

    def _cumulative(self) -> NDArray:
        return self.histogram.cumsum() / self.rows

    def _moments(self) -> tuple[float, float]:
        """The deviation and the kurtosis of the log-odds."""
        shares = self.histogram / self.rows
        squares = (_LOG_ODDS - shares @ _LOG_ODDS) ** 2
        variance = shares @ squares + (_LOG_ODDS[1] - _LOG_ODDS[0]) ** 2
        return np.sqrt(variance), shares @ squares**2 / variance**2

    def _ends(self) -> NDArray:
        """Return the log-odds between which four rows in five lie."""
        return _LOG_ODDS[np.searchsorted(self._cumulative(), [0.1, 0.9])]

    def _middle(self) -> str:
        low, high = expit(self._ends())
        return f"{low:.1%} and {high:.1%}"


# --- A small summary of the rows a model was adapted to, for checking later batches.


_LEVELS = np.array([0, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 1])
_NAMED_LEVELS = 6
_FEWEST_ROWS_PROFILE = 20
_FALSE_ALARMS = 0.002
_LEAST_EFFECT = 0.6


@dataclass(frozen=True)
class Departure:
    """The columns in which a batch is far from a profile, furthest first.

    ``distances`` has one entry for each of them: the largest difference, from 0 to 1, in the share
    of rows below some value, of some levels, or of gaps.
    """

    features: tuple[int, ...] = ()
    distances: tuple[float, ...] = ()

    @property
    def far(self) -> bool:
        return bool(self.features)


@dataclass(frozen=True, eq=False)
class Profile:
    """Quantiles of each column, the share of rows between them, and the rows these rest on.

    ``edges`` has the shape (n_edges, n_columns). ``shares`` has two more rows: values above the last
    edge, and gaps. ``Profile(edges, shares, rows)`` restores a stored one.

    The columns listed in ``coded`` are categories. Their ``edges`` hold the codes that have a bin
    to themselves, those of unlisted levels and of the commonest; the rest share the other bins.
    ``singletons`` has, for each, the share of levels seen once. If the schema listed its levels
    from these very rows, later ones will have that many more new levels.

    Examples
    --------
    >>> import numpy as np
    >>> source, target = np.random.default_rng(0).normal(size=(2, 200, 3))
    >>> target[:, 2] += 3
    >>> Profile.of(source).compare(target).features
    (2,)
    """

    edges: NDArray[np.float64]
    shares: NDArray[np.float32]
    rows: int
    coded: tuple[int, ...] = ()
    singletons: tuple[float, ...] = ()

    @classmethod
    def of(cls, matrix: Any, columns: Sequence[Column] | None = None) -> Self:
        """Summarise a float array with NaN for gaps, or a sparse matrix, of these ``columns``."""
        values = sample_values(matrix, most_rows=5000, most_cells=8_000_000)
        if len(values) == 0:
            raise InputError("A profile needs at least one row.")
        edges = quantiles(values, _LEVELS)
        slack = rounding(edges, edges[-1] - edges[0])
        # An edge under the least value shows a fall from a constant or from a floor.
        edges = np.vstack([np.nextafter(edges[0] - slack[0], -np.inf), edges + slack])
        levels = level_counts(columns)
        singletons = []
        for j, n_levels in levels.items():
            listed = level_shares(values[:, j], n_levels)[:-1]
            counts = np.rint(listed * np.sum(~np.isnan(values[:, j])))
            singletons.append(float(listed[counts == 1].sum()))
            common = np.argsort(-listed, kind="stable")
            named = np.r_[n_levels - 1, common][:_NAMED_LEVELS]
            edges[:, j] = np.pad(named, (0, len(edges) - len(named)), constant_values=-1)
        shares = histograms(_bins(values, edges, tuple(levels)), len(edges) + 2)
        return cls(edges, shares.astype(np.float32), len(values), tuple(levels), tuple(singletons))

    def compare(self, batch: Any) -> Departure:
        """Find the columns of a batch that differ surely, and by about 0.75 deviations or more.

        About one in 500 batches like the profiled rows raises a false alarm, at any size or
        width. Fewer than 20 rows never do.
        """
        values = sample_values(batch, most_rows=500, most_cells=500_000)
        if values.shape[1] != self.edges.shape[1]:
            raise InputError(
                f"The batch has {values.shape[1]} columns and the profile {self.edges.shape[1]}."
            )
        if len(values) < _FEWEST_ROWS_PROFILE:
            return Departure()
        shares = histograms(_bins(values, self.edges, self.coded), len(self.shares))
        found = difference(
            self.shares.astype(float), self.rows, shares, len(values),
            false_alarms=_FALSE_ALARMS, least_effect=_LEAST_EFFECT,
        )  # fmt: skip
        if coded := list(self.coded):
            ours, theirs = self.shares[:-1, coded].astype(float), shares[:-1, coded]
            n, m = self.rows * ours.sum(axis=0), len(values) * theirs.sum(axis=0)
            ours, theirs = (side / np.maximum(side.sum(axis=0), 1e-300) for side in (ours, theirs))
            ours = _allowing_new_levels(ours, np.array(self.singletons), theirs[0])
            needed = evidence_needed(values.shape[1], _FALSE_ALARMS)
            differ = shares_differ(ours, n, theirs, m, needed, _LEAST_EFFECT)
            found.values_differ[coded] = differ.any(axis=0)
            found.distance[coded] = np.abs(ours - theirs).sum(axis=0) / 2 * (n * m > 0)
        distances = np.maximum(found.distance, np.abs(shares[-1] - self.shares[-1]))
        far = np.flatnonzero(found.values_differ | found.gaps_differ)
        far = far[np.argsort(-distances[far], kind="stable")]
        return Departure(tuple(far.tolist()), tuple(distances[far].tolist()))


def _bins(values: NDArray, edges: NDArray, coded: Sequence[int]) -> NDArray[np.uint8]:
    bins = binned(values, edges)
    for j in coded:
        known = ~np.isnan(values[:, j])
        codes = values[known, j]
        named = codes[:, None] == edges[:_NAMED_LEVELS, j]
        shared = _NAMED_LEVELS + codes % (len(edges) + 1 - _NAMED_LEVELS)
        bins[known, j] = np.where(named.any(axis=1), named.argmax(axis=1), shared)
    return bins


def _allowing_new_levels(shares: NDArray, singletons: NDArray, found: NDArray) -> NDArray:
    """Move the share of unlisted levels, the first, up to ``singletons`` towards what was found."""
    unlisted = np.clip(found, shares[0], shares[0] + singletons)
    return np.vstack([unlisted, shares[1:] * (1 - unlisted) / np.maximum(1 - shares[0], 1e-12)])
