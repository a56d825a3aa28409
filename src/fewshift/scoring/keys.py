"""What identifies a row: its id, or without one its values and its turn among equal rows."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.jobs.job import Job
from fewshift.jobs.late_labels import WEIGHT
from fewshift.tables.names import find_column, name_key
from fewshift.tables.row_ids import fingerprint_values
from fewshift.tables.table import Table

# Without an id, the output has these two. A change to how keys are made needs another column name.
ROW_KEY, ROW_ORIGIN = "row_key", "row_origin"


class KeyCounts:
    """A multiset of uint64 keys, at 8 bytes each, as sorted runs that merge when alike in size.

    >>> counts = KeyCounts()
    >>> counts.add(np.array([7, 5, 7], np.uint64))
    >>> counts.turns(np.array([7, 1, 1], np.uint64)).tolist()
    [2, 0, 1]
    """

    def __init__(self) -> None:
        self.runs: list[NDArray] = []

    def __len__(self) -> int:
        return sum(map(len, self.runs))

    def add(self, keys: NDArray) -> None:
        keys = keys.copy()
        while self.runs and len(self.runs[-1]) <= 2 * len(keys):
            keys = np.concatenate([self.runs.pop(), keys])
        keys.sort()
        self.runs.append(keys)

    def count(self, keys: NDArray) -> NDArray:
        order = np.argsort(keys)  # sorted keys are found with far fewer cache misses
        wanted, counts = keys[order], np.zeros(len(keys), np.int64)
        for run in self.runs:
            counts[order] += run.searchsorted(wanted, "right") - run.searchsorted(wanted)
        return counts

    def turns(self, keys: NDArray) -> NDArray:
        """Add keys, and return for each how many equal ones came before it."""
        before = self.count(keys) + pd.Series(keys).groupby(keys).cumcount().to_numpy()
        self.add(keys)
        return before


def key_column(job: Job) -> str:
    return job.id or ROW_KEY


def row_ids(job: Job, table: Table, met: KeyCounts) -> pd.Series:
    """Return each row's id, or its row key. ``met`` counts the values of the rows so far."""
    if job.id is not None:
        return plain_ids(table.frame[find_column(table.frame, job.id, table.origin)])
    later = {name_key(name) for name in (job.label, job.label_time, WEIGHT) if name}
    sums = np.zeros(len(table.frame), np.uint64)
    for name, cells in table.frame.items():
        if name_key(name) not in later:
            words, salt = _cell_words(cells), fingerprint_values([name_key(name)])
            sums += np.where(words == 0, 0, _mixed(words ^ salt))
    keys = _mixed(sums + met.turns(sums).astype(np.uint64))
    return pd.Series([f"{key:016x}" for key in keys.tolist()], dtype="str")


def plain_ids(cells: pd.Series) -> pd.Series:
    """Return ids as whole numbers if they are typed so, and else as text. A blank is a gap.

    >>> plain_ids(pd.Series([7.0, None])).tolist(), plain_ids(pd.Series(["007", " "])).tolist()
    ([7, <NA>], ['007', nan])
    """
    if cells.dtype.kind in "iuf":
        numbers = cells.dropna()
        if ((numbers % 1 == 0) & (numbers.abs() < 2**63)).all():
            return cells.astype("Int64")
    if not isinstance(cells.dtype, pd.StringDtype):
        cells = cells.astype(object).map(_id_text, na_action="ignore").astype("str")
    text = cells.str.strip()
    return text.mask(text == "")


def id_keys(ids: pd.Series) -> NDArray:
    """Hash ids by their text: 7 and "7" are one row, and "007" is another. A gap gives 0."""
    text = ids.astype("str").to_numpy(object, na_value="")
    return np.where(ids.isna(), 0, pd.util.hash_array(text, categorize=False))


def _id_text(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _cell_words(cells: pd.Series) -> NDArray:
    """Hash cells, with 0 for a gap. A number hashes alike among numbers and among stray words."""
    if cells.dtype.kind in "iuf":
        numbers, words = cells.to_numpy(float, na_value=np.nan), np.zeros(len(cells), np.uint64)
        if isinstance(cells.dtype, pd.SparseDtype):  # a file lists only the columns that it uses
            numbers = np.where(numbers == 0, np.nan, numbers)
    else:
        codes, texts = pd.factorize(cells.astype("str"))
        numeric = texts.where(pd.to_numeric(texts, errors="coerce").notna())
        numbers = np.append(numeric.to_numpy(object, na_value=np.nan).astype(float), np.nan)[codes]
        words = fingerprint_values(cells)
    return np.where(np.isnan(numbers), words, _mixed((numbers + 0.0).view(np.uint64)))


def _mixed(words: NDArray) -> NDArray:
    return fingerprint_values(words.view(np.int64))
