"""Each feature's state in the target (stable, moved or broken), and a sentence that says why."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from fewshift.drift.histograms import (
    ShareTest,
    cohens_h,
    cumulative,
    histograms,
    level_shares,
    mid_ranks,
)
from fewshift.drift.links import Links, class_links, feature_links
from fewshift.drift.samples import FALSE_ALARMS, N_BINS, Samples
from fewshift.evaluation.answers import effective_rows
from fewshift.findings import listed, quoted
from fewshift.tables.column import Column
from fewshift.tables.dates import date_text
from fewshift.tables.text import WORD, Spans, Texts, joined, kinds

State = Literal["stable", "moved", "broken"]

# Cohen's h of a change that matters: 0.3 standard deviations, or from 20% of the rows to 31%.
_LEAST_EFFECT = 0.25
# A column is stuck or empty at the first share of rows, if the source had at most the second.
_NEARLY_ALL, _CLEARLY_FEWER = 0.95, 0.75
# Once this share of the columns has moved, only a link that falls this far is a fault.
_BROAD_SHIFT, _LARGE_FALL = 0.25, 0.7
_FEWEST_LABELS = 10  # of the target, for a link with the class
_MOST_TESTED = 30  # levels of a category, one by one
_MOST_TEXTS, _FEWEST_TEXTS = 3000, 5  # that are read; that have a word, for it to be compared
# The levels or words that a report shows, and that a sentence names.
_MOST_LISTED, _MOST_NAMED = 8, 3
_NOTABLE = 0.02  # a change in a level's share that is worth a sentence
_TRUSTED = " It is trusted, so it is kept."


@dataclass(frozen=True)
class Spread:
    """A feature in one table: its 5th, 50th and 95th percentiles, its share of gaps, and its link.

    The percentiles are None for a category, a text, or only gaps. ``link`` is the rank correlation
    with what the other features predict, by the source's rule.
    """

    low: float | None
    median: float | None
    high: float | None
    gaps: float
    link: float


@dataclass(frozen=True)
class LevelShare:
    """A level's or a word's share of the filled cells, the source's at the target's class mix.

    ``level`` is None for the levels that are new, or were too rare to be listed.
    """

    level: str | None
    code: int
    source: float
    target: float

    @property
    def change(self) -> float:
        return self.target - self.source


@dataclass(frozen=True)
class FeatureShift:
    """One feature's state: a moved one is worth keeping and rescaling, a broken one is not."""

    name: str
    state: State
    score: float
    """The transport similarity, as in ``TransportFeatureSelector.scores_``."""
    evidence: str
    distance: float
    """From 0 to 1: how far its distribution, or its share of gaps, is from the source's."""
    source: Spread
    target: Spread
    offset: float = 0.0
    """What encoding took from its values. The spreads have it back."""
    is_date: bool = False
    """Its values are then seconds since 1970."""
    periodic: bool = False
    """It is constant within each period, as a monthly index is, so a new value is no new unit."""
    levels: tuple[LevelShare, ...] = ()
    """Of a category the few levels, and of a text the few words, whose shares changed most."""


class Comparison:
    """Every feature of the target against the source's, with the source weighted to a class mix.

    Arrays run over the features. A pair of them has the source's first.
    """

    def __init__(self, samples: Samples, mix: NDArray) -> None:
        source, target, weights = samples.source, samples.target, samples.weights(mix)
        before, after = histograms(source.bins, N_BINS, weights), histograms(target.bins, N_BINS)
        self._samples, self._histograms = samples, (before, after)
        self._gaps = before[-1], after[-1]

        test = ShareTest(before.shape[1], FALSE_ALARMS, _LEAST_EFFECT)
        self.change = test.compare(before, effective_rows(weights), after, len(target))
        # A stuck feature is stuck at its median, or a category at its commonest level.
        usual, commonest = source.percentiles[1].copy(), target.percentiles[1].copy()
        self._level_shares = {}
        for j, n_levels in samples.levels.items():
            old, new = source.cells[:, j], target.cells[:, j]
            shares = level_shares(old, n_levels, weights), level_shares(new, n_levels)
            found = _compare_levels(old, weights, new, shares, test)
            self.change.distance[j], self.change.values_differ[j] = found
            self._level_shares[j] = shares
            usual[j], commonest[j] = shares[0].argmax(), shares[1].argmax()
        self._at_usual = np.mean(source.cells == usual, axis=0)
        self._at_commonest = (
            np.average(source.cells == commonest, axis=0, weights=weights),
            np.mean(target.cells == commonest, axis=0),
        )

        # A link to a periodic column is a link to time, which a later table need not repeat.
        old = mid_ranks(source.bins, before) * ~samples.periodic
        new = mid_ranks(target.bins, after) * ~samples.periodic
        self._links = links = feature_links(old, weights, new, self.change.values_differ)
        self._class_links = Links(links.source, links.target, np.zeros_like(links.lost))
        if (labelled := target.labels >= 0).sum() >= _FEWEST_LABELS:
            labels = target.labels[labelled]
            alike = samples.weights(np.bincount(labels, minlength=len(mix)))
            self._class_links = class_links(old, source.labels, alike, new[labelled], labels)

    @cached_property
    def states(self) -> NDArray[np.str_]:
        """Each feature's state, as the data alone show it."""
        moved = self.change.values_differ | self.change.gaps_differ
        broken = self._emptied | self._stuck
        # A shuffle leaves a category's shares as they were; with other levels come other links.
        other_levels = self._is_category & self.change.values_differ
        # A broad shift is a new population, in which a weak link may really be gone.
        least_fall = _LARGE_FALL if moved.mean() > _BROAD_SHIFT else 0
        for links in (self._links, self._class_links):
            broken |= links.lost & (links.source - links.target >= least_fall) & ~other_levels
            moved |= links.lost
        moved[list(self._links.pairs)] = True
        return np.where(broken, "broken", np.where(moved, "moved", "stable"))

    def describe(
        self,
        j: int,
        column: Column,
        names: Sequence[str],
        score: float,
        new_levels: Sequence[str],
        *,
        trusted: bool,
    ) -> FeatureShift:
        """Return feature ``j``'s state and evidence, in its column's own values."""
        state, periodic = self.states[j].item(), bool(self._samples.periodic[j])
        levels = self._changed_levels(j, column) if self._is_category[j] else ()
        evidence = self._evidence(j, column, names, levels, new_levels)
        if state == "moved" and periodic:
            evidence += " In the source it seldom changes within a period."
        if state == "broken" and trusted:
            state, evidence = "moved", evidence + _TRUSTED
        distance = float(max(self.change.distance[j], abs(self._gaps[0][j] - self._gaps[1][j])))
        source, target = self._spread(0, j, column), self._spread(1, j, column)
        return FeatureShift(
            str(names[j]), state, score, evidence, distance, source, target,
            offset=float(column.offset), is_date=column.kind == "date", periodic=periodic,
            levels=levels,
        )  # fmt: skip

    def is_about_gaps(self, j: int) -> bool:
        """Say whether the first thing to tell of a changed feature is its gaps."""
        only_gaps = self.change.gaps_differ[j] and not self.change.values_differ[j]
        return bool(self._emptied[j] or (self.states[j] == "moved" and only_gaps))

    @cached_property
    def _is_category(self) -> NDArray[np.bool_]:
        return np.isin(np.arange(len(self._at_usual)), list(self._level_shares))

    @cached_property
    def _emptied(self) -> NDArray[np.bool_]:
        before, after = self._gaps
        return self.change.gaps_differ & (after >= _NEARLY_ALL) & (before <= _CLEARLY_FEWER)

    @cached_property
    def _stuck(self) -> NDArray[np.bool_]:
        """One value has taken over. A feature that was nearly constant anyway must be wholly so."""
        (before, after), was_filled, filled = self._at_commonest, *(1 - gaps for gaps in self._gaps)
        was_varied = self._at_usual <= _CLEARLY_FEWER * was_filled
        # So must a category whose majority only grew: populations differ so, and failed feeds not.
        was_varied &= ~self._is_category | (before <= was_filled / 2)
        has_taken_over = after >= np.where(was_varied, _NEARLY_ALL, 1 - 1e-9) * filled
        is_new = before <= _CLEARLY_FEWER * was_filled
        return self.change.values_differ & ~self._samples.periodic & has_taken_over & is_new

    def _percentiles(self, side: int, j: int, column: Column) -> NDArray:
        sample = self._samples.target if side else self._samples.source
        return sample.percentiles[:, j] + column.offset

    def _spread(self, side: int, j: int, column: Column) -> Spread:
        low, median, high = self._percentiles(side, j, column).tolist()
        gaps, link = self._gaps[side][j], (self._links.target if side else self._links.source)[j]
        if gaps == 1 or np.isnan(low) or self._is_category[j]:
            low = median = high = None
        return Spread(low, median, high, float(gaps), float(link))

    def _changed_levels(self, j: int, column: Column) -> tuple[LevelShare, ...]:
        """Return the levels whose shares changed most, in that order."""
        (before, after), names = self._level_shares[j], (*column.categories, None)
        present = np.flatnonzero(before + after > 0)
        order = np.argsort(-np.abs(after - before)[present], kind="stable")[:_MOST_LISTED]
        return tuple(
            LevelShare(names[code], int(code), float(before[code]), float(after[code]))
            for code in present[order]
        )

    def _evidence(
        self,
        j: int,
        column: Column,
        names: Sequence[str],
        levels: Sequence[LevelShare],
        new_levels: Sequence[str],
    ) -> str:
        if column.cycles:
            return "Follows the calendar, so it is not compared."
        if self.states[j] == "stable":
            return "No clear change."
        gaps = self._gaps[0][j], self._gaps[1][j]
        missing, sentences = f"Missing {_in_rows(*gaps)}", []
        if self._emptied[j]:
            return missing
        if self._is_category[j] and self.change.values_differ[j]:
            rows = "the target's filled cells" if max(gaps) >= 0.01 else "target rows"
            sentences += _levels_in_words(levels, new_levels, rows, stuck=self._stuck[j])
        elif self._stuck[j]:
            return f"Stuck at {self._commonest_in_words(j, column)}"
        elif self.states[j] == "broken":
            return self._lost_link_in_words(j)
        elif self.change.values_differ[j]:
            sentences.append(self._move_in_words(j, column))
        if self.change.gaps_differ[j]:
            sentences.append(missing)
        if self._links.lost[j] or self._class_links.lost[j]:
            sentences.append(self._lost_link_in_words(j))
        if j in self._links.pairs:
            partner = names[self._links.pairs[j]]
            sentences.append(f"No longer goes with {partner}; one of the two may be broken.")
        return " ".join(sentences)

    def _commonest_in_words(self, j: int, column: Column) -> str:
        value = _spelled(self._percentiles(1, j, column)[1], column)
        return f"{value} {_in_rows(self._at_commonest[0][j], self._at_commonest[1][j])}"

    def _lost_link_in_words(self, j: int) -> str:
        links = self._links if self._links.lost[j] else self._class_links
        before, after = links.source[j], links.target[j]
        how = "Now runs against" if after < -before / 2 else "No longer goes with"
        partner = "the other features" if links is self._links else "the class"
        return f"{how} {partner}: the correlation fell from {before:.2f} to {after:z.2f}."

    def _move_in_words(self, j: int, column: Column) -> str:
        """Quote one value's share if that tells most of it; else a threshold, or percentiles."""
        if (
            abs(self._at_commonest[1][j] - self._at_commonest[0][j])
            >= 0.8 * self.change.distance[j]
        ):
            return f"Equals {self._commonest_in_words(j, column)}"
        values = np.r_[self._percentiles(0, j, column), self._percentiles(1, j, column)]
        if len(np.unique(values)) <= 3 or values[1] == values[4]:
            before, after = (1 - cumulative(shares[:, j]) for shares in self._histograms)
            widest = np.abs(before - after).argmax()
            edge = _spelled(self._samples.edges[widest, j] + column.offset, column)
            return f"Above {edge} {_in_rows(before[widest], after[widest])}"
        # Values that are large but close together need more digits to look different.
        digits = 3 + int(np.log10(max(np.abs(values).max() / (np.ptp(values) or np.inf), 1)))
        low, median, high, new_low, new_median, new_high = (
            _spelled(value, column, digits) for value in values
        )
        return (
            f"The median was {median} and is {new_median}. Nine in ten values lay between {low} "
            f"and {high}, and now lie between {new_low} and {new_high}."
        )


def describe_text(
    feature: FeatureShift,
    source: Texts,
    labels: NDArray,
    target: Texts,
    *,
    trusted: bool,
    about_gaps: bool,
) -> FeatureShift:
    """Judge a text column again by its words. ``feature`` is the verdict on its length and gaps.

    A word has changed if its share of the rows is one that no mix of the source's classes gives.
    Text is broken only when it is empty or stuck: new words are what self-training is for.
    """
    rows = _some_texts((labels >= 0) & (source.strings != ""))
    old, new = source[rows], target[_some_texts(target.strings != "")]
    spreads = [Spread(None, None, None, s.gaps, s.link) for s in (feature.source, feature.target)]
    feature = replace(feature, source=spreads[0], target=spreads[1])
    if feature.target.gaps >= _NEARLY_ALL or not (len(old) and len(new)):
        return feature
    commonest = new.corpus.strings[np.bincount(new.codes).argmax()]
    before, after = (float(np.mean(texts.strings == commonest)) for texts in (old, new))
    if after >= _NEARLY_ALL and before <= _CLEARLY_FEWER and len(new) >= _FEWEST_TEXTS:
        evidence = f"Stuck at {quoted(commonest)} in {after:.0%} of the target's filled cells."
        feature = replace(feature, state="broken", evidence=evidence, distance=after - before)
        return replace(feature, state="moved", evidence=evidence + _TRUSTED) if trusted else feature
    words, n_sure, distance = _compare_words(old, labels[rows], new)
    sentences = []
    for start, sign in (("Words that are now commoner", 1), ("Now rarer", -1)):
        if named := [word for word in words[:n_sure] if sign * word.change > 0][:_MOST_NAMED]:
            shown = (f"{quoted(w.level)} ({w.source:.0%} of rows to {w.target:.0%})" for w in named)
            sentences.append(f"{start}: {', '.join(shown)}.")
    if feature.state != "stable":
        sentences.append(feature.evidence if about_gaps else f"Its length: {feature.evidence}")
    return replace(
        feature,
        state="moved" if sentences else "stable",
        evidence=" ".join(sentences) or feature.evidence,
        distance=max(distance, feature.distance),
        levels=words,
    )


def _compare_levels(
    old: NDArray, weights: NDArray, new: NDArray, shares: tuple[NDArray, NDArray], test: ShareTest
) -> tuple[float, bool]:
    """Return the share of a category's rows that changed level, and whether that is sure.

    The commonest levels are tested one by one. To see a change that is spread over many rare ones,
    each half of the rows names the levels that grew, and the other half says by how much.
    """
    known, n_levels = ~np.isnan(old) & (weights > 0), len(shares[0])
    old, weights, new = old[known], weights[known], new[~np.isnan(new)]
    if not (len(old) and len(new)):
        return 0.0, False
    tested = np.argsort(-(shares[0] + shares[1]), kind="stable")[:_MOST_TESTED]
    p, n, q, m = shares[0][tested], effective_rows(weights), shares[1][tested], len(new)
    distance, differ = np.abs(p - q).max(), bool(test.differ(p, n, q, m).any())
    if min(len(old), m) >= 2:
        before = [level_shares(old[half::2], n_levels, weights[half::2]) for half in (0, 1)]
        after = [level_shares(new[half::2], n_levels) for half in (0, 1)]
        grown = [after[1 - half] > before[1 - half] for half in (0, 1)]
        p, q = (np.mean([side[0] @ grown[0], side[1] @ grown[1]]) for side in (before, after))
        # The halves choose for each other, so they count as one test on half of the rows.
        differ |= bool(q > p and test.differ(p, n / 2, q, m / 2))
        distance = max(distance, q - p)
    return float(min(distance, 1)), differ


def _some_texts(usable: NDArray) -> NDArray:
    return np.flatnonzero(usable)[:: 1 + usable.sum() // _MOST_TEXTS]


def _compare_words(
    old: Texts, labels: NDArray, new: Texts
) -> tuple[tuple[LevelShare, ...], int, float]:
    """Return the words that changed most, how many of those surely did, and the distance."""
    both = joined([old, new])
    keys = both.counts.keys[kinds(both.counts.keys) == WORD]
    present = both.counts.of_terms(keys).sign()
    common = np.flatnonzero(present.getnnz(axis=0) >= _FEWEST_TEXTS)
    if not len(common):
        return (), 0, 0.0
    present = present[:, common].tocsc()
    groups = np.r_[np.unique(labels, return_inverse=True)[1], np.full(len(new), -1)]
    members = np.eye(groups.max() + 2)[groups]
    *by_class, after = (present.T @ members / members.sum(axis=0)).T
    before = np.average(by_class, axis=0, weights=members.sum(axis=0)[:-1])
    nearest = np.clip(after, np.min(by_class, axis=0), np.max(by_class, axis=0))
    pooled = (nearest * len(old) + after * len(new)) / len(both)
    # The normal law is too bold about words that few rows have, so the error gets one row more.
    error = np.sqrt(pooled * (1 - pooled) * (1 / len(old) + 1 / len(new)))
    error += 1 / min(len(old), len(new))
    sure = abs(after - nearest) > -ndtri(FALSE_ALARMS / 2 / len(common)) * error
    sure &= abs(cohens_h(nearest, after)) >= _LEAST_EFFECT
    order = np.lexsort((-abs(after - before), ~sure))[:_MOST_LISTED]
    words = []
    for word in order:
        spans = Spans.of([both[present[:, word].indices[:1]].strings[0]])
        spelling = spans.spelling(int(np.argmax(spans.keys == keys[common[word]])))
        words.append(LevelShare(spelling, int(word), float(before[word]), float(after[word])))
    distance = abs(after - before)[sure].sum() / (after + before).sum()
    return tuple(words), int(sure[order].sum()), float(distance)


def _levels_in_words(
    levels: Sequence[LevelShare], examples: Sequence[str], rows: str, *, stuck: bool
) -> list[str]:
    """Name the levels that grew and shrank most, and new ones; of two levels, one says it all."""
    grown, shrunk = (pick(levels, key=lambda share: share.change) for pick in (max, min))
    new = [share for share in levels if share.level is None and share.change >= _NOTABLE]
    named = [share for share in levels if share in (grown, shrunk, *new)]
    sentences = []
    if max(grown.change, -shrunk.change) < _NOTABLE:
        sentences.append("The shares of many levels changed, each a little.")
    for share in [grown] if stuck or len(levels) <= 2 else named:
        if share.level is not None:
            what = f"{'Stuck at' if stuck else 'Equals'} {quoted(share.level)}"
        else:
            what = "New or rare levels" if share.source else "New levels"
            what += f", such as {listed(examples[:_MOST_NAMED])}," if examples else ""
        sentences.append(f"{what} {_in_rows(share.source, share.target, rows)}")
    return sentences


def _in_rows(before: float, after: float, rows: str = "target rows") -> str:
    return f"in {after:z.0%} of {rows}, against {before:z.0%} in the source."


def _spelled(value: float, column: Column, digits: int = 5) -> str:
    """Spell a number, or a date: with its time of day only where days would look the same."""
    if column.kind == "date":
        return date_text(value, with_time=digits > 6)
    return f"{value:,.0f}" if 10**digits <= abs(value) + 0.5 < 1e15 else f"{value:z,.{digits}g}"
