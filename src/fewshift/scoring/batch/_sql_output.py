"""A SQL table as an output. A run's answers are one transaction, and the key is the primary key.

SQLAlchemy quotes every name, and every value is bound.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa
import sqlalchemy as sql

from fewshift.errors import InputError
from fewshift.readers import SqlQuery, database, read_table
from fewshift.scoring.batch._shape import as_arrow, other_shape, with_key_type
from fewshift.wording import quoted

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


@dataclass
class SqlOutput:
    """``table`` may start with a schema that the database has, as in ``risk.predictions``."""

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
                table = self._create(connection, with_key_type(shape, answers, whole=None))
            columns = self._columns(table, shape.names)
            shape = with_key_type(shape, (), whole=isinstance(columns[0].type, sql.Integer))
            # Untyped, so that the database reads an id as its column's type, such as a UUID.
            fields: list[sql.Column] = [
                sql.Column(c.name, key=f"column_{at}") for at, c in enumerate(columns)
            ]
            target = sql.Table(table.name, sql.MetaData(), *fields, schema=table.schema)
            for number, frame in enumerate(answers):
                cells = as_arrow(frame, shape, self).rename_columns([f.key for f in fields])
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
            raise other_shape(self, lacking, "Add what it lacks, or name another table.")
        return [found[key] for key in keys]
