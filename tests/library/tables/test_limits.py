import bz2
import gzip
import io
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from fewshift.errors import InputError
from fewshift.tables.read import unpacked_size


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress])
def test_an_archive_with_an_ordinary_start_is_refused_before_any_of_it_is_kept(read, pack):
    start = "a,b\n" + "".join(f"{a},{b}\n" for a, b in np.random.default_rng(0).random((9_000, 2)))
    bomb = pack(start.encode()) + pack(b"1,1\n" * 100_000) * 2_000
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"t\.csv would take .* is 0.5 GB.*max_gigabytes"):
            read(bomb, max_gigabytes=0.5)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    assert 1e7 < unpacked_size(bomb, 10**7) < 2e7


def test_an_archive_whose_start_packs_well_is_not_taken_for_a_larger_one(read):
    rest = "".join(f"{row},{row.hex()}\n" for row in np.random.default_rng(0).random(20_000))
    data = gzip.compress(("a,b\n" + f"1.5,{'x' * 96}\n" * 50_000 + rest).encode())
    assert len(read(data, max_gigabytes=0.012).frame) == 70_000


def test_parquet_text_counts_as_often_as_it_stands(read):
    text = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["x" * 1_000_000])
    parquet.write_table(pa.table({"a": text}), file := io.BytesIO(), store_schema=False)
    assert len(file.getvalue()) < 1e6
    assert unpacked_size(file.getvalue(), 10**8) > 1e10
    with pytest.raises(InputError, match="max_gigabytes"):
        read(file.getvalue(), "t.parquet")


def test_a_plain_body_unpacks_to_itself():
    assert unpacked_size(b"a,b\n1,2\n", 100) == 8
    assert unpacked_size(gzip.compress(b"a,b\n" * 1000), 10**6) == 4000


def test_running_out_of_memory_names_the_file_and_the_key(batches, read, tmp_path, monkeypatch):
    monkeypatch.setattr("fewshift.tables.layout.CellTypes", lambda *_: np.empty(2**60, np.uint8))
    message = r"memory ran out while reading .*t\.csv.*max_gigabytes"
    with pytest.raises(InputError, match=message):
        read("a,y\n1,u\n")
    with pytest.raises(InputError, match=message):
        batches(tmp_path / "t.csv")
