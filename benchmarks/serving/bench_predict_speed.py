"""`fewshift predict` in CPU time, beside pandas and LightGBM, for each default blend."""

import resource
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from benchmarks.commands import FEWSHIFT, fewshift
from lightgbm import LGBMClassifier
from pyarrow import csv

PEER = """
import sys, lightgbm, pandas
chances = lightgbm.Booster(model_file="peer.txt").predict(pandas.read_csv(sys.argv[1]))
pandas.DataFrame({"prediction": chances > 0.5, "probability": chances}).to_csv("peer.csv", index=False)
"""


def table(rows: int, seed: int, *, apart: bool, moved: bool = False) -> pd.DataFrame:
    """Classes in clusters that lie apart, or overlapping ones with a curved boundary."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, 30))
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3:8].sum(axis=1) / 2 > rng.normal(size=rows)
    X += apart * 1.2 * np.outer(y, np.arange(30) % 2)
    X[:, 2:12] = X[:, 2:12] * (1 + moved) + 2 * moved
    return pd.DataFrame(X.round(4)).add_prefix("x").assign(label=y.astype(int))


def cpu_seconds(command: list[str], folder: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compared(here: Path, model: str, file: str) -> dict[str, float]:
    ours = cpu_seconds([FEWSHIFT, "predict", model, file, "--out", "ours.csv"], here)
    theirs = cpu_seconds([sys.executable, "-c", PEER, file], here)
    return {"fewshift": ours, "pandas and LightGBM": theirs, "ratio": ours / theirs}


def trial(here: Path, *, apart: bool, labels: int) -> dict[str, dict]:
    source, target = table(5000, 0, apart=apart), table(2000, 1, apart=apart, moved=True)
    source.to_csv(here / "source.csv", index=False)
    target.assign(label=target["label"].where(target.index < labels)).to_csv(
        here / "target.csv", index=False
    )
    name = f"m{apart:d}{labels}"
    flags = "--source", "source.csv", "--target", "target.csv", "--label", "label", "--name", name
    recipes = fewshift(here, "train", *flags)["recipes"]
    blend = ", ".join(recipe["name"] for recipe in recipes if recipe["weight"])
    peer = LGBMClassifier(verbose=-1, n_jobs=1).fit(source.drop(columns="label"), source["label"])
    peer.booster_.save_model(here / "peer.txt")
    found = {}
    for rows in (1000, 500_000):
        later = table(rows, 2, apart=apart, moved=True).drop(columns="label")
        csv.write_csv(pa.Table.from_pandas(later), here / "later.csv")
        case = f"{rows:,} rows, classes {'apart' if apart else 'overlap'}, {labels} labels"
        found[case] = compared(here, f"{name}/1", "later.csv") | {"blend": blend}
    return found


def run(folder: Path) -> dict[str, pd.DataFrame]:
    found = {}
    with tempfile.TemporaryDirectory() as scratch:
        for apart, labels in product((False, True), (0, 100)):
            found |= trial(Path(scratch), apart=apart, labels=labels)
    return {"CPU seconds to score 30 features": pd.DataFrame.from_dict(found, orient="index")}
