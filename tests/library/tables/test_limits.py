import bz2
import gzip
import io
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from fewshift.errors import InputError
from fewshift.tables.inference import infer_schema
from fewshift.tables.labels import check_classes
from fewshift.tables.options import ReadOptions
from fewshift.tables.read import unpacked_size


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress])
def test_an_archive_with_an_ordinary_start_is_refused_before_any_of_it_is_kept(
    batches, read, tmp_path, pack
):
    start = "ä,b\n" + "".join(f"{a},{b}\n" for a, b in np.random.default_rng(0).random((9_000, 2)))
    bomb = pack(start.encode()) + pack(b"1,1\n" * 100_000) * 2_000
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"t\.csv would take .* 500 times.*max_gigabytes"):
            read(bomb, max_gigabytes=0.5)
        with pytest.raises(InputError, match="500 times"):
            batches(tmp_path / "t.csv", ReadOptions(max_gigabytes=0.5))
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    assert 1e7 < unpacked_size(bomb, 10**7) < 2e7


def test_an_archive_whose_start_packs_well_is_not_taken_for_a_larger_one(read):
    rest = "".join(f"{row},{row.hex()}\n" for row in np.random.default_rng(0).random(20_000))
    data = gzip.compress(("a,b\n" + f"1.5,{'x' * 96}\n" * 50_000 + rest).encode())
    assert len(read(data, max_gigabytes=0.012).frame) == 70_000


def repeated(value, rows=100_000):
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), value)


LONG_TEXT = pa.array(["x" * 100_000])


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (repeated(LONG_TEXT), {"store_schema": False}),
        (repeated(LONG_TEXT), {}),
        (pa.ListArray.from_arrays([0, 100_000], repeated(LONG_TEXT)), {"store_schema": False}),
        (pa.StructArray.from_arrays([repeated(LONG_TEXT)], ["b"]), {}),
        (repeated(LONG_TEXT, 200).cast(pa.string()).cast(pa.binary(100_000)), {}),
        (pa.ListArray.from_arrays([0, 2_000_000], np.zeros(2_000_000, np.int8)), {}),
        (
            repeated(LONG_TEXT, 200).cast(pa.string()),
            {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"},
        ),
    ],
    ids=["text", "category", "list", "struct", "fixed", "numbers", "changes"],
)
def test_parquet_counts_a_value_as_often_as_it_stands(batches, read, tmp_path, column, options):
    parquet.write_table(
        pa.table({"a": column}), file := io.BytesIO(), compression="zstd", **options
    )
    assert unpacked_size(file.getvalue(), 10**7) > 1e7
    with pytest.raises(InputError, match="max_gigabytes"):
        read(file.getvalue(), "t.parquet", max_gigabytes=0.08)
    with pytest.raises(InputError, match="500 times"):
        batches(tmp_path / "t.parquet", ReadOptions(max_gigabytes=0.08))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(b"1" * 10_000_000) * 4, "longer than the limit"),
        ("a," * 200_000 + "y\n", "limit is 100,000"),
        ('{"a":' + "[" * 600 + "]" * 600 + "}", "nested 601 deep, and the limit is 64"),
        ('{"' + "a" * 2_000 + '":{"b":1}}', "limit of 1,000 characters"),
        ("".join(f'{{"k{n}":1}}\n' for n in range(20_000)), "would take 3.2 GB"),
        ("a," * 20_000 + "y\n" + "1,2\n" * 20_000, "would take 3.2 GB"),
    ],
    ids=["line", "columns", "nesting", "path", "keys", "short lines"],
)
def test_what_passes_a_limit_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_brackets_in_text_are_no_nesting(read):
    assert len(read('{"a": "\\"' + "[" * 600 + '"}').frame.a[0]) == 601


def test_classes_and_vectors_have_limits():
    check_classes(np.arange(10_000) % 1_000)
    with pytest.raises(InputError, match="limit is 1,000 classes"):
        check_classes(pd.Series(np.arange(50_000) % 5_000, dtype="category"))
    with pytest.raises(InputError, match="limit is 100,000"):
        infer_schema(pd.DataFrame({"v": [np.zeros(100_001)]}))


def test_a_plain_body_unpacks_to_itself():
    assert unpacked_size(b"a,b\n1,2\n", 100) == 8
    assert unpacked_size(gzip.compress(b"a,b\n" * 1000), 10**6) == 4000


def test_running_out_of_memory_names_the_file(batches, read, tmp_path, monkeypatch):
    monkeypatch.setattr("fewshift.tables.layout.CellTypes", lambda *_: np.empty(2**60, np.uint8))
    message = r"memory ran out while reading .*t\.csv"
    with pytest.raises(InputError, match=message):
        read("a,y\n1,u\n")
    with pytest.raises(InputError, match=message):
        batches(tmp_path / "t.csv")
