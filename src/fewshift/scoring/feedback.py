"""What production's answers mean for retraining: which labels are fair, and which rows changed."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.jobs.job import Job
from fewshift.jobs.reviews import AUDIT, FLAGGED, LEARNED, flags, reviewed
from fewshift.jobs.rows import Tables
from fewshift.model.model import Model
from fewshift.pyfunc import PROBABILITY, SCORED_AT
from fewshift.tables.names import answer_columns, match_column
from fewshift.tables.row_ids import id_keys


def with_feedback(
    job: Job,
    tables: Tables,
    champion: Model | None,
    stored: pd.DataFrame | None,
    logs: Sequence[pd.DataFrame] = (),
) -> Tables:
    """Read a run's tables in the light of the answers that their rows were given.

    Those are the ``stored`` ones, indexed by `answer_keys`, and the lines of `serve --log`.
    """
    given = [_logged(job, champion, frame) for frame in logs] + ([] if stored is None else [stored])
    if not given:
        return tables
    known = pd.concat(given).filter(
        regex=f"(?i)^({PROBABILITY}.*|{AUDIT}|{SCORED_AT}|fewshift_.*)$"
    )
    known = known[~known.index.duplicated() & (known.index != 0)]
    keys = np.concatenate([answer_keys(job, champion, side.frame) for side in tables.sides])
    answers = known.reindex(keys).reset_index(drop=True)
    return reviewed(job, tables, answers)


def answer_keys(job: Job, champion: Model | None, frame: pd.DataFrame) -> NDArray:
    """Key rows by their id, or else by the values that the champion reads. 0 is no key."""
    if (name := match_column(frame, job.id)) is not None:
        return id_keys(frame[name])
    if job.id is None and champion is not None:
        try:
            return champion.schema.fingerprints(frame, champion.needed)
        except InputError:  # as its health check will say
            pass
    return np.zeros(len(frame), np.uint64)


def with_marks(job: Job, champion: Model | None, answers: pd.DataFrame) -> pd.DataFrame:
    """Mark the answers that flag their row, and put their times in UTC."""
    positive: object = job.positive
    if champion is not None and champion.positive is not None:
        positive = champion.classes[champion.positive]
    times = pd.to_datetime(answers[SCORED_AT], utc=True, format="ISO8601").dt.tz_localize(None)
    marks = {FLAGGED: flags(answers["prediction"], positive), LEARNED: False, SCORED_AT: times}
    return answers.assign(**marks)


def _logged(job: Job, champion: Model | None, lines: pd.DataFrame) -> pd.DataFrame:
    answers = lines[answer_columns(lines.columns)].set_axis(answer_keys(job, champion, lines))
    return with_marks(job, champion, answers[answers["prediction"].notna()])
