"""What kind of column some cells make, and how they are written."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from fewshift.errors import InputError
from fewshift.findings import listed, quoted
from fewshift.tables.cells import (
    GAPS,
    LOOSE_GAPS,
    TRUTHS,
    Locate,
    category_keys,
    loose_key,
    strings,
)
from fewshift.tables.column import Column
from fewshift.tables.dates import cycles_in, date_format, date_order, dates_among, order_of
from fewshift.tables.frames import SAMPLE
from fewshift.tables.numbers import (
    SECONDS,
    are_codes,
    as_text,
    clock_format,
    common_unit,
    decimal_votes,
    duration_like,
    find_codes,
    mostly_numbers,
    number_style,
    parse_numbers,
    spelled,
    without_unit,
)
from fewshift.tables.text import code_points, is_unspaced, normalised
from fewshift.tables.vectors import json_cells, parse_vectors, vector_length

# --- Telling prose and phrases from ids, hashes and addresses of pages.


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


# --- The levels of a category, and the columns that only tell rows apart.


ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_])|[a-z]I[dD]$")
_ROW_NAME = re.compile(r"(?i)^(index|idx|key|row|serial)([\W_]?(no|nr|number))?$|^unnamed: \d+$|^$")
# More levels than this are rather customers or products than kinds of them.
FEW_LEVELS = 64
# Beyond this many, levels that were seen once are pooled, to keep a stored schema small.
_MANY_LEVELS = 5_000
_MOST_RARE = 10_000
# A level needs about this many rows to teach anything.
LEARNABLE = 5
_SAMPLE_CATEGORIES = 50_000
_MAY_BE_LEVELS = ("None", "NA")


def may_name_rows(name: str) -> bool:
    return bool(ID_NAME.search(name) or _ROW_NAME.search(name))


def whole_number_role(name: str, numbers: np.ndarray) -> str | None:
    """Whether whole numbers are "id-like", the codes of a "category", or neither."""
    numbers = numbers[np.isfinite(numbers)]
    if len(numbers) < 8 or (numbers != np.round(numbers)).any():
        return None
    if ID_NAME.search(name):
        return "category"
    if _ROW_NAME.search(name):
        return "id-like" if len(np.unique(numbers)) > min(FEW_LEVELS, len(numbers) / 2) else None
    gapless = len(numbers) >= 50 and np.ptp(numbers) == len(numbers) - 1
    return "id-like" if gapless and len(np.unique(numbers)) == len(numbers) else None


def are_padded_codes(cells: pd.Series) -> bool:
    """Whether digits are codes such as 02139, and no months or amounts filled up with zeros."""
    text = as_text(cells).drop_null()
    digits, padded, filled_up = (
        pc.match_substring_regex(text, pattern).true_count
        for pattern in (r"^\d+$", r"^0\d\d", "^00")
    )
    amounts = filled_up > len(text) / 2 and len(text.unique()) > FEW_LEVELS
    return bool(padded) and digits == len(text) and not amounts


def count_levels(
    cells: pd.Series, not_missing: Collection[str]
) -> tuple[Counter, dict[str, str], bool]:
    """The rows of each level by its key, its commonest spelling, and whether any were merged."""
    codes, values, keys = category_keys(cells, not_missing)
    keys = [key and loose_key(key) for key in keys]
    counts = np.bincount(codes[codes >= 0], minlength=len(values))
    totals: Counter = Counter()
    spelling: dict[str, str] = {}
    for index in sorted(range(len(values)), key=lambda i: (-counts[i], str(values[i]))):
        if (key := keys[index]) is not None:
            totals[key] += int(counts[index])
            spelling.setdefault(
                key, values[index].strip() if isinstance(values[index], str) else key
            )
    words = {(v.strip(), k) for v, k in zip(values, keys, strict=True) if k and isinstance(v, str)}
    return totals, spelling, len(words) > len({key for _, key in words})


def infer_category(
    cells: pd.Series, not_missing: tuple[str, ...], notes: list[str], *, wanted: bool
) -> Column | str:
    """The column with its levels, or the reason to set it aside. One that is ``wanted`` is no id."""
    name = str(cells.name)
    sample = cells.iloc[:: max(1, len(cells) // _SAMPLE_CATEGORIES)].dropna().astype(str)
    repeats = sample.value_counts()
    # Spares a million ids the spelling of their keys.
    if not wanted and len(sample) > 20_000 and len(repeats) > 0.9 * len(sample):
        return _why_unique(sample)
    if cells.dtype == "category":  # whoever made these levels meant them
        not_missing += tuple(word for word in _MAY_BE_LEVELS if word in cells.cat.categories)
    not_missing = tuple(word for word in dict.fromkeys(not_missing) if word in GAPS)
    totals, spelling, merged = count_levels(cells, not_missing)
    if not totals.keys() - (LOOSE_GAPS - {word.lower() for word in not_missing}):
        return "empty"
    if len(totals) == 1 and totals.total() == len(cells):
        return "constant"
    counts = np.array(list(totals.values()))
    scattered = len(counts) == counts.sum() >= 8 or len(counts) > max(20, counts.sum() / 2)
    scattered |= may_name_rows(name) and len(counts) > max(FEW_LEVELS, counts.sum() / 3)
    if scattered and not wanted and counts[counts >= LEARNABLE].sum() < counts.sum() / 10:
        return _why_unique(sample)
    pools = len(totals) > _MANY_LEVELS and counts.max() > 1
    rare = sorted(key for key, count in totals.items() if pools and count == 1)
    if rare:
        notes.append(f"The {len(rare):,} categories that {quoted(name)} has once are taken as one.")
    if merged:
        notes.append(
            f"Categories of {quoted(name)} that differ only in case, width or spaces are merged."
        )
    lost = [word for word in _MAY_BE_LEVELS if word in repeats and word not in not_missing]
    if lost and cells.isna().any():
        notes.append(
            f"In {quoted(name)}, {listed(lost)} is read as a gap, like the empty cells. To keep it "
            "apart, give the column the dtype `category`."
        )
    if may_name_rows(name) and len(totals) > FEW_LEVELS:
        notes.append(
            f"{quoted(name)} is learned as {len(totals):,} categories. If "
            "later rows will have new ones, make it the `group`, or the scores will be too high."
        )
    levels = tuple(spelling[key] for key in sorted(totals.keys() - set(rare)))
    return Column(
        name,
        "category",
        categories=levels,
        rare=tuple(rare[:_MOST_RARE]),
        coded=True,
        not_missing=not_missing,
        phrases=are_phrases(levels),
    )


def _why_unique(text: pd.Series) -> str:
    return "free-text" if text.str.strip().str.count(" ").mean() >= 2 else "id-like"


# --- What kind of column some cells make, and how they are written.


# Up to this many amounts, such as "36 months" and "60 months", are as well learned as categories.
_FEW_AMOUNTS = 20
# Text that is no number, duration, amount or date, such as "north" or "s15".
_WORD = r"^(?:\PN+|\pL{1,2}[-_]?\d+)$"
_NEARLY_ALL = 0.9
# Enough cells to tell a kind by. A vector's are long, and each is ample evidence.
_KIND_SAMPLE, _VECTOR_SAMPLE = 20_000, 200
# The share of strays that amounts or durations may have. With more, the column is a category.
_STRAYS = 0.02
_DTYPE_KINDS = {"b": "boolean", "M": "date", **dict.fromkeys("fium", "number")}


@dataclass(frozen=True)
class Judge:
    """Makes the columns of one table. ``attrs`` is what its reader knew of how it was written."""

    attrs: Mapping[str, Any]
    locate: Locate
    notes: list[str] = field(default_factory=list)

    @property
    def not_missing(self) -> tuple[str, ...]:
        return tuple(map(str, self.attrs.get("not_missing", ())))

    def verdict(self, cells: pd.Series, forced: str | None) -> Column | str:
        """The column for cells of any type, or the reason to set them aside."""
        name = str(cells.name)
        if cells.dtype.kind == "c":
            raise InputError(f"Complex data not supported, in column {quoted(name)}.")
        kind = forced or kind_of(cells)
        if kind == "vector":
            return self._vector(cells)
        cells = json_cells(cells)
        if kind == "category" and not forced and cells.dtype != "category":
            kind = "number" if _is_quantity(cells) else "text" if is_prose(cells) else kind
        if kind == "text":
            return Column(name, kind) if any(strings(cells)) else "empty"
        if kind == "category":
            return self._category(cells, wanted=bool(forced) or cells.dtype == "category")
        may_be_codes = kind == "number" and not forced
        # Codes that hardly repeat stay numbers, whose order may still tell something.
        padded = may_be_codes and cells.dtype.kind == "O" and are_padded_codes(cells)
        if padded and isinstance(codes := self._category(cells), Column):
            return codes
        column = self._spelled(cells, kind)
        values, wrong = column.parse(cells)
        if wrong.any():
            if may_be_codes and are_codes(values, cells[wrong].astype(str).to_numpy()):
                return self._category(cells)
            raise column.refusal(cells, wrong, self.locate)
        if may_be_codes and (role := whole_number_role(name, values)):
            return self._category(cells) if role == "category" else role
        filled = values[np.isfinite(values)]
        if not len(filled):
            return "empty"
        if filled.min() == filled.max():
            if len(filled) == len(values):
                return "constant"
            column = replace(column, ticked=bool(filled[0] == 1))
        if kind == "date":
            middle = np.sort(filled[:: max(1, len(filled) // SAMPLE)])
            offset, latest = float(middle[len(middle) // 2]), float(filled.max())
            return replace(column, offset=offset, latest=latest, cycles=cycles_in(filled))
        return self._measured(column, values) if kind == "number" else column

    def number(self, name: str, **facts: Any) -> Column:
        """A column of numbers that needed no parsing."""
        return Column(
            name,
            "number",
            style=self.attrs.get("styles", {}).get("number"),
            unit=SECONDS if name in self.attrs.get("durations", ()) else None,
            not_missing=tuple(word for word in self.not_missing if word[-1:].isdigit()),
            **facts,
        )

    def _vector(self, cells: pd.Series) -> Column | str:
        vectors, wrong = parse_vectors(cells)
        column = Column(str(cells.name), "vector", length=vectors.shape[1])
        if wrong.any():
            raise column.refusal(cells, wrong, self.locate)
        if np.isnan(vectors).all():
            return "empty"
        return "constant" if (vectors == vectors[0]).all() else column

    def _category(self, cells: pd.Series, *, wanted: bool = False) -> Column | str:
        return infer_category(cells, self.not_missing, self.notes, wanted=wanted)

    def _spelled(self, cells: pd.Series, kind: str) -> Column:
        """The column with the style, format and unit that its text has, or had in its file."""
        name, is_text = str(cells.name), cells.dtype.kind not in _DTYPE_KINDS
        if kind == "boolean":
            return Column(name, kind)
        if kind == "date":
            format = self.attrs.get("date_formats", {}).get(name)
            order = (date_order(cells)[0] if is_text else None) or order_of(format)
            order = order or self.attrs.get("styles", {}).get("date")
            format = format or (date_format(cells, order) if is_text else None)
            return Column(name, kind, style=order, format=format)
        column = self.number(name)
        if not is_text:
            return replace(column, unit=SECONDS) if cells.dtype.kind == "m" else column
        if _mostly_durations(_sample(cells)):
            return replace(column, unit=SECONDS, format=clock_format(cells))
        text = cells[cells.map(type).isin([str])] if cells.dtype == object else cells
        unit = common_unit(_sample(cells))
        bare = as_text(without_unit(text, unit) if unit else text)
        votes, either = decimal_votes(bare)
        points, commas = votes["."], votes[","]
        has = {mark: pc.any(pc.match_substring(bare, mark)).as_py() for mark in ".,"}
        style = column.style
        if commas > points:
            style = number_style(",", grouped=has["."])
        elif has[","] and (points or (unit and not style)):
            style = "1,234.5"
            if not points:
                example = quoted(text.iloc[either.argmax()])
                self.notes.append(
                    f"The comma in {example}, in {quoted(name)}, is taken to mark thousands."
                )
        return replace(column, unit=unit or column.unit, style=style)

    def _measured(self, column: Column, values: np.ndarray) -> Column:
        """The number column with its codes for "missing", its span and its offset."""
        codes, span = find_codes(values, (), column.not_missing)
        high = [code for code in codes if code > 0]
        # 999 may be "never" or "this much or more", which a gap tells only if it is the only kind.
        if high and (len(codes) > 1 or np.isnan(values).any()):
            codes = {code: count for code, count in codes.items() if code < 0}
            span = (span[0], max(high))
            self.notes.append(
                f"The value {' and '.join(map(spelled, high))} in {quoted(column.name)} may be a "
                "code, but stays a value, so that it can be told from the column's gaps. If it means "
                "the same, list it as `missing` under `read:` in the job file."
            )
        ordinary = values[np.isfinite(values) & ~np.isin(values, list(codes))]
        offset = offsets(ordinary[:: max(1, len(ordinary) // SAMPLE), None])[0]
        return replace(column, offset=float(offset), missing=tuple(sorted(codes)), span=span)


def offsets(sample: np.ndarray) -> np.ndarray:
    """The median of each column whose variation a float32 would blur, and 0 for the others."""
    ordered = np.sort(sample, axis=0)
    last = np.maximum(np.isfinite(ordered).sum(axis=0) - 1, 0)
    least, low, middle, high, most = (
        ordered[last * quarter // 4, np.arange(len(last))] for quarter in range(5)
    )
    width, size = np.where(high > low, high - low, most - least), np.abs(middle)
    far = (size / 1e4 > width) | ((size > 2**24) & (size / 2 > width))
    return np.where(far & (width > 0), middle, 0.0)


def _sample(cells: pd.Series) -> pd.Series:
    cells = cells.dropna()
    return cells.iloc[:: max(1, len(cells) // _KIND_SAMPLE)]


def kind_of(cells: pd.Series) -> str:
    """Infer a column's kind. `Judge` may yet find a category to be text, or amounts with a unit."""
    if cells.dtype == "category":
        return "category"
    if kind := _DTYPE_KINDS.get(cells.dtype.kind):
        return kind
    cells = _sample(cells)
    if vector_length(cells.iloc[:: max(1, len(cells) // _VECTOR_SAMPLE)]):
        return "vector"
    text = as_text(cells).drop_null()
    if not len(text):
        return "category"
    spellings = text.unique()
    words = {word.lower() for word in spellings[:20].to_pylist()}
    # "Yes" by itself stays a word: the column may have "Maybe" in later rows.
    mixed = len(words) > 1 and words <= {*TRUTHS[0], *TRUTHS[1]}
    if mixed or words <= set(TRUTHS[0]) or any(words == set(pair) for pair in TRUTHS):
        return "boolean"
    if pc.match_substring_regex(text, _WORD).true_count > _NEARLY_ALL * len(text):
        return "category"
    if _mostly_numbers(cells):
        return "number"
    dates = dates_among(cells)
    enough = dates > len(text) / 2 and dates >= min(len(text) - 1, _NEARLY_ALL * len(text))
    return "date" if enough else "category"


def _is_quantity(cells: pd.Series) -> bool:
    """Whether text is numbers that are written as durations or with a unit."""
    text = as_text(cells := _sample(cells)).drop_null()
    if pc.match_substring_regex(text, _WORD).true_count >= _NEARLY_ALL * len(text):
        return False
    if _mostly_durations(cells):
        return True
    unit = common_unit(cells) if len(text.unique()) > min(_FEW_AMOUNTS, len(text) / 2) else None
    return bool(unit and _mostly_numbers(without_unit(cells, unit), _STRAYS))


def _mostly_numbers(cells: pd.Series, most_words: float = 1.0) -> bool:
    for decimal in ".,":
        numbers, wrong = parse_numbers(cells, decimal)
        few = wrong.sum() <= max(1, most_words * len(cells))
        if few and mostly_numbers(numbers, cells[wrong].astype(str).to_numpy()):
            return True
    return False


def _mostly_durations(cells: pd.Series) -> bool:
    filled, durations = len(as_text(cells).drop_null()), int(duration_like(cells).sum())
    return durations > filled / 2 and filled - durations <= max(1, filled * _STRAYS)
