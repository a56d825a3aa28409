"""Cells that are lists of numbers, such as embeddings: as lists and arrays, or as JSON text."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fewshift.errors import InputError
from fewshift.findings import counted, quoted
from fewshift.tables.cells import as_json, as_text, json_cells, mask, matches, may_have_lists
from fewshift.tables.column import NEARLY_ALL, Column, Context, Features, Sample, thinned
from fewshift.tables.limits import MOST_COLUMNS
from fewshift.tables.numbers import Number

_NUMBER = r"(?i:[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)|null|none)"
# NumPy prints an array without commas, and PostgreSQL in braces.
_LIST = rf"^[\[{{]\s*({_NUMBER}([\s,]+{_NUMBER})*)?\s*[\]}}]$"
# A vector's cells are long, and each is ample evidence of the kind.
_SAMPLE = 200
_SHOWN = 3


class Vector(Column):
    """Lists of ``length`` numbers, with a feature for each place.

    >>> Vector("v", length=2).encode(pd.Series([[1, 2], "[3, null]", None, [4]])).wrong.tolist()
    [False, False, False, True]
    """

    kind = "vector"
    is_strict = True

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        may_be = may_have_lists(sample.cells) or matches(sample.text, r"^[\[{]").any()
        return bool(may_be and _usual_length(thinned(sample.cells, _SAMPLE)))

    @classmethod
    def infer(cls, cells: pd.Series, context: Context, *, forced: bool) -> Column | str:
        vectors, wrong, *_ = cls(str(cells.name)).encode(cells)
        column = cls(str(cells.name), length=vectors.shape[1])
        if wrong.any():
            raise column.refusal(cells, wrong, context.locate)
        if np.isnan(vectors).all():
            return "empty"
        return "constant" if (vectors == vectors[0]).all() else column

    def parse(self, cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """Return each list's largest number, and a mask of the cells that are no such list."""
        vectors, wrong, *_ = self.encode(cells)
        return np.fmax.reduce(vectors, axis=1).astype(np.float64), wrong

    def encode(self, cells: pd.Series) -> Features:
        """Return a float32 row for each cell. A column without a length takes the commonest."""
        numbers, lengths = _split(cells)
        counts = np.fmax(lengths, 0).astype(int)
        length = self.length or int(np.bincount(counts, minlength=2)[1:].argmax()) + 1
        if length > MOST_COLUMNS:
            raise InputError(
                f"Column {quoted(self.name)} holds lists of {length:,} numbers, and the limit is "
                f"{MOST_COLUMNS:,}."
            )
        fits = lengths == length
        vectors = np.full((len(cells), length), np.nan, np.float32)
        with np.errstate(over="ignore"):
            vectors[fits] = numbers[np.repeat(fits, counts)].reshape(-1, length)
        return Features(vectors, ~fits & ~np.isnan(lengths))

    @property
    def parts(self) -> dict[str, Column]:
        names = (f"{self.name}[{place}]" for place in range(self.length))
        return dict.fromkeys(names, Number(self.name))

    @property
    def description(self) -> str:
        return f"vector of {counted(self.length, 'number')}"

    def _fault(self, cell: pd.Series, place: str, others: int) -> str:
        found = f"one of {size:,}" if (size := _usual_length(cell)) else quoted(cell.iloc[0])
        return (
            f"Column {quoted(self.name)} holds lists of {counted(self.length, 'number')}, but has "
            f"{found} in {place}. Correct or empty the cell."
        )


def short_list(cell: Any) -> str | None:
    """A list, or its JSON text, as text with only the first of its numbers; None for other text.

    >>> short_list([1.0, 0.25, 3, 4])
    '[1, 0.25, 3, ...]'
    """
    text = cell if isinstance(cell, str) else as_json(cell)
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


def _usual_length(cells: pd.Series) -> int:
    """The length of the lists of numbers that nearly all filled cells are, or else 0."""
    lengths = _split(cells)[1]
    lengths = lengths[~np.isnan(lengths)]
    counts = np.bincount(lengths[lengths > 0].astype(int), minlength=1)
    # Where fewer of the lists agree on a length, they are sets of items and not vectors.
    return int(counts.argmax()) if counts.max() >= NEARLY_ALL * len(lengths) else 0


def _split(cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """All the numbers end to end, and each cell's count: NaN for a gap, -1 if it is no such list."""
    if may_have_lists(cells):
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
