"""Draft a contract from the first source."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from fewshift.columns import Roles, Schema
from fewshift.contracts._statistics import column_statistics
from fewshift.contracts._suite import COLUMN_SET, FORMAT, IN_SET, ROW_COUNT, STATISTICS, ColumnRules
from fewshift.readers import ReadOptions, Table, whole_file

_NOTES = [
    "Edit and commit this file; fewshift never overwrites it. Any expectation that you add is "
    "enforced.",
    "A failure of severity critical stops the run, and one of severity warning or info is shown.",
    "The names in column_set are the model's features: delete one to retire it, add one to use it.",
    "Expectations on the column statistics see one row for each column, which counts the cells "
    "that depart from its line under meta.fewshift.columns.",
]
# With more levels than this, new ones are the normal course of things.
_MOST_LISTED = 64
# Another sample of the same data must draw no warning: room for gaps, and standard errors of it.
_GAP_ROOM, _GAP_ERRORS = 0.01, 4
_LINE_WIDTH = 96
_json = partial(json.dumps, ensure_ascii=False)
_ON_STATISTICS = (
    ("wrong_type", "critical", "Every cell has its column's kind"),
    ("out_of_range", "warning", "Numbers stay between their column's min and max"),
    ("excess_gaps", "warning", "No column has a greater share of gaps than its profile allows"),
    ("unseen_categories", "warning", "Categories are among those listed for their column"),
)


def draft_contract(
    path: str | Path,
    name: str,
    table: Table,
    schema: Schema,
    roles: Roles,
    classes: Sequence[Any],
    options: ReadOptions | None = None,
) -> bool:
    """Write a suite that this table passes, unless the file exists. Returns whether it wrote."""
    path = Path(path)
    if path.exists():
        return False
    rules = [_rule("The table has rows", ROW_COUNT, min_value=1)]
    if not schema.sparse:
        features: dict[str, Any] = {"column_set": list(schema.names), "exact_match": False}
        rules.append(_rule("The features are all there", COLUMN_SET, **features))
    if roles.label is not None:
        description = "Every label is a known class"
        rules.append(_rule(description, IN_SET, column=roles.label, value_set=list(classes)))
    if not schema.sparse:
        between = "expect_column_values_to_be_between"
        rules += [
            _rule(description, between, severity, column=count, max_value=0)
            | {"meta": {"table": STATISTICS}}
            for count, severity, description in _ON_STATISTICS
        ]
    defaults = asdict(ReadOptions())
    ours = {
        "format": FORMAT,
        "roles": {key: name for key, name in asdict(roles).items() if name and key != "types"},
        "read": {k: v for k, v in asdict(options or ReadOptions()).items() if v != defaults[k]},
        "set_aside": dict(schema.set_aside),
        "columns": {} if schema.sparse else _profiles(table.frame, schema),
    }
    meta = {"fewshift": {key: value for key, value in ours.items() if value}}
    suite = {"name": name, "notes": _NOTES, "expectations": rules, "meta": meta}
    with whole_file(path) as file:
        file.write(f"{_layout(suite)}\n".encode())
    return True


def _rule(description: str, kind: str, severity: str = "critical", **kwargs: Any) -> dict:
    return {"description": description, "type": kind, "kwargs": kwargs, "severity": severity}


def _profiles(frame: pd.DataFrame, schema: Schema) -> dict[str, dict]:
    """Return each column's line, with the gaps that a check of this table would count."""
    lines = {
        c.name: ColumnRules(c.kind, unit=c.unit, missing=list(map(_plain, c.missing)))
        for c in schema.columns
    }
    shares = column_statistics(frame, lines)["gaps"] / len(frame)
    profiles = {}
    for column, share in zip(schema.columns, shares, strict=True):
        profile: dict[str, Any] = {"kind": column.kind}
        if column.span and column.span[0] < column.span[1]:
            profile["min"], profile["max"] = _range(*column.span)
        room = _GAP_ROOM + _GAP_ERRORS * math.sqrt(share * (1 - share) / len(frame))
        allowed = 1.0 if column.ticked else min(1.0, math.ceil(100 * (share + room)) / 100)
        listed = column.categories if len(column.categories) <= _MOST_LISTED else ()
        more = {"gaps": (share or column.ticked) and allowed, "unit": column.unit}
        more |= {"missing": lines[column.name].missing, "categories": list(listed)}
        profiles[column.name] = profile | {key: value for key, value in more.items() if value}
    return profiles


def _plain(number: float) -> float:
    return int(number) if number.is_integer() and abs(number) < 1e15 else number


def _range(low: float, high: float) -> tuple[float, float]:
    """Round bounds a quarter of the span further out, but on the same side of zero."""
    room = high / 4 - low / 4
    if not 1e-300 < room < 1e300:
        return low, high
    digits = -math.floor(math.log10(room))
    step = 10.0**-digits
    bottom = round(math.floor((low - room) / step) * step, digits)
    top = round(math.ceil((high + room) / step) * step, digits)
    bounds = (max(bottom, 0.0) if low >= 0 else bottom, min(top, 0.0) if high <= 0 else top)
    return min(_plain(bounds[0]), low), max(_plain(bounds[1]), high)


def _layout(value: Any, indent: str = "", key: str = "") -> str:
    """Return JSON with one line for whatever fits on one, and always for a column's profile."""
    line, inner = _json(value), indent + "  "
    short = len(indent) + len(key) + len(line) <= _LINE_WIDTH and key != "columns"
    if short or not isinstance(value, dict | list):
        return line
    rows: list[str] = []
    if isinstance(value, dict):
        for name, member in value.items():
            text = _json(member) if key == "columns" else _layout(member, inner, name)
            rows.append(f"{_json(name)}: {text}")
    else:
        for item in (_layout(member, inner) for member in value):
            fits = rows and len(inner) + len(rows[-1]) + len(item) <= _LINE_WIDTH
            rows.append(f"{rows.pop()}, {item}" if fits else item)
    return f"{line[0]}\n{inner}" + f",\n{inner}".join(rows) + f"\n{indent}{line[-1]}"
