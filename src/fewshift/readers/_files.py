"""Which files a location names, and the format of each."""

import difflib
import glob
import re
import zipfile
from pathlib import Path

from fewshift.errors import InputError
from fewshift.readers._bytes import DAMAGE, Source, open_raw, unpacked
from fewshift.readers._chunks import Request

_PACKED = (".gz", ".bz2", ".xz", ".zip")
_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), "csv"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls"), "excel"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".svm", ".svmlight", ".libsvm"), "svmlight"),
}
_PLAIN = (".txt", ".dat", ".data")
_PASSED_OVER = re.compile(
    r"^[._~#]|(~|\.(tmp|temp|part|partial|crdownload|swp|bak|lock|crc))$", re.I
)


def suffix(path: Path) -> str:
    """The suffix under that of a compression."""
    name = path.name.lower()
    return Path(name.rpartition(".")[0] if name.endswith(_PACKED) else name).suffix


def list_files(location: str | Path) -> list[Path]:
    """The file itself, or the tables in a folder or matching a pattern, batch2 before batch10.

    Hidden and temporary files are passed over. A folder gives the files with a table's suffix, in
    it and in its subfolders.
    """
    path = Path(location).expanduser()
    if path.is_dir():
        inside = [
            file
            for file in path.rglob("*")
            if not any(map(_PASSED_OVER.search, file.relative_to(path).parts))
        ]
        # .txt is a table only where nothing else is: beside tables, it is a note about them.
        files = [file for file in inside if suffix(file) in _FORMATS and file.is_file()] or [
            file for file in inside if suffix(file) in _PLAIN and file.stem.lower() != "readme"
        ]
    elif path.exists():
        return [path]
    elif re.search(r"[*?[]", str(path)):
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        files = [file for file in matches if not _PASSED_OVER.search(file.name)]
    elif re.match(r"[\w+]+:/", str(path)) and not path.drive:
        # Not repeated, as it may hold a password.
        raise InputError(
            "A source must be a local file, folder or pattern, not a URL. For a database, give "
            "`url_env` and `query` in the job file."
        )
    else:
        beside = [file.name for file in path.parent.glob("*")]
        close = difflib.get_close_matches(path.name, beside, 1, 0.75)
        hint = f" Did you mean {path.with_name(close[0])}?" if close else ""
        raise InputError(f"{location} does not exist.{hint}")
    return sorted((file for file in files if file.is_file()), key=_natural)


def _natural(path: Path) -> tuple[list, str]:
    parts = re.split(r"([0-9]+)", str(path).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)


def find_format(source: Source, request: Request) -> str:
    """By content where that tells, since files are often misnamed, and else by suffix."""
    with open_raw(source) as raw:
        magic = raw.read(8)
        if magic.startswith(b"\xd0\xcf\x11\xe0"):
            raise InputError(
                f"{request.origin} is an old .xls workbook or has a password. Save it as .xlsx "
                "without a password, or as CSV."
            )
        if request.options.format:
            return request.options.format
        if magic.startswith(b"PAR1") and not magic[4:5].isalnum() and magic[4:5] not in b",;\t":
            return "parquet"
        if magic.startswith(b"PK\3\4"):
            if not zipfile.is_zipfile(raw):
                raise InputError(f"{request.origin} is cut off or damaged. Copy it again.")
            if "[Content_Types].xml" in zipfile.ZipFile(raw).namelist():
                return "excel"
    named = _FORMATS.get(suffix(source)) if isinstance(source, Path) else None
    if not magic:
        raise InputError(f"{request.origin} is empty.")
    if named in ("jsonl", "svmlight", "parquet"):
        return named
    try:
        with unpacked(source, request) as (stream, _):
            head = stream.read(2_000).removeprefix(b"\xef\xbb\xbf").lstrip()
    except DAMAGE:
        return "csv"  # its reader says where the damage is
    if re.match(rb"(?i)<(!doctype|html|\?xml|table)|%PDF-", head):
        raise InputError(f"{request.origin} is a web page or document. Save the table as CSV.")
    if re.match(rb'(\[\s*)?\{\s*"', head):
        return "jsonl"
    pairs = rb"(#.*\n)*[^\s,;]+( qid:\d+)?( +\d+:[-+.\deE]+)+\s"
    return "svmlight" if named is None and re.match(pairs, head) else "csv"
