"""What explanations cost beside predictions, and how near they are to well-sampled Shapley values."""

import pickle
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from benchmarks import protocols
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import logit

from fewshift import FewShiftClassifier
from fewshift.model.model import Model

ROWS = 200
COMPARED_ROWS = 20
WALKS = 100


def tables() -> Iterator[tuple[str, Any, Any, Any, Any]]:
    """A name, the source and its labels, the target, and rows to explain."""
    for protocol, families in (
        (protocols.tables, ("bank_marketing", "online_shoppers", "diabetes_readmission")),
        (protocols.shift, ("gas", "office-surf")),
    ):
        for family in families:
            split = next(protocol(0, [family]))
            yield family, split.X_source, split.y_source, split.X_target, split.X_test[:ROWS]
    random = np.random.default_rng(0)
    words = sparse.random(1000 + ROWS, 5000, 0.01, "csr", rng=random)
    labels = words[:1000] @ random.normal(size=5000) > 0
    yield "simulated sparse", words[:1000], labels, None, words[1000:]


def cpu_seconds(call: Callable[[Any], object], rows: Any, repeats: int = 1) -> float:
    start = time.process_time()
    for _ in range(repeats):
        call(rows)
    return (time.process_time() - start) / repeats


def sampled_shapley(model: Model, row: NDArray, code: int, real_rows: NDArray) -> NDArray:
    """Walk to a row in many random orders and their opposites, each pair from a real row."""
    random, width = np.random.default_rng(0), len(row)
    starts = real_rows[random.choice(len(real_rows), WALKS // 2)]
    orders = random.random(starts.shape).argsort(axis=1)
    starts, orders = np.vstack([starts, starts]), np.vstack([orders, width - 1 - orders])
    mixed = np.where(orders[:, None] < np.arange(width + 1)[:, None], row, starts[:, None])
    said = model.predict_encoded(mixed.reshape(-1, width)).probabilities[:, code]
    steps = np.diff(logit(said.clip(1e-15, 1 - 1e-15)).reshape(WALKS, -1), axis=1)
    return np.take_along_axis(steps, orders, axis=1).mean(axis=0)


def agreement(model: Model, target: Any, rows: Any) -> dict[str, float]:
    count = min(COMPARED_ROWS, 1000 // rows.shape[1] + 1)
    real_rows, values = (model.schema.encode(table).values for table in (target, rows[:count]))
    ours = model.explain_encoded(values)
    pairs = zip(values, ours.codes, strict=True)
    theirs = np.array([sampled_shapley(model, row, code, real_rows) for row, code in pairs])
    strongest = np.argsort(-np.abs(ours.effects))[:, :3]
    return {
        "correlation": np.corrcoef(ours.effects.ravel(), theirs.ravel())[0, 1],
        "their first among our three": np.mean(
            (strongest == np.abs(theirs).argmax(axis=1)[:, None]).any(axis=1)
        ),
    }


def run(folder: Path) -> dict[str, pd.DataFrame]:
    found = {}
    for name, source, labels, target, rows in tables():
        # Loaded afresh, so that the first call has all its preparation to do.
        classifier = pickle.loads(pickle.dumps(FewShiftClassifier().fit(source, labels, target)))
        classifier.predict_proba(rows)
        one, many = (cpu_seconds(classifier.predict_proba, some, 10) for some in (rows[:1], rows))
        first = cpu_seconds(classifier.explain, rows)
        found[name] = {
            "columns": rows.shape[1],
            "rows": rows.shape[0],
            "predict, ms": 1000 * many,
            "first call": first / many,
            "later call": cpu_seconds(classifier.explain, rows) / many,
            "one row": cpu_seconds(classifier.explain, rows[:1], 5) / one,
            **({} if sparse.issparse(rows) else agreement(classifier._model, target, rows)),
        }
    return {"CPU time of explain, in predictions of the same rows": pd.DataFrame(found).T}
