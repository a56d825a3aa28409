"""Are these rows unusual? The one place where training runs and scoring ask.

A `Monitor` measures encoded rows against a model's profile. Its `BatchStats` add up, so rows that
are streamed get the findings of the whole table. `CHECKS` turns them into findings.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from fewshift.drift.histograms import divergence
from fewshift.drift.periods import cyclic
from fewshift.drift.profile import AnswerProfile, Profile
from fewshift.drift.units import duration_unit
from fewshift.evaluation.answers import Predictions
from fewshift.findings import Finding, Severity, counted, listed, quoted
from fewshift.methods.matrices import sample_values
from fewshift.tables.column import Column
from fewshift.tables.schema import CellCounts, Encoded, Schema
from fewshift.tables.units import SECONDS

# Masks the texts that have hardly a word that the model knows, with their usual share.
UnknownWords = tuple[Callable[[Sequence[str]], NDArray], float]

# Columns with a smaller share of a model's importance change few decisions when they fail or move.
LEAST_RELIANCE = 0.05
# Gaps or unseen categories are a warning once they fill this much more of the rows than they did in
# the profile, with this log-likelihood ratio, which chance gives to one batch in a thousand.
_LEAST_EXCESS, _LEAST_EVIDENCE = 0.1, 5.0
# An outlier lies this many widths of the known range beyond its ends. After 300 training rows, a
# fresh log-normal value does about once in 5,000, and a normal one never.
_OUTLIER_WIDTHS = 3
# A large batch has long tails, so outliers in fewer of its rows than this draw no warning.
_LEAST_OUTLIER_SHARE = 0.001
_MOST_NAMED = 5  # columns, in one batch's findings of one kind


@dataclass(frozen=True)
class BatchStats:
    """What was measured in some rows. Those of batches add up, starting from ``BatchStats()``.

    ``outliers`` has, by column, their number and a sentence about one. ``far`` maps each feature
    that is far from the profile to its column, and ``reliance`` has those columns' shares of the
    importance. ``usual_gaps`` and ``usual_unseen`` are shares of the profile's rows, by column.
    """

    counts: CellCounts = field(default_factory=CellCounts)
    outliers: Mapping[str, tuple[int, str]] = field(default_factory=dict)
    far: Mapping[str, str] = field(default_factory=dict)
    answers: AnswerProfile = field(default_factory=AnswerProfile)
    expected: AnswerProfile = field(default_factory=AnswerProfile)
    reliance: Mapping[str, float] = field(default_factory=dict)
    usual_gaps: Mapping[str, float] = field(default_factory=dict)
    usual_unseen: Mapping[str, float] = field(default_factory=dict)

    def __add__(self, other: "BatchStats") -> "BatchStats":
        outliers = dict(self.outliers)
        for name, (count, example) in other.outliers.items():
            earlier, example = outliers.get(name, (0, example))
            outliers[name] = earlier + count, example
        return replace(
            self if self.rows else other,  # for what comes from the profile
            counts=self.counts + other.counts,
            outliers=outliers,
            far={**self.far, **other.far},
            answers=self.answers + other.answers,
            reliance={**self.reliance, **other.reliance},
        )

    @property
    def rows(self) -> int:
        return self.answers.rows

    def answered(self, code: int) -> int:
        """Return how many rows got this class as their answer."""
        return int(self.answers.answered[code]) if self.rows else 0

    def findings(self, broken: Collection[str] = ()) -> list[Finding]:
        """Run every check. A column that is ``broken``, or has many gaps, gets no more warnings."""
        cells = list(_cell_warnings(self._without(broken)))
        told = {name for found in cells if found.severity == "warning" for name in found.columns}
        others = self._without({*broken, *told})
        return [*cells, *(finding for check in CHECKS for finding in check(others))]

    def _without(self, columns: Collection[str]) -> "BatchStats":
        def others(by_column: Mapping[str, Any]) -> dict[str, Any]:
            return {name: value for name, value in by_column.items() if name not in columns}

        gaps, unseen = Counter(others(self.counts.gaps)), Counter(others(self.counts.unseen))
        return replace(
            self,
            counts=replace(self.counts, gaps=gaps, unseen=unseen),
            outliers=others(self.outliers),
            far={feature: name for feature, name in self.far.items() if name not in columns},
        )


@dataclass(frozen=True, eq=False)
class Monitor:
    """Checks encoded rows against a profile, in the features that a model ``relies_on``.

    ``importances`` returns each column's share of the model's effects. It is slow, so it is called
    only once a column is found broken or far. ``unknown_words`` has an entry for each text feature.
    """

    schema: Schema
    profile: Profile
    relies_on: NDArray
    importances: Callable[[], NDArray]
    unknown_words: Mapping[int, UnknownWords] = field(default_factory=dict)

    def check(self, encoded: Encoded, predictions: Predictions) -> BatchStats:
        """Measure a batch and the model's answers to it."""
        outliers, far = self._outliers(encoded.values), self._far(encoded.values)
        answers, expected = self._answers(predictions), self.profile.answers
        reliance = {name: self.reliance(name) for name in far.values()}
        return BatchStats(encoded.counts, outliers, far, answers, expected, reliance, *self._usual)

    def reliance(self, column: str) -> float:
        """Return a column's share of the model's importance."""
        return float(self.importances()[self.schema.names.index(column)])

    @cached_property
    def watched_columns(self) -> NDArray:
        """The positions of the columns that are checked."""
        return np.flatnonzero(np.logical_or.reduceat(self._watched, self.schema.starts[:-1]))

    def far_features(self, values: Any) -> tuple[str, ...]:
        """Name the features in which encoded rows are far from the profile, furthest first."""
        return tuple(self._far(values))

    def unexpected_answers(self, predictions: Predictions) -> list[Finding]:
        """Warn if the flag rate or the spread of some answers is far from the profile's."""
        answers = self._answers(predictions)
        return BatchStats(answers=answers, expected=self.profile.answers).findings()

    def _answers(self, predictions: Predictions) -> AnswerProfile:
        expected = self.profile.answers
        return AnswerProfile.of(predictions, expected.classes, expected.positive)

    @cached_property
    def _watched(self) -> NDArray[np.bool_]:
        """The features that are read, less history: new customers are no fault, and its feed has
        checks of its own."""
        derived = [column.name in self.schema.derived for column in self.schema.feature_columns]
        return self.relies_on & ~np.array(derived)

    @cached_property
    def _compared(self) -> NDArray[np.bool_]:
        return self._watched & ~cyclic(self.schema.feature_columns)

    @cached_property
    def _usual(self) -> tuple[dict[str, float], dict[str, float]]:
        """The shares of gaps and of unseen categories that new rows may have, by column."""
        profile, columns = self.profile, self.schema.feature_columns
        # One row more, since the profile cannot see what is rarer than that.
        shares = profile.shares + 1 / (profile.rows + 1)
        gaps = {columns[j].name: float(shares[-1, j]) for j in self.schema.starts[:-1]}
        levels = zip(profile.coded, profile.singletons, strict=True)
        return gaps, {columns[j].name: float(shares[0, j]) + once for j, once in levels}

    def _far(self, values: Any) -> dict[str, str]:
        """Map the far features to their columns. Later dates do not count: all new rows have them."""

        def is_later_date(j: int) -> bool:
            # A date is encoded as the time since the training table's median.
            is_date = columns[j].kind == "date"
            return is_date and float(np.mean(sample_values(values[:, [j]], 500, 500) >= 0)) > 0.5

        names, columns = self.schema.feature_names, self.schema.feature_columns
        far = (j for j in self.profile.far(values) if self._compared[j] and not is_later_date(j))
        return {names[j]: columns[j].name for j in far}

    @cached_property
    def _known_ranges(self) -> NDArray:
        """Each number's least and greatest value in the source and the target; NaN for the rest."""
        ranges = np.array(self.profile.edges[[0, -1]])
        for j, column in enumerate(self.schema.feature_columns):
            seen = np.append(ranges[:, j], np.array(column.span) - column.offset)
            seen = seen[np.isfinite(seen)]
            is_checked = column.kind == "number" and self._compared[j] and len(seen)
            ranges[:, j] = (seen.min(), seen.max()) if is_checked else np.nan
        return ranges

    def _outliers(self, values: Any) -> dict[str, tuple[int, str]]:
        """Find single values far outside the known range, which a histogram would miss."""
        if not isinstance(values, np.ndarray) or not len(values):
            return {}
        low, high = self._known_ranges
        below, above = low - _OUTLIER_WIDTHS * (high - low), high + _OUTLIER_WIDTHS * (high - low)
        has_outliers = (np.fmin.reduce(values) < below) | (np.fmax.reduce(values) > above)
        found = {}
        for j in np.flatnonzero(has_outliers):
            column, cells = self.schema.feature_columns[j], values[:, j]
            far = np.sort(cells[(cells < below[j]) | (cells > above[j])])
            figures = np.array([far[len(far) // 2], low[j], high[j]]) + column.offset
            found[column.name] = len(far), _outlier_in_words(column, *figures)
        return found


def cell_findings(counts: CellCounts, severity: Severity = "note") -> list[Finding]:
    """Say what was unusual in rows that could still be encoded. This needs no profile.

    ``severity`` is that of the cells that may have been misread.

    >>> print(*cell_findings(CellCounts(5, gaps={"age": 1}) + CellCounts(5, gaps={"age": 2})))
    3 gaps in 1 column: 'age'.
    """
    findings = []

    def add(code: str, columns: Iterable[str], text: str, severity: Severity = "note") -> None:
        findings.append(Finding(code, text, severity, tuple(dict.fromkeys(columns))))

    if extra := counts.extra:
        text = f"{counted(len(extra), 'extra column')} ignored: {listed(extra)}."
        add("extra_columns", extra, text)
    if moved := counts.moved:
        text = f"{counted(len(moved), 'column')} in another order, matched by name."
        add("reordered_columns", moved, text)
    if infinite := counts.infinite:
        cells = counted(sum(infinite.values()), "infinite or huge value")
        text = f"{cells} taken as missing, in {listed(infinite)}."
        add("infinite_values", infinite, text, severity)
    if empty := [name for name, count in counts.gaps.items() if count == counts.rows]:
        text = f"{counted(len(empty), 'column')} with no value at all: {listed(empty)}."
        add("empty_columns", empty, text)
    if gaps := {name: count for name, count in counts.gaps.items() if count < counts.rows}:
        cells = counted(sum(gaps.values()), "gap")
        add("gaps", gaps, f"{cells} in {counted(len(gaps), 'column')}: {listed(gaps)}.")
    if unseen := counts.unseen:
        shown = [f"{listed(counts.examples[name])} in {name!r}" for name in unseen]
        cells = counted(sum(unseen.values()), "cell")
        text = f"Unseen categories in {cells}: {'; '.join(shown[:_MOST_NAMED])}."
        add("unseen_categories", unseen, text)
    if codes := counts.codes:
        shown = [f"{code} in {quoted(name)}" for name, code in codes]
        cells = counted(sum(codes.values()), "cell")
        text = f'Codes for "missing" in {cells}, read as gaps: {"; ".join(shown[:_MOST_NAMED])}.'
        add("missing_codes", (name for name, _ in codes), text)
    if restyled := counts.restyled:
        cells = counted(sum(restyled.values()), "cell")
        text = (
            f"The decimal mark differs from that of training in {cells} of {listed(restyled)}. "
            "Cells that fit either mark, such as 1,234, are read as in training."
        )
        add("decimal_mark", restyled, text, severity)
    return [*findings, *counts.findings]


def _cell_warnings(stats: BatchStats) -> Iterator[Finding]:
    """Yield the cells' findings. Gaps and unseen categories warn where they are many, and new."""
    counts, gaps = stats.counts, Counter(stats.counts.gaps)
    for (name, _), count in counts.codes.items():
        gaps[name] += count
    many_gaps = _more_than_usual(gaps, counts.rows, stats.usual_gaps)
    many = dict.fromkeys(("gaps", "empty_columns", "missing_codes"), many_gaps)
    many["unseen_categories"] = _more_than_usual(counts.unseen, counts.rows, stats.usual_unseen)
    for finding in cell_findings(counts, "warning"):
        if named := tuple(c for c in finding.columns if c in many.get(finding.code, ())):
            advice = f"That is far more than in training for {listed(named)}."
            finding = replace(finding, severity="warning", columns=named, advice=advice)
        yield finding


def _more_than_usual(cells: Mapping[str, int], rows: int, usual: Mapping[str, float]) -> set[str]:
    shares = ((name, count / rows, usual.get(name, 0.0)) for name, count in cells.items())
    return {
        name
        for name, share, before in shares
        if share >= before + _LEAST_EXCESS and rows * divergence(share, before) >= _LEAST_EVIDENCE
    }


def _check_outliers(stats: BatchStats) -> Iterator[Finding]:
    least = _LEAST_OUTLIER_SHARE * stats.rows
    names = [name for name, (count, _) in stats.outliers.items() if count >= least]
    for name in names[:_MOST_NAMED]:
        count, example = stats.outliers[name]
        text = (
            f"Column {quoted(name)} has {counted(count, 'value')} far outside what the model has "
            f"seen: {example}"
        )
        yield Finding("outliers", text, "warning", (name,), rows=count)
    if more := tuple(names[_MOST_NAMED:]):
        text = f"There are such values in {counted(len(more), 'more column')}."
        yield Finding("outliers", text, "warning", more)


def _outlier_in_words(column: Column, value: float, low: float, high: float) -> str:
    text = f"{value:.7g}, where it knows {low:.4g} to {high:.4g}."
    if column.unit == SECONDS and (found := duration_unit(value, low, high)):
        unit, factor = found
        text += (
            f" That is {factor:,.0f} times too large, as {unit} would be. Send durations in "
            "seconds, or as text such as PT50M."
        )
    return text


def _check_far(stats: BatchStats) -> Iterator[Finding]:
    if stats.far:
        text = (
            "These rows are far from those that the model was adapted to, in "
            f"{counted(len(stats.far), 'feature')}: {listed(stats.far)}."
        )
        columns = tuple(dict.fromkeys(stats.far.values()))
        if sum(stats.reliance[name] for name in columns) < LEAST_RELIANCE:
            yield Finding("far_rows", f"{text} It hardly relies on them.", "note", columns)
        else:
            advice = "Retrain with them as target."
            yield Finding("far_rows", text, "warning", columns, advice=advice)


def _check_answers(stats: BatchStats) -> Iterator[Finding]:
    def middle(answers: AnswerProfile) -> str:
        return "{:.1%} and {:.1%}".format(*expit(answers.middle))

    expected, answers, sentences = stats.expected, stats.answers, []
    classes, positive = expected.classes, expected.positive
    if (code := expected.changed_rate(answers)) is not None:
        sentences.append(
            f"The model answers {quoted(classes[code])} for {answers.rates[code]:.1%} of "
            f"{counted(answers.rows, 'row')}, where it expects {expected.rates[code]:.1%}."
        )
    if expected.changed_spread(answers):
        what = "the likeliest class" if positive is None else quoted(classes[positive])
        sentences.append(
            f"The probability of {what} lies between {middle(answers)} for four rows in five, "
            f"where the model expects {middle(expected)}."
        )
    if sentences:
        advice = "Check the rows, and label some to learn if it is right."
        yield Finding("unexpected_answers", " ".join(sentences), "warning", advice=advice)


# In the order in which a user reads them.
CHECKS: tuple[Callable[[BatchStats], Iterable[Finding]], ...] = (
    _check_outliers,
    _check_far,
    _check_answers,
)
