"""A contract file: a Great Expectations suite, with what fewshift adds under ``meta.fewshift``."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from fewshift.errors import InputError
from fewshift.findings import listed
from fewshift.tables.names import KINDS, Roles, match_column, match_names, name_key
from fewshift.tables.numbers import turned_to_codes
from fewshift.tables.options import ReadOptions

FORMAT = 3
_WITH_TEXT = 3  # the first format with the kind text
COLUMN_SET = "expect_table_columns_to_match_set"
IN_SET = "expect_column_values_to_be_in_set"
ROW_COUNT = "expect_table_row_count_to_be_between"
STATISTICS = "column statistics"
SEVERITIES = ("critical", "warning", "info")
_COLUMN_KEYS = ("column", "column_A", "column_B")
_RULE_KEYS = {"type", "expectation_type", "kwargs", "severity", "description", "meta"}
_IGNORED_KEYS = {"id", "notes", "rendered_content"}


@dataclass(frozen=True)
class Rule:
    """One expectation. ``on_statistics`` marks those on the table with a row for each column."""

    type: str
    kwargs: Mapping[str, Any]
    severity: str = "critical"
    description: str | None = None
    on_statistics: bool = False

    @property
    def columns(self) -> list[str]:
        """The columns whose values it looks at."""
        several = () if "table" in self.type else self.kwargs.get("column_list", ())
        return [str(n) for n in (*map(self.kwargs.get, _COLUMN_KEYS), *several) if n is not None]

    def renamed(self, names: Mapping[str, Any]) -> "Rule":
        kwargs = {k: names[str(v)] if k in _COLUMN_KEYS else v for k, v in self.kwargs.items()}
        if "column_list" in kwargs and self.columns:
            kwargs["column_list"] = [names[str(name)] for name in kwargs["column_list"]]
        return replace(self, kwargs=kwargs)

    @property
    def lists_columns(self) -> bool:
        return self.type == COLUMN_SET and isinstance(self.kwargs.get("column_set"), list)

    @property
    def only_needs_columns(self) -> bool:
        return self.lists_columns and self.kwargs.get("exact_match") is False


@dataclass(frozen=True)
class ColumnRules:
    """What a column was like when the contract was drafted. ``gaps`` is a share of the rows.

    Numbers may be written with their ``unit``. Those in ``missing`` are codes, and count as gaps.
    """

    kind: str
    min: float | None = None
    max: float | None = None
    gaps: float = 0.0
    categories: list[str] | None = None
    unit: str | None = None
    missing: list[float] | None = None

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"the kind {self.kind!r} is not one of {', '.join(KINDS)}")
        for value in (self.min or 0, self.max or 0, self.gaps, *(self.missing or ())):
            if not isinstance(value, int | float):
                raise ValueError(f"{value!r} stands where a column's profile needs a number")


@dataclass(frozen=True)
class Contract:
    """A loaded contract. ``columns`` are the features with any profiles, or None if none are listed.

    >>> suite = {"expectations": [], "meta": {"fewshift": {"columns": {"age": {"kind": "number"}}}}}
    >>> _contract(Path("scans.json"), suite).unlisted(pd.DataFrame(columns=["Age", "site"]))
    ['site']
    """

    path: Path
    name: str
    rules: tuple[Rule, ...]
    roles: Roles
    options: ReadOptions
    columns: Mapping[str, ColumnRules | None] | None
    set_aside: tuple[str, ...]
    parameters: Mapping[str, Any]

    @property
    def profiles(self) -> dict[str, ColumnRules]:
        return {name: profile for name, profile in (self.columns or {}).items() if profile}

    @property
    def kinds(self) -> dict[str, str]:
        return {name: profile.kind for name, profile in self.profiles.items()}

    def is_label(self, name: object) -> bool:
        label = self.roles.label
        loosely = label is not None and name_key(name) == name_key(label)
        return loosely and (name == label or name not in (self.columns or ()))

    def labels(self, frame: pd.DataFrame) -> pd.Series | None:
        """The frame's label column, if it has one."""
        name = match_column(frame, self.roles.label)
        return frame[name] if name is not None and self.is_label(name) else None

    def lists_classes(self, rule: Rule) -> bool:
        return (
            rule.type == IN_SET
            and self.is_label(rule.kwargs.get("column"))
            and isinstance(rule.kwargs.get("value_set"), list)
            and not rule.kwargs.get("row_condition")
        )

    @property
    def classes(self) -> tuple[Any, ...]:
        rules = filter(self.lists_classes, self.rules)
        return tuple(next((rule.kwargs["value_set"] for rule in rules), ()))

    def unlisted(self, frame: pd.DataFrame, roles: Roles | None = None) -> list[str]:
        """The frame's columns that are new, or that the owner has deleted from the contract."""
        if self.columns is None:
            return []
        reserved = (roles or self.roles).reserved
        known = set(map(name_key, (*self.columns, *self.set_aside, *reserved)))
        return [str(name) for name in frame.columns.tolist() if name_key(name) not in known]

    def roles_for(self, frame: pd.DataFrame, roles: Roles | None = None) -> Roles:
        """Roles to train with: only the listed columns are features, and they keep their kinds."""
        roles = roles or self.roles
        kinds = self.kinds
        present = frame.columns.tolist()
        forced = set(map(name_key, roles.types))
        types = {
            str(present[position]): kinds[name]
            for name, position in zip(kinds, match_names(list(kinds), present), strict=True)
            if position is not None and name_key(name) not in forced
        }
        for name, kind in types.items():
            if kind == "number" and name in frame and turned_to_codes(frame[name]):
                types[name] = "category"
        ignore = (*roles.ignore, *self.unlisted(frame, roles))
        return replace(roles, ignore=ignore, types={**types, **roles.types})


def load_contract(path: str | Path) -> Contract:
    """Read a contract, without importing Great Expectations."""
    path = Path(path)
    try:
        suite = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise InputError(
            f"There is no contract {path}. `fewshift init` or the first `fewshift train` drafts it."
        ) from None
    except json.JSONDecodeError as error:
        raise InputError(
            f"Line {error.lineno} of the contract {path} is not valid JSON: {error.msg}. Look for "
            "a missing or spare comma or quote."
        ) from None
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read the contract {path}: {error}.") from None
    try:
        return _contract(path, suite)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"The contract {path} cannot be used: {cause}.") from None


def _contract(path: Path, suite: Mapping[str, Any]) -> Contract:
    ours = (suite.get("meta") or {}).get("fewshift", {})
    if ours.get("format", FORMAT) > FORMAT:
        raise ValueError(
            f"it has format {ours['format']}, and this fewshift reads up to format {FORMAT}. "
            "Upgrade fewshift"
        )
    rules = tuple(_rule(entry, n) for n, entry in enumerate(suite["expectations"], 1))
    aside = ours.get("set_aside", {})
    if ours.get("format", 1) < _WITH_TEXT:  # such text stays out until the owner lists it
        aside = [name for name, why in aside.items() if why != "free-text"]
    roles = Roles(**ours.get("roles", {}))
    profiles = {name: ColumnRules(**line) for name, line in ours.get("columns", {}).items()}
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
        suite.get("name") or path.stem,
        rules,
        roles,
        ReadOptions(**ours.get("read", {})),
        columns if ours else None,
        tuple(aside),
        suite.get("suite_parameters") or {},
    )


def _rule(entry: Mapping[str, Any], number: int) -> Rule:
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
        (entry.get("meta") or {}).get("table") == STATISTICS,
    )
