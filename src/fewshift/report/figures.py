"""A version's figures: its score, its decision's results and its segments, all on the same rows.

They are worked out once. The terminal, the JSON, MLflow, the report and the card only show them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fewshift.errors import InputError
from fewshift.evaluation.metrics import Metric
from fewshift.evaluation.scores import Judged
from fewshift.evaluation.segments import MOST_IN_A_JOB, Split, segment_scores, split_rows
from fewshift.findings import quoted
from fewshift.registry.figures import (
    MOST_ANSWERED_ROWS,  # noqa: F401  # TEMP
    log_segments,  # noqa: F401  # TEMP
)
from fewshift.registry.inputs import RunInputs
from fewshift.report.verdict import evidence_sentence, score_sentence
from fewshift.tables.labels import match_labels
from fewshift.tables.names import find_column

# A column with this many categories names rows or customers, and pooling cannot make it segments.
_TOO_MANY_CATEGORIES = 1000


def check_segments(inputs: RunInputs, columns: Sequence[str]) -> list[str]:  # TEMP: gate takes it
    """Refuse columns that cannot give segments, and return notes on those that are pooled."""
    notes: dict[str, str] = {}
    for side, table in zip(inputs.survey.sides, inputs.tables.sides, strict=True):
        for name in columns:
            try:
                split = _split(side.frame, name, table.origin)
            except InputError as error:
                raise InputError(f"The key segments names {quoted(name)}. {error}") from None
            if split.categories >= _TOO_MANY_CATEGORIES:
                raise InputError(
                    f"The key segments names {quoted(name)}, which has {split.categories:,} "
                    "values: too many to score each. Name a column with fewer, such as a region "
                    "in place of a customer."
                )
            if split.categories > MOST_IN_A_JOB and split.remark:
                notes[name] = split.remark
    return list(notes.values())


def champion_segments(
    inputs: RunInputs, columns: Sequence[str]
) -> list[dict[str, Any]]:  # TEMP: gate takes it
    """Score the champion's segments on the recent labelled rows that it has not learned from."""
    survey, champion = inputs.survey, inputs.champion
    if champion is None or not columns:
        return []
    try:
        masks = enumerate(survey.evidence_rows(champion))
        if not (rows := {side: np.flatnonzero(mask) for side, mask in masks if mask.any()}):
            return []
        evidence = survey.examine(champion, rows)
    except InputError:  # which its health check has said
        return []
    frames = [survey.sides[side].frame.iloc[at] for side, at in rows.items()]
    cells = {name: pd.concat(f[find_column(f, name)] for f in frames) for name in columns}
    parts = {name: split_rows(cells[name], most=MOST_IN_A_JOB).segments for name in columns}
    positive = int(match_labels([champion.claims.positive], survey.classes)[0])
    metric = Metric(champion.claims.metric, positive if positive >= 0 else None)
    labels = Judged(evidence.truth, evidence.row_weights, evidence.row_units, metric.positive)
    return segment_scores(parts, labels, evidence.champion, metric)


def _split(frame: pd.DataFrame, name: str, origin: str = "the table") -> Split:
    return split_rows(frame[find_column(frame, name, origin)], most=MOST_IN_A_JOB)


def held_out_of(*_):  # TEMP: delete the call, the register stage does it
    pass


def figures_of(*_):  # TEMP: delete the call, the register stage does it
    pass


def log_score(run, figures):  # TEMP: only run.log(tags={"headline": ...}) is left to do
    run.log(tags={"headline": f"{score_sentence(figures)} {evidence_sentence(figures)}"})
