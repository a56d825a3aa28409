"""Which rows a model's one score rests on, and how a model of the earlier rows answers them.

They are the labelled rows most like the next: the target's, and with times the latest.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.evaluation.answers import Predictions, rarest_class
from fewshift.findings import Finding, counted, quoted
from fewshift.training.blending import as_predictions, choose
from fewshift.training.dataset import Dataset, EncodedTable
from fewshift.training.fitting import Fits, answers_of
from fewshift.training.folds import Side, identities, linked
from fewshift.training.outcome import Forecast, TableAnswers
from fewshift.training.plan import Plan, outline
from fewshift.training.recipes import BASELINE, BASELINES
from fewshift.training.shift import measure_shift
from fewshift.training.view import random_rows

# Rows of a class. With 10, a recall's 90% interval is still 0.5 wide; with 50, under 0.25.
_ENOUGH_ROWS, _AMPLE_ROWS = 10, 50
# The shares of a table's labelled rows that may count as the latest. The smallest with ample rows
# is taken, since the model that forecasts them is then most like the one that ships.
_LATEST = {Side.SOURCE: (1 / 8, 1 / 4, 1 / 3), Side.TARGET: (1 / 4, 1 / 2)}
# Earlier and later rows beyond which a forecast hardly changes, and costs as much as the model.
_MOST_EARLIER_ROWS, _MOST_LATER_ROWS = 50_000, 20_000
_FEWEST_EARLIER_ROWS = 30


@dataclass(frozen=True)
class Backdated:
    """The plan before the latest labels came. ``later`` has them: ``rows`` of the real ``side``."""

    plan: Plan
    side: Side
    later: EncodedTable
    rows: NDArray


def is_enough(plan: Plan, truth: NDArray, least: int = _ENOUGH_ROWS) -> bool:
    """Tell whether ``least`` rows are of the positive class, and as many of the others.

    A mean over more classes is as sure with fewer of each. Its variance, Σ (1 / rows) / classes², must
    be at most that of three classes with ``least`` rows.
    """
    if plan.metric.positive is not None:
        return bool(np.bincount(truth == plan.metric.positive, minlength=2).min() >= least)
    counts = np.unique(truth, return_counts=True)[1]
    return len(counts) > 1 and bool(np.mean(least / counts) <= max(len(counts) / 3, 1))


def table_to_score(plan: Plan) -> Side:
    """Return the target, unless its labels are too few and the source can stand in for it."""
    dataset, scored = plan.dataset, plan.scored_rows
    source, target = (scored.truth[scored.side == side] for side in Side)
    if not rarest_class(target, plan.metric.positive)[1]:
        return Side.SOURCE
    alike = dataset.source.times is not None or not plan.drift.features_changed
    wider = alike and not is_enough(plan, target) and is_enough(plan, source)
    return Side.SOURCE if wider else Side.TARGET


def rows_to_forecast(plan: Plan) -> tuple[Side, NDArray, NDArray] | None:
    """Return the table to score, a mask of its latest rows, and a mask of those that can be scored.

    A row that repeats an earlier one's id or group cannot, since its label is no secret.
    """
    side, found = table_to_score(plan), None
    table = plan.dataset.tables[side]
    for share in _LATEST[side]:
        if (latest := _latest(table, share)) is None:
            return None
        unseen = latest & table.trainable & ~known_earlier(plan.dataset, side, latest)
        unseen &= ~plan.negligible[table.codes]
        if is_enough(plan, table.codes[unseen]):
            found = side, latest, unseen
        if is_enough(plan, table.codes[unseen], _AMPLE_ROWS):
            break
    return found


def evidence_notes(plan: Plan, rests_on: Side, truth: NDArray) -> Iterator[Finding]:
    """Say so if a score passes the target's labels over, or rests on too few rows."""

    def rarest(codes: NDArray) -> str:
        code, count = rarest_class(codes, plan.metric.positive)
        return f"{counted(count, 'row')} of class {quoted(plan.dataset.classes[code])}"

    target = plan.scored_rows.truth[plan.scored_rows.side == Side.TARGET]
    if rests_on == Side.SOURCE and len(target):
        yield Finding(
            "few_target_labels",
            f"The target's labels have {rarest(target)}, too few for a score, so it rests on the "
            "source.",
        )
    if not is_enough(plan, truth):
        yield Finding(
            "too_few_to_score",
            f"How good the model is cannot be told yet: its score rests on {rarest(truth)}. With "
            f"{_ENOUGH_ROWS} of each class it can.",
        )


def known_earlier(dataset: Dataset, side: Side, latest: NDArray) -> NDArray:
    """Mark one table's rows that share an id or a group with a labelled row before ``latest``."""
    tables = dataset.tables[: side + 1]
    keys = identities(tables)
    if not any(map(np.any, keys)):
        return np.zeros(len(latest), bool)
    bundles, start = linked(*keys), len(keys[0]) - len(latest)
    trained = np.concatenate([t.trainable for t in tables]) & ~np.pad(latest, (start, 0))
    return np.isin(bundles[start:], bundles[trained])


def backdate(plan: Plan, side: Side, latest: NDArray, scored: NDArray) -> Backdated | None:
    """Hide the labels of one table's ``latest`` rows, or return None if too few would be left.

    In a job that has a target, the latest source rows take its place.
    """
    dataset, settings, rng = plan.dataset, plan.settings, np.random.default_rng(plan.settings.seed)
    table = dataset.tables[side]
    earlier = dataset.source.trainable & (side == Side.TARGET or ~latest)
    earlier = random_rows(np.flatnonzero(earlier), _MOST_EARLIER_ROWS, rng)
    rows = random_rows(np.flatnonzero(scored), _MOST_LATER_ROWS, rng)
    source, later = dataset.source.take(earlier), table.take(rows)
    if len(source) < _FEWEST_EARLIER_ROWS or any(
        len(np.unique(t.codes)) < 2 for t in (source, later)
    ):
        return None
    past = replace(dataset, source=source, target=None, recent=None)
    if side == Side.TARGET:
        past = replace(past, target=table.hiding(latest))
    elif dataset.target is not None:
        past = replace(past, target=later.hiding(np.ones(len(later), bool)))
    diagnosis = plan.diagnosis  # which reads no label of the target
    if side == Side.SOURCE:
        diagnosis = measure_shift(past, settings.seed, settings.trust)
    try:
        draft = outline(past, diagnosis, replace(settings, budget=None))
    except InputError:  # the earlier rows are all of one group
        return None
    return Backdated(replace(draft, nested=False), side, later, rows)


def forecast(past: Backdated, fits: Fits) -> Forecast | None:
    """Answer the later rows by the blend that the earlier ones give, and by each recipe alone."""
    plan, later, n_classes = fits.plan, past.later, len(fits.plan.dataset.classes)
    if BASELINE not in fits.scored:
        return None
    given = {n: answers_of(fits.fitted(n).path, later.values, n_classes) for n in fits.scored}
    usable = fits.usable()

    def alone(name: str) -> Predictions:
        if name not in BASELINES and name not in usable:
            return as_predictions(plan, name, given[name])
        return choose(plan, fits.answers([name])).production.predict(given[name][None])

    blend = choose(plan, fits.answers(usable)).production
    predictions = blend.predict(np.stack([given[name] for name in usable]))
    model = TableAnswers(past.rows, later.codes, predictions, later.row_weights, later.units)
    return Forecast(past.side, model, {name: alone(name) for name in given})


def _latest(table: EncodedTable, share: float) -> NDArray | None:
    """Mark the newest rows. Rows of one moment stay together, and one without a time is old."""
    if table.times is None:
        return None
    times = np.nan_to_num(table.times, nan=-np.inf)
    moments, counts = np.unique(times[table.trainable], return_counts=True)
    if len(moments) < 2:
        return None
    newer = 1 - np.cumsum(counts)[:-1] / counts.sum()
    return times > moments[np.argmin(abs(newer - share))]
