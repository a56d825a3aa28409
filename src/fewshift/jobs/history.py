"""A job's tables of events: their contracts, the features that they give, and what those add."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from lightgbm import Booster
from lightgbm import Dataset as TreeRows
from lightgbm import train as grow_trees

from fewshift.errors import ContractError, InputError
from fewshift.evaluation.answers import Answers, Predictions
from fewshift.evaluation.comparison import score_together
from fewshift.evaluation.metrics import Metric
from fewshift.events.choice import Link, with_history
from fewshift.events.feed import Feed, event_cells, naming
from fewshift.events.schema import HistorySchema
from fewshift.findings import Finding, quoted
from fewshift.jobs.contract import draft_contract, load_contract
from fewshift.jobs.job import EventTable, Job
from fewshift.jobs.rows import Tables
from fewshift.jobs.validation import Validation, check_table
from fewshift.model.model import Model
from fewshift.tables.dates import parse_times
from fewshift.tables.inference import infer_schema
from fewshift.tables.names import Roles, name_key
from fewshift.tables.read import MapParts
from fewshift.tables.schema import Schema
from fewshift.tables.table import Table
from fewshift.training.dataset import Dataset

# A contract is drafted from this many events, and checks this many of the newest.
_CHECKED_EVENTS = 200_000
# What history adds is measured on this share of the labelled rows, and with at most so many.
_LATEST_SHARE, _MOST_ROWS = 0.3, 10_000
_FEWEST_OF_A_CLASS = 5
# Small trees, which serve a few hundred labels as well as thousands.
_TREES = {"num_leaves": 8, "learning_rate": 0.1, "feature_fraction": 0.5, "max_bin": 63}
_ROUNDS = 60


def feeds_of(job: Job) -> dict[str, Feed]:
    """Return the job's events where they are today, unread."""
    return {name: Feed(entry.table, job.read) for name, entry in job.events.items()}


def events_contract(contract: Path, name: str) -> Path:
    """Return where the contract of a table of events lies, beside the job's own."""
    return contract.with_suffix(".events") / f"{name}.json"


def check_events(job: Job, contract: Path, tables: Tables) -> tuple[Tables, dict[str, Validation]]:
    """Check each table of events against its contract, which is drafted if there is none.

    The feeds that are returned read the columns that their contracts list, as the kinds listed.
    """
    feeds, results = {}, {}
    for name, feed in tables.events.items():
        entry, path = job.events[name], events_contract(contract, name)
        with naming(name):
            roles = Roles(group=entry.key, time=entry.time, ignore=entry.ignore, keys=(entry.key,))
            roles.resolve(feed.seen.frame, feed.seen.origin)
            table = _newest(feed.seen, entry)
            if not path.exists():
                schema = infer_schema(table.frame, roles, None, table.locate)
                draft_contract(path, f"{job.name}.{name}", table, schema, roles, (), job.read)
        rules = load_contract(path)
        results[f"events.{name}"] = check_table(rules, table, role="target")
        feeds[name] = replace(feed, roles=rules.roles_for(table.frame, roles))
    return replace(tables, events=feeds), results


def checked_events(job: Job, contract: Path, tables: Tables) -> Tables:
    """Return the tables as `check_events` does, or raise if one breaks its contract."""
    tables, results = check_events(job, contract, tables)
    if broken := [str(result) for result in results.values() if not result.passed]:
        raise ContractError("\n".join(broken))
    return tables


def training_schema(
    job: Job, tables: Tables, others: Iterable[Model] = (), map_parts: MapParts | None = None
) -> Schema:
    """Return the source's columns, and the history that its rows call for.

    The history of all the run's rows is worked out here, also as the ``others`` models have it.
    """
    tables.require_roles()
    schema = tables.source_schema()
    if not job.events:
        return schema
    schema = with_job_history(job, schema, tables.source, tables.events)
    rows = [table for role, table in tables.by_role.items() if role != "labels"]
    if isinstance(schema, HistorySchema):
        schema.prepare(rows, map_parts)
    for model in others:
        if isinstance(own := model.with_events(tables.events).schema, HistorySchema):
            with suppress(InputError):  # as the check of its health will say
                own.prepare(tables.sides, map_parts)
    return schema


def with_job_history(job: Job, flat: Schema, source: Table, feeds: Mapping[str, Feed]) -> Schema:
    """Add to the source's schema the features that the job's events give its rows."""
    links, notes = zip(*(_link(job, name) for name in job.events), strict=True)
    flat = replace(flat, notes=(*flat.notes, *filter(None, notes)))
    return with_history(flat, source, links, feeds)


def history_gain(dataset: Dataset, positive: int | None = None) -> dict[str, Any] | None:
    """Score small trees with and without history on the latest labelled rows, as figures store it."""
    schema, sides = dataset.schema, dataset.tables
    if not isinstance(schema, HistorySchema):
        return None
    parts = [table.take(np.flatnonzero(table.trainable)) for table in sides]
    times = np.concatenate([np.nan_to_num(np.asarray(part.times), nan=-np.inf) for part in parts])
    kept = np.argsort(times, kind="stable")[-_MOST_ROWS:]
    values = np.vstack([np.asarray(part.values) for part in parts])[kept]
    codes = np.concatenate([part.codes for part in parts])[kept]
    weights = np.concatenate([part.row_weights for part in parts])[kept]
    old, new = np.split(np.arange(len(kept)), [round(len(kept) * (1 - _LATEST_SHARE))])
    counts = (np.sort(np.bincount(codes[rows], minlength=2)) for rows in (old, new))
    if min(count[-2] for count in counts) < _FEWEST_OF_A_CLASS:
        return None
    classes, coded = len(dataset.classes), np.flatnonzero(dataset.levels).tolist()

    def answers(width: int) -> Answers:
        said = np.full((len(new), classes), 1 / classes)
        if width:
            trees = _trees(values[old, :width], codes[old], weights[old], classes, coded)
            said = np.asarray(trees.predict(values[new, :width], num_threads=1))
            said = said if classes > 2 else np.column_stack([1 - said, said])
        return Answers(codes[new], Predictions(said.argmax(axis=1), said), weights[new])

    metric = Metric("roc_auc", 1 if classes == 2 else positive)
    widths = values.shape[1] - len(schema.derived), values.shape[1]
    flat, full = (found[metric.name] for found in score_together([*map(answers, widths)], [metric]))
    return {
        "metric": metric.name,
        "flat": flat.score.value,
        "with_history": full.score.value,
        "gain": full.difference.value,
        "low": full.difference.low,
        "high": full.difference.high,
        "rows": len(new),
        "features": len(schema.derived),
        "tables": {history.name: len(history.features) for history in schema.histories},
    }


def _trees(values: Any, codes: Any, weights: Any, classes: int, coded: list[int]) -> Booster:
    task = {"objective": "multiclass", "num_class": classes} if classes > 2 else {}
    settings = {"objective": "binary", "verbose": -1, "num_threads": 1, **_TREES, **task}
    return grow_trees(
        settings, TreeRows(values, codes, weight=weights, categorical_feature=coded), _ROUNDS
    )


def _link(job: Job, name: str) -> tuple[Link, Finding | None]:
    """Tie events to the job's rows. Keys and ids name things, and so are not summarised."""
    entry, note = job.events[name], None
    ignore = [*entry.ignore, *job.roles.keys, *filter(None, (job.id, job.group))]
    is_own = entry.table in (job.source, job.watch, job.target)
    waits = job.label_delay is not None and entry.lag >= job.label_delay
    if is_own and name_key(entry.time) == name_key(job.time) and not waits:
        ignore.append(job.label)
        text = (
            f"The events {quoted(name)} are the job's own rows, whose {quoted(job.label)} is not "
            "known at their own time, so it is not summarised."
        )
        advice = "To learn from earlier outcomes, date them by when they became known."
        note = Finding("own_labels_unused", text, file=name, advice=advice)
    return Link(name, entry.key, entry.time, str(job.time), entry.lag, tuple(ignore)), note


def _newest(table: Table, entry: EventTable) -> Table:
    """Return enough of the newest events to check. Each run of a job has new ones checked."""
    if len(table.frame) <= _CHECKED_EVENTS:
        return table
    times = parse_times(event_cells(table, entry.time), table.locate)
    order = np.argpartition(np.nan_to_num(times, nan=-np.inf), -_CHECKED_EVENTS)
    return table.take(np.sort(order[-_CHECKED_EVENTS:]))
