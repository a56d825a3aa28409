"""Seeded fuzzing of the parsers. FUZZ_ROUNDS sets how many times as many cases each test tries."""

import gzip
import io
import os
import random
import zipfile
from contextlib import suppress

import pandas as pd
import pytest

from fewshift.errors import InputError
from fewshift.tables.column import Context
from fewshift.tables.inference import infer_schema
from fewshift.tables.kinds import KINDS, infer_column
from fewshift.tables.labels import encode_labels, match_labels
from fewshift.tables.names import Roles
from fewshift.tables.read import read_bytes, read_table, stream_tables
from fewshift.tables.write import write_table

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "1"))
ROLES = Roles(label="y", id="id")
MARKS = [*'""\n\n\t\t,,;|\' #=\r\\:{}[]', "\r\n", '""', "\ufeff", "\x1a", "\x85", "\u2028", "sep=;"]
WORDS = ["a", "y", "id", "ham", "Total", "NA", "True", "é", "東京", "😀", "1", "2.5", "007", "1:2"]
FIELDS = [*"0123456789-+.,:/ TPZMKHSDe$%()[]", "00", "12", "31", "2024", "9" * 20, "1e999", "٣"]
FIELDS += ["Feb", "févr.", "GMT", "PT", "pm", " kg", " days", "年", "月", "10:30", "-02-", "Aa"]
CELLS = ["2024-02-13 10:30", "13-Feb-55", "1/2/24", "$1.5M", "1.234,5", "PT90M", "1:24:48", "5 kg"]
CELLS += ["[1, 2]", "13 février 2024", "Tue Feb 13 2024 08:00:00 GMT+0800 (CST)", "1 days 02:00:00"]


def text(draw, pieces, most):
    return "".join(draw.choices(pieces, k=draw.randint(0, most)))


def mutated(draw, content, pieces):
    """Text or bytes with a few runs deleted, doubled or replaced."""
    for _ in range(draw.randint(1, 3)):
        start = draw.randint(0, len(content))
        end = start + draw.choice([0, 1, 1, 2, 9, len(content)])
        new = draw.choice([content[:0], content[start:end] * 2, *draw.choices(pieces, k=3)])
        content = content[:start] + new + content[end:]
    return content


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "svm", "csv.gz", "parquet", "xlsx"])
def test_any_bytes_give_a_table_or_a_refusal(frame, tmp_path, suffix):
    path, frame = tmp_path / f"t.{suffix}", frame[:6].rename(columns={"label": "y"})
    if suffix == "svm":
        path.write_text("1 qid:1 1:0.5 3:2 # first\n0 qid:2 2:1e-3\n")
    else:
        write_table(path, frame)
    sound, schema = path.read_bytes(), infer_schema(frame, ROLES)
    pieces = [piece.encode() for piece in MARKS + WORDS] + [b"\0", b"\xff", b"\xff\xfe", b"\x81"]
    for seed in range(12 * ROUNDS):
        draw = random.Random(seed)
        noise = text(draw, MARKS + WORDS, 40).encode(draw.choice(["utf-8", "utf-16"]))
        data = draw.choice([noise, gzip.compress(noise), *[mutated(draw, sound, pieces)] * 6])
        path.write_bytes(data)
        if suffix == "xlsx" and seed % 2:  # a sound archive of a damaged sheet
            with zipfile.ZipFile(io.BytesIO(sound)) as old, zipfile.ZipFile(path, "w") as new:
                for name in old.namelist():
                    part = old.read(name)
                    new.writestr(name, mutated(draw, part, pieces) if "sheet1" in name else part)
        with suppress(InputError):
            infer_schema(read_table(path, roles=ROLES).frame, ROLES)
        with suppress(InputError):
            for table in stream_tables(path, None, ROLES, schema, unreadable=[]):
                schema.encode(table.frame, locate=table.locate)


def test_any_cells_give_features_or_a_refusal():
    for seed in range(12 * ROUNDS):
        draw = random.Random(seed)
        usual = draw.choice(CELLS)
        odd = [mutated(draw, usual, FIELDS) for _ in range(20)] + [text(draw, FIELDS, 8)]
        cells = pd.Series(odd, name="x")
        labels = encode_labels(cells)
        assert (match_labels(cells, labels.classes) == labels.codes[0]).all(), seed
        with suppress(InputError):
            read_bytes(cells.to_csv())
        for rows in (cells, pd.Series([usual] * 21 + [None], name="x")):
            with suppress(InputError):
                column = infer_column(rows, Context({}, str), draw.choice([None, None, *KINDS]))
                assert isinstance(column, str) or len(column.encode(cells).values) == len(cells)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet", "xlsx"])
def test_a_table_that_is_written_and_read_again_loses_no_row(tmp_path, suffix):
    path = tmp_path / f"t.{suffix}"
    for seed in range((15 if suffix.endswith("sv") else 3) * ROUNDS):
        draw = random.Random(seed)
        rows, pieces = draw.choice([1, 2, 5, 30]), draw.sample(MARKS, 4) + draw.sample(WORDS, 4)
        names = draw.sample(["id", "y", "text", "note"], draw.randint(1, 4))
        frame = pd.DataFrame({name: [text(draw, pieces, 6) for _ in range(rows)] for name in names})
        frame.insert(draw.randint(0, len(names)), "row", [f"r{n}" for n in range(rows)])
        write_table(path, [frame[:3], frame[3:]])
        assert read_table(path, roles=ROLES).frame["row"].tolist() == frame["row"].tolist(), seed
