"""Performance as served: the answers that were really given, joined to the labels that came later."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.evaluation.metrics import Metric, Predictions, all_scores, chance_levels
from fewshift.evaluation.scores import estimate
from fewshift.evaluation.segments import split_rows
from fewshift.findings import counted
from fewshift.jobs.job import Job
from fewshift.jobs.late_labels import WEIGHT, label_rows
from fewshift.model.model import Model
from fewshift.registry.package import Package
from fewshift.registry.runs import SERVED, last_record
from fewshift.registry.state import read_model_state
from fewshift.registry.store import Store
from fewshift.registry.versions import load_version
from fewshift.scoring.keys import KeyCounts, id_keys, key_column, plain_ids, row_ids
from fewshift.scoring.outputs import PROBABILITY, SCORED_AT, VERSION, open_output
from fewshift.tables.files import list_files
from fewshift.tables.labels import match_labels
from fewshift.tables.names import match_column
from fewshift.tables.read import Location, stream_tables
from fewshift.tables.row_ids import fingerprint_values
from fewshift.tables.table import Table

# A job without label keys says nothing of delays, so a period is complete with this share labelled.
_NEARLY_ALL = 0.95
# While labels are incomplete, figures wait for this many of each class.
_FEWEST = 5
# The bootstrap's work is bounded, since the interval of many rows is narrow anyway.
_DRAWS, _FEWEST_DRAWS, _RESAMPLED_CELLS = 200, 20, 2_000_000


def measure_served(job: Job, store: Store, champion: Package) -> dict[str, Any] | None:
    """Score the job's output by period and by version, or return None if it has no answer yet."""

    def load(numbers: list[int]) -> dict[int, Package]:
        kept = read_model_state(store, job.name).versions if numbers else {}
        return {n: load_version(store, job.name, n) for n in numbers if n in kept}

    earlier = last_record(store, job.name, SERVED) or {}
    return score_answers(job, champion, load, earlier.get("unlearned", {}))


def score_answers(
    job: Job,
    champion: Package,
    load: Callable[[list[int]], dict[int, Package]],
    earlier: dict[str, int],
) -> dict[str, Any] | None:
    """Score the answers, with the champion's classes and costs for every version.

    ``load`` gives those of some versions that still exist. ``earlier`` counts the answers of the
    versions that had learned none of their rows, when that was last looked at.
    """
    frames = [frame.filter(regex="^(?!reason_[0-9])") for frame in open_output(job).read()]
    if not frames:
        return None
    answers, model = pd.concat(frames, ignore_index=True), champion.contender.model
    key = key_column(job)
    answers[key] = plain_ids(answers[key])
    answers[SCORED_AT] = pd.to_datetime(answers[SCORED_AT], utc=True, format="ISO8601")
    counts = answers[VERSION].value_counts().to_dict()
    suspects = load([v for v, count in counts.items() if earlier.get(str(v)) != count])
    rows, learned = _rows_of(job, champion, answers, suspects)
    # Of a version that was pruned since, only what was known of its earlier answers is left.
    gone = [v for v in counts if v not in suspects and str(v) not in earlier]
    left_out = learned | answers[VERSION].isin(gone).to_numpy()
    notes = []
    if learned.any():
        notes.append(
            f"Left out: {counted(int(learned.sum()), 'answer')} to rows whose labels the version "
            "had learned from."
        )
    if gone:
        notes.append(f"Left out: the answers of {counted(len(gone), 'pruned version')}.")
    tainted = set(answers[VERSION][left_out])
    served = _Served(job, model, answers[~left_out], rows[~left_out])
    return {
        "measured_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "metric": job.metric,
        "positive": None if model.positive is None else model.classes[model.positive],
        "by": job.time or SCORED_AT,
        "overall": served.entry(np.arange(len(served.answers))),
        "periods": [{"period": name, **served.entry(at)} for name, at in served.periods()],
        "versions": [
            {"version": int(version), **served.entry(at)}
            for version, at in served.answers.groupby(VERSION).indices.items()
        ],
        "notes": notes,
        # These need not be loaded again until they have given more answers.
        "unlearned": {str(v): n for v, n in counts.items() if v not in tainted},
    }


def _rows_of(
    job: Job, champion: Package, answers: pd.DataFrame, suspects: dict[int, Package]
) -> tuple[pd.DataFrame, NDArray]:
    """Return what is known of each answer's row, and mask the rows that its version learned from."""
    key = key_column(job)
    places = job.source, job.target, job.watch, job.score.input if job.score else None
    found = [
        frame
        for location in dict.fromkeys(filter(None, places))
        for frame in _role_columns(job, champion, location, {} if job.id else suspects)
    ]
    rows = pd.concat(found or [answers[[key]][:0]], ignore_index=True)
    # A row that has left the input is dated by its answer, which must not move "today".
    absent = answers[[key]].copy()
    if job.time in rows and rows[job.time].dtype.kind == "M":
        answered = answers[SCORED_AT].dt.tz_localize(None)
        absent[job.time] = answered.mask(answered > rows[job.time].max(), rows[job.time].max())
    rows = pd.concat([absent, rows], ignore_index=True)
    rows = rows.reindex(columns=list(dict.fromkeys([*rows, job.label, *filter(None, [job.time])])))
    rows = rows.sort_values(job.label, key=pd.Series.notna, kind="stable")
    rows = rows.set_axis(id_keys(rows[key]))
    rows = rows[~rows.index.duplicated(keep="last")]
    late = list(_role_columns(job, champion, job.labels, {})) if job.labels else []
    labels = pd.concat(late, ignore_index=True) if late else None
    fair = label_rows(
        job.model_copy(update={"id": key}), _table(rows), None if labels is None else _table(labels)
    )
    if labels is not None and WEIGHT in labels:
        selection = labels[WEIGHT].groupby(id_keys(labels[key])).last()
        rows[WEIGHT] = selection.reindex(rows.index)
    weights = rows.reindex(columns=[*filter(None, [job.weight]), WEIGHT])
    known = pd.DataFrame(
        {
            "label": fair.labels.to_numpy(),
            "complete": fair.complete,
            "time": rows[job.time] if job.time else None,
            "weight": weights.apply(pd.to_numeric, errors="coerce").prod(axis=1).clip(0),
        }
    )
    at, learned = rows.index.get_indexer(id_keys(answers[key])), np.zeros(len(answers), bool)
    for version, package in suspects.items():
        its = (answers[VERSION] == version).to_numpy()
        if job.id:
            ids = fingerprint_values(answers[key][its])
            learned[its] = np.isin(ids, package.contender.memory.ids)
        elif version in rows:
            learned[its] = rows[version].eq(1).to_numpy()[at[its]]
    return known.iloc[at], learned


def _role_columns(
    job: Job, champion: Package, location: Location, versions: dict[int, Package]
) -> Iterator[pd.DataFrame]:
    """Yield the rows' keys, times, labels and weights, and whether each version learned them."""
    roles, met = replace(champion.roles, id=job.id, time=job.time), KeyCounts()
    names = [*filter(None, (job.time, job.label, job.label_time, job.weight)), WEIGHT]
    schema = champion.contender.model.schema
    within = location if isinstance(location, str) else None
    for part in list_files(within) if within else [location]:
        try:
            for table in stream_tables(part, job.read, roles, schema, [], within, []):
                spelled = {name: match_column(table.frame, name) for name in names}
                columns: dict[Any, Any] = {key_column(job): row_ids(job, table, met)}
                columns |= {name: table.frame[own] for name, own in spelled.items() if own}
                for version, package in versions.items():
                    model, memory = package.contender.model, package.contender.memory
                    with suppress(InputError):  # it cannot have answered these rows
                        values = model.schema.fingerprints(table.frame, model.needed)
                        columns[version] = np.isin(values, memory.values).astype(float)
                if len(table.frame):
                    yield pd.DataFrame(columns)
        except InputError as error:
            # The two flows report a folder's bad file.
            if type(error) is not InputError or str(part) == str(location):
                raise


def _table(frame: pd.DataFrame) -> Table:
    return Table(frame.reset_index(drop=True).rename(columns=str), "", "the job's rows")


class _Served:
    """Answers, and the labels, times and weights of their rows."""

    def __init__(self, job: Job, model: Model, answers: pd.DataFrame, rows: pd.DataFrame) -> None:
        self.job, self.model, self.answers, self.rows = job, model, answers, rows
        self.truth = match_labels(rows["label"], model.classes)
        said = answers["prediction"]
        if model.class_array.dtype == bool:  # SQLite has only numbers
            said = said.astype(bool)
        columns = [f"{PROBABILITY}{label}".casefold() for label in model.classes]
        chances = answers.rename(columns=str.casefold).reindex(columns=columns).astype(float)
        self.given = Predictions(match_labels(said, model.classes), chances.fillna(0).to_numpy())

    def periods(self) -> list[tuple[str, NDArray]]:
        times = self.rows["time"] if self.job.time else self.answers[SCORED_AT].dt.tz_localize(None)
        return split_rows(times).segments if len(times) else []

    def entry(self, at: NDArray) -> dict[str, Any]:
        """Describe some answers. A figure that their labels cannot give is None."""
        positive, labelled = self.model.positive, at[self.truth[at] >= 0]
        complete = len(labelled) >= _NEARLY_ALL * len(at)
        if self.job.label_delay or self.job.label_time:
            complete = bool(self.rows["complete"].to_numpy()[at].all())
        counts = np.bincount(self.truth[labelled])
        # The first few labels of a period are those that come soonest, and would only mislead.
        told = complete or (np.count_nonzero(counts) > 1 and counts[counts > 0].min() >= _FEWEST)
        flags = positive is not None and len(at) > 0
        return {
            "rows": len(at),
            "flag_rate": float(np.mean(self.given.codes[at] == positive)) if flags else None,
            "labelled": len(labelled),
            "positive_rows": int(np.sum(self.truth[labelled] == positive)) if flags else None,
            "complete": complete,
            **dict.fromkeys(("score", "chance", "recall", "precision", "cost", "constant_cost")),
            **(self._figures(labelled[self.given.codes[labelled] >= 0]) if told else {}),
        }

    def _figures(self, at: NDArray) -> dict[str, Any]:
        truth, given = self.truth[at], self.given.take(at)
        weights = self.rows["weight"].to_numpy()[at]
        figures: dict[str, Any] = {}
        if not weights.any():
            return figures
        if (costs := self.model.costs) is not None:
            figures["cost"] = float(np.average(costs[truth, given.codes], weights=weights))
            figures["constant_cost"] = float(np.average(costs[truth], 0, weights).min())
        if np.ptp(truth) or self.job.metric == "accuracy":  # one class says nothing of a model
            positive = self.model.positive
            draws = int(np.clip(_RESAMPLED_CELLS // len(at), _FEWEST_DRAWS, _DRAWS))
            found = estimate(Metric(self.job.metric, positive), truth, given, weights, None, draws)
            scores = all_scores(truth, given, positive, weights)
            figures |= {key: scores[key] for key in ("recall", "precision")}
            figures["chance"] = chance_levels(truth, given, positive, weights)[self.job.metric]
            if not np.isnan(found.value):
                figures["score"] = {"value": found.value, "low": found.low, "high": found.high}
        return figures
