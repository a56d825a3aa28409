"""The default model without a target: the small-data and imbalanced protocols."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks import protocols
from benchmarks.classifier.cached_fits import Task, without_targets
from benchmarks.classifier.trials import by_family, record, variants
from lightgbm import LGBMClassifier
from sklearn.svm import SVC

from fewshift.evaluation.answers import Predictions


def trial(task: Task) -> Iterator[dict]:
    """For F1 the peers weight the classes, and LightGBM has 5-row leaves."""
    rare = task.settings.metric == "f1"
    weights = "balanced" if rare else None
    peers = {
        "LightGBM": LGBMClassifier(
            class_weight=weights, min_child_samples=5 if rare else 20, verbose=-1, n_jobs=1
        ),
        "RBF SVM": SVC(class_weight=weights),
    }
    for name, peer in peers.items():
        codes = peer.fit(task.source.drop(columns="label"), task.source["label"]).predict(
            task.X_test
        )
        yield record(task, name, Predictions(codes, np.eye(2)[codes]))
    yield from (record(task, *variant) for variant in variants(task))


def run(folder: Path, seeds: Iterable[int] = protocols.REPORTING_SEEDS) -> dict[str, pd.DataFrame]:
    tasks = without_targets(folder.parent / "cache", list(seeds))
    rows = pd.DataFrame({"protocol": task.protocol, **row} for task in tasks for row in trial(task))
    rows.to_csv(folder / "trials.csv", index=False)
    return {
        f"{protocol}: {figure}": by_family(rows[rows.protocol == protocol], figure).T
        for protocol, figure in (("imbalanced", "f1"), ("small data", "accuracy"))
    }
