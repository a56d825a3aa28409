"""History from a table of events, as a scikit-learn transformer."""

import warnings
from datetime import timedelta
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fewshift.errors import InputError
from fewshift.events.choice import Link, choose_history
from fewshift.events.features import History, in_seconds
from fewshift.events.feed import Feed
from fewshift.events.schema import features_of, rows_of
from fewshift.findings import texts
from fewshift.formats import FORMATS, upgrade
from fewshift.methods.estimator import exported, require_number
from fewshift.tables.frames import as_frame
from fewshift.tables.table import Table


@exported
class EventAggregator(TransformerMixin, BaseEstimator):
    """Add to each row of a data frame a summary of its key's earlier events.

    A row sees only the events strictly before its own time, less the ``lag``, so the table may
    hold later ones. An event that is dated by its day alone is seen once that day is over. ``fit``
    chooses the windows and the features, and reads no label. A row without history has counts of 0
    and otherwise the training rows' medians, never a gap.

    Parameters
    ----------
    events : data frame, path or URL
        Every number, boolean and category in it is summarised. It is read at each call, so newer
        events need no new fit: change the file, or call ``set_params(events=...)``.
    key : str
        The column that the rows and the events share. It begins each feature's name.
    time : str
        The events' column of when each became known: dates, or numbers in any one unit.
    row_time : str or None
        The rows' column of times. None is ``time``.
    lag : str, timedelta, number or None
        How long events take to arrive, such as "1d" or "15m". A number is seconds, or in the unit
        of times that are numbers.

    Attributes
    ----------
    descriptions_ : dict
        Each added column's meaning in words, by its name.

    Examples
    --------
    >>> import pandas as pd
    >>> days = pd.date_range("2024-01-01 09:00", periods=60, freq="D")
    >>> orders = pd.DataFrame({"customer": ["ann", "ann", "bob"] * 20, "at": days})
    >>> rows = pd.DataFrame({"customer": ["ann", "bob", "eve"], "at": days[[-3, -1, -1]]})
    >>> added = EventAggregator(orders, key="customer", time="at").fit_transform(rows)
    >>> added["customer.days_since_last"].tolist()
    [2.0, 3.0, 90.0]
    """

    def __init__(
        self, events: Any, key: str, time: str, row_time: str | None = None, lag: Any = None
    ) -> None:
        self.events = events
        self.key = key
        self.time = time
        self.row_time = row_time
        self.lag = lag

    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose the features from these rows, and from the events before them."""
        frame = _frame(X)
        # Another aggregator of the same key may have come before this one.
        names = (str(self.key) if n == 1 else f"{self.key}_{n}" for n in count(1))
        name = next(n for n in names if not any(str(c).startswith(f"{n}.") for c in frame.columns))
        row_time = self.time if self.row_time is None else self.row_time
        link = Link(name, str(self.key), str(self.time), str(row_time), _seconds(self.lag))
        history, findings = choose_history(link, self._feed(), Table(frame, "", "X"))
        _warn(texts(findings, "warning"))
        # Kept in its stored form, so that a pickle names no private class.
        self._stored = {"format": FORMATS["history"], "history": history and history.to_dict()}
        self.descriptions_ = history.descriptions if history else {}
        self.n_features_in_ = frame.shape[1]
        self.feature_names_in_ = np.array(list(map(str, frame.columns)), object)
        return self

    def transform(self, X: Any) -> pd.DataFrame:
        """Return the rows with their history as further columns."""
        check_is_fitted(self)
        frame, stored = _frame(X), upgrade("history", self._stored)["history"]
        if stored is None:
            return frame.copy()
        history = History.from_dict(stored)
        values, findings = features_of(history, self._feed(), rows_of(history, frame))
        _warn(texts(findings))
        added = pd.DataFrame(history.filled(values), frame.index, list(history.names), copy=False)
        return pd.concat([frame.drop(columns=added.columns, errors="ignore"), added], axis=1)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray:
        """Return the names of the input's columns, and then of the added ones."""
        check_is_fitted(self)
        given = self.feature_names_in_ if input_features is None else input_features
        return np.array([*given, *self.descriptions_], object)

    def _feed(self) -> Feed:
        if not isinstance(events := as_frame(self.events), pd.DataFrame | str | Path):
            raise InputError("events must be a data frame, or the path or URL of a table.")
        return Feed(events)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _frame(X: Any) -> pd.DataFrame:
    if not isinstance(frame := as_frame(X), pd.DataFrame):
        raise InputError("X must be a data frame, with the rows' key and time among its columns.")
    return frame


def _seconds(lag: Any) -> float:
    try:
        is_span = isinstance(lag, timedelta | np.timedelta64)
        seconds = pd.Timedelta(lag).total_seconds() if is_span else in_seconds(lag or 0)
    except ValueError as error:
        raise InputError(f"lag is {lag!r}: {error}.") from None
    require_number("lag", seconds, zero=True)
    return float(seconds)


def _warn(sentences: list[str]) -> None:
    for sentence in sentences:
        warnings.warn(sentence, stacklevel=3)
