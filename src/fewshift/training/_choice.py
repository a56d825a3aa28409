"""Choosing the blend, its calibration and its decisions from out-of-fold answers.

The blend starts from the plan's shares. Source rows calibrate it, and move it as far as they are like
the target's. It is then set to the target's class rates, and labelled target rows move it once more.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from fewshift.metrics import Metric
from fewshift.model import AnsweredRows, Blend, DecisionRule, fit_decision, votes
from fewshift.recipes import sample_rows
from fewshift.training._plan import Plan
from fewshift.training._scored_rows import Kind, ScoredRows
from fewshift.training._stacking import Votes, stack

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
