"""Settle what 1,234 and 03/02/2024 mean: by the job, the model, the column or the file."""

from typing import Any

import pandas as pd
import pyarrow.compute as pc

from fewshift.columns._cells import Locate, setting
from fewshift.columns._dates import order_votes, unclear_date
from fewshift.columns._hints import Hints
from fewshift.columns._numbers import as_text, decimal_votes, number_style
from fewshift.errors import InputError
from fewshift.wording import quoted

# The key under `read:` that settles each kind's style.
_KEYS = {"number": "decimal", "date": "date_order"}
_MARKS = {"1,234.5": ".", "1.234,5": ",", "1234,5": ","}
_OTHER = {".": ",", ",": ".", "dmy": "mdy", "mdy": "dmy"}
_WORDS = {".": "decimal points", ",": "decimal commas"}
_WORDS |= {"dmy": "day-first dates", "mdy": "month-first dates"}
_CELLS_TO_OVERRULE = 5_000


class Styles:
    """The decimal mark and date order of each column of one file, as its chunks come.

    A cell that fits two styles is read in the model's, as it would be alone, unless the file shows
    the other style and nothing of the model's. A file that shows both is refused.
    """

    def __init__(self, hints: Hints, delimiter: str | None) -> None:
        self.hints, self.delimiter = hints, delimiter
        self.grouped = False
        # All by kind. The job's style and each column's; the first sign of the model's style, of the
        # other, and a cell that fits either; and whether such a cell has been read in the model's.
        self.given = {"number": hints.options.decimal_mark, "date": hints.options.date_order}
        self.settled: dict[str, dict[str, str]] = {"number": {}, "date": {}}
        self.usual: dict[str, str] = {}
        self.unusual: dict[str, str] = {}
        self.doubtful: dict[str, str] = {}
        self.assumed: set[str] = set()

    def summary(self) -> dict[str, str]:
        """How this file spells dates and numbers, so that a model can take the same text later."""
        given = self.given["number"]
        number = number_style(given or self._only("number"), grouped=self.grouped or given == ".")
        styles = {"date": self._only("date"), "number": number}
        return {kind: style for kind, style in styles.items() if style}

    def see_floats(self, name: str, column: Any, mark: str) -> None:
        """Take note of a column that the parser has converted, with this decimal mark."""
        self.settled["number"].setdefault(name, mark)
        if self._trained("number", name) and pc.any(pc.not_equal(pc.floor(column), column)).as_py():
            self._see_sign("number", name, mark)

    def settle(self, columns: dict[str, tuple[str, pd.Series]], locate: Locate) -> dict[str, Any]:
        """The style of each column of this kind and these cells, less unused ones that stay open."""
        self._yield_to_file([cells for kind, cells in columns.values() if kind == "number"])
        doubts = {name: self._see(name, *column, locate) for name, column in columns.items()}
        self._compare_with_model()
        styles = {}
        for name, (kind, _) in columns.items():
            style, doubt = self.given[kind] or self.settled[kind].get(name), doubts[name]
            if style or not doubt or (style := self._settle_doubt(kind, name, *doubt)):
                styles[name] = style
        return styles

    def _only(self, kind: str) -> str | None:
        styles = set(self.settled[kind].values())
        return styles.pop() if len(styles) == 1 else None

    def _trained(self, kind: str, name: str, cell: str = ",") -> str | None:
        """The style in which the model reads a column's doubtful cell, unless the job has another."""
        style = getattr(self.hints.trained(name), "style", None) or ""
        # A model that never saw a point between thousands still takes plain floats.
        if style == "1234,5" and "," not in cell and self.delimiter != ";":
            return None
        style = _MARKS.get(style, style)
        return style if style in _OTHER and self.given[kind] in (None, style) else None

    def _see_sign(self, kind: str, name: str, style: str) -> None:
        signs = self.usual if style == self._trained(kind, name) else self.unusual
        signs.setdefault(kind, f"{_WORDS[style]} in {quoted(name)}")

    def _see(
        self, name: str, kind: str, cells: pd.Series, locate: Locate
    ) -> tuple[str, str] | None:
        """Count the styles that the cells prove. Returns the first that fits either, and its place."""
        trained = self._trained(kind, name)
        if not trained and (name in self.settled[kind] or (kind == "number" and self.given[kind])):
            return None
        votes, either = (decimal_votes if kind == "number" else order_votes)(as_text(cells))
        if votes or (self.given[kind] and either.any()):
            self.settled[kind].setdefault(name, self.given[kind] or votes.most_common(1)[0][0])
        for style in votes:
            if trained and self.given[kind] in (None, style):
                self._see_sign(kind, name, style)
        if self.given[kind] or not either.any():
            return None
        cell, where = cells.iloc[either.argmax()], locate(int(either.argmax()))
        if self._trained(kind, name, cell):
            self.doubtful.setdefault(kind, f"{quoted(cell)} in {where}")
        elif trained and self._only(kind) == ",":
            self.hints.note(f"the points in {quoted(name)} are taken to mark thousands.")
        return cell, where

    def _compare_with_model(self) -> None:
        unusual, usual = (" and ".join(signs.values()) for signs in (self.unusual, self.usual))
        for kind, cell in self.doubtful.items() if unusual else ():
            mixed = kind in self.unusual and (usual or kind in self.assumed)
            # Foreign dates put 1,234 in doubt. Plain floats beside the usual dates are common.
            if mixed or (kind == "number" and kind not in self.unusual | self.usual):
                both = f", but also {usual}, as in training" if usual else ""
                raise InputError(
                    f"{self.hints.origin} has {unusual}, unlike the model's training data{both}. "
                    f"So {cell} can be read in two ways. Write the file in one style, or "
                    f"{setting(_KEYS[kind])}."
                )
        self.assumed |= self.doubtful.keys() - self.unusual.keys()
        for sign in self.unusual.values():
            self.hints.note(f"it has {sign}, unlike the model's training data, and is read so.")

    def _yield_to_file(self, numbers: list[pd.Series]) -> None:
        """Give up the job's decimal mark if this one of its files plainly has the other."""
        if (mark := self.given["number"]) and numbers and not self.settled["number"]:
            text = as_text(pd.concat([cells[:_CELLS_TO_OVERRULE] for cells in numbers]))
            votes, either = decimal_votes(text)
            doubtful = pc.match_substring(text.filter(either), mark).true_count
            if not votes[mark] and votes[_OTHER[mark]] > doubtful:
                mark = self.given["number"] = _OTHER[mark]
                self.hints.note(f"its decimal mark is {mark!r}, whatever `read:` says.")
            self.settled["number"][""] = mark  # later chunks must not change it

    def _settle_doubt(self, kind: str, name: str, cell: str, where: str) -> str | None:
        """The style of a column such as 1,234 or 03/02/2024, which its own cells leave open."""
        style, seen = self._only(kind), self.settled[kind]
        if trained := self._trained(kind, name, cell):
            style = _OTHER[trained] if kind in self.unusual else trained
            if kind == "date" and not seen:
                self.hints.note(
                    f"the dates in {quoted(name)} are read as {trained}, as in training."
                )
        if kind == "date":
            if style:
                seen[name] = style
            elif self.hints.matters(name):
                raise unclear_date(name, cell, where)
        if style or kind == "date":
            return style
        if "." in cell and (self.delimiter == "," or (not seen and self.delimiter != ";")):
            return "."
        if not seen and self.delimiter == ",":
            self.hints.note(
                f"the comma in {quoted(cell)}, in column {quoted(name)}, is taken to mark "
                'thousands (`read.decimal: ","` says otherwise).'
            )
            return "."
        if not self.hints.matters(name):
            return None
        example = 'decimal: ","` or `decimal: "."'
        raise InputError(
            f"Column {quoted(name)} has {quoted(cell)} in {where}, which may be a fraction or a "
            f"number in the thousands. To settle it, {setting(example)}."
        )
