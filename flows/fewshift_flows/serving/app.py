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
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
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
from fewshift.pyfunc import answer
from fewshift.scoring.versions import VersionFinder
from fewshift.threads import one_blas_thread
from fewshift_flows.failures import explain
from fewshift_flows.serving.openapi import description
from fewshift_flows.serving.protocol import (
    CSV,
    JSON,
    MOST_BYTES,
    PARQUET,
    LoadedVersion,
    Reply,
    TooLarge,
    reply_in_child,
)
from fewshift_flows.serving.request_log import RequestLog

VERSION_HEADER = "X-Model-Version"
_POLL_SECONDS, _SECONDS_AFTER_CTRL_C = 1.0, 3
# A request up to these sizes is too little work to keep others waiting.
_SMALL_BYTES, _SMALL_ROWS, _SMALL_ROWS_WITH_REASONS = 4_000_000, 5000, 20
# The buckets of latency, from one row of a small model to the largest body.
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_HUNG_UP = 499  # as nginx logs it

_log = logging.getLogger("fewshift")


class Follower:
    """Keeps ``loaded`` at the wanted version. A new one replaces it only when it has answered a row."""

    def __init__(self, finder: VersionFinder, *, logs: bool = False) -> None:
        self.name, self._finder, self._logs = finder.name, finder, logs
        self.loaded: LoadedVersion | None = None
        self.problem: str | None = None
        self._identity: tuple[int, int] | None = None

    def refresh(self) -> None:
        """Load the wanted version, unless it is the loaded one."""
        found = self._finder.find()
        if (identity := (found.number, found.created)) != self._identity:
            predictor = self._finder.load(found)
            loaded = LoadedVersion(self.name, found.number, predictor, logs=self._logs)
            answer(loaded.model, pd.DataFrame(float("nan"), [0], list(loaded.model.schema.inputs)))
            self.loaded, self._identity = loaded, identity
            _log.info("Loaded version %s of %s.", found.number, self.name)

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
    config = uvicorn.Config(application(follower, log), log_level="warning", lifespan="off")
    # The limit is set once here, and not for each request.
    with listener, one_blas_thread(), suppress(KeyboardInterrupt):
        ready(f"http://{host}:{listener.getsockname()[1]}")
        _Server(config).run([listener])
    stop.set()
    if log:
        log.upload()


def application(follower: Follower, log: RequestLog | None = None) -> Starlette:
    """Build the routes, which answer with whichever version the follower has loaded."""
    routes = _Routes(follower, log)
    return Starlette(
        routes=[
            Route("/invocations", routes.invocations, methods=["POST"]),
            Route("/ping", routes.health),
            Route("/health", routes.health),
            Route("/version", lambda _request: PlainTextResponse(version("mlflow"))),
            Route("/metrics", routes.metrics),
            Route("/openapi.json", routes.openapi),
        ]
    )


class _Routes:
    def __init__(self, follower: Follower, log: RequestLog | None) -> None:
        self._follower, self._log, self._metrics = follower, log, _Metrics(follower, log)
        self._turn = Lock()

    async def invocations(self, request: Request) -> Response:
        start = time.perf_counter()
        try:
            response = await self._respond(request)
        except InputError as error:
            response = _error(413 if isinstance(error, TooLarge) else 400, str(error))
        except ClientDisconnect:
            response = _error(_HUNG_UP, "The connection closed before the answer was ready.")
        except (BrokenWorkerProcess, MemoryError):
            message = "Scoring this request stopped, probably for want of memory. Send fewer rows."
            response = _error(500, message, "INTERNAL_ERROR")
        except Exception:
            self._metrics.count_request(500, time.perf_counter() - start)
            raise
        self._metrics.count_request(response.status_code, time.perf_counter() - start)
        return response

    async def health(self, _request: Request) -> Response:
        if (loaded := self._follower.loaded) is None:
            return self._unavailable()
        problem = self._follower.problem or (self._log and self._log.problem)
        state = {"name": loaded.name, "version": loaded.version, "problem": problem}
        return JSONResponse(state, headers={VERSION_HEADER: str(loaded.version)})

    async def metrics(self, _request: Request) -> Response:
        text = generate_latest(self._metrics.registry)
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def openapi(self, _request: Request) -> Response:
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
        with SpooledTemporaryFile(_SMALL_BYTES) as body:
            async for chunk in request.stream():
                if body.tell() + len(chunk) > MOST_BYTES:
                    raise TooLarge(f"The body is over {MOST_BYTES:,} bytes. Send fewer rows.")
                body.write(chunk)
            work = self._reply(loaded, body, media_type, request.query_params.get("reasons"))
            reply = await _while_connected(request, work)
        if self._log and reply.logged:
            await to_thread.run_sync(self._log.add, reply.logged)
        self._metrics.count_reply(loaded.version, reply)
        return Response(reply.body, headers={VERSION_HEADER: str(loaded.version)}, media_type=JSON)

    async def _reply(
        self, loaded: LoadedVersion, body: IO[bytes], media_type: str, reasons: str | None
    ) -> Reply:
        if body.tell() <= _SMALL_BYTES:
            body.seek(0)
            small = (loaded, body.read(), media_type, reasons)
            if reply := await to_thread.run_sync(_reply_if_small, *small):
                return reply
        async with self._turn:
            # A child that is cancelled while it starts would be left idle for good.
            await asyncio.shield(to_process.run_sync(os.getpid))
            body.seek(0)
            large = (loaded.pickled, await to_thread.run_sync(body.read), media_type, reasons)
            return await to_process.run_sync(reply_in_child, os.getpid(), *large, cancellable=True)

    def _unavailable(self) -> Response:
        problem = self._follower.problem or "No version is loaded yet."
        return _error(503, problem, "TEMPORARILY_UNAVAILABLE")


class _Metrics:
    """One server's metrics, in a ``registry`` of their own."""

    def __init__(self, follower: Follower, log: RequestLog | None) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        named: dict = {"namespace": "fewshift", "registry": self.registry}
        self._requests = Counter("requests", "Scoring requests.", ["status"], **named)
        self._seconds = Histogram("request_seconds", "Time to answer.", buckets=_SECONDS, **named)
        self._rows = Counter("predictions", "Rows answered.", ["version", "prediction"], **named)
        self._warned = Counter("warned_requests", "Answers with a warning.", ["version"], **named)
        Gauge("model_version", "The loaded version, or 0.", ["name"], **named).labels(
            follower.name
        ).set_function(lambda: follower.loaded.version if follower.loaded else 0)
        Gauge("problem", "1 while /health names a problem.", **named).set_function(
            lambda: bool(follower.problem or (log and log.problem))
        )
        Gauge("unlogged_rows", "Rows that the request log has lost.", **named).set_function(
            lambda: log.lost_rows if log else 0
        )

    def count_request(self, status: int, seconds: float) -> None:
        self._requests.labels(status).inc()
        self._seconds.observe(seconds)

    def count_reply(self, version: int, reply: Reply) -> None:
        for prediction, rows in reply.predictions.items():
            self._rows.labels(version, prediction).inc(rows)
        self._warned.labels(version).inc(bool(reply.warnings))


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


def _reply_if_small(
    loaded: LoadedVersion, body: bytes, media_type: str, reasons: str | None
) -> Reply | None:
    """Answer a request that is little work, and return None for any other."""
    with suppress(TooLarge):
        request = loaded.reader.read(body, media_type, reasons, _SMALL_BYTES)
        if len(request.rows) <= (_SMALL_ROWS_WITH_REASONS if request.reasons else _SMALL_ROWS):
            return loaded.reply(request)
    return None


def _error(status: int, message: str, code: str = "BAD_REQUEST") -> Response:
    printable = message.encode(errors="replace").decode()
    return JSONResponse({"error_code": code, "message": printable}, status)
