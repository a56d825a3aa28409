"""Turn the chunks of any format into frames, without what a spreadsheet adds around the data."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fewshift.columns import (
    KEYS,
    Typist,
    all_match,
    as_text,
    lists_as_text,
    name_key,
    parse_numbers,
)
from fewshift.readers._chunks import Chunk, Request, from_values
from fewshift.readers._header import UNNAMED

_TOTAL = re.compile(r"(?i)\s*((grand )?totals?|totaal|totale|sum|summe|somme|suma|gesamt)\s*:?\s*")
# A total is shown with fewer decimals than it has.
_TOTAL_TOLERANCE = 1e-4
_TEXT = (pa.string(), pa.large_string(), pa.string_view())


class Tidier:
    """Tidies the chunks of one file, of which ``first`` tells how it is written."""

    def __init__(self, request: Request, first: Chunk) -> None:
        self.request = request
        self.typist = Typist(request, first.delimiter, first.decimal)
        self.sums = pd.Series(dtype=float)
        self.indices = {
            name
            for name, text in self._unnamed(first.cells).items()
            if name.startswith("Unnamed: 0") and len(text.unique()) == len(first.cells)
            if all_match(text, r"-?(0|[1-9][0-9]*)")
        }
        if self.indices:
            request.note("the unnamed first column is a saved index, and is skipped.")

    def frame(self, chunk: Chunk) -> pd.DataFrame:
        """The chunk's rows, less a last one that is called a total and also adds up."""
        cells = chunk.cells
        if len(cells) > (0 if len(self.sums) else 2) and chunk.matrix is None:
            start = cells.select(range(min(3, cells.num_columns))).columns
            if any(_TOTAL.fullmatch(str(column[-1].as_py())) for column in start):
                frame = self._typed(replace(chunk, cells=cells[:-1]))
                sums = self._sums_with(frame)
                sums = sums[(sums != 0) & sums.index.isin(cells.column_names)]
                last = pd.Series([cells[name][-1].as_py() for name in sums.index], dtype=object)
                if np.isclose(
                    [parse_numbers(last, m)[0] for m in ".,"], sums, _TOTAL_TOLERANCE, 0
                ).any():
                    where = f"{chunk.unit} {chunk.numbers[-1]:,}"
                    self.request.note(f"{where} holds the totals, and is skipped.")
                    return frame
        frame = self._typed(chunk)
        if not self.request.whole:
            self.sums = self._sums_with(frame)
        return frame

    def _sums_with(self, frame: pd.DataFrame) -> pd.Series:
        with np.errstate(invalid="ignore", over="ignore"):
            return self.sums.add(frame.select_dtypes("number").sum().astype(float), fill_value=0)

    def _unnamed(self, cells: pa.Table) -> dict[str, Any]:
        names = [name for name in cells.column_names if UNNAMED.fullmatch(name)]
        names = [name for name in names if name_key(name) not in self.request.known]
        return {name: as_text(cells[name].to_pandas()).drop_null() for name in names}

    def _typed(self, chunk: Chunk) -> pd.DataFrame:
        request, styles = self.request, self.typist.styles
        idle = [
            n for n, text in self._unnamed(chunk.cells).items() if n in self.indices or not text
        ]
        cells = chunk.cells.drop_columns(idle)
        columns = {}
        for name, column in zip(cells.column_names, cells.columns, strict=True):
            if column.type == pa.float64() and chunk.decimal:
                styles.see_floats(name, column, chunk.decimal)
            columns[name] = self._simple(name, column)
        typed = {name: column for name, column in columns.items() if isinstance(column, pd.Series)}
        texts = {name: c for name, c in columns.items() if name not in typed and c.type in _TEXT}
        typed |= self.typist.typed(
            texts, lambda at: f"{chunk.unit} {chunk.numbers[at]:,} of {request.origin}"
        )
        plain = {name: column for name, column in columns.items() if name not in typed}
        frame = (
            pa.table(plain).to_pandas() if plain else pd.DataFrame(index=range(len(chunk.cells)))
        )
        if typed:
            frame = pd.concat([frame, pd.DataFrame(typed)], axis=1)[list(columns)]
        if request.options.missing:
            codes = parse_numbers(pd.Series(request.options.missing))[0]
            for name, numbers in frame.select_dtypes("number").items():
                if (gaps := numbers.isin(codes[~np.isnan(codes)])).any():
                    exact = request.keeps_text(name) and numbers.dtype.kind == "i"
                    frame[name] = (numbers.astype("Int64") if exact else numbers).mask(gaps)
        facts = {
            "styles": styles.summary(),
            "date_formats": dict(self.typist.formats),
            "durations": tuple(f.name for f in cells.schema if pa.types.is_duration(f.type)),
            "not_missing": request.options.not_missing,
        }
        frame.attrs = {key: value for key, value in facts.items() if value}
        return frame

    def _simple(self, name: str, column: Any) -> Any:
        """A column as text, as an Arrow type that pandas takes well, or as a finished series."""
        stored, types = column.type, pa.types
        if stored in (pa.float64(), pa.float32(), *_TEXT):
            return column
        kind = self.request.kind(name)
        if types.is_dictionary(stored):
            column = column.cast(stored := stored.value_type)
            if kind in (None, "category") and stored in _TEXT:
                return self.typist.words(name, column).astype("category")
            if kind in (None, "category") and types.is_integer(stored):
                return _integers(column).astype("category")
            return self._simple(name, column)
        if types.is_integer(stored):
            return _integers(column) if kind in KEYS and column.null_count else column
        if types.is_boolean(stored):
            return column.to_pandas().astype("boolean") if column.null_count else column
        if types.is_timestamp(stored) or types.is_date(stored):
            return column.cast(pa.timestamp("us"), safe=False)
        if types.is_duration(stored):
            return column.to_pandas().dt.total_seconds()
        if types.is_null(stored) or types.is_floating(stored) or types.is_decimal(stored):
            column = column.cast(pa.string()) if types.is_decimal(stored) else column
            return column.cast(pa.string() if kind in KEYS else pa.float64())
        if types.is_floating(getattr(stored, "value_type", stored)) and kind in (None, "vector"):
            return lists_as_text(column)
        return from_values(column.to_pylist()).cast(pa.string())


def _integers(column: Any) -> pd.Series:
    return column.to_pandas(types_mapper={column.type: pd.Int64Dtype()}.get)
