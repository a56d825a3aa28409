"""The served rows and their answers, as files of JSON Lines in a folder that a job can watch."""

import logging
import os
import threading
import uuid
from datetime import UTC, datetime
from pathlib import Path

from fewshift.errors import InputError
from fewshift.tables.storage import absolute, is_url, whole_file
from fewshift_flows.failures import explain

# Object storage cannot append, so a growing file is sent whole this often. That bounds its size too.
_UPLOAD_SECONDS = 10
_FILE_BYTES = 16_000_000
# What waits in memory for a storage that is away. Beyond it, the oldest file is given up.
_MOST_WAITING_BYTES = 500_000_000

_log = logging.getLogger("fewshift")


class RequestLog:
    """Adds lines to a file of this server's own, and starts another each day or at 16 MB.

    A failure never fails a request: it is logged once, and stands in ``problem`` while it lasts.
    """

    def __init__(self, location: str) -> None:
        self.problem: str | None = None
        self.lost_rows = 0
        self._folder, self._remote = absolute(location).rstrip("/"), is_url(location)
        self._file, self._size = "", 0
        self._contents: dict[str, bytearray] = {}
        self._last_sent = "", 0  # its name and size
        self._lock, self._uploading = threading.Lock(), threading.Lock()
        if not self._remote and Path(self._folder).is_file():
            raise InputError(f"--log {location} is a file. Name a folder.")
        with whole_file(f"{self._folder}/_README") as note:  # a wrong location fails at the start
            note.write(b"The rows that `fewshift serve` answered. A job can watch this folder.\n")

    def add(self, lines: bytes) -> None:
        """Keep a request's lines. On a disk they are written before this returns."""
        with self._lock:
            now = datetime.now(UTC)
            if not self._file.startswith(f"{now:%F}") or self._size + len(lines) > _FILE_BYTES:
                self._file, self._size = f"{now:%FT%H%M%S.%f}Z-{uuid.uuid4().hex[:8]}.jsonl", 0
            self._size += len(lines)
            if self._remote:
                self._contents.setdefault(self._file, bytearray()).extend(lines)
                while sum(map(len, self._contents.values())) > _MOST_WAITING_BYTES + self._size:
                    oldest = next(iter(self._contents))
                    self.lost_rows += self._contents.pop(oldest).count(b"\n")
                return
            try:
                _append(Path(self._folder, self._file), lines)
                self._report(None)
            except OSError as error:
                self.lost_rows += lines.count(b"\n")
                self._report(error)

    def keep_uploading(self, stop: threading.Event) -> None:
        while self._remote and not stop.wait(_UPLOAD_SECONDS):
            self.upload()

    def upload(self) -> None:
        """Send the files that have grown to object storage."""
        with self._uploading:
            for name in list(self._contents):
                with self._lock:
                    content = bytes(self._contents.get(name, b""))
                if content and (name, len(content)) != self._last_sent:
                    try:
                        with whole_file(f"{self._folder}/{name}") as stream:
                            stream.write(content)
                    except Exception as error:
                        self._report(error)
                        return
                    self._last_sent = name, len(content)
                    self._report(None)
                with self._lock:
                    if name != self._file and len(self._contents.get(name, b"")) == len(content):
                        self._contents.pop(name, None)

    def _report(self, error: Exception | None) -> None:
        problem = error and f"Requests cannot be logged. {explain(error)[0]}"
        if problem and not self.problem:
            _log.warning("%s", problem)
        self.problem = problem or None


def _append(path: Path, lines: bytes) -> None:
    """Add all of the lines or none. The file is closed again, or a job would wait for it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    size = path.stat().st_size if path.exists() else 0
    try:
        with path.open("ab") as file:
            file.write(lines)
    except OSError:
        os.truncate(path, size) if size else path.unlink(missing_ok=True)
        raise
