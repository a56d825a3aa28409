"""Run a command for as long as standard input stays open: ``python -m`` this module, then COMMAND.

The process that starts a server holds the other end of that pipe. However it ends, even by
SIGKILL, the pipe closes, and the server and its children are stopped, once nobody borrows it.
"""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil
from filelock import FileLock

# Names the folder in which the borrowers of a lent server hold their locks.
LENT_IN = "FEWSHIFT_LENT_IN"

# Prefect idles for five seconds on its way out. Both servers keep their state in SQLite, which
# survives a kill.
_GRACE_SECONDS = 1


def main(command: list[str]) -> int:
    server = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    released = threading.Event()

    def watch_pipe() -> None:
        os.read(sys.stdin.fileno(), 1)
        released.set()

    threading.Thread(target=watch_pipe, daemon=True).start()
    while not released.wait(0.2):
        if server.poll() is not None:
            return server.returncode
    if LENT_IN in os.environ:
        _wait_for_borrowers(Path(os.environ[LENT_IN]))
    family = psutil.Process().children(recursive=True)
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    with suppress(subprocess.TimeoutExpired):
        server.wait(_GRACE_SECONDS)
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    return 0


def _wait_for_borrowers(folder: Path) -> None:
    for path in folder.glob("*.lock"):
        with FileLock(path):
            pass
        path.unlink(missing_ok=True)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
