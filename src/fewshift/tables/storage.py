"""List, open and write files on disk or at a URL. A driver's own words never reach a message."""

import difflib
import glob
import json
import logging
import os
import re
import shutil
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

import fsspec

from fewshift.errors import InputError, UnavailableError
from fewshift.findings import Finding, listed

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
_EXTRAS |= dict.fromkeys(("az", "abfs", "abfss"), "azure")
# Storage that works answers well within this. Its drivers retry in silence, for minutes.
_SILENT_SECONDS = 3.0
_log = logging.getLogger("fewshift")

_PACKED = (".gz", ".bz2", ".xz", ".zip")
_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), "csv"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls"), "excel"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".svm", ".svmlight", ".libsvm"), "svmlight"),
}
PATTERN = re.compile(r"[*?[]")
# The Python functions hand a data frame to a flow as a file, in a temporary folder that starts so.
FRAMES_FOLDER = "fewshift-frames-"
_FRAME = re.compile(rf"{FRAMES_FOLDER}\w+[/\\]([^/\\]+)\.parquet$")
_PLAIN = (".txt", ".dat", ".data")
_PASSED_OVER = re.compile(
    r"^[._~#]|(~|\.(tmp|temp|part|partial|crdownload|swp|bak|lock|crc))$", re.I
)
_SIDE_FILE = re.compile(
    r"(?i)((^|[-_. ])(meta(data)?|manifest|schema|checksums?|(md5|sha\d+)(sums?)?|readme|licen[cs]e"
    r"|datapackage|dataset_info|codebook|data[-_ ]?dictionary))(\.\w+(\.gz)?)?$"
)


class Stamp(NamedTuple):
    """What changes when a file does. ``modified`` is in seconds since 1970, or 0 if unknown.

    >>> Stamp(16, 0.0, "9a1f") == Stamp(16, 0.0, "c07e")
    False
    """

    size: int
    modified: float
    etag: str


def is_url(location: object) -> bool:
    """Whether a location is a URL. One that holds a secret, or names no storage, is refused."""
    if not isinstance(location, str) or not (start := re.match(r"([\w+]{2,})://", location)):
        return False
    # Neither message repeats the URL, which may hold a password.
    if start[1] not in (*fsspec.available_protocols(), *_EXTRAS):
        raise InputError(
            f"A location cannot start with {start[0]}. Name a file, folder or pattern, on disk or "
            "at a URL such as s3://bucket/key. For a database, give `url_env` and `query` in the "
            "job file."
        )
    if re.match(r"\w+://[^/]*:.*@|https?://([^/]*@|.*\?)", location):
        raise InputError(
            f"A URL ({start[0]}...) must hold no password, token or query, since locations are "
            "logged. Give the credentials in the environment."
        )
    return True


def absolute(location: str | Path) -> str:
    """One spelling for a location from any folder: a URL as it is, and a path resolved."""
    return str(location if is_url(location) else Path(location).expanduser().resolve())


def origin_of(location: str | Path) -> str:
    """A location as its user knows it.

    >>> origin_of("rows.csv"), origin_of("/tmp/fewshift-frames-x1/source.parquet")
    ('rows.csv', "the data frame 'source'")
    """
    frame = _FRAME.search(str(location))
    return f"the data frame {unquote(frame[1])!r}" if frame else str(location)


def named_format(path: str | Path) -> str | None:
    """The format that a file's suffix names, under that of any compression."""
    return _FORMATS.get(_suffix(path))


def list_files(location: str | Path, notes: list[Finding] | None = None) -> list[Any]:
    """The file itself, or the tables in a folder or matching a pattern, batch2 before batch10.

    Each is a `Path`, or the text of its URL. A folder gives the files with a table's suffix, in it
    and in its subfolders. Hidden and temporary files are passed over, and so are side files, such
    as a manifest, of which ``notes`` is told.
    """
    files: list[Any]
    remote = is_url(location)
    given: Any = location if remote else Path(location).expanduser()
    if remote and given.startswith(("http:", "https:")):  # a web server lists no files
        return [given]
    # One object is asked for by itself, since the right to read it is not the right to list others.
    if remote and not given.endswith("/") and not PATTERN.search(given) and file_stamp(given):
        return [given]
    with storage(location) as (system, path):
        if system.isdir(path):
            inside = _table_names([name[len(path) :].lstrip("/") for name in system.find(path)])
            files = [f"{given.rstrip('/')}/{name}" if remote else given / name for name in inside]
        elif system.exists(path):
            return [given]
        elif PATTERN.search(str(given)):
            files = _matching(given, system, path)
        elif remote and given.endswith("/") and system.exists(path.partition("/")[0]):
            return []  # object storage has no empty folders
        else:
            raise _absent(location)
    files = [f for f in files if (remote or f.is_file()) and not _PASSED_OVER.search(Path(f).name)]
    tables = _without_side_files(sorted(files, key=_natural))
    if notes is not None and (side := [Path(f).name for f in sorted({*files} - {*tables})]):
        text = f"{location}: passed over {listed(side)}, as side files and not rows."
        notes.append(Finding("side_files", text, file=str(location)))
    return tables


def file_stamp(location: str | Path) -> Stamp | None:
    """A file's stamp, or None for a folder, a pattern, a pipe and what does not exist."""
    with storage(location) as (system, path):
        try:
            facts = system.info(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
    if facts["type"] != "file":
        return None
    time = facts.get("mtime") or facts.get("LastModified") or facts.get("last_modified") or 0
    seconds = time.timestamp() if hasattr(time, "timestamp") else float(time)
    return Stamp(facts["size"] or 0, seconds, facts.get("ETag") or facts.get("etag") or "")


@contextmanager
def open_file(location: str | Path) -> Iterator[IO[bytes]]:
    """A file's bytes, open to seeking. A remote file or a pipe is copied to a temporary file."""
    with ExitStack() as stack:
        with storage(location, lengthy=True) as (system, path):
            if is_url(location) or not system.isfile(path):
                copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "copy")
                if is_url(location):
                    system.get_file(path, str(copy))
                else:  # fsspec would seek in a pipe
                    with Path(path).open("rb") as pipe, copy.open("wb") as file:
                        shutil.copyfileobj(pipe, file)
                path = str(copy)
            stream = stack.enter_context(Path(path).open("rb"))
        yield stream


@contextmanager
def open_ranges(location: str | Path) -> Iterator[IO[bytes]]:
    """A file of which only the parts that are read are fetched."""
    with storage(location, lengthy=True) as (system, path), system.open(path, "rb") as stream:
        yield stream


@contextmanager
def whole_file(location: str | Path) -> Iterator[IO[bytes]]:
    """A stream whose bytes appear at the location when the block ends well, and else not at all."""
    if is_url(location):
        # A missing driver or silent storage is named before the work. Writing needs no right to read.
        with suppress(UnavailableError), storage(location, "write") as (system, path):
            system.exists(path)
        with tempfile.TemporaryDirectory() as folder:
            with whole_file(copy := Path(folder, "upload")) as stream:
                yield stream
            with storage(location, "write", lengthy=True) as (system, path):
                system.put_file(str(copy), path)
        return
    with storage(location, "write") as (system, path):
        if system.isdir(path):
            raise InputError(f"{location} is a folder. Name a file to write.")
        target = Path(path).resolve()  # through a link, and not over it
        scratch = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:8]}.tmp")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with scratch.open("w+b") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            if target.exists():
                scratch.chmod(target.stat().st_mode)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)


def move_file(source: str, target: str) -> None:
    """Rename a file within one storage. The target appears whole, and only then the source goes."""
    with storage(source, "write", lengthy=True) as (system, path):
        if _EXTRAS.get(source.partition("://")[0]) != "azure":
            system.mv(path, system._strip_protocol(target))
            return
        # Azure shows a copy before it is complete, and adlfs's `mv` does not wait for it.
        with open_file(source) as content, whole_file(target) as stream:
            shutil.copyfileobj(content, stream)
        system.rm_file(path)


@contextmanager
def storage(
    location: str | Path, verb: str = "read", *, lengthy: bool = False
) -> Iterator[tuple[Any, str]]:
    """A location's file system and its path there. A failure in the block is explained.

    So is a wait for remote storage, at once, unless the block is a ``lengthy`` transfer.
    """
    remote = is_url(location)
    message = f"No answer yet from {location}. Retrying to {verb} it; Ctrl-C stops."
    notice = threading.Timer(_SILENT_SECONDS, copy_context().run, (_log.warning, message))
    try:
        if remote:  # a watched folder must show its new files
            found = fsspec.url_to_fs(location, use_listings_cache=False)
            if not lengthy:
                notice.start()
            yield found
        else:
            yield fsspec.filesystem("file"), str(Path(location).expanduser().absolute())
    except (InputError, MemoryError):
        raise
    except Exception as error:
        if not remote and not isinstance(error, OSError):
            raise
        local = InputError, getattr(error, "strerror", None)
        kind, cause = _cause(error, str(location)) if remote else local
        raise kind(f"Cannot {verb} {location}: {cause or error}.") from None
    finally:
        notice.cancel()


def _cause(error: Exception, url: str) -> tuple[type[InputError], str]:
    name = type(error).__name__
    if isinstance(error, ImportError):
        extra = _EXTRAS.get(url.partition(":")[0])
        return InputError, f"install fewshift[{extra}] for its driver" if extra else str(error)
    status = getattr(error, "status", None) or getattr(error, "status_code", None)
    if isinstance(error, FileNotFoundError) or status == 404:
        return InputError, "it, or its bucket or folder, does not exist"
    # The fault is not the file's, so a watched folder must not set the file aside for it.
    if isinstance(error, PermissionError) or "Credentials" in name or status in (401, 403):
        return UnavailableError, "access was refused. Check the credentials in the environment"
    return UnavailableError, f"the storage failed or did not answer ({name})"


def _table_names(names: list[str]) -> list[str]:
    """The tables among a folder's files. Beside other tables, a .txt is a note about them."""
    names = [name for name in names if not any(map(_PASSED_OVER.search, name.split("/")))]
    known = [name for name in names if named_format(name)]
    plain = [name for name in names if _suffix(name) in _PLAIN and not _SIDE_FILE.search(name)]
    return known + plain if all(map(_SIDE_FILE.search, known)) else known


def _matching(pattern: str | Path, system: Any, path: str) -> list[Any]:
    if isinstance(pattern, Path):  # fsspec's own glob would not follow a link to a folder
        return list(map(Path, glob.glob(str(pattern), recursive=True)))  # noqa: PTH207
    found = system.glob(path, detail=True).items()
    # A URL and its path differ at the start, as Azure's container@account does.
    head, own = (PATTERN.split(text)[0].rpartition("/")[0] for text in (pattern, path))
    return [head + name[len(own) :] for name, facts in found if facts["type"] == "file"]


def _absent(location: str | Path) -> InputError:
    if _FRAME.search(str(location)):
        return InputError(f"Only one call had {origin_of(location)}. Give that table again.")
    if is_url(location):
        hint = " End it with / if it is a folder that is still empty."
    else:
        path = Path(location).expanduser()
        beside = [file.name for file in path.parent.glob("*")]
        close = difflib.get_close_matches(path.name, beside, 1, 0.75)
        hint = f" Did you mean {path.with_name(close[0])}?" if close else ""
    shown = re.sub(r":/+[^/]*@", "://", str(location))  # a URL that `Path` has mangled
    return InputError(f"{shown} does not exist.{hint}")


def _without_side_files(files: list[Any]) -> list[Any]:
    tables = [file for file in files if not _SIDE_FILE.search(Path(file).name)]
    if any(_suffix(file) != ".json" for file in tables):
        tables = [file for file in tables if _suffix(file) != ".json" or not _is_document(file)]
    # Where nothing else is, manifest.csv is the table, but manifest.json has come before it.
    return tables or [file for file in files if named_format(file) not in (None, "jsonl")]


def _is_document(file: str | Path) -> bool:
    """Whether a JSON file is one object, and not a list or lines of records."""
    with open_file(file) as stream, suppress(ValueError, RecursionError):
        return isinstance(json.loads(stream.read(10_000_000)), dict)
    return False


def _natural(path: str | Path) -> tuple[list, str]:
    parts = re.split(r"([0-9]+)", str(path).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)


def _suffix(path: str | Path) -> str:
    """The suffix under that of a compression."""
    name = Path(path).name.lower()
    return Path(name.rpartition(".")[0] if name.endswith(_PACKED) else name).suffix
