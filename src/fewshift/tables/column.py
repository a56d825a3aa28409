"""A feature column: the data that a model stores about it, and what every kind must be able to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fewshift.findings import Finding, counted, quoted
from fewshift.tables.cells import CellError, Locate, as_text, matches

# Enough cells to tell a kind by, and enough to place a median.
_KIND_SAMPLE, MEDIAN_SAMPLE = 20_000, 1_000
# Text that is no number, duration, amount or date, such as "north" or "s15".
_WORD = r"^(?:\PN+|\pL{1,2}[-_]?\d+)$"
# The same for ASCII, which spares each column of a wide table the compiling of Unicode's classes.
_ASCII_WORD = r"^(?:\D+|[A-Za-z]{1,2}[-_]?\d+)$"
NEARLY_ALL = 0.9


class Features(NamedTuple):
    """A column's cells as (rows, features), and a mask of those that it cannot hold.

    ``codes`` are the codes for "missing" that became gaps. ``restyled`` counts the numbers that
    had another decimal mark than in training.
    """

    values: np.ndarray
    wrong: np.ndarray
    codes: Sequence[float] | np.ndarray = ()
    restyled: int = 0


@dataclass(frozen=True)
class Column:
    """A feature column, as plain data that reads each cell by itself.

    Each kind is a subclass, listed in `kinds.KINDS`, whose docstring explains the fields that it
    uses. The fields' names and defaults are those of stored schemas.
    """

    name: str
    offset: float = 0.0
    style: str | None = None
    categories: tuple[str, ...] = ()
    rare: tuple[str, ...] = ()
    latest: float | None = None
    coded: bool = False
    format: str | None = None
    unit: str | None = None
    missing: tuple[float, ...] = ()
    span: tuple[float, ...] = ()
    not_missing: tuple[str, ...] = ()
    ticked: bool = False
    phrases: bool = False
    cycles: tuple[str, ...] = ()
    runs_on: bool = False
    length: int = 0
    last_year: int | None = None

    kind: ClassVar[str]
    dtypes: ClassVar[str] = ""
    """The kinds of NumPy dtype that make a column of this kind, whatever its cells are."""
    is_strict: ClassVar[bool] = False
    """Whether a cell that does not parse is an error, and not an unseen value."""

    @classmethod
    def recognises(cls, sample: "Sample") -> bool:
        """Say whether cells of text or of Python objects are of this kind."""
        raise NotImplementedError

    @classmethod
    def infer(cls, cells: pd.Series, context: "Context", *, forced: bool) -> "Column | str":
        """Return the column that training cells make, or the reason to set them aside.

        Unless the user has ``forced`` the kind, a closer look may find the column to be of another.
        """
        raise NotImplementedError

    def parse(self, cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """Return a float64 for each cell, NaN for gaps, and a mask of those of another kind.

        Stored fingerprints rest on this, so its values for a stored column must never change.
        """
        raise NotImplementedError

    def encode(self, cells: pd.Series) -> Features:
        values, wrong = self.parse(cells)
        return Features(self._blanks_as_zero(values, wrong)[:, None], wrong)

    def refusal(self, cells: pd.Series, wrong: np.ndarray, locate: Locate) -> CellError:
        """Return the error that names the first of the ``wrong`` cells."""
        first = int(wrong.argmax())
        place = locate(first)
        return CellError(self._fault(cells.iloc[[first]], place, int(wrong.sum()) - 1), place)

    @property
    def parts(self) -> dict[str, "Column"]:
        """Each feature by its name, as a column of this name that is one number or one category."""
        return {self.name: self}

    @property
    def description(self) -> str:
        """The kind in a few words, such as "number in kg" or "category, 12 levels"."""
        return "flag, blank for no" if self.ticked else self.kind

    @property
    def has_words(self) -> bool:
        """Whether encoded rows carry the column's strings beside its features."""
        return self.phrases

    def _fault(self, cell: pd.Series, place: str, others: int) -> str:
        """Explain a series of one cell that does not parse, of which there are ``others``."""
        name, holds = quoted(self.name), f"{self.kind}s" + (f" in {self.unit}" if self.unit else "")
        more = f", and {counted(others, 'more cell')} like it" if others else ""
        return (
            f"Column {name} holds {holds}, but has {quoted(cell.iloc[0])} in {place}{more}. "
            "Correct or empty the cell. If it means a missing value, list it as `missing` under "
            "`read:` in the job file; if the column holds categories, train with "
            f"`types: {{{name}: category}}`."
        )

    def _parse_all(self, cells: pd.Series, locate: Locate) -> np.ndarray:
        values, wrong = self.parse(cells)
        if wrong.any():
            raise self.refusal(cells, wrong, locate)
        return values

    def _if_varied(self, values: np.ndarray) -> Self | str:
        """Return the column, or why it has nothing to learn. With only 1 and blanks it is ticked."""
        filled = values[np.isfinite(values)]
        if not len(filled):
            return "empty"
        if filled.min() < filled.max():
            return self
        if len(filled) == len(values):
            return "constant"
        return replace(self, ticked=bool(filled[0] == 1))

    def _blanks_as_zero(self, values: np.ndarray, wrong: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(values) & ~wrong, 0, values) if self.ticked else values


@dataclass(frozen=True)
class Sample:
    """Enough of a ``column``'s filled cells to tell its kind, shared by the kinds that are tried."""

    column: pd.Series

    @cached_property
    def cells(self) -> pd.Series:
        return thinned(self.column.dropna(), _KIND_SAMPLE)

    @cached_property
    def text(self) -> pa.Array:
        """The cells as text, less those that spell a gap."""
        return as_text(self.cells).drop_null()

    @cached_property
    def word_share(self) -> float:
        """The share of plain words, which spares most columns of text the costly parsers."""
        if not len(self.text):
            return 1.0
        is_ascii = pc.all(pc.string_is_ascii(self.text)).as_py()
        return float(matches(self.text, _ASCII_WORD if is_ascii else _WORD).mean())


@dataclass(frozen=True)
class Context:
    """The table whose columns are inferred. ``attrs`` is what its reader knew of its spellings."""

    attrs: Mapping[str, Any]
    locate: Locate
    notes: list[Finding] = field(default_factory=list)

    @property
    def not_missing(self) -> tuple[str, ...]:
        return tuple(map(str, self.attrs.get("not_missing", ())))

    def style(self, kind: str) -> str | None:
        """Return the style in which the table's files wrote numbers or dates."""
        return self.attrs.get("styles", {}).get(kind)

    def note(self, code: str, column: str, text: str) -> None:
        self.notes.append(Finding(code, text, columns=(column,)))


def thinned(cells: Any, count: int) -> Any:
    """Return every n-th cell of a series or array: all of them, or ``count`` to twice as many."""
    if (step := len(cells) // count) <= 1:
        return cells
    return cells.iloc[::step] if isinstance(cells, pd.Series) else cells[::step]
