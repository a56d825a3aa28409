"""One input column: its kind, and how its cells become a feature."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from fewshift.errors import InputError
from fewshift.findings import counted, quoted
from fewshift.tables.cells import (
    Locate,
    category_keys,
    class_key,
    loose_key,
    parse_booleans,
    spread,
    strings,
)
from fewshift.tables.dates import ORDERS, cycle_features, date_order, parse_dates, unclear_date
from fewshift.tables.numbers import (
    CODES,
    PRINTED_DURATION,
    SECONDS,
    as_text,
    is_listed,
    limits,
    mask,
    parse_durations,
    parse_numbers,
    parse_styled,
    spelled,
    text_numbers,
    without_unit,
)
from fewshift.tables.vectors import json_cells, parse_vectors, vector_length


@dataclass(frozen=True)
class Column:
    """A feature column, as plain data that reads each cell by itself.

    ``offset`` is subtracted from a number, or from a date's seconds since 1970, so that a float32
    keeps the digits that vary. ``style`` says how text is read: an example such as "1.234,5"
    for a number, and the order for a date. ``format`` is how training wrote dates or durations. A
    date after ``latest`` counts as that moment, so that a model does not drift as the calendar
    runs on.

    A ``coded`` category is one feature: its position in ``categories``, or their number if it is
    unseen or ``rare``. In format 1 each has an indicator, and the rare ones share one.

    A number may be written with its ``unit``; durations have the unit "seconds". The codes in
    ``missing`` are gaps, and so is any usual code that lies far outside ``span``, the range of the
    other values in training. Nothing in ``not_missing`` is a gap. In a ``ticked`` column, which
    training had as 1 or blank, a blank is 0.

    A date also gives two features for each of its ``cycles``, and only those if it ``runs_on``. A
    vector gives one for each of its ``length`` places.

    A text is one feature, its length. Encoded rows also carry its strings, and those of a category
    whose levels are ``phrases``.

    >>> Column("weight", "number", unit="kg").parse(pd.Series(["50.5 kg", "7", "n/a"]))[0].tolist()
    [50.5, 7.0, nan]
    """

    name: str
    kind: str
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

    @property
    def is_strict(self) -> bool:
        """Whether a cell that does not parse is an error, and not an unseen category."""
        return self.kind in ("number", "date", "vector")

    @property
    def has_words(self) -> bool:
        return self.kind == "text" or self.phrases

    @property
    def feature_names(self) -> tuple[str, ...]:
        if self.length:
            return tuple(f"{self.name}[{place}]" for place in range(self.length))
        if self.kind == "date" and self.cycles:
            waves = [
                f"{self.name} ({c}, {wave})" for c in self.cycles for wave in ("sine", "cosine")
            ]
            return tuple(waves if self.runs_on else [self.name, *waves])
        if self.kind != "category" or self.coded:
            return (self.name,)
        levels = (*self.categories, "(other)") if self.rare else self.categories
        return tuple(f"{self.name}={level}" for level in levels)

    @property
    def parts(self) -> tuple["Column", ...]:
        """The column as columns of the same name that are each one number, or one category."""
        if self.length:
            return (Column(self.name, "number"),) * self.length
        if self.kind != "date" or not self.cycles:
            return (self,)
        waves = [
            Column(self.name, "number", cycles=(cycle,)) for cycle in self.cycles for _ in "sc"
        ]
        return tuple(waves if self.runs_on else [replace(self, cycles=()), *waves])

    @property
    def description(self) -> str:
        """The kind in a few words, such as "number in kg" or "category, 12 levels"."""
        if self.kind == "category":
            words = ", and their words" if self.phrases else ""
            return f"category, {counted(len(self.categories), 'level')}{words}"
        if self.length:
            return f"vector of {counted(self.length, 'number')}"
        if self.cycles:
            return f"date, {'only' if self.runs_on else 'with'} its {', '.join(self.cycles)}"
        if self.ticked:
            return "flag, blank for no"
        text = "duration" if self.unit == SECONDS else self.kind
        text += f" in {self.unit}" if self.unit else ""
        codes = " and ".join(map(spelled, self.missing))
        return f"{text}, {codes} for missing" if codes else text

    @cached_property
    def _slots(self) -> dict[str, int]:
        slots = dict.fromkeys(self.rare, len(self.categories))
        slots |= {class_key(level): slot for slot, level in enumerate(self.categories)}
        return {loose_key(key): slot for key, slot in slots.items()} | slots

    def parse(self, cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """A float64 for each cell, NaN for gaps, and a mask of those that this column cannot hold.

        A category gives its position, and -1 if it is unseen. Codes for "missing" stay numbers.
        A vector gives its largest number.
        """
        if self.kind == "number":
            return self._parse_numbers(cells)
        if self.kind == "date":
            return parse_dates(cells, self.style, self.format)
        if self.kind == "boolean":
            return parse_booleans(cells)
        if self.kind == "vector":
            vectors, wrong = parse_vectors(cells, self.length)
            return np.fmax.reduce(vectors, axis=1).astype(np.float64), wrong
        if self.kind == "text":
            lengths = [len(text) or np.nan for text in strings(cells)]
            return np.array(lengths, float), np.zeros(len(cells), bool)
        values = self._levels(cells)
        if (unseen := values == -1).any():  # a list may have been learned as its JSON text
            values[unseen] = self._levels(json_cells(cells[unseen]))
        return values, values == -1

    def _levels(self, cells: pd.Series) -> np.ndarray:
        codes, _, keys = category_keys(cells, self.not_missing)
        find = self._slots.get
        slots = [np.nan if key is None else find(key, find(loose_key(key), -1)) for key in keys]
        return spread(codes, slots, np.nan)

    def date_features(self, seconds: np.ndarray) -> np.ndarray:
        """A date's features, (rows, features), from its seconds since 1970."""
        time = np.minimum(seconds, np.inf if self.latest is None else self.latest) - self.offset
        waves = cycle_features(seconds, self.cycles)
        return np.column_stack(waves if self.runs_on else [time, *waves])

    def _parse_numbers(self, cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        numbers, wrong = parse_styled(cells, self.style)
        if not wrong.any():
            return numbers, wrong
        numbers, rows = numbers.copy(), np.flatnonzero(wrong)
        words = cells.iloc[rows]
        if self.unit == SECONDS:
            numbers[rows] = parse_durations(words, self.format)
        elif not self.unit:  # a model that learned seconds as plain numbers, given a timedelta
            printed = mask(pc.match_substring_regex(as_text(words), f"^{PRINTED_DURATION}$"))
            clocked = printed & mask(pc.match_substring(as_text(words), ":"))
            if clocked.any():
                numbers[rows[clocked]] = parse_durations(words[clocked])
        if self.unit and len(left := rows[np.isnan(numbers[rows])]):
            numbers[left] = parse_styled(without_unit(cells.iloc[left], self.unit), self.style)[0]
        return numbers, wrong & np.isnan(numbers)

    def is_missing_code(self, numbers: np.ndarray) -> np.ndarray:
        """A mask of the parsed numbers that stand for "missing"."""
        low, high = limits(self.span)
        far = CODES[(low > CODES) | (high < CODES)]
        if self.not_missing:
            far = far[[not is_listed(code, self.not_missing) for code in far]]
        return np.isin(numbers, [*far, *self.missing])

    def in_other_style(self, cells: pd.Series) -> np.ndarray:
        """A mask of the text that is a number only with the decimal mark that training lacked."""
        if self.kind != "number" or not self.style or cells.dtype.kind in "fiubm":
            return np.zeros(len(cells), bool)
        is_text = cells.map(type).isin([str]).to_numpy() if cells.dtype == object else True
        text = as_text(without_unit(cells, self.unit) if self.unit else cells)
        own, other = ".," if self.style.endswith(".5") else ",."
        return is_text & np.isnan(text_numbers(text, own)) & ~np.isnan(text_numbers(text, other))

    def refusal(self, cells: pd.Series, wrong: np.ndarray, locate: Locate) -> InputError:
        """The error for cells of a number, date or vector column that are something else."""
        first = int(wrong.argmax())
        cell, name, value = cells.iloc[[first]], quoted(self.name), quoted(cells.iloc[first])
        if self.kind == "vector":
            found = f"one of {size:,}" if (size := vector_length(cell)) else value
            return InputError(
                f"Column {name} holds lists of {counted(self.length, 'number')}, but has "
                f"{found} in {locate(first)}. Correct or empty the cell."
            )
        if self.kind == "date":
            order, is_open = date_order(cell)
            if not self.style and is_open.any():
                return unclear_date(self.name, cells.iloc[first], locate(first))
            if self.style and order and order != self.style and not parse_dates(cell)[1].any():
                return InputError(
                    f"Column {name} has {value} in {locate(first)}, which is {ORDERS[order]}, but "
                    f"its dates in training were {ORDERS[self.style]}. Write them all that way, or "
                    "as 2024-01-31."
                )
        elif not parse_numbers(without_unit(cell, self.unit) if self.unit else cell)[1].any():
            return InputError(
                f"Column {name} has {value} in {locate(first)}, which may be a fraction or a number "
                "in the thousands. Give it as a number, or set `decimal` under `read:` in the job "
                "file."
            )
        others = int(wrong.sum()) - 1
        more = f", and {counted(others, 'more cell')} like it" if others else ""
        holds = "durations" if self.unit == SECONDS else f"{self.kind}s"
        holds += f" in {self.unit}" if self.unit not in (None, SECONDS) else ""
        return InputError(
            f"Column {name} holds {holds}, but has {value} in {locate(first)}{more}. Correct or "
            "empty the cell. If it means a missing value, list it as `missing` under `read:` in the "
            f"job file; if the column holds categories, train with `types: {{{name}: category}}`."
        )
