"""Label columns to class codes."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from fewshift.errors import InputError
from fewshift.findings import Finding, counted, listed, quoted
from fewshift.tables.cells import GAPS, TRUTHS, canonical, class_key, distinct, loose_key, spread

# "None" is always a class (no disease, no fault). "NA" may be one (North America).
_UNLABELLED = GAPS - {"None", "NA"}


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
    found = [distinct(_as_series(column)) for column in columns]
    # As R writes a gap, "NA" stands among numbers or only in the table that lacks labels.
    first = {class_key(value) for _, values in found[:1] for value in values if not _blank(value)}
    na_is_class = "na" in first and not all(_is_number(key) for key in first - {"na"})
    spellings: dict[str, Counter] = defaultdict(Counter)
    chosen: dict[str, Any] = {}
    dropped: Counter = Counter()
    keys: list[list[str | None]] = []
    for codes, values in found:
        counts = np.bincount(codes[codes >= 0], minlength=len(values))
        keys.append(
            [None if _blank(v, na_too=not na_is_class) else loose_key(class_key(v)) for v in values]
        )
        for index in sorted(range(len(values)), key=lambda i: (-counts[i], _untidy(values[i]))):
            if (key := keys[-1][index]) is not None:
                chosen.setdefault(key, _plain(values[index]))
                spellings[key][str(values[index])] += counts[index]
            elif values[index].strip():
                dropped[values[index].strip()] += int(counts[index])
    ordered = sorted(chosen, key=lambda key: (isinstance(chosen[key], str), chosen[key]))
    code_of = {key: code for code, key in enumerate(ordered)}
    notes = _spelling_notes({key: chosen[key] for key in ordered}, spellings)
    if dropped:
        rows = dropped.total()
        text = f"The label {listed(dropped)} is taken as no label, in {counted(rows, 'row')}."
        notes.append(Finding("label_as_gap", text, rows=rows))
    if na_is_class and "NA" in spellings["na"]:
        advice = "If it means no label, set `missing: [NA]` under `read:` in the job file."
        notes.append(Finding("na_as_class", "The label 'NA' is taken as a class.", advice=advice))
    codes_by_column = (
        spread(codes, [-1 if key is None else code_of[key] for key in own_keys], -1, np.int64)
        for (codes, _), own_keys in zip(found, keys, strict=True)
    )
    return Labels(tuple(chosen[key] for key in ordered), tuple(codes_by_column), tuple(notes))


def match_labels(column: Any, classes: Sequence[Any]) -> np.ndarray:
    """Each row's position among known classes: -1 where it is unlabelled, -2 for another class."""
    codes, values = distinct(_as_series(column))
    known = {class_key(value): code for code, value in enumerate(classes)}
    known = {loose_key(key): code for key, code in known.items()} | known
    matched = [
        known.get(key, known.get(loose_key(key), -1 if _blank(value, na_too=True) else -2))
        for value, key in zip(values, map(class_key, values), strict=True)
    ]
    return spread(codes, matched, -1, np.int64)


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


def _spelling_notes(classes: dict[str, Any], spellings: dict[str, Counter]) -> list[Finding]:
    """Name the spellings that were merged, and the classes that differ only in punctuation."""
    notes = []
    for key, label in classes.items():
        if len({text.removesuffix(".0") for text in spellings[key]}) > 1:
            text = f"The labels {listed(spellings[key])} are taken as one class, {quoted(label)}."
            notes.append(Finding("labels_merged", text))
    first: dict[str, str] = {}
    for key, label in classes.items():
        if (twin := first.setdefault(key.rstrip(".,;:!"), key)) != key:
            text = (
                f"The labels {quoted(classes[twin])} and {quoted(label)} are taken as two classes."
            )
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


def _blank(value: Any, *, na_too: bool = False) -> bool:
    if not isinstance(value, str):
        return False
    return value.strip() in _UNLABELLED or (na_too and value.strip() == "NA")


def _is_number(key: str) -> bool:
    return key in (*TRUTHS[0], *TRUTHS[1]) or key.lstrip("-").replace(".", "", 1).isdigit()


def _untidy(value: Any) -> tuple[bool, str]:
    return str(value) != str(value).strip(), str(value)


def _plain(value: Any) -> Any:
    if isinstance(value, np.floating | Decimal):
        return float(str(value))
    if isinstance(value, np.integer | np.bool_ | np.str_):
        value = value.item()
    return value if isinstance(value, bool | int | float | str) else canonical(value)
