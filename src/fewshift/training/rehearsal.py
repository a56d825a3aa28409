"""One fit's strategy, from the labels that it may see and from the job's own history.

History is a source with times, or one that holds earlier targets whose labels have come.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from fewshift.findings import Finding
from fewshift.model.blend import votes
from fewshift.threads import one_blas_thread
from fewshift.training.blending import Votes, fit_stacking, pruned
from fewshift.training.dataset import Dataset
from fewshift.training.fitting import answers_of, fit_unit
from fewshift.training.folds import Side
from fewshift.training.forecast import Backdated, backdate, known_earlier, newest_rows
from fewshift.training.plan import HeldOutFolds, Plan, Strategy, Unit, strategy_of
from fewshift.training.portfolio import Case, Traits, default_portfolio, is_all_words, traits_of
from fewshift.training.recipes import read_asked
from fewshift.training.scaling import compact, numeric, principal
from fewshift.training.shift import measure_shift, read_drift
from fewshift.training.view import FitRows, View, stratified_rows

# A rehearsal's rows are of one period and lean the same way, so they count as at most this many.
_MOST_ROWS_BELIEVED = 400
# So it needs few earlier and later rows, and only the recipes with this share of each side's blend.
_REHEARSAL_ROWS, _LEADING_SHARE = (2000, 800), 0.6
_FEWEST_LATER_ROWS = 30
# The log loss, summed over those rows, by which a rehearsal must win to halve the prior's say.
_PRIOR_ODDS = 3.0
_ADAPTED_SHARES = np.array([0.0, 0.5, 1.0])
# Penalties that let a side's temperature and class rates follow the later rows, but stay finite.
_ON_TEMPERATURE, _ON_RATES = 0.5, 0.1
# A share that lies further than this from the portfolio's is worth a note.
_NOTABLE_CHANGE = 0.25

# As shares of the rows: for a slow drift, and for a rule that has lately changed.
_HALF_LIVES = (1 / 4, 1 / 16)
# The history is cut into blocks, and each of the last quarter is forecast from all before it.
_BLOCKS, _FORECAST_BLOCKS = 32, 8
# With fewer rows than this a block has about three, and every choice is noise.
_FEWEST_DATED_ROWS = 100
# These keep the choice of a half-life to a few hundredths of a second, since each fold makes it.
_RIDGE_ROWS, _RIDGE_AXES, _CURVED_FEATURES = 8000, 48, 48
# Ridge penalties, in rows. The curved features overfit more readily.
_PENALTY, _CURVED_PENALTY = 30.0, 100.0
# In standard errors: a shorter memory costs rows, so it must win clearly.
_CLEAR_GAIN = 1.64


@one_blas_thread()
def rehearsed(draft: Plan, held_out: HeldOutFolds) -> Strategy:
    """Return the strategy of the fit without these folds. It reads none of their labels."""
    settings, folds, whole = draft.settings, draft.folds, draft.dataset
    dataset = replace(
        whole,
        source=whole.source.hiding(np.isin(folds.source, held_out)),
        target=whole.target and whole.target.hiding(np.isin(folds.target, held_out)),
    )
    if not dataset.source.trainable.any():  # the source is one group
        return draft.strategy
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
    if (half_life := _best_half_life(dataset, settings.seed)) is None:
        return strategy
    note = Finding(
        "recency", "Recent rows count for more, since that forecast the latest ones better."
    )
    return replace(strategy, half_life=half_life, notes=(*strategy.notes, note))


def _with_rehearsed_shares(plan: Plan, traits: Traits) -> Strategy:
    """Share the blend between the two sides of the portfolio's rule, as the last period scores them."""
    dataset, settings, portfolio = plan.dataset, plan.settings, default_portfolio()
    latest = newest_rows(dataset)
    if latest is None or plan.diagnosis is None or not read_asked(settings.recipes).default:
        return plan.strategy
    unseen = latest & dataset.source.trainable & ~known_earlier(dataset, Side.SOURCE, latest)
    if unseen.sum() < _FEWEST_LATER_ROWS:
        return plan.strategy
    # The leading recipes keep every column, so ranking these rows anew would only take time.
    past = backdate(plan, Side.SOURCE, latest, unseen, _REHEARSAL_ROWS, plan.diagnosis.scores)
    # A period in which nothing changed cannot show what adapting is worth.
    if past is None or not past.plan.drift.features_changed:
        return plan.strategy
    unlabelled, sides = replace(traits, has_target_labels=False), (False, True)
    plain, adapted = (_votes(past, portfolio.case(unlabelled, clustered=side)) for side in sides)
    if plain is None or adapted is None:
        return plan.strategy
    prior = float(portfolio.is_clustered(traits))
    losses = np.array([_loss(past, (1 - s) * plain + s * adapted) for s in _ADAPTED_SHARES])
    share = softmax(-losses - 2 * _PRIOR_ODDS * abs(_ADAPTED_SHARES - prior)) @ _ADAPTED_SHARES
    mixed, clustered = (plan.with_case(portfolio.case(traits, clustered=s)).strategy for s in sides)
    names = mixed.candidates | clustered.candidates
    both = np.array(
        [[side.candidates.get(name, 0.0) for name in names] for side in (mixed, clustered)]
    )
    shares = dict(zip(names, pruned([1 - share, share] @ both).tolist(), strict=True))
    lost = {name for name in names if names[name] and not shares[name]}
    kept = {name: shares[name] for name in names if name not in lost}
    recipes = {r.name: r for r in mixed.recipes + clustered.recipes if r.name not in lost}
    text = f"A rehearsal on the source's latest rows gives self-training {share:.0%} of the blend."
    notes = (Finding("rehearsed_shares", text),) if abs(share - prior) > _NOTABLE_CHANGE else ()
    leading = clustered if share > 0.5 else mixed
    return replace(
        leading, recipes=tuple(recipes.values()), candidates=kept, notes=mixed.notes + notes
    )


def _votes(past: Backdated, case: Case) -> NDArray | None:
    """Fit a side's leading recipes on the earlier rows, and blend their votes on the later ones."""
    plan = past.plan.with_case(case)
    names = sorted(plan.candidates, key=plan.candidates.__getitem__, reverse=True)
    count = 1 + np.searchsorted(np.cumsum([plan.candidates[n] for n in names]), _LEADING_SHARE)
    fits = fit_unit(plan, Unit(tuple(names[:count]), ((),)))
    paths = {fit.recipe: fit.fitted.path for fit in fits if fit.fitted}
    given = [answers_of(p, past.later.values, len(plan.dataset.classes)) for p in paths.values()]
    shares = [plan.candidates[name] for name in paths]
    return np.average(votes(np.stack(given)), 0, shares) if paths else None


def _loss(past: Backdated, blended: NDArray) -> float:
    """Sum the log loss on the later rows, at the temperature and class rates that suit them."""
    given = Votes(blended[None], past.later.codes, past.later.row_weights)
    best = fit_stacking(given, np.ones(1), np.log(given.mix), 0, _ON_TEMPERATURE, _ON_RATES)
    return given.loss(*best) * min(1, _MOST_ROWS_BELIEVED / len(given))


def _best_half_life(dataset: Dataset, seed: int) -> float | None:
    """Return the half-life that would have forecast the source's latest labels clearly best.

    Ridge regression on the columns and on random curved features stands in for the recipes.
    """
    source = dataset.source
    if source.times is None or source.trainable.sum() < _FEWEST_DATED_ROWS:
        return None
    rows = stratified_rows(source.codes, _RIDGE_ROWS, seed, among=source.trainable)
    ages, weights = source.ages[rows], source.row_weights[rows]
    codes = np.unique(source.codes[rows], return_inverse=True)[1]
    block, truth = (ages * _BLOCKS).astype(int), np.eye(codes.max() + 1)[codes]
    tested = [b for b in np.unique(block)[:-1] if b < _FORECAST_BLOCKS]
    if not tested:
        return None
    features, penalty = _ridge_features(
        FitRows(source.values[rows], codes, weights), dataset.levels, seed
    )
    blocks, both = np.unique(block), np.hstack([features, truth])
    sums = np.stack([(features.T * weights)[:, block == b] @ both[block == b] for b in blocks])

    def losses(half_life: float) -> NDArray:
        found = []
        for b in tested:
            decay = 0.5 ** ((blocks[blocks > b] - b - 1) / _BLOCKS / half_life)
            gram, moments = np.hsplit(np.tensordot(decay, sums[blocks > b], 1), [len(penalty)])
            answers = features[block == b] @ np.linalg.solve(gram + np.diag(penalty), moments)
            errors = answers.clip(0, 1) - truth[block == b]
            # A new class rate alone is no reason to forget rows: the blend's bias follows it.
            errors -= errors.mean(axis=0)
            found.append(weights[block == b] * (errors**2).sum(axis=1))
        return np.concatenate(found)

    best, least = None, losses(np.inf)
    for half_life in _HALF_LIVES:
        gains = least - (found := losses(half_life))
        if gains.mean() > _CLEAR_GAIN * gains.std() / np.sqrt(len(gains)):
            best, least = half_life, found
    return best


def _ridge_features(rows: FitRows, levels: NDArray, seed: int) -> tuple[NDArray, NDArray]:
    """Return a constant, the scaled columns and curved features of them, with each one's penalty."""
    view = compact(numeric(View.alone(rows, levels, seed)))
    flat = principal(view, _RIDGE_AXES).source.values
    rng, spread = np.random.default_rng(seed), np.sqrt(flat.var(axis=0).sum()) or 1.0
    waves = rng.normal(size=(flat.shape[1], _CURVED_FEATURES)) * 2 / spread
    curved = np.cos(flat @ waves + rng.uniform(0, 2 * np.pi, _CURVED_FEATURES))
    penalty = np.repeat([1e-6, _PENALTY, _CURVED_PENALTY], [1, flat.shape[1], _CURVED_FEATURES])
    return np.hstack([np.ones((len(flat), 1)), flat, curved]), penalty
