"""The default model on the shift protocol. Its peers are in ``shift_peers``."""

from pathlib import Path

import pandas as pd
from benchmarks import protocols
from benchmarks.classifier.trials import by_family, fitted, scores

CONDITIONS = {"no target labels": 0, "5 labels a class": 5}


def run(folder: Path, seed: int = 0) -> dict[str, pd.DataFrame]:
    rows = pd.DataFrame(
        {"model": condition, "family": split.family, "pair": split.name}
        | scores(fitted(split, split.few_labels(labels)), split)
        for condition, labels in CONDITIONS.items()
        for split in protocols.shift(seed)
    )
    rows.to_csv(folder / "pairs.csv", index=False)
    return {"Balanced accuracy": by_family(rows, "balanced_accuracy")}
