"""Where a job's answers go: a folder of Parquet files, or a SQL table.

Both take a run's answers all at once or not at all, and are the only record of which rows have one.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

import pandas as pd
import pyarrow as pa
import sqlalchemy as sql
from pyarrow import parquet

from fewshift.errors import FewshiftError, InputError
from fewshift.findings import listed, near, quoted
from fewshift.formats import FORMATS, require_readable
from fewshift.jobs.job import Job
from fewshift.jobs.job_file import scoring_input, scoring_output
from fewshift.model.model import Model
from fewshift.pyfunc import PROBABILITY, SCORED_AT, VERSION
from fewshift.scoring.rows import ROW_ORIGIN, key_column
from fewshift.tables.options import SqlQuery
from fewshift.tables.read import read_table
from fewshift.tables.row_ids import plain_ids
from fewshift.tables.sql import database
from fewshift.tables.storage import absolute, open_file, storage, whole_file

_CLASS_TYPES = {"b": pa.bool_(), "i": pa.int64(), "f": pa.float64()}

_FORMAT_KEY = b"fewshift.scored_rows.format"
_FORMAT = {_FORMAT_KEY: str(FORMATS["scored_rows"])}
_BUNDLE, _BUNDLED_KEY = ".bundle-", b"fewshift.scored_rows.parts"
# A bundle is built in memory, from this many files of at most this many rows.
_BUNDLED_FILES, _SMALL_ROWS = 100, 5000
_UNCOMMITTED = re.compile(r"\.+(part|bundle)-.*\.tmp")
_FILE_SUFFIXES = (".csv", ".tsv", ".parquet", ".jsonl", ".ndjson", ".json", ".xlsx", ".gz")

_ROWS_AT_ONCE = 20_000  # a few megabytes of Python objects
# MySQL and SQL Server index no text of unbounded length.
_KEY_TEXT = sql.String(255).with_variant(sql.Text, "postgresql", "sqlite")
# Ids are compared as text, as `id_keys` does. Each form is linear on its own database only.
_UNANSWERED = {
    "postgresql": "not exists (select from {table} as a where a.{key}::text = q.{key}::text)",
    "sqlite": "(cast(q.{key} as text) in (select cast(a.{key} as text) from {table} as a)) is not 1",
}
_MOMENT = sql.DateTime(timezone=True)
_TYPES: dict[pa.DataType, Any] = {
    pa.string(): sql.Text(),
    pa.int64(): sql.BigInteger(),
    pa.float64(): sql.Double(),
    pa.bool_(): sql.Boolean(),
    pa.timestamp("us", "UTC"): _MOMENT,
}


def open_output(job: Job) -> "Output":
    """Return the job's output. Nothing is read or made yet."""
    output = scoring_output(job)
    if not isinstance(output, str):
        return SqlOutput(output.url_env, output.table, key_column(job))
    for read in (scoring_input(job), job.watch, job.source, job.target, job.labels):
        if isinstance(read, str) and Path(absolute(output)).is_relative_to(absolute(read)):
            raise InputError(
                f"score.output lies in {read}, so the job would read its own answers as rows. "
                "Name a folder outside it."
            )
    return Folder(output.rstrip("/"), key_column(job))


def answer_shape(job: Job, model: Model) -> pa.Schema:
    """Return the output's columns. The key is text here, and the output may make it whole numbers."""
    text, number = pa.string(), pa.float64()
    fields = [(key_column(job), text), *([] if job.id else [(ROW_ORIGIN, text)])]
    fields.append(("prediction", _CLASS_TYPES.get(model.class_array.dtype.kind, text)))
    fields += [(f"{PROBABILITY}{label}", number) for label in model.classes]
    for place in range(1, 1 + (job.score.reasons if job.score else 0)):
        reason = f"reason_{place}"
        fields += [(reason, text), (f"{reason}_value", text), (f"{reason}_effect", number)]
    fields += [(VERSION, pa.int64()), (SCORED_AT, pa.timestamp("us", "UTC"))]
    if len(dict(fields)) < len(fields):
        raise InputError(f"The id {job.id!r} is also the name of an answer's column. Rename it.")
    return pa.schema(fields)


@dataclass
class Folder:
    """A folder on disk or in object storage, to which each run adds files.

    A file is written under a hidden name, and takes its own only when it is committed. Frequent
    runs leave many small files, so hidden bundles hold copies of those, which spare a read of each.
    ``parts`` are the files that `read` last found, of which the ``small`` ones lack a bundle.
    """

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

    def add(self, answers: Iterable[pd.DataFrame], shape: pa.Schema, name: str) -> None:
        """Add all the answers or none, as one file. Adding the same ``name`` again does nothing."""
        self.stage(answers, shape, name)
        self.commit([name])

    def stage(self, answers: Iterable[pd.DataFrame], shape: pa.Schema, name: str) -> None:
        """Write answers where no reader looks. Any process may, and more than once."""
        shape = _with_key_type(shape, answers, whole=self.whole_keys)
        with (
            whole_file(f"{self.location}/.part-{name}.tmp") as stream,
            parquet.ParquetWriter(stream, shape.with_metadata(_FORMAT)) as file,
        ):
            for frame in answers:
                file.write_table(_as_arrow(frame, shape, self))

    def commit(self, names: Sequence[str]) -> None:
        """Give staged files their names, and remove those that other runs left uncommitted."""
        staged = {f"part-{name}.parquet": name for name in names}
        found = set(_committed(self._names()))
        if found - {*self.parts, *staged}:
            raise FewshiftError(
                f"Another process added to {self} during this run, so this one added nothing. Give "
                "each job its own output, and run a job against one MLflow store."
            )
        with storage(self.location, "write") as (system, path):
            for final, name in staged.items():
                if final not in found:
                    system.mv(f"{path}/.part-{name}.tmp", f"{path}/{final}")
            for name in filter(_UNCOMMITTED.fullmatch, self._names()):
                system.rm_file(f"{path}/{name}")
        if len(self.small) >= _BUNDLED_FILES:
            self._bundle(self.small[:_BUNDLED_FILES])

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
        number = (found.metadata or {}).get(_FORMAT_KEY, b"1").decode(errors="replace")
        require_readable("scored_rows", {"format": number}, name=f"The output {self}")
        # A file cannot gain a column, and a champion that knows a new class must go on scoring.
        wanted = [name for name in wanted if not name.startswith(PROBABILITY)]
        if lacking := [name for name in wanted if name not in found.names]:
            raise _other_shape(self, lacking, "Name another folder, or restore the job's keys.")
        self.whole_keys = pa.types.is_integer(found.field(self.key).type)

    def _bundle(self, names: list[str]) -> None:
        tables = []
        for name in names:
            with self._opened(name) as file:
                tables.append(file.read())
        noted = _FORMAT | {_BUNDLED_KEY: json.dumps(names)}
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


@dataclass
class SqlOutput:
    """A SQL table whose primary key is the rows' key. A run's answers are one transaction.

    ``table`` may start with a schema that the database has, as in ``risk.predictions``. SQLAlchemy
    quotes every name, and every value is bound.
    """

    url_env: str
    table: str
    key: str

    def __str__(self) -> str:
        return f"the table {quoted(self.table)} in ${self.url_env}"

    def read(self, shape: pa.Schema | None = None) -> Iterator[pd.DataFrame]:
        """Yield every answer. Given the ``shape`` of new ones, check it and yield only the keys."""
        with database(self.url_env, f"Reading {self}", create=True) as connection:
            if (table := self._existing(connection)) is None:
                return
            key, *_ = self._columns(table, shape.names if shape else [self.key])
            columns = [key] if shape else [key, *(c for c in table.c if c is not key)]
            names = [self.key, *(column.name for column in columns[1:])]
            streamed = connection.execution_options(yield_per=_ROWS_AT_ONCE)
            bare = [sql.type_coerce(column, sql.types.NullType) for column in columns]
            for rows in streamed.execute(sql.select(*bare)).partitions():
                yield pd.DataFrame(dict(zip(names, zip(*rows, strict=True), strict=True)))

    def add(self, answers: Iterable[pd.DataFrame], shape: pa.Schema, name: str) -> None:
        """Add all the answers or none, to a new table if need be. Adding them again does nothing."""
        with database(self.url_env, f"Writing to {self}", create=True) as connection:
            if (table := self._existing(connection)) is None:
                table = self._create(connection, _with_key_type(shape, answers, whole=None))
            columns = self._columns(table, shape.names)
            shape = _with_key_type(shape, (), whole=isinstance(columns[0].type, sql.Integer))
            # Untyped, so that the database reads an id as its column's type, such as a UUID.
            fields: list[sql.Column] = [
                sql.Column(c.name, key=f"column_{at}") for at, c in enumerate(columns)
            ]
            target = sql.Table(table.name, sql.MetaData(), *fields, schema=table.schema)
            for number, frame in enumerate(answers):
                cells = _as_arrow(frame, shape, self).rename_columns([f.key for f in fields])
                # The last column is the run's time, which is slow to convert for every row.
                key, now = cells[0][0].as_py(), sql.literal(cells[-1][0].as_py(), _MOMENT)
                same = fields[0] == sql.bindparam("key"), fields[-1] == now
                # The database may have committed an earlier try, and its reply been lost.
                written = sql.select(fields[0]).where(*same)
                if not number and connection.execute(written, {"key": key}).first():
                    return
                insert = target.insert().values({fields[-1]: now})
                for batch in cells.drop_columns(fields[-1].key).to_batches(_ROWS_AT_ONCE):
                    connection.execute(insert, batch.to_pylist())
            connection.commit()

    def narrowed(self, query: SqlQuery) -> SqlQuery:
        """Have the database leave out rows that have an answer, where it holds both.

        That only saves reading them, so a query that cannot be a subquery stays as it is.
        """
        if os.environ.get(query.url_env) != os.environ.get(self.url_env):
            return query
        with database(self.url_env, f"Reading {self}") as connection:
            condition = _UNANSWERED.get(connection.dialect.name)
            names = filter(None, self._place(connection))
        if condition is None:
            return query
        key, *table = ('"{}"'.format(name.replace('"', '""')) for name in (self.key, *names))
        where = condition.format(key=key, table=".".join(table))
        text = f"select * from (\n{query.query.strip().rstrip(';')}\n) as q where {where}"
        try:
            read_table(SqlQuery(query.url_env, f"{text} limit 0"))
        except InputError:
            return query
        return SqlQuery(query.url_env, text)

    def _place(self, connection: sql.Connection) -> tuple[str | None, str]:
        schema, _, name = self.table.partition(".")
        known = name and schema in sql.inspect(connection).get_schema_names()
        return (schema, name) if known else (None, self.table)

    def _existing(self, connection: sql.Connection) -> sql.Table | None:
        (schema, name), inspector = self._place(connection), sql.inspect(connection)
        if not inspector.has_table(name, schema):
            return None
        columns = [sql.Column(c["name"], c["type"]) for c in inspector.get_columns(name, schema)]
        return sql.Table(name, sql.MetaData(), *columns, schema=schema)

    def _create(self, connection: sql.Connection, shape: pa.Schema) -> sql.Table:
        (schema, name), (key, *others) = self._place(connection), shape
        longest = connection.dialect.max_identifier_length
        for text in (name, *shape.names):
            if len(text.encode()) > longest:  # PostgreSQL would cut it short without an error
                raise InputError(
                    f"The name {quoted(text)} is longer than the {longest} bytes that the database "
                    f"in ${self.url_env} allows. Shorten it, or write to a folder."
                )
        kind: Any = sql.BigInteger() if key.type == pa.int64() else _KEY_TEXT
        columns = [sql.Column(key.name, kind, primary_key=True, autoincrement=False)]
        columns += [sql.Column(field.name, _TYPES[field.type]) for field in others]
        table = sql.Table(name, sql.MetaData(), *columns, schema=schema)
        table.create(connection)
        return table

    def _columns(self, table: sql.Table, names: Sequence[str]) -> list[sql.Column]:
        """Find columns by name. A table that was made without quotes may have another case."""
        found = {c.name.casefold(): c for c in table.c} | {c.name: c for c in table.c}
        keys = [name if name in found else name.casefold() for name in names]
        if lacking := [name for name, key in zip(names, keys, strict=True) if key not in found]:
            raise _other_shape(self, lacking, "Add what it lacks, or name another table.")
        return [found[key] for key in keys]


Output = Folder | SqlOutput


def _with_key_type(
    shape: pa.Schema, answers: Iterable[pd.DataFrame], *, whole: bool | None
) -> pa.Schema:
    """Give the key whole numbers if the output has them, or in a new one if every id is so typed."""
    if whole is None:
        whole = all(frame[shape.names[0]].dtype.kind == "i" for frame in answers)
    return shape.set(0, shape.field(0).with_type(pa.int64())) if whole else shape


def _as_arrow(answers: pd.DataFrame, shape: pa.Schema, output: object) -> pa.Table:
    """Return answers in the output's types. An id must read back as it was written."""
    answers, key = answers.reindex(columns=shape.names), shape.field(0)
    ids = answers[key.name]
    if key.type == pa.int64() and ids.dtype.kind != "i":
        if (other := ~plain_ids(ids).str.fullmatch(r"0|-?[1-9][0-9]{0,17}")).any():
            raise InputError(
                f"The column {key.name!r} of {output} holds whole numbers, and a new row has the id "
                f"{quoted(ids[other].iloc[0])}. Make it a column of text, or correct the id."
            )
        answers[key.name] = ids.astype("int64")
    columns = [
        answers[field.name].astype("str") if field.type == pa.string() else answers[field.name]
        for field in shape
    ]
    arrays = [pa.array(cells, from_pandas=True) for cells in columns]
    return pa.table(arrays, shape.names).cast(shape)


def _other_shape(output: object, lacking: Sequence[str], remedy: str) -> InputError:
    return InputError(
        f"The output, {output}, has another shape than this job's answers: it lacks the "
        f"{'column' if len(lacking) == 1 else 'columns'} {listed(lacking, 12)}. Nothing was "
        f"written. {remedy}"
    )


def _committed(names: list[str]) -> list[str]:
    shown = (name for name in names if not re.search(r"(^|/)[._]", name))
    return [name for name in shown if name.lower().endswith(_FILE_SUFFIXES)]
