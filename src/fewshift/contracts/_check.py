"""Check a table against its contract."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from fewshift.columns import (
    class_key,
    match_column,
    match_labels,
    match_names,
    name_key,
    offer,
)
from fewshift.columns.sampled import sampling_weights
from fewshift.contracts._engine import run_rules
from fewshift.contracts._findings import Finding, Validation
from fewshift.contracts._messages import (
    DETAILED,
    EXAMPLES,
    column_findings,
    row_finding,
    rule_title,
)
from fewshift.contracts._statistics import column_statistics, parsed_cells
from fewshift.contracts._suite import ROW_COUNT, Contract, Rule, load_contract
from fewshift.readers import Location, ReadOptions, Table, read_table
from fewshift.wording import listed, quoted

Role = Literal["source", "target", "labels"]


def check_file(
    path: str | Path, location: Location, options: ReadOptions | None = None
) -> Validation:
    """Read a table as the contract says, and check it as a target, which need not have labels."""
    contract = load_contract(path)
    roles = replace(contract.roles, types=contract.kinds)
    return check_contract(
        contract, read_table(location, options or contract.options, roles), role="target"
    )


def check_contract(path: str | Path | Contract, table: Table, *, role: Role) -> Validation:
    """Apply every rule that concerns a table in this role.

    A source needs the label column, though not a label in every row. A target needs neither. A
    table of late labels meets only the rules on the label and the id.
    """
    contract = path if isinstance(path, Contract) else load_contract(path)
    frame = table.frame
    rules = [rule for rule in contract.rules if _applies(rule, contract, frame, role)]
    findings = list(_absences(contract, table, rules, role))
    gone = {name_key(finding.column) for finding in findings if finding.count is None}
    # Only absences matter to these, and those are found without 20 ms for each column.
    rules = [rule for rule in rules if not rule.only_needs_columns]
    on_columns = [rule for rule in rules if rule.on_statistics]
    on_rows = [
        rule
        for rule in rules
        if not rule.on_statistics and not gone.intersection(map(name_key, rule.columns))
    ]
    on_labels = [rule for rule in on_rows if contract.lists_classes(rule)]
    is_sample = sampling_weights(frame) is not None
    on_count = [rule for rule in on_rows if is_sample and "row_count" in rule.type]
    on_rows = [rule for rule in on_rows if rule not in on_labels + on_count]
    statistics = column_statistics(frame, contract.profiles if on_columns else {})
    *by_row, by_column = run_rules(
        contract,
        [
            (*_row_job(contract, frame, on_rows), EXAMPLES),
            (*_label_job(contract, frame, on_labels), EXAMPLES),
            (_counted_rows(frame), on_count, EXAMPLES),
            (statistics, on_columns, max(1, len(statistics))),
        ],
    )
    for rule, failure in zip(on_rows + on_labels + on_count, chain(*by_row), strict=True):
        if failure:
            findings.append(row_finding(contract, table, rule, failure))
    for rule, failure in zip(on_columns, by_column, strict=True):
        if failure:
            findings += column_findings(contract, table, rule, failure, statistics)
    if role == "source" and (unlisted := contract.unlisted(frame)):
        message = f"Not in the contract, so not used: {listed(unlisted)}."
        fix = f"To use a column, add its name to column_set in {contract.path}."
        findings.append(Finding("Columns are listed", "warning", unlisted[0], message, fix=fix))
    return Validation(
        str(contract.path),
        table.origin,
        role,
        len(frame),
        tuple(finding for finding in findings if finding.severity == "critical"),
        tuple(finding for finding in findings if finding.severity != "critical"),
    )


def _applies(rule: Rule, contract: Contract, frame: pd.DataFrame, role: Role) -> bool:
    if not len(frame):
        return rule.type == ROW_COUNT
    if role == "labels":
        own = {name_key(name) for name in (contract.roles.label, contract.roles.id) if name}
        on_own = bool(rule.columns) and own.issuperset(map(name_key, rule.columns))
        if rule.on_statistics or not on_own:
            return False
    if role != "source" and not rule.on_statistics and any(map(contract.is_label, rule.columns)):
        labels = contract.labels(frame)
        has_labels = labels is not None and bool(
            (match_labels(labels, contract.classes) != -1).any()
        )
        return has_labels and "null" not in rule.type
    return True


def _absences(contract: Contract, table: Table, rules: list[Rule], role: Role) -> Iterator[Finding]:
    """A finding for each needed column that the table, or one of its files, lacks."""
    needs: dict[str, Rule] = {}
    if role != "target" and contract.roles.label is not None and len(table.frame):
        needs[contract.roles.label] = Rule("expect_column_to_exist", {}, description="Has labels")
    for rule in sorted(rules, key=lambda rule: rule.severity != "critical"):
        names = rule.kwargs["column_set"] if rule.lists_columns else rule.columns
        for name in () if rule.on_statistics else map(str, names):
            if not contract.is_label(name):
                needs.setdefault(name, rule)
    present = table.frame.columns.tolist()
    found = match_names(list(needs), present)
    keys = set(map(name_key, present)) if None in found else set()
    spare = [present[at] for at in sorted(set(range(len(present))).difference(found))]
    partly = table.files_lacking([name for name in needs if not contract.is_label(name)])
    own = {contract.roles.label, *(contract.columns or ())}
    shown = 0
    for (name, rule), position in zip(needs.items(), found, strict=True):
        # Two rules may spell one column in two ways, and then only one of them is matched.
        twin = name_key(name) in keys and name not in own
        lost = position is None and not twin
        if not lost and name not in partly:
            continue
        where = table.origin if lost else listed(partly[name], 3)
        hint = offer(name, spare) if lost and shown < DETAILED else ""
        shown += 1
        edit = f"{json.dumps(name, ensure_ascii=False)} from column_set"
        fix = f"If it is retired, delete {edit if rule.lists_columns else 'this rule'}"
        if contract.is_label(name):
            fix = "If the label has a new name, change it wherever it stands"
        yield Finding(
            rule_title(rule),
            rule.severity,
            name,
            f"Column {quoted(name)} is missing from {where}." + f" {hint}" * hint.startswith("Did"),
            None if lost else table.rows_from(partly[name]),
            fix=f"{fix} in {contract.path}.",
        )


def _row_job(
    contract: Contract, frame: pd.DataFrame, rules: list[Rule]
) -> tuple[pd.DataFrame, list[Rule]]:
    """The columns that the rules look at, since a wide frame is slow, under the rules' names."""
    if any(rule.kwargs.get("row_condition") or _sees_all_columns(rule) for rule in rules):
        lists = [r.kwargs.get(key) or () for r in rules for key in ("column_set", "column_list")]
        spelling = {name_key(n): n for names in (contract.columns or (), *lists) for n in names}
        renamed = [spelling.get(name_key(name), name) for name in frame.columns.tolist()]
        cells = frame.set_axis(renamed, axis=1) if len(set(renamed)) == len(renamed) else frame
    else:
        used = [match_column(frame, name) for rule in rules for name in rule.columns]
        cells = frame[list(dict.fromkeys(used))]
    cells = cells.reset_index(drop=True)
    own = {name: match_column(cells, name) for rule in rules for name in rule.columns}
    numbers = {name_key(n): line for n, line in contract.profiles.items() if line.kind == "number"}
    for name in set(own.values()):
        if contract.is_label(name):
            cells[name] = cells[name].mask(match_labels(cells[name], contract.classes) == -1)
        elif isinstance(cells[name].dtype, pd.SparseDtype):
            cells[name] = cells[name].sparse.to_dense()
        elif (line := numbers.get(name_key(name))) and (cells[name].dtype == object or line.unit):
            cells[name] = parsed_cells(cells[name], line)[0]  # a stray word is reported once
    return cells, [_with_moments(rule.renamed(own), cells) for rule in rules]


def _counted_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """A frame with as many rows as the table has, of which this one may be a sample."""
    weights = sampling_weights(frame)
    return frame if weights is None else pd.DataFrame(index=pd.RangeIndex(round(weights.sum())))


def _with_moments(rule: Rule, cells: pd.DataFrame) -> Rule:
    """Bounds on a date column as datetimes, since pandas does not compare those with dates."""
    column = rule.kwargs.get("column")
    if column is None or cells[column].dtype.kind != "M":
        return rule
    bounds = {
        key: moment.tz_convert(None).to_pydatetime()
        for key in ("min_value", "max_value")
        if isinstance(text := rule.kwargs.get(key), str)
        and (moment := pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce"))
        is not pd.NaT
    }
    return replace(rule, kwargs={**rule.kwargs, **bounds})


def _sees_all_columns(rule: Rule) -> bool:
    by_position = "column_index" in rule.kwargs or rule.type.startswith("expect_table_column")
    return by_position or (not rule.columns and "row_count" not in rule.type)


def _label_job(
    contract: Contract, frame: pd.DataFrame, rules: list[Rule]
) -> tuple[pd.DataFrame, list[Rule]]:
    """Labels and the rules' classes as class keys, so that "1" and 1.0 are in a set that has 1."""
    if not rules:
        return pd.DataFrame(), []
    classes = [value for rule in rules for value in rule.kwargs["value_set"]]
    codes = match_labels(contract.labels(frame), classes)
    keys = np.array([*map(class_key, classes), "", None], dtype=object)  # for codes -2 and -1
    edits = [{"value_set": list(map(class_key, rule.kwargs["value_set"]))} for rule in rules]
    return pd.DataFrame({"class": pd.array(keys[codes], dtype="str")}), [
        replace(rule, kwargs={**rule.kwargs, **edit, "column": "class"})
        for rule, edit in zip(rules, edits, strict=True)
    ]
