"""The HTTP server of a registered model."""

import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

import uvicorn

from fewshift.errors import InputError
from fewshift.threads import one_blas_thread
from fewshift_flows.serving.app import application
from fewshift_flows.serving.follower import Follower
from fewshift_flows.serving.request_log import RequestLog

_SECONDS_AFTER_CTRL_C = 3


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Let open requests finish, but after Ctrl-C only for a moment."""
        if sig == signal.SIGINT:
            self.config.timeout_graceful_shutdown = _SECONDS_AFTER_CTRL_C
        super().handle_exit(sig, frame)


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
