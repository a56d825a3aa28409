"""Scoring a table a few megabytes at a time, into one file or a folder of parts."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import pandas as pd

from fewshift.errors import InputError
from fewshift.model.predictor import Predictor
from fewshift.pyfunc import Remarks, answer
from fewshift.tables.names import match_column
from fewshift.tables.read import MapParts, Part, parts_of, read_batches, respelled
from fewshift.tables.storage import absolute, file_stamp, storage
from fewshift.tables.write import write_table

# The marks of a folder that is being written and of one that is whole, as Spark has them.
_STARTED, _SUCCESS = "_STARTED", "_SUCCESS"
_PART = re.compile(r"/part-\d+\.parquet$")


@dataclass
class Scorer:
    """Scores batches, and adds up what was unusual in them."""

    predictor: Predictor
    reasons: int = 0
    notes: list[str] = field(default_factory=list)
    remarks: Remarks | None = None

    def batches(self, location: Any, within: str | None = None) -> Iterator[pd.DataFrame]:
        model, roles, options = self.predictor.model, self.predictor.roles, self.predictor.options
        stream = read_batches(
            location, options, roles, model.schema, model.needed, self.notes, within
        )
        for rows in stream:
            if within and not len(rows):  # one empty file among others may have any columns
                continue
            answers = answer(model, rows, reasons=self.reasons)
            self.add([], answers.remarks)
            if (name := match_column(rows, roles.id)) is not None:
                answers.table.insert(0, name, rows[name])
            yield answers.table

    def add(self, notes: list[str], remarks: Remarks | None) -> None:
        self.notes += notes
        self.remarks = (
            self.remarks + remarks if self.remarks and remarks else self.remarks or remarks
        )

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys([*self.notes, *(self.remarks.warnings if self.remarks else ())]))


@dataclass(frozen=True)
class _Scored:
    """A part's answers or, if it has written them itself, their number."""

    tables: list[pd.DataFrame]
    written: int
    notes: list[str]
    remarks: Remarks | None


def write_file(scorer: Scorer, location: Any, out: str, map_parts: MapParts | None = None) -> int:
    """Write the answers in order, and count them. The file appears whole or not at all."""

    def part_by_part(map_parts: MapParts) -> Iterator[pd.DataFrame]:
        for scored in _scored_parts(scorer, location, None, map_parts):
            yield from scored.tables
        if scorer.remarks is None:  # the header alone
            yield from scorer.batches(location)

    return write_table(out, part_by_part(map_parts) if map_parts else scorer.batches(location))


def write_folder(scorer: Scorer, location: Any, out: str, map_parts: MapParts) -> int:
    """Have whoever scores a part write its Parquet file, and count the answers."""
    folder = absolute(out).rstrip("/")
    with storage(folder, "write") as (system, path):
        if system.find(path):
            raise InputError(f"The folder {out} is not empty. Empty it, or name a new one.")
        system.makedirs(path, exist_ok=True)
        system.touch(f"{path}/{_STARTED}")
    try:
        rows = sum(scored.written for scored in _scored_parts(scorer, location, folder, map_parts))
    except BaseException:
        with suppress(InputError), storage(folder, "write") as (system, path):
            system.rm_file(f"{path}/{_STARTED}")
            for file in filter(_PART.search, system.find(path)):
                system.rm_file(file)
        raise
    with storage(folder, "write") as (system, path):
        system.touch(f"{path}/{_SUCCESS}")
        system.rm_file(f"{path}/{_STARTED}")
    return rows


def _scored_parts(
    scorer: Scorer, location: Any, folder: str | None, map_parts: MapParts
) -> Iterator[_Scored]:
    shared = Scorer(scorer.predictor, scorer.reasons), folder
    for scored in map_parts(_score_part, shared, parts_of(location, scorer.notes)):
        scorer.add([respelled(note, location) for note in scored.notes], scored.remarks)
        yield scored


def _score_part(shared: tuple[Scorer, str | None], part: Part) -> _Scored:
    scorer, folder = replace(shared[0], notes=[]), shared[1]
    tables = scorer.batches(part.location, part.within)
    if folder is None:
        return _Scored(list(tables), 0, scorer.notes, scorer.remarks)
    if file_stamp(f"{folder}/{_STARTED}") is None:
        raise InputError(f"A worker does not see the folder {folder}. Mount it at the same path.")
    first, out = next(tables, None), f"{folder}/part-{part.number:05d}.parquet"
    written = 0 if first is None else write_table(out, chain([first], tables))
    return _Scored([], written, scorer.notes, scorer.remarks)
