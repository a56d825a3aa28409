"""Tables written in every dialect and format read back equal."""

import csv
import gzip
import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from fewshift.tables.inference import infer_schema
from fewshift.tables.names import Roles
from fewshift.tables.read import read_bytes, read_table
from fewshift.tables.write import write_table

ROLES = Roles(label="class", id="id")
WORDS = ["plain", "Zürich", "a,b", "a;b", 'say "hi"', "two\nlines", '5" disk', "=1+1", "a|b", "#1"]
CLASSES = ["<=50K", "-1", "None", "NA", "True", "très bien"]


@st.composite
def tables(draw):
    random = np.random.default_rng(draw(st.integers(100, 10_000)))
    rows = draw(st.integers(3, 30))
    frame = pd.DataFrame(
        {
            "id": [f"{row:04}" for row in range(rows)],
            "amount (€)": random.normal(scale=5_000, size=rows).round(2),
            "ratio, %": random.random(rows).round(6),
            "count": random.integers(-3_000, 3_000, rows),
            "flag": np.arange(rows) % 2 == 0,
            "day": pd.Timestamp("2024-01-13") + pd.to_timedelta(np.arange(rows), "D"),
            "word": random.choice(draw(st.lists(st.sampled_from(WORDS), min_size=1)), rows),
            "class": [CLASSES[0], *random.choice(CLASSES, rows - 1)],
        }
    ).astype({"day": "datetime64[us]"})
    frame.loc[2:, "ratio, %"] = frame["ratio, %"].mask(random.random(rows) < 0.3)
    return frame[draw(st.permutations(list(frame.columns)))]


@st.composite
def saved(draw, frame):
    def pick(*choices):
        return draw(st.sampled_from(choices))

    delimiter, ending = pick(",", ";", "\t", "|"), pick("\n", "\r\n", "\r")
    decimal, gap, pad = (
        pick(".", ","),
        pick("", "NA", "n/a", "null", "?", "#N/A"),
        pick("", "", " "),
    )
    thousands = pick("", " ", "'", "," if decimal == "." else ".")
    day = pick("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d %b %Y")
    marks = str.maketrans({".": decimal, ",": thousands})

    def cell(value):
        if pd.isna(value):
            return gap
        if isinstance(value, pd.Timestamp):
            return value.strftime(day)
        return str(value) if isinstance(value, str | bool) else f"{value:,}".translate(marks)

    rows = [list(frame.columns), *([cell(v) for v in row] for row in frame.astype(object).values)]
    rows = [[pad + text + pad for text in row] for row in rows]
    if pick(False, True):
        rows = [[str(number) if number >= 0 else "", *row] for number, row in enumerate(rows, -1)]
    if pick(False, True):
        rows = [[*row, ""] for row in rows]
    blank = [""] * pick(0, len(rows[0]))
    rows[2:2] = [blank] * pick(0, 1)
    rows = pick([], [["Scans, week 3", *blank[1:]], blank]) + rows + [blank] * pick(0, 2)
    text = io.StringIO(newline="")
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\r\n", quoting=pick(0, 1))
    writer.writerows(rows)
    whole = text.getvalue().replace("\r\n", ending).removesuffix(pick("", ending))
    data = whole.encode(pick("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "windows-1252"))
    return pick(bytes, gzip.compress)(data)


@settings(max_examples=30)
@given(st.data())
def test_delimited_text(data):
    frame = data.draw(tables())
    table = read_bytes(data.draw(saved(frame)), roles=ROLES)
    assert_frame_equal(table.frame, frame, check_dtype=False, check_exact=True)


@settings(max_examples=10)
@given(tables(), st.sampled_from(["csv", "tsv", "csv.gz", "parquet", "jsonl", "xlsx"]))
def test_what_is_written_reads_back_whole_and_streamed(batches, frame, suffix):
    schema = infer_schema(frame, ROLES)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"table.{suffix}")
        assert write_table(path, [frame[:2], frame[2:]]) == len(frame)
        whole = read_table(path, roles=ROLES).frame
        streamed = pd.concat(batches(path, None, ROLES, schema), ignore_index=True)
    assert_frame_equal(whole, frame, check_exact=True)
    assert_frame_equal(streamed, frame, check_exact=True)
    assert (schema.fingerprints(whole) == schema.fingerprints(frame)).all()
