"""Rows that are no longer what they were when they were scored.

A query that counts a customer's calls up to today puts the outcome into a feature. Every score in
training then flatters the model, which in production meets the values from before the outcome.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.evaluation.comparison import lead_within, quantile_bins
from fewshift.findings import Finding, counted, listed, quoted
from fewshift.jobs.job import Job
from fewshift.jobs.label_bias import quick_scores
from fewshift.jobs.late_labels import dates_in
from fewshift.jobs.reviews import LEARNED, stored_probabilities
from fewshift.jobs.rows import Tables
from fewshift.model.model import Model
from fewshift.model.steps import dense
from fewshift.pyfunc import SCORED_AT
from fewshift.tables.dates import parse_times
from fewshift.tables.labels import match_labels
from fewshift.tables.names import find_column, match_column

# Every changed column is tested on every night, so luck must stay under one in ten thousand.
_SURE_Z = 4.0
# A change goes with the label if one class's rows change this much more or less often than others,
_LEAST_GAP = 0.05
# or if today's values rank the labels by this ROC AUC above a half, among rows that got one answer.
_LEAST_SKILL = 0.15
# Old rows have had longer to change, so rows are compared within so many stretches of time, and of
# the probability that they were given.
_STRATA = 5
# Enough to find such a gap or skill, and too few to split in two.
_MOST_ROWS, _FEWEST_ROWS = 20_000, 40
# A row is another one if more than half of its columns differ, and at least this many.
_FEWEST_TO_DIFFER = 2


def with_changes(
    job: Job, tables: Tables, model: Model, answers: pd.DataFrame, changed: pd.DataFrame
) -> Tables:
    """Name the features that differ from when their rows were scored, and find those that leak.

    ``answers`` and ``changed`` have a row for each of both sides. The second has a column for each
    that the ``model`` knows, with a gap where the cell was not recorded.
    """
    unused = {match_column(changed, name) for name in tables.roles.ignore}
    changed = changed[[name for name in changed if name not in unused]]
    differs, recorded = changed.fillna(value=False).astype(bool), changed.notna()
    counts, by_column = differs.sum(axis=1).to_numpy(), differs.sum().sort_values(ascending=False)
    if not (
        names := [name for name, rows in by_column.items() if rows and name in model.schema.names]
    ):
        return tables
    replaced = (2 * counts > recorded.sum(axis=1).to_numpy()) & (counts >= _FEWEST_TO_DIFFER)
    altered = differs[names].any(axis=1).to_numpy()

    rows = tables.columns(job.label, job.time, *names)
    codes = match_labels(rows.frame[find_column(rows.frame, job.label, rows.origin)], model.classes)
    times = dates_in(rows, job.time) if job.time else parse_times(answers[SCORED_AT])
    # A row that was scored with its label at hand had its later values even then.
    tested = (codes >= 0) & (answers[LEARNED].to_numpy(float) != 1)
    said = stored_probabilities(answers, model.classes)
    classes = [1] if len(model.classes) == 2 else range(len(model.classes))

    def leaks(name: str) -> bool:
        moved = differs[name].to_numpy()
        known, alike = _some(tested & recorded[name].to_numpy()), _some(tested & moved & ~replaced)
        if any(_changes_with(codes[known] == code, moved[known], times[known]) for code in classes):
            return True
        column = model.schema.columns[model.schema.names.index(name)]
        cells = rows.frame[find_column(rows.frame, name, rows.origin)].iloc[alike]
        # Other rows' values tell more too, and some of those agree with the old ones by chance.
        return len(alike) >= max(_FEWEST_ROWS, len(_some(tested & moved & replaced))) and any(
            _tells_more(
                codes[alike] == code,
                dense(column.encode(cells).values),
                said[alike, code],
                times[alike],
            )
            for code in classes
        )

    if leaking := tuple(filter(leaks, names)):
        leak = _leak(leaking, int(differs[list(leaking)].any(axis=1).sum()))
        return replace(tables, leak=leak, notes=(*tables.notes, leak))
    return replace(tables, notes=(*tables.notes, _other_values(job, names, altered, replaced)))


def _some(mask: NDArray) -> NDArray:
    return np.random.default_rng(0).permutation(np.flatnonzero(mask))[:_MOST_ROWS]


def _changes_with(member: NDArray, moved: NDArray, times: NDArray) -> bool:
    """Say whether a class's rows have changed more or less often than the others of their age."""
    lead = lead_within(quantile_bins(times, _STRATA), member, moved)
    return abs(lead.z) >= _SURE_Z and 2 * abs(lead.value) >= _LEAST_GAP


def _tells_more(member: NDArray, values: NDArray, said: NDArray, times: NDArray) -> bool:
    """Say whether today's values tell of a class what the answer, from the old ones, did not.

    That finds a column which changes in every row, but further in those of one class.
    """
    half = len(member) // 2
    scores = quick_scores(values[:half], member[:half], values[half:])
    strata = _STRATA * quantile_bins(times[half:], _STRATA) + quantile_bins(said[half:], _STRATA)
    lead = lead_within(strata, member[half:], scores)
    return lead.z >= _SURE_Z and lead.value >= _LEAST_SKILL


def _leak(names: tuple[str, ...], rows: int) -> Finding:
    text = (
        f"In {counted(rows, 'row')}, {listed(names)} changed after the answer, and the change goes "
        "with the label. A model that learns from such values scores far better in training than in "
        "production, so no version is promoted."
    )
    advice = (
        "Have the query give each value as of its row's time, or list the column under `ignore`."
    )
    return Finding("changed_after_answer", text, "alert", names, rows=rows, advice=advice)


def _other_values(job: Job, names: list[str], changed: NDArray, replaced: NDArray) -> Finding:
    if count := int(replaced.sum()):
        text = (
            f"The {quoted(job.id)} of {counted(count, 'row')} was answered before, when most of its "
            f"values were others: {listed(names)}. If those were other rows, these have no answer."
        )
        advice = "Give the job an `id` that names one row for good, across all files."
        return Finding("reused_ids", text, "alert", tuple(names), rows=count, advice=advice)
    count = int(changed.sum())
    text = (
        f"In {counted(count, 'row')}, {listed(names)} changed since the row was scored. The change "
        "does not go with the label, and each row keeps its first answer."
    )
    return Finding("changed_rows", text, "warning", tuple(names), rows=count)
