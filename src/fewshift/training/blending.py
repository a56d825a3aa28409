"""Gathering the fits' answers, and blending each fold's by a choice that never saw its labels."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import optimize
from scipy.special import log_softmax, softmax

from fewshift.errors import FewshiftError
from fewshift.evaluation.answers import Predictions
from fewshift.evaluation.metrics import Metric
from fewshift.model.blend import Blend, votes
from fewshift.model.decision import AnsweredRows, DecisionRule, fit_decision
from fewshift.training.fitting import Fit, UnitResult
from fewshift.training.folds import Kind, ScoredRows
from fewshift.training.plan import HeldOut, Plan
from fewshift.training.recipes import BASELINE
from fewshift.training.view import Fitted, sample_rows

# --- Logistic regression on the recipes' votes, with weights of at least 0, drawn to given ones.


_SMALLEST_SHARE = 0.02
# Beyond this squared move of the shares their penalty levels off, so that clear evidence prevails.
_SMALL_MOVE = 0.1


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

    def take(self, rows: NDArray) -> "Votes":
        return Votes(self.votes[:, rows], self.truth[rows], self.weights[rows])

    def loss(self, weights: NDArray, bias: NDArray) -> float:
        """Return a blend's weighted sum of log losses."""
        logs = log_softmax(np.tensordot(weights, self.votes, 1) + bias, axis=1)
        return float(-self.weights @ logs[np.arange(len(self)), self.truth])


def stack(
    rows: Votes, weights: NDArray, bias: NDArray, on_shares: float, on_sum: float, on_bias: float
) -> tuple[NDArray, NDArray]:
    """Minimise the log loss plus penalties on moving the weights' shares, their sum and the bias."""
    n_recipes, n_rows, n_classes = rows.votes.shape
    if n_rows == 0:
        return weights, bias
    flat = rows.votes.reshape(n_recipes, -1)
    own, shares = (np.arange(n_rows), rows.truth), weights / weights.sum()

    def loss(point: NDArray) -> tuple[float, NDArray]:
        ours, moved = point[:n_recipes], point[n_recipes:] - bias
        scores = (ours @ flat).reshape(n_rows, -1) + point[n_recipes:]
        scores = np.ascontiguousarray(scores.T)  # NumPy is slow along a short last axis
        scores -= scores.max(axis=0)
        errors = np.exp(scores)
        totals = errors.sum(axis=0)
        value = rows.weights @ (np.log(totals) - scores[own[::-1]])
        errors /= totals
        errors[own[::-1]] -= 1
        errors *= rows.weights
        astray, grown = ours - shares * ours.sum(), ours.sum() - weights.sum()
        far = astray @ astray / _SMALL_MOVE
        penalty = (
            on_shares * _SMALL_MOVE * np.log1p(far) + on_sum * grown**2 + on_bias * moved @ moved
        )
        slopes = (
            flat @ errors.T.ravel()
            + on_shares / (1 + far) * (astray - astray @ shares)
            + on_sum * grown
        )
        return penalty / 2 + value, np.concatenate([slopes, errors.sum(axis=1) + on_bias * moved])

    bounds = [(0, None)] * n_recipes + [(None, None)] * n_classes
    start, options = np.concatenate([weights, bias]), {"maxiter": 100, "ftol": 1e-7}
    found = optimize.minimize(loss, start, jac=True, bounds=bounds, options=options).x
    # Where nothing predicts anything, a faint blend still ranks the rows.
    ours = found[:n_recipes] if found[:n_recipes].sum() > 0.02 else 0.02 * shares
    return pruned(ours), found[n_recipes:]


def pruned(weights: NDArray) -> NDArray:
    """Drop the members with next to no say, which are not worth their time at serving."""
    kept = weights * (weights >= min(_SMALLEST_SHARE * weights.sum(), weights.max()))
    return kept * (weights.sum() / kept.sum())


# --- Choosing the blend, its calibration and its decisions from out-of-fold answers.
#
# The blend starts from the plan's shares. Source rows calibrate it, and move it as far as they are like
# the target's. It is then set to the target's class rates, and labelled target rows move it once more.


_MOST_CELLS = 40_000
# Penalties on moving the weights' sum and the bias, in units of one row's log loss.
_SOURCE_SUM, _SOURCE_BIAS, _TARGET_SUM = 0.5, 1.0, 8.0
# With a target, a clear gain on the source moves the shares however few its rows are.
_FULL_ROWS = 4000
# In the class mix that decisions expect, the estimate counts as this many of the target's rows.
_MIX_ROWS = 30
_SCALING_ROUNDS = 20
# With fewer labels of some class, the threshold is set on source rows.
_FEWEST_TO_DECIDE = 10


@dataclass(frozen=True)
class RecipeAnswers:
    """Recipes' probabilities, as (n_recipes, n_rows, n_classes), for ``rows`` and the plan's probe."""

    recipes: list[str]
    rows: ScoredRows
    labelled: NDArray
    unlabelled: NDArray

    def of(self, recipe: str) -> "RecipeAnswers":
        index = [self.recipes.index(recipe)]
        return RecipeAnswers([recipe], self.rows, self.labelled[index], self.unlabelled[index])


@dataclass(frozen=True)
class Choice:
    """The blend for production's rows, and the one for the source's, which have their own mix."""

    source: Blend
    production: Blend


def choose(plan: Plan, answers: RecipeAnswers, held_out: int | None = None) -> Choice:
    """Choose both blends. It reads no label of the fold ``held_out``, which ``answers`` must lack."""
    source, target = (_votes(plan, answers, kind) for kind in Kind)
    shares = np.array([plan.candidates.get(name, 0.0) for name in answers.recipes]) + 1e-9
    mix = _source_mix(plan, held_out)
    prior, penalty = (_as_shares(shares), np.log(source.mix)), plan.case.on_source
    if plan.diagnosis is not None:
        # What wins on the source may lean on what has since changed. So the further the tables lie
        # apart, the larger the part of its log loss that the source must save to move the shares.
        penalty *= min(1, len(source) / _FULL_ROWS)
        penalty += plan.case.on_drift * max(plan.diagnosis.overall, 0) * source.loss(*prior)
    weights, bias = stack(source, *prior, penalty, _SOURCE_SUM, _SOURCE_BIAS)
    bias = bias - np.log(source.mix)  # now for equally common classes
    plain = production = _blend(plan, source, weights, bias + np.log(mix), mix)
    own = votes(answers.unlabelled.astype(float))
    if plan.dataset.target is not None:
        weights, bias, mix = _for_target(plan, weights, bias, mix, target, own)
        rows = target if target.counts.min() >= _FEWEST_TO_DECIDE else source
        production = _blend(plan, rows, weights, bias, mix)
    production = _deciding(plan, answers, plain, production)
    return Choice(replace(plain, decision=production.decision), production)


def _votes(plan: Plan, answers: RecipeAnswers, kind: Kind) -> Votes:
    scored, given = answers.rows, answers.labelled
    # A row of a class that its fit never saw says nothing about the recipes.
    learnable = given[:, np.arange(len(scored)), scored.truth].any(axis=0)
    rows = np.flatnonzero((scored.kind == kind) & learnable)
    most = max(2000, _MOST_CELLS // given.shape[2])
    some = rows[sample_rows(scored.truth[rows], most, plan.settings.seed)]
    weights = scored.weights[some]
    if len(some) < len(rows):  # common classes gave way, and weigh more for it
        before, after = (np.bincount(scored.truth[r]) for r in (rows, some))
        weights = weights * (before / np.maximum(after, 1))[scored.truth[some]]
    return Votes(votes(given[:, some].astype(float)), scored.truth[some], weights)


def _source_mix(plan: Plan, held_out: int | None) -> NDArray:
    source = plan.dataset.source
    rows = source.taught & (plan.folds.source != held_out)
    weights = (source.row_weights * plan.recency)[rows]
    counts = np.bincount(source.codes[rows], weights, len(plan.dataset.classes)) + 0.5
    return counts / counts.sum()


def _for_target(
    plan: Plan, weights: NDArray, bias: NDArray, mix: NDArray, target: Votes, own: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """Return the weights, bias and expected class mix for the target."""
    case, diagnosis, changed = plan.case, plan.diagnosis, plan.drift.features_changed
    mass = plan.dataset.tables[-1].own_weights[plan.probe]
    scores, estimated, beliefs = np.tensordot(weights, own, 1) + bias, mix, (0.0, 0.0)
    if diagnosis is not None:
        mixes = diagnosis.source_mix, diagnosis.target_mix
        before, after = (np.pad(m, (0, len(mix) - len(m))) + 1e-3 for m in mixes)
        estimated = _as_shares(mix * after / before)
        # Only if nothing but the mix changed does Bayes' rule say that the odds take all of it.
        only_the_mix = diagnosis.class_mix_changed and not changed
        beliefs = (1.0, 0.0) if only_the_mix else (case.mix_belief, case.rate_belief)
    mix = _as_shares(mix * (estimated / mix) ** beliefs[0])
    caution = case.caution if changed else 1.0
    weights, bias = caution * weights, caution * bias + np.log(mix)
    if beliefs[1]:
        # The mean probability is the class rate if only the features changed, and the diagnosis's
        # mix if only the mix did. Both have seen the same shift, so a move they share counts once.
        own_rates = _as_shares(mass @ softmax(scores + np.log(mix), axis=1) + 1e-9)
        shared = np.median([mix, own_rates, estimated], axis=0)
        wanted = _as_shares(own_rates + beliefs[1] * (estimated - shared))
        shift = _shift_to(wanted, caution * scores + np.log(mix), mass)
        bias = bias + shift * len(mass) / (len(mass) + _MIX_ROWS)
    weights, bias = stack(target, weights, bias, case.on_target, _TARGET_SUM, case.on_rate)
    expected = mass @ softmax(np.tensordot(weights, own, 1) + bias, axis=1) + _MIX_ROWS * mix
    return weights, bias, _as_shares(expected).clip(1e-4)


def _as_shares(amounts: NDArray) -> NDArray:
    return amounts / amounts.sum()


def _shift_to(rates: NDArray, scores: NDArray, mass: NDArray) -> NDArray:
    """Return what to add to the rows' log-odds so that their mean probabilities are ``rates``."""
    chances, lift = softmax(scores, axis=1), np.ones(len(rates))
    for _ in range(_SCALING_ROUNDS):
        lift = rates / _as_shares((mass / (chances @ lift)) @ chances + 1e-12)
    return np.log(lift)


def _blend(plan: Plan, rows: Votes, weights: NDArray, bias: NDArray, mix: NDArray) -> Blend:
    offset = _decision_offset(plan.metric, rows, weights, bias, mix)
    return Blend(weights, bias, np.where(plan.strays, offset.min(), offset))


def _deciding(plan: Plan, answers: RecipeAnswers, plain: Blend, production: Blend) -> Blend:
    """Fit the user's ``decision``, if there is one."""
    if (rule := DecisionRule.of(plan.settings.decision)) is None:
        return production
    sides = []
    for kind, blend in zip(Kind, (plain, production), strict=True):
        rows = answers.rows.kind == kind
        chances = blend.predict(answers.labelled[:, rows]).probabilities
        sides.append(AnsweredRows(chances, answers.rows.truth[rows], answers.rows.weights[rows]))
    own, target = None, plan.dataset.target
    if target is not None:
        own = AnsweredRows(
            unseen_chances(plan, answers, production), None, target.own_weights[plan.probe]
        )
    return fit_decision(
        rule, production, plan.dataset.classes, plan.metric.positive, sides[0], sides[1], own
    )


def unseen_chances(plan: Plan, answers: RecipeAnswers, blend: Blend) -> NDArray:
    """Return the probe's probabilities, out of fold for the labelled rows, which the fit learned."""
    given, target = answers.unlabelled.copy(), np.flatnonzero(answers.rows.kind == Kind.TARGET)
    _, probed, labelled = np.intersect1d(plan.probe, answers.rows.rows[target], return_indices=True)
    given[:, probed] = answers.labelled[:, target[labelled]]
    return blend.predict(given).probabilities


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
    scores = np.tensordot(weights, rows.votes, 1) + bias
    mass = (
        rows.weights
        * (mix / np.maximum(np.bincount(rows.truth, rows.weights, len(mix)), 1e-9))[rows.truth]
    )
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


# --- Gathering the fits' answers, and blending each fold's by a choice that never saw its labels.


class Fits:
    """A plan's fits by recipe and held-out folds. The order of the results does not matter."""

    def __init__(self, plan: Plan, results: Iterable[UnitResult]) -> None:
        self.plan = plan
        self.by_recipe: dict[str, dict[HeldOut, Fit]] = defaultdict(dict)
        for result in results:
            for fit in result.fits:
                self.by_recipe[fit.recipe][fit.held_out] = fit

    def fitted(self, recipe: str) -> Fitted:
        fitted = self.by_recipe[recipe][()].fitted
        assert fitted is not None
        return fitted

    def error(self, recipe: str) -> str | None:
        fits = self.by_recipe[recipe]
        return next((fits[key].error for key in sorted(fits) if fits[key].error), None)

    @cached_property
    def scored(self) -> list[str]:
        """The recipes that were fitted on all rows, and without each fold."""
        return [
            r.name for r in self.plan.recipes if self._count(r.name, 0, 1) > self.plan.folds.count
        ]

    @cached_property
    def usable(self) -> list[str]:
        """The candidates with all their fits; failing those, the baseline."""
        return self._usable(self.plan)

    def _usable(self, plan: Plan) -> list[str]:
        nested = plan.nested and plan.folds.count > 2
        usable = [
            n for n in self.scored if n in plan.candidates and (self._nested(n) or not nested)
        ]
        if not usable and BASELINE not in self.scored:
            raise FewshiftError(f"No recipe could be fitted. {BASELINE}: {self.error(BASELINE)}")
        return usable or [BASELINE]

    def answers(self, recipes: list[str], without: int | None = None) -> RecipeAnswers:
        """Return each scored row's answers from the fits that lack its fold.

        With ``without``, that fold's rows are left out, and the fits lack it too where there are such.
        """
        plan, folds = self.plan, self.plan.scored_rows.fold
        nested = without is not None and all(map(self._nested, recipes))
        labelled = np.zeros((len(recipes), len(folds), len(plan.dataset.classes)), np.float32)
        for fold in set(range(plan.folds.count)) - {without}:
            key = (
                (min(fold, without), max(fold, without))
                if nested and without is not None
                else (fold,)
            )
            own = folds[np.isin(folds, key)] == fold
            for index, recipe in enumerate(recipes):
                labelled[index, folds == fold] = _given(self.by_recipe[recipe][key].answers)[own]
        whole: HeldOut = () if without is None else (without,)
        unlabelled = np.stack([_given(self.by_recipe[name][whole].unlabelled) for name in recipes])
        rows = folds != without
        if without is not None and plan.nested and not nested:
            rows[:] = False  # the other folds' answers were learned from this one
        # The blend, like the recipes, should suit the recent rows.
        scored = plan.scored_rows
        weights, ours = scored.weights.astype(float), scored.kind == Kind.SOURCE
        weights[ours] *= plan.without(whole).recency[scored.rows[ours]]
        scored = replace(scored, weights=weights)
        return RecipeAnswers(recipes, scored.take(rows), labelled[:, rows], unlabelled)

    def cross_fitted(self, recipes: list[str] | None = None) -> Predictions:
        """Answer every scored row by the blend that is chosen without its fold.

        It blends ``recipes``, or else the candidates of that fold's strategy.
        """
        scored, n_classes = self.plan.scored_rows, len(self.plan.dataset.classes)
        codes, probabilities = np.zeros(len(scored), np.intp), np.zeros((len(scored), n_classes))
        for fold in np.unique(scored.fold).tolist():
            plan = self.plan.without((fold,))
            names = recipes or self._usable(plan)
            choice, given = (
                choose(plan, self.answers(names, fold), fold),
                self.answers(names).labelled,
            )
            for kind, blend in zip(Kind, (choice.source, choice.production), strict=True):
                rows = (scored.fold == fold) & (scored.kind == kind)
                found = blend.predict(given[:, rows])
                codes[rows], probabilities[rows] = found.codes, found.probabilities
        return Predictions(codes, probabilities)

    def alone(self, recipe: str) -> Predictions:
        """Answer every scored row by one recipe, with the decisions that it would make by itself.

        The baseline answers as plain LightGBM does, with its likeliest class.
        """
        plan = self.plan
        if recipe != BASELINE and (plan.metric.name == "f1" or plan.settings.decision):
            return self.cross_fitted([recipe])
        return as_predictions(plan, recipe, self.answers([recipe]).labelled[0])

    def _count(self, recipe: str, *sizes: int) -> int:
        fits = self.by_recipe[recipe].values()
        return sum(len(fit.held_out) in sizes and fit.error is None for fit in fits)

    def _nested(self, recipe: str) -> bool:
        count = self.plan.folds.count
        return count > 2 and self._count(recipe, 2) == count * (count - 1) // 2


def as_predictions(plan: Plan, recipe: str, answers: NDArray) -> Predictions:
    """Put the class shares, which recipes treat as equal, back into a recipe's answers."""
    odds = answers if recipe == BASELINE else answers * plan.dataset.class_counts
    codes = (odds if plan.metric.name == "accuracy" else answers).argmax(axis=1)
    return Predictions(codes, odds / odds.sum(axis=1, keepdims=True))


def _given(answers: NDArray | None) -> NDArray:
    assert answers is not None
    return answers
