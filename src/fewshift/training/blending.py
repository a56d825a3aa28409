"""Choosing the blend, its calibration and its decisions from out-of-fold answers.

The source's rows choose the shares and calibrate them, as they would with no target. A target then
changes that blend only as far as it gives evidence: by its distance from the source, by its class mix,
and by its labels.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import optimize
from scipy.special import log_softmax, softmax

from fewshift.evaluation.answers import Answers, Predictions, effective_rows
from fewshift.evaluation.metrics import Metric
from fewshift.model.blend import Blend, votes
from fewshift.model.decision import DecisionRule, fit_decision
from fewshift.training.fitting import Fits, RecipeAnswers
from fewshift.training.folds import Side
from fewshift.training.plan import Plan
from fewshift.training.view import class_lift, stratified_rows

_SMALLEST_SHARE = 0.02
# Beyond this squared move of the shares their penalty levels off, so that clear evidence prevails.
_SMALL_MOVE = 0.1
# The rows times classes that a blend is fitted on, and the rows that it gets in any case.
_STACKING_CELLS, _STACKING_ROWS = 40_000, 2000
# Penalties on moving the weights' sum and the bias, in units of one row's log loss.
_SOURCE_SUM, _SOURCE_BIAS, _TARGET_SUM = 0.5, 1.0, 8.0
# What wins on the source may lean on what has since changed. Between these separations of the tables
# the shares go back towards their priors, but at most by this part of the source's log loss,
# so that a clear winner stays one.
_SEPARATIONS, _RETREAT_COST = (0.25, 0.5), 0.02
_FIXED = 1e6  # a penalty that no rows outweigh
# In the class mix that decisions expect, the estimate counts as this many of the target's rows.
_MIX_ROWS = 30
_SCALING_ROUNDS = 20
# With fewer labels of some class, the threshold is set on source rows.
_FEWEST_TO_DECIDE = 10

_Stack = tuple[NDArray, NDArray]  # a blend's weights and bias


@dataclass(frozen=True)
class Choice:
    """The blend for production's rows, and the one for the source's, which have their own mix."""

    source: Blend
    production: Blend


@dataclass(frozen=True)
class Votes:
    """Labelled rows, and ``votes`` of the shape (n_recipes, n_rows, n_classes)."""

    votes: NDArray
    truth: NDArray
    weights: NDArray

    def __len__(self) -> int:
        return len(self.truth)

    @property
    def counts(self) -> NDArray:
        return np.bincount(self.truth, self.weights, self.votes.shape[2])

    @property
    def mix(self) -> NDArray:
        return (self.counts + 0.5) / (self.counts + 0.5).sum()

    def scores(self, weights: NDArray, bias: NDArray) -> NDArray:
        return np.tensordot(weights, self.votes, 1) + bias

    def loss(self, weights: NDArray, bias: NDArray) -> float:
        """Return a blend's weighted sum of log losses."""
        logs = log_softmax(self.scores(weights, bias), axis=1)
        return float(-self.weights @ logs[np.arange(len(self)), self.truth])


def choose(plan: Plan, answers: RecipeAnswers, held_out: int | None = None) -> Choice:
    """Choose both blends. It reads no label of the fold ``held_out``, which ``answers`` must lack."""
    source, target = (_votes(plan, answers, side) for side in Side)
    shares = np.array([plan.candidates.get(name, 0.0) for name in answers.recipes]) + 1e-9
    mix = _source_mix(plan, held_out)
    prior = _as_shares(shares), np.log(source.mix)
    penalty = plan.case.on_source + plan.case.per_row * source.weights.sum()
    weights, bias = fit_stacking(source, *prior, penalty, _SOURCE_SUM, _SOURCE_BIAS)
    if plan.drift.features_changed:
        step = float(np.interp(plan.drift.separation, _SEPARATIONS, (0, plan.case.retreat)))
        straight = np.array(answers.recipes) == "linear"
        weights, bias = _retreated(source, (weights, bias), prior, step, straight)
    bias = bias - np.log(source.mix)  # now for equally common classes
    for_source = production = _with_offset(plan, source, weights, bias + np.log(mix), mix)
    if plan.dataset.target is not None:
        own = votes(answers.probe.astype(float))
        weights, bias, mix = _for_target(plan, weights, bias, mix, source, target, own)
        rows = target if target.counts.min() >= _FEWEST_TO_DECIDE else source
        production = _with_offset(plan, rows, weights, bias, mix)
    production = _with_decision(plan, answers, for_source, production)
    return Choice(replace(for_source, decision=production.decision), production)


def cross_fitted(fits: Fits, recipes: list[str] | None = None) -> Predictions:
    """Answer every scored row by the blend that is chosen without its fold.

    It blends ``recipes``, or else the candidates.
    """
    scored, n_classes = fits.plan.scored_rows, len(fits.plan.dataset.classes)
    codes, probabilities = np.zeros(len(scored), np.intp), np.zeros((len(scored), n_classes))
    names = recipes or fits.usable()
    given = fits.answers(names).labelled
    for fold in np.unique(scored.fold).tolist():
        choice = choose(fits.plan, fits.answers(names, fold), fold)
        for side, blend in zip(Side, (choice.source, choice.production), strict=True):
            rows = (scored.fold == fold) & (scored.side == side)
            found = blend.predict(given[:, rows])
            codes[rows], probabilities[rows] = found.codes, found.probabilities
    return Predictions(codes, probabilities)


def recipe_alone(fits: Fits, recipe: str) -> Predictions:
    """Answer every scored row by one recipe, with the decisions that it would make by itself."""
    plan = fits.plan
    if plan.fits_threshold:
        return cross_fitted(fits, [recipe])
    return as_predictions(plan, recipe, fits.answers([recipe]).labelled[0])


def as_predictions(plan: Plan, recipe: str, answers: NDArray) -> Predictions:
    """Put the class shares, which recipes treat as equal, back into a recipe's answers."""
    odds = answers * _source_mix(plan, None)
    codes = (odds if plan.metric.name == "accuracy" else answers).argmax(axis=1)
    return Predictions(codes, odds / odds.sum(axis=1, keepdims=True))


def probe_probabilities(plan: Plan, answers: RecipeAnswers, blend: Blend) -> NDArray:
    """Return the probe's probabilities, out of fold for the labelled rows, which the fit learned."""
    given, target = answers.probe.copy(), np.flatnonzero(answers.rows.side == Side.TARGET)
    _, probed, labelled = np.intersect1d(plan.probe, answers.rows.rows[target], return_indices=True)
    given[:, probed] = answers.labelled[:, target[labelled]]
    return blend.predict(given).probabilities


def fit_stacking(
    rows: Votes, weights: NDArray, bias: NDArray, on_shares: float, on_sum: float, on_bias: float
) -> tuple[NDArray, NDArray]:
    """Return a blend's weights, which are at least 0, and its bias, by logistic regression on votes.

    The last three are penalties on moving the given weights' shares, their sum and the bias.
    """
    n_recipes, n_rows, n_classes = rows.votes.shape
    if n_rows == 0:
        return weights, bias
    flat = rows.votes.reshape(n_recipes, -1)
    own, shares = (np.arange(n_rows), rows.truth), weights / weights.sum()

    def loss(point: NDArray) -> tuple[float, NDArray]:
        current, moved = point[:n_recipes], point[n_recipes:] - bias
        scores = (current @ flat).reshape(n_rows, -1) + point[n_recipes:]
        scores = np.ascontiguousarray(scores.T)  # NumPy is slow along a short last axis
        scores -= scores.max(axis=0)
        errors = np.exp(scores)
        totals = errors.sum(axis=0)
        value = rows.weights @ (np.log(totals) - scores[own[::-1]])
        errors /= totals
        errors[own[::-1]] -= 1
        errors *= rows.weights
        off_shares, grown = current - shares * current.sum(), current.sum() - weights.sum()
        far = off_shares @ off_shares / _SMALL_MOVE
        penalty = (
            on_shares * _SMALL_MOVE * np.log1p(far) + on_sum * grown**2 + on_bias * moved @ moved
        )
        slopes = (
            flat @ errors.T.ravel()
            + on_shares / (1 + far) * (off_shares - off_shares @ shares)
            + on_sum * grown
        )
        return penalty / 2 + value, np.concatenate([slopes, errors.sum(axis=1) + on_bias * moved])

    bounds = [(0, None)] * n_recipes + [(None, None)] * n_classes
    start, options = np.concatenate([weights, bias]), {"maxiter": 100, "ftol": 1e-7}
    found = optimize.minimize(loss, start, jac=True, bounds=bounds, options=options).x
    # Where nothing predicts anything, a faint blend still ranks the rows.
    current = found[:n_recipes] if found[:n_recipes].sum() > 0.02 else 0.02 * shares
    return pruned(current), found[n_recipes:]


def pruned(weights: NDArray) -> NDArray:
    """Drop the members with next to no say, which are not worth their time at serving."""
    kept = weights * (weights >= min(_SMALLEST_SHARE * weights.sum(), weights.max()))
    return kept * (weights.sum() / kept.sum())


def _votes(plan: Plan, answers: RecipeAnswers, side: Side) -> Votes:
    """Return the recipes' votes on a sample of one table's scored rows."""
    scored, given = answers.rows, answers.labelled
    # A row of a class that its fit never saw says nothing about the recipes.
    learnable = given[:, np.arange(len(scored)), scored.truth].any(axis=0)
    rows = (scored.side == side) & learnable
    most = max(_STACKING_ROWS, _STACKING_CELLS // given.shape[2])
    some = stratified_rows(scored.truth, most, plan.settings.seed, among=rows)
    weights = scored.weights[some] * class_lift(scored.truth[rows], scored.truth[some])
    if len(some):  # a few heavy rows are no more evidence than a few light ones
        weights *= effective_rows(scored.weights[rows]) / scored.weights[rows].sum()
    return Votes(votes(given[:, some].astype(float)), scored.truth[some], weights)


def _source_mix(plan: Plan, held_out: int | None) -> NDArray:
    """Return the class shares of the source's rows outside a fold."""
    source = plan.dataset.source
    rows = source.trainable & (plan.folds.source != held_out)
    weights = (source.row_weights * plan.recency)[rows]
    counts = np.bincount(source.codes[rows], weights, len(plan.dataset.classes)) + 0.5
    return counts / counts.sum()


def _retreated(
    source: Votes, best: _Stack, prior: _Stack, step: float, straight: NDArray
) -> _Stack:
    """Move the source's best blend up to this share of the way back to the prior shares.

    The ``straight`` member keeps what it has won, since no other follows a trend beyond the source.
    """
    if not (len(source) and step and best[0][~straight].any()):
        return best
    shares, won = prior[0], _as_shares(best[0]) * straight
    if won.sum() > shares @ straight:
        shares = won + (1 - won.sum()) * _as_shares(shares * ~straight)
    level = fit_stacking(source, shares, prior[1], _FIXED, _SOURCE_SUM, _SOURCE_BIAS)
    whole_cost = source.loss(*level) / source.loss(*best) - 1
    step = min(step, np.sqrt(_RETREAT_COST / max(whole_cost, 1e-9)))  # it grows with the square
    return pruned(best[0] + step * (level[0] - best[0])), best[1] + step * (level[1] - best[1])


def _for_target(
    plan: Plan,
    weights: NDArray,
    bias: NDArray,
    mix: NDArray,
    source: Votes,
    target: Votes,
    own: NDArray,
) -> tuple[NDArray, NDArray, NDArray]:
    """Return the weights, bias and expected class mix for the target. ``own`` are the probe's votes."""
    case, diagnosis = plan.case, plan.diagnosis
    mass = plan.dataset.tables[-1].own_weights[plan.probe]
    if diagnosis is not None and plan.drift.new_mix:
        mixes = diagnosis.source_mix, diagnosis.target_mix
        before, after = (np.pad(m, (0, len(mix) - len(m))) + 1e-3 for m in mixes)
        mix = _as_shares(mix * after / before)
    bias = bias + np.log(mix)
    if plan.drift.features_changed and len(source):
        # Members that disagree more than they did on the source are guessing. The log-odds shrink
        # by as much, around the same mean probability.
        usual, found = (_disagreement(weights, given) for given in (source.votes, own))
        caution = float(np.clip(usual / found, *case.caution))
        scores = np.tensordot(weights, own, 1) + bias
        rates = _as_shares(mass @ softmax(scores, axis=1) + 1e-9)
        weights, bias = caution * weights, caution * bias + _shift_to(rates, caution * scores, mass)
    weights, bias = fit_stacking(target, weights, bias, case.on_target, _TARGET_SUM, case.on_rate)
    expected = mass @ softmax(np.tensordot(weights, own, 1) + bias, axis=1) + _MIX_ROWS * mix
    return weights, bias, _as_shares(expected).clip(1e-4)


def _disagreement(weights: NDArray, given: NDArray) -> float:
    """Return the variance of the members' votes on a row, apart from their mean votes."""
    shares, centred = _as_shares(weights), given - given.mean(axis=1, keepdims=True)
    return float(shares @ np.mean((centred - np.tensordot(shares, centred, 1)) ** 2, (1, 2))) + 1e-9


def _as_shares(amounts: NDArray) -> NDArray:
    return amounts / amounts.sum()


def _shift_to(rates: NDArray, scores: NDArray, mass: NDArray) -> NDArray:
    """Return what to add to the rows' log-odds so that their mean probabilities are ``rates``."""
    probabilities, lift = softmax(scores, axis=1), np.ones(len(rates))
    for _ in range(_SCALING_ROUNDS):
        lift = rates / _as_shares((mass / (probabilities @ lift)) @ probabilities + 1e-12)
    return np.log(lift)


def _with_offset(plan: Plan, rows: Votes, weights: NDArray, bias: NDArray, mix: NDArray) -> Blend:
    """Return the blend whose decisions suit the metric. A negligible class is never favoured."""
    offset = _decision_offset(plan.metric, rows, weights, bias, mix)
    return Blend(weights, bias, np.where(plan.negligible, offset.min(), offset))


def _with_decision(
    plan: Plan, answers: RecipeAnswers, for_source: Blend, production: Blend
) -> Blend:
    """Fit the user's ``decision``, if there is one."""
    if (rule := DecisionRule.of(plan.settings.decision)) is None:
        return production
    scored, labelled, probe = answers.rows, [], None
    for side, blend in zip(Side, (for_source, production), strict=True):
        rows = scored.side == side
        predictions = blend.predict(answers.labelled[:, rows])
        labelled.append(Answers(scored.truth[rows], predictions, scored.weights[rows]))
    if (target := plan.dataset.target) is not None:
        predictions = production.decide(probe_probabilities(plan, answers, production))
        probe = Answers(target.codes[plan.probe], predictions, target.own_weights[plan.probe])
    classes, positive = plan.dataset.classes, plan.metric.positive
    return fit_decision(rule, production, classes, positive, labelled[0], labelled[1], probe)


def _decision_offset(
    metric: Metric, rows: Votes, weights: NDArray, bias: NDArray, mix: NDArray
) -> NDArray:
    """Return what to add to log probabilities so that the likeliest class is best for the metric.

    For F1 it maximises the score that the calibrated probabilities expect, which is far smoother
    than the one that a few positive rows happen to give (Lipton et al. 2014).
    """
    if metric.name == "accuracy":
        return np.zeros(len(mix))
    if metric.name in ("balanced_accuracy", "roc_auc"):
        return -np.log(mix)
    if len(rows.truth) == 0:
        return -np.log(mix) / 2
    scores = rows.scores(weights, bias)
    mass = rows.weights * (mix / np.maximum(rows.counts, 1e-9))[rows.truth]
    expected = softmax(scores, axis=1) * mass[:, None]
    if metric.positive is not None:
        order = np.argsort(-expected[:, metric.positive] / mass)
        hits = np.cumsum(expected[order, metric.positive])
        threshold = np.clip(np.max(hits / (np.cumsum(mass[order]) + hits[-1])), 1e-4, 0.5)
        return np.log(1 / threshold - 1) * (np.arange(len(mix)) == metric.positive)

    def macro_f1(decision_offset: NDArray) -> float:
        called = (scores + decision_offset).argmax(axis=1)
        hits = np.bincount(called, expected[np.arange(len(called)), called], len(mix))
        return float(np.mean(hits / (np.bincount(called, mass, len(mix)) + expected.sum(axis=0))))

    return max((-power * np.log(mix) for power in np.linspace(0, 1, 11)), key=macro_f1)
