"""Label columns to class codes."""

import difflib
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fewshift.errors import InputError
from fewshift.findings import Finding, counted, listed, quoted
from fewshift.tables.cells import (
    TRUTHS,
    canonical,
    category_key,
    class_key,
    distinct,
    loose_key,
    map_cells,
    spellings,
    spread,
)


@dataclass(frozen=True)
class Labels:
    """Sorted classes as they were given, and for each column their codes, -1 where unlabelled.

    >>> labels = encode_labels(["ok", "bad", "OK", "ok", None])
    >>> labels.classes, labels.codes[0].tolist()
    (('bad', 'ok'), [1, 0, 1, 1, -1])
    """

    classes: tuple[Any, ...]
    codes: tuple[np.ndarray, ...]
    notes: tuple[Finding, ...] = ()


def encode_labels(*columns: Any) -> Labels:
    """Give the label columns of several tables, the source's first, one set of classes.

    Spellings with the same `loose_key` are one class, which takes its commonest spelling in the
    first column that has it. A column that is None gives no codes.
    """
    tables = [distinct(_as_series(column)) for column in columns]
    # "None" is always a class (no disease, no fault). "NA" may be one (North America), but as R
    # writes a gap, it stands among numbers or only in the table that lacks labels.
    first = spellings(*tables[0], partial(category_key, not_missing=("None", "NA"))).keys() - {None}
    na_is_class = "na" in first and not all(map(_is_number, first - {"na"}))
    key_of = partial(category_key, not_missing=("None", "NA") if na_is_class else ("None",))
    groups: dict[Any, list[tuple[Any, int]]] = defaultdict(list)
    for table in tables:
        for key, group in spellings(*table, key_of).items():
            groups[key] += group
    gaps = [(word.strip(), rows) for word, rows in groups.pop(None, ()) if word.strip()]
    chosen = [(key, _plain(group[0][0])) for key, group in groups.items()]
    classes = dict(sorted(chosen, key=lambda pair: (isinstance(pair[1], str), pair[1])))
    texts = {key: dict.fromkeys(str(value) for value, _ in groups[key]) for key in classes}

    notes = _spelling_notes(classes, texts)
    if rows := sum(rows for _, rows in gaps):
        text = f"The label {listed(dict(gaps))} is taken as no label, in {counted(rows, 'row')}."
        notes.append(Finding("label_as_gap", text, rows=rows))
    if "NA" in texts.get("na", ()):
        advice = "If it means no label, set `missing: [NA]` under `read:` in the job file."
        notes.append(Finding("na_as_class", "The label 'NA' is taken as a class.", advice=advice))
    code_of = {key: code for code, key in enumerate(classes)}

    def code(value: Any) -> int:
        return -1 if (key := key_of(value)) is None else code_of[loose_key(key)]

    codes = (spread(own, list(map(code, values)), -1, np.int64) for own, values in tables)
    return Labels(tuple(classes.values()), tuple(codes), tuple(notes))


def match_labels(column: Any, classes: Sequence[Any]) -> np.ndarray:
    """Each row's position among known classes: -1 where it is unlabelled, -2 for another class."""
    exact = {class_key(value): code for code, value in enumerate(classes)}
    find = ({loose_key(key): code for key, code in exact.items()} | exact).get

    def code(value: Any) -> int:
        key, is_gap = class_key(value), category_key(value, ("None",)) is None
        return find(key, find(loose_key(key), -1 if is_gap else -2))

    return map_cells(_as_series(column), code, -1, np.int64)


def near_classes(labels: Sequence[Any], classes: Sequence[Any]) -> dict[Any, Any]:
    """For each unknown label that looks like a known class misspelled, that class.

    Labels with other digits, such as "grade 3" and "grade 4", are never near each other.
    """
    known = {_letters(value): value for value in classes}
    near = {}
    for label in labels:
        key = _letters(label)
        digits = re.findall(r"-?\d+", class_key(label))
        alike = [k for k in known if re.findall(r"-?\d+", class_key(known[k])) == digits]
        if key and (close := difflib.get_close_matches(key, alike, 1, 0.8)):
            near[label] = known[close[0]]
    return near


def _spelling_notes(classes: dict[str, Any], texts: Mapping[str, Collection[str]]) -> list[Finding]:
    """Name the spellings that were merged, and the classes that differ only in punctuation."""
    notes = []
    first: dict[str, Any] = {}
    for key, label in classes.items():
        if len({text.removesuffix(".0") for text in texts[key]}) > 1:
            text = f"The labels {listed(texts[key])} are taken as one class, {quoted(label)}."
            notes.append(Finding("labels_merged", text))
        if (twin := first.setdefault(key.rstrip(".,;:!"), label)) is not label:
            text = f"The labels {quoted(twin)} and {quoted(label)} are taken as two classes."
            notes.append(Finding("labels_alike", text, advice="If they are one, spell them alike."))
    return notes


def _letters(label: Any) -> str:
    return re.sub(r"[\s.,;:!'\"_]+", "", class_key(label))


def _as_series(column: Any) -> pd.Series:
    if isinstance(column, pd.Series):
        return column
    if column is None or isinstance(column, list | tuple):
        cells = np.array(column or [], dtype=object)
    else:
        cells = np.asarray(column)
    if cells.ndim == 2 and cells.shape[1] == 1:
        cells = cells[:, 0]
    if cells.ndim != 1:
        raise InputError(f"Labels must be one column, but these have the shape {cells.shape}.")
    return pd.Series(cells, dtype=object if cells.dtype.kind in "OSU" else None)


def _is_number(key: str) -> bool:
    return key in (*TRUTHS[0], *TRUTHS[1]) or key.lstrip("-").replace(".", "", 1).isdigit()


def _plain(value: Any) -> Any:
    if isinstance(value, np.floating | Decimal):
        return float(str(value))
    if isinstance(value, np.integer | np.bool_ | np.str_):
        value = value.item()
    return value if isinstance(value, bool | int | float | str) else canonical(value)
