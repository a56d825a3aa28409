"""Outages: columns that have lately gone empty, stuck, unknown or into another unit.

A week of broken rows is lost in a target of months, so every stretch that ends with the newest row
is tested by itself, against what the model was adapted to. No label is read.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import rel_entr
from scipy.stats import rankdata

from fewshift.findings import counted, listed, quoted
from fewshift.gate.evidence import Survey, has_dates
from fewshift.gate.memory import Contender
from fewshift.model.explainer import Reference, to_columns
from fewshift.model.model import Model
from fewshift.tables.column import Column
from fewshift.tables.dates import date_text, parse_times
from fewshift.tables.names import match_column

OutageKind = Literal["gaps", "new_categories", "stuck", "units", "words"]

# Fewer rows than this are a stray record or two, and no outage.
_FEWEST_ROWS = 10
# The newest rows that are searched, and the cells that bound their memory.
_MOST_ROWS, _MOST_CELLS = 200_000, 10_000_000
# The newest texts that are read, and how much of each: enough to tell a language.
_MOST_TEXTS, _MOST_CHARACTERS = 5000, 200
# The chance that sound rows raise an alarm in any column.
_FALSE_ALARMS = 0.002
# The share of the rows that are usually sound which must be affected. Gaps and new categories are
# faults in any number; a sound column, too, repeats values and has large ones.
_AFFECTED = {"gaps": 0.4, "new_categories": 0.4, "stuck": 0.97, "units": 0.65, "words": 0.5}
# The least factor that is taken for a unit: pounds for kilograms are 2.2. A column that follows
# the seasons moves further by itself.
_LEAST_FACTOR, _LEAST_SEASONAL_FACTOR = 1.9, 9.0
# Neighbouring rows agree by this much beyond chance in a column whose values come in runs.
_IN_RUNS = 0.2
# A version that has no record of such columns trusts only those with this many distinct quantiles.
_CONTINUOUS = 30
# Columns with a smaller share of the importance change few decisions when they fail.
_LEAST_RELIANCE = 0.05


@dataclass(frozen=True)
class Outage:
    """What is wrong with a column in the newest ``rows``, the first of which has the time ``since``.

    ``reliance`` is the column's share of the model's effects. One that ``matters``, alone or with
    the other small ones that fail, is an alert; otherwise it is a warning.
    """

    column: str
    kind: OutageKind
    finding: str
    rows: int
    since: str | None
    reliance: float
    matters: bool = False

    @property
    def alert(self) -> str:
        start = f"Since {self.since}, the" if self.since else "The"
        share = f"{self.reliance:.0%}" if self.reliance >= 0.01 else "under 1%"
        return (
            f"{start} column {quoted(self.column)} {self.finding}. It has {share} of the "
            "champion's feature importance. Check where the column comes from."
        )


def find_outages(
    champion: Contender, rows: pd.DataFrame, time: str | None = None, *, in_order: bool = False
) -> tuple[Outage, ...]:
    """Find the outages in the columns that a version reads, the one it relies on most first.

    ``time`` names the column that orders the raw rows. Without it they are tested as one batch,
    unless they are ``in_order`` of arrival. Raises InputError if the version cannot read them.
    """
    model = champion.model
    reference = model.reference or Reference.from_profile(model.schema, model.profile)
    if reference.density is not None or len(rows) < _FEWEST_ROWS:
        return ()  # the cells of a wide sparse table are mostly empty by design
    name = match_column(rows, time)
    times = np.arange(len(rows)) * float(in_order)
    if name is not None:
        times = np.nan_to_num(parse_times(rows[name]), nan=-np.inf)
    most = min(_MOST_ROWS, _MOST_CELLS // len(model.schema.feature_names))
    newest = np.argsort(times, kind="stable")[::-1][:most]
    rows, times = rows.iloc[newest], times[newest]
    cells = _cells(model, rows)
    # Rows of one moment have no order, so a stretch takes all of them or none.
    lengths = np.flatnonzero(np.append(times[1:] != times[:-1], True)) + 1
    search = _Search(lengths[lengths >= _FEWEST_ROWS], np.log(len(model.needed) / _FALSE_ALARMS))
    outages = []
    for index, column in enumerate(model.schema.columns):
        if column.name not in model.needed:
            continue
        usual = reference.quantiles[:, index]
        in_runs = len(np.unique(usual)) < _CONTINUOUS
        if champion.claims.in_runs is not None:
            in_runs = column.name in champion.claims.in_runs
        cause = _Cause(column, cells[:, index], usual, rows, search, in_runs)
        found = cause.gaps()
        if not (found or column.runs_on):  # every batch has its own place in the calendar
            found = cause.new_categories(model) or cause.stuck() or cause.units()
            found = found or cause.unknown_words(model)
        if found:
            start, since = times[found[2] - 1], None
            if name is not None and np.isfinite(start):
                since = date_text(start) if has_dates(rows, name) else f"{name} {start:.10g}"
            outages.append(Outage(column.name, *found, since, float(model.importances[index])))
    small = sum(outage.reliance for outage in outages if outage.reliance < _LEAST_RELIANCE)
    return tuple(
        replace(outage, matters=max(outage.reliance, small) >= _LEAST_RELIANCE)
        for outage in sorted(outages, key=lambda outage: -outage.reliance)
    )


def newest_outages(survey: Survey, version: Contender) -> tuple[Outage, ...]:
    """Find the outages in a run's newest table."""
    rows = survey.sides[-1].frame
    return find_outages(version, rows, survey.roles.time, in_order=survey.streamed)


def columns_in_runs(model: Model, survey: Survey) -> tuple[str, ...]:
    """Name the columns whose values come in runs over time, such as a month or a rate.

    One value for a whole batch is nothing new in those.
    """
    if model.schema.sparse:
        return ()
    names, sides = [], range(len(survey.sides))
    table = np.vstack([_cells(model, survey.in_time_order(side)) for side in sides])
    for column, cells in zip(model.schema.columns, table.T, strict=False):
        known = cells[~np.isnan(cells)]
        values, counts = np.unique(known, return_counts=True)
        if len(values) < 2:
            names.append(column.name)
            continue
        chance = np.sum((counts / len(known)) ** 2)
        agreement = (np.mean(known[1:] == known[:-1]) - chance) / (1 - chance)
        ranks = rankdata(known) - (len(known) + 1) / 2
        # Beyond three standard errors, so that a small table does not excuse columns by luck.
        needed = max(_IN_RUNS, 3 / np.sqrt(len(known)))
        if max(agreement, ranks[1:] @ ranks[:-1] / (ranks @ ranks)) > needed:
            names.append(column.name)
    return tuple(names)


def _cells(model: Model, rows: pd.DataFrame) -> NDArray:
    return np.asarray(to_columns(model.schema, model.schema.encode(rows, model.needed).values))


@dataclass(frozen=True)
class _Search:
    """The ``lengths`` of the stretches to test, and the log-likelihood ratio that is ``needed``."""

    lengths: NDArray
    needed: float

    def stretch(self, kind: OutageKind, odd: NDArray, usual: NDArray, slack: float = 0.0) -> int:
        """Return the length of the stretch that is most surely ``odd``, or 0 if none is.

        ``odd`` marks rows, newest first, and ``usual`` marks the quantiles of the reference alike.
        """
        # One more quantile, since the reference cannot see what is rarer than that.
        expected = (usual.sum() + 1) / len(usual) + slack
        if expected >= 1 or not len(self.lengths):
            return 0
        shares = np.cumsum(odd)[self.lengths - 1] / self.lengths
        ratios = self.lengths * (rel_entr(shares, expected) + rel_entr(1 - shares, 1 - expected))
        ratios[shares < expected + _AFFECTED[kind] * (1 - expected)] = 0
        return int(self.lengths[ratios.argmax()]) if ratios.max() >= self.needed else 0


_Found = tuple[OutageKind, str, int] | None


@dataclass(frozen=True)
class _Cause:
    """One column's encoded ``cells`` and raw ``rows``, newest first, and its ``usual`` quantiles."""

    column: Column
    cells: NDArray
    usual: NDArray
    rows: pd.DataFrame
    search: _Search
    in_runs: bool

    def gaps(self) -> _Found:
        odd, usual = np.isnan(self.cells), np.isnan(self.usual)
        if not (length := self.search.stretch("gaps", odd, usual)):
            return None
        return "gaps", f"is empty in {_share(odd[:length], usual)}", length

    def new_categories(self, model: Model) -> _Found:
        if not self.column.coded or self.in_runs:
            return None
        unlisted = len(self.column.categories)
        odd, usual = self.cells == unlisted, self.usual == unlisted
        # As many later rows have a new level as training had levels seen once.
        once = dict(zip(model.profile.coded, model.profile.singletons, strict=True))
        slack = once.get(model.schema.feature_names.index(self.column.name), 0.0)
        if not (length := self.search.stretch("new_categories", odd, usual, slack)):
            return None
        examples = listed(self._raw[:length][odd[:length]].value_counts().index, 3)
        finding = f"has unknown categories ({examples}) in {_share(odd[:length], usual)}"
        return "new_categories", finding, length

    def unknown_words(self, model: Model) -> _Found:
        for use in model.word_uses:
            if model.schema.feature_names[use.feature] == self.column.name:
                texts = self._raw[:_MOST_TEXTS].fillna("").astype(str).str[:_MOST_CHARACTERS]
                odd = model.vocabularies[use.feature].unread(texts.tolist())
                usual = np.arange(len(self.usual)) < use.unread * len(self.usual)
                lengths = self.search.lengths.clip(max=len(odd))
                if length := _Search(lengths, self.search.needed).stretch("words", odd, usual):
                    example = quoted(texts[odd].iloc[0])
                    finding = f"has hardly a known word in {_share(odd[:length], usual)}"
                    return "words", f"{finding}, as in {example}", length
        return None

    def stuck(self) -> _Found:
        if self.in_runs or self.column.kind == "date":
            return None  # a date after training counts as training's last
        values, first, counts = np.unique(
            self.cells[:_FEWEST_ROWS], return_index=True, return_counts=True
        )
        value, raw = values[counts.argmax()], self._raw
        odd = raw.eq(raw.iloc[first[counts.argmax()]]).to_numpy(bool, na_value=False)
        if np.isnan(value) or not (
            length := self.search.stretch("stuck", odd, self.usual == value)
        ):
            return None
        shown = quoted(raw.iloc[first[counts.argmax()]])
        return (
            "stuck",
            f"is stuck at {shown} in {_share(odd[:length], self.usual == value)}",
            length,
        )

    def units(self) -> _Found:
        if self.column.kind != "number":
            return None
        # A gap or a zero is the same in every unit.
        sizes, usual = (
            np.abs(v.astype(float) + self.column.offset) for v in (self.cells, self.usual)
        )
        usual, sized = usual[usual > 0], sizes > 0
        if len(np.unique(usual)) < 3:
            return None
        ends = np.cumsum(sized)[self.search.lengths - 1]
        search = _Search(ends[ends >= _FEWEST_ROWS], self.search.needed)
        low, middle, high = np.quantile(usual, [0.25, 0.5, 0.75])
        least = _LEAST_SEASONAL_FACTOR if self.in_runs else _LEAST_FACTOR
        for odd, before in ((sizes > high, usual > high), (sizes < low, usual < low)):
            if count := search.stretch("units", odd[sized], before):
                now = float(np.median(sizes[sized][:count]))
                beyond = not self.in_runs or not usual.min() <= now <= usual.max()
                if beyond and (factor := max(now / middle, middle / now)) >= least:
                    length = int(self.search.lengths[np.argmax(ends >= count)])
                    finding = (
                        f"is about {factor:,.{int(factor < 10)}f} times "
                        f"{'larger' if now > middle else 'smaller'} than usual in the "
                        f"{counted(length, 'newest row')}, as if in another unit"
                    )
                    return "units", finding, length
        return None

    @property
    def _raw(self) -> pd.Series:
        """The column as the table has it; its encoded cells if it is derived from another."""
        name = match_column(self.rows, self.column.name)
        return pd.Series(self.cells) if name is None else self.rows[name].reset_index(drop=True)


def _share(odd: NDArray, usual: NDArray) -> str:
    return f"{odd.mean():.0%} of the {counted(len(odd), 'newest row')} (usually {usual.mean():.0%})"
