"""A file as blocks of whole UTF-8 lines, whatever its compression and encoding."""

import codecs
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

import numpy as np
from fsspec.compression import compr

from fewshift.columns import setting
from fewshift.errors import InputError
from fewshift.readers._chunks import Request
from fewshift.readers._encodings import encoding_of
from fewshift.readers._options import LONGEST_LINE

BLOCK = 4_000_000
_PIECE = 2**20
DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, OSError)
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"\xfd7zXZ\0": "xz", rb"BZh[1-9]1AY": "bz2"}
# A quote that so many lines do not close is a mark inside a cell, as in 5" disk.
_LINES_IN_A_CELL = 1_000
# What cannot be decoded becomes a zero byte, which no table holds, and is refused with its line.
codecs.register_error("fewshift.zero", lambda error: ("\0", error.end))


def unpacked(raw: IO[bytes], origin: str) -> IO[bytes]:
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


def pieces(raw: IO[bytes], origin: str) -> Iterator[bytes]:
    """The unpacked content, a megabyte at a time and then to the end of a character."""
    stream = unpacked(raw, origin)
    while piece := stream.read(_PIECE):
        while piece[-1] > 127 and len(piece) < _PIECE + 4_000 and (more := stream.read(1)):
            piece += more
        yield piece


def line_count(block: bytes) -> int:
    feeds = int(np.count_nonzero(np.frombuffer(block, np.uint8) == 10))
    return feeds + (block.count(b"\r") - block.count(b"\r\n") if b"\r" in block else 0)


def blocks(
    raw: IO[bytes], request: Request, *, quoted: bool = False
) -> Iterator[tuple[range, bytes]]:
    """Line numbers and text of blocks that end with a line, outside quotes if ``quoted``."""
    encoding = encoding_of(_first_pass(raw, request), request)
    text = io.TextIOWrapper(unpacked(raw, request.origin), encoding, "fewshift.zero", newline="")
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
