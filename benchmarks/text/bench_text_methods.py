"""What each way of adapting adds on the reviews' words, also where the target's class is rare."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks.protocols import ShiftSplit
from benchmarks.text import corpora
from numpy.typing import NDArray
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from fewshift import PrototypeEncoder, TransportFeatureSelector
from fewshift.model.steps import follow
from fewshift.training.dataset import RawTable, encode_dataset
from fewshift.training.fitting import first_view
from fewshift.training.plan import Settings, outline
from fewshift.training.recipes import RECIPES

RATES = (0.5, 0.25, 0.05)


def published(split: ShiftSplit) -> Iterator[tuple[str, NDArray]]:
    """Yield the test rows' probabilities under each published method, before logistic regression."""
    weighting = TfidfTransformer(sublinear_tf=True)
    both = weighting.fit_transform(sparse.vstack([split.X_source, split.X_target]))
    source, target, test = map(weighting.transform, (split.X_source, split.X_target, split.X_test))
    kept = TransportFeatureSelector(0.5).fit(source, X_target=target)
    axes, codes = TruncatedSVD(100, random_state=0).fit(both), PrototypeEncoder(random_state=0)
    codes.fit(both)
    features = {
        "TF-IDF": lambda rows: rows,
        "the transport ranking's better half": kept.transform,
        "sparse SVD": axes.transform,
        "SVD and weighted map": codes.transform,
        "TF-IDF beside the map": lambda rows: sparse.hstack([rows, codes.transform(rows)]),
    }
    for name, encode in features.items():
        model = LogisticRegression(C=10, max_iter=300).fit(encode(source), split.y_source)
        yield name, model.predict_proba(encode(test))[:, 1]


def own(split: ShiftSplit, rate: float) -> Iterator[tuple[str, NDArray]]:
    """Yield them under both recipes, when the target's class 1 is thinned to this rate."""
    no, yes = (np.flatnonzero(split.y_target == label) for label in (0, 1))
    target = split.X_target[np.r_[no, yes[: round(len(no) * rate / (1 - rate))]]]
    dataset = encode_dataset(RawTable(split.X_source, split.y_source), RawTable(target))
    view = first_view(outline(dataset, None, Settings()), ())[0]
    for name in ("words", "self-trained-words"):
        yield name, follow(RECIPES[name].fit(view).path, split.X_test.astype(np.float32))[:, 1]


def run(folder: Path) -> dict[str, pd.DataFrame]:
    rows = []
    with threadpool_limits(1):
        for split in corpora.reviews():
            for rate, trials in [(0.5, published(split)), *((r, own(split, r)) for r in RATES)]:
                for name, chances in trials:
                    right = np.mean((chances > 0.5) == split.y_test)
                    rows.append(
                        (split.name, rate, name, right, roc_auc_score(split.y_test, chances))
                    )
    table = pd.DataFrame(rows, columns=["pair", "rate", "method", "accuracy", "roc_auc"])
    areas = table.pivot_table("roc_auc", ["rate", "pair"], "method")
    gains = (areas["self-trained-words"] - areas["words"]).groupby("rate")
    means = table.groupby(["rate", "method"], sort=False)[["accuracy", "roc_auc"]].mean()
    return {
        "Means over 12 pairs": 100 * means,
        "Self-training's gain in ROC AUC": 100 * gains.agg(["mean", "min"]),
    }
