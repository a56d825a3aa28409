"""A contract file, drafted once and then edited by its owner.

It is a Great Expectations suite, with what fewshift adds under ``meta.fewshift``.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.findings import Severity, listed
from fewshift.formats import FORMATS, upgrade
from fewshift.tables.frames import is_plain, number_blocks
from fewshift.tables.kinds import KINDS, STYLES, Parsed, parse_as
from fewshift.tables.names import Roles, match_column, match_names, name_key
from fewshift.tables.numbers import turned_to_codes
from fewshift.tables.options import ReadOptions
from fewshift.tables.schema import Schema
from fewshift.tables.storage import whole_file
from fewshift.tables.table import Table

# A rule's severity, and that of the finding when it fails.
SEVERITIES: dict[str, Severity] = {"critical": "alert", "warning": "warning", "info": "note"}
ROW_COUNT = "expect_table_row_count_to_be_between"
_COLUMN_SET = "expect_table_columns_to_match_set"
_IN_SET = "expect_column_values_to_be_in_set"
_BETWEEN = "expect_column_values_to_be_between"
_STATISTICS = "column statistics"
# The counts among the column statistics, each with the rule that a draft has for it.
_COUNTS = {
    "wrong_type": ("critical", "Every cell has its column's kind"),
    "out_of_range": ("warning", "Numbers stay between their column's min and max"),
    "excess_gaps": ("warning", "No column has a greater share of gaps than its profile allows"),
    "unseen_categories": ("warning", "Categories are among those listed for their column"),
}
COLUMN_KEYS = ("column", "column_A", "column_B")
_RULE_KEYS = {"type", "expectation_type", "kwargs", "severity", "description", "meta"}
_IGNORED_KEYS = {"id", "notes", "rendered_content"}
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


@dataclass(frozen=True)
class Rule:
    """One expectation. ``on_statistics`` marks those on the table with a row for each column."""

    type: str
    kwargs: Mapping[str, Any]
    severity: str = "critical"
    description: str | None = None
    on_statistics: bool = False

    @property
    def title(self) -> str:
        """How a message names it."""
        if self.description:
            return f"{self.description} ({self.type})"
        shown = (item for item in self.kwargs.items() if not item[0].startswith("column"))
        arguments = ", ".join(f"{key}={_json(value)[:80]}" for key, value in shown)
        return f"{self.type}({arguments})" if arguments else self.type

    @property
    def columns(self) -> list[str]:
        """The columns whose values it looks at."""
        several = () if "table" in self.type else self.kwargs.get("column_list", ())
        return [str(n) for n in (*map(self.kwargs.get, COLUMN_KEYS), *several) if n is not None]

    @property
    def lists_columns(self) -> bool:
        return self.type == _COLUMN_SET and isinstance(self.kwargs.get("column_set"), list)

    @property
    def only_needs_columns(self) -> bool:
        return self.lists_columns and self.kwargs.get("exact_match") is False


@dataclass(frozen=True)
class ColumnRules:
    """What a column was like when the contract was drafted. ``gaps`` is a share of the rows.

    Numbers may be written with their ``unit``. Those in ``missing`` are codes, and count as gaps.
    ``style`` settles a cell such as 1,234 or 01/02/2024, as the model's does.
    """

    kind: str
    min: float | None = None
    max: float | None = None
    gaps: float = 0.0
    categories: list[str] | None = None
    unit: str | None = None
    missing: list[float] | None = None
    style: str | None = None

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"the kind {self.kind!r} is not one of {', '.join(KINDS)}")
        if self.style not in (None, *STYLES):
            raise ValueError(f"the style {self.style!r} is not one of {listed(STYLES, 10)}")
        for value in (self.min or 0, self.max or 0, self.gaps, *(self.missing or ())):
            if not isinstance(value, int | float):
                raise ValueError(f"{value!r} stands where a column's profile needs a number")

    @property
    def bounds(self) -> tuple[float, float]:
        return -np.inf if self.min is None else self.min, np.inf if self.max is None else self.max

    def parse(self, cells: pd.Series) -> Parsed:
        return parse_as(
            cells,
            self.kind,
            unit=self.unit,
            style=self.style,
            categories=self.categories,
            missing=self.missing,
        )

    def departures(self, cells: pd.Series) -> dict[str, NDArray]:
        """Return masks of the cells that depart from this line, by the name of their count."""
        parsed, (low, high) = self.parse(cells), self.bounds
        wrong, is_number = parsed.wrong, self.kind == "number"
        # Booleans pass for numbers only where the column's are about 0 and 1.
        if is_number and cells.dtype.kind == "b" and (low < -1 or high > 2):
            wrong = ~parsed.gaps
        outside = ((parsed.values < low) | (parsed.values > high)) & ~wrong & is_number
        return {
            "gaps": parsed.gaps,
            "wrong_type": wrong,
            "out_of_range": outside,
            "unseen_categories": parsed.unseen,
        }


@dataclass(frozen=True)
class Contract:
    """A loaded contract. ``columns`` are the features with any lines, or None if none are listed.

    ``content`` is the file's bytes, of which digests are taken.
    """

    path: Path
    content: bytes = field(repr=False)
    name: str
    rules: tuple[Rule, ...]
    roles: Roles
    options: ReadOptions
    columns: Mapping[str, ColumnRules | None] | None
    set_aside: tuple[str, ...]
    parameters: Mapping[str, Any]

    @cached_property
    def profiles(self) -> dict[str, ColumnRules]:
        return {name: profile for name, profile in (self.columns or {}).items() if profile}

    @property
    def kinds(self) -> dict[str, str]:
        return {name: profile.kind for name, profile in self.profiles.items()}

    @property
    def schema(self) -> Schema:
        """What a reader needs of a model's schema, so that a table is read as `predict` reads it."""
        columns = tuple(
            KINDS[line.kind](
                name, style=line.style, unit=line.unit, categories=tuple(line.categories or ())
            )
            for name, line in self.profiles.items()
        )
        return Schema(columns, tuple(self.profiles))

    def is_label(self, name: object) -> bool:
        label = self.roles.label
        loosely = label is not None and name_key(name) == name_key(label)
        return loosely and (name == label or name not in (self.columns or ()))

    def labels(self, frame: pd.DataFrame) -> pd.Series | None:
        """Return the frame's label column, if it has one."""
        name = match_column(frame, self.roles.label)
        return frame[name] if name is not None and self.is_label(name) else None

    def lists_classes(self, rule: Rule) -> bool:
        return (
            rule.type == _IN_SET
            and self.is_label(rule.kwargs.get("column"))
            and isinstance(rule.kwargs.get("value_set"), list)
            and not rule.kwargs.get("row_condition")
        )

    @property
    def classes(self) -> tuple[Any, ...]:
        rules = filter(self.lists_classes, self.rules)
        return tuple(next((rule.kwargs["value_set"] for rule in rules), ()))

    def unlisted(self, frame: pd.DataFrame, reserved: Sequence[str]) -> list[str]:
        """Name the frame's columns that are neither listed, set aside nor ``reserved``."""
        if self.columns is None:
            return []
        known = set(map(name_key, (*self.columns, *self.set_aside, *reserved)))
        return [str(name) for name in frame.columns.tolist() if name_key(name) not in known]

    def roles_for(self, frame: pd.DataFrame, roles: Roles) -> Roles:
        """Return roles under which only the listed columns are features, and keep their kinds."""
        kinds = self.kinds
        present = frame.columns.tolist()
        forced = set(map(name_key, roles.types))
        types = {
            str(present[position]): kinds[name]
            for name, position in zip(kinds, match_names(list(kinds), present), strict=True)
            if position is not None and name_key(name) not in forced
        }
        for name, kind in types.items():
            if kind == "text" and name in frame and frame[name].dtype.kind == "M":
                types[name] = "date"  # in a spelling that the drafting release did not know
            elif kind == "number" and name in frame and turned_to_codes(frame[name]):
                types[name] = "category"
        ignore = (*roles.ignore, *self.unlisted(frame, roles.reserved))
        return replace(roles, ignore=ignore, types={**types, **roles.types})


def load_contract(path: str | Path) -> Contract:
    """Read a contract, without importing Great Expectations."""
    path = Path(path)
    try:
        content = path.read_bytes()
        suite = json.loads(content)
    except FileNotFoundError:
        raise InputError(
            f"There is no contract {path}. `fewshift init` or the first `fewshift train` drafts it."
        ) from None
    except json.JSONDecodeError as error:
        raise InputError(
            f"Line {error.lineno} of the contract {path} is not valid JSON: {error.msg}. Look for "
            "a missing or spare comma or quote."
        ) from None
    except (OSError, UnicodeError, RecursionError) as error:
        raise InputError(f"Cannot read the contract {path}: {error}.") from None
    try:
        return _parsed(path, content, suite)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"The contract {path} cannot be used: {cause}.") from None


def draft_contract(
    path: Path,
    name: str,
    table: Table,
    schema: Schema,
    roles: Roles,
    classes: Sequence[Any],
    options: ReadOptions | None = None,
) -> Contract:
    """Write a suite that this table passes, unless the file exists, and load the file."""
    rules = [_entry("The table has rows", ROW_COUNT, min_value=1)]
    if not schema.sparse:
        features: dict[str, Any] = {"column_set": list(schema.names), "exact_match": False}
        rules.append(_entry("The features are all there", _COLUMN_SET, **features))
    if roles.label is not None:
        description = "Every label is a known class"
        rules.append(_entry(description, _IN_SET, column=roles.label, value_set=list(classes)))
    for count, (severity, description) in () if schema.sparse else _COUNTS.items():
        entry = _entry(description, _BETWEEN, severity, column=count, max_value=0)
        rules.append(entry | {"meta": {"table": _STATISTICS}})
    defaults = asdict(ReadOptions())
    sections = {
        "format": FORMATS["contract"],
        "roles": {k: name for k, name in asdict(replace(roles, types={}, keys=())).items() if name},
        "read": {k: v for k, v in asdict(options or ReadOptions()).items() if v != defaults[k]},
        "set_aside": dict(schema.set_aside),
        "columns": {} if schema.sparse else _profiles(table.frame, schema),
    }
    meta = {"fewshift": {key: value for key, value in sections.items() if value}}
    suite = {"name": name, "notes": _NOTES, "expectations": rules, "meta": meta}
    if not path.exists():
        with whole_file(path) as file:
            file.write(f"{_layout(suite)}\n".encode())
    return load_contract(path)


def column_statistics(frame: pd.DataFrame, profiles: Mapping[str, ColumnRules]) -> pd.DataFrame:
    """Count the cells that depart from each column's line, in one row for each column.

    One expectation on this table covers any number of columns.
    """
    found = match_names(list(profiles), frame.columns.tolist())
    names = [name for name, position in zip(profiles, found, strict=True) if position is not None]
    positions = np.array([position for position in found if position is not None], np.int64)
    rules = [profiles[name] for name in names]
    dtypes = frame.dtypes.tolist()
    # Columns that hold nothing but numbers are counted in blocks, as there may be thousands.
    numeric = np.array([is_plain(dtypes[at]) and dtypes[at].kind != "b" for at in positions], bool)
    plain = numeric & np.array([r.kind == "number" and not r.missing for r in rules], bool)
    counts = {key: np.zeros(len(names), np.int64) for key in (*_COUNTS, "gaps")}
    if plain.any():
        low, high = np.array([profile.bounds for profile in rules])[plain].T
        for _, block in number_blocks(frame, positions[plain]):
            counts["gaps"][plain] += np.isnan(block).sum(axis=0)
            counts["out_of_range"][plain] += ((block < low) | (block > high)).sum(axis=0)
    for index in np.flatnonzero(~plain):
        for key, cells in rules[index].departures(frame.iloc[:, positions[index]]).items():
            counts[key][index] = cells.sum()
    allowed = np.ceil(np.array([profile.gaps for profile in rules]) * len(frame)).astype(np.int64)
    counts["excess_gaps"] = np.maximum(counts["gaps"] - allowed, 0)
    return pd.DataFrame({"name": names, "position": positions, **counts})


def _parsed(path: Path, content: bytes, suite: Mapping[str, Any]) -> Contract:
    written = (suite.get("meta") or {}).get("fewshift", {})
    meta = upgrade("contract", written, name="it")
    rules = tuple(_parsed_rule(entry, n) for n, entry in enumerate(suite["expectations"], 1))
    profiles = {name: ColumnRules(**line) for name, line in meta.get("columns", {}).items()}
    columns: dict[str, ColumnRules | None] | None = dict(profiles) or None
    if sets := [rule.kwargs["column_set"] for rule in rules if rule.lists_columns]:
        names = list(dict.fromkeys(str(name) for column_set in sets for name in column_set))
        known = list(profiles.values())
        columns = {
            name: None if position is None else known[position]
            for name, position in zip(names, match_names(names, profiles), strict=True)
        }
    return Contract(
        path,
        content,
        suite.get("name") or path.stem,
        rules,
        Roles(**meta.get("roles", {})),
        ReadOptions(**meta.get("read", {})),
        columns if written else None,
        tuple(meta.get("set_aside", ())),
        suite.get("suite_parameters") or {},
    )


def _parsed_rule(entry: Mapping[str, Any], number: int) -> Rule:
    if unknown := sorted(set(entry) - _RULE_KEYS - _IGNORED_KEYS):
        raise ValueError(
            f"expectation {number} has the key {listed(unknown)}. Its arguments belong in `kwargs`"
        )
    kwargs = dict(entry.get("kwargs") or {})
    severity = str(kwargs.pop("severity", None) or entry.get("severity") or "critical").lower()
    if severity not in SEVERITIES:
        raise ValueError(
            f"expectation {number} has the severity {severity!r}. Use {', '.join(SEVERITIES)}"
        )
    return Rule(
        entry.get("expectation_type") or entry["type"],
        kwargs,
        severity,
        entry.get("description"),
        (entry.get("meta") or {}).get("table") == _STATISTICS,
    )


def _entry(description: str, kind: str, severity: str = "critical", **kwargs: Any) -> dict:
    return {"description": description, "type": kind, "kwargs": kwargs, "severity": severity}


def _profiles(frame: pd.DataFrame, schema: Schema) -> dict[str, dict]:
    """Return each column's line, with the gaps that a check of this table would count."""
    lines = {
        c.name: ColumnRules(
            c.kind, unit=c.unit, missing=list(map(_plain, c.missing)), style=c.style
        )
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
        levels = column.categories if len(column.categories) <= _MOST_LISTED else ()
        more = {"gaps": (share or column.ticked) and allowed, "unit": column.unit}
        more |= {"style": column.style}
        more |= {"missing": lines[column.name].missing, "categories": list(levels)}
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
