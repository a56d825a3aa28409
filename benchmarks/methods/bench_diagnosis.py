"""How often the shift diagnosis finds and names damage, and how often it cries wolf."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks.protocols import load, shift, table_domain, table_families, tables
from numpy.typing import NDArray
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression

from fewshift.drift.diagnosis import ShiftDiagnosis, diagnose_shift
from fewshift.drift.profile import Profile
from fewshift.tables.inference import for_target, infer_schema
from fewshift.tables.names import Roles
from fewshift.tables.numbers import Number
from fewshift.tables.schema import Schema

Damage = Callable[[NDArray, np.random.Generator], NDArray]

DAMAGE: dict[str, tuple[str, Damage]] = {
    "offset by 3 deviations": ("moved", lambda x, rng: x + 3 * np.nanstd(x)),
    "unit changed (x10)": ("moved", lambda x, rng: x * 10),
    "shuffled between rows": ("broken", lambda x, rng: rng.permutation(x)),
    "mirrored about the mean": ("broken", lambda x, rng: 2 * np.nanmean(x) - x),
    "stuck at the mean": ("broken", lambda x, rng: np.full_like(x, np.nanmean(x))),
}
CATEGORY_DAMAGE: dict[str, Callable[[pd.Series, np.random.Generator], object]] = {
    "shuffled between rows": lambda cells, rng: rng.permutation(cells.to_numpy()),
    "stuck at its commonest level": lambda cells, rng: cells.mode()[0],
    "every level respelled": lambda cells, rng: cells.astype("string") + " (new)",
}
TABLES = (
    "breast cancer", "uci/wine", "uci/german", "uci/spambase", "uci/vehicle", "uci/sonar",
    "shift/heart/hungarian", "shift/gas/batch1", "shift/digits/usps", "shift/office-surf/webcam",
)  # fmt: skip
SHUFFLED_TABLES = (
    "breast cancer", "uci/wine", "uci/vehicle", "uci/sonar", "uci/spambase", "shift/gas/batch1",
)  # fmt: skip


def table(name: str) -> tuple[NDArray, NDArray]:
    if name == "breast cancer":
        return load_breast_cancer(return_X_y=True)
    X, y = load(name)
    return X.to_numpy(float), np.unique(y, return_inverse=True)[1]


def diagnosed(source: NDArray, labels: NDArray | None, target: NDArray) -> ShiftDiagnosis:
    names = [str(column) for column in range(source.shape[1])]
    return diagnose_shift(source, target, names, source_labels=labels)


def halves(n_rows: int, rng: np.random.Generator) -> list[NDArray]:
    return np.array_split(rng.permutation(n_rows)[:1200], 2)


def damage_trials(name: str, seeds: Iterable[int]) -> pd.DataFrame:
    """Three features of one half are damaged."""
    X, y = table(name)
    rows = []
    for seed in seeds:
        for kind, (state, damage) in DAMAGE.items():
            rng = np.random.default_rng(seed)
            old, new = halves(len(X), rng)
            target, hit = X[new], np.zeros(X.shape[1], bool)
            hit[rng.choice(X.shape[1], 3, replace=False)] = True
            for column in np.flatnonzero(hit):
                target[:, column] = damage(target[:, column], rng)
            found = diagnosed(X[old], y[old], target)
            flagged = ~found.mask("stable")
            rows.append(
                (kind, flagged[hit].mean(), found.mask(state)[hit].mean(), flagged[~hit].sum())
            )
    columns = ["damage", "found", "named rightly", "others flagged per trial"]
    return pd.DataFrame(rows, columns=columns).groupby("damage", sort=False).mean()


def quiet_trials(seeds: Iterable[int]) -> pd.DataFrame:
    """Two random halves; then the same with half of the classes cut to a quarter in the target."""
    rows = []
    for name in TABLES:
        X, y = table(name)
        names = tuple(map(str, range(X.shape[1])))
        for seed in seeds:
            rng = np.random.default_rng(seed)
            old, new = halves(len(X), rng)
            cut = rng.permutation(y.max() + 1)[: (y.max() + 1) // 2]
            skewed = new[~np.isin(y[new], cut) | (rng.random(len(new)) < 0.25)]
            same, mixed = diagnosed(X[old], y[old], X[new]), diagnosed(X[old], y[old], X[skewed])
            profile = Profile.of(Schema(tuple(map(Number, names)), names), X[old])
            rows.append(
                {
                    "table": name.removeprefix("shift/").removeprefix("uci/"),
                    "halves: silent": not same.shifted,
                    "halves: profile silent": not any(
                        profile.far(X[new[:size]]) for size in (20, 50, len(new))
                    ),
                    "new mix: no feature flagged": not mixed.features_changed,
                    "new mix: noticed": mixed.class_mix_changed,
                }
            )
    return pd.DataFrame(rows).groupby("table", sort=False).mean()


def real_shift(first_seed: int) -> pd.DataFrame:
    """What is flagged on the shift protocol, and what dropping the broken features is worth."""
    rows = []
    for split in shift(first_seed):
        if split.seed != first_seed:
            continue
        source, target, test = (
            frame.to_numpy(float) for frame in (split.X_source, split.X_target, split.X_test)
        )
        classes, y = np.unique(split.y_source, return_inverse=True)
        found = diagnosed(source, y, target)
        broken, truth = found.mask("broken"), split.y_test.to_numpy()
        source, test = _standardised(source, source), _standardised(test, target)
        accuracy = []
        for kept in (np.ones_like(broken), ~broken) if broken.any() else ():
            model = LogisticRegression(C=0.1, class_weight="balanced", max_iter=1000)
            called = classes[model.fit(source[:, kept], y).predict(test[:, kept])]
            accuracy.append(np.mean([np.mean(called[truth == c] == c) for c in np.unique(truth)]))
        rows.append(
            {
                "family": split.family,
                "overall": found.overall,
                "moved": found.mask("moved").mean(),
                "broken": broken.mean(),
                "points gained by dropping": 100 * (accuracy[1] - accuracy[0]) if accuracy else 0,
            }
        )
    return pd.DataFrame(rows).groupby("family", sort=False).mean()


def diagnosed_frames(
    source: pd.DataFrame, labels: pd.Series, target: pd.DataFrame
) -> ShiftDiagnosis:
    codes = np.unique(labels, return_inverse=True)[1]
    schema = for_target(infer_schema(source, Roles(), codes), source, target)
    old, new = (schema.encode(frame).values for frame in (source, target))
    return diagnose_shift(
        old, new, schema.feature_names, columns=schema.feature_columns, source_labels=codes
    )


def category_trials(seeds: Iterable[int]) -> pd.DataFrame:
    """Halves of each mixed table as they are, and with one category of the second damaged."""
    rows = []
    for family, facts in table_families().items():
        X, y = table_domain(family, facts["pairs"][0][0])
        for seed in seeds:
            rng = np.random.default_rng(seed)
            old, new = halves(len(X), rng)
            found = diagnosed_frames(X.iloc[old], y.iloc[old], X.iloc[new])
            rows.append(("none", not found.shifted, np.nan, (~found.mask("stable")).sum()))
            # A column that is nearly always one level cannot be told from a stuck one.
            varied = [
                f.name
                for f in found.features
                if f.levels and X[f.name].value_counts().max() <= 0.75 * len(X)
            ]
            name = varied[rng.integers(len(varied))] if varied else None
            for kind, damage in CATEGORY_DAMAGE.items() if name else ():
                target = X.iloc[new].assign(**{name: damage(X[name].iloc[new], rng)})
                features = diagnosed_frames(X.iloc[old], y.iloc[old], target).features
                states = {f.name: f.state for f in features if f.state != "stable"}
                state = states.pop(name, None)
                rows.append((kind, state == "broken", state is not None, len(states)))
    columns = ["damage", "named rightly", "found", "others flagged per trial"]
    trials = (
        pd.DataFrame(rows, columns=columns)
        .set_index("damage")
        .astype(float)
        .groupby("damage", sort=False)
    )
    return trials.mean().assign(trials=trials.size())


def natural_shift() -> pd.DataFrame:
    """What is flagged on the tables protocol, where nothing was damaged on purpose."""
    rows = {}
    for split in tables():
        found = diagnosed_frames(split.X_source, split.y_source, split.X_target)
        broken = [f"{f.name}: {f.evidence}" for f in found.features if f.state == "broken"]
        counts = len(found.features), found.mask("moved").sum(), len(broken)
        rows[f"{split.family} {split.name}"] = (*counts, " ".join(broken))
    return pd.DataFrame.from_dict(rows, "index", columns=["columns", "moved", "broken", "why"])


def _standardised(rows: NDArray, like: NDArray) -> NDArray:
    frame = pd.DataFrame(like)
    deviation = frame.std().replace(0, np.inf).to_numpy()
    return np.nan_to_num((rows - frame.mean().to_numpy()) / deviation)


def run(folder: Path) -> dict[str, pd.DataFrame]:
    elsewhere = {
        name: damage_trials(name, range(10))["named rightly"] for name in SHUFFLED_TABLES[1:]
    }
    return {
        "Damage to 3 of 30 breast-cancer features": damage_trials("breast cancer", range(20)),
        "Damage named rightly on other tables": pd.DataFrame(elsewhere),
        "No change, and a change of class mix alone": quiet_trials(range(20)),
        "Real shift": real_shift(0),
        "Damage to one category": category_trials(range(4)),
        "Natural shift in mixed tables": natural_shift(),
    }
