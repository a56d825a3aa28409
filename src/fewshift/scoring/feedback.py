"""What production's answers mean for retraining: which labels are fair, and which rows changed."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fewshift.errors import InputError
from fewshift.findings import Finding
from fewshift.jobs.changed_rows import with_changes
from fewshift.jobs.job import Job
from fewshift.jobs.late_labels import dates_in
from fewshift.jobs.reviews import FLAGGED, LEARNED, flags, reviewed, weigh_reviews
from fewshift.jobs.rows import Tables
from fewshift.model.model import Model
from fewshift.pyfunc import SCORED_AT
from fewshift.scoring.outputs import open_output
from fewshift.scoring.record import changed_cells
from fewshift.tables.labels import match_labels
from fewshift.tables.names import (
    AT_HAND,
    AUDIT,
    STANDS_FOR,
    SUGGESTED,
    answer_columns,
    match_column,
)
from fewshift.tables.row_ids import match_ids, plain_ids


@dataclass(frozen=True)
class Feedback:
    """The stored ``answers``, and the ``findings`` about them that retraining tells too.

    The answers are indexed by `row_names`, and have the columns that `weigh_reviews` adds.
    """

    answers: pd.DataFrame | None = None
    findings: tuple[Finding, ...] = ()


def with_feedback(
    job: Job,
    tables: Tables,
    champion: Model | None,
    feedback: Feedback,
    logs: Sequence[pd.DataFrame] = (),
) -> Tables:
    """Read a run's tables in the light of their rows' answers: stored, or in `serve`'s ``logs``."""
    tables = replace(tables, notes=(*tables.notes, *feedback.findings))
    if feedback.answers is None and not logs:
        return tables
    names = pd.concat([row_names(job, champion, side.frame) for side in tables.sides])
    if feedback.answers is not None:
        answers = _answers_to(names, feedback.answers)
        if champion is not None and job.id is not None:
            output = open_output(job)
            parts = [changed_cells(output, job, champion, side.frame) for side in tables.sides]
            changed = pd.concat(parts, ignore_index=True)
            tables = with_changes(job, tables, champion, answers, changed)
        tables = reviewed(job, tables, answers)
    if logs:
        lines = pd.concat(
            log[answer_columns(log.columns)].set_axis(row_names(job, champion, log)) for log in logs
        )
        answers = _answers_to(names, with_marks(job, champion, lines.dropna(subset="prediction")))
        rows = tables.columns(job.label, job.time, STANDS_FOR, SUGGESTED, AT_HAND)
        answers, finding = weigh_reviews(job, rows, answers, dates_in(rows, job.time))
        tables = replace(tables, notes=(*tables.notes, *filter(None, [finding])))
        tables = reviewed(job, tables, answers)
    return tables


def row_names(job: Job, champion: Model | None, frame: pd.DataFrame) -> pd.Series:
    """Return the rows' ids, or in a job without one a number for the values that a model reads."""
    if (name := match_column(frame, job.id)) is not None:
        return plain_ids(frame[name])
    if job.id is None and champion is not None:
        with suppress(InputError):  # as its health check will say
            prints = champion.schema.fingerprints(frame, champion.needed)
            return pd.Series(prints >> np.uint64(5), frame.index, "Int64")  # of 18 digits at most
    return pd.Series(pd.NA, frame.index, "Int64")


def with_marks(job: Job, champion: Model | None, answers: pd.DataFrame) -> pd.DataFrame:
    """Mark the answers that flag their row. Their audit becomes 0, 1 or NaN, and their times UTC."""
    positive: object = job.positive
    if champion is not None and champion.positive is not None:
        positive = champion.classes[champion.positive]
    times = pd.to_datetime(answers[SCORED_AT], utc=True, format="ISO8601").dt.tz_localize(None)
    audit = match_labels(answers.reindex(columns=[AUDIT])[AUDIT], [False, True])
    marks = {FLAGGED: flags(answers["prediction"], positive), LEARNED: False}
    marks |= {AUDIT: np.where(audit < 0, np.nan, audit), SCORED_AT: times.array}
    return answers.assign(**marks)


def _answers_to(names: pd.Series, answers: pd.DataFrame) -> pd.DataFrame:
    """Return the first answer to each row, with gaps where it has none."""
    wanted, known = match_ids(names.reset_index(drop=True), pd.Series(answers.index))
    answers = answers.set_axis(known)[(known != 0) & ~pd.Index(known).duplicated()]
    return answers.reindex(wanted).reset_index(drop=True)
