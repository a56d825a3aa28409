"""F1 of 3-NN under learned metrics: the imbalanced protocol, then ever rarer positives."""

import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks import protocols
from benchmarks.protocols import Split
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.datasets import make_classification
from sklearn.metrics import f1_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier, NeighborhoodComponentsAnalysis
from sklearn.preprocessing import StandardScaler

from fewshift import ImbalancedMetricLearner

Mapping = Callable[[NDArray], NDArray]

# LMNN takes seconds a fit, so it meets only sets of 500 to 1,000 rows.
RARITY_SETS = ("australian", "balance", "german", "pima", "vehicle", "wdbc")
POSITIVE_PERCENTS = (50, 20, 10, 5, 2)
FEW_SEEDS = protocols.REPORTING_SEEDS[:3]

# metric-learn does not run on the scikit-learn that fewshift needs.
PEER_REQUIREMENTS = ("metric-learn==0.7.0", "scikit-learn==1.5.2")
PEER_SCRIPT = """
import sys, warnings
import numpy as np
from metric_learn import LMNN, ITML_Supervised
from threadpoolctl import threadpool_limits

warnings.simplefilter("ignore")
threadpool_limits(1)
tasks, maps = np.load(sys.argv[1]), {}
for i in range(len(tasks.files) // 2):
    peers = {"LMNN": LMNN(n_neighbors=3, random_state=i), "ITML": ITML_Supervised(random_state=i)}
    for name, peer in peers.items():
        maps[f"{name}{i}"] = peer.fit(tasks[f"X{i}"], tasks[f"y{i}"]).components_
np.savez(sys.argv[2], **maps)
"""


def gmml(X: NDArray, y: NDArray, prior: float = 0.1) -> NDArray:
    """L of the geometric mean metric M = S⁻¹ ♯ D (Zadeh, Hosseini and Sra 2016).

    S and D are the mean scatter of all similar and all dissimilar pairs, plus ``prior`` · I.
    """

    def scatter(rows: NDArray) -> NDArray:
        centred = rows - rows.mean(axis=0)
        return 2 * len(rows) * centred.T @ centred

    def power(matrix: NDArray, exponent: float) -> NDArray:
        values, vectors = np.linalg.eigh(matrix)
        return vectors * values**exponent @ vectors.T

    groups = [X[y == label] for label in np.unique(y)]
    within, similar = sum(map(scatter, groups)), sum(len(group) ** 2 for group in groups)
    ridge = prior * np.eye(X.shape[1])
    S, D = within / similar + ridge, (scatter(X) - within) / (len(X) ** 2 - similar) + ridge
    root, inverse_root = power(S, 0.5), power(S, -0.5)
    return power(inverse_root @ power(root @ D @ root, 0.5) @ inverse_root, 0.5)


def linear(L: NDArray) -> Mapping:
    return lambda X: X @ L.T


def metrics(split: Split) -> dict[str, Mapping]:
    X, y = split.X_train, split.y_train

    def iml(**arguments: object) -> Mapping:
        model = ImbalancedMetricLearner(random_state=split.seed).set_params(**arguments)
        return model.fit(X, y).transform

    return {
        "Euclidean": linear(np.eye(X.shape[1])),
        "GMML": linear(gmml(X, y)),
        "NCA": NeighborhoodComponentsAnalysis(random_state=split.seed).fit(X, y).transform,
        "ML1": iml(pairs="random", class_weight=None),
        "ML2": iml(class_weight=None),
        "IML, k=3": iml(n_neighbors=3, margin=100, max_iter=40),
        "IML": iml(),
        "IML, Fourier": iml(n_fourier_features=256),
    }


def f1(split: Split, mapping: Mapping) -> float:
    vote = KNeighborsClassifier(3).fit(mapping(split.X_train), split.y_train)
    return 100 * f1_score(split.y_test, vote.predict(mapping(split.X_test)))


def thinned(percent: int, seeds: Iterable[int]) -> Iterator[Split]:
    """Each set cut down to this share of positives, then halved into training and test rows."""
    odds = percent / (100 - percent)
    for name in RARITY_SETS:
        frame, labels = protocols.load(f"uci/{name}")
        X, y = frame.to_numpy(np.float64), labels.to_numpy()
        for seed in seeds:
            rng = np.random.default_rng(seed)
            positive, negative = (rng.permutation(np.flatnonzero(y == c)) for c in (1, 0))
            kept = np.concatenate(
                [positive[: round(len(negative) * odds)], negative[: round(len(positive) / odds)]]
            )
            X_train, X_test, y_train, y_test = train_test_split(
                X[kept], y[kept], test_size=0.5, stratify=y[kept], random_state=seed
            )
            scale = StandardScaler().fit(X_train).transform
            yield Split(name, seed, scale(X_train), y_train, scale(X_test), y_test)


def peer_metrics(splits: list[Split], environment: Path) -> list[dict[str, Mapping]]:
    """LMNN and ITML of each split, fitted by metric-learn in an environment of its own."""
    python = environment / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    if not environment.is_dir():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    subprocess.run([python, "-m", "pip", "install", "-qq", *PEER_REQUIREMENTS], check=True)
    tasks, answers = environment / "tasks.npz", environment / "answers.npz"
    arrays = {f"X{i}": split.X_train for i, split in enumerate(splits)}
    arrays |= {f"y{i}": split.y_train for i, split in enumerate(splits)}
    np.savez(tasks, allow_pickle=False, **arrays)
    subprocess.run([python, "-I", "-c", PEER_SCRIPT, tasks, answers], check=True)
    with np.load(answers) as maps:
        return [
            {name: linear(maps[f"{name}{i}"]) for name in ("LMNN", "ITML")}
            for i in range(len(splits))
        ]


def protocol_table(seeds: Iterable[int]) -> pd.DataFrame:
    rows = [
        {"set": split.name} | {name: f1(split, m) for name, m in metrics(split).items()}
        for split in protocols.imbalanced(seeds)
    ]
    table = pd.DataFrame(rows).groupby("set").mean()
    table.loc["mean"] = table.mean()
    return table


def rarity_table(seeds: Iterable[int], environment: Path) -> pd.DataFrame:
    cases = [(p, split) for p in POSITIVE_PERCENTS for split in thinned(p, list(seeds))]
    peers = peer_metrics([split for _, split in cases], environment)
    rows = [
        {"positives": f"{percent}%"}
        | {name: f1(split, m) for name, m in (peer | metrics(split)).items()}
        for (percent, split), peer in zip(cases, peers, strict=True)
    ]
    return pd.DataFrame(rows).groupby("positives", sort=False).mean().T


def batch_table(seeds: Iterable[int]) -> pd.DataFrame:
    """What mini-batches cost in F1, on 40,000 synthetic rows with 5% positives."""
    rows = []
    for seed in seeds:
        X, y = make_classification(
            50_000, 50, n_informative=8, n_clusters_per_class=3, weights=[0.95], random_state=seed
        )
        X = StandardScaler().fit(X[:40_000]).transform(X)
        split = Split("synthetic", seed, X[:40_000], y[:40_000], X[40_000:], y[40_000:])
        row = {"Euclidean": f1(split, linear(np.eye(50)))}
        for name, size in {"IML, mini-batches": "auto", "IML, all rows": None}.items():
            model = ImbalancedMetricLearner(random_state=seed).set_params(batch_size=size)
            row[name] = f1(split, model.fit(split.X_train, split.y_train).transform)
        rows.append(row)
    return pd.DataFrame(rows).mean().to_frame("F1")


def plot(protocol: pd.DataFrame, rarity: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(12, 5.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    gains = protocol[["IML", "NCA"]].sub(protocol["Euclidean"], axis=0).drop("mean")
    gains.sort_values("IML").plot.barh(ax=left, width=0.8, title="Imbalanced protocol")
    left.set(xlabel="F1 above Euclidean 3-NN", ylabel="")
    for name, scores in rarity.drop("IML, k=3").iterrows():
        ours = str(name).startswith("IML")
        right.plot(scores, "o-" if ours else ".--", linewidth=2.5 if ours else 1, label=name)
    right.set(xlabel="share of positives", ylabel="F1 of 3-NN", title="Six sets, thinned")
    right.legend()
    figure.savefig(path, dpi=110)


def run(folder: Path) -> dict[str, pd.DataFrame]:
    # Beside the folder rather than in it, since all of the folder is logged to MLflow.
    rarity = rarity_table(FEW_SEEDS, folder.parent / "metric-learn-environment")
    protocol = protocol_table(protocols.REPORTING_SEEDS)
    plot(protocol, rarity, folder / "metric_learning.png")
    return {
        "F1 on the imbalanced protocol": protocol,
        "F1 as positives get rarer": rarity,
        "F1 on a large table": batch_table(FEW_SEEDS),
    }
