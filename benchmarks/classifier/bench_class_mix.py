"""How near the diagnosis comes to the target's class mix, and how often its interval holds it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks.methods.bench_diagnosis import diagnosed_frames
from benchmarks.protocols import SHIFT_PAIRS, load, table_domain, table_families
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from fewshift.drift.diagnosis import ShiftDiagnosis, with_labels

GRID = {
    "shift_penalty": (0.1, 0.2, 0.4),
    "prior_scale": (0.5, 0.7, 1),
}
CONSTANTS = list(product(*GRID.values()))

Domain = tuple[pd.DataFrame, pd.Series]


@dataclass(frozen=True)
class Trial:
    """A diagnosis that saw no target label, and the target's true class codes in random order."""

    family: str
    kind: str
    diagnosis: ShiftDiagnosis
    truth: NDArray


def domain_pairs() -> Iterator[tuple[str, list[tuple[Domain, Domain]]]]:
    """Each family's protocol pairs, and for those in time order each period with the next."""
    for folder in ("tables", "harmed-tables"):
        for family, facts in table_families(folder).items():
            names = dict.fromkeys([*map(tuple, facts["pairs"]), *pairwise(facts["ordered"] or ())])
            domain = partial(table_domain, family, folder=folder)
            yield family, [(domain(a), domain(b)) for a, b in names]
    for family, pairs in SHIFT_PAIRS.items():
        yield family, [(load(f"shift/{family}/{a}"), load(f"shift/{family}/{b}")) for a, b in pairs]


def trial(
    family: str, kind: str, source: Domain, target: Domain, rng: np.random.Generator
) -> Trial:
    classes = np.unique(source[1])
    rows = rng.permutation(np.flatnonzero(target[1].isin(classes)))[:2000]
    diagnosis = diagnosed_frames(*source, target[0].iloc[rows])
    return Trial(family, kind, diagnosis, np.searchsorted(classes, target[1].iloc[rows]))


def trials() -> Iterator[Trial]:
    """Real pairs, and halves of a source in which half of the classes are thinned out."""
    rng = np.random.default_rng(0)
    for family, pairs in domain_pairs():
        for source, target in pairs:
            yield trial(family, "real shift", source, target, rng)
        X, y = pairs[0][0]
        for kept in (1, 0.5, 0.15):
            old = rng.random(len(y)) < 0.5
            thinned = y.isin(rng.permutation(y.unique())[: y.nunique() // 2]).to_numpy()
            new = ~old & (~thinned | (rng.random(len(y)) < kept))
            yield trial(family, "mix alone", (X[old], y[old]), (X[new], y[new]), rng)


def estimate(one: Trial, constants: tuple[float, ...], labels: int) -> dict[str, float]:
    """The errors under these constants, with the first ``labels`` rows labelled."""
    found, truth = one.diagnosis, one.truth
    assert found.mix_evidence is not None
    evidence = replace(found.mix_evidence, **dict(zip(GRID, constants, strict=True)))
    found = replace(found, mix_evidence=evidence)
    found = with_labels(found, np.where(np.arange(len(truth)) < labels, truth, -1))
    real = np.bincount(truth, minlength=len(found.source_mix)) / len(truth)
    low, high = np.array(found.target_mix_low), np.array(found.target_mix_high)
    # The interval's ends are not whole rows, so half a row is allowed for.
    outside = (np.maximum(low - real, real - high) - 0.5 / len(truth)).clip(0)
    simple = np.bincount(truth[:labels], minlength=len(real)) / max(len(truth[:labels]), 1)
    mixes = {"estimate": found.target_mix, "source's mix": found.source_mix}
    mixes |= {"labels alone": simple} if labels else {"unshrunk": found.raw_mix}
    return {f"error: {name}": 50 * np.abs(real - mix).sum() for name, mix in mixes.items()} | {
        "covered": 100 * np.mean(outside == 0),
        "width": 100 * np.mean(high - low),
        # Gneiting and Raftery's interval score, which is least for the true 90% interval.
        "score": float(np.mean(high - low + 20 * outside)),
    }


def by_family(found: list[Trial], constants: tuple[float, ...], labels: int = 0) -> pd.DataFrame:
    rows = [
        {"kind": one.kind, "family": one.family, **estimate(one, constants, labels)}
        for one in found
    ]
    return pd.DataFrame(rows).groupby(["kind", "family"], sort=False).mean()


def run(folder: Path) -> dict[str, pd.DataFrame]:
    with threadpool_limits(1):
        found = list(trials())
    losses = pd.DataFrame(
        {pair: by_family(found, pair)["score"].groupby("family").sum() for pair in CONSTANTS}
    )
    chosen = {family: losses.drop(index=family).mean().idxmin() for family in losses.index}
    left_out = pd.concat(
        {
            labels: pd.concat(
                by_family([one for one in found if one.family == family], pair, labels)
                for family, pair in chosen.items()
            )
            for labels in (0, 20, 100)
        },
        names=["labels"],
    ).drop(columns="score")
    group = left_out.index.get_level_values("family").isin(list(SHIFT_PAIRS))
    means = left_out.groupby(["kind", "labels", np.where(group, "5 numeric", "18 tables")]).mean()
    constants = losses.mean().to_frame("interval score")
    constants["families"] = [list(chosen.values()).count(pair) for pair in CONSTANTS]
    return {
        "Each family left out": means.set_axis(
            [f"{k}, {n} labels, {g}" for k, n, g in means.index]
        ),
        "Real shift, no labels": left_out.sort_index().loc[(0, "real shift")],
        ", ".join(GRID): constants.set_axis(list(map(str, CONSTANTS))),
    }
