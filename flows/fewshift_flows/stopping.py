"""Ctrl-C ends the process within seconds, whatever it is doing.

Python interrupts only the main thread, and only between two bytecodes. A fit on another thread, a
long call into a library, or Prefect's queues at exit would each hold the process for a minute.
"""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

INTERRUPTED = 130
# For the program to end by itself, and then for its records to be closed.
_UNWIND_SECONDS, _CLOSE_SECONDS = 2.0, 1.5

_closers: list[Callable[[], object]] = []


@cache
def end_soon_after_ctrl_c() -> None:
    """Start a thread that ends this process and its children. Call it from the main thread."""
    receiver, sender = socket.socketpair()
    sender.settimeout(0)
    signal.set_wakeup_fd(sender.fileno(), warn_on_full_buffer=False)
    threading.Thread(target=_watch, args=(receiver, sender), daemon=True).start()


@contextmanager
def before_forced_exit(close: Callable[[], object]) -> Iterator[None]:
    """Have ``close`` called, on another thread, if Ctrl-C does not end the block in time."""
    _closers.append(close)
    try:
        yield
    finally:
        _closers.remove(close)


def _watch(receiver: socket.socket, _kept_open: socket.socket) -> None:
    while receiver.recv(1)[0] != signal.SIGINT:
        pass
    time.sleep(_UNWIND_SECONDS)
    try:
        closing = [threading.Thread(target=close, daemon=True) for close in _closers]
        for thread in closing:
            thread.start()
        deadline = time.monotonic() + _CLOSE_SECONDS
        for thread in closing:
            thread.join(max(deadline - time.monotonic(), 0))
        _kill_children()
    finally:
        os._exit(INTERRUPTED)


def _kill_children() -> None:
    import psutil

    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
