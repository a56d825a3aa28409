"""Rows that show a sample's checks whatever is unusual in the whole table.

They are each column's least and greatest value, a gap, and one cell for each form of text. A stray
word among a billion numbers has a form of its own, so the contract finds it, with its line.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.columns import name_key

# Of a column's forms the shortest are kept, as stray words are short. Free text has endless ones.
_MOST_FORMS = 200

_Best = tuple[float, int]  # a rank, and the draw of a row; the least of them wins


@dataclass
class Witnesses:
    """For each column, the draw of one row of each kind. The order of adding does not matter."""

    columns: dict[str, dict[tuple[str, str], _Best]] = field(default_factory=dict)

    def add(self, frame: pd.DataFrame, draws: NDArray, unique: Collection[str]) -> None:
        """Look through a batch. In the ``unique`` columns, such as ids, only a gap is unusual."""
        for name, cells in frame.items():
            found = _found(cells, draws, is_unique=name_key(name) in unique)
            self._keep(name_key(name), dict(found))

    def update(self, other: "Witnesses") -> None:
        for name, found in other.columns.items():
            self._keep(name, found)

    @property
    def draws(self) -> NDArray:
        rows = [draw for found in self.columns.values() for _, draw in found.values()]
        return np.unique(np.array(rows, np.uint64))

    def _keep(self, name: str, found: dict[tuple[str, str], _Best]) -> None:
        kept = self.columns.setdefault(name, {})
        for kind, best in found.items():
            kept[kind] = min(best, kept.get(kind, best))
        if len(kept) > _MOST_FORMS:
            for kind in sorted(kept, key=lambda kind: (len(kind[1]), kind))[_MOST_FORMS:]:
                del kept[kind]


def _found(
    cells: pd.Series, draws: NDArray, *, is_unique: bool
) -> Iterator[tuple[tuple[str, str], _Best]]:
    gaps = pd.isna(cells.array)
    if gaps.any():
        yield ("a gap", ""), (0, int(draws[gaps].min()))
        cells, draws = cells[~gaps], draws[~gaps]
    if is_unique or not len(cells):
        return
    if cells.dtype.kind in "fiubMm":
        values = cells.to_numpy(float) if cells.dtype.kind in "fiub" else cells.array.asi8
        least, most = values.min(), values.max()
        yield ("a minimum", ""), (float(least), int(draws[values == least].min()))
        yield ("a maximum", ""), (-float(most), int(draws[values == most].min()))
    elif not isinstance(cells.iloc[0], list | np.ndarray):
        codes, texts = pd.factorize(cells.astype("str"))
        which, forms = pd.factorize(texts.str.slice(0, 80).str.replace(r"[0-9]+", "0", regex=True))
        lowest = np.full(len(forms), np.iinfo(np.uint64).max, np.uint64)
        np.minimum.at(lowest, which[codes], draws)
        lengths = forms.str.len().to_numpy()
        cut = np.sort(lengths)[:_MOST_FORMS][-1]
        for form, draw in zip(forms[lengths <= cut], lowest[lengths <= cut].tolist(), strict=True):
            yield ("form", form), (0, draw)
