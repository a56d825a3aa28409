"""Outages: columns that have lately gone empty, stuck, unknown or into another unit.

A week of broken rows is lost in a target of months, so every stretch that ends with the newest row
is tested by itself, against what the model was adapted to. No label is read.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from fewshift.drift.histograms import divergence
from fewshift.drift.monitor import LEAST_RELIANCE, Monitor, UnknownWords
from fewshift.drift.units import differ_by
from fewshift.findings import Finding, counted, listed, quoted
from fewshift.tables.column import Column
from fewshift.tables.dates import date_text, has_dates, parse_times
from fewshift.tables.names import match_column

OutageKind = Literal["gaps", "new_categories", "stuck", "units", "words"]

# Fewer rows than this are a faulty record or two, and no outage.
_FEWEST_ROWS = 10
# The newest rows that are searched, and the cells that bound their memory.
_MOST_ROWS, _MOST_CELLS = 200_000, 10_000_000
# The newest texts that are read, and how much of each: enough to tell a language.
_MOST_TEXTS, _MOST_CHARACTERS = 5000, 200
# The chance that sound rows raise an alarm in any column.
_FALSE_ALARMS = 0.002
# The share of the usually sound rows that must be affected. Gaps and new categories are faults in
# any number; a sound column, too, repeats values and has large ones.
_AFFECTED = {"gaps": 0.4, "new_categories": 0.4, "stuck": 0.97, "units": 0.65, "words": 0.5}
# The least factor that is taken for a unit: pounds for kilograms are 2.2. A column that follows
# the seasons moves further by itself.
_LEAST_FACTOR, _LEAST_SEASONAL_FACTOR = 1.9, 9.0
# With a smaller share of the importance, a column's outage is only a note.
_NEGLIGIBLE_RELIANCE = 0.01


@dataclass(frozen=True)
class Outage:
    """What is wrong with a column in the newest ``rows``, the first of which has the time ``since``.

    ``reliance`` is the column's share of the model's importance. An outage ``matters`` if that is
    large, alone or together with the other small columns that fail.
    """

    column: str
    kind: OutageKind
    symptom: str
    rows: int
    since: str | None
    reliance: float = 0.0
    matters: bool = False

    @property
    def finding(self) -> Finding:
        start = f"Since {self.since}, the" if self.since else "The"
        counts = self.reliance >= _NEGLIGIBLE_RELIANCE
        share = f"{self.reliance:.0%}" if counts else "under 1%"
        return Finding(
            f"outage_{self.kind}",
            f"{start} column {quoted(self.column)} {self.symptom}. It has {share} of the "
            "champion's feature importance.",
            "alert" if self.matters else "warning" if counts else "note",
            columns=(self.column,),
            rows=self.rows,
            advice="Check where the column comes from.",
        )

    def to_dict(self) -> dict[str, Any]:
        """Return it as an entry of ``outages``, in a summary or a webhook's message."""
        return {"finding" if key == "symptom" else key: value for key, value in vars(self).items()}


def find_outages(
    monitor: Monitor,
    frame: pd.DataFrame,
    encoded: Callable[[NDArray], Any],
    time: str | None = None,
    *,
    in_order: bool = False,
    in_runs: Collection[str] = (),
    seasonal: Collection[str] = (),
) -> tuple[Outage, ...]:
    """Find the outages in the newest of some raw rows, the most important first.

    ``encoded`` returns the encoded rows at some positions of the frame. ``time`` names the column
    that orders the rows. Without it they are tested as one batch, unless they are ``in_order`` of
    arrival. ``in_runs`` and ``seasonal`` are what `calendar_columns` found in training. Raises
    InputError if a time cannot be read.
    """
    schema, profile = monitor.schema, monitor.profile
    read = monitor.watched_columns
    # The cells of a wide sparse table, which has a density, are mostly empty by design.
    if len(frame) < _FEWEST_ROWS or not len(read) or profile.density is not None:
        return ()
    most_rows = min(_MOST_ROWS, _MOST_CELLS // len(schema.feature_names))
    time = match_column(frame, time)
    times = np.arange(len(frame)) * float(in_order)
    if time is not None:
        times = np.nan_to_num(parse_times(frame[time]), nan=-np.inf)
    newest = np.argsort(times, kind="stable")[::-1][:most_rows]
    frame, times, values = frame.iloc[newest], times[newest], encoded(newest)
    values = values.toarray() if sparse.issparse(values) else np.asarray(values)
    # Rows of one moment have no order, so a stretch takes all of them or none.
    lengths = np.flatnonzero(np.append(times[1:] != times[:-1], True)) + 1
    lengths, needed = lengths[lengths >= _FEWEST_ROWS], np.log(len(read) / _FALSE_ALARMS)
    singletons, outages = dict(zip(profile.coded, profile.singletons, strict=True)), []
    for index in read:
        column, feature = schema.columns[index], int(schema.starts[index])
        recent = _RecentColumn(
            column,
            values[:, feature],
            frame,
            lengths,
            needed,
            usual=profile.quantiles[:, index],
            new_levels=singletons.get(feature, 0.0),
            unknown_words=monitor.unknown_words.get(feature),
            in_runs=column.name in in_runs,
            seasonal=column.name in in_runs or column.name in seasonal,
        )
        # Every batch has its own place in the calendar, so a date's cycles can only go empty.
        kinds: Iterable[OutageKind] = ["gaps"] if column.runs_on else _CHECKS
        for kind in kinds:
            if found := _CHECKS[kind](recent):
                symptom, rows = found
                since = _spelled_time(frame, time, times[rows - 1])
                outages.append(Outage(column.name, kind, symptom, rows, since))
                break
    return weighed(outages, monitor)


def weighed(outages: Iterable[Outage], monitor: Monitor) -> tuple[Outage, ...]:
    """Return the outages in the columns that a model reads, by their importance to that model."""
    read = {monitor.schema.names[index] for index in monitor.watched_columns}
    found = [replace(o, reliance=monitor.reliance(o.column)) for o in outages if o.column in read]
    small = sum(outage.reliance for outage in found if outage.reliance < LEAST_RELIANCE)
    return tuple(
        replace(outage, matters=max(outage.reliance, small) >= LEAST_RELIANCE)
        for outage in sorted(found, key=lambda outage: -outage.reliance)
    )


def _spelled_time(frame: pd.DataFrame, time: str | None, moment: float) -> str | None:
    if time is None or not np.isfinite(moment):
        return None
    return date_text(moment) if has_dates(frame[time]) else f"{time} {moment:.10g}"


@dataclass(frozen=True)
class _RecentColumn:
    """One column's encoded ``cells``, newest first, and the ``lengths`` of the stretches to test.

    ``needed`` is the log-likelihood ratio that a stretch must reach. ``usual`` are the profile's
    quantiles, and ``new_levels`` is the share of later rows that may have a new category.
    """

    column: Column
    cells: NDArray
    frame: pd.DataFrame
    lengths: NDArray
    needed: float
    usual: NDArray
    new_levels: float
    unknown_words: UnknownWords | None
    in_runs: bool
    seasonal: bool

    @cached_property
    def raw(self) -> pd.Series:
        """The column as the table has it; its encoded cells if it is derived from another."""
        name = match_column(self.frame, self.column.name)
        return pd.Series(self.cells) if name is None else self.frame[name].reset_index(drop=True)

    def stretch(self, kind: OutageKind, odd: NDArray, usual: NDArray, slack: float = 0.0) -> int:
        """Return the length of the stretch that is most surely ``odd``, or 0 if none is.

        ``odd`` masks the rows, and ``usual`` masks the profile's quantiles by the same rule.
        """
        # One more quantile, since the profile cannot see what is rarer than that.
        expected = (usual.sum() + 1) / len(usual) + slack
        if expected >= 1 or not len(self.lengths):
            return 0
        shares = np.cumsum(odd)[self.lengths - 1] / self.lengths
        evidence = self.lengths * divergence(shares, expected)
        evidence[shares < expected + _AFFECTED[kind] * (1 - expected)] = 0
        return int(self.lengths[evidence.argmax()]) if evidence.max() >= self.needed else 0


# What a check finds: the symptom in words, and how many of the newest rows have it.
_Found = tuple[str, int] | None


def _gaps(recent: _RecentColumn) -> _Found:
    odd, usual = np.isnan(recent.cells), np.isnan(recent.usual)
    if not (rows := recent.stretch("gaps", odd, usual)):
        return None
    return f"is empty in {_share(odd[:rows], usual)}", rows


def _new_categories(recent: _RecentColumn) -> _Found:
    if recent.column.kind != "category" or recent.in_runs:
        return None
    unlisted = len(recent.column.categories)
    odd, usual = recent.cells == unlisted, recent.usual == unlisted
    if not (rows := recent.stretch("new_categories", odd, usual, recent.new_levels)):
        return None
    examples = listed(recent.raw[:rows][odd[:rows]].value_counts().index, 3)
    return f"has unknown categories ({examples}) in {_share(odd[:rows], usual)}", rows


def _stuck(recent: _RecentColumn) -> _Found:
    if recent.in_runs or recent.column.kind == "date":
        return None  # a date after training counts as training's last
    _, first, counts = np.unique(recent.cells[:_FEWEST_ROWS], return_index=True, return_counts=True)
    commonest = first[counts.argmax()]
    value, raw = recent.cells[commonest], recent.raw.iloc[commonest]
    odd, usual = recent.raw.eq(raw).to_numpy(bool, na_value=False), recent.usual == value
    if recent.seasonal and usual.sum() > 1:
        return None  # it may rest for a while at a value that it often has, such as its floor
    if np.isnan(value) or not (rows := recent.stretch("stuck", odd, usual)):
        return None
    return f"is stuck at {quoted(raw)} in {_share(odd[:rows], usual)}", rows


def _units(recent: _RecentColumn) -> _Found:
    column, seasonal = recent.column, recent.seasonal
    if column.kind != "number":
        return None
    sizes, usual = (
        np.abs(cells.astype(float) + column.offset) for cells in (recent.cells, recent.usual)
    )
    # A gap or a zero is the same in every unit, so the stretches count only the other cells.
    ends = np.cumsum(sizes > 0)[recent.lengths - 1]
    sizes, usual = sizes[sizes > 0], usual[usual > 0]
    if len(np.unique(usual)) < 3:
        return None
    nonzero = replace(recent, lengths=ends[ends >= _FEWEST_ROWS])
    low, middle, high = np.quantile(usual, [0.25, 0.5, 0.75])
    for odd, before in ((sizes > high, usual > high), (sizes < low, usual < low)):
        if not (count := nonzero.stretch("units", odd, before)):
            continue
        now = float(np.median(sizes[:count]))
        if seasonal and usual.min() <= now <= usual.max():
            continue
        if differ_by(now, middle, _LEAST_SEASONAL_FACTOR if seasonal else _LEAST_FACTOR):
            rows = int(recent.lengths[np.argmax(ends >= count)])
            factor, way = (now / middle, "larger") if now > middle else (middle / now, "smaller")
            how = f"about {factor:,.{int(factor < 10)}f} times {way} than usual"
            return f"is {how} in the {counted(rows, 'newest row')}, as if in another unit", rows
    return None


def _words(recent: _RecentColumn) -> _Found:
    if recent.unknown_words is None:
        return None
    is_unknown, usual_share = recent.unknown_words
    texts = recent.raw[:_MOST_TEXTS].fillna("").astype(str).str[:_MOST_CHARACTERS]
    odd, n_quantiles = is_unknown(texts.tolist()), len(recent.usual)
    usual = np.arange(n_quantiles) < usual_share * n_quantiles
    read = replace(recent, lengths=recent.lengths.clip(max=len(odd)))
    if not (rows := read.stretch("words", odd, usual)):
        return None
    example = quoted(texts[odd].iloc[0])
    return f"has hardly a known word in {_share(odd[:rows], usual)}, as in {example}", rows


def _share(odd: NDArray, usual: NDArray) -> str:
    return f"{odd.mean():.0%} of the {counted(len(odd), 'newest row')} (usually {usual.mean():.0%})"


# A column has the first kind of outage that is found in it.
_CHECKS: dict[OutageKind, Callable[[_RecentColumn], _Found]] = {
    "gaps": _gaps,
    "new_categories": _new_categories,
    "stuck": _stuck,
    "units": _units,
    "words": _words,
}
