"""Which rows without an id have an answer, although files come, grow, are replaced and go.

A ``row_key`` is a row's values and its turn among equal rows, so equal values alone do not say that a
row was answered: it may be the twin of one that has left the input. Each answer's ``row_origin`` says
where its row stood. A source takes the answers of its earlier self, or of one that it repeats beyond
chance, and its other rows get the next free turns.
"""

from collections.abc import Iterable, Sequence
from copy import copy
from difflib import SequenceMatcher
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.special import bdtrc

from fewshift.findings import Finding, counted
from fewshift.pyfunc import SCORED_AT
from fewshift.scoring.outputs import Output
from fewshift.scoring.shape import ROW_KEY, ROW_ORIGIN
from fewshift.tables.row_ids import mix, row_key_sums

_COLUMNS = (ROW_KEY, ROW_ORIGIN, SCORED_AT)
_ORIGIN = r"(?s)^\D*(?P<line>[\d,]+) of (?P<source>.*)$"
_CONTENT = r"(?s)^(.*?)(?: \(content (\d+)\))?$"
# Twins' sums are consecutive, but for deleted answers. Those of other rows are about 2**64 / n apart.
_REACH = np.uint64(2**16)
# How often a run may take new rows for a repeat of some earlier source.
_CHANCE = 0.001
# Rows that are equal by chance hardly ever are so for this many changes of value on end.
_STRETCH = 8
# A small overlap is evidence only from this many rows on, and this many times what chance gives.
_FEWEST_SHARED, _FAR = 3, 10
# Below this many rows no count is beyond chance, so a source is compared with itself line by line.
_FEW_ROWS = 50


class Turns(NamedTuple):
    """Each row's turn among its equals, and what its source's rows add to their ``row_origin``."""

    turns: NDArray
    suffix: str = ""


def take_turns(
    output: Output | None,
    origins: Sequence[str],
    hashes: Sequence[NDArray],
    *,
    ordered: bool = True,
) -> tuple[list[Turns], list[Finding]]:
    """Return the turns of all the input's rows, which come as pieces of `value_hashes`.

    The pieces of one origin follow each other. A query's rows are not ``ordered``.
    """
    # A copy, since a run's own scan is the one against which it notices another writer.
    scanned = copy(output).scan(_COLUMNS) if output else ()
    past = _Past(rows for rows, _ in scanned if len(rows))
    pieces = groupby(zip(origins, hashes, strict=True), key=lambda piece: piece[0])
    sources = {name: np.concatenate([some for _, some in own]) for name, own in pieces}
    values = {name: past.values_of(rows) for name, rows in sources.items()}
    found = {name: np.full(len(rows), -1) for name, rows in sources.items()}
    suffixes, doubtful = {}, []
    for name, rows in values.items():
        number, own = past.latest(name)
        if past.continues(own, rows):
            found[name] = past.take(own, rows)
            if (found[name] < 0).any() and past.is_doubtful(own, rows, ordered=ordered):
                doubtful.append(_doubt(name, int((found[name] >= 0).sum())))
        else:
            number += 1
        suffixes[name] = f" (content {number})" if number > 1 else ""
    for name, rows in values.items():
        if (rows[left := found[name] < 0] >= 0).any():
            found[name][left] = past.take(past.repeated_by(name, rows), rows[left])

    at, value = (np.concatenate([np.zeros(0, int), *some.values()]) for some in (found, values))
    turns = past.turns(np.concatenate([np.zeros(0, np.uint64), *hashes]), value, at)
    given = zip(
        origins, np.split(turns, np.cumsum(list(map(len, hashes)), dtype=int)), strict=False
    )
    return [Turns(some, suffixes[name]) for name, some in given], doubtful


class _Past:
    """The answers, by source and then as they came. Twins share a ``value``, a small number."""

    def __init__(self, answers: Iterable[pd.DataFrame]) -> None:
        codes: dict[str, int] = {}
        read = [(np.zeros(0, np.uint64), *np.zeros((3, 0), int))]
        for frame in answers:
            origins = pc.extract_regex(pa.array(frame[ROW_ORIGIN].astype("str")), _ORIGIN)
            lines = pc.replace_substring(pc.struct_field(origins, "line"), ",", "").cast(pa.int64())
            own, names = pd.factorize(pc.struct_field(origins, "source").fill_null("").to_pandas())
            source = np.array([codes.setdefault(name, len(codes)) for name in names], int)[own]
            times = pd.to_datetime(frame[SCORED_AT], utc=True, format="ISO8601").dt.as_unit("us")
            sums = row_key_sums(frame[ROW_KEY])
            read.append((sums, lines.fill_null(0).to_numpy(), times.astype("int64"), source))
        sums, *order = map(np.concatenate, zip(*read, strict=True))
        self.sums, self.source = sums[at := np.lexsort(order)], order[-1][at]
        self.starts = self.source.searchsorted(np.arange(len(codes) + 1))
        self.free = np.ones(len(sums), bool)

        rising = np.sort(sums)
        firsts = np.flatnonzero(np.append(len(sums) > 0, np.diff(rising) > _REACH))
        self.first, self.last = rising[firsts], rising[np.append(firsts, len(sums))[1:] - 1]
        self.value = self.first.searchsorted(self.sums, "right") - 1
        self.counts = np.bincount(self.value)

        parts = pd.Series(list(codes), dtype="str").str.extract(_CONTENT)
        self.names = parts[0].tolist()
        numbered = zip(parts[1].fillna("1").astype(int), self.names, codes.values(), strict=True)
        self._latest = {name: (number, code) for number, name, code in sorted(numbered)}
        self._marks: dict[int, tuple[pd.Series, NDArray, float]] = {}

    def values_of(self, hashes: NDArray) -> NDArray:
        """Return each row's value, or -1 if no answer has it."""
        if not len(self.first):
            return np.full(len(hashes), -1)
        at = self.first.searchsorted(hashes).clip(max=len(self.first) - 1)
        return np.where(self.first[at] - hashes <= _REACH, at, -1)

    def latest(self, name: str) -> tuple[int, NDArray]:
        """Return how many contents a source has had, and the answers to the last."""
        number, code = self._latest.get(name, (0, None))
        return number, np.zeros(0, int) if code is None else self._answers([code])

    def continues(self, own: NDArray, rows: NDArray) -> bool:
        """Tell a source that has grown or was edited from one that holds other rows now."""
        if not len(own):
            return False
        before = self.value[own]
        if not (lost := (_pairs(rows, before) < 0).sum()):
            return True
        drawn = np.random.default_rng(0).choice(before, len(rows))  # other rows of the same kind
        if lost * _FAR <= (_pairs(drawn, before) < 0).sum():
            return True
        if len(own) < _FEW_ROWS:
            match = SequenceMatcher(None, before.tolist(), rows[: 2 * _FEW_ROWS].tolist())
            same = sum(block.size for block in match.get_matching_blocks())
            if same > min(len(own), len(rows)) / 2:
                return True
        return self.source[own[0]] in self._beyond_chance(rows)

    def repeated_by(self, name: str, rows: NDArray) -> NDArray:
        """Return the answers to the sources whose rows these are: renamed, merged or overlapping."""
        codes, known = self._beyond_chance(rows), rows[rows >= 0]
        for code in np.flatnonzero(self.value[self.starts[:-1]] == known[0]).tolist():
            before = self.value[self._answers([code])]
            if np.array_equal(before, known[: len(before)]):
                old = self.names[code]
                is_moved = old != name and old.rpartition("/")[2] == name.rpartition("/")[2]
                shares = self.counts[before[np.diff(before, prepend=-1) != 0]] / len(self.sums)
                is_rare = shares.prod() * len(self.names) < _CHANCE
                codes |= {code} if is_rare or (is_moved and len(before) == len(rows)) else set()
        return self._answers(sorted(codes))

    def take(self, answers: NDArray, rows: NDArray) -> NDArray:
        """Give each row one of these answers with its value that no other row has, or -1."""
        answers = answers[self.free[answers]]
        taken = np.append(answers, -1)[_pairs(self.value[answers], rows)]
        self.free[taken[taken >= 0]] = False
        return taken

    def is_doubtful(self, own: NDArray, rows: NDArray, *, ordered: bool) -> bool:
        """Tell whether a source's new rows may hide among its old ones, as most of them are twins."""
        before = self.value[own]
        if len(own) < _FEW_ROWS or 2 * len(np.unique(before)) > len(own):
            return False
        only_grew = np.array_equal(before, rows[rows >= 0][: len(own)])
        return not (only_grew or (not ordered and not self.free[own].any()))

    def turns(self, hashes: NDArray, values: NDArray, taken: NDArray) -> NDArray:
        """Return the turn of the answer that each row has ``taken``, or else the next free one."""
        new, turns = taken < 0, np.zeros(len(hashes), np.uint64)
        twins = new & (values >= 0)
        turns[~new] = self.sums[taken[~new]] - hashes[~new]
        turns[twins] = self.last[values[twins]] - hashes[twins] + np.uint64(1)
        turns[new] += _turns(hashes[new]).astype(np.uint64)
        return turns

    def _answers(self, codes: Iterable[int]) -> NDArray:
        spans = (np.arange(self.starts[code], self.starts[code + 1]) for code in codes)
        return np.concatenate([np.zeros(0, int), *spans])

    def _beyond_chance(self, rows: NDArray) -> set[int]:
        """Return the sources of whose unique rows, or unique stretches, too many recur in these."""
        codes: set[int] = set()
        for length in (1, _STRETCH):
            sources, unique, rate = self._unique_marks(length)
            found = sources.index.get_indexer(np.unique(_marks(rows[rows >= 0], length)[0]))
            shared = np.bincount(sources.to_numpy()[found[found >= 0]], minlength=len(unique))
            each = -np.expm1(-rate * len(rows))
            is_rare = bdtrc(shared - 1, unique, each) * len(unique) < _CHANCE
            # The rate is rough, so the rows must also be half of either side, or far too many.
            is_half = (shared > 0) & (2 * shared >= np.minimum(unique, len(rows)))
            is_many = shared >= np.maximum(_FEWEST_SHARED, _FAR * each * unique)
            no_twins = length == 1 and len(self.first) == len(self.sums)
            codes |= {*np.flatnonzero(is_half & (is_rare | no_twins) | is_many & is_rare).tolist()}
        return codes

    def _unique_marks(self, length: int) -> tuple[pd.Series, NDArray, float]:
        """Return the source of each mark that occurs once, and how many each source has.

        Last is the chance of one such mark in a new row: Good and Turing's estimate, from those that
        occur twice.
        """
        if length not in self._marks:
            marks, at = _marks(self.value, length)
            marks, first, counts = np.unique(marks, return_index=True, return_counts=True)
            sources = pd.Series(self.source[at[first[counts == 1]]], marks[counts == 1])
            rate = 2 * (np.sum(counts == 2) + 1) / max(1, len(sources)) / max(1, counts.sum())
            self._marks[length] = sources, np.bincount(sources, minlength=len(self.names)), rate
        return self._marks[length]


def _marks(values: NDArray, length: int) -> tuple[NDArray, NDArray]:
    """Return a hash of each value, or of each stretch of ``length`` runs, and where it starts."""
    if length == 1:
        return values.astype(np.uint64), np.arange(len(values))
    starts = np.flatnonzero(np.diff(values, prepend=-1))
    runs = mix(values[starts].astype(np.uint64)) + np.diff(starts, append=len(values)).astype(
        np.uint64
    )
    marks = np.zeros(max(0, len(runs) - length + 1), np.uint64)
    for offset in range(length):
        marks = mix(marks + runs[offset : offset + len(marks)])
    return marks, starts[: len(marks)]


def _pairs(known: NDArray, wanted: NDArray) -> NDArray:
    """Pair the n-th wanted value with the n-th equal known one. Returns its position, or -1."""
    if not len(known):
        return np.full(len(wanted), -1)
    order = np.argsort(known, kind="stable")
    at = known[order].searchsorted(wanted) + _turns(wanted)
    inside = at.clip(max=len(known) - 1)
    return np.where((at == inside) & (known[order[inside]] == wanted), order[inside], -1)


def _turns(values: NDArray) -> NDArray:
    return pd.Series(values).groupby(values).cumcount().to_numpy()


def _doubt(name: str, rows: int) -> Finding:
    text = (
        f"Most rows of {name} have equal twins, and it has changed other than by growing. "
        f"{counted(rows, 'row')} counted as answered, and some of them may be new."
    )
    advice = "Give the job an `id`, or give each new file a new name."
    return Finding("rows_not_told_apart", text, "alert", file=name, rows=rows, advice=advice)
