"""LightGBM, and skada's CORAL before logistic regression, on the shift protocol."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks import protocols
from benchmarks.classifier.trials import by_family
from benchmarks.protocols import ShiftSplit
from lightgbm import LGBMClassifier
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fewshift.threads import one_blas_thread


def balanced_accuracy(truth: pd.Series, called: NDArray) -> float:
    return 100 * float((truth == called).groupby(truth).mean().mean())


def skada_coral(split: ShiftSplit, labels: pd.Series) -> NDArray:
    """CORAL, then logistic regression on the source and any labelled target rows."""
    # skada changes scikit-learn's configuration when it is imported.
    with config_context(), warnings.catch_warnings(), one_blas_thread():
        warnings.simplefilter("ignore")
        from skada import CORALAdapter

        scale = make_pipeline(SimpleImputer(), StandardScaler()).fit(split.X_source)
        source, target = scale.transform(split.X_source), scale.transform(split.X_target)
        domain = np.r_[np.ones(len(source), int), -np.ones(len(target), int)]
        adapter = CORALAdapter()
        rows = adapter.fit_transform(np.vstack([source, target]), sample_domain=domain)
        known = np.r_[np.ones(len(source), bool), labels.notna()]
        truth = pd.concat([split.y_source, split.y_target]).to_numpy()
        model = LogisticRegression(class_weight="balanced").fit(rows[known], truth[known])
        test = scale.transform(split.X_test)
        mapped = adapter.transform(test, sample_domain=-np.ones(len(test), int), allow_source=True)
        return model.predict(mapped)


def lightgbm(split: ShiftSplit, labels: pd.Series) -> NDArray:
    rows = pd.concat([split.X_source, split.X_target[labels.notna()]]).to_numpy()
    truth = pd.concat([split.y_source, split.y_target[labels.notna()]])
    model = LGBMClassifier(class_weight="balanced", n_jobs=1, verbose=-1).fit(rows, truth)
    return model.predict(split.X_test.to_numpy())


def trials(per_class: int) -> Iterator[tuple[str, str, float]]:
    for split in protocols.shift():
        for name, peer in (("LightGBM", lightgbm), ("skada CORAL", skada_coral)):
            yield (
                split.family,
                name,
                balanced_accuracy(split.y_test, peer(split, split.few_labels(per_class))),
            )


def run(folder: Path) -> dict[str, pd.DataFrame]:
    return {
        f"Balanced accuracy, {count} labels a class": by_family(
            pd.DataFrame(trials(count), columns=["family", "model", "score"]), "score"
        )
        for count in (0, 5)
    }
