"""What a model makes of a text column: how much it counts, and by which words."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.model.steps import Linear, Path, Sum
from fewshift.model.steps._words import Terms, Tfidf
from fewshift.tables.text import WORD, Spans, Texts, kinds, texts_of, with_texts

_MOST_ROWS, _MOST_ROWS_WEIGHED = 1000, 100
_MOST_CHARACTERS = 300_000
# A stored word is in this many rows, so that it is no one person's.
_FEWEST_ROWS = 5
_MOST_WORDS, _MOST_IN_A_REASON = 6, 4
_LEAST_SHARE = 0.3  # of the strongest word's effect, for another to be named
_LEAST_KNOWN = 0.25  # of a text's words, for it to count as read


def word_paths(path: Path) -> tuple[Path, ...]:
    """Return the paths that a member adds up first, which is where the steps of text stand."""
    return path[0].paths if isinstance(path[0], Sum) else ()


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """One feature's terms in a blend's members, each with its member's weight in the blend."""

    parts: tuple[tuple[Terms, Tfidf, Linear, float], ...]

    @classmethod
    def by_feature(cls, paths: Iterable[Path], weights: Iterable[float]) -> dict[int, Self]:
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

    def telling(self, texts: Sequence[str]) -> Iterator[tuple[str, ...]]:
        """Yield for each class the words of these texts that speak most for it."""
        spans, words, effects = self._effects(texts)
        _, first, kind = np.unique(spans.keys[words], return_index=True, return_inverse=True)
        rows = pd.Series(spans.rows[words]).groupby(kind).nunique()
        means = pd.DataFrame(effects).groupby(kind).mean()
        # Between the mean, which favours rare words, and the sum, which favours "the".
        forces = means.mul(rows**0.25, axis=0)[rows >= _FEWEST_ROWS]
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
        for terms, tfidf, plane, weight in self.parts:
            places = np.searchsorted(terms.keys, spans.keys).clip(max=len(terms.keys) - 1)
            gains = weight * tfidf.gain[places] * (terms.keys[places] == spans.keys)
            pulls += gains[:, None] * plane.weights[places]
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
        cls, feature: int, vocabulary: Vocabulary, values: NDArray, log_odds: Callable
    ) -> "WordUse":
        values = values[np.random.default_rng(0).permutation(len(values))[:_MOST_ROWS]]
        texts = texts_of(values)[feature].strings
        texts = texts[
            : 1 + np.searchsorted(np.cumsum([*map(len, texts)]), _MOST_CHARACTERS)
        ].tolist()
        some = values[:_MOST_ROWS_WEIGHED]
        blank = with_texts(some, {**texts_of(some), feature: Texts.of([""] * len(some))})
        added = log_odds(some) - log_odds(blank)
        effect, unread = np.abs(added - added.mean(axis=0)).mean(), vocabulary.unread(texts).mean()
        return cls(feature, float(effect), tuple(vocabulary.telling(texts)), float(unread))
