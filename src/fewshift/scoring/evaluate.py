"""`fewshift evaluate`: stored versions and foreign MLflow models, side by side on a labelled table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.drift.monitor import cell_findings
from fewshift.errors import InputError
from fewshift.evaluation.answers import Answers, Predictions, codes_among, recoded_costs
from fewshift.evaluation.comparison import score_together
from fewshift.evaluation.metrics import SCORES, Metric
from fewshift.evaluation.scores import calibration
from fewshift.evaluation.segments import holds_dates, split_rows
from fewshift.findings import Finding, as_json, counted, listed, quoted, without_nan
from fewshift.gate.incumbent import decided_like
from fewshift.gate.version import Fingerprints
from fewshift.jobs.job_file import read_options
from fewshift.jobs.workspace import Workspace, model_reference
from fewshift.redaction import without_credentials
from fewshift.registry.incumbent import ask_incumbent
from fewshift.registry.state import CHAMPION, find_version, resolve
from fewshift.registry.store import Store, open_store
from fewshift.registry.versions import Package, load_version
from fewshift.report.evaluation import write_evaluation_page
from fewshift.report.pages import page_location
from fewshift.tables.labels import encode_labels, match_labels, near_classes
from fewshift.tables.names import SUGGESTED, Roles, find_column, match_column
from fewshift.tables.options import ReadOptions, SqlQuery
from fewshift.tables.read import read_table
from fewshift.tables.row_ids import column_fingerprints
from fewshift.tables.table import Table
from fewshift.tables.weights import label_weights

_PERIODS = ("day", "week", "month", "quarter", "year")
# With fewer rows of a class than this, intervals are too narrow.
_FEW_ROWS = 10
# More unknown labels than this are a wrong column, not new classes.
_MOST_NEW_CLASSES = 20


def evaluate(
    workspace: Workspace,
    models: Sequence[str],
    table: Any,
    *,
    by: Sequence[str] = (),
    period: str | None = None,
    label: str | None = None,
    weight: str | None = None,
    positive: Any = None,
    unseen_only: bool = False,
    read: Mapping[str, Any] | None = None,
    out: str | None = None,
) -> dict[str, Any]:
    """Score models on a table, compare each with the first, write the page, and return the JSON.

    A model is NAME, NAME@alias, NAME/version or any address of an MLflow model. The first version's
    job names the label, the weight, the group and the positive class, unless an option does.
    """
    location = _checked_location(table)
    _check_options(models, by, period)
    page = None if out is None else page_location(out)
    store, findings = open_store(workspace.root), list[Finding]()
    loaded = _load(store, models, findings)
    versions = [model for model in loaded if isinstance(model, _Version)]
    first = versions[0] if versions else None

    roles = first.package.roles if first else Roles()
    roles = replace(roles, label=label or roles.label, weight=weight or roles.weight)
    tables = _read(location, versions, roles, dict(read or {}))
    findings += [note for own in tables for note in own.notes]
    columns = _segment_columns(tables[0], by, period)
    if weight:
        find_column(tables[0].frame, weight, tables[0].origin)
    rows = _labelled_rows(tables[0], roles, versions, findings)
    own_tables = dict(zip(versions, tables, strict=False))
    given = {v: _ask_version(v, own, rows, findings) for v, own in own_tables.items()}
    learned = {v: v.learned(own.frame.iloc[rows.positions]) for v, own in own_tables.items()}
    kept = _rows_to_keep(learned, len(rows.truth), findings, unseen_only=unseen_only)
    rows, given = rows.take(kept), {v: said.take(kept) for v, said in given.items()}

    code = _positive_code(positive, first, rows)
    costs = _costs(versions, rows.classes, findings)
    answers = [
        rows.answered(
            given[model]
            if isinstance(model, _Version)
            else _ask_foreign(store, model, first, rows, code, findings)
        )
        for model in loaded
    ]
    findings += _rare_classes(rows)
    metrics = [Metric(name, code) for name in SCORES]
    metrics += [] if costs is None else [Metric("cost", code, costs)]
    splits = {column: split_rows(rows.frame[column], period) for column in columns}
    findings += [replace(s.remark, severity="warning") for s in splits.values() if s.remark]
    name = first.name if first else "foreign"
    result = {
        "file": tables[0].origin,
        "versions": [_described(model, learned) for model in loaded],
        "classes": rows.classes,
        "positive": None if code is None else rows.classes[code],
        "metric": first.package.version.training.metric if first else Metric().name,
        "weights": rows.weighted_by,
        "overall": _segment(None, "all", answers, metrics),
        "by": next(iter(columns), None),
        "segments": [
            _segment(column, title, [own.take(some) for own in answers], metrics)
            for column, split in splits.items()
            for title, some in split.segments
        ],
        **as_json(findings),
        "report": page or page_location(workspace.report(name, "evaluation")),
    }
    write_evaluation_page(result := without_nan(result))
    return result


@dataclass(frozen=True, eq=False)
class _Version:
    """A version that fewshift made. Any other model is known by its address alone."""

    name: str
    number: int
    package: Package

    def __str__(self) -> str:
        return f"{self.name}/{self.number}"

    def learned(self, frame: pd.DataFrame) -> NDArray:
        """Mask the rows that it learned from."""
        package = self.package
        return package.version.memory.used(Fingerprints.of(frame, package.roles, package.model))


@dataclass(frozen=True)
class _LabelledRows:
    """The rows that are scored, by their ``positions`` in the table, and how they count."""

    table: Table
    roles: Roles
    classes: tuple[Any, ...]
    weighted_by: list[str]
    positions: NDArray
    truth: NDArray
    weights: NDArray

    @property
    def frame(self) -> pd.DataFrame:
        return self.table.frame.iloc[self.positions]

    def take(self, rows: NDArray) -> "_LabelledRows":
        positions, truth, weights = self.positions[rows], self.truth[rows], self.weights[rows]
        return replace(self, positions=positions, truth=truth, weights=weights)

    def answered(self, predictions: Predictions) -> Answers:
        """Add a model's predictions. A row without a group is a group of its own."""
        groups = column_fingerprints(self.table.frame, self.roles.group)[self.positions]
        numbers = np.where(
            groups == 0, np.arange(len(groups)), len(groups) + pd.factorize(groups)[0]
        )
        return Answers(self.truth, predictions, self.weights, numbers)


def _checked_location(table: Any) -> Any:
    if not isinstance(table, Mapping):
        return table
    if set(table) != {"url_env", "query"}:
        raise InputError("A table that is a mapping is a query, with the keys url_env and query.")
    return SqlQuery(**table)


def _check_options(models: Sequence[str], by: Sequence[str], period: str | None) -> None:
    if not models:
        raise InputError("Name at least one model to evaluate.")
    if period not in (None, *_PERIODS):
        raise InputError(f"period is {period!r}. Give day, week, month, quarter or year.")
    if period and not by:
        raise InputError("--period needs --by, with a column of dates.")


def _load(store: Store, models: Sequence[str], findings: list[Finding]) -> list[_Version | str]:
    """Load each version once. A model that fewshift did not make stays an address."""

    def load(text: str) -> _Version | str:
        if ":/" in text or Path(text, "MLmodel").is_file():
            return text
        name, wanted = model_reference(text)
        number = resolve(store, name, CHAMPION if wanted is None else wanted)
        if "fewshift.inputs" not in find_version(store, name, number).tags:
            return f"models:/{name}/{number}"
        return _Version(name, number, load_version(store, name, number))

    found: dict[str, _Version | str] = {}
    for text in models:
        if str(model := load(text)) in found:
            said = without_credentials(f"{text} is {model} again, which is scored once.")
            findings.append(Finding("repeated_model", said, "warning"))
        found[str(model)] = model
    return list(found.values())


def _read(
    location: Any, versions: Sequence[_Version], roles: Roles, read: dict[str, Any]
) -> list[Table]:
    """Read the table as each version would to predict, or once if there is none."""
    if roles.label is None:
        raise InputError("No model is fewshift's, so name the true classes with --label.")
    if not versions:
        return [read_table(location, read_options(ReadOptions(), read), roles)]
    tables = []
    for package in (version.package for version in versions):
        options, own = (
            read_options(package.options, read),
            replace(package.roles, label=roles.label),
        )
        tables.append(read_table(location, options, own, package.model.schema))
    if len({len(table.frame) for table in tables}) > 1:
        raise InputError(
            f"The versions' `read` keys find different numbers of rows in {tables[0].origin}. "
            "Settle how it is read with --read."
        )
    return tables


def _segment_columns(table: Table, names: Sequence[str], period: str | None) -> list[str]:
    columns = list(dict.fromkeys(find_column(table.frame, name, table.origin) for name in names))
    if period and not any(holds_dates(table.frame[column]) for column in columns):
        raise InputError("--period needs dates, and no column of --by holds any.")
    return columns


def _labelled_rows(
    table: Table, roles: Roles, versions: Sequence[_Version], findings: list[Finding]
) -> _LabelledRows:
    """Return the rows that have a label and a weight above 0."""
    frame = table.frame
    cells = frame[find_column(frame, str(roles.label), table.origin)]
    classes, truth = _truth(cells, versions, table.origin, findings)
    if roles.weight and match_column(frame, roles.weight) is None:
        text = f"There is no column {quoted(roles.weight)}, so every row counts the same."
        findings.append(Finding("no_weights", text, "warning", (roles.weight,)))
    weights = label_weights(frame, roles.weight, truth >= 0, table.locate)
    if not len(at := np.flatnonzero((truth >= 0) & (weights > 0))):
        raise InputError(f"No labelled row of {table.origin} has a weight above 0.")
    found = dict.fromkeys(match_column(frame, name) for name in (roles.weight, SUGGESTED))
    weighted_by = [str(name) for name in found if name is not None]
    return _LabelledRows(table, roles, classes, weighted_by, at, truth[at], weights[at])


def _truth(
    cells: pd.Series, versions: Sequence[_Version], origin: str, findings: list[Finding]
) -> tuple[tuple[Any, ...], NDArray]:
    """Return the versions' classes and then any new ones, and each row's code; -1 is no label."""
    classes: tuple[Any, ...] = () if versions else encode_labels(cells).classes
    for own in (version.package.model.classes for version in versions):
        codes = match_labels(own, classes)
        classes += tuple(label for label, code in zip(own, codes, strict=True) if code < 0)
    truth, column = match_labels(cells, classes), (str(cells.name),)
    if (truth == -1).all():
        raise InputError(f"No row of {origin} has a label in column {quoted(cells.name)}.")
    if count := int((truth == -1).sum()):
        text = f"Left out {counted(count, 'row')} without a label."
        findings.append(Finding("unlabelled_rows", text, "warning", column, rows=count))
    if not (count := int((truth == -2).sum())):
        return classes, truth
    new = encode_labels(cells[truth == -2]).classes
    near = near_classes(new[:100], classes)
    if near or count > (truth >= 0).sum() or len(new) > max(_MOST_NEW_CLASSES, len(classes)):
        hints = [f" {quoted(label)} is near {quoted(known)}." for label, known in near.items()]
        raise InputError(
            f"Column {quoted(cells.name)} of {origin} has the unknown label {listed(new)} in "
            f"{counted(count, 'row')}. The classes are {listed(classes, 10)}." + "".join(hints[:3])
        )
    text = (
        f"No version knows the label {listed(new)}. It counts as a class that is always missed, in "
        f"{counted(count, 'row')}."
    )
    findings.append(Finding("new_classes", text, "warning", column, rows=count))
    return classes + new, match_labels(cells, classes + new)


def _ask_version(
    version: _Version, table: Table, rows: _LabelledRows, findings: list[Finding]
) -> Predictions:
    """Return a version's predictions, in the codes of the rows' classes."""
    model, at = version.package.model, rows.positions
    try:
        encoded = model.schema.encode(
            table.frame.iloc[at], model.needed, lambda row: table.locate(at[row])
        )
    except InputError as error:
        raise InputError(f"{version} cannot score {table.origin}. {error}") from None
    findings += [
        replace(note, text=f"{version}: {note.text}", version=version.number)
        for note in cell_findings(encoded.counts)
        if note.code not in ("extra_columns", "reordered_columns", "gaps")  # any labelled table has
    ]
    codes = codes_among(model.classes, rows.classes)
    return model.predict_encoded(encoded.values).recoded(codes, len(rows.classes))


def _ask_foreign(
    store: Store,
    uri: str,
    first: _Version | None,
    rows: _LabelledRows,
    positive: int | None,
    findings: list[Finding],
) -> Predictions:
    """Ask a foreign model. If it gives probabilities, it gets the first version's decision."""
    classes, shown = rows.classes, without_credentials(uri)
    said, has_probabilities = ask_incumbent(store, uri, rows.frame, rows.roles, classes, positive)
    if (said.codes == len(classes)).any():
        raise InputError(f"{shown} answers a class that is not among {listed(classes, 10)}.")
    text = f"{shown} is not fewshift's, so the rows that it learned from are not known."
    findings.append(Finding("foreign_model", text, "warning"))
    if not has_probabilities:
        text = f"{shown} gives no probabilities: only scores of its decisions are fair."
        findings.append(Finding("no_probabilities", text, "warning"))
    elif first is not None:
        said = decided_like(first.package.model, classes, said, rows.truth, rows.weights)
        text = f"{shown} is given the decision of {first}, in place of its own."
        findings.append(Finding("borrowed_decision", text, "warning", version=first.number))
    return replace(said, probabilities=said.probabilities[:, :-1])  # less that of any other class


def _rows_to_keep(
    learned: Mapping[_Version, NDArray], total: int, findings: list[Finding], *, unseen_only: bool
) -> NDArray:
    """Return all rows, with a warning for those that a version learned from, or only the others."""
    seen = np.any([np.zeros(total, bool), *learned.values()], axis=0)
    if unseen_only and seen.all():
        raise InputError(
            "Every row is one that a version learned from, so --unseen-only leaves none to score."
        )
    if unseen_only:
        if count := int(seen.sum()):
            text = f"Left out {counted(count, 'row')} that a version learned from."
            findings.append(Finding("learned_rows", text, "warning", rows=count))
        return np.flatnonzero(~seen)
    advice = None if seen.all() else "--unseen-only leaves them out."
    for version, mask in learned.items():
        if count := int(mask.sum()):
            text = (
                f"{version} learned from {count:,} of these {counted(total, 'row')}, or from rows "
                "with their id, group or values, which flatters its scores."
            )
            about: dict[str, Any] = {"version": version.number, "rows": count, "advice": advice}
            findings.append(Finding("learned_rows", text, "warning", **about))
    return np.arange(total)


def _positive_code(asked: Any, first: _Version | None, rows: _LabelledRows) -> int | None:
    """Return the class that was asked for, else the job's, else the rarer of two."""
    known = first.package.model.classes if first else rows.classes
    if asked is None and first and (own := first.package.model.positive) is not None:
        asked = known[own]
    if asked is None:
        return int(np.bincount(rows.truth, minlength=2)[:2].argmin()) if len(known) == 2 else None
    if (code := int(match_labels([asked], rows.classes)[0])) < 0:
        classes = listed(rows.classes, 10)
        raise InputError(f"--positive {asked} is not one of the classes, {classes}.")
    return code


def _costs(
    versions: Sequence[_Version], classes: tuple[Any, ...], findings: list[Finding]
) -> NDArray | None:
    """Return the costs of the first version that has any, by which all are judged."""
    priced = [version for version in versions if version.package.model.costs is not None]
    if not priced:
        return None
    version, model = priced[0], priced[0].package.model
    if len(model.classes) < len(classes):
        text = f"The cost is left out, since {version} has no cost for some of the classes."
        findings.append(Finding("no_cost", text, "warning", version=version.number))
        return None
    if any(other.package.model.decision != model.decision for other in versions):
        text = f"The versions differ in their costs, and all are judged by those of {version}."
        findings.append(Finding("different_costs", text, "warning", version=version.number))
    return recoded_costs(np.asarray(model.costs), codes_among(model.classes, classes), len(classes))


def _rare_classes(rows: _LabelledRows) -> Iterator[Finding]:
    codes, counts = np.unique(rows.truth, return_counts=True)
    if len(codes) == 1:
        text = (
            f"Every row has the label {quoted(rows.classes[codes[0]])}, so the scores say little."
        )
        yield Finding("one_class", text, "warning")
    elif few := [rows.classes[code] for code in codes[counts < _FEW_ROWS]]:
        text = f"Fewer than {_FEW_ROWS} rows have the label {listed(few)}: the scores are rough."
        yield Finding("few_rows", text, "warning")


def _described(model: _Version | str, learned: Mapping[_Version, NDArray]) -> dict[str, Any]:
    if isinstance(model, str):
        return {"name": without_credentials(model), "version": None, "learned_rows": None}
    return {"name": model.name, "version": model.number, "learned_rows": int(learned[model].sum())}


def _segment(
    column: str | None, name: str, models: Sequence[Answers], metrics: Sequence[Metric]
) -> dict[str, Any]:
    """Score each model's answers to some rows, and compare the others with the first."""
    first, positive = models[0], metrics[0].positive
    return {
        "name": name,
        "rows": len(first),
        "class_counts": first.confusion.sum(axis=1).tolist(),
        "positive_rate": None if positive is None else float(first.class_rates[positive]),
        "results": list(_results(models, metrics)),
        "column": column,
    }


def _results(models: Sequence[Answers], metrics: Sequence[Metric]) -> Iterator[dict[str, Any]]:
    positive = metrics[0].positive
    for answers, found in zip(models, score_together(models, metrics), strict=True):
        flag_rate = mean_probability = None
        if positive is not None:
            flag_rate = np.average(answers.codes == positive, weights=answers.weights).item()
            probabilities = answers.probabilities[:, positive]
            mean_probability = np.average(probabilities, weights=answers.weights).item()
        yield {
            "scores": {
                metric.name: {**asdict(found[metric.name].score), "chance": metric.chance(answers)}
                for metric in metrics
            },
            "differences": {
                name: {**asdict(pair.difference), "verdict": pair.verdict}
                for name, pair in found.items()
                if answers is not models[0]
            },
            "flag_rate": flag_rate,
            "mean_probability": mean_probability,
            "calibration": [asdict(part) for part in calibration(answers, positive)],
            "confusion": answers.confusion.tolist(),
        }
