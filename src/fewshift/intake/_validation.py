"""A job and its contract: drafting it once, and holding the tables to it."""

import logging
from dataclasses import replace
from pathlib import Path

from fewshift.columns import (
    Roles,
    Schema,
    encode_labels,
    find_column,
    infer_schema,
    match_column,
    name_key,
)
from fewshift.contracts import Validation, check_contract, draft_contract, load_contract
from fewshift.errors import ContractError, InputError
from fewshift.intake._tables import Tables
from fewshift.jobs.job import Job
from fewshift.readers import Table
from fewshift.training import build_dataset, positive_code
from fewshift.wording import near, quoted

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
