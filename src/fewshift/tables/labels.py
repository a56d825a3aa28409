"""Label columns to class codes."""

import difflib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from fewshift.errors import InputError
from fewshift.findings import Finding, counted, listed, quoted
from fewshift.tables.cells import TRUTHS, canonical, class_key, distinct, is_gap, map_cells, spread
from fewshift.tables.limits import MOST_CLASSES
from fewshift.tables.names import Roles, name_key
from fewshift.tables.spellings import Groups, Levels, are_codes, loose_key, spellings, strict_key

# A database without booleans stores them as these numbers.
_AS_NUMBER = {"false": "0", "true": "1"}
# So many classes may be half stars or grades; more fractions are a measurement.
_FEW_CLASSES = 20
_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*")
# In a count's tail, the largest values have so few rows, and the commonest so many times as many.
_THIN, _PEAK = 3, 5
# The rank correlation at which rows fall off with the value, and the standard errors that it needs.
_FALLING, _ERRORS = -0.5, 3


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

    The `spellings` of one value are one class, which takes its commonest in the first column that
    has it. So are True and 1, where there are no other classes. A column that is None gives no codes.
    """
    tables = [distinct(_as_series(column)) for column in columns]
    loose = [spellings(*table, ("None", "NA")) for table in tables]
    # "None" is always a class (no disease, no fault). "NA" may be one (North America), but as R
    # writes a gap, it stands among numbers or only in the table that lacks labels.
    first = loose[0].keys() - {None}
    na_is_class = "na" in first and not all(map(_is_number, first - {"na"}))
    kept = ("None", "NA") if na_is_class else ("None",)
    key_of = strict_key if any(map(are_codes, loose)) else loose_key
    if _are_truths(key for groups in loose for key in groups if key not in (None, "na")):
        key_of = _truth_key
    groups: Groups = defaultdict(list)
    for table in tables:
        for key, group in spellings(*table, kept, key_of).items():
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
        return -1 if is_gap(value, kept) else code_of[key_of(value)]

    codes = (spread(own, list(map(code, values)), -1, np.int64) for own, values in tables)
    return Labels(tuple(classes.values()), tuple(codes), tuple(notes))


def match_labels(column: Any, classes: Sequence[Any]) -> np.ndarray:
    """Each row's position among known classes: -1 where it is unlabelled, -2 for another class."""
    levels = [(value, code) for code, value in enumerate(classes)]
    if _are_truths(keys := list(map(loose_key, classes))):
        twins = _AS_NUMBER | {number: word for word, number in _AS_NUMBER.items()}
        levels += [(twins[key], code) for code, key in enumerate(keys) if twins[key] not in keys]
    find = Levels(levels).find

    def code(value: Any) -> int:
        if (found := find(value)) is not None:
            return found
        return -1 if is_gap(value, ("None",)) else -2

    return map_cells(_as_series(column), code, -1, np.int64)


def check_classes(column: Any, roles: Roles | None = None) -> None:
    """Refuse labels that are too many, or that look like a measurement, a count or an id.

    The user insists on the latter by ``types`` in the ``roles``, or by the dtype `category`.
    """
    labels, roles = encode_labels(column), roles or Roles()
    classes, rows = labels.classes, np.bincount(labels.codes[0][labels.codes[0] >= 0])
    start = (
        f"The label has {len(classes):,} different values in {counted(int(rows.sum()), 'row')}, "
        f"such as {listed(classes, 3)}"
    )
    if len(classes) > MOST_CLASSES:
        raise InputError(
            f"{start}, and the limit is {MOST_CLASSES:,} classes. If it is no measurement or id, "
            "merge the rare classes."
        )
    declared = {name_key(name) for name, kind in roles.types.items() if kind == "category"}
    if name_key(roles.label) in declared or _as_series(column).dtype == "category":
        return
    fractions = sum(bool(_FRACTION.fullmatch(str(label))) for label in classes)
    if len(classes) > max(_FEW_CLASSES, rows.sum() / 2) or fractions > _FEW_CLASSES:
        what = "a measurement or an id"
    elif _is_count(classes, rows):
        what = "a count, whose larger values are ever rarer"
    else:
        return
    insist = "give the labels the dtype `category`"
    if roles.label:
        insist = f"set `types: {{{quoted(roles.label)}: category}}` in the job file"
    raise InputError(
        f"{start}. That looks like {what}. Choose a column of classes, or cut this one into a few "
        f"ranges. If each value is a class, {insist}."
    )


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
        if len({_AS_NUMBER.get(text.lower(), text.removesuffix(".0")) for text in texts[key]}) > 1:
            text = f"The labels {listed(texts[key])} are taken as one class, {quoted(label)}."
            notes.append(Finding("labels_merged", text))
        if (twin := first.setdefault(key.rstrip(".,;:!"), label)) is not label:
            text = f"The labels {quoted(twin)} and {quoted(label)} are taken as two classes."
            notes.append(Finding("labels_alike", text, advice="If they are one, spell them alike."))
    return notes


def _is_count(classes: Sequence[Any], rows: np.ndarray) -> bool:
    """Say whether whole numbers thin out from the commonest to a tail. Numbered classes do not."""
    keys = list(map(class_key, classes))
    if not keys or not all(re.fullmatch(r"-?[0-9]{1,18}", key) for key in keys):
        return False
    rows = rows[np.argsort(list(map(int, keys)))]
    tail = rows[rows.argmax() :]
    end = np.median(tail[-max(3, len(tail) // 10) :])
    if end > _THIN or tail[0] < _PEAK * end:
        return False
    trend = np.corrcoef(pd.Series(tail).rank(), np.arange(len(tail)))[0, 1]
    return bool(trend <= min(_FALLING, -_ERRORS / np.sqrt(len(tail) - 1)))


def _are_truths(keys: Iterable[str]) -> bool:
    return set(keys) <= {*_AS_NUMBER, *_AS_NUMBER.values()}


def _truth_key(value: Any) -> str:
    return _AS_NUMBER.get(key := loose_key(value), key)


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
