"""The public data sets and the splits that every accuracy figure uses."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

DATA = Path(os.environ.get("FEWSHIFT_BENCHMARK_DATA", Path(__file__).parents[2] / "shared/data"))

REPORTING_SEEDS = range(5)

SMALL_SETS = (
    "australian", "balance", "bupa", "german", "heart", "ionosphere", "newthyroid", "occupancy",
    "pima", "sonar", "spambase", "splice", "vehicle", "wdbc", "wine",
)  # fmt: skip

SHIFT_PAIRS = {
    "office-surf": list(permutations(["amazon", "caltech", "dslr", "webcam"], 2)),
    "office-googlenet": list(permutations(["amazon", "dslr", "webcam"], 2)),
    "digits": list(permutations(["mnist", "usps"], 2)),
    "gas": [(f"batch{a}", f"batch{b}") for a, b in ("12", "13", "14", "15", "23", "34", "45")],
    "heart": [
        pair
        for pair in permutations(["cleveland", "hungarian", "switzerland"], 2)
        if pair[0] != "switzerland"
    ],
}


@dataclass(frozen=True)
class Split:
    name: str
    seed: int
    X_train: NDArray
    y_train: NDArray
    X_test: NDArray
    y_test: NDArray


@dataclass(frozen=True)
class ShiftSplit:
    """``y_target`` holds every label of the seen half; ``few_labels`` is what a model may get."""

    family: str
    name: str
    seed: int
    X_source: pd.DataFrame
    y_source: pd.Series
    X_target: pd.DataFrame
    y_target: pd.Series
    X_test: pd.DataFrame
    y_test: pd.Series

    def few_labels(self, per_class: int = 5) -> pd.Series:
        """The first rows of each source class keep their label; the others are missing."""
        first = self.y_target.groupby(self.y_target).cumcount() < per_class
        return self.y_target.astype(object).where(first & self.y_target.isin(self.y_source))

    def first_labels(self, count: int = 100) -> pd.Series:
        """The first rows keep their label; the others are missing."""
        return self.y_target.astype(object).where(np.arange(len(self.y_target)) < count)


def load(name: str) -> tuple[pd.DataFrame, pd.Series]:
    """Features and labels of a set such as ``uci/wine`` or ``shift/gas/batch1``."""
    path = DATA / f"{name}.parquet"
    if not path.is_file():
        raise SystemExit(f"{path} is missing. Point FEWSHIFT_BENCHMARK_DATA at the data sets.")
    frame = pd.read_parquet(path)
    return frame.drop(columns="label"), frame["label"]


def small_data(seeds: Iterable[int] = REPORTING_SEEDS) -> Iterator[Split]:
    """15 sets, 30% held out, scored by accuracy."""
    return _splits(SMALL_SETS, list(seeds), test_size=0.3)


def imbalanced(seeds: Iterable[int] = REPORTING_SEEDS) -> Iterator[Split]:
    """22 sets, 70% held out, scored by the F1 of class 1."""
    names = sorted({path.stem for path in DATA.glob("uci/*.parquet")} - {"occupancy"})
    return _splits(names, list(seeds), test_size=0.7)


def shift(first_seed: int = 0, families: Iterable[str] = SHIFT_PAIRS) -> Iterator[ShiftSplit]:
    """31 pairs, scored by balanced accuracy on the unseen half of the target."""
    for family in families:
        for source, target in SHIFT_PAIRS[family]:
            X_source, y_source = load(f"shift/{family}/{source}")
            X, y = load(f"shift/{family}/{target}")
            for seed in range(first_seed, first_seed + (5 if family == "heart" else 1)):
                X_seen, X_test, y_seen, y_test = train_test_split(
                    X, y, test_size=0.5, stratify=y, random_state=seed
                )
                yield ShiftSplit(
                    family, f"{source}>{target}", seed,
                    X_source, y_source, X_seen, y_seen, X_test, y_test,
                )  # fmt: skip


def table_families(folder: str = "tables") -> dict[str, dict]:
    """Each family's pairs, periods, positive class and credit, in ``tables`` or ``more-tables``."""
    return json.loads((DATA / folder / "families.json").read_text(encoding="utf-8"))


def table_domain(family: str, name: str, folder: str = "tables") -> tuple[pd.DataFrame, pd.Series]:
    """One period or site, cut to 4,000 rows or to the family's own number. Dates are no features."""
    X, y = load(f"{folder}/{family}/{name}")
    most = table_families(folder)[family].get("rows", 4000)
    rows = X.sample(most, random_state=0).sort_index().index if len(X) > most else X.index
    dates = X.columns.intersection(["date", "label_date"] if folder != "tables" else [])
    return X.loc[rows].drop(columns=dates), y.loc[rows]


def tables(
    seed: int = 0, families: Iterable[str] | None = None, folder: str = "tables"
) -> Iterator[ShiftSplit]:
    """Two pairs of each family of mixed tables, scored on the unseen half of the target."""
    known = table_families(folder)
    for family in families or known:
        for source, target in known[family]["pairs"]:
            X, y = table_domain(family, target, folder)
            divisible = y.duplicated(keep=False)  # a class of one row cannot be stratified
            X_seen, X_test, y_seen, y_test = train_test_split(
                X[divisible], y[divisible], test_size=0.5, stratify=y[divisible], random_state=seed
            )
            yield ShiftSplit(
                family, f"{source}>{target}", seed,
                *table_domain(family, source, folder), X_seen, y_seen, X_test, y_test,
            )  # fmt: skip


def more_tables(seed: int = 0, *, text: bool = False) -> Iterator[ShiftSplit]:
    """The five further families without text, or the two with it.

    Rows of a class that the model has not seen are not to be scored.
    """
    known = table_families("more-tables")
    families = [name for name, facts in known.items() if bool(facts["text"]) == text]
    return tables(seed, families, "more-tables")


def _splits(names: Iterable[str], seeds: list[int], test_size: float) -> Iterator[Split]:
    for name in names:
        X, y = load(f"uci/{name}")
        for seed in seeds:
            X_train, X_test, y_train, y_test = train_test_split(
                X.to_numpy(np.float64), y.to_numpy(), test_size=test_size, stratify=y,
                random_state=seed,
            )  # fmt: skip
            scaler = StandardScaler().fit(X_train)
            yield Split(
                name, seed, scaler.transform(X_train), y_train, scaler.transform(X_test), y_test
            )
