"""Which spellings in a column are one class or level, and which level a later cell spells.

"North" and " NORTH" are one value, and so are 1 and 01, unless the column shows that its case or
zeros mean something, as in AA, Aa and aa, or in the codes 0420 and 420.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from fewshift.tables.cells import TRUTHS, class_key, is_gap

# A level needs about this many rows to be learned.
LEARNABLE = 5
# A spelling with less than this share of its value's rows is a slip.
_SLIP = 0.05
# A habit of writing shows in the values of at least this share of the rows that it could act on.
_HABIT = 0.75
# Not all of NFKC, which would also take m² for m2.
_OTHER_WIDTH = re.compile("[\\uff01-\\uffee]+")
_INVISIBLE = re.compile("[\\xad\\u200b\\u200e\\u200f\\u202a-\\u202e\\u2060\\ufeff]")
_SHORT_WORDS = {"ok", "0", *(word for pair in TRUTHS for word in pair)}
# No word has only doubled letters, as genotypes and ratings do.
_DOUBLED = re.compile(r"(?i)(?:([^\W\d_])\1++)+")

Groups = dict[Any, list[tuple[Any, int]]]


def loose_key(value: Any) -> str:
    """A `class_key` without what typing or pasting adds: another width, and invisible marks.

    >>> loose_key("ＳＴＡＹ\\u200b")
    'stay'
    """
    key = class_key(value)
    return key if key.isascii() else class_key(_tidy(key))


def strict_key(value: Any) -> str:
    """A `loose_key` that keeps a code's zeros and case, though not the case of a word.

    >>> [strict_key(text) for text in ("0420", "2.10", "2.0", "Aa", "AaBb", "North")]
    ['0420', '2.10', '2', 'Aa', 'AaBb', 'north']
    """
    if not isinstance(value, str) or _is_word(text := _tidy(value)):
        return loose_key(value)
    return text


def spellings(
    codes: np.ndarray,
    values: list[Any],
    not_missing: Collection[str] = (),
    key_of: Callable[[Any], str] = loose_key,
) -> Groups:
    """Group `distinct` values and their rows by a key, the commonest and tidiest first.

    The spellings of a gap are under None.

    >>> spellings(np.arange(3), ["OK ", "ok", "?"])
    {None: [('?', 1)], 'ok': [('ok', 1), ('OK ', 1)]}
    """
    counts, texts = np.bincount(codes[codes >= 0]).tolist(), list(map(str, values))
    ranks = [(-n, text != text.strip(), text) for n, text in zip(counts, texts, strict=True)]
    groups: Groups = {}
    for at in sorted(range(len(values)), key=ranks.__getitem__):
        key = None if is_gap(values[at], not_missing) else key_of(values[at])
        groups.setdefault(key, []).append((values[at], counts[at]))
    return groups


def are_codes(groups: Groups) -> bool:
    """Say whether a column's case or zeros mean something, from its `spellings` by `loose_key`.

    They do if two spellings of a code are both common, unless that is a habit: most other values
    of the same form are then spelled twice too, as when two systems wrote the column.
    """
    if all(len(group) == 1 for group in groups.values()):
        return False
    tallies = [_tally(group) for key, group in groups.items() if key is not None]
    rivals = [tally for tally in tallies if _has_rivals(tally)]
    if any(_DOUBLED.fullmatch(text) for tally in rivals for text in tally):
        return True
    forms = {_form(text) for tally in rivals for text in tally}
    alike = [tally for tally in tallies if not forms.isdisjoint(map(_form, tally))]
    twice = [tally.total() for tally in alike if len(tally) > 1]
    is_habit = len(twice) > 1 and sum(twice) > _HABIT * sum(tally.total() for tally in alike)
    words = sum(_is_word(next(iter(tally))) for tally in alike if tally not in rivals)
    return bool(rivals) and not is_habit and words < len(alike) / 2


class Levels:
    """Finds the code of a cell among known classes or levels, by the closest spelling.

    >>> levels = Levels([("AA", 0), ("Aa", 1), ("Other", 2)])
    >>> [levels.find(cell) for cell in ("Aa", "aA", " OTHER")]
    [1, None, 2]
    """

    def __init__(self, levels: Iterable[tuple[Any, int]]) -> None:
        self._by_class_key: dict[str, list[tuple[Any, int]]] = {}
        for level, code in levels:
            self._by_class_key.setdefault(class_key(level), []).append((level, code))
        self._by_loose_key = {loose_key(key): found for key, found in self._by_class_key.items()}

    def find(self, value: Any) -> int | None:
        found = self._by_class_key.get(class_key(value)) or self._by_loose_key.get(loose_key(value))
        if found and len(found) > 1:
            key = strict_key(value)
            found = [pair for pair in found if strict_key(pair[0]) == key]
        return found[-1][1] if found else None


def _tidy(text: str) -> str:
    """Text without stray spaces, another width, invisible marks, or the .0 that a float adds."""
    if not text.isascii():
        text = _OTHER_WIDTH.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text)
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    return re.sub(r"^([-+]?\d+)\.0$", r"\1", " ".join(text.split()))


def _is_word(text: str) -> bool:
    """Say whether text is a word in lower, upper or title case, and so no code such as Aa or xYz."""
    has_letters = re.search(r"[^\W\d_]{3}", text) and not _DOUBLED.fullmatch(text)
    usual = text in (text.lower(), text.upper(), text.capitalize(), text.title())
    return usual and bool(has_letters or class_key(text) in _SHORT_WORDS)


def _tally(group: list[tuple[Any, int]]) -> Counter[str]:
    tally = Counter[str]()
    for value, rows in group:
        tally[_tidy(value) if isinstance(value, str) else class_key(value)] += rows
    return tally


def _has_rivals(tally: Counter[str]) -> bool:
    """Say whether a code has two common spellings."""
    least = max(_SLIP * tally.total(), min(LEARNABLE, max(tally.values())))
    common = (text for text, rows in tally.items() if rows >= least)
    return sum(not _is_word(text) for text in common) > 1


def _form(text: str) -> str:
    """What a habit of writing would act on: letters, or digits with zeros at these places."""
    if any(map(str.isalpha, text)):
        return "letters"
    return re.sub(r"(^0+|(?<=\.)\d*?0+$)|\d", lambda part: "0" * len(part[1] or "") or "9", text)
