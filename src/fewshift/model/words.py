"""The steps that read text, and what a model makes of a text column: how much, and by which words."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from fewshift.model.sentences import SentenceEncoder
from fewshift.model.steps import Linear, Matrix, StepPath, Sum
from fewshift.tables.text import WORD, Spans, Texts, kinds, texts_of, with_texts

# The texts that a summary reads, and the rows on which it measures their effect.
_SUMMARY_ROWS, _SUMMARY_CHARACTERS, _EFFECT_ROWS = 1000, 300_000, 100
# A stored word is in this many rows, so that it is no one person's.
_ROWS_OF_A_STORED_WORD = 5
_MOST_WORDS, _MOST_IN_A_REASON = 6, 4
_LEAST_SHARE = 0.3  # of the strongest word's effect, for another to be named
_LEAST_KNOWN = 0.25  # of a text's words, for it to count as read


@dataclass(frozen=True, eq=False)
class Terms:
    """How often one feature's text has each term of a vocabulary, which is their sorted ``keys``."""

    feature: int
    keys: NDArray

    def __call__(self, rows: NDArray) -> Matrix:
        return texts_of(rows)[self.feature].counts.of_terms(self.keys).astype(rows.dtype)


@dataclass(frozen=True, eq=False)
class Tfidf:
    """Sublinear counts times each term's ``gain``, in sparse rows of unit length.

    A count c above 1 becomes 1 + log c. A gap or a negative count becomes 0.
    """

    gain: NDArray

    def __call__(self, rows: Matrix) -> Matrix:
        rows = sparse.csr_matrix(rows)
        cells = np.fmax(rows.data, 0)
        cells = (np.minimum(cells, 1) + np.log(np.maximum(cells, 1))) * self.gain[rows.indices]
        squares = sparse.csr_matrix((cells * cells, rows.indices, rows.indptr), rows.shape)
        lengths = np.sqrt(squares @ np.ones(rows.shape[1], cells.dtype) + 1e-30)
        cells /= np.repeat(lengths, np.diff(rows.indptr))
        return sparse.csr_matrix((cells, rows.indices, rows.indptr), rows.shape)


@dataclass(frozen=True, eq=False)
class Sentences:
    """The sentence vectors of one feature's text."""

    feature: int
    encoder: SentenceEncoder

    def __call__(self, rows: NDArray) -> NDArray:
        return texts_of(rows)[self.feature].vectors(self.encoder).astype(rows.dtype, copy=False)


def word_paths(path: StepPath) -> tuple[StepPath, ...]:
    """Return the paths that a member adds up first, which is where the steps of text stand."""
    return path[0].paths if isinstance(path[0], Sum) else ()


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """One feature's terms in a blend's members, each with its member's weight in the blend."""

    parts: tuple[tuple[Terms, Tfidf, Linear, float], ...]

    @classmethod
    def by_feature(cls, paths: Iterable[StepPath], weights: Iterable[float]) -> dict[int, Self]:
        """Collect the vocabularies of a blend's members, by the number of their feature."""
        found = defaultdict(list)
        for path, weight in zip(paths, weights, strict=True):
            for part in word_paths(path):
                if isinstance(part[0], Terms):
                    found[part[0].feature].append((*part, weight))
        return {feature: cls(tuple(parts)) for feature, parts in found.items()}  # type: ignore[arg-type]

    def unread(self, texts: Sequence[str]) -> NDArray:
        """Mask the texts whose words are nearly all unknown."""
        spans = Spans.of(texts)
        words = kinds(spans.keys) == WORD
        rows, known = spans.rows[words], np.isin(spans.keys[words], self.parts[0][0].keys)
        return np.bincount(rows, known - _LEAST_KNOWN, len(texts)) < 0

    def strongest(self, text: str, code: int, sign: float) -> str:
        """Return a text's words that speak most for a class, or with a negative sign against it.

        Neighbours stay together, as in "not good, refund".
        """
        spans, words, effects = self._effects([text])
        force = sign * effects[:, code]
        order = np.argsort(-force.round(9), kind="stable")[:_MOST_IN_A_REASON]
        named = np.sort(order[force[order] > _LEAST_SHARE * force.max(initial=0)])
        phrases = np.split(named, np.flatnonzero(np.diff(named) > 1) + 1) if len(named) else []
        spelled = (
            spans.joined[spans.starts[words[p[0]]] : spans.ends[words[p[-1]]]] for p in phrases
        )
        return ", ".join(dict.fromkeys(spelled))

    def top_words(self, texts: Sequence[str]) -> Iterator[tuple[str, ...]]:
        """Yield for each class the words of these texts that speak most for it."""
        spans, words, effects = self._effects(texts)
        _, first, kind = np.unique(spans.keys[words], return_index=True, return_inverse=True)
        rows = pd.Series(spans.rows[words]).groupby(kind).nunique()
        means = pd.DataFrame(effects).groupby(kind).mean()
        # Between the mean, which favours rare words, and the sum, which favours "the".
        forces = means.mul(rows**0.25, axis=0)[rows >= _ROWS_OF_A_STORED_WORD]
        for _, force in forces.items():
            yield tuple(
                map(spans.spelling, words[first[force[force > 0].nlargest(_MOST_WORDS).index]])
            )

    def _effects(self, texts: Sequence[str]) -> tuple[Spans, NDArray, NDArray]:
        """Return the spans, those that are words, and each word's pull towards each class.

        A pair of words or a run of characters is shared among the words that it overlaps.
        """
        spans = Spans.of(texts)
        pulls = np.zeros((len(spans.keys), len(self.parts[0][2].bias)))
        for terms, tfidf, linear, weight in self.parts:
            places = np.searchsorted(terms.keys, spans.keys).clip(max=len(terms.keys) - 1)
            gains = weight * tfidf.gain[places] * (terms.keys[places] == spans.keys)
            pulls += gains[:, None] * linear.weights[places]
        pulls -= pulls.mean(axis=1, keepdims=True)
        words = np.flatnonzero(kinds(spans.keys) == WORD)
        effects = np.zeros((len(words), pulls.shape[1]))
        if len(words):
            first = np.searchsorted(spans.ends[words], spans.starts, "right")
            last = np.searchsorted(spans.starts[words], spans.ends) - 1
            for end in (first, last):
                np.add.at(effects, end.clip(0, len(words) - 1), pulls / 2)
        return spans, words, effects


@dataclass(frozen=True)
class WordUse:
    """A text feature in the rows that a model was adapted to.

    ``effect`` is the mean size of what its words add to the log-odds, and ``words`` has for each
    class those that speak most for it. ``unread`` is the share of texts of nearly only unknown words.
    """

    feature: int
    effect: float
    words: tuple[tuple[str, ...], ...]
    unread: float

    @classmethod
    def of(
        cls,
        feature: int,
        vocabulary: Vocabulary,
        values: NDArray,
        log_odds: Callable[[Matrix], NDArray],
    ) -> "WordUse":
        """Summarise one text feature of encoded rows."""
        values = values[np.random.default_rng(0).permutation(len(values))[:_SUMMARY_ROWS]]
        texts = texts_of(values)[feature].strings
        texts = texts[
            : 1 + np.searchsorted(np.cumsum([*map(len, texts)]), _SUMMARY_CHARACTERS)
        ].tolist()
        some = values[:_EFFECT_ROWS]
        blank = with_texts(some, {**texts_of(some), feature: Texts.of([""] * len(some))})
        added = log_odds(some) - log_odds(blank)
        effect, unread = np.abs(added - added.mean(axis=0)).mean(), vocabulary.unread(texts).mean()
        return cls(feature, float(effect), tuple(vocabulary.top_words(texts)), float(unread))
