"""The terms of a text: its words, its pairs of words and its runs of three and four characters.

Every term is a span of the normalised text, and is known by a 64-bit key. Stored vocabularies hold
these keys, so what this module makes of a text must never change.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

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
