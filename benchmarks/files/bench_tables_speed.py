"""Speed and memory of reading, encoding and validating tables."""

import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from benchmarks.measure import peak_gigabytes, seconds
from pyarrow import csv

from fewshift.tables.inference import infer_schema
from fewshift.tables.names import Roles
from fewshift.tables.read import read_table, stream_tables
from fewshift.tables.schema import Schema
from fewshift.tables.table import Table
from fewshift.tables.write import write_table

ROLES = Roles(label="label")


def cpu_seconds(call: Callable[[], object], repeats: int) -> float:
    return min(timeit.repeat(call, timer=time.process_time, repeat=repeats, number=1))


def sample(rows: int, columns: int, seed: int = 0) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, columns)).round(6)).add_prefix("f")
    return frame.assign(label=random.integers(0, 2, rows))


def save(path: Path, rows: int) -> Path:
    tables = (pa.table(sample(100_000, 50, seed)) for seed in range(rows // 100_000))
    with csv.CSVWriter(path, pa.table(sample(1, 50)).schema) as writer:
        for table in tables:
            writer.write_table(table)
    return path


def stream(path: Path, schema: Schema) -> int:
    """What `predict` does around the model."""
    tables = stream_tables(path, None, ROLES, schema)
    encoded = (schema.encode(table.frame).values for table in tables)
    outputs = (pd.DataFrame({"prediction": values[:, 0] > 0}) for values in encoded)
    return write_table(path.with_name("predictions.csv"), outputs)


def reading(path: Path) -> pd.DataFrame:
    readers = {
        "pyarrow.csv.read_csv": partial(csv.read_csv, path),
        "read_table, with its digest": partial(read_table, path, roles=ROLES),
    }
    runs = []
    for name, read in [*readers.items()] * 3:
        start = time.process_time()
        runs.append((name, seconds(read, 1), time.process_time() - start))
    table = pd.DataFrame(runs, columns=["reader", "seconds", "CPU seconds"]).groupby("reader").min()
    table.loc["ratio"] = table.iloc[1] / table.iloc[0]
    return table


def streaming(paths: list[Path]) -> pd.DataFrame:
    schema = infer_schema(sample(100, 50), ROLES)
    peaks = dict(peak_gigabytes(stream, path, schema) for path in paths)
    return pd.DataFrame({"peak GB": {f"{rows:,} rows": peak for rows, peak in peaks.items()}})


def encoding() -> pd.DataFrame:
    times = {}
    for rows, columns, codes in ((1, 128, 0), (1, 4_096, 0), (1, 1_000, 10), (400_000, 50, 0)):
        frame = sample(max(rows, 100), columns).drop(columns="label")
        frame[:codes] = -999.0
        schema, frame, repeats = infer_schema(frame), frame[:rows], 50 if rows == 1 else 3
        times[f"{rows:,} x {columns:,}" + ", all -999" * bool(codes)] = {
            "encode, ms": 1e3 * cpu_seconds(partial(schema.encode, frame), repeats),
            "astype(float32), ms": 1e3 * cpu_seconds(partial(frame.astype, np.float32), repeats),
        }
    return pd.DataFrame(times).T


def validating(folder: Path) -> pd.DataFrame:
    # Here, so that their libraries are not counted in the memory of streaming.
    from fewshift.jobs.contract import draft_contract
    from fewshift.jobs.validation import check_table

    times = {}
    for columns in (30, 4_096):
        frame, path = sample(1_000, columns), folder / f"{columns}.json"
        source, shifted = Table.of(frame), Table.of((3 * frame).assign(label=frame.label))
        contract = draft_contract(path, "bench", source, infer_schema(frame, ROLES), ROLES, (0, 1))
        times[f"1,000 x {columns:,}"] = {
            name: cpu_seconds(partial(check_table, contract, table, role="source"), 5)
            for name, table in (("unchanged, s", source), ("every column shifted, s", shifted))
        }
    table = pd.DataFrame(times).T
    table.loc["ratio"] = table.iloc[1] / table.iloc[0]
    return table


def widening(folder: Path) -> pd.DataFrame:
    from fewshift.jobs.contract import draft_contract
    from fewshift.jobs.validation import check_table

    def measured(path: Path) -> dict[str, float]:
        table = read_table(path, roles=ROLES)
        schema = infer_schema(table.frame, ROLES)
        draft = partial(
            draft_contract, path.with_suffix(".json"), "b", table, schema, ROLES, (0, 1)
        )
        calls = {
            "pyarrow.csv.read_csv": partial(csv.read_csv, path),
            "read": partial(read_table, path, roles=ROLES),
            "infer": partial(infer_schema, table.frame, ROLES),
            "encode": partial(schema.encode, table.frame),
            "draft": draft,
            "check": partial(check_table, draft(), table, role="source"),
        }
        return {name: cpu_seconds(call, 2) for name, call in calls.items()}

    times = {}
    for columns in (2_000, 20_000):
        csv.write_csv(pa.table(sample(200, columns)), path := folder / f"wide{columns}.csv")
        times[f"200 x {columns:,}"] = measured(path)
    table = pd.DataFrame(times).T
    table.loc["ratio"] = table.iloc[1] / table.iloc[0]
    return table


def run(folder: Path) -> dict[str, pd.DataFrame]:
    with tempfile.TemporaryDirectory() as scratch:
        paths = [save(Path(scratch, f"{rows}.csv"), rows) for rows in (100_000, 400_000)]
        return {
            "Reading a 400,000 x 50 CSV": reading(paths[1]),
            "Streaming 50 columns": streaming(paths),
            "Encoding": encoding(),
            "Validating": validating(Path(scratch)),
            "Wide tables, CPU seconds": widening(Path(scratch)),
        }
