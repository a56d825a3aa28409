"""How soon small files that stand for vast tables are refused, in a process with capped memory.

Each is read whole, as by `train`, and as a stream, as by `predict`.
"""

import bz2
import gzip
import io
import resource
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from benchmarks.measure import peak_gigabytes
from pyarrow import parquet

from fewshift.errors import InputError
from fewshift.tables.read import read_table, stream_tables

CAP_BYTES, CAP_SECONDS = 3 * 10**9, 60


def as_parquet(column: pa.Array, copies: int = 1) -> bytes:
    table, file = pa.table({"a": column}), io.BytesIO()
    with parquet.ParquetWriter(
        file, table.schema, compression="zstd", store_schema=False
    ) as writer:
        for _ in range(copies):
            writer.write_table(table, len(table))
    return file.getvalue()


def workbook(rows: bytes, text: bytes = b"x") -> bytes:
    """A sheet with these rows below its header, and one shared text."""
    pd.DataFrame(columns=["a", "b"]).to_excel(sound := io.BytesIO(), index=False)
    main = b'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
    head = b'<row><c t="s"><v>0</v></c><c t="s"><v>1</v></c></row>'
    words = b"".join(b"<si><t>%b</t></si>" % word for word in (b"a", b"b", text))
    parts = {
        "xl/worksheets/sheet1.xml": b"<worksheet %b><sheetData>%b</sheetData></worksheet>"
        % (main, head + rows),
        "xl/sharedStrings.xml": b"<sst %b>%b</sst>" % (main, words),
    }
    old, file = zipfile.ZipFile(sound), io.BytesIO()
    kind = b"application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    listed = b'<Override PartName="/xl/sharedStrings.xml" ContentType="%b"/></Types>' % kind
    parts["[Content_Types].xml"] = old.read("[Content_Types].xml").replace(b"</Types>", listed)
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as new:
        for name, content in ({name: old.read(name) for name in old.namelist()} | parts).items():
            new.writestr(name, content)
    return file.getvalue()


def files() -> Iterator[tuple[str, bytes]]:
    text = pa.DictionaryArray.from_arrays(np.zeros(20_000, np.int32), ["x" * 1_000_000])
    yield "one long text.parquet", as_parquet(text)
    yield "a list of it.parquet", as_parquet(pa.ListArray.from_arrays([0, 20_000], text))
    yield "empty rows.parquet", as_parquet(pa.nulls(20_000_000, pa.float64()), 20)
    yield "short cells.csv.gz", gzip.compress(b"a,b\n") + gzip.compress(b"1,1\n" * 10**6) * 5_000
    line = b"1," + b"x" * 10_000 + b"\n"
    yield "long cells.csv.gz", gzip.compress(b"a,b\n") + gzip.compress(line * 1_000) * 2_000
    yield "long cells.csv.bz2", bz2.compress(b"a,b\n") + bz2.compress(line * 1_000) * 2_000
    yield "one line.csv.gz", gzip.compress(b"x" * 10**7) * 2_000
    yield "short lines.csv", b"a," * 50_000 + b"y\n" + b"1,2\n" * 500_000
    yield "keys of their own.jsonl", b"".join(b'{"k%d":1}\n' % n for n in range(90_000))
    yield "nested.jsonl", b'{"a":' * 100_000 + b"1" + b"}" * 100_000
    row = b'<row><c><v>1</v></c><c t="s"><v>2</v></c></row>'
    yield "one long text.xlsx", workbook(row * 100_000, b"x" * 200_000)
    yield "many cells.xlsx", workbook((b"<row>" + b"<c><v>1</v></c>" * 10_000 + b"</row>") * 1_000)


def refusal(path: Path, whole: bool) -> tuple[float, bool]:
    """The CPU seconds of reading, and whether a limit ended it."""
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CAP_SECONDS, CAP_SECONDS))
    start, said = time.process_time(), ""
    try:
        for _ in [read_table(path)] if whole else stream_tables(path):
            pass
    except InputError as error:
        said = str(error)
    return time.process_time() - start, "limit" in said


def run(folder: Path) -> dict[str, pd.DataFrame]:
    found = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, content in files():
            (path := Path(scratch, name)).write_bytes(content)
            found[name] = row = {"KB": len(content) // 1_000}
            for way in ("whole", "stream"):
                (seconds, refused), peak = peak_gigabytes(refusal, path, way == "whole")
                row |= {f"{way}: refused": refused, f"{way}: CPU s": seconds, f"{way}: GB": peak}
    return {"Refusals": pd.DataFrame.from_dict(found, orient="index")}
