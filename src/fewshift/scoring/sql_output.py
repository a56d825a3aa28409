"""A SQL table as a job's output. SQLAlchemy quotes every name, and every value is bound."""

import os
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sql
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.findings import listed, quoted
from fewshift.scoring.shape import (
    Batch,
    KeyType,
    as_arrow,
    has_whole_ids,
    lost_race,
    other_shape,
    with_whole_key,
)
from fewshift.tables.names import AUDIT
from fewshift.tables.options import SqlQuery
from fewshift.tables.read import read_table
from fewshift.tables.row_ids import UUID, canonical_ids, id_keys
from fewshift.tables.sql import backend_of, database, fault_text

# The databases that take answers, each with what makes its sessions keep UTC. The rule that a row
# is answered once rests on their savepoints and on how they compare keys, and is tested on them.
_DATABASES = {
    "sqlite": None,
    "postgresql": "set time zone 'UTC'",
    **dict.fromkeys(("mysql", "mariadb"), "set time_zone = '+00:00'"),
}
_MYSQL = ("mysql", "mariadb")
# Up to this many ids are looked up. For more, reading every key is no slower.
FEW_IDS = 20_000
_ROWS_AT_ONCE = 20_000  # a few megabytes of Python objects
_IDS_AT_ONCE = 10_000  # below each database's limit on parameters
# A table that has never taken a row, and refuses this many, is itself at fault.
_MOST_REFUSED_FIRST = 100
# MySQL indexes no text of unbounded length, and PostgreSQL none over 2,700 bytes.
_LONGEST_KEY = {"postgresql": 600, **dict.fromkeys(_MYSQL, 255)}
# MySQL's usual collation ignores case and accents.
_KEY_TEXT = sql.Text().with_variant(sql.String(255, collation="utf8mb4_bin"), *_MYSQL)
# These may keep a row that has an answer, but never leave out one that lacks it. Each form is linear
# on its own database only, and SQLite's use the table's index.
_UNANSWERED = {
    "postgresql": (
        'not exists (select from {table} as a where a.{key}::text collate "C" = q.{id}::text)'
    ),
    "sqlite": "(cast(q.{id} as text) collate binary in (select a.{key} from {table} as a)) is not 1",
    "sqlite numbers": "(q.{id} collate binary in (select a.{key} from {table} as a)) is not 1",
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
    """A table whose key is the rows' key. A run's answers are one transaction.

    ``table`` may start with a schema, as in ``risk.predictions``. The record is kept in a table
    beside it, unless the account may not use that. `check` sets ``key_type`` and ``count``.
    """

    url_env: str
    table: str
    key: str
    key_type: KeyType = field(default_factory=KeyType)
    count: int = 0
    keeps_record: bool = True
    _committed: tuple[str, dict[int, str]] | None = None

    def __str__(self) -> str:
        return f"the table {quoted(self.table)} in ${self.url_env}"

    def read(self) -> Iterator[pd.DataFrame]:
        """Yield every answer."""
        with self._connected("Reading") as connection:
            if (table := self._existing(connection)) is not None:
                key, *_ = self._columns(table, [self.key])
                others = [column for column in table.c if column is not key]
                yield from _frames(connection, {self.key: key} | {c.name: c for c in others})

    def check(self, shape: pa.Schema | None = None) -> bytes:
        """Check the ``shape`` of new answers, and return the newest block of the record."""
        with self._connected("Reading") as connection:
            dialect, table = connection.dialect.name, self._existing(connection)
            self.key_type = KeyType(longest=_LONGEST_KEY.get(dialect), refuses_nul=True)
            self.count = 0
            if shape and dialect != "postgresql":
                self._require_distinct(shape.names)
            if table is None:
                return b""
            names = [name for name in shape.names if name != AUDIT] if shape else [self.key]
            key, *_ = self._columns(table, names)
            self.key_type, self.count = (
                _key_type(key, self.key_type, dialect),
                _count(connection, table),
            )
            if (record := _readable_record(connection, table)) is None:
                return b""
            query = sql.select(record.c.block).order_by(record.c.number.desc()).limit(1)
            return connection.scalar(query) or b""

    def scan(self, columns: Sequence[str], shape: pa.Schema | None = None) -> Iterator[Batch]:
        """Yield some columns of every answer, and the record. Check the ``shape`` of new ones."""
        self.check(shape)
        with self._connected("Reading") as connection:
            if not self.count or (table := self._existing(connection)) is None:
                return
            found = dict(zip(columns, self._columns(table, columns), strict=True))
            yield from map(Batch, _frames(connection, found))
            if (record := _readable_record(connection, table)) is not None:
                query = sql.select(record.c.block).execution_options(yield_per=16)
                yield from (Batch(pd.DataFrame(), block) for block in connection.scalars(query))

    def has(self, ids: pd.Series) -> NDArray:
        """Mask those of a few ids that have an answer, in any usual spelling."""
        usable = ids.notna()
        for misfits, _ in self.key_type.misfits(ids):
            usable &= ~misfits
        asked = ids[usable].astype("str")
        if self.key_type.holds == "text":
            asked = _spellings(asked)
        with self._connected("Reading") as connection:
            table = self._existing(connection)
            return np.isin(id_keys(ids), self._keys(connection, table, asked))

    def add(self, batches: Iterable[Batch], shape: pa.Schema, name: str) -> dict[int, str]:
        """Add the answers at once, but for those that the table cannot hold under their own id.

        Returns why for each of their `id_keys`. Adding the same ``name`` again does nothing.
        """
        with self._connected("Writing to") as connection:
            table = self._prepared(connection, batches, shape)
            record = self._record(connection, table)
            refused: dict[int, str] = {}
            while True:
                if connection.dialect.name == "sqlite":  # its driver begins none for a savepoint
                    connection.exec_driver_sql("begin immediate")
                if _count(connection, table) > self.count:
                    if self._committed and self._committed[0] == name:  # and the reply was lost
                        return self._committed[1]
                    raise lost_race(self)
                if not (
                    respelled := self._insert(connection, table, record, batches, shape, refused)
                ):
                    break
                connection.rollback()
                refused |= dict.fromkeys(respelled, "it would read back as another id")
            self._committed = name, refused
            connection.commit()
        return refused

    def narrowed(self, query: SqlQuery) -> SqlQuery:
        """Have the database leave out rows that have an answer, where it holds both.

        That only saves reading them, so a query that cannot be a subquery stays as it is.
        """
        if not self.count or os.environ.get(query.url_env) != os.environ.get(self.url_env):
            return query
        with self._connected("Reading") as connection:
            dialect, table = connection.dialect.name, self._existing(connection)
        if table is None or dialect not in _UNANSWERED:
            return query
        if dialect == "sqlite" and self.key_type.holds != "text":
            dialect = "sqlite numbers"
        names = self.key, self._columns(table, [self.key])[0].name, table.schema, table.name
        own, key, *place = ('"{}"'.format(name.replace('"', '""')) for name in names if name)
        where = _UNANSWERED[dialect].format(id=own, key=key, table=".".join(place))
        text = f"select * from (\n{query.query.strip().rstrip(';')}\n) as q where {where}"
        try:
            read_table(SqlQuery(query.url_env, f"{text} limit 0"))
        except InputError:
            return query
        return SqlQuery(query.url_env, text)

    @contextmanager
    def _connected(self, doing: str) -> Iterator[sql.Connection]:
        if (backend := backend_of(self.url_env)) not in _DATABASES:
            raise InputError(
                f"${self.url_env} names a {backend} database, and answers can go only to SQLite, "
                "PostgreSQL or MySQL. Make score.output a folder, and load its Parquet files."
            )
        with database(self.url_env, f"{doing} {self}", create=True) as connection:
            if setting := _DATABASES[backend]:
                connection.exec_driver_sql(setting)
                connection.commit()
            yield connection

    def _place(self, connection: sql.Connection) -> tuple[str | None, str]:
        """Return the table's schema and name, as the database spells those that exist."""
        inspector, dialect = sql.inspect(connection), connection.dialect.name

        def among(name: str, known: list[str]) -> str | None:
            folds = dialect not in _MYSQL or connection.scalar(
                sql.text("select @@lower_case_table_names")
            )
            if name in known or not folds:
                return name if name in known else None
            alike = (
                n for n in known if name.lower() == (n if dialect == "postgresql" else n.lower())
            )
            return next(alike, None)

        schema, name = None, self.table
        if parts := re.fullmatch(r'(?:"(.+?)"|([\w$ -]+))\.(.+)', self.table, re.S):
            given, schemas = parts[1] or parts[2], inspector.get_schema_names()
            # Releases before 0.4.0 made a table of the whole name, unless the schema was so spelled.
            if parts[2] in schemas or not inspector.has_table(self.table):
                if (schema := among(given, schemas)) is None:
                    raise InputError(
                        f"The database in ${self.url_env} has no schema {quoted(given)} for the table "
                        f"{quoted(self.table)}. Create it, or name one of {listed(schemas, 12)}."
                    )
                name = parts[3]
        return schema, among(name, inspector.get_table_names(schema)) or name

    def _existing(self, connection: sql.Connection) -> sql.Table | None:
        (schema, name), inspector = self._place(connection), sql.inspect(connection)
        if not inspector.has_table(name, schema):
            return None
        columns = [sql.Column(c["name"], c["type"]) for c in inspector.get_columns(name, schema)]
        return sql.Table(name, sql.MetaData(), *columns, schema=schema)

    def _columns(self, table: sql.Table, names: Sequence[str]) -> list[sql.Column]:
        """Find columns by name. A table that was made without quotes may have another case."""
        found = {c.name.casefold(): c for c in table.c} | {c.name: c for c in table.c}
        keys = [name if name in found else name.casefold() for name in names]
        if lacking := [name for name, key in zip(names, keys, strict=True) if key not in found]:
            raise other_shape(self, lacking, "Add what it lacks, or name another table.")
        return [found[key] for key in keys]

    def _require_distinct(self, names: list[str]) -> None:
        if alike := [name for name in names if [*map(str.lower, names)].count(name.lower()) > 1]:
            raise InputError(
                f"The database in ${self.url_env} takes the columns {listed(alike)} for one. Write "
                "to a folder, or rename one of these classes."
            )

    def _prepared(
        self, connection: sql.Connection, batches: Iterable[Batch], shape: pa.Schema
    ) -> sql.Table:
        """Create the table, or add its column for the audit. MySQL cannot do so in a transaction."""
        if (table := self._existing(connection)) is None:
            is_whole = has_whole_ids(batches, self.key)
            table = self._create(connection, with_whole_key(shape) if is_whole else shape)
        elif AUDIT in shape.names and AUDIT not in (column.name.casefold() for column in table.c):
            spell = connection.dialect.identifier_preparer
            change = f"alter table {spell.format_table(table)} add {spell.quote(AUDIT)} boolean"
            try:
                connection.exec_driver_sql(change)
            except sql.exc.DBAPIError as error:
                remedy = f"Adding it failed ({fault_text(error, connection)}). Have its owner run: "
                raise other_shape(self, [AUDIT], remedy + change) from None
            table.append_column(sql.Column(AUDIT, sql.Boolean()))
        connection.commit()
        return table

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

    def _record(self, connection: sql.Connection, table: sql.Table) -> sql.Table | None:
        """Return the record's table, or None if the account may not make it, or not add to it."""
        record = _record_table(table, connection.dialect)
        self.keeps_record = False
        with _if_allowed(connection):
            record.create(connection, checkfirst=True)
            if not _count(connection, table):  # the answers were deleted
                connection.execute(record.delete())
            connection.commit()
            connection.execute(record.insert(), {"block": b""})  # a trial
            self.keeps_record = True
        return record if self.keeps_record else None

    def _insert(
        self,
        connection: sql.Connection,
        table: sql.Table,
        record: sql.Table | None,
        batches: Iterable[Batch],
        shape: pa.Schema,
        refused: dict[int, str],
    ) -> list[int]:
        """Insert what is not ``refused``, add to that, and return the keys that do not read back."""
        # Untyped, so that the database reads an id as its column's type, such as a UUID.
        columns = enumerate(self._columns(table, shape.names))
        fields: list[sql.Column] = [sql.Column(c.name, key=f"column_{at}") for at, c in columns]
        target = sql.Table(table.name, sql.MetaData(), *fields, schema=table.schema)
        written: list[NDArray] = []
        ids: list[pd.Series] = []

        def insert(statement: sql.Insert, cells: pa.Table, keys: NDArray) -> None:
            """Insert rows, and halve them until those that the database refuses stand alone."""
            try:
                with connection.begin_nested():
                    connection.execute(statement, cells.to_pylist())
            except (sql.exc.IntegrityError, sql.exc.DataError) as error:
                if len(keys) == 1:
                    refused[int(keys[0])] = fault_text(error, connection)
                    if not (self.count or written) and len(refused) >= _MOST_REFUSED_FIRST:
                        raise
                    return
            else:
                written.append(keys)
                ids.extend([cells[0].to_pandas()] if sum(map(len, written)) <= FEW_IDS else [])
                return
            for half in (slice(len(keys) // 2), slice(len(keys) // 2, None)):
                insert(statement, cells[half], keys[half])

        for answers, block in batches:
            before = len(written)
            if len(answers):
                keys = id_keys(answers[self.key])
                kept = ~pd.Index(keys).isin(list(refused))
                is_whole = answers[self.key].dtype.kind == "i" and self.key_type.holds != "text"
                cells = as_arrow(answers, with_whole_key(shape) if is_whole else shape)
                # The last column is the run's time, which is slow to convert for every row.
                now = sql.literal(cells[-1][0].as_py(), _MOMENT)
                statement = target.insert().values({fields[-1]: now})
                names = [field.key for field in fields[:-1]]
                cells = pa.table(list(map(_without_nul, cells.columns[:-1])), names).filter(kept)
                for start in range(0, len(cells), _ROWS_AT_ONCE):
                    some = slice(start, start + _ROWS_AT_ONCE)
                    insert(statement, cells[some], keys[kept][some])
            if block and record is not None and (len(written) > before or not len(answers)):
                connection.execute(record.insert(), {"block": block})
        if not written:
            if refused and not self.count:
                raise InputError(f"Writing to {self} failed: {next(iter(refused.values()))}")
            return []
        keys = np.concatenate(written)
        found = self._keys(connection, table, pd.concat(ids) if len(keys) <= FEW_IDS else None)
        return keys[~pd.Index(keys).isin(found)].tolist()

    def _keys(self, connection: sql.Connection, table: Any, among: pd.Series | None) -> NDArray:
        """Return the `id_keys` of the table's ids: of all, or of those that equal some given ones."""
        key, *_ = self._columns(table, [self.key])
        if among is None:
            frames = _frames(connection, {self.key: key})
            found = (frame[self.key] for frame in frames)
        else:
            bare = sql.type_coerce(key, sql.types.NullType)
            query = sql.select(bare).where(bare.in_(sql.bindparam("ids", expanding=True)))
            starts = range(0, len(among), _IDS_AT_ONCE)
            asked = ({"ids": among.iloc[at : at + _IDS_AT_ONCE].tolist()} for at in starts)
            found = (pd.Series(connection.scalars(query, ids).all()) for ids in asked)
        keys = (id_keys(self.key_type.spelled(ids)) for ids in found)
        return np.concatenate([np.zeros(0, np.uint64), *keys])


def _key_type(key: sql.Column, text: KeyType, dialect: str) -> KeyType:
    """Describe a key column. SQLite holds text of any length, among `numeric` values too."""
    kind, strict = key.type, dialect != "sqlite"
    if isinstance(kind, sql.Integer):
        bits = 16 if isinstance(kind, sql.SmallInteger) else 32
        bits = 64 if isinstance(kind, sql.BigInteger) or not strict else bits
        return KeyType("whole numbers", 2.0 ** (bits - 1 + getattr(kind, "unsigned", False)))
    if isinstance(kind, sql.Numeric | sql.Float):
        return KeyType("numbers", 1e100 if strict else np.inf, refuses_nul=True)
    if isinstance(kind, sql.Uuid):
        return KeyType("UUIDs")
    return replace(text, longest=getattr(kind, "length", None) or text.longest) if strict else text


def _record_table(answers: sql.Table, dialect: sql.Dialect) -> sql.Table:
    name, room = answers.name, min(dialect.max_identifier_length, 64) - len("_fewshift")
    if len(spelled := name.encode()) > room:
        name = f"{spelled[: room - 8].decode(errors='ignore')}{zlib.crc32(spelled):08x}"
    return sql.Table(
        f"{name}_fewshift",
        sql.MetaData(),
        sql.Column("number", sql.Integer, primary_key=True),
        sql.Column("block", sql.LargeBinary(2**32 - 1).with_variant(sql.LargeBinary, "sqlite")),
        schema=answers.schema,
    )


@contextmanager
def _if_allowed(connection: sql.Connection) -> Iterator[None]:
    """Leave a block whose table is missing or is another account's. Undo what it did not commit."""
    with suppress(sql.exc.ProgrammingError, sql.exc.OperationalError):
        yield
    connection.rollback()


def _readable_record(connection: sql.Connection, answers: sql.Table) -> sql.Table | None:
    with _if_allowed(connection):
        connection.execute(
            sql.select(record := _record_table(answers, connection.dialect)).limit(0)
        )
        return record
    return None


def _count(connection: sql.Connection, table: sql.Table) -> int:
    return connection.scalar(sql.select(sql.func.count()).select_from(table)) or 0


def _frames(connection: sql.Connection, columns: dict[str, sql.Column]) -> Iterator[pd.DataFrame]:
    bare = (sql.type_coerce(column, sql.types.NullType) for column in columns.values())
    query = sql.select(*bare).execution_options(yield_per=_ROWS_AT_ONCE)
    for rows in connection.execute(query).partitions():
        yield pd.DataFrame(dict(zip(columns, zip(*rows, strict=True), strict=True)))


def _spellings(ids: pd.Series) -> pd.Series:
    """Return ids with the other spellings in which a column of text may have them."""
    dashed = canonical_ids(ids[ids.str.fullmatch(UUID)])
    uuids = pd.concat(
        [dashed, dashed.str.replace("-", ""), "{" + dashed + "}", "urn:uuid:" + dashed]
    )
    floats = ids[ids.str.fullmatch("-?[0-9]+")] + ".0"
    return pd.concat([ids, floats, uuids, uuids.str.upper()]).drop_duplicates()


def _without_nul(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """PostgreSQL takes no NUL, which a reason may quote from its cell."""
    return pc.replace_substring(cells, "\0", "\ufffd") if cells.type == pa.string() else cells
