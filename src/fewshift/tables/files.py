"""A file's bytes: their format, and text as blocks of UTF-8 lines whatever its packing and encoding."""

import codecs
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
from fsspec.compression import compr

from fewshift.errors import InputError
from fewshift.findings import Finding, quoted
from fewshift.tables.cells import setting
from fewshift.tables.chunks import CELL_BYTES, Request
from fewshift.tables.limits import LONGEST_LINE
from fewshift.tables.storage import named_format

BLOCK = 4_000_000
_PIECE = 2**20
# What a row takes in memory: its last cell, and its place in the file.
_ROW_BYTES = 32
DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, OSError)
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"\xfd7zXZ\0": "xz", rb"BZh[1-9]1AY": "bz2"}
# Enough for the comments with which a format may start.
_HEAD = 65_536
_OTHER_FORMATS = {
    rb"(?i)(%[^\r\n]*+\s++)*+@(relation|attribute)\s": "an ARFF file",
    rb"\xd0\xcf\x11\xe0": "an old .xls workbook, or one with a password",
    rb"(?i)<(!doctype|html|table)": "a web page",
    rb"<stata_dta>|[\x69-\x73][\x01\x02]\x01\0": "a Stata file",
    rb"<\?xml": "an XML file",
    rb"%PDF-": "a PDF document",
    rb"SQLite format 3\0|(?s:.{8})DUCK.\0": "a database (a query on it needs `url_env`)",
    rb"(--\s+)?-- (MySQL|MariaDB|PostgreSQL database) dump|PGDMP": "a database's dump",
    rb"(ARROW1|FEA1)[\0-\x08]": "an Arrow or Feather file",
    rb"ORC[\0-\x08\x0b\x0e-\x1f]|ORC\n[\0-\x08]": "an ORC file",
    rb"Obj\x01": "an Avro file",
    rb"\x89HDF|CDF[\x01\x02]": "an HDF5 or NetCDF file",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"MATLAB \d\.\d MAT": "a MATLAB file",
    rb"\$FL[23]@": "an SPSS file",
    rb"\0{12}\xc2\xea|HEADER RECORD\*": "a SAS file",
    rb"RD[XA]\d\n|X\n\0\0\0": "an R data file",
    rb"\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18": "a zstd, 7z, RAR or LZ4 archive",
    rb"(?s:.{257})ustar(\x0000|  \0)": "a tar archive",
}
# A quote that so many lines do not close is a mark inside a cell, as in 5" disk.
_LINES_IN_A_CELL = 1_000
# What cannot be decoded becomes a zero byte, which no table holds, and is refused with its line.
codecs.register_error("fewshift.zero", lambda error: ("\0", error.end))

_UNICODE = ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
_CODE_PAGES = ["cp1252", "cp1250", "cp1254", "cp1251", "cp1253", "cp1255", "cp1256", "cp874"]
_CODE_PAGES += ["cp932", "cp949", "gbk", "cp950"]
# A cell with a word that is not ASCII. Numbers and lone signs such as £ tell of no language.
_HAS_WORD = re.compile(rb"[@-\xff][\x80-\xff]|[\x80-\xff][@-\xff]")


def find_format(raw: IO[bytes], request: Request) -> str:
    """A file's format: by content where that tells, since files are misnamed, else by suffix."""
    magic, named = raw.read(8), named_format(request.origin)
    if not magic:
        raise InputError(f"{request.origin} is empty.")
    if request.options.format:
        return request.options.format
    if re.match(rb"PAR1[^\w,;\t]", magic):
        return "parquet"
    members = zipfile.ZipFile(raw).namelist() if magic.startswith(b"PK\3\4") else []
    if "[Content_Types].xml" in members:
        return "excel"
    if "content.xml" in members:
        raise _other_format("an OpenDocument file", request)
    head = _unpacked(raw, request.origin).read(_HEAD).removeprefix(codecs.BOM_UTF8).lstrip()
    for mark, name in _OTHER_FORMATS.items():
        if re.match(mark, head):
            raise _other_format(name, request)
    if named in ("jsonl", "svmlight", "parquet"):
        return named
    if re.match(rb'(\[\s*)?\{\s*"', head):
        return "jsonl"
    pairs = rb"(#.*\n)*[^\s,;]+( qid:\d+)?( +\d+:[-+.\deE]+)+\s"
    return "svmlight" if named is None and re.match(pairs, head[:2_000]) else "csv"


def _other_format(name: str, request: Request) -> InputError:
    return InputError(
        f"{request.origin} is {name}, which fewshift does not read. Save the table as CSV, Parquet, "
        "JSON lines, or .xlsx without a password."
    )


def blocks(
    raw: IO[bytes], request: Request, *, has_quotes: bool = False
) -> Iterator[tuple[range, bytes]]:
    """Line numbers and text of blocks that end with a line, outside quotes if it ``has_quotes``."""
    encoding = _encoding_of(_first_pass(raw, request), request)
    text = io.TextIOWrapper(_unpacked(raw, request.origin), encoding, "fewshift.zero", newline="")
    text.close = lambda: None  # type: ignore[method-assign]  # the file is the caller's
    line, size = 1, BLOCK
    while start := text.read(size):
        parts = [start, text.readline(LONGEST_LINE)]
        quotes = sum(part.count('"') for part in parts if has_quotes and '"' in part)
        while quotes % 2 and 0 < len(parts[-1]) < LONGEST_LINE and len(parts) < _LINES_IN_A_CELL:
            parts.append(text.readline(LONGEST_LINE))
            quotes += parts[-1].count('"')
        block = "".join(parts).encode().rstrip(b"\x1a")
        if len(parts[-1]) == LONGEST_LINE:
            limit = f"{LONGEST_LINE // 10**6} MB"
            raise request.fault(line + line_count(block), f"is longer than the limit of {limit}.")
        if (zero := block.find(0)) >= 0:
            raise request.fault(
                line + line_count(block[:zero]),
                "has a zero byte or is not in the file's encoding. If the file is a table, and not "
                f"cut off or damaged, save it as UTF-8, or {setting('encoding')}, for instance to "
                "windows-1251 or shift_jis.",
            )
        # Wide tables cost a little for each column in each block, so theirs are longer.
        size = min(max(BLOCK, 400 * block.find(b"\n")), 16 * BLOCK)
        lines = range(line, line := line + line_count(block) + is_cut(block))
        yield lines, block.removeprefix(codecs.BOM_UTF8) if lines.start == 1 else block


def pieces(raw: IO[bytes], origin: str) -> Iterator[bytes]:
    """The unpacked content, a megabyte at a time and then to the end of a character."""
    stream = _unpacked(raw, origin)
    while piece := stream.read(_PIECE):
        while piece[-1] > 127 and len(piece) < _PIECE + 4_000 and (more := stream.read(1)):
            piece += more
        yield piece


def is_cut(block: bytes) -> bool:
    """Say whether a block ends inside a line, as only a file's last one can."""
    return block[-1:] not in b"\r\n"


def line_count(block: bytes) -> int:
    feeds = int(np.count_nonzero(np.frombuffer(block, np.uint8) == 10))
    return feeds + (block.count(b"\r") - block.count(b"\r\n") if b"\r" in block else 0)


def _unpacked(raw: IO[bytes], origin: str) -> IO[bytes]:
    """The content of a plain or compressed file, from its start."""
    raw.seek(0)
    magic = raw.read(8)
    raw.seek(0)
    if magic.startswith(b"PK\3\4"):
        files = [
            f for f in zipfile.ZipFile(raw).infolist() if not re.search(r"/$|(^|/)[._]", f.filename)
        ]
        if len(files) != 1 or files[0].flag_bits & 1 or files[0].compress_type not in _ZIP_METHODS:
            raise InputError(
                f"{origin} is not an archive of one readable file. Unpack it and name the file or "
                "folder, or save the table as CSV or .xlsx."
            )
        return compr["zip"](raw, filename=files[0].filename)
    name = next((name for mark, name in _COMPRESSIONS.items() if re.match(mark, magic)), None)
    return compr[name](raw, mode="rb")


def _first_pass(raw: IO[bytes], request: Request) -> bytes:
    """The first piece that is not plain ASCII. A file over the limit is refused unread."""
    size, unpacked, telling = 0.0, 0, b""
    for piece in pieces(raw, request.origin):
        if not telling and (not piece.isascii() or (not size and 0 in piece[:100])):
            telling = piece
        is_plain = raw.tell() == (unpacked := unpacked + len(piece))
        if telling and is_plain and not request.whole:
            break
        sample = piece[-10_000:]
        held = CELL_BYTES * sum(map(sample.count, b",;\t|")) + _ROW_BYTES * sample.count(b"\n")
        request.check_size(size := size + len(piece) * max(1.0, held / len(sample)), raw.tell())
    return telling


def _encoding_of(piece: bytes, request: Request) -> str:
    """Return the encoding of a file's first piece that is not plain ASCII, if it has one.

    It is Unicode, or else the job's, or else a code page of Windows.
    """
    given = request.options.encoding
    if not piece:
        return given or "utf-8"
    import chardet

    pages = [] if given else _code_pages(request)
    cells = dict.fromkeys(filter(_HAS_WORD.search, re.split(rb'[\r\n,;\t"|\x01\x1f]', piece)))
    found = chardet.detect(
        piece if 0 in piece[:100] else b"".join(cell + b" " for cell in cells),
        include_encodings=[*_UNICODE, *pages],
        compat_names=False,
        no_match_encoding=None,
        empty_input_encoding=pages[0] if pages else None,
    )["encoding"]
    if found and not found.startswith("utf"):
        word = next(iter(cells), None) or piece.translate(None, bytes(range(128)))[:1]
        text = (
            f"not UTF-8, so read as {found}, in which it has {quoted(word.decode(found, 'replace'))}. "
            "If that is garbled, name its encoding as `read.encoding`."
        )
        request.note("encoding_guessed", text, examples=(found,))
    return found or given or "utf-8"


def _code_pages(request: Request) -> list[str]:
    """Return those that can spell a model's names and levels, so that it reads as it was trained."""
    columns = request.schema.columns if request.schema else ()
    words = "".join(word for column in columns for word in (column.name, *column.categories))
    fitting = [page for page in _CODE_PAGES if words.encode(page, "replace").decode(page) == words]
    return fitting or _CODE_PAGES


def guessed_encoding(findings: Iterable[Finding]) -> str | None:
    """Return the first code page that a reader says it has guessed, if any."""
    return next((f.examples[0] for f in findings if f.code == "encoding_guessed"), None)
