"""From what was read to one table for each role: screened, split, and with late labels joined."""

from dataclasses import replace
from pathlib import Path

from fewshift.columns import Roles
from fewshift.contracts import load_contract
from fewshift.errors import InputError
from fewshift.intake._fair_labels import with_fair_labels
from fewshift.intake._late_labels import join_labels, named_labels
from fewshift.intake._screening import Screening
from fewshift.intake._tables import Delivery, Tables
from fewshift.intake._validation import ensure_contract, require_same_label, roles_in
from fewshift.intake._watching import split_stream
from fewshift.jobs.job import Job
from fewshift.readers import Table, combine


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
