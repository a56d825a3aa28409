"""A file's bytes: their format, and text as blocks of UTF-8 lines whatever its packing and encoding."""

import codecs
import io
import lzma
import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from fsspec.compression import compr

from fewshift.errors import InputError
from fewshift.tables.cells import setting
from fewshift.tables.chunks import Request
from fewshift.tables.storage import named_format

BLOCK, LONGEST_LINE = 4_000_000, 32_000_000
_PIECE = 2**20
DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, OSError)
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"\xfd7zXZ\0": "xz", rb"BZh[1-9]1AY": "bz2"}
# A quote that so many lines do not close is a mark inside a cell, as in 5" disk.
_LINES_IN_A_CELL = 1_000
# What cannot be decoded becomes a zero byte, which no table holds, and is refused with its line.
codecs.register_error("fewshift.zero", lambda error: ("\0", error.end))

_WESTERN = "cp1252"
_CODE_PAGES = [_WESTERN, "cp1250", "cp1254", "cp1251", "cp1253", "cp1255", "cp1256", "cp874"]
_CODE_PAGES += ["cp932", "cp949", "gb18030", "cp950"]
# The library's own limit on chaos. Western text is exempt, since it takes symbols such as ± for noise.
_MOST_CHAOS = 0.2
# The weights of the library's scores, and Western text's lead, which fades beyond some ten bytes.
# Chosen to keep all Western text, on other draws of the files of `python -m benchmarks encodings`.
_COHERENCE, _MULTIBYTE, _LEAD, _TELLING_BYTES = 0.3, 0.5, 0.02, 10
_SAMPLE_CELLS, _SAMPLE_BYTES = 200, 200


def find_format(raw: IO[bytes], request: Request) -> str:
    """A file's format: by content where that tells, since files are misnamed, else by suffix."""
    magic, named = raw.read(8), named_format(request.origin)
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
    head = _unpacked(raw, request.origin).read(2_000).removeprefix(b"\xef\xbb\xbf").lstrip()
    if re.match(rb"(?i)<(!doctype|html|\?xml|table)|%PDF-", head):
        raise InputError(f"{request.origin} is a web page or document. Save the table as CSV.")
    if re.match(rb'(\[\s*)?\{\s*"', head):
        return "jsonl"
    pairs = rb"(#.*\n)*[^\s,;]+( qid:\d+)?( +\d+:[-+.\deE]+)+\s"
    return "svmlight" if named is None and re.match(pairs, head) else "csv"


def blocks(
    raw: IO[bytes], request: Request, *, quoted: bool = False
) -> Iterator[tuple[range, bytes]]:
    """Line numbers and text of blocks that end with a line, outside quotes if ``quoted``."""
    encoding = _encoding_of(_first_pass(raw, request), request)
    text = io.TextIOWrapper(_unpacked(raw, request.origin), encoding, "fewshift.zero", newline="")
    text.close = lambda: None  # type: ignore[method-assign]  # the file is the caller's
    line, size = 1, BLOCK
    while start := text.read(size):
        parts = [start, text.readline(LONGEST_LINE)]
        quotes = sum(part.count('"') for part in parts if quoted and '"' in part)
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
        block += b"" if block.endswith((b"\n", b"\r")) else b"\n"
        # Wide tables cost a little for each column in each block, so theirs are longer.
        size = min(max(BLOCK, 400 * block.find(b"\n")), 16 * BLOCK)
        lines = range(line, line := line + line_count(block))
        yield lines, block.removeprefix(codecs.BOM_UTF8) if lines.start == 1 else block


def pieces(raw: IO[bytes], origin: str) -> Iterator[bytes]:
    """The unpacked content, a megabyte at a time and then to the end of a character."""
    stream = _unpacked(raw, origin)
    while piece := stream.read(_PIECE):
        while piece[-1] > 127 and len(piece) < _PIECE + 4_000 and (more := stream.read(1)):
            piece += more
        yield piece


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
    size, telling = 0.0, b""
    for piece in pieces(raw, request.origin):
        if not telling and (not piece.isascii() or (not size and 0 in piece[:2])):
            telling = piece
        if telling and not request.whole:
            break
        # A cell takes 8 bytes in memory however short it is, and a row 24 more.
        sample = piece[-10_000:]
        held = 8 * sum(map(sample.count, b",;\t")) + 32 * sample.count(b"\n")
        request.check_size(size := size + len(piece) * max(1.0, held / len(sample)))
    return telling


def _encoding_of(piece: bytes, request: Request) -> str:
    """Choose a file's encoding by its first piece that is not plain ASCII, if it has one."""
    given = request.options.encoding
    if not piece:
        return given or "utf_8"
    from charset_normalizer import from_bytes

    if piece.startswith((b"\xff\xfe", b"\xfe\xff")) or 0 in piece[:2]:
        sample, names = piece[:16], ["utf_32", "utf_16", "utf_16_le" if piece[0] else "utf_16_be"]
    else:  # only the cells that tell, since the library takes a table's numbers for noise
        cells = dict.fromkeys(c for c in re.split(rb'[\r\n,;\t"]', piece) if not c.isascii())
        sample = b" ".join(list(cells)[:_SAMPLE_CELLS]) + b" "
        names = ["utf_8", *([] if given else _CODE_PAGES)]
    telling = max(1, len(re.findall(rb"[\x80-\xff]", sample)))
    sample *= math.ceil(_SAMPLE_BYTES / len(sample)) if "utf_8" in names else 1
    matches = from_bytes(sample, 1, len(sample), math.inf, names, preemptive_behaviour=False)
    levels = (c.categories for c in request.schema.columns) if request.schema else ()
    known = {w.casefold() for words in (request.known, *levels) for w in words if not w.isascii()}

    def rank(match: Any) -> tuple:
        name = min(match.could_be_from_charset, key=names.index)
        lead = (_LEAD + (_TELLING_BYTES / telling) ** 2) * (name == _WESTERN)
        score = match.chaos - _COHERENCE * match.coherence - _MULTIBYTE * match.multi_byte_usage
        # A model reads text as it was trained to, whatever a few rows suggest.
        text = str(match).casefold()
        familiar = sum(word in text for word in known)
        likely = familiar or name == _WESTERN or (match.chaos < _MOST_CHAOS and telling > 1)
        if name not in _CODE_PAGES:
            return 0, 0, 0, names.index(name), name, ""
        return 1 if likely else 2, -familiar, score - lead, names.index(name), name, str(match)

    grade, *_, name, text = min(map(rank, matches), default=(2, "", ""))
    if grade == 1:
        word = max(text.split(" "), key=lambda word: len(word.encode()) - len(word))[:30]
        request.note(
            "encoding_guessed",
            f"not UTF-8, so read as {name}, in which it has {word!r}. If that is garbled, name its "
            "encoding as `read.encoding`, such as cp1250 for Polish or cp1254 for Turkish.",
        )
    return name if grade < 2 else given or "utf_8"
