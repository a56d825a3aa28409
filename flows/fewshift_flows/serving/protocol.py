"""MLflow's scoring protocol: from the body of a request to the JSON of its answer.

A child process does this for large requests, so nothing here imports MLflow or the HTTP server.
"""

import json
import os
import signal
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, lru_cache
from itertools import chain
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import pyarrow as pa

from fewshift.errors import InputError
from fewshift.findings import Finding, counted, listed, texts
from fewshift.formats import FORMATS
from fewshift.model.storage import Predictor
from fewshift.pyfunc import SCORED_AT, VERSION, answer, is_one_row
from fewshift.tables.cells import Locate
from fewshift.tables.names import MARK, Roles, match_names
from fewshift.tables.options import ReadOptions
from fewshift.tables.read import read_bytes, read_table, unpacked_size
from fewshift.tables.records import Flattener
from fewshift.tables.schema import Schema

JSON, CSV, PARQUET = "application/json", "text/csv", "application/vnd.apache.parquet"
MOST_BYTES = 200_000_000
FORMS = ("dataframe_split", "dataframe_records", "instances", "inputs")
# A float holds every whole number up to this, and no number beyond the second.
_EXACT, _VAST = 2**53, 1e300
# Rows that are Python objects at one time.
_ROWS_IN_A_PIECE = 2000
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=str)


class TooLarge(InputError):
    """A body over the limit, as it was sent, unpacked, or laid out as a table."""


@dataclass(frozen=True)
class RequestRows:
    """The rows of a request, their ids as it wrote them, and the count of reasons that it wants."""

    rows: pd.DataFrame | np.ndarray
    ids: list[Any] | None
    reasons: object
    locate: Locate | None = None
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class Reply:
    """A response's JSON, the lines for the log, and counts of the answers and the warnings."""

    body: bytes
    logged: bytes
    predictions: Counter[str]
    warnings: int


class LoadedVersion:
    """A version that answers requests. With ``logs``, its replies hold lines for the request log."""

    def __init__(self, name: str, version: int, predictor: Predictor, *, logs: bool) -> None:
        self.name, self.version, self._logs = name, version, logs
        self.model, self.roles = predictor.model, predictor.roles
        self.reader = BodyReader(self.model.schema, self.roles, predictor.options)
        # For the child process. It is made before any request's thread can touch the model's caches.
        self.pickled = cloudpickle.dumps(self)

    def reply(self, request: RequestRows) -> Reply:
        """Score a request's rows."""
        scored = answer(self.model, request.rows, request.locate, reasons=request.reasons)
        columns = {str(key): column.tolist() for key, column in scored.columns.items()}
        ids, logged = request.ids, b""
        if self._logs:
            if self.roles.id:  # labels can be joined to a logged row only by its id
                ids = [_or_new_id(given) for given in ids or [None] * len(request.rows)]
            logged = self._log_lines(pd.DataFrame(request.rows), ids, columns)
        named = columns if ids is None else {str(self.roles.id): ids} | columns
        warnings = texts([*scored.stats.findings(), *request.findings])
        rest = {"name": self.name, "version": self.version, "warnings": warnings}
        predictions = b",".join(_json(piece)[1:-1] for piece in _records(named))
        body = b'{"predictions":[%b],%b' % (predictions, _json(rest)[1:])
        return Reply(body, logged, Counter(map(str, columns["prediction"])), len(warnings))

    def _log_lines(self, rows: pd.DataFrame, ids: list | None, answers: dict[str, list]) -> bytes:
        """Return JSON Lines with every column that the job needs, as training spelled it."""
        schema, roles, count = self.model.schema, self.roles, len(rows)
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        names = list(dict.fromkeys([*schema.inputs, *schema.reserved]))
        found = match_names(names, rows.columns)
        if set(found) == {None}:  # rows without names
            found = [at if at < len(schema.inputs) else None for at in range(len(names))]
        needed = {*schema.inputs, roles.id, roles.group, roles.time}
        columns = {
            name: [None] * count if at is None else _plain_cells(rows.iloc[:, at])
            for name, at in zip(names, found, strict=True)
            if at is not None or name in needed
        }
        if roles.id and ids is not None:
            columns[roles.id] = ids
        if roles.time:
            columns[roles.time] = [now if when is None else when for when in columns[roles.time]]
        added = {MARK: [FORMATS["serving_log"]] * count, **answers}
        added |= {VERSION: [self.version] * count, SCORED_AT: [now] * count}
        columns |= {name: cells for name, cells in added.items() if name not in columns}
        return b"".join(_json(row) + b"\n" for piece in _records(columns) for row in piece)


class BodyReader:
    """Reads bodies for one model. The job's spellings hold here too; its files' layout does not."""

    def __init__(self, schema: Schema, roles: Roles, job_options: ReadOptions) -> None:
        self._schema, self._roles, self._flatten = schema, roles, Flattener(schema)
        kept = {key: getattr(job_options, key) for key in ("date_order", "missing", "not_missing")}
        self._options = ReadOptions(max_gigabytes=1, **kept)
        if job_options.decimal_mark == ".":
            self._options = replace(self._options, decimal=".", thousands=job_options.thousands)

    def read(
        self, body: bytes, media_type: str, reasons: str | None, most_bytes: int
    ) -> RequestRows:
        """Read a body. ``reasons`` comes from the address; ``params`` in JSON overrule it."""
        if media_type == JSON:
            return self._from_json(body, reasons, most_bytes)
        if unpacked_size(body, most_bytes) > most_bytes:
            raise TooLarge(f"The body unpacks to over {most_bytes:,} bytes. Send fewer rows.")
        options = replace(self._options, format="csv" if media_type == CSV else "parquet")
        table = read_bytes(body, options, self._roles, self._schema, keep_blank_rows=True)
        at = self._id_position(table.frame.columns.tolist())
        ids = None if at is None else _plain_cells(table.frame.iloc[:, at])
        return RequestRows(table.frame, ids, reasons, table.locate)

    def _from_json(self, body: bytes, reasons: object, most_bytes: int) -> RequestRows:
        try:
            document = json.loads(body)
        except (ValueError, RecursionError) as error:
            raise InputError(f"The body is not valid JSON: {error}.") from None
        forms = [form for form in FORMS if isinstance(document, dict) and form in document]
        if len(forms) != 1:
            raise InputError(f"The body must be an object with exactly one of {', '.join(FORMS)}.")
        if isinstance(params := document.get("params"), dict):
            reasons = params.get("reasons", reasons)
        try:
            rows, columns = _grid_or_records(forms[0], document[forms[0]], most_bytes)
            return self._rows(rows, columns, reasons, most_bytes)
        except InputError:
            raise
        except (TypeError, ValueError, AttributeError, OverflowError) as error:
            raise InputError(f"{forms[0]} is not a table: {error}") from None

    def _rows(
        self, rows: list, columns: list | None, reasons: object, most_bytes: int
    ) -> RequestRows:
        findings = []
        if columns is not None and dict in set(map(type, chain.from_iterable(rows))):
            match_names(columns, columns)  # refuses a repeated name, which a record would hide
            rows = [dict(zip(columns, row, strict=True)) for row in rows]
        if rows and isinstance(rows[0], dict):
            flat = self._flatten(rows)
            # A record may leave keys out, so a short body can stand for a vast table.
            if 8 * len(rows) * len(flat.columns) > most_bytes:
                raise TooLarge(f"The records make over {most_bytes // 8:,} cells. Send fewer rows.")
            rows, columns = flat.rows(), flat.columns
            if keys := flat.left_out:
                text = f"{counted(len(keys), 'more key')} ignored: {listed(keys)}."
                findings.append(Finding("extra_keys", text, "warning"))
        at = self._id_position(columns or [])
        ids = None if at is None else [_finite(row[at]) for row in rows]
        return RequestRows(self._table(rows, columns, at), ids, reasons, None, tuple(findings))

    def _table(self, rows: list, columns: list | None, id_at: int | None) -> Any:
        if self._options.missing or self._options.date_order:
            return self._as_in_a_file(_frame(rows, columns))
        if columns and tuple(_without(columns, id_at)) == self._schema.inputs:
            # Numbers in the model's own order need no frame, which costs more than the model does.
            numbers = _numbers(rows if id_at is None else [_without(row, id_at) for row in rows])
            if numbers is not None:
                return numbers
        return _frame(rows, columns)

    def _as_in_a_file(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Apply the job's spellings of gaps and dates, which only the readers know."""
        if frame.empty or isinstance(frame.columns, pd.RangeIndex):
            return frame
        return read_table(frame, self._options, self._roles, self._schema).frame

    def _id_position(self, columns: list) -> int | None:
        return match_names([self._roles.id], columns)[0] if self._roles.id else None


def reply_in_child(
    server: int, pickled: bytes, body: bytes, media_type: str, reasons: str | None
) -> Reply:
    """Answer a large request in a child of the process ``server``."""
    _become_child(server)
    version = _unpickled(pickled)
    return version.reply(version.reader.read(body, media_type, reasons, MOST_BYTES))


@cache
def _become_child(server: int) -> None:
    """Leave Ctrl-C and a core to the server, and end with it even if it is killed."""

    def watch() -> None:
        while os.getppid() == server:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
    pa.set_cpu_count(max(1, pa.cpu_count() - 1))


@lru_cache(maxsize=1)
def _unpickled(pickled: bytes) -> LoadedVersion:
    return cloudpickle.loads(pickled)


def _or_new_id(given: Any) -> Any:
    return f"served-{uuid.uuid4().hex}" if given in (None, "") else given


def _records(columns: dict[str, list]) -> Iterator[list[dict[str, Any]]]:
    for start in range(0, len(columns["prediction"]), _ROWS_IN_A_PIECE):
        cells = (column[start : start + _ROWS_IN_A_PIECE] for column in columns.values())
        yield [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]


def _json(content: object) -> bytes:
    return _ENCODER.encode(content).encode(errors="replace")


def _plain_cells(column: pd.Series) -> list[Any]:
    """Return a column's cells as Python's own values, with None for gaps and infinities."""
    cells = column.tolist()
    if column.dtype == np.int64 or (column.dtype == np.float64 and np.isfinite(cells).all()):
        return cells
    return [None if gap else _finite(cell) for cell, gap in zip(cells, column.isna(), strict=True)]


def _finite(cell: Any) -> Any:
    if isinstance(cell, list | np.ndarray):
        return [_finite(part) for part in (cell if isinstance(cell, list) else cell.tolist())]
    if isinstance(cell, dict):
        return {key: _finite(part) for key, part in cell.items()}
    return None if isinstance(cell, float) and not np.isfinite(cell) else cell


def _grid_or_records(form: str, content: Any, most_bytes: int) -> tuple[list, list | None]:
    """Return records, or else rows of equal length with their columns' names if they have any."""
    columns = None
    if form == "dataframe_split":
        if not isinstance(content, dict) or "data" not in content:
            raise ValueError('it needs "columns" and "data".')
        content, columns = content["data"], content.get("columns")
    elif isinstance(content, dict):
        if is_one_row(content):
            return [content], None
        length = next(len(cells) for cells in content.values() if isinstance(cells, list))
        if any(isinstance(cells, list) and len(cells) != length for cells in content.values()):
            raise ValueError("its lists differ in length.")
        if 8 * length * sum(not isinstance(c, list) for c in content.values()) > most_bytes:
            raise TooLarge("Too many single values stand for whole columns. Send fewer rows.")
        lists = (c if isinstance(c, list) else [c] * length for c in content.values())
        return list(zip(*lists, strict=True)), list(content)
    elif content and all(isinstance(row, dict) for row in content):
        return content, None
    if not isinstance(content, list) or not all(isinstance(row, list) for row in content):
        raise ValueError("it must hold a list of rows.")
    if columns is not None and not all(isinstance(name, str | int) for name in columns):
        raise ValueError('"columns" must be a list of names.')
    # pandas would pad a short row, and hide that its values slipped.
    width = len(columns if columns is not None else content[0] if content else ())
    for number, row in enumerate(content, 1):
        if len(row) != width:
            raise ValueError(f"row {number} has {len(row)} values, not {width}.")
    return content, columns


def _without(cells: list, at: int | None) -> list:
    return cells if at is None else cells[:at] + cells[at + 1 :]


def _numbers(rows: list) -> np.ndarray | None:
    """Return the rows as floats, if they are all numbers that floats hold exactly."""
    kinds = set(map(type, chain.from_iterable(rows)))
    whole = (abs(cell) for cell in chain.from_iterable(rows) if type(cell) is int)
    if (largest := max(whole) if int in kinds else 0) > _VAST:
        raise ValueError("it holds a vast number.")
    return np.array(rows, float) if kinds and kinds <= {float, int} and largest <= _EXACT else None


def _frame(rows: list, columns: list | None) -> pd.DataFrame:
    numbers = _numbers(rows)
    return pd.DataFrame(rows if numbers is None else numbers, columns=columns, copy=False)
