"""Checking tables against a contract, and saying which column fails, where, and what to do."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from fewshift.findings import Finding, Severity, counted, listed, quoted
from fewshift.jobs.contract import (
    ROW_COUNT,
    SEVERITIES,
    ColumnRules,
    Contract,
    Rule,
    column_statistics,
    load_contract,
)
from fewshift.jobs.expectations import EXAMPLES, Failure, run_rules
from fewshift.jobs.job_file import read_options
from fewshift.jobs.workspace import Workspace, checked_name
from fewshift.tables.labels import encode_labels, match_labels, near_classes
from fewshift.tables.names import did_you_mean, match_column, match_names, name_key
from fewshift.tables.read import Location, read_table
from fewshift.tables.table import Table, combine

Role = Literal["source", "target", "labels"]

# So many findings of one rule are printed in full, and so many get examples or a hint, which take time.
_SHOWN_VIOLATIONS, _SHOWN_WARNINGS, _DETAILED = 8, 3, 20
# A new category, a gap or an extreme in up to this share of the rows is the normal course of things.
_FEW_ROWS = 0.02
_ON_EACH_ROW = re.compile(r"expect_(column_(pair_)?values?(_lengths)?_to_|compound_columns_)")
_HAS_LABELS = Rule("expect_column_to_exist", {}, description="Has labels")
_ALL_LISTED = Rule("Columns are listed", {}, "warning")


@dataclass(frozen=True)
class Validation:
    """What checking one table found: each finding with its rule. Only violations stop a run.

    >>> print(Validation("scans.json", "june.csv", "target", 200, ()))
    june.csv meets the contract scans.json (200 rows).
    """

    contract: str
    origin: str
    role: str
    rows: int
    failures: tuple[tuple[Rule, Finding], ...]

    @property
    def violations(self) -> tuple[Finding, ...]:
        return tuple(finding for _, finding in self.failures if finding.severity == "alert")

    @property
    def warnings(self) -> tuple[Finding, ...]:
        return tuple(finding for _, finding in self.failures if finding.severity != "alert")

    @property
    def passed(self) -> bool:
        return not self.violations

    @property
    def notes(self) -> list[Finding]:
        """The notable warnings as one note a rule, since a shifted table may draw thousands."""
        notes = []
        notable = tuple(pair for pair in self.failures if not _is_trivial(*pair, self.rows))
        for first, *rest in replace(self, failures=notable)._by_rule(critical=False).values():
            text = f"{self.origin}: {first.text}" + (f" {_likewise(rest)}" if rest else "")
            columns = tuple(name for finding in (first, *rest) for name in finding.columns)
            notes.append(Finding(first.code, text, columns=columns, file=self.origin))
        return notes

    def to_dict(self) -> dict[str, Any]:
        """Return what `check --json` prints, and validation.json holds."""
        lists: dict[str, list[dict[str, Any]]] = {"violations": [], "warnings": []}
        for rule, finding in self.failures:
            lists["violations" if rule.severity == "critical" else "warnings"].append(
                {
                    "rule": rule.title,
                    "severity": rule.severity,
                    "column": _column(finding),
                    "message": finding.text,
                    "count": finding.rows,
                    "examples": list(finding.examples),
                    "fix": finding.advice,
                }
            )
        about = {key: getattr(self, key) for key in ("contract", "origin", "role", "rows")}
        return about | lists | {"passed": self.passed}

    def __str__(self) -> str:
        counts = (len(self.violations), "violation"), (len(self.warnings), "warning")
        tally = ", ".join([counted(self.rows, "row"), *(counted(*c) for c in counts if c[0])])
        verdict = "meets" if self.passed else "breaks"
        lines = [f"{self.origin} {verdict} the contract {self.contract} ({tally})."]
        for heading, most in (("Violation", _SHOWN_VIOLATIONS), ("Warning", _SHOWN_WARNINGS)):
            for title, alike in self._by_rule(critical=heading == "Violation").items():
                lines.append(f"{heading}: {title}")
                for finding in alike[:most]:
                    details = filter(None, (*finding.examples, finding.advice))
                    lines += [f"  {finding.text}", *(f"    {line}" for line in details)]
                lines += [f"  {_likewise(alike[most:])}"] if alike[most:] else []
        return "\n".join(lines)

    def _by_rule(self, *, critical: bool) -> dict[str, list[Finding]]:
        groups = defaultdict(list)
        for rule, finding in self.failures:
            if (rule.severity == "critical") == critical:
                groups[rule.title].append(finding)
        return groups


def check_location(
    workspace: Workspace, name: str, location: Location, read: Mapping[str, Any]
) -> Validation:
    """Check a table as a target against a job's contract, or against the one at the path ``name``.

    The table is read as the contract's model would, but for the keys in ``read``.
    """
    is_path = name.endswith(".json") and Path(name).is_file()
    contract = load_contract(name if is_path else workspace.contract(checked_name(name)))
    options = read_options(contract.options, read)
    table = read_table(location, options, contract.roles, contract.schema)
    return check_table(contract, table, role="target")


def check_table(
    contract: Contract, table: Table, *, role: Role, reserved: Sequence[str] = ()
) -> Validation:
    """Apply every rule that concerns a table in this role.

    A source needs the label column, though not a label in every row. A target needs neither. A
    table of late labels meets only the rules on the label and the id. The ``reserved`` columns have
    a role in the job, so the contract need not list them.
    """
    frame = table.frame
    rules = [rule for rule in contract.rules if _applies(rule, contract, frame, role)]
    found = list(_missing_columns(contract, table, rules, role))
    gone = {name_key(finding.columns[0]) for _, finding in found if finding.rows is None}
    # A rule that only needs columns has had its say, without 20 ms for each of them.
    rules = [
        rule
        for rule in rules
        if not rule.only_needs_columns
        and (rule.on_statistics or gone.isdisjoint(map(name_key, rule.columns)))
    ]
    profiles = contract.profiles if any(rule.on_statistics for rule in rules) else {}
    statistics = column_statistics(frame, profiles)
    for failure in run_rules(contract, rules, frame, statistics):
        if failure.rule.on_statistics:
            findings = list(_in_columns(contract, table, failure, statistics))
        else:
            findings = [_in_rows(contract, table, failure)]
        found += [(failure.rule, finding) for finding in findings]
    known = (*contract.roles.reserved, *reserved)
    if role == "source" and (unlisted := tuple(contract.unlisted(frame, known))):
        text = f"Not in the contract, so not used: {listed(unlisted)}."
        advice = f"To use a column, add its name to column_set in {contract.path}."
        finding = Finding("unlisted_columns", text, columns=unlisted, advice=advice)
        found.append((_ALL_LISTED, finding))
    failures = tuple(
        (rule, replace(finding, severity=_severity(rule, finding, len(frame)), file=table.origin))
        for rule, finding in found
    )
    return Validation(str(contract.path), table.origin, role, len(frame), failures)


def failing_tables(contract: Contract, tables: Sequence[Table], role: Role) -> list[Validation]:
    """Return the validation of each table that fails a critical rule.

    Great Expectations takes about 20 ms a rule, whatever the number of rows. So the tables are
    checked together wherever that cannot hide a fault, and halved for as long as they fail.
    """
    critical = [rule for rule in contract.rules if rule.severity == "critical"]
    if len(tables) <= 2 or not all(map(_holds_for_parts, critical)):
        checked = (check_table(contract, table, role=role) for table in tables)
        return [validation for validation in checked if not validation.passed]
    if _pass_together(contract, critical, tables, role):
        return []
    halves = tables[: len(tables) // 2], tables[len(tables) // 2 :]
    return [found for half in halves for found in failing_tables(contract, half, role)]


def _severity(rule: Rule, finding: Finding, rows: int) -> Severity:
    return "note" if _is_trivial(rule, finding, rows) else SEVERITIES[rule.severity]


def _is_trivial(rule: Rule, finding: Finding, rows: int) -> bool:
    """Tell whether so few cells depart from their column's line that any sound table may have them."""
    is_lenient = rule.on_statistics and rule.severity != "critical"
    return is_lenient and finding.rows is not None and finding.rows <= _FEW_ROWS * rows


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


def _missing_columns(
    contract: Contract, table: Table, rules: list[Rule], role: Role
) -> Iterator[tuple[Rule, Finding]]:
    """Yield each needed column that the table lacks, or that one of its files does."""
    needs: dict[str, Rule] = {}
    if role != "target" and contract.roles.label is not None and len(table.frame):
        needs[contract.roles.label] = _HAS_LABELS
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
        hint = did_you_mean(name, spare) if lost and shown < _DETAILED else ""
        shown += 1
        edit = f"{json.dumps(name, ensure_ascii=False)} from column_set"
        fix = f"If it is retired, delete {edit if rule.lists_columns else 'this rule'}"
        if contract.is_label(name):
            fix = "If the label has a new name, change it wherever it stands"
        text = f"Column {quoted(name)} is missing from {where}." + (f" {hint}" if hint else "")
        rows, advice = None if lost else table.rows_from(partly[name]), f"{fix} in {contract.path}."
        yield rule, Finding("missing_column", text, columns=(name,), rows=rows, advice=advice)


def _in_rows(contract: Contract, table: Table, failure: Failure) -> Finding:
    """Describe the failure of a rule on the table itself."""
    frame, rule, code, advice = table.frame, failure.rule, "rule_failed", _general_advice(contract)
    matched = (match_column(frame, name) for name in rule.columns)
    columns = [column for column in matched if column is not None]
    subject = f"Column {listed(columns)}" if columns else "The table"
    if failure.error:
        text = f"{subject} could not be checked: {failure.error}"
    elif contract.lists_classes(rule):
        labels, classes = frame[columns[0]], rule.kwargs["value_set"]
        unknown = labels[match_labels(labels, classes) == -2]
        new = list(encode_labels(unknown).classes) or unknown.drop_duplicates().tolist()
        rows = counted(failure.count or 0, "row")
        code, text = "unknown_label", f"{subject} has the unknown label {listed(new)} in {rows}."
        advice = _advice_on_labels(contract, new[:10], classes)
    elif failure.count is not None:
        text = f"{subject} fails in {failure.count:,} of {counted(len(frame), 'row')}."
    elif rule.type == ROW_COUNT:
        text = f"The table has {counted(len(frame), 'row') if len(frame) else 'no rows'}."
    else:
        text = f"{subject} fails, with {str(failure.observed)[:200]}."
    names, examples = tuple(map(str, columns)), _examples(table, columns, failure.rows)
    return Finding(code, text, columns=names, rows=failure.count, examples=examples, advice=advice)


def _general_advice(contract: Contract) -> str:
    return f"Correct the rows, or change the rule in {contract.path}."


def _advice_on_labels(contract: Contract, new: list[Any], classes: list[Any]) -> str:
    """Say to correct the labels that are near a known class, and to admit the others."""
    near, advice = near_classes(new, classes), []
    if near:
        pairs = ", and ".join(f"{quoted(a)} is near the class {quoted(b)}" for a, b in near.items())
        advice.append(f"{pairs}. If that is meant, correct the spelling in the table.")
    if others := [label for label in new if label not in near]:
        edit = ", ".join(json.dumps(label, ensure_ascii=False, default=str) for label in others)
        place = f"this rule's value_set in {contract.path}"
        advice.append(f"If the class is real, add {edit} to {place}.")
    return " ".join(advice)


def _in_columns(
    contract: Contract, table: Table, failure: Failure, statistics: pd.DataFrame
) -> Iterator[Finding]:
    """Describe each column that fails a rule on the column statistics, the worst first."""
    code = str(failure.rule.kwargs.get("column"))
    if not failure.rows or code not in statistics:
        cause = failure.error or failure.observed
        yield Finding(
            "rule_failed", f"The column statistics fail: {cause}", advice=_general_advice(contract)
        )
        return
    key = "gaps" if code == "excess_gaps" else code
    failed = statistics.iloc[list(failure.rows)].sort_values(key, ascending=False, kind="stable")
    worst = zip(*(failed[part].tolist() for part in ("name", "position", key)), strict=True)
    for rank, (name, position, count) in enumerate(worst):
        profile, examples = contract.profiles[name], tuple[str, ...]()
        if rank < _DETAILED:
            cells = table.frame.iloc[:, position]
            rows = np.flatnonzero(profile.departures(cells).get(key, []))
            examples = _examples(table, [cells.name], rows[:EXAMPLES].tolist())
        fault, advice = _fault(contract, profile, key)
        text = f"Column {quoted(name)} {fault} in {count:,} of {counted(len(table.frame), 'row')}."
        advice = advice or (
            _general_advice(contract) if failure.rule.severity == "critical" else None
        )
        yield Finding(code, text, columns=(name,), rows=count, examples=examples, advice=advice)


def _fault(contract: Contract, profile: ColumnRules, count: str) -> tuple[str, str | None]:
    """Say what is wrong with the cells behind a count, and what to do about it."""
    match count:
        case "wrong_type":
            fault = f"is not a {profile.kind}" + (f" in {profile.unit}" if profile.unit else "")
            return fault, f"Correct the cells, or change the column's kind in {contract.path}."
        case "unseen_categories" if profile.kind == "number":
            advice = f"It is learned as a category. To say so, change its kind in {contract.path}."
            return "has a code with letters", advice
        case "unseen_categories":
            return "has a new category", None
        case "out_of_range":
            return f"is outside {profile.min} to {profile.max}", None
    return "is empty" if count == "gaps" else "fails", None


def _examples(table: Table, columns: Iterable[Any], rows: Iterable[int]) -> tuple[str, ...]:
    cells = [table.frame[column] for column in columns]
    return tuple(
        f"{table.locate(row)}: "
        + ", ".join(
            "empty" if pd.isna(column.iloc[row]) else quoted(column.iloc[row]) for column in cells
        )
        for row in rows
    )


def _column(finding: Finding) -> str | None:
    """Return the one name under which a finding is listed."""
    columns = finding.columns[:1] if finding.code == "unlisted_columns" else finding.columns
    return ", ".join(columns) or None


def _likewise(findings: Iterable[Finding]) -> str:
    return f"Likewise {listed(map(_column, findings))}."


def _holds_for_parts(rule: Rule) -> bool:
    """Tell whether any rows of a table that keeps this rule keep it too. A share or a mean may not."""
    if rule.type == ROW_COUNT:
        return rule.kwargs == {"min_value": 1}
    by_cell = _ON_EACH_ROW.match(rule.type) is not None and "type" not in rule.type
    return rule.only_needs_columns or (by_cell and rule.kwargs.get("mostly", 1) == 1)


def _pass_together(
    contract: Contract, rules: Sequence[Rule], tables: Sequence[Table], role: Role
) -> bool:
    if not all(len(table.frame) for table in tables):
        return False
    on_rows = replace(contract, rules=tuple(rule for rule in rules if not rule.on_statistics))
    on_statistics = [rule for rule in rules if rule.on_statistics and role != "labels"]
    if on_statistics and contract.profiles:
        # Each table's cells are counted apart, since one may hold codes where the others hold words.
        counts = [column_statistics(table.frame, contract.profiles) for table in tables]
        if run_rules(contract, on_statistics, pd.DataFrame(), pd.concat(counts, ignore_index=True)):
            return False
    return check_table(on_rows, combine(tables), role=role).passed
