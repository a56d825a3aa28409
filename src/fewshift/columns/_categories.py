"""The levels of a category, and the columns that only tell rows apart."""

import re
from collections import Counter
from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from fewshift.columns._cells import GAPS, LOOSE_GAPS, category_keys, loose_key
from fewshift.columns._column import Column
from fewshift.columns._numbers import as_text
from fewshift.text import are_phrases
from fewshift.wording import listed, quoted

ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_])|[a-z]I[dD]$")
_ROW_NAME = re.compile(r"(?i)^(index|idx|key|row|serial)([\W_]?(no|nr|number))?$|^unnamed: \d+$|^$")
# More levels than this are rather customers or products than kinds of them.
FEW_LEVELS = 64
# Beyond this many, levels that were seen once are pooled, to keep a stored schema small.
_MANY_LEVELS = 5_000
_MOST_RARE = 10_000
# A level needs about this many rows to teach anything.
LEARNABLE = 5
_SAMPLE = 50_000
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
    sample = cells.iloc[:: max(1, len(cells) // _SAMPLE)].dropna().astype(str)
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
