"""One fit's strategy, from the labels that it may see and from the job's own history.

History is a source with times, or one that holds earlier targets whose labels have come.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from fewshift.model.blend import votes
from fewshift.threads import one_blas_thread
from fewshift.training.blending import Votes, pruned, stack
from fewshift.training.fitting import answers_of, fit_unit
from fewshift.training.folds import Kind
from fewshift.training.forecast import Hindsight, before, known_earlier, newest_rows
from fewshift.training.plan import (
    HeldOut,
    Plan,
    Strategy,
    Unit,
    best_half_life,
    draft_plan,
    strategy_of,
)
from fewshift.training.portfolio import (
    Traits,
    default_portfolio,
    is_all_words,
    read_asked,
    traits_of,
)
from fewshift.training.shift import measure_shift, read_drift

# A rehearsal's rows are of one period and lean the same way, so they count as at most this many.
_MOST_ROWS_BELIEVED = 400
# So it needs few earlier and later rows, and only the recipes with this share of each side's blend.
_MOST_ROWS, _LEADING_SHARE = (2000, 800), 0.6
_FEWEST_LATER_ROWS = 30
# The log loss, summed over those rows, by which a rehearsal must win to halve the prior's say.
_PRIOR_ODDS = 3.0
_ADAPTED_SHARES = np.array([0.0, 0.5, 1.0])
# Penalties that let a side's temperature and class rates follow the later rows, but stay finite.
_ON_TEMPERATURE, _ON_RATES = 0.5, 0.1
# A share that lies further than this from the portfolio's is worth a note.
_NOTABLE_CHANGE = 0.25


def rehearsed(draft: Plan, held_out: HeldOut) -> Strategy:
    """Return the strategy of the fit without these folds. It reads none of their labels."""
    settings, folds, whole = draft.settings, draft.folds, draft.dataset
    dataset = replace(
        whole,
        source=whole.source.hiding(np.isin(folds.source, held_out)),
        target=whole.target and whole.target.hiding(np.isin(folds.target, held_out)),
    )
    if not dataset.source.taught.any():  # the source is one group
        return draft.strategy
    with one_blas_thread():
        diagnosis, drift = draft.diagnosis, draft.drift
        # The learner of words reads no diagnosis, which then only bears on the target's answers.
        only_words = is_all_words(whole) and not settings.recipes
        in_time = draft.in_time
        if held_out and diagnosis is not None and in_time and (draft.nested or not only_words):
            diagnosis = measure_shift(dataset, settings.seed, settings.trust, diagnosis.scores)
            drift = read_drift(dataset, diagnosis, settings.trust)
        traits = traits_of(dataset, drift, settings.seed)
        strategy = strategy_of(whole, diagnosis, settings, drift, default_portfolio().case(traits))
        # A fit without two folds enters no blend of its own, so it needs no shares.
        if len(held_out) < 2 and in_time and traits.features_changed and not only_words:
            own = replace(draft, dataset=dataset, strategies={(): strategy})
            strategy = _with_rehearsed_shares(own, traits)
        if (half_life := best_half_life(dataset, settings.seed)) is None:
            return strategy
    note = "Recent rows count for more, since that forecast the latest ones better."
    return replace(strategy, half_life=half_life, notes=(*strategy.notes, note))


def _with_rehearsed_shares(plan: Plan, traits: Traits) -> Strategy:
    """Share the blend between the two sides of the portfolio's rule, as the last period scores them."""
    dataset, settings, portfolio = plan.dataset, plan.settings, default_portfolio()
    latest = newest_rows(dataset)
    if latest is None or plan.diagnosis is None or not read_asked(settings.recipes).default:
        return plan.strategy
    unseen = latest & dataset.source.taught & ~known_earlier(dataset, Kind.SOURCE, latest)
    if unseen.sum() < _FEWEST_LATER_ROWS:
        return plan.strategy
    # The leading recipes keep every column, so ranking these rows anew would only take time.
    past = before(plan, Kind.SOURCE, latest, unseen, _MOST_ROWS, plan.diagnosis.scores)
    # A period in which nothing changed cannot show what adapting is worth.
    if past is None or past.diagnosis is None or not past.diagnosis.features_changed:
        return plan.strategy
    drift = read_drift(past.dataset, past.diagnosis, settings.trust)
    cases = (
        portfolio.case(replace(traits, has_target_labels=False), clustered=s) for s in (False, True)
    )
    plain, adapted = (
        _votes(past, draft_plan(past.dataset, past.diagnosis, settings, drift, c)) for c in cases
    )
    if plain is None or adapted is None:
        return plan.strategy
    prior = float(portfolio.is_clustered(traits))
    losses = np.array([_loss(past, (1 - s) * plain + s * adapted) for s in _ADAPTED_SHARES])
    share = softmax(-losses - 2 * _PRIOR_ODDS * abs(_ADAPTED_SHARES - prior)) @ _ADAPTED_SHARES
    ours, theirs = (
        strategy_of(
            dataset, plan.diagnosis, settings, plan.drift, portfolio.case(traits, clustered=side)
        )
        for side in (False, True)
    )
    names = ours.candidates | theirs.candidates
    both = np.array([[side.candidates.get(name, 0.0) for name in names] for side in (ours, theirs)])
    shares = dict(zip(names, pruned([1 - share, share] @ both).tolist(), strict=True))
    lost = {name for name in names if names[name] and not shares[name]}
    note = f"A rehearsal on the source's latest rows gives self-training {share:.0%} of the blend."
    return replace(
        theirs if share > 0.5 else ours,
        recipes=tuple(
            {r.name: r for r in ours.recipes + theirs.recipes if r.name not in lost}.values()
        ),
        candidates={name: shares[name] for name in names if name not in lost},
        notes=(*ours.notes, *[note] * bool(abs(share - prior) > _NOTABLE_CHANGE)),
    )


def _votes(past: Hindsight, plan: Plan) -> NDArray | None:
    """Fit a side's leading recipes on the earlier rows, and blend their votes on the later ones."""
    names = sorted(plan.candidates, key=plan.candidates.__getitem__, reverse=True)
    count = 1 + np.searchsorted(np.cumsum([plan.candidates[n] for n in names]), _LEADING_SHARE)
    fits = fit_unit(plan, Unit(tuple(names[:count]), ((),))).fits
    paths = {fit.recipe: fit.fitted.path for fit in fits if fit.fitted}
    given = [
        answers_of(path, past.later.values, len(past.dataset.classes)) for path in paths.values()
    ]
    shares = [plan.candidates[name] for name in paths]
    return np.average(votes(np.stack(given)), 0, shares) if paths else None


def _loss(past: Hindsight, blended: NDArray) -> float:
    """Sum the log loss on the later rows, at the temperature and class rates that suit them."""
    given = Votes(blended[None], past.later.codes, past.later.row_weights)
    loss = given.loss(*stack(given, np.ones(1), np.log(given.mix), 0, _ON_TEMPERATURE, _ON_RATES))
    return loss * min(1, _MOST_ROWS_BELIEVED / len(given))
