"""Failed rules in words: the column, the count, example rows and what to do."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fewshift.columns import (
    class_key,
    match_column,
    match_labels,
    near_classes,
)
from fewshift.contracts._engine import Failure
from fewshift.contracts._findings import Finding
from fewshift.contracts._statistics import faulty_cells
from fewshift.contracts._suite import ROW_COUNT, Contract, Rule
from fewshift.readers import Table
from fewshift.wording import counted, listed, quoted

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
