"""Advice that the labels give on the columns. It never changes the schema."""

import numpy as np
import pandas as pd

from fewshift.columns._calendar import cycle_features, cycles_in
from fewshift.columns._dates import parse_dates
from fewshift.columns._schema import Schema
from fewshift.wording import listed, quoted

_ROWS = 2_000
_ACCURACY = 0.99
_CHANCE = 1e-4
# The share of the label's variance below which a cycle would add hardly anything.
_WORTH_LEARNING = 0.01


def leak_notes(schema: Schema, frame: pd.DataFrame, labels: np.ndarray) -> list[str]:
    """Warn of each column that by itself sorts the rows into their classes.

    Rows are ordered by the column, ties at random. If the classes then stand in a few long runs,
    far fewer than shuffled labels would give, the column determines the label.
    """
    known = np.flatnonzero(labels >= 0)
    classes = np.unique(labels[known])
    if len(classes) < 2 or len(known) < 20:
        return []
    random = np.random.default_rng(0)
    share = max(2, _ROWS // len(classes))
    some = [random.permutation(known[labels[known] == code])[:share] for code in classes]
    rows = random.permutation(np.concatenate(some))
    codes = labels[rows]
    features = schema.encode(frame.iloc[rows]).values
    # A vector's places are many and mean nothing alone, so it stands here by its first.
    keys = np.asarray(features)[:, schema.starts[:-1]].T
    blocks = range(0, len(keys), 512)
    faults = np.concatenate([_faults(keys[at : at + 512], codes, len(classes)) for at in blocks])
    shares = np.array([len(members) for members in some]) / len(rows)
    expected = len(rows) * (1 - (shares**2).sum())
    # About the chance that shuffled labels would do as well in any of the columns.
    beyond_luck = len(schema.columns) * np.exp(-expected) < _CHANCE
    leaks = np.flatnonzero(beyond_luck & (faults <= 4 * (1 - _ACCURACY) * expected))
    if not len(leaks):
        return []
    return [
        f"{listed(schema.names[index] for index in leaks)} alone gives the label away. If it is "
        "not known when a prediction is due, leave it out (a job can `ignore` it)."
    ]


def cycle_notes(times: pd.Series, labels: np.ndarray) -> list[str]:
    """Say if the label follows a cycle of the time column, which is no feature by itself."""
    if times.dtype.kind != "M":
        return []
    seconds = parse_dates(times)[0]
    known = (labels >= 0) & ~np.isnan(seconds)
    seconds, labels, found = seconds[known], labels[known], []
    if len(np.unique(labels)) < 2:
        return []
    commonest = labels == np.bincount(labels).argmax()
    for cycle in cycles_in(seconds):
        waves = [wave for wave in cycle_features(seconds, (cycle,)) if np.ptp(wave)]
        explained = sum(np.corrcoef(wave, commonest)[0, 1] ** 2 for wave in waves)
        # By luck, the rows times that share are chi-squared with two degrees of freedom.
        if explained > _WORTH_LEARNING and np.exp(-len(labels) * explained / 2) < _CHANCE:
            found.append(cycle)
    name = quoted(times.name)
    advice = f"To learn from that, set `types: {{{name}: date}}`."
    return [f"The label varies with the {' and '.join(found)} of {name}. {advice}"] if found else []


def _faults(keys: np.ndarray, codes: np.ndarray, classes: int) -> np.ndarray:
    """For each column's values, how often the class changes along their order without need."""
    order = np.argsort(keys, axis=1, kind="stable")
    breaks = np.diff(codes[order], axis=1) != 0
    ordered = np.nan_to_num(np.take_along_axis(keys, order, axis=1), nan=np.inf)
    steps = ordered[:, 1:] != ordered[:, :-1]
    # A pure category may stand anywhere in the order, so breaks between categories are free.
    few = steps.sum(axis=1) < len(codes) / 10
    return np.where(few, (breaks & ~steps).sum(axis=1), breaks.sum(axis=1) - (classes - 1))
