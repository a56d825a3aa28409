"""Which label keys a new job's data calls for."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fewshift.errors import ContractError, FewshiftError, InputError
from fewshift.findings import quoted
from fewshift.gate.evidence import has_dates, survey
from fewshift.jobs.contract import load_contract
from fewshift.jobs.delivery import Delivered, Delivery, Tables
from fewshift.jobs.drafting import ensure_contract, require_same_label, roles_in, training_roles
from fewshift.jobs.ingest import ingest
from fewshift.jobs.job import Job
from fewshift.jobs.late_labels import (
    has_label_keys,
    join_labels,
    named_labels,
    row_times,
    today_of,
    with_fair_labels,
)
from fewshift.jobs.validation import breaches
from fewshift.tables.dates import parse_times
from fewshift.tables.labels import encode_labels
from fewshift.tables.names import Roles, find_column, match_column
from fewshift.tables.storage import file_stamp
from fewshift.tables.table import Table, combine
from fewshift.tables.weights import sampling_weights
from fewshift.training.dataset import build_dataset

# --- Dividing one growing folder or table into an older source and the newest rows, the target.


# The target's share of a watched table when the job has no target_rows.
_NEWEST_SHARE = 0.2


def split_stream(
    job: Job, source: Table | None, stream: list[Table]
) -> tuple[Table | None, Table | None]:
    """Return the source and the target of a stream, which is in file-name order.

    Without another source, the stream's oldest part is always source.
    """
    if not stream:
        return source, None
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
    weights = sampling_weights(whole.frame)
    weights = np.ones(len(order)) if weights is None else weights[order[::-1]]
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


# --- Checking a watched folder file by file, so that one bad file stops one run and not the job.


@dataclass
class Screening:
    """Verdicts by the digest of a file's bytes: ``earlier`` from the last run, ``now`` from this.

    A verdict holds the ``rules`` it was reached under and, for a refusal, the ``problem``. A file is
    checked again when the rules change, but the same bytes stop a run only once.

    >>> screening = Screening({"7.csv:1f": {"problem": "7.csv is empty."}})
    >>> screening.usable([Delivered("7.csv", InputError("7.csv is empty."), "7.csv:1f")], Roles())
    []
    >>> screening.notes
    ['7.csv is skipped until it changes. 7.csv is empty.']
    """

    earlier: dict[str, dict[str, Any]] = field(default_factory=dict)
    now: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    _digests: dict[str, str] = field(default_factory=dict)
    _refusals: list[FewshiftError] = field(default_factory=list)
    _reported: bool = False

    def usable(self, parts: Sequence[Delivered], needs: Roles) -> list[Table]:
        """Return the tables, but for files that are unreadable or lack a column in ``needs``."""
        tables = []
        for part in parts:
            try:
                if isinstance(table := part.content, InputError):
                    raise table
                if part.digest and (time := needs.resolve(table.frame, table.origin).time):
                    parse_times(table.frame[time], table.locate)
                tables.append(table)
            except InputError as error:
                self._refuse(part.origin, str(part.digest), None, error)
            if part.digest:
                self._digests[part.origin] = part.digest
        return tables

    def keeping(
        self, contract: Path, job: Job, tables: list[Table], role: Literal["target", "labels"]
    ) -> list[Table]:
        """Return the files that keep the contract. Any other table is checked later, as a whole."""
        rules = hashlib.sha256(contract.read_bytes() + job.settings_digest().encode()).hexdigest()
        files = [table for table in tables if table.origin in self._digests]
        known = {file.origin: self.earlier.get(self._digests[file.origin], {}) for file in files}
        problems = {at: was["problem"] for at, was in known.items() if was.get("rules") == rules}
        new = [file for file in files if file.origin not in problems]
        problems |= {
            found.origin: found.text for found in breaches(load_contract(contract), new, role)
        }
        for origin in known:
            if problem := problems.get(origin):
                self._refuse(origin, self._digests[origin], rules, ContractError(problem))
            else:
                self.now[self._digests[origin]] = {"file": origin, "rules": rules, "problem": None}
        return [table for table in tables if not problems.get(table.origin)]

    def without_culprit(self, tables: list[Table], error: InputError) -> list[Table]:
        """Refuse the file in one of whose lines an error lies. Any other error is raised again."""
        files = [table.origin for table in tables if table.origin in self._digests]
        culprit = max((f for f in files if f" of {f}" in str(error)), key=len, default=None)
        if culprit is None:
            raise error
        self._refuse(culprit, self._digests[culprit], None, error)
        return [table for table in tables if table.origin != culprit]

    def verdicts(self) -> dict[str, dict[str, Any]]:
        """Return what the next run should know. A refusal counts once ``report`` has told of it."""
        return self.earlier | self.now if self._reported else {}

    def report(self) -> None:
        """Raise for the files that are refused for the first time."""
        self._reported = True
        if self._refusals:
            gravest = max(self._refusals, key=lambda error: error.exit_status)
            after = "Later runs skip a refused file until it changes."
            raise type(gravest)("\n".join([*map(str, self._refusals), after]))

    def _refuse(self, file: str, digest: str, rules: str | None, error: FewshiftError) -> None:
        self.now[digest] = {"file": file, "rules": rules, "problem": str(error)}
        if self.earlier.get(digest, {}).get("problem"):
            cause = str(error).partition("\n")[0]
            self.notes.append(f"{file} is skipped until it changes. {cause}")
        else:
            self._refusals.append(error)


# --- From what was read to one table for each role: screened, split, and with late labels joined.


def admit(
    job: Job, contract: Path, delivery: Delivery, screening: Screening | None = None
) -> Tables:
    """Assemble a run's tables, without the watched files that break the contract.

    A job that has no contract gets one, drafted from its source.
    """
    screening = screening or Screening()
    require_same_label(job, contract)
    needs = Roles(id=job.id, group=job.group, time=job.time)
    stream = screening.usable(delivery.stream, needs)
    parts = [
        replace(part, content=named_labels(job, part.content))
        if isinstance(part.content, Table)
        else part
        for part in delivery.labels
    ]
    labels = screening.usable(parts, Roles(label=job.label, id=job.id))
    while not contract.exists():
        screening.report()
        try:
            source = _assemble(job, contract, delivery, stream, labels, screening).source
            ensure_contract(job, contract, source)
        except InputError as error:
            stream = screening.without_culprit(stream, error)
    stream = screening.keeping(contract, job, stream, "target")
    labels = screening.keeping(contract, job, labels, "labels")
    screening.report()
    return _assemble(job, contract, delivery, stream, labels, screening)


def _assemble(
    job: Job,
    contract: Path,
    delivery: Delivery,
    stream: list[Table],
    labels: list[Table],
    screening: Screening,
) -> Tables:
    source, target, notes = delivery.source, delivery.target, [*delivery.notes, *screening.notes]
    if job.watch is not None:
        source, target = split_stream(job, source, stream)
    elif job.target_window is not None and source is not None:
        source, target = split_stream(job, None, [source] if target is None else [source, target])
    if source is None:
        nothing = f"There is no finished, readable table in {job.watch} yet."
        raise InputError("\n".join([nothing, *notes]))
    origin = job.labels if isinstance(job.labels, str) else None
    late = combine(labels, origin) if labels else None
    tables = Tables(source, target, late, delivery.pool, delivery.transfer)
    notes += [note for table in tables.by_role.values() for note in table.notes]
    roles = roles_in(job, source)
    if contract.exists():
        roles = load_contract(contract).roles_for(source.frame, roles)
    tables = join_labels(replace(tables, notes=tuple(dict.fromkeys(notes))), roles, job.label_time)
    return with_fair_labels(job, tables)


# --- Which label keys a new job's data calls for.


# The share of the labelled rows that a column of the labels' dates must date.
_NEARLY_ALL = 0.95


def first_look(job: Job, contract: Path) -> tuple[Table, dict[str, tuple[str, str]]]:
    """Read a new job's rows as a run would, draft its contract, and return its source and advice."""
    job = job.model_copy(
        update=dict.fromkeys(("target", "pool", "transfer"))
    )  # which may come later
    tables = admit(job, contract, ingest(job))
    roles = training_roles(job, contract, tables.source)
    source, rows = replace(tables.source, notes=tables.notes), combine(tables.sides)
    for name in () if tables.labels is None else tables.labels.frame.columns:
        if match_column(rows.frame, name) is None:  # it may be the labels' dates, and is no feature
            rows = join_labels(Tables(rows, labels=tables.labels), roles, name).source
            roles = replace(roles, ignore=(*roles.ignore, name))
    return source, label_advice(job, rows, roles)


def label_advice(job: Job, source: Table, roles: Roles) -> dict[str, tuple[str, str]]:
    """Return the keys that a job lacks, each with a value and a sentence that says why."""
    frame = source.frame
    if has_label_keys(job) or not has_dates(frame, job.time):
        return {}
    times = parse_times(frame[match_column(frame, job.time)], source.locate)
    labelled = encode_labels(frame[find_column(frame, job.label, source.origin)]).codes[0] >= 0
    for name in frame.columns:
        if _dates_the_labels(source, name, times, labelled):
            why = f"{quoted(name)} seems to say when each label became known."
            return {"label_time": (name, why)}
    dataset = build_dataset(frame, None, roles)
    found = survey([frame], dataset, roles, None, streamed=False, window_days=1, now=time.time())
    if found.lopsided is None:
        return {}
    return {"label_delay": (f"{found.lopsided.delay}d", found.lopsided.finding)}


def _dates_the_labels(source: Table, name: str, times: NDArray, labelled: NDArray) -> bool:
    filled = source.frame[name].notna().to_numpy()
    if labelled.all() or filled[~labelled].any() or filled[labelled].mean() < _NEARLY_ALL:
        return False
    with suppress(InputError):  # it holds something other than dates
        if has_dates(source.frame, name):
            return bool(np.mean((parse_times(source.frame[name]) >= times)[filled]) >= _NEARLY_ALL)
    return False
