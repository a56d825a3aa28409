"""ALC of PrototypeEncoder's code, with and without the map and the pruning."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks import protocols
from benchmarks.protocols import Split
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import normalize, scale

from fewshift import PrototypeEncoder, alc_score

SETS = {
    "SURF amazon": "shift/office-surf/amazon",
    "GoogLeNet amazon": "shift/office-googlenet/amazon",
    "USPS": "shift/digits/usps",
    "gas batch 2": "shift/gas/batch2",
    "spambase": "uci/spambase",
    "splice": "uci/splice",
    "wdbc": "uci/wdbc",
}
SCORED_ROWS = 1200


def halves(seeds: Iterable[int]) -> Iterator[Split]:
    """One half of a set to fit on, and up to 1,200 rows of the other to score."""
    tables = {"digits": load_digits(return_X_y=True)}
    tables |= {name: protocols.load(path) for name, path in SETS.items()}
    for name, (X, y) in tables.items():
        for seed in seeds:
            pool, rows, pool_labels, labels = train_test_split(
                np.asarray(X, float), np.asarray(y), test_size=0.5, stratify=y, random_state=seed
            )
            yield Split(name, seed, pool, pool_labels, rows[:SCORED_ROWS], labels[:SCORED_ROWS])


def representations(split: Split) -> dict[str, NDArray]:
    def fitted(**arguments: str) -> PrototypeEncoder:
        return PrototypeEncoder(random_state=split.seed).set_params(**arguments).fit(split.X_train)

    default, rows = fitted(), split.X_test
    return {
        "raw": rows,
        "standardised": scale(rows),
        "SVD, no map": normalize((rows - default.mean_) @ default.projection_),
        "default": default.transform(rows),
        "root scaling": fitted(scaling="root").transform(rows),
        "paper": fitted(scaling="paper", coding="distance").transform(rows),
    }


def transfer(split: Split) -> dict[str, float]:
    """The first half of the classes are labelled in the pool; the others are to be learned."""
    classes = np.unique(split.y_train)
    known = classes[: len(classes) // 2]
    labels = np.where(np.isin(split.y_train, known), split.y_train, np.array(None))
    new = ~np.isin(split.y_test, known)
    scores, widths = {}, {}
    for name in ("unpruned", "majority", "any"):
        model = PrototypeEncoder(random_state=split.seed)
        if name == "unpruned":
            model.fit(split.X_train)
        else:
            model.set_params(pruning=name).fit(split.X_train, transfer_labels=labels)
        code = model.transform(split.X_test[new])
        scores[f"ALC, {name}"] = alc_score(code, split.y_test[new], random_state=split.seed)
        widths[f"units, {name}"] = code.shape[1]
    return scores | widths


def by_set(rows: list[dict]) -> pd.DataFrame:
    table = pd.DataFrame(rows).groupby("set", sort=False).mean()
    table.loc["mean"] = table.mean()
    return table


def run(folder: Path) -> dict[str, pd.DataFrame]:
    coded, pruned = [], []
    for split in halves(protocols.REPORTING_SEEDS):
        scores = {
            name: alc_score(rows, split.y_test, random_state=split.seed)
            for name, rows in representations(split).items()
        }
        coded.append({"set": split.name} | scores)
        if len(np.unique(split.y_train)) >= 4:
            pruned.append({"set": split.name} | transfer(split))
    coding, pruning = by_set(coded), by_set(pruned)

    figure = Figure(figsize=(11, 8), layout="constrained")
    top, bottom = figure.subplots(2)
    coding.plot.bar(ax=top, rot=15, width=0.8, title="Representations")
    pruning.filter(like="ALC").plot.bar(ax=bottom, rot=0, title="New classes, after pruning")
    for axes in (top, bottom):
        axes.set(xlabel="", ylabel="ALC")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(folder / "map.png", dpi=110)
    return {"ALC by representation": coding, "ALC of new classes by pruning": pruning}
