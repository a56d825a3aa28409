"""The terms of texts, and encoded rows that carry the strings of their text columns.

A text's terms are its words, its pairs of words and its runs of three and four characters. Each is
a span of the normalised text, known by a 64-bit key. Stored vocabularies hold these keys, so what
this module makes of a text must never change.

To the learners of tables, a text column is one feature, its length. The strings travel with the
array, so that whatever takes rows of it, or sends it to a worker, needs to know nothing of text.
"""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

# A key's top two bits give its kind.
WORD, PAIR, RUN = range(3)
_KIND_SHIFT = np.uint64(62)
_BASE = 0x9E3779B97F4A7C15  # odd, so that it has an inverse modulo 2**64
_RUN_LENGTHS = (3, 4)
# Bounds on what one cell may cost. Runs serve short texts and typing errors; a long text has words.
MOST_CHARACTERS, _MOST_IN_RUNS = 20_000, 600
_CHARACTERS_AT_ONCE = 500_000
# Scripts that are written without spaces: Thai and Lao, Tibetan and Burmese, Khmer, kana and Han.
_UNSPACED = np.array(
    [0xE00, 0x10A0, 0x1780, 0x1800, 0x3040, 0x3100, 0x3400, 0xA000, 0xF900, 0xFB00, 0x20000, 0x32400]
)  # fmt: skip
_SPACE = ord(" ")


class _Spacing(dict[int, str]):
    """For ``str.translate``: punctuation parts words, and a symbol, "!" or "?" is a word."""

    def __missing__(self, point: int) -> str:
        character = chr(point)
        category = unicodedata.category(character)
        if category in ("So", "Sc") or character in "!?%":
            character = f" {character} "
        elif category[0] not in "LMN":
            character = "" if category == "Cf" else " "
        return self.setdefault(point, character)


_SPACING = _Spacing()


def normalised(text: str) -> str:
    """Return the words in lower case, parted by single spaces.

    >>> normalised("Ｇreat:  it's GREAT!")
    'great it s great !'
    """
    folded = unicodedata.normalize("NFKC", text[:MOST_CHARACTERS]).casefold()
    return " ".join(folded.translate(_SPACING).split())


def is_unspaced(points: NDArray) -> NDArray:
    """Return a mask of the code points whose script has no spaces. Each counts as a word."""
    return np.searchsorted(_UNSPACED, points, side="right") % 2 == 1


def code_points(text: str) -> NDArray:
    return np.frombuffer(text.encode("utf-32-le", "replace"), np.uint32)


def kinds(keys: NDArray) -> NDArray:
    """Return `WORD`, `PAIR` or `RUN` for each term's key."""
    return (keys >> _KIND_SHIFT).astype(np.intp)


@dataclass(frozen=True, eq=False)
class Spans:
    """Each occurrence of a term in some texts: its key, its text, and its place in ``joined``."""

    joined: str
    keys: NDArray
    rows: NDArray
    starts: NDArray
    ends: NDArray

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Spans":
        padded = [f" {normalised(text)} " for text in texts]
        joined, sizes = "".join(padded), np.fromiter(map(len, padded), np.intp, len(padded))
        points, row = code_points(joined), np.repeat(np.arange(len(sizes)), sizes)
        filled, alone = points != _SPACE, is_unspaced(points)
        edge = ~filled | alone
        first = np.flatnonzero(filled & (alone | np.roll(edge, 1)))
        last = np.flatnonzero(filled & (alone | np.roll(edge, -1))) + 1
        paired = np.flatnonzero(row[first[:-1]] == row[first[1:]])
        parts = [(WORD, first, last), (PAIR, first[paired], last[paired + 1])]
        place = np.arange(len(points)) - (sizes.cumsum() - sizes)[row]
        room = np.minimum(sizes, _MOST_IN_RUNS)[row] - place
        parts += [(RUN, at := np.flatnonzero(room >= n), at + n) for n in _RUN_LENGTHS]
        starts, ends = (np.concatenate([part[side] for part in parts]) for side in (1, 2))
        kind = np.concatenate([np.full(len(at), kind, np.uint64) for kind, at, _ in parts])
        keys = _hashes(points, starts, ends) >> np.uint64(2) | kind << _KIND_SHIFT
        return cls(joined, keys, row[starts], starts, ends)

    def spelling(self, span: int) -> str:
        return self.joined[self.starts[span] : self.ends[span]]


def _hashes(points: NDArray, starts: NDArray, ends: NDArray) -> NDArray:
    """Return each span's polynomial modulo 2**64, from one running sum over all the text."""
    powers, inverses = (
        np.full(len(points), pow(_BASE, sign, 2**64), np.uint64).cumprod() for sign in (1, -1)
    )
    sums = np.concatenate([np.zeros(1, np.uint64), (points * powers).cumsum()])
    return (sums[ends] - sums[starts]) * inverses[starts] * np.uint64(_BASE)


@dataclass(frozen=True, eq=False)
class Counts:
    """How often each text has each term, as a CSR ``matrix`` with a column for each sorted key."""

    keys: NDArray
    matrix: sparse.csr_matrix

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Counts":
        parts = []
        for batch in _batches(texts):
            spans = Spans.of(batch)
            columns, keys = pd.factorize(spans.keys, sort=True)
            cells = np.ones(len(columns), np.float32), (spans.rows, columns)
            parts.append(cls(keys, sparse.csr_matrix(cells, (len(batch), len(keys)))))
        if len(parts) == 1:
            return parts[0]
        keys = np.sort(pd.unique(np.concatenate([part.keys for part in parts])))
        return cls(keys, sparse.vstack([part.of_terms(keys) for part in parts], format="csr"))

    def of_terms(self, keys: NDArray) -> sparse.csr_matrix:
        """Return the counts with a column for each of these sorted keys, and no others."""
        places = np.searchsorted(keys, self.keys).astype(np.int32)
        known = places < len(keys)
        known[known] = keys[places[known]] == self.keys[known]
        matrix = self.matrix
        kept = known[matrix.indices]
        bounds = np.concatenate([[0], kept.cumsum()])[matrix.indptr]
        cells = matrix.data[kept], places[matrix.indices[kept]], bounds
        return sparse.csr_matrix(cells, (matrix.shape[0], len(keys)))

    def commonest(self, most: int) -> NDArray:
        """Return the sorted keys of at most so many terms, of those that two texts have."""
        texts = np.bincount(self.matrix.indices, minlength=len(self.keys))
        shared = np.flatnonzero(texts > 1)
        return self.keys[np.sort(shared[np.argsort(-texts[shared], kind="stable")[:most]])]


def _batches(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    start = size = 0
    for end, text in enumerate(texts):
        if size > _CHARACTERS_AT_ONCE:
            yield texts[start:end]
            start, size = end, 0
        size += min(len(text), MOST_CHARACTERS)
    yield texts[start:]


@dataclass(frozen=True, eq=False)
class Corpus:
    """Distinct strings. For training, their ``counts`` and ``vectors`` are worked out once.

    The ``encoder`` is whatever makes the vectors from a list of strings, by its method ``encode``.
    """

    strings: NDArray
    counts: Counts | None = None
    encoder: Any = None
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

    @cached_property
    def counts(self) -> Counts:
        known, rows = self.corpus.counts, self.codes
        if known is None:
            rows, codes = pd.factorize(self.codes)
            known = Counts.of(self.corpus.strings[codes].tolist())
        return Counts(known.keys, known.matrix[rows])

    def vectors(self, encoder: Any) -> NDArray:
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


def prepared(tables: Sequence[Any], encoder: Any = None) -> list[Any]:
    """Return the tables with their texts counted and encoded, once for all the fits that follow."""
    carried: list[dict[int, Texts]] = [{} for _ in tables]
    bounds = np.cumsum([table.shape[0] for table in tables])[:-1]
    for feature in texts_of(tables[0]):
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
