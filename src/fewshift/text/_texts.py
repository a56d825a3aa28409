"""Encoded rows that carry the strings of their text columns.

To the learners of tables, a text column is one feature, its length. The strings travel with the
array, so that whatever takes rows of it, or sends it to a worker, needs to know nothing of text.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.text._encoder import SentenceEncoder
from fewshift.text._terms import Counts


@dataclass(frozen=True, eq=False)
class Corpus:
    """Distinct strings. For training, their ``counts`` and ``vectors`` are worked out once."""

    strings: NDArray
    counts: Counts | None = None
    encoder: SentenceEncoder | None = None
    vectors: NDArray | None = None


@dataclass(frozen=True, eq=False)
class Texts:
    """One column's cells, as positions in a corpus. A gap is the empty string.

    >>> Texts.of(["late again", "", "late again"])[1:].strings.tolist()
    ['', 'late again']
    """

    corpus: Corpus
    codes: NDArray

    @classmethod
    def of(cls, strings: Sequence[str] | NDArray) -> "Texts":
        codes, distinct = pd.factorize(np.asarray(strings, object))
        return cls(Corpus(distinct), codes)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Texts":
        return Texts(self.corpus, self.codes[rows])

    @property
    def strings(self) -> NDArray:
        return self.corpus.strings[self.codes]

    def distinct(self) -> tuple["Texts", NDArray]:
        """Return each string once, and the position of each row's among them."""
        places, codes = pd.factorize(self.codes)
        return Texts(self.corpus, codes), places

    @cached_property
    def counts(self) -> Counts:
        if (known := self.corpus.counts) is None:
            once, places = self.distinct()
            known = Counts.of(once.strings.tolist())
            return Counts(known.keys, known.matrix[places])
        return Counts(known.keys, known.matrix[self.codes])

    def vectors(self, encoder: SentenceEncoder) -> NDArray:
        if self.corpus.vectors is None or self.corpus.encoder != encoder:
            return encoder.encode(self.strings.tolist())
        return self.corpus.vectors[self.codes]


def joined(parts: Sequence[Texts]) -> Texts:
    """Return the cells of several tables, one after the other."""
    corpus = parts[0].corpus
    if all(part.corpus is corpus for part in parts):
        return Texts(corpus, np.concatenate([part.codes for part in parts]))
    whole = Texts.of(np.concatenate([part.strings for part in parts]))
    return Texts(Corpus(whole.corpus.strings, encoder=corpus.encoder), whole.codes)


class _WithTexts(np.ndarray):
    """An array whose ``texts`` follow its rows. Whatever else is computed from it is plain."""

    texts: Mapping[int, Texts] = {}

    def __getitem__(self, key: Any) -> Any:
        taken = np.asarray(self)[key]
        if isinstance(key, tuple) or np.ndim(taken) != 2:
            return taken
        return with_texts(taken, {feature: texts[key] for feature, texts in self.texts.items()})

    def __array_wrap__(self, array: Any, context: Any = None, scalar: Any = None, /) -> Any:
        return array[()] if scalar else np.asarray(array)

    def astype(self, *arguments: Any, **options: Any) -> Any:
        return with_texts(np.asarray(self).astype(*arguments, **options), self.texts)

    def copy(self, order: Any = "C") -> Any:
        return with_texts(np.asarray(self).copy(order), self.texts)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return with_texts, (np.asarray(self), self.texts)


def with_texts(values: Any, texts: Mapping[int, Texts]) -> Any:
    """Return the array, carrying the ``texts`` of some features, by their numbers."""
    if not texts:
        return values
    carrier = np.asarray(values).view(_WithTexts)
    carrier.texts = dict(texts)
    return carrier


def texts_of(values: Any) -> Mapping[int, Texts]:
    """Return the texts that encoded rows carry, by the numbers of their features."""
    return values.texts if isinstance(values, _WithTexts) else {}


def text_hashes(values: NDArray) -> NDArray:
    """Return a uint64 for the texts of each row, so that equal lengths do not make rows equal."""
    hashes = np.zeros(len(values), np.uint64)
    for texts in texts_of(values).values():
        spelled = [text.encode(errors="replace") for text in texts.strings]
        hashes = hashes * np.uint64(3) + pd.util.hash_array(np.array(spelled, object))
    return hashes


def stacked(blocks: Sequence[NDArray]) -> NDArray:
    """Join dense blocks of rows, and the texts that they all carry."""
    carried = [texts_of(block) for block in blocks]
    shared = [feature for feature in carried[0] if all(feature in texts for texts in carried)]
    texts = {feature: joined([texts[feature] for texts in carried]) for feature in shared}
    return with_texts(np.vstack([np.asarray(block) for block in blocks]), texts)


def prepared(tables: Sequence[Any], text_model: str | None = None) -> list[Any]:
    """Return the tables with their texts counted and encoded, once for all the fits that follow."""
    carried: list[dict[int, Texts]] = [{} for _ in tables]
    bounds = np.cumsum([table.shape[0] for table in tables])[:-1]
    features = list(texts_of(tables[0]))
    encoder = SentenceEncoder.named(text_model) if text_model and features else None
    for feature in features:
        whole = joined([table.texts[feature] for table in tables])
        strings = whole.corpus.strings
        counts = Counts.of(strings.tolist())
        # Most terms are in one row only, and no vocabulary takes those.
        rows = counts.matrix.sign().T @ np.bincount(whole.codes, minlength=len(strings))
        keys = counts.keys[rows > 1]
        vectors = None if encoder is None else encoder.encode(strings.tolist())
        corpus = Corpus(strings, Counts(keys, counts.of_terms(keys)), encoder, vectors)
        for texts, codes in zip(carried, np.split(whole.codes, bounds), strict=True):
            texts[feature] = Texts(corpus, codes)
    return [with_texts(table, texts) for table, texts in zip(tables, carried, strict=True)]
