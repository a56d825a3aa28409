"""A file as blocks of whole UTF-8 lines, whatever its compression and encoding."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from fewshift.errors import InputError
from fewshift.readers._chunks import Request
from fewshift.readers._options import LONGEST_LINE, setting

BLOCK = 4_000_000
_PACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ\0": lzma.open}
_PACKERS |= {b"BZh%d1AY" % level: bz2.open for level in range(1, 10)}
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, OSError)

Source = Path | bytes


class LineFault(Exception):
    """A fault at a line, counted from 1 within the block that is being read."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(line, message)
        self.line, self.message = line, message

    def at(self, origin: str, lines_before: int) -> InputError:
        return InputError(f"Line {lines_before + self.line:,} of {origin} {self.message}")


def open_raw(source: Source) -> IO[bytes]:
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")


@contextmanager
def unpacked(source: Source, request: Request) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The content of a plain or compressed file, and the file itself."""
    with ExitStack() as stack:
        raw = stream = stack.enter_context(open_raw(source))
        magic = raw.read(8)
        raw.seek(0)
        if magic.startswith(b"PK\3\4"):
            archive = stack.enter_context(zipfile.ZipFile(raw))
            members = [m for m in archive.infolist() if not re.search(r"/$|(^|/)[._]", m.filename)]
            if len(members) != 1 or members[0].flag_bits & 1:
                raise InputError(
                    f"{request.origin} is not an archive of one open file. Unpack it and name the "
                    "file or folder, or save the table as CSV or .xlsx."
                )
            stream = stack.enter_context(archive.open(members[0]))
        for prefix, opener in _PACKERS.items():
            if magic.startswith(prefix):
                stream = stack.enter_context(opener(raw))
        yield stream, raw


def line_count(block: bytes) -> int:
    return block.count(b"\n") + (block.count(b"\r") - block.count(b"\r\n") if b"\r" in block else 0)


def blocks(source: Source, request: Request, quoted: bool = False) -> Iterator[bytes]:
    """Blocks that end with a line, outside quotes if ``quoted``. Faults are `LineFault`s."""
    with unpacked(source, request) as (stream, raw):
        packed = len(source) if isinstance(source, bytes) else source.stat().st_size
        request.check_size(packed)
        rest, size, total, growth = b"", BLOCK, 0, 1.0
        decoder: Any = None
        recoder = _Recoder(request)
        while True:
            data = _read(stream, size, rest)
            ended = len(data) < size
            if decoder is None:
                # A cell takes 8 bytes in memory however short it is, and a row 24 more.
                head = data[:100_000]
                held = 8 * sum(map(head.count, b",;\t")) + 32 * head.count(b"\n")
                growth = max(1.0, held / max(1, len(head)))
            # At the rate so far, so that a compressed bomb is refused without being unpacked.
            total += len(data)
            request.check_size(growth * total * packed / max(raw.tell(), 1))
            if decoder is None:
                decoder = _decoder(data, request)
                data = data.removeprefix(codecs.BOM_UTF8)
            if decoder:
                data = _decode(decoder, data, rest, ended)
            if ended:
                if block := (rest + data).rstrip(b"\x1a"):
                    yield recoder(block if block.endswith((b"\n", b"\r")) else block + b"\n")
                return
            end = _last_line_end(data, rest if quoted else None)
            if end:
                block, rest = b"".join((rest, memoryview(data)[:end])), data[end:]
                # Wide tables cost a little for each column in each block, so theirs are longer.
                size = min(max(BLOCK, 400 * block.find(b"\n")), 16 * BLOCK)
                yield recoder(block)
            else:
                rest += data
            if len(rest) > LONGEST_LINE:
                raise LineFault(1, f"is longer than the limit of {LONGEST_LINE // 10**6} MB.")


def _read(stream: Any, size: int, rest: bytes) -> bytes:
    pieces: list[bytes] = []
    try:
        while size > 0 and (piece := stream.read1(size)):
            pieces.append(piece)
            size -= len(piece)
    except DAMAGE as error:
        line = line_count(b"".join([rest, *pieces])) + 1
        raise LineFault(line, f"is cut off or damaged ({error}). Copy the file again.") from None
    return b"".join(pieces)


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


def _decoder(head: bytes, request: Request) -> Any:
    """The decoder for a file that is known not to be UTF-8, or False."""
    name = request.options.encoding
    name = next((name for mark, name in _MARKS if head.startswith(mark)), name)
    even, odd = head[:2000:2].count(0), head[1:2000:2].count(0)
    if name is None and max(even, odd) > max(len(head[:2000]) / 8, 4 * min(even, odd)):
        name = "utf-16-be" if even > odd else "utf-16-le"
    if name is None or head.startswith(codecs.BOM_UTF8):
        return False
    # A job's files need not all be alike, and other encodings are never valid UTF-8 for long.
    text = head.decode(errors="replace")[:-1]
    if not text.isascii() and "\ufffd" not in text and "\0" not in text:
        return False
    return codecs.getincrementaldecoder(name)()


def _decode(decoder: Any, data: bytes, rest: bytes, final: bool) -> bytes:
    try:
        return decoder.decode(data, final).encode()
    except UnicodeError as error:
        start, name = getattr(error, "start", 0), getattr(error, "encoding", "utf-16")
        before = getattr(error, "object", b"")[:start].decode(
            name if name.startswith("utf") else "latin-1", "replace"
        )
        raise LineFault(
            line_count(rest + before.encode()) + 1,
            f"is cut off or not in the expected encoding. If the file is whole, "
            f"{setting('encoding')}.",
        ) from None


class _Recoder:
    """Passes UTF-8 and converts Windows-1252, but not a mixture of the two or another script."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.encoding: str | None = None

    def __call__(self, block: bytes) -> bytes:
        if (zero := block.find(0)) >= 0:
            raise LineFault(
                line_count(block[:zero]) + 1,
                "holds a zero byte: the file is damaged or not a table. fewshift reads CSV, "
                "Parquet, .xlsx, JSON Lines and svmlight.",
            )
        if block.isascii():
            return block
        try:
            block.decode()
            if self.encoding != "windows-1252":
                self.encoding = "utf-8"
                return block
            start = next(index for index, byte in enumerate(block) if byte > 127)
        except UnicodeDecodeError as error:
            start = error.start
        # Western text has few accents in a row, and never these bytes or UTF-8's pairs.
        foreign = re.search(rb"[\x80-\xff]{4}|[\x81\x8d\x8f\x90\x9d]|[\xc2\xc3][\x80-\xbf]", block)
        if foreign or self.encoding == "utf-8":
            raise LineFault(
                line_count(block[:start]) + 1,
                "is neither UTF-8 nor Windows-1252 throughout. Save the file as UTF-8, or "
                f"{setting('encoding')}, for instance to windows-1251 or shift_jis.",
            )
        self.encoding = "windows-1252"
        self.request.note("not UTF-8, so read as Windows-1252 (`read.encoding` names another).")
        return block.decode("windows-1252").encode()
