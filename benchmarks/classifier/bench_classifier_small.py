"""The default model without a target: the small-data and imbalanced protocols."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd
from benchmarks import protocols
from benchmarks.classifier.trials import OURS, by_family
from lightgbm import LGBMClassifier
from sklearn.metrics import get_scorer
from sklearn.svm import SVC

from fewshift import FewShiftClassifier

PROTOCOLS = {"f1": protocols.imbalanced, "accuracy": protocols.small_data}


def trial(split: protocols.Split, metric: str) -> Iterator[dict]:
    """For F1 the peers weight the classes, and LightGBM has 5-row leaves."""
    weights, leaf = ("balanced", 5) if metric == "f1" else (None, 20)
    models = {
        OURS: FewShiftClassifier(metric=metric, pos_label=1),
        "LightGBM": LGBMClassifier(
            class_weight=weights, min_child_samples=leaf, verbose=-1, n_jobs=1
        ),
        "RBF SVM": SVC(class_weight=weights),
    }
    for name, model in models.items():
        score = get_scorer(metric)(
            model.fit(split.X_train, split.y_train), split.X_test, split.y_test
        )
        yield {"metric": metric, "family": split.name, "model": name, "score": 100 * score}


def run(folder: Path, seeds: Iterable[int] = protocols.REPORTING_SEEDS) -> dict[str, pd.DataFrame]:
    rows = pd.DataFrame(
        row
        for metric, splits in PROTOCOLS.items()
        for split in splits(seeds)
        for row in trial(split, metric)
    )
    rows.to_csv(folder / "trials.csv", index=False)
    return {metric: by_family(rows[rows.metric == metric], "score").T for metric in PROTOCOLS}
