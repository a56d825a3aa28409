"""The row of totals that a spreadsheet has under its table."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from fewshift.columns import parse_numbers
from fewshift.readers._chunks import Chunk, Request

_TOTAL = re.compile(r"(?i)\s*((grand )?totals?|totaal|totale|sum|summe|somme|suma|gesamt)\s*:?\s*")


class Totals:
    """Knows a total by its name and because it adds up, so that no row of data is lost."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.sums = pd.Series(dtype=float)

    def frame_without(self, chunk: Chunk, typed: Callable[[Chunk], pd.DataFrame]) -> pd.DataFrame:
        """The chunk as a frame, without its last row if that totals all the rows before it."""
        cells, before = chunk.cells, self.sums
        if len(cells) > (0 if len(before) else 2) and chunk.matrix is None:
            first = cells.slice(len(cells) - 1).select(range(min(3, cells.num_columns))).to_pylist()
            if any(_TOTAL.fullmatch(str(cell)) for cell in first[0].values()):
                frame = typed(replace(chunk, cells=cells.slice(0, len(cells) - 1)))
                sums = _added(before, frame)
                sums = sums[(sums != 0) & sums.index.isin(cells.column_names)]
                last = pd.Series([cells[name][-1].as_py() for name in sums.index], dtype=object)
                adds_up = [np.isclose(parse_numbers(last, m)[0], sums, 1e-4, 0) for m in ".,"]
                if np.any(adds_up):
                    where = f"{chunk.unit} {chunk.numbers[-1]:,}"
                    self.request.note(f"{where} holds the totals, and is skipped.")
                    return frame
        frame = typed(chunk)
        if not self.request.whole:
            self.sums = _added(before, frame)
        return frame


def _added(sums: pd.Series, frame: pd.DataFrame) -> pd.Series:
    with np.errstate(invalid="ignore", over="ignore"):
        return sums.add(frame.select_dtypes("number").sum().astype(float), fill_value=0)
