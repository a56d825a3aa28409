"""SQL queries. Nothing of the database's URL may reach a message or a chained traceback."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fewshift.errors import FewshiftError, InputError, UnavailableError
from fewshift.tables.chunks import Chunk, Request, chunk_rows, from_values
from fewshift.tables.layout import column_names
from fewshift.tables.options import SqlQuery

# The driver's own words name the host and the user, so they are only matched, never shown.
_CAUSES = {
    "password|authentication|access denied|role .* not exist": (InputError, "it refused the login"),
    "database .* not exist|unknown database": (InputError, "it has no database of that name"),
    "refused": (UnavailableError, "the connection was refused"),
    "timeout|timed out": (UnavailableError, "it did not answer in time"),
    "resolve|translate host|not known": (UnavailableError, "its host name is unknown"),
    "": (UnavailableError, "check the URL and the server"),
}
# A lost connection, a deadlock, a lack of resources, a lock, a shutdown and a timeout: as SQLSTATEs,
# and in the codes of SQLite, of MySQL and SQL Server, and of Oracle. SQLAlchemy's OperationalError
# would not tell, since SQLite and MySQL also raise it for a misspelled column.
_PASSING = re.compile(
    r"(08|40|53|57)\w{3}|55P03|HYT0\d|SQLITE_(BUSY|LOCKED)\w*"
    r"|1040|1205|1213|1222|1969|2006|2013|3024|20003|ORA-(00054|00060|01013|08177|30006)|DPY-4024"
)
_CODE_NAMES = ("sqlstate", "pgcode", "sqlite_errorname", "errno", "full_code")


@dataclass(frozen=True)
class Selection(SqlQuery):
    """Some of a query's rows. ``statement`` is a SQLAlchemy select over it, with bound values."""

    statement: Any = field(compare=False, repr=False)


def read_sql(query: SqlQuery, request: Request) -> Iterator[Chunk]:
    """Run a query, read-only where the database can promise that, and yield its rows."""
    with database(query.url_env, request.origin) as connection:
        is_text = not isinstance(query, Selection)
        connection.execution_options(stream_results=True, no_parameters=is_text)
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("PRAGMA query_only = ON")
        elif connection.dialect.name == "postgresql":
            connection.execution_options(postgresql_readonly=True)
        if connection.dialect.driver == "psycopg":
            _read_infinity_as_gap(connection.connection.driver_connection, request)
        if isinstance(query, Selection):
            result = connection.execute(query.statement)
        else:
            result = connection.exec_driver_sql(query.query.strip().rstrip(";"))
        names, done = column_names(list(result.keys()), request), 0
        while (rows := result.fetchmany(chunk_rows(len(names)))) or not done:
            columns = [from_values(column[1:]) for column in zip(names, *rows, strict=True)]
            yield Chunk(pa.table(columns, names=names), np.arange(len(rows)) + done + 1, "row")
            done += len(rows) or 1


@contextmanager
def database(url_env: str, what: str, *, create: bool = False) -> Iterator[Any]:
    """Connect to the database whose URL is in a variable, and explain the driver's faults.

    Nothing is committed unless the block does so. ``create`` lets SQLite make its file.
    """
    try:
        engine = _engine(url_env, create=create)
        try:
            connection = engine.connect()
        except Exception as error:
            kind, why = next(_CAUSES[sign] for sign in _CAUSES if re.search(sign, str(error), re.I))
            raise kind(f"Cannot connect to the database in ${url_env}: {why}.") from None
        try:
            with connection:
                yield connection
        except (FewshiftError, MemoryError):
            raise
        except Exception as error:
            fault = getattr(error, "orig", None) or error
            passing = _is_passing(fault) or getattr(error, "connection_invalidated", False)
            said = fault_text(error, connection)
            raise (UnavailableError if passing else InputError)(f"{what} failed: {said}") from None
    except InputError as refusal:
        refusal.__context__ = None  # `from None` only hides the driver's error
        raise


def fault_text(error: Exception, connection: Any) -> str:
    """Return the first line of what the driver said, without any part of the database's URL."""
    fault, url = getattr(error, "orig", None) or error, connection.engine.url
    said = next((part.get("M") for part in fault.args if isinstance(part, dict)), fault)
    message = str(said).strip().partition("\n")[0]
    if url.password:
        message = message.replace(url.password, "***")
    settings = [value for key, value in url.query.items() if key != "connect_timeout"]
    for part in (url.username, url.host, *settings):
        if isinstance(part, str) and part:
            message = re.sub(rf"(?<!\w){re.escape(part)}(?!\w)", "***", message)
    return message


def backend_of(url_env: str) -> str:
    """Return the kind of database whose URL is in a variable, such as "postgresql"."""
    return _url(url_env).get_backend_name()


def _is_passing(fault: BaseException) -> bool:
    """Tell by a fault's code, since its words may quote a column such as closed_at."""
    first = next(iter(fault.args), None)  # where most drivers put the code, pg8000 in a dict
    codes = [getattr(holder, name, None) for holder in (fault, first) for name in _CODE_NAMES]
    codes.append(first.get("C") if isinstance(first, dict) else first)
    lost = isinstance(fault, ConnectionError | TimeoutError)
    return lost or any(_PASSING.fullmatch(str(code)) for code in codes)


def _read_infinity_as_gap(connection: Any, request: Request) -> None:
    """PostgreSQL has infinite dates, on which its driver fails."""
    from psycopg import adapt, adapters, pq

    class Finite(adapt.Loader):
        def __init__(self, oid: int, context: Any = None) -> None:
            super().__init__(oid, context)
            usual: Any = adapters.get_loader(oid, pq.Format.TEXT)
            self.usual = usual(oid, context)

        def load(self, data: Any) -> Any:
            if data not in (b"infinity", b"-infinity"):
                return self.usual.load(data)
            request.note(
                "infinite_dates", "dates that are `infinity` or `-infinity` are read as gaps."
            )
            return None

    for name in ("date", "timestamp", "timestamptz", "interval"):
        connection.adapters.register_loader(name, Finite)


def _url(variable: str) -> Any:
    import sqlalchemy

    if not (address := os.environ.get(variable, "").strip()):
        raise InputError(f"The environment variable {variable} is not set. Put the URL in it.")
    with suppress(sqlalchemy.exc.ArgumentError, ValueError):
        return sqlalchemy.make_url(re.sub("^postgres:", "postgresql:", address))
    raise _no_url(variable)


def _no_url(variable: str) -> InputError:
    return InputError(
        f"${variable} does not hold a database URL such as postgresql://user:password@host/db "
        "or sqlite:///file.db. Write an @ in the password as %40."
    )


def _engine(variable: str, *, create: bool) -> Any:
    import sqlalchemy

    url, backend = _url(variable), backend_of(variable)
    try:
        if backend == "postgresql" and "psycopg" in url.get_driver_name():
            url = url.set(query={"connect_timeout": "20", **url.query})
        engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    except ImportError as error:
        raise InputError(
            f"The database in ${variable} needs the Python package {error.name}. For PostgreSQL, "
            "install fewshift[postgres]."
        ) from None
    except sqlalchemy.exc.NoSuchModuleError:
        raise InputError(
            f"SQLAlchemy has no dialect for the kind of database in ${variable}. Check what stands "
            "before ://, and install its package, such as snowflake-sqlalchemy."
        ) from None
    except Exception:
        raise _no_url(variable) from None
    is_file = backend == "sqlite" and "uri" not in url.query
    if is_file and not create and not Path(url.database or "").is_file():
        raise InputError(f"The SQLite file named in ${variable} does not exist.")
    return engine
