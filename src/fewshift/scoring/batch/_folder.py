"""A folder of Parquet files as an output, on disk or in object storage.

A file is written under a hidden name, and takes its own only when it is committed. Frequent
runs leave many small files, so hidden bundles hold copies of those, which spare a read of each.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import PurePath

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from fewshift.errors import FewshiftError, InputError
from fewshift.readers import open_file, storage, whole_file
from fewshift.scoring.batch._shape import PROBABILITY, as_arrow, other_shape, with_key_type
from fewshift.wording import near

_FORMAT, _FORMAT_KEY = 1, b"fewshift.scored_rows.format"
_BUNDLE, _BUNDLED_KEY = ".bundle-", b"fewshift.scored_rows.parts"
# A bundle is built in memory, from this many files of at most this many rows.
_BUNDLED_FILES, _SMALL_ROWS = 100, 5000
_UNCOMMITTED = re.compile(r"\.+(part|bundle)-.*\.tmp")
_FILE_SUFFIXES = (".csv", ".tsv", ".parquet", ".jsonl", ".ndjson", ".json", ".xlsx", ".gz")


@dataclass
class Folder:
    """``parts`` are the files that `read` last found, of which the ``small`` ones lack a bundle."""

    location: str
    key: str
    parts: list[str] = field(default_factory=list)
    small: list[str] = field(default_factory=list)
    whole_keys: bool | None = None

    def __str__(self) -> str:
        return near(self.location)

    def read(self, shape: pa.Schema | None = None) -> Iterator[pd.DataFrame]:
        """Yield every answer. Given the ``shape`` of new ones, check it and yield only the keys."""
        names = self._names()
        self.parts, self.small = _committed(names), []
        unread = set(self.parts)
        for name in [*(name for name in names if name.startswith(_BUNDLE)), *self.parts]:
            if name.startswith(_BUNDLE) or name in unread:
                with self._opened(name) as file:
                    noted = file.schema_arrow.metadata or {}
                    holds = set(json.loads(noted.get(_BUNDLED_KEY, "null")) or [name])
                    if not holds <= unread:  # someone has removed one of its files
                        continue
                    unread -= holds
                    if name in holds and file.metadata.num_rows <= _SMALL_ROWS:
                        self.small.append(name)
                    self._check(file.schema_arrow, shape.names if shape else [self.key])
                    for batch in file.iter_batches(columns=[self.key] if shape else None):
                        yield batch.to_pandas()

    @contextmanager
    def _opened(self, name: str) -> Iterator[parquet.ParquetFile]:
        with open_file(f"{self.location}/{name}") as stream:
            try:
                yield parquet.ParquetFile(stream)
            except pa.ArrowInvalid:
                raise InputError(
                    f"The output, {self}, holds {name}, which is no Parquet file or is damaged. "
                    "Give the answers a folder of their own."
                ) from None

    def _check(self, found: pa.Schema, wanted: Sequence[str]) -> None:
        if int((found.metadata or {}).get(_FORMAT_KEY, 0)) > _FORMAT:
            raise InputError(f"A later fewshift wrote the output, {self}. Upgrade fewshift.")
        # A file cannot gain a column, and a champion that knows a new class must go on scoring.
        wanted = [name for name in wanted if not name.startswith(PROBABILITY)]
        if lacking := [name for name in wanted if name not in found.names]:
            raise other_shape(self, lacking, "Name another folder, or restore the job's keys.")
        self.whole_keys = pa.types.is_integer(found.field(self.key).type)

    def add(self, answers: Iterable[pd.DataFrame], shape: pa.Schema, name: str) -> None:
        """Add all the answers or none, as one file. Adding the same ``name`` again does nothing."""
        self.stage(answers, shape, name)
        self.commit([name])

    def stage(self, answers: Iterable[pd.DataFrame], shape: pa.Schema, name: str) -> None:
        """Write answers where no reader looks. Any process may, and more than once."""
        shape = with_key_type(shape, answers, whole=self.whole_keys)
        with (
            whole_file(f"{self.location}/.part-{name}.tmp") as stream,
            parquet.ParquetWriter(stream, shape.with_metadata({_FORMAT_KEY: str(_FORMAT)})) as file,
        ):
            for frame in answers:
                file.write_table(as_arrow(frame, shape, self))

    def commit(self, names: Sequence[str]) -> None:
        """Give staged files their names, and remove those that other runs left uncommitted."""
        ours, found = (
            {f"part-{name}.parquet": name for name in names},
            set(_committed(self._names())),
        )
        if found - {*self.parts, *ours}:
            raise FewshiftError(
                f"Another process added to {self} during this run, so this one added nothing. Give "
                "each job its own output, and run a job against one MLflow store."
            )
        with storage(self.location, "write") as (system, path):
            for final, name in ours.items():
                if final not in found:
                    system.mv(f"{path}/.part-{name}.tmp", f"{path}/{final}")
            for name in filter(_UNCOMMITTED.fullmatch, self._names()):
                system.rm_file(f"{path}/{name}")
        if len(self.small) >= _BUNDLED_FILES:
            self._bundle(self.small[:_BUNDLED_FILES])

    def _bundle(self, names: list[str]) -> None:
        tables = []
        for name in names:
            with self._opened(name) as file:
                tables.append(file.read())
        noted = {_FORMAT_KEY: str(_FORMAT), _BUNDLED_KEY: json.dumps(names)}
        try:
            bundle = pa.concat_tables(tables, promote_options="permissive")
        except pa.ArrowException:  # they differ in a type, and are read one by one
            return
        with whole_file(f"{self.location}/{_BUNDLE}{PurePath(names[-1]).stem}") as stream:
            parquet.write_table(bundle.replace_schema_metadata(noted), stream)

    def _names(self) -> list[str]:
        with storage(self.location) as (system, path):
            if system.isfile(path) or PurePath(path).suffix.lower() in _FILE_SUFFIXES:
                raise InputError(
                    f"score.output is the file {self}. Name a folder: each run adds a Parquet file."
                )
            return sorted(name[len(path) :].lstrip("/") for name in system.find(path))


def _committed(names: list[str]) -> list[str]:
    shown = (name for name in names if not re.search(r"(^|/)[._]", name))
    return [name for name in shown if name.lower().endswith(_FILE_SUFFIXES)]
