"""Columns of words: booleans, categories and prose, and the ids that only tell rows apart."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, filterfalse
from typing import Self

import numpy as np
import pandas as pd

from fewshift.findings import counted, listed, quoted
from fewshift.tables.cells import (
    GAPS,
    LOOSE_GAPS,
    TRUTHS,
    class_key,
    distinct,
    is_gap,
    json_cells,
    map_cells,
    strings,
)
from fewshift.tables.column import Column, Context, Features, Sample, thinned
from fewshift.tables.spellings import LEARNABLE, Levels, are_codes, spellings, strict_key
from fewshift.tables.text import code_points, is_unspaced, normalised

# More levels than this are rather customers or products than kinds of them.
FEW_LEVELS = 64
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_])|[a-z]I[dD]$")
ROW_NAME = re.compile(r"(?i)^(index|idx|key|row|serial)([\W_]?(no|nr|number))?$|^unnamed: \d+$|^$")

_TRUTH = {word: float(value) for pair in (*TRUTHS, "01") for value, word in enumerate(pair)}
# Beyond this many, levels that were seen once are pooled, to keep a stored schema small.
_MANY_LEVELS, _MOST_RARE = 5_000, 10_000
_LEVEL_SAMPLE = 50_000
_MAY_BE_LEVELS = ("None", "NA")

_PROSE_SAMPLE, _FEWEST_TEXTS = 200, 8
# If this share of the cells is seen only once, so will later cells be: they are no categories.
_SEEN_ONCE = 0.25
# Words a cell: titles have two, where people's names have as many, and sentences have more.
# Remarks have hardly more than one, but unlike ids they share their words.
_REMARK, _TITLE, _MORE_THAN_A_NAME, _SENTENCE = 1.2, 1.8, 2.6, 6
# Each of this many levels has rows enough to be learned by itself.
_FEW_PHRASES, _FEW_SENTENCES = 20, 64
# Levels are phrases if this share of them has a word in common with another.
_SHARING = 0.3
_NAME = re.compile(r"(?i)name|nom|名")
_ADDRESS = re.compile(r"://|^www\.|^/|\w@\w")
_FIRST_EMOJI = "\u231a"  # below it lie signs such as ° and №
_CHARACTERS_A_WORD = 2  # in scripts without spaces


class Boolean(Column):
    """0 or 1. In a ``ticked`` column, which training had as true or blank, a blank is 0."""

    kind = "boolean"
    dtypes = "b"

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        words = {word.lower() for word in sample.text.unique()[:20].to_pylist()}
        # "Yes" by itself stays a word: the column may have "Maybe" in later rows.
        if len(words) == 1:
            return words <= set(TRUTHS[0])
        return bool(words) and (words <= {*TRUTHS[0], *TRUTHS[1]} or words in map(set, TRUTHS))

    @classmethod
    def infer(cls, cells: pd.Series, context: Context, *, forced: bool) -> Column | str:
        column = cls(str(cells.name))
        return column._if_varied(column._parse_all(cells, context.locate))

    def parse(self, cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        def truth(value: object) -> float:
            key = class_key(value)
            return np.nan if key in LOOSE_GAPS else _TRUTH.get(key, -1)

        numbers = map_cells(cells, truth, np.nan)
        return np.where(numbers < 0, np.nan, numbers), numbers < 0


@dataclass(frozen=True)
class Category(Column):
    """One of some ``categories``, as `Levels` finds it. Nothing in ``not_missing`` is a gap.

    Its feature is its position, or the number of categories if it is unseen or ``rare``. Where the
    levels are ``phrases``, their words are learned too.
    """

    kind = "category"
    coded: bool = True  # stored, since a category without it is of the first format

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return True

    @classmethod
    def infer(cls, cells: pd.Series, context: Context, *, forced: bool) -> Column | str:
        name, kept = str(cells.name), context.not_missing
        if cells.dtype == "category":  # whoever made these levels meant them
            forced = True
            kept += tuple(word for word in _MAY_BE_LEVELS if word in cells.cat.categories)
        kept = tuple(word for word in dict.fromkeys(kept) if word in GAPS)
        sample = thinned(cells, _LEVEL_SAMPLE).dropna().astype(str)
        repeats = set(sample.unique().tolist())
        # Spares a million ids the spelling of their keys.
        if not forced and len(sample) > 20_000 and len(repeats) > 0.9 * len(sample):
            return _why_unique(sample)
        rows, spelling, merged = _count_levels(cells, kept)
        if not rows.keys() - (LOOSE_GAPS - {word.lower() for word in kept}):
            return "empty"
        if len(rows) == 1 and rows.total() == len(cells):
            return "constant"
        if not forced and _are_ids(name, np.array(list(rows.values()))):
            return _why_unique(sample)

        pools = len(rows) > _MANY_LEVELS and max(rows.values()) > 1
        rare = sorted(key for key, count in rows.items() if pools and count == 1)
        shown = quoted(name)
        if rare:
            text = f"The {len(rare):,} categories that {shown} has once are taken as one."
            context.note("rare_levels_pooled", name, text)
        if merged:
            text = f"Categories of {shown} that differ only in case, width or spaces are merged."
            context.note("levels_merged", name, text)
        lost = [word for word in _MAY_BE_LEVELS if word in repeats and word not in kept]
        if lost and cells.isna().any():
            context.note(
                "words_as_gaps",
                name,
                f"In {shown}, {listed(lost)} is read as a gap, like the empty cells. To keep it "
                "apart, give the column the dtype `category`.",
            )
        if may_name_rows(name) and len(rows) > FEW_LEVELS:
            context.note(
                "id_as_category",
                name,
                f"{shown} is learned as {len(rows):,} categories. If later rows will have new "
                "ones, make it the `group`, or the scores will be too high.",
            )
        levels = tuple(spelling[key] for key in sorted(rows.keys() - set(rare)))
        return cls(
            name,
            categories=levels,
            rare=tuple(rare[:_MOST_RARE]),
            not_missing=kept,
            phrases=_are_phrases(levels),
        )

    def with_new_levels(self, cells: pd.Series) -> Self:
        """Return the column with the unseen levels that these cells have often enough to learn."""
        rows, spelling, _ = _count_levels(cells[self.parse(cells)[1]], self.not_missing)
        new = [spelling[key] for key in sorted(rows) if rows[key] >= LEARNABLE]
        return replace(self, categories=(*self.categories, *new))

    def parse(self, cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's position, -1 if it is unseen, and a mask of those."""
        positions = self._positions(cells)
        if (unseen := positions == -1).any():  # a list may have been learned as its JSON text
            positions[unseen] = self._positions(json_cells(cells[unseen]))
        return positions, positions == -1

    def encode(self, cells: pd.Series) -> Features:
        positions, unseen = self.parse(cells)
        return Features(np.where(unseen, len(self.categories), positions)[:, None], unseen)

    @property
    def description(self) -> str:
        words = ", and their words" if self.phrases else ""
        return f"category, {counted(len(self.categories), 'level')}{words}"

    @cached_property
    def _levels(self) -> Levels:
        rare = [(key, len(self.categories)) for key in self.rare]
        return Levels([*rare, *((level, at) for at, level in enumerate(self.categories))])

    def _positions(self, cells: pd.Series) -> np.ndarray:
        def position(value: object) -> float:
            if is_gap(value, self.not_missing):
                return np.nan
            return -1 if (found := self._levels.find(value)) is None else found

        return map_cells(cells, position, np.nan)


class Text(Column):
    """Prose. Its one feature is its length; the strings travel with the encoded rows.

    >>> Text.recognises(Sample(pd.Series([f"parcel {n} came late" for n in range(20)])))
    True
    >>> Text.recognises(Sample(pd.Series([f"https://example.org/late/{n}" for n in range(20)])))
    False
    """

    kind = "text"

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        if len(sample.text.unique()) < _FEWEST_TEXTS:
            return False
        repeats = json_cells(sample.column).dropna().astype(str).value_counts(sort=False)
        texts = repeats.index[:: 1 + len(repeats) // _PROSE_SAMPLE]
        words = np.mean([len(_words(text)) for text in texts])
        if (repeats == 1).sum() < _SEEN_ONCE * repeats.sum():
            return bool(words >= _SENTENCE and len(repeats) > _FEW_SENTENCES)
        if _NAME.search(str(sample.column.name)):
            return bool(words >= _MORE_THAN_A_NAME)
        return bool(words >= _TITLE or (words >= _REMARK and _are_phrases(texts.tolist())))

    @classmethod
    def infer(cls, cells: pd.Series, context: Context, *, forced: bool) -> Column | str:
        return cls(str(cells.name)) if any(strings(cells)) else "empty"

    def parse(self, cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        lengths = [len(text) or np.nan for text in strings(cells)]
        return np.array(lengths, float), np.zeros(len(cells), bool)

    @property
    def has_words(self) -> bool:
        return True


def may_name_rows(name: str) -> bool:
    """Say whether a column's name is one that ids or row numbers have."""
    return bool(ID_NAME.search(name) or ROW_NAME.search(name))


def _count_levels(
    cells: pd.Series, not_missing: Collection[str]
) -> tuple[Counter, dict[str, str], bool]:
    """Return each level's rows and commonest spelling by its key, and whether any were merged."""
    codes, values = distinct(cells)
    if are_codes(groups := spellings(codes, values, not_missing)):
        groups = spellings(codes, values, not_missing, strict_key)
    groups.pop(None, None)
    rows, spelling, merged = Counter[str](), {}, False
    for key, group in groups.items():
        rows[key] = sum(count for _, count in group)
        spelling[key] = group[0][0].strip() if isinstance(group[0][0], str) else key
        merged |= len({value.strip() for value, _ in group if isinstance(value, str)}) > 1
    return rows, spelling, merged


def _are_ids(name: str, counts: np.ndarray) -> bool:
    """Say whether most levels are new, and hardly any row has one that could be learned."""
    levels, rows = len(counts), counts.sum()
    scattered = levels == rows >= 8 or levels > max(20, rows / 2)
    scattered |= may_name_rows(name) and levels > max(FEW_LEVELS, rows / 3)
    return scattered and counts[counts >= LEARNABLE].sum() < rows / 10


def _why_unique(text: pd.Series) -> str:
    return "free-text" if text.str.strip().str.count(" ").mean() >= 2 else "id-like"


def _are_phrases(levels: Sequence[str]) -> bool:
    """Say whether a category has many levels, with words in common that tell of their kind."""
    if len(levels) <= _FEW_PHRASES:
        return False
    some = levels[:: 1 + len(levels) // _MANY_LEVELS]
    phrases = [set(_words(level, digits=1)) for level in some]
    seen = Counter(word for phrase in phrases for word in phrase)
    # A word that nearly every level has, as in "ward 12", tells nothing.
    telling = {word for word, count in seen.items() if 1 < count < 0.9 * len(phrases)}
    return sum(not telling.isdisjoint(phrase) for phrase in phrases) >= _SHARING * len(phrases)


def _pieces(part: str) -> list[str]:
    """Split text without spaces at the marks of a list, and around each emoji."""
    if not part.isascii():
        part = "".join(f",{sign}," if _is_emoji(sign) else sign for sign in part)
    return re.split("[,;|#]", part)


def _is_emoji(sign: str) -> bool:
    return sign >= _FIRST_EMOJI and unicodedata.category(sign) in ("So", "Cn")


def _is_letter(sign: str) -> bool:
    return sign.isalpha() or _is_emoji(sign)


def _words(text: str, digits: int = 0) -> list[str]:
    """Return the emoji, and the parts of a text that have letters and at most so many digits."""
    words = []
    for part in chain.from_iterable(
        map(_pieces, filterfalse(_ADDRESS.search, text[:2000].split()))
    ):
        if not part.isascii() and is_unspaced(code_points(part)).sum() > len(part) / 3:
            words += [part[at : at + 2] for at in range(0, len(part) - 1, _CHARACTERS_A_WORD)]
        elif sum(map(str.isdigit, part)) <= digits and any(map(_is_letter, part)):
            words.append(normalised(part))
    return words
