"""The HTTP server of a registered model: its routes, its metrics, and the version that it follows.

Parsing and encoding hold Python's interpreter lock, so a large request would stall every other. It
goes to a child process instead, and large requests take turns there.
"""

import asyncio
import logging
import os
import signal
import socket
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from tempfile import SpooledTemporaryFile
from types import FrameType
from typing import IO, Any

import pandas as pd
import uvicorn
from anyio import BrokenWorkerProcess, Lock, to_process, to_thread
from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from fewshift.errors import InputError
from fewshift.events.schema import HistorySchema
from fewshift.pyfunc import answer
from fewshift.scoring.versions import VersionFinder
from fewshift.tables.limits import LARGEST_REQUEST
from fewshift.tables.schema import Schema
from fewshift.threads import one_blas_thread
from fewshift_flows.failures import explain
from fewshift_flows.serving.openapi import description
from fewshift_flows.serving.protocol import (
    CSV,
    JSON,
    PARQUET,
    SMALL_BYTES,
    LoadedVersion,
    Reply,
    TooLarge,
    reply_in_child,
)
from fewshift_flows.serving.request_log import RequestLog

VERSION_HEADER = "X-Model-Version"
_POLL_SECONDS, _SECONDS_AFTER_CTRL_C = 1.0, 3
# The buckets of latency, from one row of a small model to the largest body.
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_HUNG_UP = 499  # as nginx logs it
_ERROR_CODES = {500: "INTERNAL_ERROR", 503: "TEMPORARILY_UNAVAILABLE"}

_log = logging.getLogger("fewshift")


class Follower:
    """Keeps ``loaded`` at the wanted version. A new one replaces it only when it has answered a row."""

    def __init__(
        self, finder: VersionFinder, *, logs: bool = False, audit: float | None = None
    ) -> None:
        self.name, self._finder, self._logs, self._audit = finder.name, finder, logs, audit
        self.loaded: LoadedVersion | None = None
        self.problem: str | None = None
        self._identity: tuple[int, int] | None = None

    def refresh(self) -> None:
        """Load the wanted version, unless it is the loaded one, and keep its events fresh."""
        found = self._finder.find()
        if (identity := (found.number, found.created)) != self._identity:
            predictor = self._finder.load(found)
            if self._audit is not None:
                predictor = replace(predictor, audit=self._audit)
            for feed in predictor.model.feeds.values():
                feed.holds = True
            loaded = LoadedVersion(self.name, found.number, predictor, logs=self._logs)
            loaded.model.refresh_events()
            answer(loaded.model, _trial_row(loaded.model.schema))
            self.loaded, self._identity = loaded, identity
            _log.info("Loaded version %s of %s.", found.number, self.name)
        elif self.loaded is not None:
            self.loaded.model.refresh_events()

    def follow(self, stop: threading.Event) -> None:
        """Refresh until stopped. Whatever goes wrong, the last good version keeps answering."""
        while not stop.wait(_POLL_SECONDS):
            try:
                self.refresh()
                self.problem = None
            except Exception as error:
                problem = explain(error)[0]
                if problem != self.problem:
                    _log.warning("%s", problem)
                self.problem = problem


def serve_model(
    follower: Follower, log: RequestLog | None, host: str, port: int, ready: Callable[[str], None]
) -> None:
    """Answer requests until stopped, and follow the registry. ``ready`` is told the address."""
    try:
        listener = socket.create_server((host, port))
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
    # Accepted sockets inherit this. Without it a kept-alive connection waits 40 ms for each answer.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # The process for large requests must not import what lies in the current folder.
    os.environ["PYTHONSAFEPATH"] = "1"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    stop = threading.Event()
    for loop in [follower.follow, *([log.keep_uploading] if log else [])]:
        threading.Thread(target=loop, args=(stop,), daemon=True).start()
    config = uvicorn.Config(Service(follower, log), log_level="warning", lifespan="off")
    # The limit is set once here, and not for each request.
    with listener, one_blas_thread(), suppress(KeyboardInterrupt):
        ready(f"http://{host}:{listener.getsockname()[1]}")
        _Server(config).run([listener])
    stop.set()
    if log:
        log.upload()


class Service(Starlette):
    """The routes and their metrics. They answer with whichever version the follower has loaded."""

    def __init__(self, follower: Follower, log: RequestLog | None = None) -> None:
        routes = [
            Route("/invocations", self._invocations, methods=["POST"]),
            Route("/ping", self._health),
            Route("/health", self._health),
            Route("/version", lambda _request: PlainTextResponse(version("mlflow"))),
            Route("/metrics", self._metrics),
            Route("/openapi.json", self._openapi),
        ]
        super().__init__(routes=routes)
        self._follower, self._log, self._turn = follower, log, Lock()
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        named: dict = {"namespace": "fewshift", "registry": self._registry}
        self._requests = Counter("requests", "Scoring requests.", ["status"], **named)
        self._seconds = Histogram("request_seconds", "Time to answer.", buckets=_SECONDS, **named)
        self._rows = Counter("predictions", "Rows answered.", ["version", "prediction"], **named)
        self._warned = Counter("warned_requests", "Answers with a warning.", ["version"], **named)
        loaded = Gauge("model_version", "The loaded version, or 0.", ["name"], **named)
        loaded.labels(follower.name).set_function(lambda: getattr(follower.loaded, "version", 0))
        problem = Gauge("problem", "1 while /health names a problem.", **named)
        problem.set_function(lambda: bool(self._problem()))
        unlogged = Gauge("unlogged_rows", "Rows that the request log has lost.", **named)
        unlogged.set_function(lambda: log.lost_rows if log else 0)

    async def _invocations(self, request: Request) -> Response:
        try:
            with self._seconds.time():
                response = await self._respond(request)
        except InputError as error:
            response = _error(413 if isinstance(error, TooLarge) else 400, str(error))
        except ClientDisconnect:
            response = _error(_HUNG_UP, "The connection closed before the answer was ready.")
        except (BrokenWorkerProcess, MemoryError):
            message = "Scoring this request stopped, probably for want of memory. Send fewer rows."
            response = _error(500, message)
        except Exception:
            self._requests.labels(500).inc()
            raise
        self._requests.labels(response.status_code).inc()
        return response

    async def _health(self, _request: Request) -> Response:
        if (loaded := self._follower.loaded) is None:
            return self._unavailable()
        state = {"name": loaded.name, "version": loaded.version, "problem": self._problem()}
        return JSONResponse(state, headers={VERSION_HEADER: str(loaded.version)})

    async def _metrics(self, _request: Request) -> Response:
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def _openapi(self, _request: Request) -> Response:
        loaded = self._follower.loaded
        return self._unavailable() if loaded is None else JSONResponse(description(loaded))

    async def _respond(self, request: Request) -> Response:
        if (loaded := self._follower.loaded) is None:
            return self._unavailable()
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if media_type not in (JSON, CSV, PARQUET):
            message = f"The Content-Type is {media_type!r}. Send {JSON}, {CSV} or {PARQUET}."
            return _error(415, message)
        # A large body waits for its turn in a file without a name, which no kill can leave behind.
        with SpooledTemporaryFile(SMALL_BYTES) as body:
            async for chunk in request.stream():
                if body.tell() + len(chunk) > LARGEST_REQUEST:
                    raise TooLarge(f"The body is over {LARGEST_REQUEST:,} bytes. Send fewer rows.")
                body.write(chunk)
            work = self._reply(loaded, body, media_type, request.query_params.get("reasons"))
            reply = await _while_connected(request, work)
        if self._log and reply.logged:
            await to_thread.run_sync(self._log.add, reply.logged)
        for prediction, rows in reply.predictions.items():
            self._rows.labels(loaded.version, prediction).inc(rows)
        self._warned.labels(loaded.version).inc(reply.warned)
        return Response(reply.body, headers={VERSION_HEADER: str(loaded.version)}, media_type=JSON)

    async def _reply(
        self, loaded: LoadedVersion, body: IO[bytes], media_type: str, reasons: str | None
    ) -> Reply:
        if body.tell() <= SMALL_BYTES:
            body.seek(0)
            with suppress(TooLarge):
                small = partial(loaded.reply, body.read(), media_type, reasons, small=True)
                return await to_thread.run_sync(small)
        async with self._turn:
            # A child that is cancelled while it starts would be left idle for good.
            await asyncio.shield(to_process.run_sync(os.getpid))
            body.seek(0)
            large = (loaded.pickled, await to_thread.run_sync(body.read), media_type, reasons)
            return await to_process.run_sync(reply_in_child, os.getpid(), *large, cancellable=True)

    def _problem(self) -> str | None:
        return self._follower.problem or (self._log.problem if self._log else None)

    def _unavailable(self) -> Response:
        return _error(503, self._follower.problem or "No version is loaded yet.")


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Let open requests finish, but after Ctrl-C only for a moment."""
        if sig == signal.SIGINT:
            self.config.timeout_graceful_shutdown = _SECONDS_AFTER_CTRL_C
        super().handle_exit(sig, frame)


async def _while_connected(request: Request, work: Coroutine[Any, Any, Reply]) -> Reply:
    """Do the work, unless the client hangs up: once the body is in, that is all that it can say."""
    working, hung_up = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, hung_up], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        hung_up.cancel()


def _trial_row(schema: Schema) -> pd.DataFrame:
    """Return a row of gaps. With events it has keys and a time, so that their loops are compiled."""
    row: dict[str, Any] = dict.fromkeys(schema.inputs, float("nan"))
    for history in schema.histories if isinstance(schema, HistorySchema) else ():
        row[history.reading.key] = "1"
        row[history.row_time.name] = "2000-01-01" if history.reading.is_dated else 0
    return pd.DataFrame([row])


def _error(status: int, message: str) -> Response:
    code = _ERROR_CODES.get(status, "BAD_REQUEST")
    printable = message.encode(errors="replace").decode()
    return JSONResponse({"error_code": code, "message": printable}, status)
