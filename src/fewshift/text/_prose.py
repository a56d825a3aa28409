"""Telling prose and phrases from ids, hashes and addresses of pages."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from fewshift.text._terms import code_points, is_unspaced, normalised

_SAMPLE = 200
_FEWEST_TEXTS = 8
# If this share of the cells is seen only once, so will later cells be: they are no categories.
_SEEN_ONCE = 0.25
# Words a cell: titles have two, where people's names have as many, and sentences have more.
_TITLE, _MORE_THAN_A_NAME, _SENTENCE = 1.8, 2.6, 6
# Each of this many levels has rows enough to be learned by itself.
_FEW_LEVELS, _FEW_SENTENCES = 20, 64
# Levels are phrases if this share of them has a word in common with another.
_SHARING = 0.3
_NAME = re.compile(r"(?i)name|nom|名")
_ADDRESS = re.compile(r"://|^www\.|^/|\w@\w")
_CHARACTERS_A_WORD = 2  # in scripts without spaces


def is_prose(cells: pd.Series) -> bool:
    """Say whether cells are text to learn the words of, and neither ids nor a few categories.

    >>> is_prose(pd.Series([f"parcel {n} came late" for n in range(20)]))
    True
    >>> is_prose(pd.Series([f"https://example.org/late-parcel/{n}" for n in range(20)]))
    False
    """
    repeats = cells.dropna().astype(str).value_counts(sort=False)
    if len(repeats) < _FEWEST_TEXTS:
        return False
    sample = repeats.index[:: 1 + len(repeats) // _SAMPLE]
    words = np.mean([len(_words(text)) for text in sample])
    if (repeats == 1).sum() < _SEEN_ONCE * repeats.sum():
        return bool(words >= _SENTENCE and len(repeats) > _FEW_SENTENCES)
    return bool(words >= (_MORE_THAN_A_NAME if _NAME.search(str(cells.name)) else _TITLE))


def are_phrases(levels: Sequence[str]) -> bool:
    """Say whether a category has many levels, with words in common that tell of their kind."""
    if len(levels) <= _FEW_LEVELS:
        return False
    phrases = [set(_words(level, digits=1)) for level in levels[:: 1 + len(levels) // 5000]]
    seen = Counter(word for phrase in phrases for word in phrase)
    # A word that nearly every level has, as in "ward 12", tells nothing.
    telling = {word for word, count in seen.items() if 1 < count < 0.9 * len(phrases)}
    return sum(not telling.isdisjoint(phrase) for phrase in phrases) >= _SHARING * len(phrases)


def _words(text: str, digits: int = 0) -> list[str]:
    """Return the parts between spaces that have letters and at most so many digits."""
    words = []
    for part in text[:2000].split():
        if _ADDRESS.search(part):
            continue
        if not part.isascii() and is_unspaced(code_points(part)).sum() > len(part) / 3:
            words += [part[at : at + 2] for at in range(0, len(part) - 1, _CHARACTERS_A_WORD)]
        elif sum(map(str.isdigit, part)) <= digits and any(map(str.isalpha, part)):
            words.append(normalised(part))
    return words
