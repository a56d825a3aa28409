"""Checking many small tables against one contract, with the verdict that each would get alone.

Great Expectations takes about 20 ms a rule, whatever the number of rows. So the tables are checked
together wherever that cannot hide a fault, and only the suspects are checked one by one.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from fewshift.findings import counted, listed, quoted
from fewshift.jobs.contract import ROW_COUNT, Contract, Rule, load_contract
from fewshift.jobs.expectations import (
    Failure,
    column_statistics,
    faulty_cells,
    parsed_cells,
    run_rules,
)
from fewshift.tables.cells import class_key
from fewshift.tables.labels import match_labels, near_classes
from fewshift.tables.names import match_column, match_names, name_key, offer
from fewshift.tables.options import ReadOptions
from fewshift.tables.read import Location, read_table
from fewshift.tables.table import Table, combine
from fewshift.tables.weights import sampling_weights

# --- The outcome of a check, for the terminal and for the run's record.


_SHOWN = {"Violation": 8, "Warning": 3}


@dataclass(frozen=True)
class Finding:
    """A rule that failed on a column. ``count`` is of rows, and ``examples`` name some of them.

    >>> print(Finding("Is adult", "critical", "age", "Column 'age' fails.", 1, ("line 7: '9'",)))
    Column 'age' fails.
        line 7: '9'
    """

    rule: str
    severity: str
    column: str | None
    message: str
    count: int | None = None
    examples: tuple[str, ...] = ()
    fix: str | None = None

    def __str__(self) -> str:
        lines = [self.message, *self.examples, *([self.fix] if self.fix else [])]
        return "\n    ".join(lines)


@dataclass(frozen=True)
class Validation:
    """What checking one table found. Only ``violations`` stop a run.

    >>> print(Validation("scans.json", "june.csv", "target", 200, (), ()))
    june.csv meets the contract scans.json (200 rows).
    """

    contract: str
    origin: str
    role: str
    rows: int
    violations: tuple[Finding, ...]
    warnings: tuple[Finding, ...]

    @property
    def passed(self) -> bool:
        return not self.violations

    def to_dict(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self))) | {"passed": self.passed}

    @property
    def notes(self) -> tuple[str, ...]:
        """The warnings in one line for each rule, since a shifted table may draw thousands."""
        return tuple(
            f"{self.origin}: {first.message}"
            + (f" Likewise {listed(other.column for other in rest)}." if rest else "")
            for first, *rest in _by_rule(self.warnings).values()
        )

    @property
    def text(self) -> str:
        verdict = "meets" if self.passed else "breaks"
        tally = [counted(self.rows, "row")]
        tally += [counted(len(self.violations), "violation")] if self.violations else []
        tally += [counted(len(self.warnings), "warning")] if self.warnings else []
        lines = [f"{self.origin} {verdict} the contract {self.contract} ({', '.join(tally)})."]
        for title, findings in (("Violation", self.violations), ("Warning", self.warnings)):
            for rule, alike in _by_rule(findings).items():
                lines.append(f"{title}: {rule}")
                lines += [f"  {finding}" for finding in alike[: _SHOWN[title]]]
                if rest := alike[_SHOWN[title] :]:
                    lines.append(f"  Likewise {listed(finding.column for finding in rest)}.")
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.text


def _by_rule(findings: tuple[Finding, ...]) -> dict[str, list[Finding]]:
    groups = defaultdict(list)
    for finding in findings:
        groups[finding.rule].append(finding)
    return groups


# --- Failed rules in words: the column, the count, example rows and what to do.


EXAMPLES = 3  # rows that a finding names
DETAILED = 20  # findings of one rule that get examples or a hint, which take time


def rule_title(rule: Rule) -> str:
    if rule.description:
        return f"{rule.description} ({rule.type})"
    arguments = [
        f"{key}={json.dumps(value, ensure_ascii=False)[:80]}"
        for key, value in rule.kwargs.items()
        if not key.startswith("column")
    ]
    return f"{rule.type}({', '.join(arguments)})" if arguments else rule.type


def _examples(table: Table, columns: Iterable[Any], rows: Iterable[int]) -> tuple[str, ...]:
    cells = [table.frame[column] for column in columns]
    return tuple(
        f"{table.locate(row)}: "
        + ", ".join(
            "empty" if pd.isna(column.iloc[row]) else quoted(column.iloc[row]) for column in cells
        )
        for row in rows
    )


def row_finding(contract: Contract, table: Table, rule: Rule, failure: Failure) -> Finding:
    frame, fix = table.frame, None
    columns = [match_column(frame, name) for name in rule.columns]
    columns = [column for column in columns if column is not None]
    subject = f"Column {listed(columns)}" if columns else "The table"
    if failure.error:
        message = f"{subject} could not be checked: {failure.error}"
    elif contract.lists_classes(rule):
        labels = frame[columns[0]]
        new = (
            labels[match_labels(labels, rule.kwargs["value_set"]) == -2].drop_duplicates().tolist()
        )
        new = list({class_key(value): value for value in new}.values())
        rows = counted(failure.count or 0, "row")
        message = f"{subject} has the unknown label {listed(new)} in {rows}."
        fix = _label_fix(new[:10], rule.kwargs["value_set"], contract.path)
    elif failure.count is not None:
        message = f"{subject} fails in {failure.count:,} of {counted(len(frame), 'row')}."
    elif rule.type == ROW_COUNT:
        message = f"The table has {counted(len(frame), 'row') if len(frame) else 'no rows'}."
    else:
        message = f"{subject} fails, with {str(failure.observed)[:200]}."
    examples = _examples(table, columns, failure.rows)
    column = ", ".join(map(str, columns)) or None
    return Finding(rule_title(rule), rule.severity, column, message, failure.count, examples, fix)


def _label_fix(new: list[Any], classes: list[Any], path: Path) -> str:
    """Advice to correct the labels that are near a known class, and to admit the others."""
    near, advice = near_classes(new, classes), []
    if near:
        pairs = ", and ".join(f"{quoted(a)} is near the class {quoted(b)}" for a, b in near.items())
        advice.append(f"{pairs}. If that is meant, correct the spelling in the table.")
    if others := [label for label in new if label not in near]:
        edit = ", ".join(json.dumps(label, ensure_ascii=False, default=str) for label in others)
        advice.append(f"If the class is real, add {edit} to this rule's value_set in {path}.")
    return " ".join(advice)


def column_findings(
    contract: Contract, table: Table, rule: Rule, failure: Failure, statistics: pd.DataFrame
) -> Iterator[Finding]:
    key, title = str(rule.kwargs.get("column")), rule_title(rule)
    if not failure.rows or key not in statistics:
        message = f"The column statistics fail: {failure.error or failure.observed}"
        yield Finding(title, rule.severity, None, message)
        return
    profiles = contract.profiles
    key = "gaps" if key == "excess_gaps" else key
    failed = statistics.iloc[list(failure.rows)].sort_values(key, ascending=False, kind="stable")
    worst = zip(*(failed[part].tolist() for part in ("name", "position", key)), strict=True)
    for rank, (name, position, count) in enumerate(worst):
        profile, fix = profiles[name], None
        examples: tuple[str, ...] = ()
        if rank < DETAILED:
            cells = table.frame.iloc[:, position]
            rows = np.flatnonzero(dict(faulty_cells(cells, profile)).get(key, []))
            examples = _examples(table, [cells.name], rows[:EXAMPLES].tolist())
        fault = {
            "wrong_type": f"is not a {profile.kind}"
            + (f" in {profile.unit}" if profile.unit else ""),
            "out_of_range": f"is outside {profile.min} to {profile.max}",
            "gaps": "is empty",
            "unseen_categories": "has a new category"
            if profile.kind == "category"
            else "has a code with letters",
        }.get(key, "fails")
        if key == "unseen_categories" and profile.kind == "number":
            fix = f"It is learned as a category. To say so, change its kind in {contract.path}."
        if key == "wrong_type":
            fix = f"Correct the cells, or change the column's kind in {contract.path}."
        message = (
            f"Column {quoted(name)} {fault} in {count:,} of {counted(len(table.frame), 'row')}."
        )
        yield Finding(title, rule.severity, name, message, count, examples, fix)


# --- Check a table against its contract.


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


# --- Checking many small tables against one contract, with the verdict that each would get alone.
#
# Great Expectations takes about 20 ms a rule, whatever the number of rows. So the tables are checked
# together wherever that cannot hide a fault, and only the suspects are checked one by one.


_ON_EACH_ROW = re.compile(r"expect_(column_(pair_)?values?(_lengths)?_to_|compound_columns_)")


def breaches(contract: Contract, tables: Sequence[Table], role: Role) -> list[Validation]:
    """Return the validation of each table that fails a critical rule."""
    critical = [rule for rule in contract.rules if rule.severity == "critical"]
    suspects = list(tables)
    if len(tables) > 2 and all(map(_holds_for_parts, critical)):
        on_rows = replace(contract, rules=tuple(r for r in critical if not r.on_statistics))
        on_columns = replace(contract, rules=tuple(r for r in critical if r.on_statistics))
        found = {id(table) for table in tables if not len(table.frame)}
        found |= set(map(id, _failing_together(on_rows, tables, role)))
        found |= set(map(id, _failing_statistics(on_columns, tables) if role != "labels" else ()))
        suspects = [table for table in tables if id(table) in found]
    checked = (check_contract(contract, table, role=role) for table in suspects)
    return [validation for validation in checked if not validation.passed]


def _holds_for_parts(rule: Rule) -> bool:
    """Tell whether any rows of a table that keeps this rule keep it too. A share or a mean may not."""
    if rule.type == ROW_COUNT:
        return rule.kwargs == {"min_value": 1}
    by_cell = _ON_EACH_ROW.match(rule.type) is not None and "type" not in rule.type
    return rule.only_needs_columns or (by_cell and rule.kwargs.get("mostly", 1) == 1)


def _failing_together(contract: Contract, tables: Sequence[Table], role: Role) -> list[Table]:
    """Halve the tables for as long as they fail together, and return those that are left."""
    if len(tables) <= 2:
        return list(tables)
    if check_contract(contract, combine(tables), role=role).passed:
        return []
    halves = tables[: len(tables) // 2], tables[len(tables) // 2 :]
    return [table for half in halves for table in _failing_together(contract, half, role)]


def _failing_statistics(contract: Contract, tables: Sequence[Table]) -> list[Table]:
    """Count each table's cells apart, since one may hold codes where the others hold words."""
    if not ((profiles := contract.profiles) and contract.rules):
        return []
    counts = dict(enumerate(column_statistics(table.frame, profiles) for table in tables))
    stacked = pd.concat(counts)
    job = (stacked.reset_index(drop=True), contract.rules, max(1, len(stacked)))
    failures = list(filter(None, run_rules(contract, [job])[0]))
    if any(len(failure.rows) != failure.count for failure in failures):
        return list(tables)
    return [tables[stacked.index[row][0]] for failure in failures for row in failure.rows]
