"""Lending the Prefect server of `schedule` or `ui` to the workspace's other commands.

A lender leaves its address in a folder. A borrower holds a lock there, and the server's supervisor
waits for those locks, so that stopping the lender does not break a run.
"""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock


@contextmanager
def lending(folder: Path, url: str) -> Iterator[None]:
    """Offer a server that answers, for as long as the block and this process last."""
    process = psutil.Process()
    folder.mkdir(exist_ok=True)
    offer = folder / f"{process.pid}.json"
    offer.write_text(json.dumps({"url": url, "started": process.create_time()}))
    try:
        yield
    finally:
        offer.unlink(missing_ok=True)


@contextmanager
def borrowing(folder: Path) -> Iterator[str | None]:
    """Yield the address of a server that stays until the block ends, or None."""
    if _offered(folder):
        path = folder / f"{uuid.uuid4().hex}.lock"
        try:
            with FileLock(path):
                if url := _offered(folder):  # now that its supervisor would wait for us
                    yield url
                    return
        finally:
            path.unlink(missing_ok=True)
    yield None


def wait_for_borrowers(folder: Path) -> None:
    for path in folder.glob("*.lock"):
        with FileLock(path):
            pass
        path.unlink(missing_ok=True)


def _offered(folder: Path) -> str | None:
    for path in folder.glob("*.json"):
        with suppress(OSError, ValueError, psutil.Error):  # half written, or its process is gone
            offer, lender = json.loads(path.read_text()), psutil.Process(int(path.stem))
            if lender.create_time() == offer["started"] and lender.status() != psutil.STATUS_ZOMBIE:
                return offer["url"]
    return None
