"""Encoded rows that carry the strings of their text columns.

To the learners of tables, a text column is one feature, its length. The strings travel with the
array, so that whatever takes rows of it, or sends it to a worker, needs to know nothing of text.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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

    def counts(self) -> Counts:
        if (known := self.corpus.counts) is None:
            return Counts.of(self.strings.tolist())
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


def stacked(blocks: Sequence[NDArray]) -> NDArray:
    """Join dense blocks of rows, and the texts that they all carry."""
    carried = [texts_of(block) for block in blocks]
    shared = [feature for feature in carried[0] if all(feature in texts for texts in carried)]
    texts = {feature: joined([texts[feature] for texts in carried]) for feature in shared}
    return with_texts(np.vstack([np.asarray(block) for block in blocks]), texts)


def prepare(tables: Sequence[Any], text_model: str | None = None) -> None:
    """Count the terms of the tables' texts and encode them, once for all the fits that follow."""
    encoder = None if text_model is None else SentenceEncoder.named(text_model)
    bounds = np.cumsum([table.shape[0] for table in tables])[:-1]
    for feature in texts_of(tables[0]):
        whole = joined([table.texts[feature] for table in tables])
        strings = whole.corpus.strings
        vectors = None if encoder is None else encoder.encode(strings.tolist())
        corpus = Corpus(strings, Counts.of(strings.tolist()), encoder, vectors)
        for table, codes in zip(tables, np.split(whole.codes, bounds), strict=True):
            table.texts = {**table.texts, feature: Texts(corpus, codes)}
