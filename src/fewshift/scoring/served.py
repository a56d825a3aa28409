"""Performance as served: the answers that were really given, joined to the labels that came later."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.errors import InputError, UnavailableError
from fewshift.evaluation.answers import Answers, Predictions
from fewshift.evaluation.metrics import Metric
from fewshift.evaluation.scores import score
from fewshift.evaluation.segments import split_rows
from fewshift.findings import Finding, counted, texts
from fewshift.jobs.ingest import Ingested
from fewshift.jobs.job import Job
from fewshift.jobs.job_file import scoring_input
from fewshift.jobs.rows import assemble
from fewshift.model.model import Model
from fewshift.pyfunc import PROBABILITY, SCORED_AT, VERSION
from fewshift.registry.versions import Package
from fewshift.scoring.outputs import open_output
from fewshift.scoring.rows import KeyCounts, KeyedRows, key_column
from fewshift.scoring.run import job_scorer
from fewshift.tables.labels import match_labels
from fewshift.tables.names import SUGGESTED, match_column
from fewshift.tables.numbers import parse_numbers
from fewshift.tables.read import Location
from fewshift.tables.row_ids import fingerprint_values, id_keys, plain_ids
from fewshift.tables.storage import list_files
from fewshift.tables.table import Table
from fewshift.tables.weights import label_weights

# A job without label keys says nothing of delays, so a period is complete with this share labelled.
_NEARLY_ALL = 0.95
# While labels are incomplete, figures wait for this many of each class.
_FEWEST_OF_A_CLASS = 5
_LEARNED_BY = "fewshift_learned_by_"


def measure_served(
    job: Job,
    champion: Package,
    load: Callable[[int], Package | None],
    unlearned: Mapping[str, int],
    input_rows: Iterable[KeyedRows] | None = None,
) -> dict[str, Any] | None:
    """Score the job's output by period and by version, or return None if it has no answer yet.

    The champion's classes and costs hold for every version. ``load`` gives a version, unless it was
    pruned. ``unlearned`` counts the answers of the versions that had learned none of their rows, when
    that was last looked at. ``input_rows`` is all of the scoring input, if the caller has just read it.
    """
    if (stored := _stored_answers(job)) is None:
        return None
    model, counts = champion.model, stored[VERSION].value_counts().to_dict()
    changed = [v for v, count in counts.items() if unlearned.get(str(v)) != count]
    unchecked = {v: package for v in changed if (package := load(v))}
    rows, complete = _rows_of(job, champion, stored, {} if job.id else unchecked, input_rows)
    learned = _learned(job, stored, rows, unchecked)
    # Of a version that was pruned since, only what was known of its earlier answers is left.
    pruned = [v for v in counts if v not in unchecked and str(v) not in unlearned]
    kept = ~(learned | stored[VERSION].isin(pruned).to_numpy())
    with_left_out = set(stored[VERSION][~kept])
    stored, rows, complete = stored[kept], rows[kept], complete[kept]

    truth = match_labels(rows[job.label], model.classes)
    answers = Answers(truth, _predictions(stored, model), _weights(job, rows, truth >= 0))
    weightless = int(np.sum((truth >= 0) & (answers.weights == 0)))
    findings = list(_left_out(int(learned.sum()), len(pruned), weightless))

    def entry(some: NDArray) -> dict[str, Any]:
        return _entry(job, model, answers.take(some), complete[some])

    times = rows[job.time] if job.time else stored[SCORED_AT]
    periods = split_rows(times).segments if len(times) else []
    return {
        "measured_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "metric": job.metric,
        "positive": None if model.positive is None else model.classes[model.positive],
        "by": job.time or SCORED_AT,
        "overall": entry(np.arange(len(answers))),
        "periods": [{"period": name, **entry(some)} for name, some in periods],
        "versions": [
            {"version": int(version), **entry(some)}
            for version, some in stored.groupby(VERSION).indices.items()
        ],
        "notes": texts(findings),
        "findings": [finding.to_dict() for finding in findings],
        # These need not be loaded again until they have given more answers.
        "unlearned": {str(v): count for v, count in counts.items() if v not in with_left_out},
    }


def _entry(job: Job, model: Model, answers: Answers, old_enough: NDArray) -> dict[str, Any]:
    """Describe some answers, labelled or not. A figure that their labels cannot give is None."""
    labelled, positive = answers.take(answers.truth >= 0), model.positive
    nearly_all = len(labelled) >= _NEARLY_ALL * len(answers)
    complete = bool(old_enough.all()) if job.has_label_keys else nearly_all
    flags = positive is not None and len(answers) > 0
    entry: dict[str, Any] = {
        "rows": len(answers),
        "flag_rate": float(np.mean(answers.codes == positive)) if flags else None,
        "labelled": len(labelled),
        "positive_rows": int(np.sum(labelled.truth == positive)) if flags else None,
        "complete": complete,
        **dict.fromkeys(("score", "chance", "recall", "precision", "cost", "constant_cost")),
    }
    counts = np.unique(labelled.truth, return_counts=True)[1]
    # The first few labels of a period are those that come soonest, and would only mislead.
    enough = complete or (len(counts) > 1 and counts.min() >= _FEWEST_OF_A_CLASS)
    scored = labelled.take(labelled.codes >= 0)
    if not (enough and scored.weights.any()):
        return entry
    if model.costs is not None:
        cost = Metric("cost", costs=model.costs)
        entry |= {"cost": cost(scored), "constant_cost": cost.chance(scored)}
    if np.ptp(scored.truth) or job.metric == "accuracy":  # one class says nothing of a model
        metric = Metric(job.metric, positive)
        entry |= {name: Metric(name, positive)(scored) for name in ("recall", "precision")}
        entry["chance"] = metric.chance(scored)
        if not np.isnan((found := score(scored, metric)).value):
            entry["score"] = {"value": found.value, "low": found.low, "high": found.high}
    return entry


def _weights(job: Job, rows: pd.DataFrame, labelled: NDArray) -> NDArray:
    """Return the labels' weights, with 0 for one that training would refuse.

    Training need never have seen the row, and its answer stays in the output for good.
    """
    cells = rows.filter(items=[job.weight, SUGGESTED]).copy()
    if job.weight in cells:  # a row that has left the input has lost its weight too
        cells[job.weight] = np.where(cells[job.weight].isna(), 1, cells[job.weight])
    usable = labelled.copy()
    for _, column in cells.items():
        numbers = parse_numbers(column)[0]
        usable &= column.isna().to_numpy() | (np.isfinite(numbers) & (numbers > 0))
    return label_weights(cells, job.weight, usable, str) * usable


def _stored_answers(job: Job) -> pd.DataFrame | None:
    """Read the job's output without its reasons, and with its times in UTC."""
    frames = [frame.filter(regex="^(?!reason_[0-9])") for frame in open_output(job).read()]
    if not frames:
        return None
    stored, key = pd.concat(frames, ignore_index=True), key_column(job)
    stored[key] = plain_ids(stored[key])
    times = pd.to_datetime(stored[SCORED_AT], utc=True, format="ISO8601")
    stored[SCORED_AT] = times.dt.tz_localize(None)
    return stored


def _predictions(stored: pd.DataFrame, model: Model) -> Predictions:
    """Read stored answers in a model's classes. Another version's class has a negative code."""
    said = stored["prediction"]
    if model.class_array.dtype == bool:  # SQLite has only numbers
        said = said.astype(bool)
    columns = [f"{PROBABILITY}{label}".casefold() for label in model.classes]
    probabilities = stored.rename(columns=str.casefold).reindex(columns=columns).astype(float)
    return Predictions(match_labels(said, model.classes), probabilities.fillna(0).to_numpy())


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
    key, found = key_column(job), []
    for location in dict.fromkeys([job.source, job.target, job.watch, scoring_input(job)]):
        if input_rows is not None and location == scoring_input(job):
            found += [_role_columns(job, rows, versions) for rows in input_rows]
        elif location is not None:
            found += [_role_columns(job, rows, versions) for rows in _read(job, champion, location)]
    rows = pd.concat(found or [stored[[key]][:0]], ignore_index=True)
    # A row that has left the input is dated by its answer, which must not move "today".
    absent = stored[[key]].copy()
    if job.time in rows and rows[job.time].dtype.kind == "M":
        newest = rows[job.time].max()
        absent[job.time] = stored[SCORED_AT].mask(stored[SCORED_AT] > newest, newest)
    rows = pd.concat([absent, rows], ignore_index=True)
    rows = rows.reindex(columns=list(dict.fromkeys([*rows, job.label, *filter(None, [job.time])])))
    # Of a row's copies, the last one with a label counts.
    rows = rows.sort_values(job.label, key=pd.Series.notna, kind="stable")
    rows = rows.set_axis(id_keys(rows[key]))
    rows = rows[~rows.index.duplicated(keep="last")]

    labels = _read(job, champion, job.labels) if job.labels else ()
    late = [_role_columns(job, some, {}) for some in labels]
    ingested = Ingested.of(_table(rows), _table(pd.concat(late)) if late else None)
    tables = assemble(job.model_copy(update={"id": key}), ingested, split=False)
    at = rows.index.get_indexer(id_keys(stored[key]))
    return tables.source.frame.iloc[at], np.asarray(tables.complete)[at]


def _read(job: Job, champion: Package, location: Location) -> Iterator[KeyedRows]:
    """Yield a location's rows. A folder's bad file is passed over, since both flows report it."""
    scorer, met = job_scorer(job, champion), KeyCounts()
    within = location if isinstance(location, str) else None
    for source in list_files(within) if within else [location]:
        try:
            for table in scorer.read(source, within, unreadable=[]):
                if len(table.frame):
                    yield KeyedRows.of(job, table, met)
        except InputError as error:
            if isinstance(error, UnavailableError) or str(source) == str(location):
                raise


def _role_columns(job: Job, rows: KeyedRows, versions: Mapping[int, Package]) -> pd.DataFrame:
    """Return the rows' keys, times, labels and weights, and which versions learned their values."""
    frame, columns = rows.table.frame, {key_column(job): rows.ids}
    for name in filter(None, (job.time, job.label, job.label_time, job.weight, SUGGESTED)):
        if (own := match_column(frame, name)) is not None:
            columns[name] = frame[own]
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
            ids = fingerprint_values(stored[job.id][own])
            learned[own] = np.isin(ids, package.version.memory.ids)
        elif (column := f"{_LEARNED_BY}{version}") in rows:
            learned[own] = rows[column].eq(1).to_numpy()[own]
    return learned


def _left_out(learned: int, pruned: int, weightless: int) -> Iterator[Finding]:
    if learned:
        answers = counted(learned, "answer")
        text = f"Left out: {answers} to rows whose labels the version had learned from."
        yield Finding("learned_rows", text, rows=learned)
    if pruned:
        text = f"Left out: the answers of {counted(pruned, 'pruned version')}."
        yield Finding("pruned_versions", text)
    if weightless:
        text = f"Not scored: {counted(weightless, 'label')} whose weight is no number above 0."
        yield Finding("weightless_labels", text, rows=weightless)


def _table(frame: pd.DataFrame) -> Table:
    return Table(frame.reset_index(drop=True), "", "the job's rows")
