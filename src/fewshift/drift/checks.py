"""Single values that lie far outside what a model has seen, which a batch's summary would miss."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from fewshift.findings import counted, quoted
from fewshift.model.model import Model
from fewshift.tables.column import Column
from fewshift.tables.numbers import SECONDS

# In widths of the known range, beyond its ends. After 300 training rows, a fresh log-normal value
# lies that far out about once in 5,000, and a normal one never.
_FAR = 3
# A large batch has long tails, so fewer of its rows than this draw no warning.
_LEAST_SHARE = 0.001
_MOST_NAMED = 5
_UNITS = {1e3: "milliseconds", 1e6: "microseconds", 1e9: "nanoseconds"}
_RANGES: WeakKeyDictionary[Model, NDArray] = WeakKeyDictionary()


@dataclass(frozen=True)
class Outliers:  # TEMP: use model.monitor.check
    """By column, the count of far values and a sentence on one. Those of several batches add up."""

    rows: int = 0
    columns: Mapping[str, tuple[int, str]] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Model, values: NDArray) -> "Outliers":
        """Look through encoded rows, in the number columns that the model relies on."""
        if not isinstance(values, np.ndarray) or not len(values):
            return cls(values.shape[0])
        low, high = _known_ranges(model)
        below, above = low - _FAR * (high - low), high + _FAR * (high - low)
        found = {}
        for at in np.flatnonzero(
            (np.fmin.reduce(values) < below) | (np.fmax.reduce(values) > above)
        ):
            column, cells = model.schema.feature_columns[at], values[:, at]
            far = np.sort(cells[(cells < below[at]) | (cells > above[at])])
            figures = np.array([far[len(far) // 2], low[at], high[at]]) + column.offset
            found[column.name] = len(far), _described(column, *figures)
        return cls(len(values), found)

    def __add__(self, other: "Outliers") -> "Outliers":
        columns = dict(self.columns)
        for name, (count, text) in other.columns.items():
            earlier, text = columns.get(name, (0, text))
            columns[name] = earlier + count, text
        return Outliers(self.rows + other.rows, columns)

    @property
    def warnings(self) -> list[str]:
        sentences = [
            f"Column {quoted(name)} has {counted(count, 'value')} far outside what the model has "
            f"seen: {text}"
            for name, (count, text) in self.columns.items()
            if count >= _LEAST_SHARE * self.rows
        ]
        more = len(sentences) - _MOST_NAMED
        rest = [f"There are such values in {counted(more, 'more column')}."] if more > 0 else []
        return sentences[:_MOST_NAMED] + rest


def _known_ranges(model: Model) -> NDArray:
    """Return each feature's least and greatest value in the source and the target, or NaN."""
    if model not in _RANGES:
        ranges = np.array(model.profile.edges[[0, -1]])
        for at, column in enumerate(model.schema.feature_columns):
            seen = np.append(ranges[:, at], np.array(column.span) - column.offset)
            seen = seen[np.isfinite(seen)]
            is_amount = column.kind == "number" and not column.cycles
            measured = is_amount and model.relies_on[at] and len(seen)
            ranges[:, at] = (seen.min(), seen.max()) if measured else np.nan
        _RANGES[model] = ranges
    return _RANGES[model]


def _described(column: Column, value: float, low: float, high: float) -> str:
    text = f"{value:.7g}, where it knows {low:.4g} to {high:.4g}."
    for factor, unit in _UNITS.items() if column.unit == SECONDS else ():
        if low / 2 <= value / factor <= 2 * high:
            return (
                f"{text} That is {factor:,.0f} times too large, as {unit} would be. Send durations "
                "in seconds, or as text such as PT50M."
            )
    return text
