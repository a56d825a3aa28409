"""Score stored versions, and foreign MLflow models, side by side on a labelled table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.errors import InputError, without_credentials
from fewshift.evaluation.metrics import Metric, Predictions
from fewshift.evaluation.scores import Judged
from fewshift.evaluation.segments import holds_dates, split_rows
from fewshift.findings import counted, listed, quoted
from fewshift.gate.incumbent import decided_like
from fewshift.gate.memory import Fingerprints
from fewshift.jobs.job_file import read_options
from fewshift.jobs.workspace import Workspace, model_reference
from fewshift.registry.incumbent import ask_incumbent
from fewshift.registry.package import Package
from fewshift.registry.state import CHAMPION, find_version, resolve
from fewshift.registry.store import Store, open_store
from fewshift.registry.versions import load_version
from fewshift.report.evaluation import EvaluatedVersion, Evaluation, Segment
from fewshift.report.evaluation_page import write_evaluation_page
from fewshift.tables.labels import encode_labels, match_labels, near_classes
from fewshift.tables.names import SUGGESTED, Roles, find_column, match_column
from fewshift.tables.numbers import parse_numbers
from fewshift.tables.options import ReadOptions
from fewshift.tables.read import read_table
from fewshift.tables.row_ids import fingerprint_values
from fewshift.tables.storage import absolute
from fewshift.tables.table import Table

# --- What a labelled table gives an evaluation: its classes, weights and groups.


# With fewer rows of a class than this, intervals are too narrow.
_FEW_ROWS = 10
# More unknown labels than this are a wrong column, not new classes.
_MOST_NEW_CLASSES = 20


def read_truth(
    cells: pd.Series, trained: Sequence[tuple[Any, ...]], origin: str, warnings: list[str]
) -> tuple[tuple[Any, ...], NDArray]:
    """Return the ``trained`` classes and any new ones, and each row's code; -1 is no label."""
    classes: tuple[Any, ...] = () if trained else encode_labels(cells).classes
    for own in trained:
        codes = match_labels(own, classes)
        classes += tuple(label for label, code in zip(own, codes, strict=True) if code < 0)
    truth = match_labels(cells, classes)
    if (truth == -1).all():
        raise InputError(f"No row of {origin} has a label in column {quoted(cells.name)}.")
    if unlabelled := int((truth == -1).sum()):
        warnings.append(f"Left out {counted(unlabelled, 'row')} without a label.")
    if not (unknown := truth == -2).any():
        return classes, truth
    new = encode_labels(cells[unknown]).classes
    near = near_classes(new[:100], classes)
    if (
        near
        or unknown.sum() > (truth >= 0).sum()
        or len(new) > max(_MOST_NEW_CLASSES, len(classes))
    ):
        hints = [f" {quoted(label)} is near {quoted(known)}." for label, known in near.items()]
        raise InputError(
            f"Column {quoted(cells.name)} of {origin} has the unknown label {listed(new)} in "
            f"{counted(int(unknown.sum()), 'row')}. The classes are {listed(classes, 10)}."
            + "".join(hints[:3])
        )
    warnings.append(
        f"No version knows the label {listed(new)}. It counts as a class that is always missed, in "
        f"{counted(int(unknown.sum()), 'row')}."
    )
    return classes + new, match_labels(cells, classes + new)


def read_weights(
    table: Table, roles: Roles, labelled: NDArray, warnings: list[str], *, required: bool
) -> tuple[NDArray, tuple[str, ...]]:
    """Multiply the job's weight by that of `suggest`, and name the columns that gave them."""
    frame, weights, used = table.frame, np.ones(len(table.frame)), []
    if required:
        find_column(frame, str(roles.weight), table.origin)
    elif roles.weight and match_column(frame, roles.weight) is None:
        warnings.append(f"There is no column {quoted(roles.weight)}, so every row counts the same.")
    for name in dict.fromkeys(match_column(frame, name) for name in (roles.weight, SUGGESTED)):
        if name is None:
            continue
        numbers, wrong = parse_numbers(frame[name])
        if name == SUGGESTED:  # a row that was not suggested counts as an average one
            known = numbers[labelled & ~np.isnan(numbers)]
            numbers = np.where(
                np.isnan(numbers) & ~wrong, known.mean() if len(known) else 1, numbers
            )
        if (faulty := labelled & ~(np.isfinite(numbers) & (numbers >= 0))).any():
            at = int(faulty.argmax())
            cell = "empty" if pd.isna(frame[name].iloc[at]) else quoted(frame[name].iloc[at])
            raise InputError(
                f"The weight {quoted(name)} is {cell} in {table.locate(at)}. A weight is a number "
                "of 0 or more."
            )
        weights = weights * numbers
        used.append(str(name))
    return weights, tuple(used)


def read_groups(frame: pd.DataFrame, roles: Roles) -> NDArray:
    """Number the rows, alike within a group. A row without a group is its own."""
    alone = np.arange(len(frame))
    if (name := match_column(frame, roles.group)) is None:
        return alone
    prints = fingerprint_values(frame[name])
    return np.where(prints == 0, alone, len(frame) + pd.factorize(prints)[0])


def positive_class(
    asked: str | None, first: Package | None, classes: tuple[Any, ...], truth: NDArray
) -> int | None:
    """Return the class that was asked for, else the job's, else the rarer of two."""
    label, known = asked, classes
    if first is not None:
        model = first.contender.model
        known = model.classes
        label = known[model.positive] if label is None and model.positive is not None else label
    if label is None:
        return int(np.bincount(truth, minlength=2)[:2].argmin()) if len(known) == 2 else None
    code = int(match_labels([label], classes)[0])
    if code < 0:
        raise InputError(f"--positive {label} is not one of the classes, {listed(classes, 10)}.")
    return code


def few_rows_warnings(rows: Judged, classes: tuple[Any, ...]) -> list[str]:
    counts = np.bincount(rows.truth, minlength=len(classes))
    if np.count_nonzero(counts) == 1:
        return [
            f"Every row has the label {quoted(classes[counts.argmax()])}, so the scores say little."
        ]
    few = [label for label, count in zip(classes, counts, strict=True) if 0 < count < _FEW_ROWS]
    return (
        [f"Fewer than {_FEW_ROWS} rows have the label {listed(few)}: the scores are rough."]
        if few
        else []
    )


# --- Score stored versions, and foreign MLflow models, side by side on a labelled table.


@dataclass(frozen=True)
class _StoredVersion:
    """A version that fewshift made, and how the table is read for it."""

    name: str
    version: int
    package: Package
    options: ReadOptions

    def __str__(self) -> str:
        return f"{self.name}/{self.version}"


def evaluate_models(
    workspace: Workspace,
    models: Sequence[str],
    table: Any,
    *,
    read: Mapping[str, Any] | None = None,
    out: str | None = None,
    **choices: Any,
) -> tuple[Evaluation, str]:
    """Compare models on a labelled table, write the page, and return both.

    A model is NAME, NAME@alias, NAME/version or any address of an MLflow model. The ``choices`` are
    the command's options.
    """
    store, found, warnings = open_store(workspace.root), {}, []
    for text in models:
        if str(model := _load(store, text, read or {})) in found:
            warnings.append(f"{text} is {model} again, which is scored once.")
        found[str(model)] = model
    evaluation = _evaluate(store, list(found.values()), table, read or {}, warnings, **choices)
    name = next(
        (model.name for model in found.values() if isinstance(model, _StoredVersion)), "foreign"
    )
    page = absolute(out or workspace.report(name, "evaluation"))
    write_evaluation_page(page, evaluation)
    return evaluation, page


def _load(store: Store, text: str, read: Mapping[str, Any]) -> _StoredVersion | str:
    """Load a version, or return the address of a model that fewshift did not make."""
    if ":/" in text or Path(text, "MLmodel").is_file():
        return text
    name, wanted = model_reference(text)
    number = resolve(store, name, CHAMPION if wanted is None else wanted)
    if "fewshift.inputs" not in find_version(store, name, number).tags:
        return f"models:/{name}/{number}"
    package = load_version(store, name, number)
    return _StoredVersion(name, number, package, read_options(package.options, dict(read)))


def _evaluate(
    store: Store,
    models: Sequence[_StoredVersion | str],
    location: Any,
    read: Mapping[str, Any],
    warnings: list[str],
    *,
    by: str | Sequence[str] | None = None,
    period: str | None = None,
    label: str | None = None,
    weight: str | None = None,
    positive: str | None = None,
    unseen_only: bool = False,
) -> Evaluation:
    """Score each model on the labelled rows, and compare the others with the first.

    The first version's job names the label, the weight, the group and the positive class.
    """
    versions = [model for model in models if isinstance(model, _StoredVersion)]
    first = versions[0].package if versions else None
    roles = first.roles if first else Roles()
    roles = replace(roles, label=label or roles.label, weight=weight or roles.weight)
    if roles.label is None:
        raise InputError("No model is fewshift's, so name the true classes with --label.")
    tables = _tables(versions, location, roles, read)
    table, notes = tables[0], [note for table in tables for note in table.notes]
    columns = _segment_columns(table, [by] if isinstance(by, str) else by or (), period)
    cells = table.frame[find_column(table.frame, roles.label, table.origin)]
    trained = [version.package.contender.model.classes for version in versions]
    classes, truth = read_truth(cells, trained, table.origin, warnings)
    weights, weighted_by = read_weights(table, roles, truth >= 0, warnings, required=bool(weight))
    rows = np.flatnonzero((truth >= 0) & (weights > 0))
    if not len(rows):
        raise InputError(f"No labelled row of {table.origin} has a weight above 0.")
    pairs = list(zip(versions, tables, strict=False))
    answered = {str(v): _answers(v, own, rows, classes, notes) for v, own in pairs}
    learned = {str(v): _learned(v.package, own.frame.iloc[rows]) for v, own in pairs}
    seen = np.any([np.zeros(len(rows), bool), *learned.values()], axis=0)
    warnings += _learned_warnings(learned, seen, leave_out=unseen_only)
    if unseen_only:
        unseen = np.flatnonzero(~seen)
        rows, answered = rows[unseen], {key: given.take(unseen) for key, given in answered.items()}
    judged = Judged(
        truth[rows],
        weights[rows],
        read_groups(table.frame, roles)[rows],
        positive_class(positive, first, classes, truth[rows]),
        _costs(versions, classes, warnings),
    )
    frame, entries, answers = table.frame.iloc[rows], [], []
    for model in models:
        if isinstance(model, _StoredVersion):
            count = int(learned[str(model)].sum())
            entries.append(EvaluatedVersion(model.name, model.version, count))
            answers.append(answered[str(model)])
        else:
            entries.append(EvaluatedVersion(without_credentials(model), None, None))
            answers.append(
                _foreign(store, model, frame, roles, classes, judged, versions, warnings)
            )
    warnings += few_rows_warnings(judged, classes)
    splits = {column: split_rows(frame[column], period) for column in columns}
    warnings += [split.remark for split in splits.values() if split.remark]
    return Evaluation(
        table.origin,
        tuple(entries),
        classes,
        None if judged.positive is None else classes[judged.positive],
        first.contender.claims.metric if first else Metric().name,
        weighted_by,
        _segment(None, "all", judged, answers),
        next(iter(columns), None),
        tuple(
            _segment(column, name, judged.take(some), [given.take(some) for given in answers])
            for column, split in splits.items()
            for name, some in split.segments
        ),
        tuple(warnings),
        tuple(dict.fromkeys(notes)),
    )


def _segment_columns(table: Table, names: Sequence[str], period: str | None) -> list[str]:
    columns = list(dict.fromkeys(find_column(table.frame, name, table.origin) for name in names))
    if period and not any(holds_dates(table.frame[column]) for column in columns):
        raise InputError("--period needs dates, and no column of --by holds any.")
    return columns


def _foreign(
    store: Store,
    uri: str,
    frame: pd.DataFrame,
    roles: Roles,
    classes: tuple[Any, ...],
    rows: Judged,
    versions: Sequence[_StoredVersion],
    warnings: list[str],
) -> Predictions:
    """Ask a foreign model. With probabilities, it gets the first version's decision."""
    answers, has_probabilities = ask_incumbent(store, uri, frame, roles, classes, rows.positive)
    shown = without_credentials(uri)
    if (answers.codes == len(classes)).any():
        raise InputError(f"{shown} answers a class that is not among {listed(classes, 10)}.")
    warnings.append(f"{shown} is not fewshift's, so the rows that it learned from are not known.")
    if not has_probabilities:
        warnings.append(f"{shown} gives no probabilities: only scores of its decisions are fair.")
    elif versions:
        model = versions[0].package.contender.model
        answers = decided_like(model, classes, answers, rows.truth, rows.weights)
        warnings.append(f"{shown} is given the decision of {versions[0]}, in place of its own.")
    return replace(answers, probabilities=answers.probabilities[:, :-1])


def _segment(column: str | None, name: str, rows: Judged, answers: list[Predictions]) -> Segment:
    counts = np.bincount(rows.truth, minlength=answers[0].probabilities.shape[1])
    rate = np.nan
    if rows.positive is not None:
        rate = float(np.average(rows.truth == rows.positive, weights=rows.weights))
    results = tuple(rows.compare(answers))
    return Segment(name, len(rows.truth), counts.tolist(), rate, results, column)


def _tables(
    versions: Sequence[_StoredVersion], location: Any, roles: Roles, read: Mapping[str, Any]
) -> list[Table]:
    """Read the table as each version would to predict."""
    if not versions:
        return [read_table(location, read_options(ReadOptions(), dict(read)), roles)]
    tables = [
        read_table(
            location,
            v.options,
            replace(v.package.roles, label=roles.label),
            v.package.contender.model.schema,
        )
        for v in versions
    ]
    if len({len(table.frame) for table in tables}) > 1:
        raise InputError(
            f"The versions' `read` keys find different numbers of rows in {tables[0].origin}. "
            "Settle how it is read with --read."
        )
    return tables


def _answers(
    version: _StoredVersion,
    table: Table,
    rows: NDArray,
    classes: tuple[Any, ...],
    notes: list[str],
) -> Predictions:
    """Return a version's answers, with a column for each of ``classes``."""
    model = version.package.contender.model
    try:
        encoded = model.schema.encode(
            table.frame.iloc[rows], model.needed, lambda at: table.locate(rows[at])
        )
    except InputError as error:
        raise InputError(f"{version} cannot score {table.origin}. {error}") from None
    oddities = encoded.oddities
    empty = {name: count for name, count in oddities.gaps.items() if count == len(rows)}
    notes += [
        f"{version}: {note}" for note in replace(oddities, extra=(), moved=(), gaps=empty).notes
    ]
    own, places = model.predict_encoded(encoded.values), match_labels(model.classes, classes)
    probabilities = np.zeros((len(rows), len(classes)))
    probabilities[:, places] = own.probabilities
    return Predictions(places[own.codes], probabilities)


def _learned(package: Package, frame: pd.DataFrame) -> NDArray:
    contender = package.contender
    return contender.memory.used(Fingerprints.of(frame, package.roles, contender.model))


def _learned_warnings(
    learned: Mapping[str, NDArray], seen: NDArray, *, leave_out: bool
) -> list[str]:
    total, shared = len(seen), int(seen.sum())
    if leave_out and shared == total:
        raise InputError(
            "Every row is one that a version learned from, so --unseen-only leaves none to score."
        )
    if leave_out:
        return [f"Left out {counted(shared, 'row')} that a version learned from."] if shared else []
    advice = " --unseen-only leaves them out." if shared < total else ""
    return [
        f"{version} learned from {count:,} of these {counted(total, 'row')}, or from rows with their "
        f"id, group or values, which flatters its scores.{advice}"
        for version, mask in learned.items()
        if (count := int(mask.sum()))
    ]


def _costs(
    versions: Sequence[_StoredVersion], classes: tuple[Any, ...], warnings: list[str]
) -> NDArray | None:
    """Return the costs of the first version that has any, by which all are judged."""
    priced = [(v, m) for v in versions if (m := v.package.contender.model).costs is not None]
    if not priced:
        return None
    version, model = priced[0]
    places = match_labels(classes, model.classes)
    if places.min() < 0:
        warnings.append(
            f"The cost is left out, since {version} has no cost for some of the classes."
        )
        return None
    if len(priced) < len(versions) or any(other.decision != model.decision for _, other in priced):
        warnings.append(
            f"The versions differ in their costs, and all are judged by those of {version}."
        )
    return np.asarray(model.costs)[np.ix_(places, places)]
