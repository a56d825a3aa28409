"""Reading a job's rows within bounded memory: whole where they are small, and else as a sample."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from fewshift.columns import match_column
from fewshift.columns.sampled import STANDS_FOR
from fewshift.columns.served import answer_columns
from fewshift.errors import InputError, UnavailableError
from fewshift.intake._late_labels import named_labels
from fewshift.intake._settling import File, unchanging
from fewshift.intake._tables import Delivered, Delivery
from fewshift.jobs.job import Job
from fewshift.readers import (
    Location,
    ReadOptions,
    Table,
    TableTooLarge,
    combine,
    list_files,
    read_table,
)
from fewshift.readers.parts import MapParts
from fewshift.sampling import LateLabels, sample_files

# A table up to this size is read whole, whatever its rows. It holds 1,000,000 rows of 50 numbers.
WHOLE_GIGABYTES = 0.5

Contents = dict[str, Table | InputError]


@dataclass
class WholeReader:
    """Reads every row of a job's location."""

    job: Job

    def table(self, location: Location, *, streamed: bool = False) -> Table:
        """Read a file, a folder or a query. A ``streamed`` one ends with the job's target."""
        return _without_answers(read_table(location, self.job.read, self.job.roles))

    def files(self, folder: str, files: Sequence[File]) -> Contents:
        """Read a watched folder's files, each to its rows or to the reason why it has none."""
        return dict(self._each(folder, files, self.job.read))

    def _each(
        self, folder: str, files: Sequence[File], options: ReadOptions
    ) -> Iterator[tuple[str, Table | InputError]]:
        for file in files:
            try:
                with unchanging([file]):
                    table = read_table(file, options, self.job.roles, within=folder)
                yield str(file), _without_answers(table)
            except UnavailableError:
                raise
            except InputError as error:
                yield str(file), error


@dataclass
class BoundedReader(WholeReader):
    """Samples a run's large tables, and remembers which late ``labels`` met their rows."""

    labels: Sequence[Delivered]
    map_parts: MapParts
    notes: list[str]
    _late: LateLabels | None = None
    _met: list[np.ndarray] = field(default_factory=list)

    def table(self, location: Location, *, streamed: bool = False) -> Table:
        if isinstance(location, str) and Path(location).is_fifo():  # which cannot be read twice
            return super().table(location)
        with suppress(TableTooLarge):
            table = read_table(location, self._modest, self.job.roles)
            if len(table.frame) <= (self.job.max_rows or len(table.frame)):
                return _without_answers(table)
            del table  # before the sample takes its place
        files = list_files(location, self.notes) if isinstance(location, str) else [location]
        tables = []
        for content in self._sample(location, files, streamed=streamed).values():
            if isinstance(content, InputError):
                raise content
            tables.append(content)
        if not tables:
            return super().table(location)
        return combine(tables, location if isinstance(location, str) else None)

    def files(self, folder: str, files: Sequence[File]) -> Contents:
        contents, rows, size = Contents(), 0, 0
        for origin, content in self._each(folder, files, self._modest):
            contents[origin] = content
            if isinstance(content, Table):
                rows, size = rows + len(content.frame), size + content.frame.memory_usage().sum()
            too_large = (
                isinstance(content, TableTooLarge) or size > self._modest.max_gigabytes * 1e9
            )
            if too_large or rows > (self.job.max_rows or rows):
                del contents, content  # before the sample takes their place
                with unchanging(files):
                    contents = self._sample(folder, files, streamed=True)
                if not any(isinstance(content, Table) for content in contents.values()):
                    readable = [file for file in files if str(file) not in contents]
                    contents.update(super().files(folder, readable))
                break
        return contents

    def finished(self, delivery: Delivery) -> Delivery:
        """Weigh every row of a run in which some are sampled, and drop labels of rows left out."""
        if not self._met:
            return delivery
        source, target = (
            table and _weighted(table) for table in (delivery.source, delivery.target)
        )
        stream = tuple(
            replace(part, content=_weighted(part.content))
            if isinstance(part.content, Table)
            else part
            for part in delivery.stream
        )
        delivery = replace(delivery, source=source, target=target, stream=stream)
        if (late := self._late) is None:
            return delivery
        left_out = np.zeros(len(late.keys) + 1, bool)  # the last is for rows without a late label
        left_out[np.concatenate(self._met)] = True
        for table in (source, target, *(part.content for part in delivery.stream)):
            if isinstance(table, Table):
                left_out[late.find(table.frame)] = False

        def of_kept_rows(part: Delivered) -> Delivered:
            if not isinstance(table := part.content, Table):
                return part
            kept = ~left_out[late.find(table.frame)]
            kept[:1] |= not kept.any()  # or the contract would take it for an empty file
            return replace(part, content=table.take(kept))

        return replace(delivery, labels=tuple(map(of_kept_rows, delivery.labels)))

    @property
    def _modest(self) -> ReadOptions:
        return replace(
            self.job.read, max_gigabytes=min(self.job.read.max_gigabytes, WHOLE_GIGABYTES)
        )

    def _sample(self, location: Location, files: Sequence[Location], *, streamed: bool) -> Contents:
        job = self.job
        tables = [named_labels(job, p.content) for p in self.labels if isinstance(p.content, Table)]
        tables = [table for table in tables if match_column(table.frame, job.label) is not None]
        if tables and self._late is None:
            self._late = LateLabels.of(combine(tables), job.roles)
        sample = sample_files(job, location, files, self._late, self.map_parts, streamed=streamed)
        if sample.note:
            self._met.append(sample.labelled)
            name = location if isinstance(location, str) else "The query"
            self.notes.append(f"{name} {sample.note}")
        return {
            origin: _without_answers(content) if isinstance(content, Table) else content
            for origin, content in sample.tables.items()
        }


def _weighted(table: Table) -> Table:
    has_weights = STANDS_FOR in table.frame.columns
    return table if has_weights else replace(table, frame=table.frame.assign(**{STANDS_FOR: 1.0}))


def _without_answers(table: Table) -> Table:
    """Drop a model's own answers from the rows that `fewshift serve --log` kept."""
    columns = answer_columns(table.frame.columns)
    return replace(table, frame=table.frame.drop(columns=columns)) if columns else table
