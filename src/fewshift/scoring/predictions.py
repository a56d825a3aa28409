"""Answering a stream of tables with one version, and `fewshift predict`, which writes them out.

A table is read a few megabytes at a time, so memory does not grow with its rows. Nothing here
imports MLflow or pydantic, which would cost `predict` more than scoring a small file does.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self

import pandas as pd

from fewshift.drift.monitor import BatchStats
from fewshift.errors import InputError
from fewshift.findings import Finding
from fewshift.model.storage import Predictor
from fewshift.pyfunc import answer
from fewshift.tables.chunks import UnreadableRow
from fewshift.tables.names import match_column
from fewshift.tables.read import Location, MapParts, Part, map_here, parts_of, stream_tables
from fewshift.tables.storage import absolute, file_stamp, storage
from fewshift.tables.table import Table
from fewshift.tables.write import write_table

# The marks of a folder that is being written and of one that is whole, as Spark has them.
_STARTED, _SUCCESS = "_STARTED", "_SUCCESS"
_PART = re.compile(r"/part-\d+\.parquet$")


@dataclass
class Tally:
    """What the reader has noted and the monitor has measured so far. A worker sends its own back."""

    notes: list[Finding] = field(default_factory=list)
    stats: BatchStats = field(default_factory=BatchStats)

    def add(self, other: "Tally") -> None:
        self.notes += other.notes
        self.stats += other.stats

    def findings(self, broken: Collection[str] = ()) -> list[Finding]:
        """Tell of all that was unusual. Nobody is advised to retrain on the ``broken`` columns."""
        return list(dict.fromkeys([*self.notes, *self.stats.findings(broken)]))


@dataclass(frozen=True)
class Scorer:
    """Reads tables as a version needs them, answers them, and keeps a tally of both."""

    predictor: Predictor
    reasons: int = 0
    tally: Tally = field(default_factory=Tally)

    def afresh(self) -> Self:
        return replace(self, tally=Tally())

    def read(
        self, source: Any, within: str | None = None, unreadable: list[UnreadableRow] | None = None
    ) -> Iterator[Table]:
        """Yield a source's tables, some of which may be empty. See `stream_tables` for the rest."""
        roles, options = self.predictor.roles, self.predictor.options
        schema, notes = self.predictor.model.schema, self.tally.notes
        return stream_tables(source, options, roles, schema, notes, within, unreadable)

    def answer(self, table: Table) -> pd.DataFrame:
        scored = answer(self.predictor.model, table.frame, table.locate, self.reasons)
        self.tally.stats += scored.stats
        return scored.table


def write_predictions(
    scorer: Scorer, location: Location, out: str, map_parts: MapParts | None = None
) -> int:
    """Answer every row of a location, in order, and return their number. A bad row is an error.

    ``out`` is a file, which appears whole or not at all, or ends in a slash for a folder of Parquet
    parts. ``map_parts`` has other processes do the work.
    """
    if out.endswith("/"):
        _write_folder(scorer, location, out, map_parts or map_here)
    elif map_parts is None:
        write_table(out, _predictions(scorer, location))
    else:
        write_table(out, _by_parts(scorer, location, None, map_parts))
    return scorer.tally.stats.rows


def _predictions(scorer: Scorer, source: Location | Part) -> Iterator[pd.DataFrame]:
    """Yield each table's answers beside its ids. A whole location without rows gives a header."""

    def with_ids(table: Table) -> pd.DataFrame:
        answers = scorer.answer(table)
        if (name := match_column(table.frame, scorer.predictor.roles.id)) is not None:
            answers.insert(0, name, table.frame[name])
        return answers

    table = None
    for table in scorer.read(source):
        if len(table.frame):  # one empty file among others may have any columns
            yield with_ids(table)
    if not (scorer.tally.stats.rows or (isinstance(source, Part) and source.within)):
        yield with_ids(table or Table.of(pd.DataFrame()))


def _by_parts(
    scorer: Scorer, location: Location, folder: str | None, map_parts: MapParts
) -> Iterator[pd.DataFrame]:
    """Yield the answers of a location's parts, unless each goes to its own file in a ``folder``."""
    parts, yielded = parts_of(location, scorer.tally.notes), False
    for answers, tally in map_parts(_predict_part, (scorer.afresh(), folder), parts):
        scorer.tally.add(tally)
        yield from answers
        yielded |= bool(answers)
    if folder is None and not yielded:
        yield from _predictions(scorer, location)


def _predict_part(
    shared: tuple[Scorer, str | None], part: Part
) -> tuple[list[pd.DataFrame], Tally]:
    scorer, folder = shared[0].afresh(), shared[1]
    answers = _predictions(scorer, part)
    if folder is None:
        return list(answers), scorer.tally
    if file_stamp(f"{folder}/{_STARTED}") is None:
        raise InputError(f"A worker does not see the folder {folder}. Mount it at the same path.")
    if (first := next(answers, None)) is not None:
        write_table(f"{folder}/part-{part.number:05d}.parquet", chain([first], answers))
    return [], scorer.tally


def _write_folder(scorer: Scorer, location: Location, out: str, map_parts: MapParts) -> None:
    """Have whoever answers a part write its file. After a failure the folder is empty again."""
    folder = absolute(out).rstrip("/")
    with storage(folder, "write") as (system, path):
        if system.find(path):
            raise InputError(f"The folder {out} is not empty. Empty it, or name a new one.")
        system.makedirs(path, exist_ok=True)
        system.touch(f"{path}/{_STARTED}")
    try:
        list(_by_parts(scorer, location, folder, map_parts))
    except BaseException:
        with suppress(InputError), storage(folder, "write") as (system, path):
            system.rm_file(f"{path}/{_STARTED}")
            for file in filter(_PART.search, system.find(path)):
                system.rm_file(file)
        raise
    with storage(folder, "write") as (system, path):
        system.touch(f"{path}/{_SUCCESS}")
        system.rm_file(f"{path}/{_STARTED}")
