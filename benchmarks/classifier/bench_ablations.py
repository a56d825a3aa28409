"""The default model on tables without each of its parts, and its constants with each family left out.

Each pair is trained once, and its recipes' answers are blended again for every variant.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks import protocols
from benchmarks.classifier.trials import counts_unseen, scored
from benchmarks.decisions.bench_decisions import KeepingFits
from benchmarks.protocols import ShiftSplit

from fewshift.tables.names import Roles
from fewshift.threads import one_blas_thread
from fewshift.training.blending import choose
from fewshift.training.dataset import build_dataset
from fewshift.training.fitting import answers_of
from fewshift.training.plan import Settings
from fewshift.training.train import train

GRID = {"on_source": (10, 30, 100), "retreat": (0, 0.5, 0.75)}
CONSTANTS = {str(point): dict(zip(GRID, point, strict=True)) for point in product(*GRID.values())}
VARIANTS = {"default": {}, "no caution": {"caution": (1, 1)}, "fixed shares": {"on_source": 1e6}}


@one_blas_thread()
def trial(split: ShiftSplit, labels: int) -> Iterator[dict]:
    source = split.X_source.assign(label=split.y_source)
    target = split.X_target.assign(label=split.first_labels(labels))
    dataset, runner = build_dataset(source, target, Roles("label")), KeepingFits()
    train(dataset, Settings(), runner)
    fits, rows = runner.fits, dataset.schema.encode(split.X_test).values
    names = fits.usable()
    given = {n: answers_of(fits.fitted(n).path, rows, len(dataset.classes)) for n in names}
    blends = {name: (names, changes) for name, changes in (VARIANTS | CONSTANTS).items()}
    blends |= {f"without {n}": ([other for other in names if other != n], {}) for n in names}
    for variant, (members, changes) in blends.items():
        plan = replace(fits.plan, case=replace(fits.plan.case, **changes))
        blend = choose(plan, fits.answers(members)).production
        answers = blend.predict(np.stack([given[name] for name in members]))
        card = scored(answers, dataset.classes, split.y_test, unseen=counts_unseen(split))
        yield {"family": split.family, "pair": split.name, "variant": variant} | card


def summary(rows: pd.DataFrame) -> pd.DataFrame:
    """Each variant's means. The left-out line takes the constants that the other families prefer."""
    areas, losses = (
        rows.pivot_table(figure, ["protocol", "family"], "variant", sort=False)
        for figure in ("roc_auc", "log_loss")
    )
    best = {
        family: areas[[*CONSTANTS]].drop(index=family).mean().idxmax() for family in areas.index
    }
    means = {}
    for title, table in (("AUC", areas), ("log loss", losses)):
        table["each family left out"] = [table.loc[family, best[family]] for family in table.index]
        whole = table.apply(lambda variant, table=table: variant.fillna(table["default"]))
        means[title] = whole.groupby("protocol", sort=False).mean().T
    both = pd.concat(means, axis=1)
    return both.set_axis(both.columns.map(", ".join), axis=1)


def run(folder: Path, seed: int = 0) -> dict[str, pd.DataFrame]:
    splits = {
        "tables": list(protocols.tables(seed)),
        "more": list(protocols.more_tables(seed)),
        "harmed": list(protocols.tables(seed, folder="harmed-tables")),
    }
    tables = {}
    for labels in (0, 100):
        rows = pd.DataFrame(
            row | {"protocol": protocol}
            for protocol, pairs in splits.items()
            for split in pairs
            for row in trial(split, labels)
        )
        rows.to_csv(folder / f"{labels} labels.csv", index=False)
        tables[f"{labels} target labels"] = summary(rows)
    return tables
