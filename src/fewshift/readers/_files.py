"""Which files a location names, and the format of each."""

import difflib
import glob
import json
import re
import zipfile
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

from fewshift.errors import InputError
from fewshift.readers._bytes import unpacked
from fewshift.readers._chunks import Request
from fewshift.readers._storage import file_stamp, is_url, open_file, storage
from fewshift.wording import listed

_PACKED = (".gz", ".bz2", ".xz", ".zip")
_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), "csv"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls"), "excel"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".svm", ".svmlight", ".libsvm"), "svmlight"),
}
_PATTERN = re.compile(r"[*?[]")
_PLAIN = (".txt", ".dat", ".data")
_PASSED_OVER = re.compile(
    r"^[._~#]|(~|\.(tmp|temp|part|partial|crdownload|swp|bak|lock|crc))$", re.I
)


_SIDE_FILE = re.compile(
    r"(?i)((^|[-_. ])(meta(data)?|manifest|schema|checksums?|(md5|sha\d+)(sums?)?|readme|licen[cs]e"
    r"|datapackage|dataset_info|codebook|data[-_ ]?dictionary))(\.\w+(\.gz)?)?$"
)


def suffix(path: str | Path) -> str:
    """The suffix under that of a compression."""
    name = Path(path).name.lower()
    return Path(name.rpartition(".")[0] if name.endswith(_PACKED) else name).suffix


def list_files(location: str | Path, notes: list[str] | None = None) -> list[Any]:
    """The file itself, or the tables in a folder or matching a pattern, batch2 before batch10.

    Each is a `Path`, or the text of its URL. A folder gives the files with a table's suffix, in it
    and in its subfolders. Hidden and temporary files are passed over, and so are side files, such
    as a manifest, of which ``notes`` is told.
    """
    remote = is_url(location)
    given: Any = location if remote else Path(location).expanduser()
    if remote and given.startswith(("http:", "https:")):  # a web server lists no files
        return [given]
    # One object is asked for by itself, since the right to read it is not the right to list others.
    if remote and not given.endswith("/") and not _PATTERN.search(given) and file_stamp(given):
        return [given]
    with storage(location) as (system, path):
        if system.isdir(path):
            inside = [name[len(path) :].lstrip("/") for name in system.find(path)]
            inside = [name for name in inside if not any(map(_PASSED_OVER.search, name.split("/")))]
            # .txt is a table only where nothing else is: beside tables, it is a note about them.
            known = [name for name in inside if suffix(name) in _FORMATS]
            plain = [n for n in inside if suffix(n) in _PLAIN and not _SIDE_FILE.search(n)]
            inside = known + plain * all(map(_SIDE_FILE.search, known))
            files: list = [
                f"{given.rstrip('/')}/{name}" if remote else given / name for name in inside
            ]
        elif system.exists(path):
            return [given]
        elif not _PATTERN.search(str(given)):
            beside = [] if remote else [file.name for file in given.parent.glob("*")]
            close = difflib.get_close_matches(Path(path).name, beside, 1, 0.75)
            if remote and system.exists(path.partition("/")[0]) and given.endswith("/"):
                return []  # object storage has no empty folders
            hint = f" Did you mean {given.with_name(close[0])}?" if close else ""
            hint += " End it with / if it is a folder that is still empty." * remote
            shown = re.sub(r":/+[^/]*@", "://", str(location))  # a URL that `Path` has mangled
            raise InputError(f"{shown} does not exist.{hint}")
        elif remote:
            found = system.glob(path, detail=True).items()
            # A URL and its path differ at the start, as Azure's container@account does.
            head, own = (_PATTERN.split(text)[0].rpartition("/")[0] for text in (given, path))
            files = [head + name[len(own) :] for name, facts in found if facts["type"] == "file"]
        else:  # fsspec's own would not follow a link to a folder
            files = list(map(Path, glob.glob(str(given), recursive=True)))  # noqa: PTH207
    files = [f for f in files if (remote or f.is_file()) and not _PASSED_OVER.search(Path(f).name)]
    return _without_side_files(sorted(files, key=_natural), location, notes)


def _without_side_files(files: list, location: str | Path, notes: list[str] | None) -> list:
    tables = [file for file in files if not _SIDE_FILE.search(Path(file).name)]
    if any(suffix(file) != ".json" for file in tables):
        tables = [file for file in tables if suffix(file) != ".json" or not _is_document(file)]
    # Where nothing else is, manifest.csv is the table, but manifest.json has come before it.
    tables = tables or [file for file in files if _FORMATS.get(suffix(file), "jsonl") != "jsonl"]
    if notes is not None and (side := [Path(f).name for f in sorted({*files} - {*tables})]):
        notes.append(f"{location}: passed over {listed(side)}, as side files and not rows.")
    return tables


def _is_document(file: str | Path) -> bool:
    """Whether a JSON file is one object, and not a list or lines of records."""
    with open_file(file) as stream, suppress(ValueError, RecursionError):
        return isinstance(json.loads(stream.read(10_000_000)), dict)
    return False


def _natural(path: str | Path) -> tuple[list, str]:
    parts = re.split(r"([0-9]+)", str(path).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)


def partition_values(file: str, within: str | Path, request: Request) -> dict[str, str | None]:
    """The columns that a file's folders give, as region=north/ does.

    They are those below ``within``, and higher ones that the job or the model names.
    """
    fixed = takewhile(lambda part: not _PATTERN.search(part), Path(within).expanduser().parts)
    depth = len(list(fixed))
    found = {}
    for level, folder in enumerate(Path(file).parts[:-1]):
        name, sign, value = map(unquote, folder.partition("="))
        if name and sign and (level >= depth or request.kind(name)):
            found[name] = None if value == "__HIVE_DEFAULT_PARTITION__" else value
    return found


def find_format(raw: IO[bytes], request: Request) -> str:
    """A file's format: by content where that tells, since files are misnamed, else by suffix."""
    magic, named = raw.read(8), _FORMATS.get(suffix(request.origin))
    if magic.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(
            f"{request.origin} is an old .xls workbook or has a password. Save it as .xlsx "
            "without a password, or as CSV."
        )
    if not magic:
        raise InputError(f"{request.origin} is empty.")
    if request.options.format:
        return request.options.format
    if re.match(rb"PAR1[^\w,;\t]", magic):
        return "parquet"
    if magic.startswith(b"PK\3\4") and "[Content_Types].xml" in zipfile.ZipFile(raw).namelist():
        return "excel"
    if named in ("jsonl", "svmlight", "parquet"):
        return named
    head = unpacked(raw, request.origin).read(2_000).removeprefix(b"\xef\xbb\xbf").lstrip()
    if re.match(rb"(?i)<(!doctype|html|\?xml|table)|%PDF-", head):
        raise InputError(f"{request.origin} is a web page or document. Save the table as CSV.")
    if re.match(rb'(\[\s*)?\{\s*"', head):
        return "jsonl"
    pairs = rb"(#.*\n)*[^\s,;]+( qid:\d+)?( +\d+:[-+.\deE]+)+\s"
    return "svmlight" if named is None and re.match(pairs, head) else "csv"
