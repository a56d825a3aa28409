"""A file as blocks of whole UTF-8 lines, whatever its compression and encoding."""

import codecs
import lzma
import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

import numpy as np
from charset_normalizer import from_bytes
from fsspec.compression import compr

from fewshift.errors import InputError
from fewshift.readers._chunks import Request
from fewshift.readers._options import LONGEST_LINE, setting

BLOCK = 4_000_000
DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, OSError)
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"\xfd7zXZ\0": "xz", rb"BZh[1-9]1AY": "bz2"}
# What cannot be decoded becomes a zero byte, which no table holds, and is refused with its line.
codecs.register_error("fewshift.zero", lambda error: ("\0", error.end))


def unpacked(raw: IO[bytes], origin: str) -> IO[bytes]:
    """The content of a plain or compressed file, from its start."""
    raw.seek(0)
    magic = raw.read(8)
    raw.seek(0)
    if magic.startswith(b"PK\3\4"):
        members = zipfile.ZipFile(raw).infolist()
        members = [member for member in members if not re.search(r"/$|(^|/)[._]", member.filename)]
        if (
            len(members) != 1
            or members[0].flag_bits & 1
            or members[0].compress_type not in _ZIP_METHODS
        ):
            raise InputError(
                f"{origin} is not an archive of one readable file. Unpack it and name the file or "
                "folder, or save the table as CSV or .xlsx."
            )
        return compr["zip"](raw, filename=members[0].filename)
    name = next((name for mark, name in _COMPRESSIONS.items() if re.match(mark, magic)), None)
    return compr[name](raw, mode="rb")


def pieces(raw: IO[bytes], origin: str) -> Iterator[bytes]:
    """The unpacked content, a megabyte at a time."""
    stream = unpacked(raw, origin)
    return iter(lambda: stream.read(2**20), b"")


def line_count(block: bytes) -> int:
    feeds = int(np.count_nonzero(np.frombuffer(block, np.uint8) == 10))
    return feeds + (block.count(b"\r") - block.count(b"\r\n") if b"\r" in block else 0)


def blocks(raw: IO[bytes], request: Request, quoted: bool = False) -> Iterator[tuple[range, bytes]]:
    """Line numbers and text of blocks that end with a line, outside quotes if ``quoted``."""
    _check_size(raw, request)
    stream, decode = unpacked(raw, request.origin), _Decoder(request)
    rest, size, line, ended = b"", BLOCK, 1, False
    while not ended:
        data = stream.read(size)
        while data[-1:] > b"\x7f" and len(data) < size + 4_000 and (more := stream.read(4)):
            data += more  # to the end of a character
        ended = len(data) < size
        data = decode(data, ended, line + line_count(rest))
        if ended:
            block = (rest + data).rstrip(b"\x1a")
            block += b"" if block.endswith((b"\n", b"\r")) else b"\n"
        elif end := _last_line_end(data, rest if quoted else None):
            block, rest = b"".join((rest, memoryview(data)[:end])), data[end:]
        elif len(rest := rest + data) > LONGEST_LINE:
            raise request.fault(line, f"is longer than the limit of {LONGEST_LINE // 10**6} MB.")
        else:
            continue
        # Wide tables cost a little for each column in each block, so theirs are longer.
        size = min(max(BLOCK, 400 * block.find(b"\n")), 16 * BLOCK)
        lines = range(line, line := line + line_count(block))
        yield lines, block.removeprefix(codecs.BOM_UTF8) if lines.start == 1 else block


def _check_size(raw: IO[bytes], request: Request) -> None:
    """Unpack the file once and keep nothing, so that one over the limit never fills the memory."""
    size = 0.0
    for piece in pieces(raw, request.origin) if request.whole else ():
        # A cell takes 8 bytes in memory however short it is, and a row 24 more.
        sample = piece[-10_000:]
        held = 8 * sum(map(sample.count, b",;\t")) + 32 * sample.count(b"\n")
        size += len(piece) * max(1.0, held / len(sample))
        request.check_size(size)


class _Decoder:
    """Turns blocks into UTF-8. The first that is not plain ASCII settles the file's encoding."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.decoder: codecs.IncrementalDecoder | None = None

    def __call__(self, data: bytes, final: bool, line: int) -> bytes:
        if self.decoder is None and (name := self._encoding(data)):
            self.decoder = codecs.getincrementaldecoder(name)("fewshift.zero")
        if self.decoder is not None:
            data = self.decoder.decode(data, final).encode()
        if (zero := data.find(0)) >= 0:
            raise self.request.fault(
                line + line_count(data[:zero]),
                "has a zero byte or is not in the file's encoding. If the file is a table, and not "
                f"cut off or damaged, save it as UTF-8, or {setting('encoding')}, for instance to "
                "windows-1251 or shift_jis.",
            )
        return data

    def _encoding(self, data: bytes) -> str | None:
        given = self.request.options.encoding
        unmarked = {0: "utf_16_be", 1: "utf_16_le"}.get(data[:2].find(0))
        if data.isascii():
            return unmarked or given
        # The first that fits: `best()` misreads some tables, whose symbols it takes for noise.
        names = ["utf_32", "utf_16", unmarked or "utf_8", *["cp1252"] * (given is None)]
        fits = from_bytes(data, threshold=math.inf, cp_isolation=names, preemptive_behaviour=False)
        name = min((match.encoding for match in fits), key=names.index, default=given or "utf_8")
        if name == "cp1252" and given is None:
            self.request.note("not UTF-8, so read as Windows-1252 (`read.encoding` names another).")
        return name


def _last_line_end(data: bytes, before: bytes | None) -> int:
    """Where the last whole line ends; outside quotes, if what stands ``before`` is given."""

    def previous(end: int) -> int:
        newline = data.rfind(b"\n", 0, end)
        # A CR at the very end may be half of a CRLF.
        return max(newline, data.rfind(b"\r", max(newline, 0), max(end - 1, 0))) + 1

    end = last = previous(len(data))
    if before is None or (b'"' not in data and b'"' not in before):
        return end
    quotes = before.count(b'"') + data.count(b'"', 0, end)
    for _ in range(1000):
        if quotes % 2 == 0 or not end:
            break
        start = previous(end - 1)
        quotes, end = quotes - data.count(b'"', start, end), start
    # Where no line ends outside quotes, the odd one is a mark inside a cell, as in 5" disk.
    return end if quotes % 2 == 0 and end else last
