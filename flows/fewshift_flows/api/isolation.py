"""Calling a function in a new Python process, which sends back its log records and its result.

`multiprocessing` would run the caller's script a second time, or fork its threads.
"""

import _thread
import logging
import os
import pickle
import pkgutil
import queue
import signal
import subprocess
import sys
import threading
import traceback
import warnings
from collections.abc import Mapping
from contextlib import suppress
from logging.handlers import QueueHandler
from typing import IO, Any

from fewshift.errors import FewshiftError
from fewshift.redaction import without_secrets
from fewshift_flows.failures import explain
from fewshift_flows.settings import quieten_libraries
from fewshift_flows.stopping import end_soon_after_ctrl_c

# For an interrupted run to close its records and stop its server.
_STOP_SECONDS = 5

_log = logging.getLogger("fewshift")


def call_isolated(function: str, arguments: tuple, env: Mapping[str, str] | None = None) -> Any:
    """Call ``module:function`` in a child. The child stops if this process is interrupted or dies."""
    child = subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, **(env or {})},
        start_new_session=True,  # Ctrl-C reaches it once, through its standard input
    )
    assert child.stdin is not None and child.stdout is not None
    try:
        pickle.dump((function, arguments, sys.path), child.stdin)
        child.stdin.flush()
        while isinstance(message := pickle.load(child.stdout), logging.LogRecord):
            if _log.isEnabledFor(message.levelno):
                _log.handle(message)
    except (EOFError, BrokenPipeError):
        raise FewshiftError(f"fewshift's process ended with status {child.wait()}.") from None
    finally:
        with suppress(subprocess.TimeoutExpired):
            child.communicate(timeout=_STOP_SECONDS)
        child.kill()
    if isinstance(message, BaseException):
        raise message
    return message


class _Channel(queue.Queue):
    """The child's messages, as the queue that a `QueueHandler` expects."""

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__()
        self._stream = stream

    def put_nowait(self, item: Any) -> None:
        content = pickle.dumps(item)
        with self.mutex, suppress(BrokenPipeError):
            self._stream.write(content)
            self._stream.flush()


def serve() -> None:
    """Answer one call from standard input."""
    channel = _Channel(os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # whatever a library prints must not enter the channel
    function, arguments, folders = pickle.load(sys.stdin.buffer)
    sys.path += [folder for folder in folders if folder not in sys.path]
    quieten_libraries()
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    _log.setLevel(logging.INFO)
    _log.propagate = False
    _log.addHandler(QueueHandler(channel))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    end_soon_after_ctrl_c()
    threading.Thread(target=_interrupt_when_abandoned, daemon=True).start()
    try:
        answer = pkgutil.resolve_name(function)(*arguments)
    except KeyboardInterrupt:
        answer = FewshiftError("The run was interrupted.")
    except Exception as error:
        answer = _portable(error)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    channel.put_nowait(answer)


def _interrupt_when_abandoned() -> None:
    os.read(0, 1)
    _thread.interrupt_main()


def _portable(error: Exception) -> FewshiftError:
    """Return an error that the caller can unpickle without importing a library."""
    if isinstance(error, FewshiftError):
        return error
    portable = FewshiftError(explain(error)[0])
    portable.add_note(without_secrets("".join(traceback.format_exception(error))))
    return portable
