"""Cells that are lists of numbers, such as embeddings: as lists and arrays, or as JSON text."""

import json
import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fewshift.tables.numbers import as_text, mask

_LISTS = (list, tuple, np.ndarray)
_NUMBER = r"(?i:[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)|null|none)"
# NumPy prints an array without commas, and PostgreSQL in braces.
_LIST = rf"^[\[{{]\s*({_NUMBER}([\s,]+{_NUMBER})*)?\s*[\]}}]$"
# Where fewer of the lists agree on a length, they are sets of items and not vectors.
_AGREEING = 0.9
_SHOWN = 3


def json_cells(cells: pd.Series) -> pd.Series:
    """The cells with each list as its JSON text, which is how a file's reader gives it."""
    if not _may_have_lists(cells):
        return cells
    found = [_as_json(cell) if isinstance(cell, _LISTS) else cell for cell in cells.tolist()]
    return pd.Series(found, cells.index, object, cells.name)


def vector_length(cells: pd.Series) -> int:
    """The length of the lists of numbers that nearly all filled cells are, or else 0."""
    lengths = _split(cells)[1]
    lengths = lengths[~np.isnan(lengths)]
    counts = np.bincount(lengths[lengths > 0].astype(int), minlength=1)
    return int(counts.argmax()) if counts.max() >= _AGREEING * len(lengths) else 0


def parse_vectors(cells: pd.Series, length: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """A float32 row for each cell, and a mask of those that are no list of so many numbers.

    Without a ``length``, it is the commonest.

    >>> parse_vectors(pd.Series([[1, 2], "[3, null]", None, [4]]), 2)[1].tolist()
    [False, False, False, True]
    """
    numbers, lengths = _split(cells)
    length = (
        length or int(np.bincount(lengths[lengths > 0].astype(int), minlength=2)[1:].argmax()) + 1
    )
    fits = lengths == length
    vectors = np.full((len(cells), length), np.nan, np.float32)
    with np.errstate(over="ignore"):
        vectors[fits] = numbers[np.repeat(fits, np.fmax(lengths, 0).astype(int))].reshape(
            -1, length
        )
    return vectors, ~fits & ~np.isnan(lengths)


def short_list(cell: Any) -> str | None:
    """A list, or its JSON text, as text with only the first of its numbers; None for other text.

    >>> short_list([1.0, 0.25, 3, 4])
    '[1, 0.25, 3, ...]'
    """
    text = cell if isinstance(cell, str) else _as_json(cell)
    if text[:1] != "[" or not re.match(_LIST, text):
        return None if isinstance(cell, str) else text
    items = re.sub("(?i)null|none", "nan", text.strip("[]")).replace(",", " ").split()
    shown = [f"{float(item):.6g}" for item in items[:_SHOWN]] + ["..."] * (len(items) > _SHOWN)
    return f"[{', '.join(shown)}]"


def lists_as_text(lists: Any) -> Any:
    """An Arrow column of lists of numbers as JSON text, without a Python object for each number."""
    text = pa.large_string()
    items = lists.combine_chunks().cast(pa.large_list(text))
    filled = items.values.fill_null("null")
    items = pa.LargeListArray.from_arrays(items.offsets, filled, mask=items.is_null())
    comma, start, end, nothing = (pa.scalar(mark, text) for mark in (", ", "[", "]", ""))
    return pc.binary_join_element_wise(start, pc.binary_join(items, comma), end, nothing)


def _split(cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """All the numbers end to end, and each cell's count: NaN for a gap, -1 if it is no such list."""
    if _may_have_lists(cells):
        try:
            lists = pa.array(cells, from_pandas=True).cast(pa.large_list(pa.float64()))
            return _numbers_and_lengths(lists)
        except (pa.ArrowException, OverflowError):
            cells = json_cells(cells)  # some are text, or hold it
    text = as_text(cells)
    listed = pc.match_substring_regex(text, _LIST)
    inner = pc.ascii_trim(
        pc.replace_substring(pc.if_else(listed, text, None), ",", " "), "[]{} \t\r\n"
    )
    if pc.any(pc.match_substring_regex(inner, "(?i)null|none")).as_py():
        inner = pc.replace_substring_regex(inner, "(?i)null|none", "nan")
    empty = mask(pc.equal(inner, ""))
    lists = pc.ascii_split_whitespace(pc.if_else(empty, None, inner))
    numbers, lengths = _numbers_and_lengths(lists)
    return numbers, np.select([empty, mask(pc.invert(listed))], [0, -1], lengths)


def _numbers_and_lengths(lists: Any) -> tuple[np.ndarray, np.ndarray]:
    numbers, lengths = pc.list_flatten(lists), pc.list_value_length(lists)
    return np.asarray(numbers.cast(pa.float64())), np.asarray(lengths.cast(pa.float64()))


def _may_have_lists(cells: pd.Series) -> bool:
    return cells.dtype == object or getattr(cells.dtype, "type", None) is list


def _as_json(cell: Any) -> str:
    def plain(item: Any) -> Any:
        return item.tolist() if isinstance(item, np.ndarray | np.generic) else str(item)

    return json.dumps(cell, default=plain)
