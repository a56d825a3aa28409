"""A job's rows as of a day: screened by its contract, split, and with the labels that count."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fewshift.errors import ContractError, FewshiftError, InputError
from fewshift.findings import Finding, near, quoted, texts
from fewshift.jobs.contract import Contract, draft_contract, load_contract
from fewshift.jobs.ingest import Ingested
from fewshift.jobs.job import Job
from fewshift.jobs.late_labels import (
    fair_labels,
    join_labels,
    relabelled,
    require_fair_source,
    row_times,
    stands_for,
    today_of,
    with_label_column,
)
from fewshift.jobs.validation import Role, Validation, check_table, failing_tables
from fewshift.tables.cells import CellError
from fewshift.tables.dates import parse_times
from fewshift.tables.inference import infer_schema
from fewshift.tables.labels import encode_labels
from fewshift.tables.names import Roles, find_column, match_column, name_key
from fewshift.tables.schema import Schema
from fewshift.tables.storage import file_stamp
from fewshift.tables.table import Table, combine
from fewshift.tables.weights import STANDS_FOR
from fewshift.training.dataset import checked_classes
from fewshift.training.plan import positive_code

# The target's share of a watched table when the job has no target_rows.
_NEWEST_SHARE = 0.2

_log = logging.getLogger("fewshift")


@dataclass(frozen=True)
class Tables:
    """One table for each role. The late ``labels`` are already joined to the source and the target.

    ``roles`` are the job's, with the ``contract``'s kinds and without its retired columns. Under
    the job's label keys, ``held_back`` counts the labels that are no fair sample yet, and
    ``complete`` marks the rows of both sides that are old enough to have theirs. ``joined_by`` is
    the source's schema, if it was needed to join labels that have no id. ``leak`` tells of columns
    that change after the answer.
    """

    source: Table
    target: Table | None = None
    labels: Table | None = None
    pool: Table | None = None
    transfer: Table | None = None
    roles: Roles = field(default_factory=Roles)
    contract: Contract | None = None
    notes: tuple[Finding, ...] = ()
    held_back: int = 0
    complete: NDArray | None = None
    joined_by: Schema | None = None
    leak: Finding | None = None
    events: Mapping[str, Any] = field(default_factory=dict)

    @property
    def by_role(self) -> dict[str, Table]:
        return {role: table for role, table in vars(self).items() if isinstance(table, Table)}

    @property
    def sides(self) -> list[Table]:
        return [self.source] if self.target is None else [self.source, self.target]

    def require_roles(self) -> None:
        """Refuse a source that lacks the column of a role, of which a contract may say nothing."""
        replace(self.roles, ignore=(), types={}).resolve(self.source.frame, self.source.origin)

    def source_schema(self) -> Schema:
        """Return the kinds of the source's columns. An error names the file and the line."""
        if self.joined_by is None:
            return infer_schema(self.source.frame, self.roles, None, self.source.locate)
        # Joining may have added the labels' dates, which are reserved too.
        return replace(self.joined_by, reserved=self.roles.reserved)

    def columns(self, *names: str | None) -> Table:
        """Return the rows of both sides as one table, with those of some columns that they have."""
        return combine([_narrowed(table, names) for table in self.sides], self.source.origin)

    def with_sides(self, sides: Sequence[Table], **changes: Any) -> Self:
        target = sides[1] if len(sides) > 1 else None
        return replace(self, source=sides[0], target=target, **changes)


def assemble(
    job: Job, ingested: Ingested, contract: Contract | None = None, *, split: bool = True
) -> Tables:
    """Return a job's tables with the labels that count, as of its newest row or label."""
    tables = join_tables(job, ingested, contract, split=split)
    count, older = sum(len(table.frame) for table in tables.sides), len(tables.source.frame)
    if not job.has_label_keys or not count:
        return replace(tables, complete=np.ones(count, bool))
    rows = tables.columns(job.label, job.time, job.label_time, STANDS_FOR)
    fair = fair_labels(job, rows)
    if split:
        require_fair_source(job, rows, older, fair)
    return tables.with_sides(
        relabelled(tables.sides, job.label, fair.labels, fair.weights),
        notes=tables.notes if fair.note is None else (*tables.notes, fair.note),
        held_back=fair.held_back,
        complete=fair.complete,
    )


def join_tables(job: Job, ingested: Ingested, contract: Contract | None, *, split: bool) -> Tables:
    """Return a job's tables with every label that it has.

    Without ``split``, all rows are the source, in the order read.
    """
    source, target = _sides(job, ingested) if split else (_whole(job, ingested), None)
    if source is None:
        nothing = f"There is no finished, readable table in {job.watch} yet."
        raise InputError("\n".join([nothing, *texts(ingested.notes)]))
    late = [with_label_column(job, table) for table in ingested.labels]
    labels = combine(late, job.labels if isinstance(job.labels, str) else None) if late else None
    tables = Tables(source, target, labels, ingested.pool, ingested.transfer, contract=contract)
    tables = replace(tables, events=ingested.events)
    notes = [*ingested.notes, *(n for table in tables.by_role.values() for n in table.notes)]
    if labels is not None:
        schema, extra = None, [job.label_time] if job.label_time else []
        if job.id is None:
            with suppress(InputError):  # the rows are faulty, as their check or encoding will say
                schema = infer_schema(source.frame, _roles(job, contract, source))
        sides, found = join_labels(tables.sides, labels, job.roles, schema, extra, job.label_time)
        tables, notes = tables.with_sides(sides, joined_by=schema), notes + found
    roles = _roles(job, contract, tables.source)
    return replace(tables, roles=roles, notes=tuple(dict.fromkeys(notes)))


@dataclass
class Screening:
    """Verdicts on watched files, by their digests, so that a bad file stops one run and not the job.

    ``earlier`` has the last run's. A verdict holds the ``rules`` that it was reached under and, for
    a refusal, the ``problem``. A file is checked again when the rules change, but the same bytes
    stop a run only once. Without ``stops`` they never do, and are only noted.
    """

    earlier: dict[str, dict[str, Any]] = field(default_factory=dict)
    stops: bool = True
    _reached: dict[str, dict[str, Any]] = field(default_factory=dict)
    _refusals: list[FewshiftError] = field(default_factory=list)
    _reported: bool = False

    def screen(self, job: Job, ingested: Ingested, contract: Contract | None) -> Ingested:
        """Leave out the files that are unreadable, lack a role's column or break the contract."""
        errors = dict(ingested.unreadable)
        for tables, needed in (
            (ingested.watch, Roles(id=job.id, group=job.group, time=job.time)),
            (ingested.labels, Roles(label=job.label, id=job.id)),
        ):
            for table in (table for table in tables if table.origin in ingested.digests):
                try:
                    if time := needed.resolve(table.frame, table.origin).time:
                        parse_times(table.frame[time], table.locate)
                except InputError as error:
                    errors[table.origin] = error
        ingested = self.refuse(ingested, errors)
        return ingested if contract is None else self._by_contract(job, ingested, contract)

    def refuse(
        self, ingested: Ingested, errors: Mapping[str, FewshiftError], rules: str | None = None
    ) -> Ingested:
        """Leave out some files, each for its error."""
        notes = list(ingested.notes)
        for file, error in errors.items():
            digest = ingested.digests[file]
            self._reached[digest] = {"file": file, "rules": rules, "problem": str(error)}
            if self.stops and not self.earlier.get(digest, {}).get("problem"):
                self._refusals.append(error)
            else:
                text = f"{file} is skipped until it changes. {str(error).splitlines()[0]}"
                notes.append(Finding("skipped_file", text, file=file))
        watch = [table for table in ingested.watch if table.origin not in errors]
        labels = [table for table in ingested.labels if table.origin not in errors]
        return replace(ingested, watch=watch, labels=labels, unreadable={}, notes=tuple(notes))

    def verdicts(self) -> dict[str, dict[str, Any]]:
        """Return what the next run should know. A refusal counts once ``report`` has told of it."""
        return self.earlier | self._reached if self._reported else {}

    def report(self) -> None:
        """Raise for the files that are refused for the first time."""
        self._reported = True
        if self._refusals:
            gravest = max(self._refusals, key=lambda error: error.exit_status)
            after = "Later runs skip a refused file until it changes."
            raise type(gravest)("\n".join([*map(str, self._refusals), after]))

    def _by_contract(self, job: Job, ingested: Ingested, contract: Contract) -> Ingested:
        """Check the files that these rules have not seen. Other tables are checked when assembled."""
        rules = hashlib.sha256(contract.content + job.settings_digest().encode()).hexdigest()
        roles: dict[Role, Sequence[Table]] = {"target": ingested.watch, "labels": ingested.labels}
        problems = {}
        for role, tables in roles.items():
            new = []
            for table in (table for table in tables if table.origin in ingested.digests):
                digest = ingested.digests[table.origin]
                self._reached[digest] = {"file": table.origin, "rules": rules, "problem": None}
                if (earlier := self.earlier.get(digest, {})).get("rules") != rules:
                    new.append(table)
                elif earlier["problem"]:
                    problems[table.origin] = earlier["problem"]
            problems |= {found.origin: str(found) for found in failing_tables(contract, new, role)}
        errors = {file: ContractError(problem) for file, problem in problems.items()}
        return self.refuse(ingested, errors, rules)


def admit(job: Job, path: Path, ingested: Ingested, screening: Screening | None = None) -> Tables:
    """Assemble a run's tables from the files that pass. A job without a contract gets one drafted."""
    screening, contract = screening or Screening(), existing_contract(job, path)
    if contract is None:
        ingested = screening.screen(job, ingested, None)
    while contract is None:
        screening.report()
        tables = assemble(job, ingested)
        try:
            contract = _draft(job, path, tables)
        except CellError as error:
            if error.file is None or error.file not in ingested.digests:
                raise
            ingested = screening.refuse(ingested, {error.file: error})
    ingested = screening.screen(job, ingested, contract)
    screening.report()
    return assemble(job, ingested, contract)


def existing_contract(job: Job, path: Path) -> Contract | None:
    """Load the job's contract if it has one, which must be about the same label."""
    if not path.exists():
        return None
    contract = load_contract(path)
    if (label := contract.roles.label) is not None and name_key(label) != name_key(job.label):
        raise InputError(
            f"The label column is given as {job.label!r}, but the contract {path} has "
            f"{label!r}. Correct the label, or give this job another name."
        )
    return contract


def check_tables(job: Job, tables: Tables) -> dict[str, Validation]:
    """Check each of a run's tables in its role. Faulty late labels are reported alone."""
    assert tables.contract is not None
    check, late = partial(check_table, tables.contract), {}
    if tables.labels is not None:
        late["labels"] = check(tables.labels, role="labels")
        if not late["labels"].passed:  # the tables that they were joined to would share the blame
            return late
    reserved = _roles(job, None, tables.source).reserved
    results = {"source": check(tables.source, role="source", reserved=reserved)}
    if tables.target is not None:
        results["target"] = check(tables.target, role="target")
    return results | late


def validated(job: Job, tables: Tables, results: dict[str, Validation]) -> Tables:
    """Return the tables with the warnings of their checks, or raise if one broke the contract."""
    if broken := [str(result) for result in results.values() if not result.passed]:
        raise ContractError("\n".join(broken))
    notes = [note for result in results.values() for note in result.notes]
    notes += [
        Finding("no_such_column", f"There is no column {name!r} to {verb}.", columns=(name,))
        for verb, names in (("ignore", job.ignore), ("trust", job.trust))
        for name in names
        if match_column(tables.source.frame, name) is None
    ]
    return replace(tables, notes=(*tables.notes, *notes))


def _roles(job: Job, contract: Contract | None, source: Table) -> Roles:
    """Return the roles to train with. The labels' dates are no feature."""
    dates = match_column(source.frame, job.label_time)
    roles = job.roles if dates is None else replace(job.roles, ignore=(*job.ignore, dates))
    return roles if contract is None else contract.roles_for(source.frame, roles)


def _draft(job: Job, path: Path, tables: Tables) -> Contract:
    """Draft the contract from the source. Data that cannot be trained on must not leave one."""
    source = tables.source
    if not len(source.frame):
        raise ContractError(f"{source.origin} has no rows.")
    roles = tables.roles.resolve(source.frame, source.origin)
    schema, labels = tables.source_schema(), encode_labels(source.frame[roles.label])
    if job.default_label is None and len(labels.classes) == 1 and (labels.codes[0] < 0).any():
        raise InputError(
            f"The labels of {source.origin} have only one class, {quoted(labels.classes[0])}. If a "
            "row that never gets a label is of the other, name that class as `default_label`, and "
            "give `time` and `label_delay`, the age by which a label would have come."
        )
    classes = checked_classes(source.frame, roles)
    if job.positive is not None:
        positive_code(job.positive, classes)
    contract = draft_contract(path, job.name, source, schema, roles, classes, job.read)
    _log.info("Drafted the contract %s from the source. Edit it and commit it.", near(path))
    return contract


def _whole(job: Job, ingested: Ingested) -> Table | None:
    """Return all rows as one table. New rows need not have the label's column."""
    parts = [table for table in (ingested.source, ingested.target, *ingested.watch) if table]
    return combine(parts, optional=job.label) if parts else None


def _sides(job: Job, ingested: Ingested) -> tuple[Table | None, Table | None]:
    """Return the source and the target, which is the newest files or rows where the job says so.

    Without another source, the oldest part is always source.
    """
    source, stream = ingested.source, list(ingested.watch)
    if job.watch is None and job.target_window is not None:
        source, stream = None, [table for table in (source, ingested.target) if table]
    if not stream:
        return source, ingested.target
    # Where labels come in a table of their own, new files do not have them.
    joined = partial(combine, optional=job.label if job.labels else None)
    fewest_older = 0 if source is not None else 1
    one_table = not isinstance(job.watch, str) or file_stamp(job.watch) is not None
    if one_table or job.target_rows or job.target_window:
        whole = joined(stream)
        rows = len(whole.frame)
        order = np.argsort(_times(whole, job.time), kind="stable") if job.time else np.arange(rows)
        cut = max(rows - _target_size(job, whole, order), 0)
        if cut < fewest_older or cut == rows:
            cut = rows
        older = [whole.take(np.sort(order[:cut]))] if cut or source is None else []
        newer = [whole.take(np.sort(order[cut:]))] if cut < rows else []
    else:
        if time := job.time:
            # By the median, so that one mistyped date cannot keep a file the newest for ever.
            stream = sorted(stream, key=lambda table: np.median(_times(table, time)))
        cut = max(len(stream) - job.target_files, fewest_older)
        older, newer = stream[:cut], stream[cut:]
    return joined(older if source is None else [source, *older]), joined(newer) if newer else None


def _target_size(job: Job, whole: Table, order: NDArray) -> int:
    """Count the newest rows that are the target. With both keys, the rows bound the window."""
    weights = stands_for(whole)[order[::-1]]
    wanted = job.target_rows or round(weights.sum() * (1 if job.target_window else _NEWEST_SHARE))
    count = int(np.searchsorted(np.cumsum(weights), wanted + 0.5))
    if job.target_window is None:
        return count
    times = row_times(job, whole)
    return min(count, int(np.sum(times > today_of(times) - job.target_window)))


def _times(table: Table, name: str) -> NDArray:
    """Parse the rows' times. A row without one counts as the oldest."""
    times = parse_times(table.frame[find_column(table.frame, name, table.origin)], table.locate)
    return np.nan_to_num(times, nan=-np.inf)


def _narrowed(table: Table, names: tuple[str | None, ...]) -> Table:
    found = dict.fromkeys(match_column(table.frame, name) for name in names)
    return replace(table, frame=table.frame[[name for name in found if name is not None]])
