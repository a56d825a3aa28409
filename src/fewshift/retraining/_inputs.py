"""A run's data beside the versions that already exist."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
from numpy.typing import NDArray

from fewshift import gate
from fewshift.columns import Roles, find_column, match_column, match_labels
from fewshift.gate import Contender, Survey
from fewshift.intake import Tables, source_schema, training_roles
from fewshift.jobs.job import Job
from fewshift.jobs.row_ranges import mask_of
from fewshift.readers import Table, combine
from fewshift.registry import ModelState
from fewshift.retraining._digests import INPUTS, SETTINGS, digests
from fewshift.retraining._past import Past
from fewshift.shift import ShiftDiagnosis, with_labels
from fewshift.training import Dataset, build_dataset
from fewshift.wording import counted


@dataclass(frozen=True)
class RunInputs:
    """What a run learns from and is judged against.

    ``previous`` is the newest version that the gate ruled on, and ``digests`` are a version's tags.
    ``notes`` are all that is to be said of the inputs; ``said`` are the last run's notes.
    """

    tables: Tables
    dataset: Dataset
    survey: Survey
    state: ModelState
    champion: Contender | None
    previous: Contender | None
    digests: dict[str, str]
    notes: tuple[str, ...] = ()
    said: frozenset[str] = frozenset()

    @property
    def same_inputs(self) -> bool:
        return self._same(INPUTS) and self._same(SETTINGS)

    @property
    def same_settings(self) -> bool:
        return self._same(SETTINGS)

    def shown(self, diagnosis: ShiftDiagnosis | None) -> ShiftDiagnosis | None:
        """Count the target's labels into a diagnosis. People see this one, and training must not."""
        if diagnosis is None or self.dataset.target is None:
            return None
        rows, weights = self.dataset.target.representative, self.dataset.weights
        codes = self.dataset.target.codes[rows]
        return with_labels(diagnosis, codes, None if weights is None else weights[rows])

    def _same(self, key: str) -> bool:
        last = self.state.last_judged
        return last is not None and self.state.versions[last].tags.get(key) == self.digests[key]


def run_inputs(job: Job, contract: Path, tables: Tables, past: Past, now: float) -> RunInputs:
    """Encode the tables, and find the rows on which the gate will compare the models."""
    roles = training_roles(job, contract, tables.source)
    encoded = encode_tables(tables, roles, job.trust)
    survey = survey_tables(job, tables, encoded, roles, past.previous, now)
    if job.recent_rows is not None and past.previous is None:
        recent: NDArray | None = mask_of(job.recent_rows, len(encoded.source))
    else:
        recent = survey.rows_to_cross_fit(past.champion)
    dataset = replace(encoded, recent=recent)
    forgotten = [] if tables.held_back else _forgotten_labels(survey, past.previous)
    return RunInputs(
        tables,
        dataset,
        survey,
        past.state,
        past.champion,
        past.previous,
        digests(job, tables, dataset, survey, contract),
        (*tables.notes, *forgotten, *dataset.notes),
        past.notes,
    )


def survey_tables(
    job: Job, tables: Tables, dataset: Dataset, roles: Roles, previous: Contender | None, now: float
) -> Survey:
    """Look at encoded tables as the job's gate does."""
    return gate.survey(
        [table.frame for table in tables.sides],
        dataset,
        roles,
        previous,
        streamed=job.watch is not None,
        window_days=job.promotion.evidence_window,
        now=now,
        labels_are_fair=job.label_time is not None or job.label_delay == 0,
        segments=job.segments,
    )


def encode_tables(tables: Tables, roles: Roles, trust: Sequence[str] = ()) -> Dataset:
    """Encode tables whose late labels are joined."""
    pool, transfer_labels = _pool(tables, roles)
    return build_dataset(
        tables.source.frame,
        None if tables.target is None else tables.target.frame,
        roles,
        pool=pool,
        transfer_labels=transfer_labels,
        trust=trust,
        schema=source_schema(tables.source, roles),
    )


def positive_class(job: Job, inputs: RunInputs) -> object:
    """Return the job's positive class, or else the champion's.

    The rarer class can change from run to run, and the question must not.
    """
    if job.positive is not None or inputs.champion is None:
        return job.positive
    stored, classes = inputs.champion.claims.positive, inputs.dataset.classes
    return stored if len(classes) == 2 and match_labels([stored], classes)[0] >= 0 else None


def _forgotten_labels(survey: Survey, previous: Contender | None) -> list[str]:
    count = 0 if previous is None else survey.unlabelled_again(previous)
    note = (
        f"The last version had labels for {counted(count, 'target row')} that this run lacks. Keep "
        "every file of labels in one folder, and give that as --labels."
    )
    return [note] if count else []


def _pool(tables: Tables, roles: Roles) -> tuple[pd.DataFrame | None, pd.Series | None]:
    """Stack the pool, without labels, on the transfer table, whose labels name other classes."""
    parts: list[Table] = []
    if (pool := tables.pool) is not None:
        label = match_column(pool.frame, roles.label)
        parts.append(pool if label is None else replace(pool, frame=pool.frame.drop(columns=label)))
    if tables.transfer is None:
        return (parts[0].frame if parts else None), None
    find_column(tables.transfer.frame, str(roles.label), tables.transfer.origin)
    frame = combine([*parts, tables.transfer]).frame
    return frame, frame[match_column(frame, roles.label)]
