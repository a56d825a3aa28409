"""A job as it was before its latest labels came, and how its model would have answered them."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.metrics import Predictions
from fewshift.recipes import BASELINE
from fewshift.shift import ShiftDiagnosis
from fewshift.training._choice import choose
from fewshift.training._cross_fitting import Fits, as_predictions
from fewshift.training._dataset import Dataset, EncodedTable
from fewshift.training._drift import measure_shift
from fewshift.training._fitting import answers_of
from fewshift.training._folds import assign_folds
from fewshift.training._outcome import Forecast, OutOfFold
from fewshift.training._plan import Plan
from fewshift.training._scored_rows import Kind

# Earlier and later rows beyond which a forecast hardly changes, and costs as much as the model.
_MOST_ROWS = 50_000, 20_000
_FEWEST_ROWS = 30


@dataclass(frozen=True)
class Hindsight:
    """``dataset`` lacks the labels of ``later``, which are ``rows`` of the real table ``kind``."""

    dataset: Dataset
    diagnosis: ShiftDiagnosis | None
    kind: Kind
    later: EncodedTable
    rows: NDArray


def before(
    plan: Plan,
    kind: Kind,
    latest: NDArray,
    scored: NDArray,
    most: tuple[int, int] = _MOST_ROWS,
    ranking: NDArray | None = None,
) -> Hindsight | None:
    """Hide the labels of one table's ``latest`` rows, or return None if too few would be left.

    In a job that has a target, the latest source rows take its place.
    """
    dataset, settings, rng = plan.dataset, plan.settings, np.random.default_rng(plan.settings.seed)
    table, earlier = dataset.tables[kind], dataset.source.taught & (kind == Kind.TARGET or ~latest)
    earlier, rows = (
        np.sort(rng.permutation(np.flatnonzero(mask))[:count])
        for mask, count in zip((earlier, scored), most, strict=True)
    )
    source, later = dataset.source.take(earlier), table.take(rows)
    if len(source) < _FEWEST_ROWS or any(len(np.unique(t.codes)) < 2 for t in (source, later)):
        return None
    past = replace(dataset, source=source, target=None, weights=None, recent=None)
    if kind == Kind.TARGET:
        past = replace(past, target=table.hiding(latest), weights=dataset.weights)
        if dataset.weights is not None:
            later = replace(later, weights=later.row_weights * dataset.weights[rows])
    elif dataset.target is not None:
        past = replace(past, target=later.hiding(np.ones(len(later), bool)))
    try:
        assign_folds(past, settings.seed)
    except InputError:  # the earlier rows are all of one group
        return None
    diagnosis = plan.diagnosis  # which reads no label of the target
    if kind == Kind.SOURCE:
        diagnosis = measure_shift(past, settings.seed, settings.trust, ranking)
    return Hindsight(past, diagnosis, kind, later, rows)


def forecast(past: Hindsight, fits: Fits) -> Forecast | None:
    """Answer the later rows by the blend that the earlier ones give, and by each recipe alone."""
    plan, later, n_classes = fits.plan, past.later, len(past.dataset.classes)
    if BASELINE not in fits.scored:
        return None
    given = {n: answers_of(fits.fitted(n).path, later.values, n_classes) for n in fits.scored}
    answers = fits.answers(fits.usable)

    def alone(name: str) -> Predictions:
        if name == BASELINE or name not in fits.usable:
            return as_predictions(plan, name, given[name])
        return choose(plan, answers.of(name)).production.predict(given[name][None])

    blend = choose(plan, answers).production
    predictions = blend.predict(np.stack([given[name] for name in fits.usable]))
    model = OutOfFold(past.rows, later.codes, predictions, later.row_weights)
    return Forecast(past.kind, model, {name: alone(name) for name in given})
