"""Logistic regression on the words of text or on sparse counts, beside the other columns.

It can also learn from guesses at the target's labels. Guesses that assume even classes teach a model
to split the common class in two when the other is rare. So the mix is estimated, and the guesses
count only as far as they are likely to be right.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import softmax
from scipy.stats import pmean

from fewshift.model.steps import Linear, Matrix, Softmax, StepPath, Sum, follow, stack_rows
from fewshift.model.words import Sentences, Terms, Tfidf
from fewshift.tables.text import RUN, joined, kinds, texts_of
from fewshift.training.linear import (
    DesignMatrix,
    level_term,
    log_probabilities,
    newton,
    number_term,
)
from fewshift.training.scaling import affordable
from fewshift.training.view import Fitted, View, balanced_weights, is_wide_sparse, stratified_rows

# The prior's standard deviation for a weight of each block. Like the figures below, they were chosen
# on other splits and periods than those that are reported.
_TERM_SPREAD, _VECTOR_SPREAD, _LEVEL_SPREAD, _NUMBER_SPREAD = 2.0, 2.5, 0.6, 0.3
# A term's prior widens with this power of its log-count ratio, of which it has at least this much.
_RATIO_POWER, _LEAST_RATIO = 0.7, 0.05
_IDF_POWER = 0.7
_RUN_GAIN = 0.5  # a word has several runs of characters, which must not outvote it
_TARGET_SHARE = 0.2  # of the weight, for the target's labelled rows
_NEWTON_STEPS, _ROUNDS = 4, 4
# The first model's say in each round's guesses, which keeps them from wandering off.
_ANCHOR = 0.3
_FEWEST_UNLABELLED, _MOST_UNLABELLED = 20, 20_000
_MOST_TERMS, _MOST_WEIGHTS = 200_000, 1_500_000  # of one column: 6 MB

# New words alone move the mean probability as if about this share of the rows had changed class.
# Only a larger change is believed.
_USUAL_CHANGE = 0.25
_MOST_GAIN = 4
_ESTIMATE_ROWS = 20  # what the estimated mix is worth, in labelled target rows
_SHARPNESS = 2.0  # log-odds for a standard deviation of the scores
_MATCHING_ROUNDS = 20
# Guesses count from the first precision on, and in full from the second.
_PRECISIONS = 0.6, 0.75
_LEANING = -4  # the power of the mean over the classes


def words(view: View, *, self_train: bool) -> Fitted:
    """Fit the labelled rows, and with ``self_train`` also guesses at the target's other rows."""
    first = view.once(_from_labels)
    adapted = _self_trained(first, view) if self_train else first
    return Fitted(adapted.path, first.path, view.reads)


def are_counts(values: Matrix) -> bool:
    """Say whether encoded rows are a wide sparse matrix with no negative cell."""
    return is_wide_sparse(values) and not np.any(values.data < 0)


@dataclass(frozen=True, eq=False)
class _Block:
    """Some features of the labelled and then the unlabelled rows, and the path to them."""

    path: StepPath
    values: Matrix
    spread: float

    @cached_property
    def _presence(self) -> Matrix:
        return self.values.sign().T

    def prior(self, mass: NDArray, outputs: int) -> NDArray:
        """Return each weight's standard deviation.

        Terms that tell a class from the others get more room (Wang and Manning 2012).
        """
        if not isinstance(self.path[-1], Tfidf):
            return np.full((self.values.shape[1], outputs), self.spread, np.float32)
        counts = self._presence @ mass
        totals = counts.sum(axis=1, keepdims=True)
        # One made-up row a class. It weighs as a row of the rarest does, whose counts are noisiest.
        made_up = np.max(np.square(mass).sum(axis=0) / mass.sum(axis=0).clip(1e-9))
        inside = counts[:, -outputs:] + made_up
        outside = (totals - counts[:, -outputs:]) / (mass.shape[1] - 1) + made_up
        ratio = np.log(inside / outside * (outside.sum(axis=0) / inside.sum(axis=0)))
        width = (abs(ratio) + _LEAST_RATIO) ** _RATIO_POWER
        usual = np.average(np.square(width).mean(axis=1), weights=totals[:, 0] + 1e-6)
        return self.spread * width / np.sqrt(usual)


class _Regression:
    """The ``table`` of weights that is fitted to ``mass``, each row's weight in each class."""

    def __init__(
        self, blocks: list[_Block], mass: NDArray, steps: int, start: NDArray | None = None
    ) -> None:
        outputs = mass.shape[1] if mass.shape[1] > 2 else 1
        priors = [*(block.prior(mass, outputs) for block in blocks), np.ones((1, outputs))]
        self.blocks, self.mass = blocks, mass
        self._design = DesignMatrix([block.values for block in blocks])
        self.table = newton(self._design, mass, np.vstack(priors, dtype=np.float32), steps, start)

    @cached_property
    def logs(self) -> NDArray:
        """The log probabilities of its own rows."""
        return log_probabilities(self._design.scores(self.table))

    @property
    def path(self) -> StepPath:
        *parts, bias = self._design.by_block(self.table)
        pairs, share = zip(self.blocks, parts, strict=True), bias[0] / len(parts)
        return Sum(tuple((*block.path, Linear(part, share)) for block, part in pairs)), Softmax()


def _from_labels(view: View) -> _Regression:
    """Fit the labelled rows. The unlabelled ones are in its blocks, with no mass."""
    codes, given = view.labelled.codes, view.target.codes
    unknown = stratified_rows(given, _MOST_UNLABELLED, view.given.seed, among=given < 0)
    mass = np.zeros((len(codes) + len(unknown), view.given.n_classes), np.float32)
    mass[np.arange(len(codes)), codes] = balanced_weights(codes, view.weights(_TARGET_SHARE))
    blocks = _blocks(view, np.concatenate([np.flatnonzero(given >= 0), unknown]))
    return _Regression(blocks, mass, _NEWTON_STEPS)


def _self_trained(first: _Regression, view: View) -> _Regression:
    """Refit with guessed labels, as far as held-out source rows show that they would be right."""
    known, codes = len(view.labelled), view.source.codes
    if len(first.mass) - known < _FEWEST_UNLABELLED:
        return first
    held = np.argsort(codes, kind="stable")[1::3]  # a third of each class
    mass = first.mass.copy()
    mass[held] = 0
    trial = _Regression(first.blocks, mass, _NEWTON_STEPS // 2).logs
    mix = _expected_mix(trial[held], codes[held], trial[known:], view.labelled.codes[len(codes) :])
    model, weight = first, _reliability(trial[held], codes[held], mix)
    for _ in range(_ROUNDS if weight else 0):
        logs = (_ANCHOR * first.logs + (1 - _ANCHOR) * model.logs)[known:]
        mass = np.vstack([first.mass[:known], weight * _pseudo_labels(logs, mix)], dtype=np.float32)
        model = _Regression(first.blocks, mass, 1, model.table)
    return model


def _blocks(view: View, target_rows: NDArray) -> list[_Block]:
    """Return the blocks of the source's rows and of these of the target's."""
    given = view.given
    table = stack_rows([view.source.values, view.target.values[target_rows]])
    if are_counts(given.source.values):
        return [_term_block((), table, 1.0)]
    blocks, most = [], min(_MOST_TERMS, _MOST_WEIGHTS // given.n_classes)
    for feature, source_texts in texts_of(given.source.values).items():
        if feature not in view.reads:
            continue
        texts = joined([source_texts, texts_of(given.target.values)[feature][target_rows]])
        if len(keys := texts.counts.commonest(most)):
            gain = np.where(kinds(keys) == RUN, _RUN_GAIN, 1.0)
            blocks.append(_term_block((Terms(feature, keys),), texts.counts.of_terms(keys), gain))
        if encoder := texts.corpus.encoder:
            path = (Sentences(feature, encoder),)
            blocks.append(_Block(path, texts.vectors(encoder), _VECTOR_SPREAD))
    for term in filter(None, map(affordable(view).once, (number_term, level_term))):
        values = follow(term, table)
        spread = _LEVEL_SPREAD if sparse.issparse(values) else _NUMBER_SPREAD
        blocks.append(_Block((*view.path, *term), values, spread))
    return blocks


def _term_block(path: StepPath, counts: Matrix, gain: NDArray | float) -> _Block:
    rows = np.bincount(counts.indices, counts.data > 0, counts.shape[1])
    rarity = (np.log((1 + counts.shape[0]) / (1 + rows)) + 1) ** _IDF_POWER
    step = Tfidf((gain * rarity * (rows > 0)).astype(np.float32))
    return _Block((*path, step), step(counts), _TERM_SPREAD)


def _expected_mix(held: NDArray, codes: NDArray, target: NDArray, given: NDArray) -> NDArray:
    """Estimate the target's class shares from the mean of its probabilities (Lipton et al. 2018).

    ``held`` are the log probabilities of held-out source rows with the labels ``codes``, ``target``
    those of the unlabelled rows, and ``given`` the labels that other target rows have.
    """
    n_classes = held.shape[1]
    before, confusion = _shares(codes, n_classes), _by_class(np.exp(held), codes)
    # Unknown words flatten the scores, which would hide a change. So their spread is put back.
    gain = np.clip(_spread(held) / _spread(target), 1, _MOST_GAIN)
    surplus = softmax(gain * target, axis=1).mean(axis=0) - before @ confusion
    centred = confusion - confusion.mean(axis=0)
    change = np.linalg.solve(centred @ centred.T + 1e-4 * np.eye(n_classes), centred @ surplus)
    belief = 1 - np.exp(-((abs(change).sum() / 2 / _USUAL_CHANGE) ** 4))
    mix = np.maximum(before + belief * change, before / 10)
    mix = _ESTIMATE_ROWS * mix / mix.sum() + np.bincount(given, minlength=n_classes)
    return mix / mix.sum()


def _reliability(held: NDArray, codes: NDArray, mix: NDArray) -> float:
    """Return from 0 to 1 how far guesses can be trusted, by their precision on held-out rows.

    It is taken at the source's class shares and at ``mix``, and the lower counts. The mean over the
    classes leans to the worst, so that a rare class of mostly wrong guesses stops them.
    """
    if len(np.unique(codes)) < len(mix):
        return 0.0
    before = _shares(codes, len(mix))
    rates = _by_class(np.eye(len(mix))[_matched(held, before).argmax(axis=1)], codes) + 1e-9
    worst = min(pmean(m * rates.diagonal() / (m @ rates), _LEANING) for m in (before, mix))
    return float(np.interp(worst, _PRECISIONS, (0, 1)))


def _pseudo_labels(logs: NDArray, mix: NDArray) -> NDArray:
    """Return each row's weight in its likeliest class, by its margin. Classes weigh the same."""
    probabilities = _matched(logs, mix)
    second, best = np.split(np.sort(probabilities, axis=1)[:, -2:], 2, axis=1)
    sure = (probabilities == best) * (best - second) ** 2
    totals = sure.sum(axis=0) + 1
    return sure / totals / np.mean(1 / totals)


def _matched(logs: NDArray, mix: NDArray) -> NDArray:
    """Return probabilities of a fixed sharpness whose means are ``mix``."""
    probabilities = softmax(_SHARPNESS * (logs - logs.mean(axis=0)) / _spread(logs), axis=1) + 1e-12
    for _ in range(_MATCHING_ROUNDS):
        probabilities *= mix / probabilities.mean(axis=0)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities


def _spread(logs: NDArray) -> float:
    """Return the standard deviation of a class's centred score from row to row."""
    return float(np.sqrt((logs - logs.mean(axis=1, keepdims=True)).var(axis=0).mean())) + 1e-9


def _shares(codes: NDArray, n_classes: int) -> NDArray:
    return (np.bincount(codes, minlength=n_classes) + 0.5) / (len(codes) + n_classes / 2)


def _by_class(values: NDArray, codes: NDArray) -> NDArray:
    """Return each class's mean row, drawn a little to the mean of all."""
    truth = np.eye(values.shape[1])[codes]
    usual = values.sum(axis=0) / max(len(values), 1)
    return (truth.T @ values + usual) / (truth.sum(axis=0) + 1)[:, None]
