"""Calibrating the fits that ship, where they are not like those that the blend was chosen on.

Of a large table, the fits that answer out of fold see a sample, and those that ship many times as
many rows. Their trees then differ in how sure they are, and the mean probability of a rare class,
which lies in the few surest rows, by a fifth. So some rows are kept from them, to calibrate on.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fewshift.evaluation.answers import Answers, effective_rows
from fewshift.model.blend import Blend, votes
from fewshift.model.decision import DecisionRule, fit_decision
from fewshift.training.blending import Choice, Votes, fit_stacking, probe_probabilities
from fewshift.training.fitting import Fits, RecipeAnswers, answers_of
from fewshift.training.folds import Side
from fewshift.training.outcome import TableAnswers

# Penalties, in rows' log losses. The temperature moves only on the evidence of many rare rows. The
# bias is all but free, since the rows are weighted to the class rates of the whole source.
_ON_TEMPERATURE, _ON_BIAS = 8.0, 1e-3


def calibrated(
    fits: Fits,
    answers: RecipeAnswers,
    choice: Choice,
    out_of_fold: Mapping[Side, TableAnswers],
) -> Blend:
    """Return production's blend, corrected by what its members make of the source's spare rows."""
    plan, dataset, blend = fits.plan, fits.plan.dataset, choice.production
    source, spare, n_classes = dataset.source, plan.folds.spare, len(dataset.classes)
    present, truth = np.unique(source.codes[spare], return_inverse=True)
    if len(present) < 2:
        return blend
    members = np.flatnonzero(choice.source.weights)
    paths = (fits.fitted(answers.recipes[index]).source_path for index in members)
    given = np.stack([answers_of(path, source.values[spare], n_classes) for path in paths])
    scores = np.tensordot(choice.source.weights[members], votes(given), 1)[None, :, present]
    labelled, mass = source.trainable, source.row_weights * plan.recency
    totals = np.bincount(source.codes[labelled], mass[labelled])[present]
    weights = mass[spare] * (totals / np.bincount(truth, mass[spare]))[truth]
    weights *= effective_rows(weights) / weights.sum()
    rows, before = Votes(scores, truth, weights), choice.source.bias[present]
    factor, after = fit_stacking(rows, np.ones(1), before, 0, _ON_TEMPERATURE, _ON_BIAS)
    # A class without spare rows keeps its odds against the commonest.
    shift = np.full(n_classes, (after - before)[totals.argmax()])
    shift[present] = after - before
    blend = replace(blend, weights=factor * blend.weights, bias=blend.bias + shift)
    if (target := dataset.target) is None:
        return blend
    # A threshold that rests on the target's own probabilities must follow them.
    predictions = blend.decide(probe_probabilities(plan, answers, blend))
    own = Answers(target.codes[plan.probe], predictions, target.own_weights[plan.probe])
    rule, scored = DecisionRule.of(plan.settings.decision), map(out_of_fold.get, Side)
    return fit_decision(rule, blend, dataset.classes, plan.metric.positive, *scored, own=own)
