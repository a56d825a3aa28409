"""Performance as served: the answers that were really given, joined to the labels that came later."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.findings import Finding, counted, texts
from fewshift.gate.policy import FEWEST_ROWS
from fewshift.jobs.ingest import Ingested
from fewshift.jobs.job import Job
from fewshift.jobs.job_file import scoring_input
from fewshift.jobs.late_labels import dates_in
from fewshift.jobs.reviews import FLAGGED, LEARNED, UNEVEN, weigh_reviews
from fewshift.jobs.rows import assemble
from fewshift.model.model import Model
from fewshift.pyfunc import SCORED_AT, VERSION
from fewshift.registry.versions import Package
from fewshift.scoring.feedback import Feedback, row_names, with_marks
from fewshift.scoring.outputs import open_output
from fewshift.scoring.rows import KeyedRows
from fewshift.scoring.run import job_scorer, read_keyed
from fewshift.scoring.served_figures import served_figures
from fewshift.scoring.shape import key_column
from fewshift.tables.names import SUGGESTED, match_column
from fewshift.tables.row_ids import fingerprint_values, id_fingerprints, id_keys, plain_ids
from fewshift.tables.table import Table

_LEARNED_BY, _NAME, _ABSENT = "fewshift_learned_by_", "fewshift_name", "fewshift_absent"


def measure_output(
    job: Job,
    champion: int,
    load: Callable[[int], Package | None],
    unlearned: Mapping[str, int],
    input_rows: Iterable[KeyedRows] | None = None,
) -> tuple[dict[str, Any], Feedback] | None:
    """Return the JSON's ``served`` and what retraining must know, or None if there is no answer yet.

    The champion's classes and costs hold for every version. ``load`` gives a version, unless it was
    pruned. ``unlearned`` counts the answers of the versions that had learned none of their rows, when
    that was last looked at. ``input_rows`` is all of the scoring input, if the caller has just read it.
    """
    package = load(champion)
    if package is None or (stored := _stored_answers(job, package.model)) is None:
        return None
    counts = stored[VERSION].value_counts().to_dict()
    changed = [v for v, count in counts.items() if unlearned.get(str(v)) != count]
    unchecked = {v: found for v in changed if (found := load(v))}
    rows, complete = _rows_of(job, package, stored, {} if job.id else unchecked, input_rows)
    stored[LEARNED] = learned = _learned(job, stored, rows, unchecked)
    times = np.where(rows[_ABSENT].notna(), np.nan, dates_in(_table(rows), job.time))
    stored, uneven = weigh_reviews(job, _table(rows), stored, times)
    # Before `label_delay`, the job itself says that the other rows' labels may still come.
    if (
        job.label_delay
        and np.sum(stored[UNEVEN].to_numpy() & stored[FLAGGED] & complete) < FEWEST_ROWS
    ):
        uneven = None
    # Of a version that was pruned since, only what was known of its earlier answers is left.
    pruned = [v for v in counts if v not in unchecked and str(v) not in unlearned]
    kept = ~(learned | stored[VERSION].isin(pruned).to_numpy())
    figures = served_figures(job, package.model, champion, stored[kept], rows[kept], complete[kept])
    about_labels: list[Finding] = [*filter(None, [uneven]), *figures["findings"]]
    findings = [*about_labels, *_left_out(int(learned.sum()), len(pruned))]
    with_left_out = set(stored[VERSION][~kept])
    figures |= {
        "measured_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "notes": texts(findings, "note"),
        "findings": [finding.to_dict() for finding in findings],
        # These need not be loaded again until they have given more answers.
        "unlearned": {str(v): count for v, count in counts.items() if v not in with_left_out},
    }
    names = stored[job.id] if job.id else rows.reindex(columns=[_NAME])[_NAME]
    told = tuple(found for found in about_labels if found is uneven or found.severity == "alert")
    return figures, Feedback(stored.set_axis(names), told)


def _stored_answers(job: Job, model: Model) -> pd.DataFrame | None:
    """Read the job's output without its reasons."""
    frames = [frame.filter(regex="^(?!reason_[0-9])") for frame in open_output(job).read()]
    if not frames:
        return None
    stored, key = pd.concat(frames, ignore_index=True), key_column(job)
    stored[key] = plain_ids(stored[key])
    return with_marks(job, model, stored)


def _rows_of(
    job: Job,
    champion: Package,
    stored: pd.DataFrame,
    versions: Mapping[int, Package],
    input_rows: Iterable[KeyedRows] | None,
) -> tuple[pd.DataFrame, NDArray]:
    """Return each answer's row with its fair label, and whether it is old enough to have one.

    Only the roles' columns are kept, so that a table of any width fits in memory.
    """
    key, scorer, found = key_column(job), job_scorer(job, champion), []
    for location in dict.fromkeys([job.source, job.target, job.watch, scoring_input(job)]):
        if input_rows is not None and location == scoring_input(job):
            found += [_role_columns(job, rows, versions, champion) for rows in input_rows]
        elif location is not None:
            read = read_keyed(job, scorer, location)
            found += [_role_columns(job, rows, versions, champion) for rows in read]
    rows = pd.concat(found or [stored[[key]][:0]], ignore_index=True)
    # A row that has left the input is dated by its answer, which must not move "today".
    absent = stored[[key]].assign(**{_ABSENT: True})
    if job.time in rows and rows[job.time].dtype.kind == "M":
        newest = rows[job.time].max()
        absent[job.time] = stored[SCORED_AT].mask(stored[SCORED_AT] > newest, newest)
    rows = pd.concat([absent, rows], ignore_index=True)
    rows = rows.reindex(columns=list(dict.fromkeys([*rows, job.label, *filter(None, [job.time])])))
    # Of a row's copies, the one with the latest label counts.
    dates = np.nan_to_num(dates_in(_table(rows), job.label_time), nan=-np.inf)
    rows = rows.iloc[np.lexsort((dates, rows[job.label].notna()))]
    rows = rows.set_axis(id_keys(rows[key]))
    rows = rows[~rows.index.duplicated(keep="last")]

    labels = read_keyed(job, scorer, job.labels) if job.labels else ()
    late = [_role_columns(job, some, {}) for some in labels]
    ingested = Ingested.of(_table(rows), _table(pd.concat(late)) if late else None)
    tables = assemble(job.model_copy(update={"id": key}), ingested, split=False)
    at = rows.index.get_indexer(id_keys(stored[key]))
    return tables.source.frame.iloc[at], np.asarray(tables.complete)[at]


def _role_columns(
    job: Job, rows: KeyedRows, versions: Mapping[int, Package], champion: Package | None = None
) -> pd.DataFrame:
    """Return the rows' keys, times, labels and weights, and which versions learned their values."""
    frame, columns = rows.table.frame, {key_column(job): rows.ids}
    for name in filter(None, (job.time, job.label, job.label_time, job.weight, SUGGESTED)):
        if (own := match_column(frame, name)) is not None:
            columns[name] = frame[own]
    if job.id is None and champion is not None:
        columns[_NAME] = row_names(job, champion.model, frame)
    for version, package in versions.items():
        with suppress(InputError):  # it cannot have answered these rows
            values = package.model.schema.fingerprints(frame, package.model.needed)
            columns[f"{_LEARNED_BY}{version}"] = np.isin(values, package.version.memory.values)
    return pd.DataFrame(columns)


def _learned(
    job: Job, stored: pd.DataFrame, rows: pd.DataFrame, versions: Mapping[int, Package]
) -> NDArray:
    """Mask the answers that a version gave to rows from which it had learned."""
    learned = np.zeros(len(stored), bool)
    for version, package in versions.items():
        own = (stored[VERSION] == version).to_numpy()
        if job.id:
            ids = stored[job.id][own]
            prints = id_fingerprints(ids), fingerprint_values(ids)
            learned[own] = package.version.memory.has_ids(*prints)
        elif (column := f"{_LEARNED_BY}{version}") in rows:
            learned[own] = rows[column].eq(1).to_numpy()[own]
    return learned


def _left_out(learned: int, pruned: int) -> Iterator[Finding]:
    if learned:
        answers = counted(learned, "answer")
        text = f"Left out: {answers} to rows whose labels the version had learned from."
        yield Finding("learned_rows", text, rows=learned)
    if pruned:
        text = f"Left out: the answers of {counted(pruned, 'pruned version')}."
        yield Finding("pruned_versions", text)


def _table(frame: pd.DataFrame) -> Table:
    return Table(frame.reset_index(drop=True), "", "the job's rows")
