"""From a request's body to the JSON of its answer. A child process can do it without MLflow."""

import json
import os
import signal
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Any

import cloudpickle
import pandas as pd
import pyarrow as pa

from fewshift.model.predictor import Predictor
from fewshift.pyfunc import answer
from fewshift.tables.names import FORMAT, MARK, match_names
from fewshift_flows.serving.requests import MOST_BYTES, BodyReader, Query, plain_cells

# Rows that are Python objects at one time.
_ROWS_IN_A_PIECE = 2000
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=str)


@dataclass(frozen=True)
class Reply:
    """A response's JSON, the lines for the log, and counts of the answers and the warnings."""

    body: bytes
    logged: bytes
    predictions: Counter[str]
    warnings: int


class Served:
    """A loaded version. With ``logs``, its replies hold the lines for the request log."""

    def __init__(self, name: str, version: int, predictor: Predictor, *, logs: bool) -> None:
        self.name, self.version, self._logs = name, version, logs
        self.model, self.roles = predictor.model, predictor.roles
        self.reader = BodyReader(self.model.schema, self.roles, predictor.options)
        # For the child process. It is made before any request's thread can touch the model's caches.
        self.pickled = cloudpickle.dumps(self)

    def reply(self, query: Query) -> Reply:
        """Score a request's rows."""
        answers = answer(self.model, query.rows, query.locate, reasons=query.reasons)
        columns = {str(key): column.tolist() for key, column in answers.columns.items()}
        ids, logged = query.ids, b""
        if self._logs:
            if self.roles.id:  # labels can be joined to a logged row only by its id
                ids = [_or_new_id(given) for given in ids or [None] * len(query.rows)]
            logged = self._log_lines(pd.DataFrame(query.rows), ids, columns)
        named = columns if ids is None else {str(self.roles.id): ids} | columns
        warnings = [*answers.remarks.warnings, *query.notes]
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
            name: [None] * count if at is None else plain_cells(rows.iloc[:, at])
            for name, at in zip(names, found, strict=True)
            if at is not None or name in needed
        }
        if roles.id and ids is not None:
            columns[roles.id] = ids
        if roles.time:
            columns[roles.time] = [now if when is None else when for when in columns[roles.time]]
        added = {MARK: [FORMAT] * count, **answers}
        added |= {"model_version": [self.version] * count, "scored_at": [now] * count}
        columns |= {name: cells for name, cells in added.items() if name not in columns}
        return b"".join(_json(row) + b"\n" for piece in _records(columns) for row in piece)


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
def _unpickled(pickled: bytes) -> Served:
    return cloudpickle.loads(pickled)


def _or_new_id(given: Any) -> Any:
    return f"served-{uuid.uuid4().hex}" if given in (None, "") else given


def _records(columns: dict[str, list]) -> Iterator[list[dict[str, Any]]]:
    for start in range(0, len(columns["prediction"]), _ROWS_IN_A_PIECE):
        cells = (column[start : start + _ROWS_IN_A_PIECE] for column in columns.values())
        yield [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]


def _json(content: object) -> bytes:
    return _ENCODER.encode(content).encode(errors="replace")
