"""The two passes over a table's parts."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.errors import InputError, UnavailableError
from fewshift.findings import counted, quoted
from fewshift.jobs.job import Job
from fewshift.tables.cells import class_key
from fewshift.tables.dates import parse_times
from fewshift.tables.inference import infer_schema
from fewshift.tables.labels import encode_labels
from fewshift.tables.names import Roles, match_column, name_key
from fewshift.tables.options import ReadOptions
from fewshift.tables.read import Location, MapParts, Part, map_here, parts_of, stream_tables
from fewshift.tables.row_ids import fingerprint_values
from fewshift.tables.schema import Schema
from fewshift.tables.table import Table, combine
from fewshift.tables.weights import STANDS_FOR

# --- What sampling needs to know of each row: its draw, its class, and how new it is.


_LINES_IN_A_FILE = 2.0**34


@dataclass(frozen=True)
class LateLabels:
    """The labels that come in a table of their own, by the sorted ``keys`` of their rows.

    A key is a row's id or, without one, its values in the columns of ``schema``.
    """

    keys: NDArray
    codes: NDArray
    classes: tuple[str, ...]
    id: str | None
    schema: Schema | None

    @classmethod
    def of(cls, labels: Table, roles: Roles) -> Self:
        schema = None if roles.id else infer_schema(labels.frame, roles, None, labels.locate)
        keys = row_keys(labels.frame, roles.id, schema)
        codes, classes = _classes(labels.frame, roles.label)
        known = np.flatnonzero((codes >= 0) & (keys != 0))[::-1]  # the last label of a row counts
        keys, first = np.unique(keys[known], return_index=True)
        return cls(keys, codes[known[first]].astype(np.int32), classes, roles.id, schema)

    def find(self, frame: pd.DataFrame) -> NDArray:
        """Return each row's position among the keys, or −1."""
        keys = row_keys(frame, self.id, self.schema)
        if not len(self.keys):
            return np.full(len(keys), -1)
        at = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[at] == keys, at, -1)


@dataclass(frozen=True)
class RowFacts:
    """``draws`` are random 64-bit numbers that a row has in every run. ``codes`` index ``classes``,
    whose last, "", is that of the unlabelled. ``late`` are the positions of the rows' late labels.
    """

    draws: NDArray
    codes: NDArray
    classes: tuple[str, ...]
    recency: NDArray
    late: NDArray


@dataclass(frozen=True)
class RowDescriber:
    """Works out the facts of any batch. ``order`` numbers the files, oldest first."""

    roles: Roles
    seed: int
    order: Mapping[str, int]
    late: LateLabels | None

    def __call__(self, batch: Table) -> RowFacts:
        frame, lines = batch.frame, np.asarray(batch.places)[:, 1]
        codes, classes = _classes(frame, self.roles.label)
        late = np.zeros(0, int)
        if self.late is not None:
            found = self.late.find(frame)
            late = found[found >= 0]
            codes[found >= 0] = len(classes) + self.late.codes[late]
            classes += self.late.classes
        # By id, a row keeps its draw wherever it stands, and rows that share one stay together.
        name = fingerprint_values([PurePath(batch.origin).name])
        ids = row_keys(frame, self.roles.id, None)
        keys = np.where(ids != 0, ids, name + lines.astype(np.uint64))
        draws = pd.util.hash_array(keys ^ pd.util.hash_array(np.array([self.seed])))
        if (time := match_column(frame, self.roles.time)) is not None:
            recency = np.nan_to_num(parse_times(frame[time], batch.locate), nan=-np.inf)
        else:
            recency = self.order.get(batch.origin, 0) * _LINES_IN_A_FILE + lines
        return RowFacts(draws, codes % (len(classes) + 1), (*classes, ""), recency, late)


def row_keys(frame: pd.DataFrame, id_column: str | None, schema: Schema | None) -> NDArray:
    """Return fingerprints of the rows' ids or values. A column that is lacking gives 0."""
    if (name := match_column(frame, id_column)) is not None:
        return fingerprint_values(frame[name])
    try:
        return np.zeros(len(frame), np.uint64) if schema is None else schema.fingerprints(frame)
    except InputError:  # validation will name the column
        return np.zeros(len(frame), np.uint64)


def _classes(frame: pd.DataFrame, label: str | None) -> tuple[NDArray, tuple[str, ...]]:
    if (name := match_column(frame, label)) is None:
        return np.full(len(frame), -1), ()
    labels = encode_labels(frame[name])
    return labels.codes[0].copy(), tuple(map(class_key, labels.classes))


# --- Rows that show a sample's checks whatever is unusual in the whole table.
#
# They are each column's least and greatest value, a gap, and one cell for each form of text. A stray
# word among a billion numbers has a form of its own, so the contract finds it, with its line.


# Of a column's forms the shortest are kept, as stray words are short. Free text has endless ones.
_MOST_FORMS = 200

_Best = tuple[float, int]  # a rank, and the draw of a row; the least of them wins


@dataclass
class Witnesses:
    """For each column, the draw of one row of each kind. The order of adding does not matter."""

    columns: dict[str, dict[tuple[str, str], _Best]] = field(default_factory=dict)

    def add(self, frame: pd.DataFrame, draws: NDArray, unique: Collection[str]) -> None:
        """Look through a batch. In the ``unique`` columns, such as ids, only a gap is unusual."""
        for name, cells in frame.items():
            found = _found(cells, draws, is_unique=name_key(name) in unique)
            self._keep(name_key(name), dict(found))

    def update(self, other: "Witnesses") -> None:
        for name, found in other.columns.items():
            self._keep(name, found)

    @property
    def draws(self) -> NDArray:
        rows = [draw for found in self.columns.values() for _, draw in found.values()]
        return np.unique(np.array(rows, np.uint64))

    def _keep(self, name: str, found: dict[tuple[str, str], _Best]) -> None:
        kept = self.columns.setdefault(name, {})
        for kind, best in found.items():
            kept[kind] = min(best, kept.get(kind, best))
        if len(kept) > _MOST_FORMS:
            for kind in sorted(kept, key=lambda kind: (len(kind[1]), kind))[_MOST_FORMS:]:
                del kept[kind]


def _found(
    cells: pd.Series, draws: NDArray, *, is_unique: bool
) -> Iterator[tuple[tuple[str, str], _Best]]:
    gaps = pd.isna(cells.array)
    if gaps.any():
        yield ("a gap", ""), (0, int(draws[gaps].min()))
        cells, draws = cells[~gaps], draws[~gaps]
    if is_unique or not len(cells):
        return
    if cells.dtype.kind in "fiubMm":
        values = cells.to_numpy(float) if cells.dtype.kind in "fiub" else cells.array.asi8
        least, most = values.min(), values.max()
        yield ("a minimum", ""), (float(least), int(draws[values == least].min()))
        yield ("a maximum", ""), (-float(most), int(draws[values == most].min()))
    elif not isinstance(cells.iloc[0], list | np.ndarray):
        codes, texts = pd.factorize(cells.astype("str"))
        which, forms = pd.factorize(texts.str.slice(0, 80).str.replace(r"[0-9]+", "0", regex=True))
        lowest = np.full(len(forms), np.iinfo(np.uint64).max, np.uint64)
        np.minimum.at(lowest, which[codes], draws)
        lengths = forms.str.len().to_numpy()
        cut = np.sort(lengths)[:_MOST_FORMS][-1]
        for form, draw in zip(forms[lengths <= cut], lowest[lengths <= cut].tolist(), strict=True):
            yield ("form", form), (0, draw)


# --- The census of a table, and each row's chance to be in its sample.


# Shares of the sample: for the classes, beyond what a plain draw gives them, and for the newest
# rows. The rest is a plain draw, on which the stages that count rows without weights can rely.
_FOR_CLASSES, FOR_NEWEST = 0.2, 0.2
_MOST_CLASSES = 100_000


@dataclass
class Census:
    """The rows of each class, with "" for the unlabelled, and the recency of the newest rows."""

    most_newest: int
    counts: Counter[str] = field(default_factory=Counter)
    witnesses: Witnesses = field(default_factory=Witnesses)
    newest: NDArray = field(default_factory=lambda: np.zeros(0))

    @property
    def rows(self) -> int:
        return self.counts.total()

    def add(self, facts: RowFacts) -> None:
        counts = np.bincount(facts.codes, minlength=len(facts.classes)).tolist()
        for key, count in zip(facts.classes, counts, strict=True):
            self.counts[key] += count
        self._note(facts.recency)

    def update(self, other: "Census") -> None:
        self.counts.update(other.counts)
        self.witnesses.update(other.witnesses)
        self._note(other.newest)

    def _note(self, recency: NDArray) -> None:
        if len(self.counts) > _MOST_CLASSES:
            raise InputError(
                f"The label has over {_MOST_CLASSES:,} different values. That looks like a "
                "measurement or an id; choose a column of classes."
            )
        both = np.concatenate([self.newest, recency])
        # One more than may be kept, so that the least of them is a bound that ties do not pass.
        spare = len(both) - self.most_newest - 1
        self.newest = np.partition(both, spare)[spare:] if spare > 0 else both


@dataclass(frozen=True)
class Design:
    """A row is kept if it is newer than ``after`` or a witness, and else with its class's chance."""

    chances: Mapping[str, float]
    after: float
    witnesses: NDArray

    @classmethod
    def of(cls, census: Census, size: int) -> Self:
        """Plan a sample of at most about ``size`` rows."""
        counts, witnesses = +census.counts, census.witnesses.draws
        if census.rows <= size:
            return cls({}, -np.inf, witnesses)
        classes = {key: count for key, count in counts.items() if key}
        each = max(1.0, _FOR_CLASSES * size / max(len(classes), 1))
        plain = room = max(size - census.most_newest - len(witnesses), size / 2) / census.rows
        for _ in range(20):  # what the rare classes take, the plain draw gives up
            extra = sum(max(min(count, each) - plain * count, 0) for count in classes.values())
            plain = max(room - extra / census.rows, room / 2)
        chances = {key: min(1, max(plain, each / count)) for key, count in classes.items()}
        return cls({"": plain, **chances}, float(census.newest.min()), witnesses)

    def weights(self, facts: RowFacts) -> NDArray:
        """Return for how many rows each one stands, or 0 if it is left out."""
        chances = np.array([self.chances.get(key, 1.0) for key in facts.classes])[facts.codes]
        chances[(facts.recency > self.after) | np.isin(facts.draws, self.witnesses)] = 1
        return np.where(facts.draws / 2.0**64 <= chances, 1 / chances, 0)


# --- The two passes over a table's parts.


# The default size of a sample: a run on so many rows of 30 numbers stays within 3 GB.
SAMPLE_ROWS = 1_000_000
_MOST_NAMED_CLASSES = 5


@dataclass(frozen=True)
class Sample:
    """Each file's kept rows, or why it cannot be read. A file that keeps no row is absent.

    ``labelled`` are positions among the late labels' keys, of those whose rows were seen. ``note``
    says what was kept. If every row fits there is no note, and ``tables`` has only the errors.
    """

    tables: dict[str, Table | InputError] = field(default_factory=dict)
    labelled: NDArray = field(default_factory=lambda: np.zeros(0, int))
    note: str = ""


@dataclass(frozen=True)
class _Pass:
    options: ReadOptions
    describe: RowDescriber
    most_newest: int
    design: Design | None = None

    def batches(self, part: Part, notes: list[str]) -> Iterator[Table]:
        stream = stream_tables(
            part.location, self.options, self.describe.roles, None, notes, part.within
        )
        return (batch for batch in stream if len(batch.frame))


def sample_files(
    job: Job,
    location: Location,
    files: Sequence[Location],
    late: LateLabels | None = None,
    map_parts: MapParts = map_here,
    *,
    streamed: bool = False,
) -> Sample:
    """Sample the ``files`` of a location as one table, which may also be a query.

    The newest rows of a ``streamed`` table, which will be its target, are all kept.
    """
    parts = parts_of(location, [], files)
    order = {file: number for number, file in enumerate(dict.fromkeys(part.file for part in parts))}
    first = _Pass(job.read, RowDescriber(job.roles, job.seed, order, late), 0)
    size = _size(job.max_rows or SAMPLE_ROWS, first, parts)
    first = replace(first, most_newest=int(FOR_NEWEST * size) if streamed else 0)
    census, tables = Census(first.most_newest), dict[str, Any]()
    for part, found in zip(parts, map_parts(_count, first, parts), strict=True):
        if isinstance(found, InputError):
            tables.setdefault(part.file, found)
        else:
            census.update(found)
    if census.rows <= size:
        return Sample(tables)
    second = replace(first, design=Design.of(census, size))
    readable = [part for part in parts if part.file not in tables]
    results = map_parts(_draw, second, readable)
    kept, labelled = dict[str, list[Table]](), np.zeros(len(late.keys) if late else 0, bool)
    for part, (table, positions) in zip(readable, results, strict=True):
        labelled[positions] = True
        if table is not None:
            kept.setdefault(part.file, []).append(table)
    rows = sum(len(table.frame) for pieces in kept.values() for table in pieces)
    for origin in list(kept):  # one at a time, so that the pieces are freed
        table = _joined(kept.pop(origin))
        tables[origin] = replace(table, digest=Table.of(table.frame).digest)
    ordered = {origin: tables[origin] for origin in order if origin in tables}
    return Sample(ordered, np.flatnonzero(labelled), _note(census, second, rows))


def _size(rows: int, first: _Pass, parts: Sequence[Part]) -> int:
    """Return ``rows``, or fewer if they would pass the job's limit in gigabytes."""
    for part in parts:
        try:
            for batch in first.batches(part, []):
                if any("Sparse" in str(kind) for kind in batch.frame.dtypes):
                    return np.iinfo(np.int32).max  # svmlight is read whole, or refused
                row_bytes = batch.frame.memory_usage(deep=True).sum() / len(batch.frame)
                return max(1, min(rows, int(first.options.max_gigabytes * 1e9 / row_bytes)))
        except UnavailableError:
            raise
        except InputError:  # the census will report it
            continue
    return rows


def _count(first: _Pass, part: Part) -> Census | InputError:
    census, roles = Census(first.most_newest), first.describe.roles
    unique = {name_key(name) for name in (roles.id, roles.group, *roles.ignore) if name}
    try:
        for batch in first.batches(part, []):
            census.add(facts := first.describe(batch))
            census.witnesses.add(batch.frame, facts.draws, unique)
    except UnavailableError:
        raise
    except InputError as error:  # a watched folder goes on without the file
        return error
    return census


def _draw(second: _Pass, part: Part) -> tuple[Table | None, NDArray]:
    assert second.design is not None
    kept, labelled, notes = [], [np.zeros(0, int)], list[str]()
    for batch in second.batches(part, notes):
        weights = second.design.weights(facts := second.describe(batch))
        labelled.append(facts.late)
        if weights.any():
            rows = np.flatnonzero(weights)
            frame = batch.frame.iloc[rows].assign(**{STANDS_FOR: weights[rows]})
            kept.append(replace(batch, frame=frame, places=np.asarray(batch.places)[rows]))
    return replace(_joined(kept), notes=tuple(notes)) if kept else None, np.concatenate(labelled)


def _joined(pieces: list[Table]) -> Table:
    """Join pieces of one file. A column that only its later records have is no fault."""
    table = combine(pieces, pieces[0].origin)
    file = replace(table.files[0], keys=frozenset().union(*(file.keys for file in table.files)))
    notes = tuple(dict.fromkeys(note for piece in pieces for note in piece.notes))
    frame, places = table.frame.reset_index(drop=True), np.asarray(table.places) * [0, 1]
    return replace(table, frame=frame, files=(file,), places=places, notes=notes)


def _note(census: Census, second: _Pass, rows: int) -> str:
    assert second.design is not None
    chances = second.design.chances
    whole = sorted((census.counts[key], key) for key, chance in chances.items() if chance == 1)
    kept = [f"all {counted(n, 'row')} of {quoted(key)}" for n, key in whole[:_MOST_NAMED_CLASSES]]
    if others := len(whole) - len(kept):
        kept.append(f"all of {counted(others, 'more class', 'more classes')}")
    if newest := int(np.sum(census.newest > second.design.after)):
        kept.append(f"the newest {counted(newest, 'row')}")
    rest = (
        f"{'and ' if kept else ''}at least 1 in {1 / chances['']:,.3g}{' of the rest' * bool(kept)}"
    )
    return (
        f"has {census.rows:,} rows, so training uses a sample of {rows:,}: {', '.join([*kept, rest])}, "
        "weighted so that rates and scores are those of the whole. `max_rows` sets the size."
    )
