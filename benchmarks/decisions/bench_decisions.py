"""How near each decision comes to what was asked, on the two-class pairs of the tables protocol."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from benchmarks import peers, protocols
from benchmarks.protocols import ShiftSplit
from numpy.typing import NDArray

from fewshift.tables.labels import match_labels
from fewshift.tables.names import Roles
from fewshift.threads import one_blas_thread
from fewshift.training.conclusion import conclude
from fewshift.training.dataset import build_dataset
from fewshift.training.fitting import Fits
from fewshift.training.plan import Settings
from fewshift.training.train import Runner, train

RECALL, FLAG_RATE, MISSED = 0.8, 0.05, 10
DECISIONS = {
    "recall": RECALL,
    "flag_rate": FLAG_RATE,
    "costs": {"missed": MISSED, "false_alarm": 1},
}
OURS, PEER = "fewshift", "logistic regression"


class KeepingFits(Runner):
    """Keeps a training's fits, so that they can be blended again under another decision."""

    fits: Fits

    def stage(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        if isinstance(result := function(*arguments), Fits):
            self.fits = result
        return result


def our_flags(
    source: pd.DataFrame, target: pd.DataFrame, test: pd.DataFrame
) -> tuple[dict, object]:
    """The rows flagged under each decision, and the positive label. The decisions share the fits."""
    dataset = build_dataset(source, target, Roles("label"))
    runner, flags = KeepingFits(), {}
    positive = train(dataset, Settings(decision={"recall": RECALL}), runner).positive
    plan, fits = runner.fits.plan, runner.fits.by_recipe.values()
    for kind, value in DECISIONS.items():
        asked = replace(plan, settings=replace(plan.settings, decision={kind: value}))
        model = conclude(Fits(asked, (fit for each in fits for fit in each.values()))).model
        flags[kind] = model.predict(test)[0].codes == model.positive
    return flags, positive


def peer_flags(
    source: pd.DataFrame, target: pd.DataFrame, test: pd.DataFrame, positive: object
) -> dict[str, NDArray]:
    """Learn from all labels, and take thresholds from the labelled and from all target rows."""
    pooled, labelled = pd.concat([source, target]).dropna(subset="label"), target["label"].notna()
    member = (pooled.pop("label") == positive).to_numpy()
    known, others = peers.with_categories(pooled, pd.concat([target[test.columns], test]))
    with one_blas_thread():
        said = peers.PEERS[PEER]().fit(known, member).predict_proba(others)[:, 1]
    own, later = said[: len(target)], said[len(target) :]
    positives = own[labelled & (target["label"] == positive)]
    return {
        "recall": later >= np.quantile(positives if len(positives) else own, 1 - RECALL),
        "flag_rate": later >= np.quantile(own, 1 - FLAG_RATE),
        "costs": later >= 1 / (1 + MISSED),
    }


def trial(split: ShiftSplit) -> list[dict]:
    source = split.X_source.assign(label=split.y_source)
    target = split.X_target.assign(label=split.first_labels(100))
    ours, positive = our_flags(source, target, split.X_test)
    member = match_labels(split.y_test, [positive]) == 0
    return [
        {
            "model": name,
            "pair": f"{split.family} {split.name}",
            "recall": flags["recall"][member].mean(),
            "flag rate": flags["flag_rate"].mean(),
            "cost": np.where(member, MISSED * ~flags["costs"], flags["costs"]).mean(),
        }
        for name, flags in (
            (OURS, ours),
            (PEER, peer_flags(source, target, split.X_test, positive)),
        )
    ]


def run(folder: Path, seed: int = 0) -> dict[str, pd.DataFrame]:
    splits = (split for split in protocols.tables(seed) if split.y_source.nunique() == 2)
    rows = pd.DataFrame([row for split in splits for row in trial(split)])
    rows["recall error"] = (rows["recall"] - RECALL).abs()
    rows["flag rate error"] = (rows["flag rate"] - FLAG_RATE).abs()
    rows.to_csv(folder / "pairs.csv", index=False)
    means = rows.groupby("model", sort=False).mean(numeric_only=True)
    worst = rows.groupby("model")[["recall error", "flag rate error"]].max().add_prefix("worst ")
    costs = rows.pivot(index="pair", columns="model", values="cost")
    cheaper = costs.lt(costs.iloc[:, ::-1].to_numpy()).sum().rename("pairs cheaper")
    return {f"Means over {len(costs)} pairs, with 100 labels": means.join(worst).join(cheaper)}
