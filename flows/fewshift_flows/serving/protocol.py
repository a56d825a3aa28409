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
from fewshift.events.schema import HistorySchema
from fewshift.findings import Finding, counted, listed, texts
from fewshift.formats import FORMATS
from fewshift.model.storage import Predictor
from fewshift.pyfunc import SCORED_AT, VERSION, answer, is_one_row
from fewshift.tables.cells import Locate
from fewshift.tables.limits import LARGEST_REQUEST
from fewshift.tables.names import AUDIT, MARK, Roles, match_column, match_names
from fewshift.tables.options import ReadOptions
from fewshift.tables.read import read_bytes, read_table, unpacked_size
from fewshift.tables.records import Flattener, load_json
from fewshift.tables.row_ids import audit_marks, plain_ids

JSON, CSV, PARQUET = "application/json", "text/csv", "application/vnd.apache.parquet"
# A request up to these sizes is too little work to keep others waiting.
SMALL_BYTES, _SMALL_ROWS, _SMALL_ROWS_WITH_REASONS = 4_000_000, 5000, 20
FORMS = ("dataframe_split", "dataframe_records", "instances", "inputs")
# A float holds every whole number up to this, and no number beyond the second.
_EXACT, _VAST = 2**53, 1e300
# Rows that are Python objects at one time.
_ROWS_IN_A_PIECE = 2000
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=str)


class TooLarge(InputError):
    """A body over the limit, as it was sent, unpacked, or laid out as a table."""


@dataclass(frozen=True)
class Reply:
    """A response's JSON, the lines for the log, and the count of each answer."""

    body: bytes
    logged: bytes
    predictions: Counter[str]
    warned: bool


class LoadedVersion:
    """A version that answers requests. With ``logs``, its replies hold lines for the request log.

    Only then are rows marked for an ``audit``, since nothing else would keep the marks.
    """

    def __init__(self, name: str, version: int, predictor: Predictor, *, logs: bool) -> None:
        self.name, self.version, self._logs = name, version, logs
        self.model, self.roles = predictor.model, predictor.roles
        self.audit = predictor.audit if logs else 0.0
        self._flatten = Flattener(self.model.schema)
        # The job's spellings hold in a body too; its files' layout does not.
        job = predictor.options
        kept = {key: getattr(job, key) for key in ("date_order", "missing", "not_missing")}
        if job.decimal_mark == ".":
            kept |= {"decimal": ".", "thousands": job.thousands}
        self._options = ReadOptions(max_gigabytes=1, **kept)
        # For the child process. It is made before any request's thread can touch the model's caches.
        self.pickled = cloudpickle.dumps(self)

    def reply(self, body: bytes, media_type: str, reasons: object, *, small: bool = False) -> Reply:
        """Answer a body. With ``small``, one that is more than a little work is `TooLarge`.

        ``reasons`` comes from the address; ``params`` in JSON overrule it.
        """
        most_bytes, locate = SMALL_BYTES if small else LARGEST_REQUEST, None
        findings: list[Finding] = []
        if media_type == JSON:
            rows, ids, params = self._read_json(body, most_bytes, findings)
            reasons = params.get("reasons", reasons)
        else:
            rows, ids, locate = self._read_file(body, media_type, most_bytes)
        if small and len(rows) > (_SMALL_ROWS_WITH_REASONS if reasons else _SMALL_ROWS):
            raise TooLarge
        if isinstance(schema := self.model.schema, HistorySchema):
            rows = schema.dated(pd.DataFrame(rows), _now())
        scored = answer(self.model, rows, locate, reasons)
        columns = {str(key): column.tolist() for key, column in scored.columns.items()}
        if self._logs and self.roles.id:  # labels can be joined to a logged row only by its id
            ids = [_or_new_id(given) for given in ids or [None] * len(rows)]
        if self.audit:
            columns[AUDIT] = self._audit_marks(ids, columns["prediction"])
        logged = self._log_lines(pd.DataFrame(rows), ids, columns) if self._logs else b""
        named = columns if ids is None else {str(self.roles.id): ids} | columns
        warnings = texts([*scored.stats.findings(), *findings])
        rest = {"name": self.name, "version": self.version, "warnings": warnings}
        predictions = b",".join(_json(piece)[1:-1] for piece in _records(named))
        encoded = b'{"predictions":[%b],%b' % (predictions, _json(rest)[1:])
        return Reply(encoded, logged, Counter(map(str, columns["prediction"])), bool(warnings))

    def _audit_marks(self, ids: list | None, predictions: list) -> list[bool]:
        """Draw among the unflagged rows by their ids, or without any afresh."""
        code, drawn = self.model.positive, ids or [_or_new_id(None) for _ in predictions]
        flagged = [code is not None and said == self.model.classes[code] for said in predictions]
        plain = plain_ids(pd.Series(drawn, dtype=object))
        return audit_marks(plain, np.array(flagged, bool), self.audit).tolist()

    def _read_file(
        self, body: bytes, media_type: str, most_bytes: int
    ) -> tuple[pd.DataFrame, list | None, Locate]:
        """Return the rows of CSV or Parquet, their ids, and how to name a row."""
        if unpacked_size(body, most_bytes) > most_bytes:
            raise TooLarge(f"The body unpacks to over {most_bytes:,} bytes. Send fewer rows.")
        options = replace(self._options, format="csv" if media_type == CSV else "parquet")
        table = read_bytes(body, options, self.roles, self.model.schema, keep_blank_rows=True)
        name = match_column(table.frame, self.roles.id)
        return table.frame, None if name is None else _plain_cells(table.frame[name]), table.locate

    def _read_json(
        self, body: bytes, most_bytes: int, findings: list[Finding]
    ) -> tuple[Any, list | None, dict]:
        """Return the rows of JSON, their ids as it wrote them, and its ``params``."""
        try:
            document = load_json(body)
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"The body is not valid JSON: {error}.") from None
        forms = [form for form in FORMS if isinstance(document, dict) and form in document]
        if len(forms) != 1:
            raise InputError(f"The body must be an object with exactly one of {', '.join(FORMS)}.")
        params = given if isinstance(given := document.get("params"), dict) else {}
        try:
            rows, columns = _grid_or_records(forms[0], document[forms[0]], most_bytes)
            if rows and isinstance(rows[0], dict):
                rows, columns = self._grid(rows, most_bytes, findings)
            ids = _take_ids(rows, columns or [], self.roles)
            return self._table(rows, columns), ids, params
        except InputError:
            raise
        except (TypeError, ValueError, AttributeError, OverflowError) as error:
            raise InputError(f"{forms[0]} is not a table: {error}") from None

    def _grid(self, records: list, most_bytes: int, findings: list[Finding]) -> tuple[list, list]:
        flat = self._flatten(records)
        # A record may leave keys out, so a short body can stand for a vast table.
        if 8 * len(records) * len(flat.columns) > most_bytes:
            raise TooLarge(f"The records make over {most_bytes // 8:,} cells. Send fewer rows.")
        if keys := flat.left_out:
            text = f"{counted(len(keys), 'more key')} ignored: {listed(keys)}."
            findings.append(Finding("extra_keys", text, "warning"))
        return flat.rows(), flat.columns

    def _table(self, rows: list, columns: list | None) -> pd.DataFrame | np.ndarray:
        schema, numbers = self.model.schema, _numbers(rows)
        respelled = self._options.missing or self._options.date_order
        is_plain = numbers is not None and not respelled and not schema.derived
        if is_plain and tuple(columns or ()) == schema.inputs:
            return numbers  # a frame would add a third to the time of one row
        frame = pd.DataFrame(rows if numbers is None else numbers, columns=columns, copy=False)
        if respelled and columns and rows:  # only the readers know the job's gaps and dates
            return read_table(frame, self._options, self.roles, schema).frame
        return frame

    def _log_lines(self, rows: pd.DataFrame, ids: list | None, answers: dict[str, list]) -> bytes:
        """Return JSON Lines with every column that the job needs, as training spelled it."""
        schema, roles, count = self.model.schema, self.roles, len(rows)
        now = _now()
        names = list(dict.fromkeys([*schema.inputs, *schema.reserved]))
        found = match_names(names, rows.columns)
        if set(found) == {None}:  # rows without names
            found = [at if at < len(schema.inputs) else None for at in range(len(names))]
        needed = {*schema.inputs, roles.id, roles.group, roles.time, *roles.keys}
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


def reply_in_child(
    server: int, pickled: bytes, body: bytes, media_type: str, reasons: str | None
) -> Reply:
    """Answer a large request in a child of the process ``server``."""
    _become_child(server)
    loaded = _unpickled(pickled)
    loaded.model.refresh_events()
    return loaded.reply(body, media_type, reasons)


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


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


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
        content, columns = _transposed(list(content.values()), most_bytes), list(content)
    elif content and all(isinstance(row, dict) for row in content):
        return content, None
    if not isinstance(content, list) or not all(isinstance(row, list) for row in content):
        raise ValueError("it must hold a list of rows.")
    are_names = isinstance(columns, list) and all(isinstance(name, str | int) for name in columns)
    if columns is not None and not are_names:
        raise ValueError('"columns" must be a list of names.')
    # pandas would pad a short row, and hide that its values slipped.
    width = len(columns if columns is not None else content[0] if content else ())
    for number, row in enumerate(content, 1):
        if len(row) != width:
            raise ValueError(f"row {number} has {len(row)} values, not {width}.")
    if columns is not None and dict in set(map(type, chain.from_iterable(content))):
        match_names(columns, columns)  # refuses a repeated name, which a record would hide
        return [dict(zip(columns, row, strict=True)) for row in content], None
    return content, columns


def _transposed(columns: list, most_bytes: int) -> list[list]:
    """Return columns as rows. A single value stands for a whole column."""
    length, *others = {len(cells) for cells in columns if isinstance(cells, list)}
    if others:
        raise ValueError("its lists differ in length.")
    if 8 * length * sum(not isinstance(cells, list) for cells in columns) > most_bytes:
        raise TooLarge("Too many single values stand for whole columns. Send fewer rows.")
    lists = (cells if isinstance(cells, list) else [cells] * length for cells in columns)
    return list(map(list, zip(*lists, strict=True)))


def _take_ids(rows: list[list], columns: list, roles: Roles) -> list | None:
    """Take the ids out of a grid: a frame would change their types, and be slower for them.

    One that also joins a row to its events stays.
    """
    if roles.id is None or (at := match_names([roles.id], columns)[0]) is None:
        return None
    if match_names([roles.id], roles.keys) != [None]:
        return [_finite(row[at]) for row in rows]
    del columns[at]
    return [_finite(row.pop(at)) for row in rows]


def _numbers(rows: list) -> np.ndarray | None:
    """Return the rows as floats, if they are all numbers that floats hold exactly."""
    kinds = set(map(type, chain.from_iterable(rows)))
    whole = (abs(cell) for cell in chain.from_iterable(rows) if type(cell) is int)
    if (largest := max(whole) if int in kinds else 0) > _VAST:
        raise ValueError("it holds a vast number.")
    return np.array(rows, float) if kinds and kinds <= {float, int} and largest <= _EXACT else None
