"""With a target against without: what unlabelled rows of the target do to the default model."""

from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks import protocols
from benchmarks.classifier.trials import fitted, scores
from benchmarks.protocols import ShiftSplit
from scipy.special import expit
from sklearn.datasets import load_breast_cancer

FOLDERS = ("tables", "more-tables", "harmed-tables")


def patients(rows: int, seed: int, age: float = 45, spread: float = 8) -> pd.DataFrame:
    """Risk rises with age up to 60, and with weight. ``visit`` counts on from table to table."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.normal(age, spread, rows), "weight": rng.normal(75, 12, rows)})
    X["spend"], X["visit"] = rng.lognormal(4, 1, rows), 0.37 * (rows * seed + np.arange(rows))
    risk = (X.age.clip(upper=60) - 45) / 6 + (X.weight - 75) / 15 + np.log(X.spend) / 2 - 4
    return X.assign(label=rng.random(rows) < expit(risk))


def made_up() -> Iterator[ShiftSplit]:
    """Real changes, which must be left alone, and faults, which must be undone."""

    def split(family: str, name: str, source: pd.DataFrame, target: pd.DataFrame) -> ShiftSplit:
        tables = source, target[::2], target[1::2]
        parts = chain.from_iterable((t.drop(columns="label"), t["label"]) for t in tables)
        return ShiftSplit(family, name, 0, *parts)

    source, later = patients(3000, 0), patients(4000, 1)
    for age, spread in ((55, 8), (75, 8), (68, 12), (58, 1)):
        yield split("real", f"age {age} ± {spread}", source, patients(4000, 1, age, spread))
    faults: dict[str, dict[str, Callable]] = {
        "cents": {"spend": lambda X: X.spend * 100},
        "pounds": {"weight": lambda X: X.weight * 2.2046},
        "year of birth": {"age": lambda X: X.age + 1900},
        "dead sensor": {"weight": lambda X: 0.0},
    }
    for name, fault in faults.items():
        yield split("fault", name, source, later.assign(**fault))
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    cells, worst = X.assign(label=y).sample(frac=1, random_state=0), X.columns[20:24]
    source, later = cells[:270], cells[270:]
    yield split("fault", "offsets", source, later.assign(**(later[worst] + 3 * X[worst].std())))
    yield split("real", "larger cells", source, later[later["mean radius"] > 13])


def compared(split: ShiftSplit) -> dict[str, str | float]:
    alone, adapted = (scores(fitted(split, target=side), split) for side in (False, True))
    return {
        "family": split.family,
        "pair": split.name,
        "AUC without": alone["roc_auc"],
        "AUC with": adapted["roc_auc"],
        "AUC change": adapted["roc_auc"] - alone["roc_auc"],
        "log loss change, %": 100 * (adapted["log_loss"] / alone["log_loss"] - 1),
    }


def run(folder: Path) -> dict[str, pd.DataFrame]:
    found = (pd.DataFrame(map(compared, protocols.tables(folder=name))) for name in FOLDERS)
    pairs = pd.concat(found, keys=FOLDERS).droplevel(1)
    pairs.to_csv(folder / "pairs.csv")
    changes = pairs.iloc[:, -2:].groupby(level=0, sort=False).agg(["min", "median", "mean", "max"])
    return {
        "With a target against without": changes.set_axis(changes.columns.map(", ".join), axis=1),
        "Real pairs": pairs.set_index(pairs.family + " " + pairs.pair).iloc[:, 2:],
        "Made-up changes": pd.DataFrame(map(compared, made_up())).set_index("pair"),
    }
