"""The two passes over a table's parts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewshift.columns import name_key
from fewshift.columns.sampled import STANDS_FOR
from fewshift.errors import InputError, UnavailableError
from fewshift.jobs.job import Job
from fewshift.readers import Location, ReadOptions, Table, combine, stream_tables
from fewshift.readers.parts import MapParts, Part, map_here, parts_of
from fewshift.sampling._design import FOR_NEWEST, Census, Design
from fewshift.sampling._rows import LateLabels, RowDescriber
from fewshift.wording import counted, quoted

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
