"""Time and memory of the default model on 100,000 short texts, beside the simple model."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks.measure import peak_gigabytes
from benchmarks.protocols import ShiftSplit
from benchmarks.text import bench_text, corpora
from threadpoolctl import threadpool_limits

SOURCE_ROWS, TARGET_ROWS, VOCABULARY = 100_000, 20_000, 50_000


def simulated(rows: int, seed: int) -> tuple[pd.DataFrame, pd.Series]:
    """Texts of 5 to 20 made-up words that follow Zipf's law. Their polarities give the label."""
    language, random = np.random.default_rng(0), np.random.default_rng(seed)
    letters = language.choice(list("etaoinshrdlucmfw"), (VOCABULARY, 9))
    words = np.array(["".join(word[: 3 + n % 7]) for n, word in enumerate(letters)])
    polarity = language.normal(size=VOCABULARY)
    chances = random.lognormal(0, 0.5, VOCABULARY) / np.arange(10, VOCABULARY + 10)
    drawn = random.choice(VOCABULARY, (rows, 20), p=chances / chances.sum())
    used = np.arange(20) < random.integers(5, 21, (rows, 1))
    texts = [" ".join(row[mask]) for row, mask in zip(words[drawn], used, strict=True)]
    labels = (polarity[drawn] * used).sum(axis=1) + random.logistic(size=rows) > 0
    return pd.DataFrame({"text": texts}), pd.Series(labels.astype(int))


def fit(name: str) -> tuple[float, float]:
    X, y = simulated(TARGET_ROWS + 2000, 2)
    parts = X[:TARGET_ROWS], y[:TARGET_ROWS], X[TARGET_ROWS:], y[TARGET_ROWS:]
    split = ShiftSplit("simulated", "", 0, *simulated(SOURCE_ROWS, 1), *parts)
    with threadpool_limits(1):
        start = time.process_time()
        model = bench_text.MODELS[name][0](split, None)
        return time.process_time() - start, 100 * bench_text.score(model, split)


def run(folder: Path) -> dict[str, pd.DataFrame]:
    rows = {}
    for name in ("fewshift", corpora.PEER):
        (seconds, score), gigabytes = peak_gigabytes(fit, name)
        rows[name] = {"CPU seconds": seconds, "GB": gigabytes, "ROC AUC": score}
    return {"100,000 source and 20,000 target texts": pd.DataFrame(rows).T}
