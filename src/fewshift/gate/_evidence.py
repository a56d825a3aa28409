"""Which rows are evidence about a champion, and what it says of them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.columns import Roles, class_key, match_column
from fewshift.errors import InputError
from fewshift.gate._memory import Claims, Contender, Fingerprints, Memory
from fewshift.gate._paired import Evidence
from fewshift.metrics import Predictions
from fewshift.selection import Dataset, Model, Outcome
from fewshift.shift import ShiftDiagnosis

_DAY = 86400.0


@dataclass(frozen=True)
class Side:
    """The source or the target: raw rows, class codes, when each arrived, and which are recent."""

    frame: pd.DataFrame
    codes: NDArray
    weights: NDArray
    arrived: NDArray
    recent: NDArray


@dataclass(frozen=True)
class Survey:
    """Tonight's tables, the source first. ``streamed`` is true of a watched folder or table."""

    sides: tuple[Side, ...]
    roles: Roles
    classes: tuple[Any, ...]
    streamed: bool
    oldest: float

    def unused(self, version: Contender) -> list[NDArray]:
        """For each table, a mask of the labelled rows that a version has not learned from.

        Raises InputError if it cannot read the newest table. An older one gives no rows then.
        """
        masks = []
        for side in self.sides:
            try:
                rows = Fingerprints.of(side.frame, self.roles, version.model)
                masks.append((side.codes >= 0) & ~version.memory.used(rows))
            except InputError:
                if side is self.sides[-1]:
                    raise
                masks.append(np.zeros(len(side.codes), bool))
        return masks

    def evidence_rows(self, champion: Contender) -> list[NDArray]:
        unused = self.unused(champion)
        return [mask & side.recent for mask, side in zip(unused, self.sides, strict=True)]

    def answers(self, model: Model, side: int, rows: NDArray, size: int) -> Predictions:
        """A model's answers in tonight's class codes; its other classes share the code ``size``−1."""
        own = model.predict(self.sides[side].frame.iloc[rows])[0]
        known = {class_key(label): code for code, label in enumerate(self.classes)}
        codes = np.array([known.get(class_key(label), size - 1) for label in model.classes])
        return Predictions(codes[own.codes], own.probabilities @ np.eye(size)[codes])

    def units(self, model: Model, side: int, rows: NDArray) -> NDArray:
        """Equal for rows that are one observation: a group, an id, or copies of a row."""
        prints = Fingerprints.of(self.sides[side].frame.iloc[rows], self.roles, model)
        return np.where(prints.groups != 0, prints.groups, prints.keys)


def survey(
    frames: list[pd.DataFrame],
    dataset: Dataset,
    roles: Roles,
    previous: Contender | None,
    *,
    streamed: bool,
    window_days: float,
    now: float,
) -> Survey:
    """Find the recent rows. ``previous`` is the newest version, which remembers earlier targets.

    Target rows are recent. A source row is recent if it arrived as production data within the
    window: in an earlier target, or in a watched stream since the previous version. Without a
    target every row is. Where rows have dates, the window also counts back from the newest.
    """
    oldest = now - window_days * _DAY
    dates = [
        table.times if _has_dates(frame, roles) else None
        for frame, table in zip(frames, dataset.tables, strict=False)
    ]
    newest = max((np.nanmax(its, initial=-np.inf) for its in dates if its is not None), default=0)
    sides = []
    for frame, table, its_dates in zip(frames, dataset.tables, dates, strict=False):
        is_target = table is dataset.target
        remembered = _arrival(frame, roles, previous)
        if remembered is None:
            arrived = np.full(len(frame), now if is_target else -np.inf)
        elif is_target:
            arrived = np.where(remembered >= oldest, remembered, now)
        else:
            arrived = np.where(np.isnan(remembered), now if streamed else -np.inf, remembered)
        recent = (arrived >= oldest) | (dataset.target is None)
        if its_dates is not None:
            recent &= ~(its_dates < newest - window_days * _DAY)
        weights = dataset.weights if is_target else None
        weights = np.ones(len(frame)) if weights is None else weights
        sides.append(Side(frame, table.codes, weights, arrived, recent))
    return Survey(tuple(sides), roles, dataset.classes, streamed, oldest)


def contender(
    outcome: Outcome, tonight: Survey, diagnosis: ShiftDiagnosis | None, previous: Contender | None
) -> Contender:
    """A new model with all that later gates must know about it."""
    model, used, keys, arrived = outcome.model, [], [], []
    for side in reversed(tonight.sides):
        rows, labelled = Fingerprints.of(side.frame, tonight.roles, model), side.codes >= 0
        used.append(Fingerprints(rows.ids[labelled], rows.groups[labelled], rows.values[labelled]))
        # A stream must remember its old rows too, since there an unknown row counts as new.
        kept = (side.arrived >= tonight.oldest) | tonight.streamed
        keys.append(rows.keys[kept])
        arrived.append(side.arrived[kept])
    if previous is not None:
        kept = previous.memory.arrived >= tonight.oldest
        keys.append(previous.memory.keys[kept])
        arrived.append(previous.memory.arrived[kept])
    positive = outcome.metric.positive
    claims = Claims(
        outcome.metric.name,
        None if positive is None else model.classes[positive],
        outcome.estimate,
        outcome.source_estimate.value,
        tuple(f.name for f in diagnosis.features if f.state == "broken") if diagnosis else (),
    )
    return Contender(model, Memory.of(used, np.concatenate(keys), np.concatenate(arrived)), claims)


def gather(tonight: Survey, champion: Contender, outcome: Outcome) -> Evidence:
    """Pair the champion's answers with the challenger's cross-fitted ones, on the evidence rows."""
    size = len(tonight.classes) + 1
    nothing = Predictions(np.empty(0, np.intp), np.empty((0, size)))
    parts = [Evidence(nothing.codes, nothing, nothing, np.empty(0), np.empty(0, np.uint64))]
    cross_fitted = (outcome.cross_fitted.source, outcome.cross_fitted.target)
    for side, (mask, fitted) in enumerate(
        zip(tonight.evidence_rows(champion), cross_fitted, strict=False)
    ):
        if fitted is None or not (kept := mask[fitted.rows]).any():
            continue
        rows, ours = fitted.rows[kept], fitted.predictions.take(kept)
        parts.append(
            Evidence(
                fitted.truth[kept],
                tonight.answers(champion.model, side, rows, size),
                replace(ours, probabilities=np.pad(ours.probabilities, ((0, 0), (0, 1)))),
                fitted.weights[kept],
                tonight.units(outcome.model, side, rows),
            )
        )
    return Evidence(
        np.concatenate([part.truth for part in parts]),
        joined([part.champion for part in parts]),
        joined([part.challenger for part in parts]),
        np.concatenate([part.weights for part in parts]),
        np.concatenate([part.units for part in parts]),
    )


def joined(parts: list[Predictions]) -> Predictions:
    return Predictions(
        np.concatenate([part.codes for part in parts]),
        np.vstack([part.probabilities for part in parts]),
    )


def _arrival(frame: pd.DataFrame, roles: Roles, previous: Contender | None) -> NDArray | None:
    if previous is None:
        return None
    try:
        return previous.memory.arrival(Fingerprints.of(frame, roles, previous.model))
    except InputError:  # a column has been retired since
        return None


def _has_dates(frame: pd.DataFrame, roles: Roles) -> bool:
    """A time column of plain numbers gives an order, but no days to count."""
    name = match_column(frame, roles.time)
    if name is None:
        return False
    cells = frame[name].dropna().head(100)
    return cells.dtype.kind == "M" or bool(pd.to_numeric(cells, errors="coerce").isna().any())
