"""A job and its contract: drafting it once, and holding the tables to it."""

import json
import logging
import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from fewshift.errors import ContractError, InputError
from fewshift.findings import near, quoted
from fewshift.jobs.contract import (
    COLUMN_SET,
    FORMAT,
    IN_SET,
    ROW_COUNT,
    STATISTICS,
    ColumnRules,
    load_contract,
)
from fewshift.jobs.delivery import Tables
from fewshift.jobs.expectations import column_statistics
from fewshift.jobs.job import Job
from fewshift.jobs.validation import Validation, check_contract
from fewshift.tables.inference import infer_schema
from fewshift.tables.labels import encode_labels
from fewshift.tables.names import Roles, find_column, match_column, name_key
from fewshift.tables.options import ReadOptions
from fewshift.tables.schema import Schema
from fewshift.tables.storage import whole_file
from fewshift.tables.table import Table
from fewshift.training.dataset import build_dataset
from fewshift.training.plan import positive_code

# --- Draft a contract from the first source.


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


# --- A job and its contract: drafting it once, and holding the tables to it.


_log = logging.getLogger("fewshift")


def roles_in(job: Job, table: Table) -> Roles:
    """Return the job's roles. The labels' dates are no feature, where a table has them."""
    dates = match_column(table.frame, job.label_time)
    return job.roles if dates is None else replace(job.roles, ignore=(*job.ignore, dates))


def source_schema(source: Table, roles: Roles) -> Schema:
    """Infer the columns' kinds. An error names the file and the line."""
    label = match_column(source.frame, roles.label)
    codes = None if label is None else encode_labels(source.frame[label]).codes[0]
    return infer_schema(source.frame, roles, codes, source.locate)


def ensure_contract(job: Job, path: Path, source: Table) -> bool:
    """Draft the contract unless there is one, and say whether it was drafted."""
    if path.exists():
        return False
    if not len(source.frame):
        raise ContractError(f"{source.origin} has no rows.")
    roles = roles_in(job, source).resolve(source.frame, source.origin)
    schema = source_schema(source, roles)
    _refuse_positives_alone(job, source)
    # Data that cannot be trained on must not leave a contract behind for the next attempt.
    classes = build_dataset(source.frame, None, roles, schema=schema).classes
    if job.positive is not None:
        positive_code(job.positive, classes)
    drafted = draft_contract(path, job.name, source, schema, roles, classes, job.read)
    if drafted:
        _log.info("Drafted the contract %s from the source. Edit it and commit it.", near(path))
    return drafted


def _refuse_positives_alone(job: Job, source: Table) -> None:
    labels = encode_labels(source.frame[find_column(source.frame, job.label, source.origin)])
    if job.default_label is None and len(labels.classes) == 1 and (labels.codes[0] < 0).any():
        raise InputError(
            f"The labels of {source.origin} have only one class, {quoted(labels.classes[0])}. If a "
            "row that never gets a label is of the other, name that class as `default_label`, and "
            "give `time` and `label_delay`, the age by which a label would have come."
        )


def require_same_label(job: Job, path: Path) -> None:
    if path.exists():
        label = load_contract(path).roles.label
        if label is not None and name_key(label) != name_key(job.label):
            raise InputError(
                f"The label column is given as {job.label!r}, but the contract {path} has "
                f"{label!r}. Correct the label, or give this job another name."
            )


def training_roles(job: Job, path: Path, source: Table) -> Roles:
    """Return the job's roles, with the contract's column types and without its retired columns."""
    for name in filter(None, (job.id, job.group, job.time, job.weight)):
        find_column(source.frame, name, source.origin)
    return load_contract(path).roles_for(source.frame, roles_in(job, source))


def check_tables(path: Path, tables: Tables) -> dict[str, Validation]:
    """Check each table in its role. Faulty late labels are reported alone."""
    contract, late = load_contract(path), {}
    if tables.labels is not None:
        late["labels"] = check_contract(contract, tables.labels, role="labels")
        if not late["labels"].passed:  # the tables that they were joined to would share the blame
            return late
    results = {"source": check_contract(contract, tables.source, role="source")}
    if tables.target is not None:
        results["target"] = check_contract(contract, tables.target, role="target")
    return results | late


def validated(job: Job, tables: Tables, results: dict[str, Validation]) -> Tables:
    """Return the tables with the warnings of their checks, or raise if one broke the contract."""
    if broken := [result.text for result in results.values() if not result.passed]:
        raise ContractError("\n".join(broken))
    notes = [note for result in results.values() for note in result.notes]
    # The labels' dates are used, though no contract lists them.
    notes = [note for note in notes if not note.endswith(f"not used: {quoted(job.label_time)}.")]
    notes += [
        f"There is no column {name!r} to {verb}."
        for verb, names in (("ignore", job.ignore), ("trust", job.trust))
        for name in names
        if match_column(tables.source.frame, name) is None
    ]
    return replace(tables, notes=(*tables.notes, *notes))
