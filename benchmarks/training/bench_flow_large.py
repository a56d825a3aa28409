"""One whole flow on a million source rows and a million target rows, beside plain LightGBM."""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from benchmarks.commands import measured
from benchmarks.flow.bench_flow_speed import tables
from benchmarks.measure import peak_gigabytes
from lightgbm import LGBMClassifier


def plain_lightgbm(path: Path) -> float:
    start, source = time.perf_counter(), pd.read_parquet(path)
    model = LGBMClassifier(class_weight="balanced", verbose=-1)
    model.fit(source.drop(columns="label"), source["label"])
    return time.perf_counter() - start


def with_cpu(call: Callable[..., tuple[float, float]], *arguments: object) -> tuple[float, ...]:
    """Add the CPU seconds of the processes that a call starts to its figures."""
    before = sum(os.times()[2:4])
    return *call(*arguments), sum(os.times()[2:4]) - before


def run(folder: Path) -> dict[str, pd.DataFrame]:
    with tempfile.TemporaryDirectory() as scratch:
        here = Path(scratch)
        for table, name in zip(tables(1_000_000, 50), ("source", "target"), strict=True):
            table.to_parquet(here / f"{name}.parquet", index=False)
        flags = ["--source", "source.parquet", "--target", "target.parquet", "--label", "label"]
        figures = {
            "fewshift train": with_cpu(measured, here, "train", *flags, "--name", "large"),
            "one LightGBM fit": with_cpu(peak_gigabytes, plain_lightgbm, here / "source.parquet"),
        }
    return {"1,000,000 x 50": pd.DataFrame(figures, ["seconds", "peak GB", "CPU seconds"]).T}
