"""`fewshift evaluate`: stored versions and foreign MLflow models, side by side on a labelled table."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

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
from fewshift.jobs.job_file import event_places, read_options
from fewshift.jobs.workspace import Workspace, model_reference
from fewshift.redaction import without_credentials
from fewshift.registry.incumbent import ask_incumbent
from fewshift.registry.state import CHAMPION, find_version, resolve
from fewshift.registry.store import Store, open_store
from fewshift.registry.versions import Package, load_version
from fewshift.report.evaluation import write_evaluation_page
from fewshift.report.pages import page_location
from fewshift.scoring.rows import rows_at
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
_USUAL_WITH_LABELS = ("extra_columns", "reordered_columns", "gaps")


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
    events: Mapping[str, Any] | None = None,
    out: str | None = None,
) -> dict[str, Any]:
    """Score models on a table, compare each with the first, write the page, and return the JSON.

    A model is NAME, NAME@alias, NAME/version or any address of an MLflow model. The first version's
    job names the label, the weight, the group and the positive class, unless an option does.
    """
    _check_options(models, by, period)
    page = None if out is None else page_location(out)
    store, findings = open_store(workspace.root), list[Finding]()
    places = event_places(events or {})
    loaded = _load(store, workspace, models, places, findings)
    versions = [model for model in loaded if isinstance(model, _Version)]
    if unknown := set(places).difference(*(version.package.model.feeds for version in versions)):
        raise InputError(f"No model has events named {listed(sorted(unknown))}.")
    first = versions[0] if versions else None

    roles = first.package.roles if first else Roles()
    roles = replace(roles, label=label or roles.label, weight=weight or roles.weight)
    tables = _read(table, versions, roles, dict(read or {}))
    findings += [note for own in tables for note in own.notes]
    frame, origin = tables[0].frame, tables[0].origin
    columns = list(dict.fromkeys(find_column(frame, name, origin) for name in by))
    if period and not any(holds_dates(frame[column]) for column in columns):
        raise InputError("--period needs dates, and no column of --by holds any.")
    if weight:
        find_column(frame, weight, origin)
    classes, truth = _truth(tables[0], str(roles.label), versions, findings)
    weights = _weights(tables[0], roles.weight, truth >= 0, findings)
    at, own_tables = np.flatnonzero(weights), dict(zip(versions, tables, strict=False))
    learned = {version: version.learned(rows_at(own, at)) for version, own in own_tables.items()}
    at = at[_rows_to_keep(learned, len(at), findings, unseen_only=unseen_only)]
    rows = _Rows(frame.iloc[at], roles, classes, truth[at], weights[at])

    code = _positive_code(positive, first, rows)
    costs, groups, answers = _costs(versions, classes, findings), rows.groups(), []
    for model in loaded:
        if isinstance(model, _Version):
            said = model.ask(rows_at(own_tables[model], at), classes, findings)
        else:
            said = _ask_foreign(store, model, first, rows, code, findings)
        answers.append(Answers(rows.truth, said, rows.weights, groups))
    findings += _rare_classes(rows)
    metrics = [Metric(name, code) for name in SCORES]
    metrics += [] if costs is None else [Metric("cost", code, costs)]
    splits = {column: split_rows(rows.frame[column], period) for column in columns}
    findings += [replace(s.remark, severity="warning") for s in splits.values() if s.remark]
    weighted_by = dict.fromkeys(match_column(frame, name) for name in (roles.weight, SUGGESTED))
    default_page = workspace.report(first.name if first else "foreign", "evaluation")
    result = {
        "file": origin,
        "versions": [_described(model, learned) for model in loaded],
        "classes": classes,
        "positive": None if code is None else classes[code],
        "metric": first.package.version.training.metric if first else Metric().name,
        "weights": [str(name) for name in weighted_by if name is not None],
        "overall": _segment(None, "all", answers, metrics),
        "by": next(iter(columns), None),
        "segments": [
            _segment(column, title, [own.take(some) for own in answers], metrics)
            for column, split in splits.items()
            for title, some in split.segments
        ],
        **as_json(findings),
        "report": page or page_location(default_page),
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

    def learned(self, table: Table) -> NDArray:
        """Mask the rows that it learned from."""
        package = self.package
        with self._reading(table):
            rows = Fingerprints.of(table.frame, package.roles, package.model)
        return package.version.memory.used(rows)

    def ask(self, table: Table, classes: tuple[Any, ...], findings: list[Finding]) -> Predictions:
        """Return its predictions, in the codes of ``classes``."""
        model = self.package.model
        with self._reading(table):
            encoded = model.schema.encode(table.frame, model.needed, table.locate)
        findings += [
            replace(note, text=f"{self}: {note.text}", version=self.number)
            for note in cell_findings(encoded.counts)
            if note.code not in _USUAL_WITH_LABELS
        ]
        codes = codes_among(model.classes, classes)
        return model.predict_encoded(encoded.values).recoded(codes, len(classes))

    @contextmanager
    def _reading(self, table: Table) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self} cannot score {table.origin}. {error}") from None


class _Rows(NamedTuple):
    """The rows that are scored, their true codes among the ``classes``, and how they count."""

    frame: pd.DataFrame
    roles: Roles
    classes: tuple[Any, ...]
    truth: NDArray
    weights: NDArray

    def groups(self) -> NDArray:
        """Number the groups. A row without one is a group of its own."""
        found = column_fingerprints(self.frame, self.roles.group)
        return np.where(found == 0, np.arange(len(found)), len(found) + pd.factorize(found)[0])


def _check_options(models: Sequence[str], by: Sequence[str], period: str | None) -> None:
    if not models:
        raise InputError("Name at least one model to evaluate.")
    if period not in (None, *_PERIODS):
        raise InputError(f"period is {period!r}. Give day, week, month, quarter or year.")
    if period and not by:
        raise InputError("--period needs --by, with a column of dates.")


def _load(
    store: Store,
    workspace: Workspace,
    models: Sequence[str],
    places: Mapping[str, Any],
    findings: list[Finding],
) -> list[_Version | str]:
    """Load each version once. A model that fewshift did not make stays an address."""

    def load(text: str) -> _Version | str:
        if ":/" in text or Path(text, "MLmodel").is_file():
            return text
        name, wanted = model_reference(text)
        number = resolve(store, name, CHAMPION if wanted is None else wanted)
        if "fewshift.inputs" not in find_version(store, name, number).tags:
            return f"models:/{name}/{number}"
        package = load_version(store, name, number)
        own = {key: place for key, place in places.items() if key in package.model.feeds}
        return _Version(
            name, number, package.with_events(package.model.events_in(workspace.root, own))
        )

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
    if isinstance(location, Mapping):
        if set(location) != {"url_env", "query"}:
            raise InputError(
                "A table that is a mapping is a query, with the keys url_env and query."
            )
        location = SqlQuery(**location)
    if roles.label is None:
        raise InputError("No model is fewshift's, so name the true classes with --label.")
    if not versions:
        return [read_table(location, read_options(ReadOptions(), read), roles)]
    tables = []
    for package in (version.package for version in versions):
        options = read_options(package.options, read)
        own = replace(package.roles, label=roles.label)
        tables.append(read_table(location, options, own, package.model.schema))
    if len({len(table.frame) for table in tables}) > 1:
        raise InputError(
            f"The versions' `read` keys find different numbers of rows in {tables[0].origin}. "
            "Settle how it is read with --read."
        )
    return tables


def _weights(table: Table, name: str | None, labelled: NDArray, findings: list[Finding]) -> NDArray:
    """Return how much each row counts, which is 0 without a label."""
    if name and match_column(table.frame, name) is None:
        text = f"There is no column {quoted(name)}, so every row counts the same."
        findings.append(Finding("no_weights", text, "warning", (name,)))
    weights = labelled * label_weights(table.frame, name, labelled, table.locate)
    if not weights.any():
        raise InputError(f"No labelled row of {table.origin} has a weight above 0.")
    return weights


def _truth(
    table: Table, name: str, versions: Sequence[_Version], findings: list[Finding]
) -> tuple[tuple[Any, ...], NDArray]:
    """Return the versions' classes and then any new ones, and each row's code; -1 is no label."""
    origin = table.origin
    cells = table.frame[find_column(table.frame, name, origin)]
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


def _ask_foreign(
    store: Store,
    uri: str,
    first: _Version | None,
    rows: _Rows,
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


def _positive_code(asked: Any, first: _Version | None, rows: _Rows) -> int | None:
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


def _rare_classes(rows: _Rows) -> Iterator[Finding]:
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
    first, positive, results = models[0], metrics[0].positive, []
    for answers, found in zip(models, score_together(models, metrics), strict=True):
        flag_rate = mean_probability = None
        if positive is not None:
            flag_rate = np.average(answers.codes == positive, weights=answers.weights).item()
            probabilities = answers.probabilities[:, positive]
            mean_probability = np.average(probabilities, weights=answers.weights).item()
        result = {
            "scores": {
                metric.name: {**asdict(found[metric.name].score), "chance": metric.chance(answers)}
                for metric in metrics
            },
            "differences": {
                metric: {**asdict(pair.difference), "verdict": pair.verdict}
                for metric, pair in found.items()
                if answers is not first
            },
            "flag_rate": flag_rate,
            "mean_probability": mean_probability,
            "calibration": [asdict(part) for part in calibration(answers, positive)],
            "confusion": answers.confusion.tolist(),
        }
        results.append(result)
    return {
        "name": name,
        "rows": len(first),
        "class_counts": first.confusion.sum(axis=1).tolist(),
        "positive_rate": None if positive is None else float(first.class_rates[positive]),
        "results": results,
        "column": column,
    }
