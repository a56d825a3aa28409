"""A weighted sample of a table that is too large to train on, drawn in two passes over its parts.

The first pass takes a census, and the second keeps each row with a known chance. Rare classes and
the newest rows are favoured. So are the rows that show a check whatever is unusual in the whole
table: each column's least and greatest value, a gap, and one cell for each form of text. One word
among a billion numbers has a form of its own, so the contract finds it, with its line.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePath
from typing import Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.errors import InputError, UnavailableError
from fewshift.findings import Finding, counted, quoted
from fewshift.jobs.job import Job
from fewshift.tables.cells import class_key
from fewshift.tables.dates import parse_times
from fewshift.tables.inference import infer_schema
from fewshift.tables.labels import encode_labels
from fewshift.tables.names import Roles, find_column, match_column, name_key
from fewshift.tables.options import ReadOptions
from fewshift.tables.read import Location, MapParts, Part, parts_of, stream_tables
from fewshift.tables.row_ids import column_fingerprints, draws, fingerprint_values, loose_id_keys
from fewshift.tables.schema import Schema
from fewshift.tables.table import Table, combine, digest
from fewshift.tables.weights import STANDS_FOR

# The default size of a sample: a run on so many rows of 30 numbers stays within 3 GB.
SAMPLE_ROWS = 1_000_000
# Shares of the sample: for the classes, beyond what a plain draw gives them, and for the newest
# rows. The rest is a plain draw, on which the stages that count rows without weights can rely.
_FOR_CLASSES, _FOR_NEWEST = 0.2, 0.2
_MOST_CLASSES, _MOST_NAMED_CLASSES = 100_000, 5
# Of a column's forms the shortest are kept, as misplaced words are short. Free text has no end.
_MOST_FORMS = 200
_LINES_IN_A_FILE = 2.0**34
_UNLABELLED = ""

T = TypeVar("T")
# Each file's rows, or the reason why it has none.
Contents = dict[str, Table | InputError]
# For each kind of cell in a column, a rank and the draw of a row. The least of them is kept.
_Examples = dict[tuple[str, str], tuple[float, int]]


@dataclass(frozen=True)
class LabelIndex:
    """The labels that come in a table of their own, by the sorted ``keys`` of their rows.

    A key is a row's id or, without one, its values in the columns of ``schema``. Sampling marks
    in ``met`` the labels whose rows it has come across, whether it kept them or not.
    """

    keys: NDArray
    codes: NDArray
    classes: tuple[str, ...]
    id: str | None
    schema: Schema | None
    met: NDArray

    @classmethod
    def of(cls, labels: Table, roles: Roles) -> Self:
        schema = None if roles.id else infer_schema(labels.frame, roles, None, labels.locate)
        keys = _keys(labels.frame, roles.id, schema)
        codes, classes = _classes(labels.frame, roles.label)
        known = np.flatnonzero((codes >= 0) & (keys != 0))[::-1]  # the last label of a row counts
        keys, first = np.unique(keys[known], return_index=True)
        codes, met = codes[known[first]].astype(np.int32), np.zeros(len(keys), bool)
        return cls(keys, codes, classes, roles.id, schema, met)

    def find(self, frame: pd.DataFrame) -> NDArray:
        """Return each row's position among the keys, or −1."""
        keys = _keys(frame, self.id, self.schema)
        if not len(self.keys):
            return np.full(len(keys), -1)
        at = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[at] == keys, at, -1)

    def for_kept_rows(self, labels: Sequence[Table], kept: Sequence[Table]) -> list[Table]:
        """Drop the labels of rows that a sample left out, which would seem to have no row."""
        left_out = np.append(self.met, False)  # the last is for rows without a late label
        for table in kept:
            left_out[self.find(table.frame)] = False
        masks = [~left_out[self.find(table.frame)] for table in labels]
        for mask in masks:
            mask[:1] |= not mask.any()  # or the contract would take it for an empty file
        return [table.take(mask) for table, mask in zip(labels, masks, strict=True)]


def sample_files(
    job: Job,
    location: Location,
    files: Sequence[Location],
    labels: LabelIndex | None,
    map_parts: MapParts,
    *,
    keep_newest: bool,
) -> tuple[Contents, Finding | None]:
    """Sample the ``files`` of a location as one table, and return a note on which rows are kept.

    If every row fits there is no note, and the contents are only the errors. ``keep_newest`` is for
    a table whose newest rows will be the target.
    """
    parts = parts_of(location, [], files)
    order = {file: n for n, file in enumerate(dict.fromkeys(part.origin for part in parts))}
    scan = _Scan(job.read, job.roles, job.seed, order, labels)
    size = _size(job.max_rows or SAMPLE_ROWS, scan, parts)
    scan = replace(scan, most_newest=int(_FOR_NEWEST * size) if keep_newest else 0)
    census, contents = _Census(scan.most_newest), Contents()
    for part, found in zip(parts, map_parts(_count, scan, parts), strict=True):
        if isinstance(found, InputError):
            contents.setdefault(part.origin, found)
        else:
            census.update(found.counts, found.newest, found.examples.items())
    if census.counts.total() <= size:
        return contents, None

    design, readable = _Design.of(census, size), [p for p in parts if p.origin not in contents]
    pieces = dict[str, list[Table]]()
    for part, drawn in zip(readable, map_parts(_draw, (scan, design), readable), strict=True):
        table, met = drawn
        if labels is not None:
            labels.met[met] = True
        if table is not None:
            pieces.setdefault(part.origin, []).append(table)
    rows = 0
    for origin in list(pieces):  # one at a time, so that the pieces are freed
        table = _joined(pieces.pop(origin))
        contents[origin], rows = replace(table, digest=digest(table.frame)), rows + len(table.frame)
    name = location if isinstance(location, str) else "The query"
    return contents, _note(name, census, design, rows)


def or_fault(read: Callable[[], T]) -> T | InputError:
    """Return what is read, or what is wrong with the file. A store that is down stops the run."""
    try:
        return read()
    except UnavailableError:
        raise
    except InputError as error:
        return error


@dataclass(frozen=True)
class _Batch:
    """Some rows, each with a random 64-bit number that it has in every run, a class and a recency.

    ``codes`` index ``classes``, of which the last is that of the unlabelled.
    """

    table: Table
    draws: NDArray
    codes: NDArray
    classes: tuple[str, ...]
    recency: NDArray
    labels_met: NDArray


@dataclass(frozen=True)
class _Scan:
    """All that a worker needs to read a part. ``order`` numbers the files, oldest first."""

    options: ReadOptions
    roles: Roles
    seed: int
    order: Mapping[str, int]
    labels: LabelIndex | None
    most_newest: int = 0

    def tables(self, part: Part, notes: list[Finding]) -> Iterator[Table]:
        stream = stream_tables(part, self.options, self.roles, None, notes)
        yield from (table for table in stream if len(table.frame))

    def describe(self, table: Table) -> _Batch:
        frame, lines = table.frame, table.places[:, 1]
        codes, classes = _classes(frame, self.roles.label)
        met = np.zeros(0, int)
        if self.labels is not None:
            found = self.labels.find(frame)
            met = found[found >= 0]
            codes[found >= 0] = len(classes) + self.labels.codes[met]
            classes += self.labels.classes
        classes += (_UNLABELLED,)
        # By id, a row keeps its draw wherever it stands, and rows that share one stay together.
        ids = column_fingerprints(frame, self.roles.id)
        places = fingerprint_values([PurePath(table.origin).name]) + lines.astype(np.uint64)
        drawn = draws(np.where(ids != 0, ids, places), self.seed)
        if (time := match_column(frame, self.roles.time)) is not None:
            recency = np.nan_to_num(parse_times(frame[time], table.locate), nan=-np.inf)
        else:
            recency = self.order.get(table.origin, 0) * _LINES_IN_A_FILE + lines
        return _Batch(table, drawn, codes % len(classes), classes, recency, met)


@dataclass
class _Census:
    """The rows of each class, the recency of the newest rows, and each column's example rows."""

    most_newest: int
    counts: Counter[str] = field(default_factory=Counter)
    newest: NDArray = field(default_factory=lambda: np.zeros(0))
    examples: dict[str, _Examples] = field(default_factory=dict)

    def update(
        self, counts: Counter[str], recency: NDArray, examples: Iterable[tuple[str, _Examples]]
    ) -> None:
        """Add a batch or another census. Their order does not matter."""
        self.counts.update(counts)
        if len(self.counts) > _MOST_CLASSES:
            raise InputError(
                f"The label has over {_MOST_CLASSES:,} different values. That looks like a "
                "measurement or an id; choose a column of classes."
            )
        both = np.concatenate([self.newest, recency])
        # One more than may be kept, so that the least of them is a bound that ties do not pass.
        spare = len(both) - self.most_newest - 1
        self.newest = np.partition(both, spare)[spare:] if spare > 0 else both
        for name, found in examples:
            kept = self.examples.setdefault(name, {})
            kept |= {kind: min(best, kept.get(kind, best)) for kind, best in found.items()}
            for kind in sorted(kept, key=lambda kind: (len(kind[1]), kind))[_MOST_FORMS:]:
                del kept[kind]


@dataclass(frozen=True)
class _Design:
    """A row is kept if it is newer than ``after`` or an example, and else by its class's chance."""

    chances: Mapping[str, float]
    after: float
    examples: NDArray

    @classmethod
    def of(cls, census: _Census, size: int) -> Self:
        """Plan a sample of at most about ``size`` rows."""
        drawn = [draw for found in census.examples.values() for _, draw in found.values()]
        examples, rows = np.unique(np.array(drawn, np.uint64)), census.counts.total()
        classes = {key: n for key, n in census.counts.items() if n and key != _UNLABELLED}
        each = max(1.0, _FOR_CLASSES * size / max(len(classes), 1))
        plain = room = max(size - census.most_newest - len(examples), size / 2) / rows
        for _ in range(20):  # what the rare classes take, the plain draw gives up
            extra = sum(max(min(count, each) - plain * count, 0) for count in classes.values())
            plain = max(room - extra / rows, room / 2)
        chances = {key: min(1, max(plain, each / count)) for key, count in classes.items()}
        return cls({_UNLABELLED: plain, **chances}, float(census.newest.min()), examples)

    def weights(self, batch: _Batch) -> NDArray:
        """Return for how many rows each one stands, or 0 if it is left out."""
        chances = np.array([self.chances.get(key, 1.0) for key in batch.classes])[batch.codes]
        chances[(batch.recency > self.after) | np.isin(batch.draws, self.examples)] = 1
        return np.where(batch.draws / 2.0**64 <= chances, 1 / chances, 0)


def _size(rows: int, scan: _Scan, parts: Sequence[Part]) -> int:
    """Return ``rows``, or fewer if they would pass the job's limit in gigabytes."""
    for part in parts:
        table = or_fault(partial(next, scan.tables(part, []), None))
        if isinstance(table, Table):  # the census will report a fault
            if any(isinstance(kind, pd.SparseDtype) for kind in table.frame.dtypes):
                return np.iinfo(np.int32).max  # svmlight is read whole, or refused
            row_bytes = table.frame.memory_usage(deep=True).sum() / len(table.frame)
            return max(1, min(rows, int(scan.options.max_gigabytes * 1e9 / row_bytes)))
    return rows


def _count(scan: _Scan, part: Part) -> _Census | InputError:
    """Take the census of one part: the first pass. A watched folder goes on without a bad file."""
    return or_fault(lambda: _census(scan, part))


def _census(scan: _Scan, part: Part) -> _Census:
    census, roles = _Census(scan.most_newest), scan.roles
    unique = {name_key(name) for name in (roles.id, roles.group, *roles.ignore) if name}
    for batch in map(scan.describe, scan.tables(part, [])):
        counts = Counter[str]()
        for key, count in zip(batch.classes, np.bincount(batch.codes).tolist(), strict=False):
            counts[key] += count  # a class may be both the rows' own and a late label's
        examples = (
            (name_key(name), _examples(cells, batch.draws, is_unique=name_key(name) in unique))
            for name, cells in batch.table.frame.items()
        )
        census.update(counts, batch.recency, examples)
    return census


def _draw(shared: tuple[_Scan, _Design], part: Part) -> tuple[Table | None, NDArray]:
    """Return one part's kept rows, and the late labels that its rows have: the second pass."""
    scan, design = shared
    kept, met, notes = [], [np.zeros(0, int)], list[Finding]()
    for batch in map(scan.describe, scan.tables(part, notes)):
        table, weights = batch.table, design.weights(batch)
        met.append(batch.labels_met)
        if len(rows := np.flatnonzero(weights)):
            frame = table.frame.iloc[rows].assign(**{STANDS_FOR: weights[rows]})
            kept.append(replace(table, frame=frame, places=table.places[rows]))
    return replace(_joined(kept), notes=tuple(notes)) if kept else None, np.concatenate(met)


def _examples(cells: pd.Series, drawn: NDArray, *, is_unique: bool) -> _Examples:
    """Find a row for each kind of cell. In a column such as an id, only a gap is unusual."""
    found, gaps = _Examples(), pd.isna(cells.array)
    if gaps.any():
        found["a gap", ""] = 0, int(drawn[gaps].min())
        cells, drawn = cells[~gaps], drawn[~gaps]
    if is_unique or not len(cells):
        return found
    if cells.dtype.kind in "fiubMm":
        values = cells.to_numpy(float) if cells.dtype.kind in "fiub" else cells.array.asi8
        least, most = values.min(), values.max()
        found["a minimum", ""] = float(least), int(drawn[values == least].min())
        found["a maximum", ""] = -float(most), int(drawn[values == most].min())
    elif not isinstance(cells.iloc[0], list | np.ndarray):
        codes, texts = pd.factorize(cells.astype("str"))
        which, forms = pd.factorize(texts.str.slice(0, 80).str.replace(r"[0-9]+", "0", regex=True))
        lowest = np.full(len(forms), np.iinfo(np.uint64).max, np.uint64)
        np.minimum.at(lowest, which[codes], drawn)
        lengths = forms.str.len().to_numpy()
        short = lengths <= np.sort(lengths)[:_MOST_FORMS][-1]
        for form, draw in zip(forms[short], lowest[short].tolist(), strict=True):
            found["form", form] = 0, draw
    return found


def _keys(frame: pd.DataFrame, id_column: str | None, schema: Schema | None) -> NDArray:
    """Return fingerprints of the rows' ids or values. A column that is lacking gives 0."""
    try:
        if schema is None:
            return loose_id_keys(frame[find_column(frame, str(id_column))])
        return schema.fingerprints(frame)
    except InputError:  # validation will name the column
        return np.zeros(len(frame), np.uint64)


def _classes(frame: pd.DataFrame, label: str | None) -> tuple[NDArray, tuple[str, ...]]:
    if (name := match_column(frame, label)) is None:
        return np.full(len(frame), -1), ()
    labels = encode_labels(frame[name])
    return labels.codes[0].copy(), tuple(map(class_key, labels.classes))


def _joined(pieces: list[Table]) -> Table:
    """Join pieces of one file. A column that only its later records have is no fault."""
    table = combine(pieces, pieces[0].origin)
    file = replace(table.files[0], keys=frozenset().union(*(file.keys for file in table.files)))
    notes = tuple(dict.fromkeys(note for piece in pieces for note in piece.notes))
    frame, places = table.frame.reset_index(drop=True), table.places * [0, 1]
    return replace(table, frame=frame, files=(file,), places=places, notes=notes)


def _note(name: str, census: _Census, design: _Design, rows: int) -> Finding:
    whole = sorted((census.counts[key], key) for key, p in design.chances.items() if p == 1)
    kept = [f"all {counted(n, 'row')} of {quoted(key)}" for n, key in whole[:_MOST_NAMED_CLASSES]]
    if others := len(whole) - len(kept):
        kept.append(f"all of {counted(others, 'more class', 'more classes')}")
    if newest := int(np.sum(census.newest > design.after)):
        kept.append(f"the newest {counted(newest, 'row')}")
    share = f"at least 1 in {1 / design.chances[_UNLABELLED]:,.3g}"
    kept.append(f"and {share} of the rest" if kept else share)
    text = (
        f"{name} has {census.counts.total():,} rows, so training uses a sample of {rows:,}: "
        f"{', '.join(kept)}, weighted so that rates and scores are those of the whole."
    )
    return Finding("sampled", text, file=name, rows=rows, advice="`max_rows` sets the size.")
