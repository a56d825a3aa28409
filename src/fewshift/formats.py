"""The formats of all that fewshift stores, and the upgrades from older ones.

Every reader passes its document through `upgrade`, so no other code knows an old format. An upgrade
is a pure function from document to document. It describes the past, so it uses none of today's
classes and constants.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewshift.errors import InputError

Document = dict[str, Any]

# The number under which each kind of document is written.
FORMATS = {
    "arrivals": 1,
    "card": 2,
    "check": 1,
    "claims": 1,
    "contract": 4,
    "decision": 1,
    "deployment": 2,
    "estimator": 1,
    "event_counts": 1,
    "figures": 1,
    "held_out": 1,
    "history": 1,
    "job": 2,
    "life": 1,
    "model": 4,
    "record": 1,
    "schema": 4,
    "scored_cells": 1,
    "scored_rows": 1,
    "screening": 1,
    "serving_log": 1,
    "summary": 1,
}
# Prefect stores a deployment, so its number is a tag.
DEPLOYMENT_TAG = f"fewshift-format-{FORMATS['deployment']}"


def upgrade(kind: str, document: Mapping[str, Any], *, name: str | None = None) -> Document:
    """Return a stored document in today's format. One without a number has format 1.

    Raises InputError for a newer format, and there calls the document ``name``.

    >>> upgrade("job", {"format": 1, "recipe": "random-trees"})["recipes"]
    ['trees']
    """
    require_readable(kind, document, name=name)
    upgraded = dict(document)
    for last_format, step in _UPGRADES.get(kind, ()):
        if int(document.get("format", 1)) <= last_format:
            upgraded = step(upgraded)
    return upgraded | ({"format": FORMATS[kind]} if "format" in document else {})


def require_readable(kind: str, document: Mapping[str, Any], *, name: str | None = None) -> None:
    """Refuse a document that a later release wrote."""
    if not is_readable(kind, number := document.get("format", 1)):
        writer = f" of fewshift {document['written_by']}" if "written_by" in document else ""
        raise InputError(
            f"{name or f'This {kind}'} has format {number}{writer}, and this fewshift reads up to "
            f"format {FORMATS[kind]}. Upgrade fewshift."
        )


def is_readable(kind: str, number: object) -> bool:
    """Say whether a format is known, for readers that pass over a newer document."""
    return str(number).isdecimal() and int(str(number)) <= FORMATS[kind]


# Jobs, pickled estimators and deployments

_RECIPES_BEFORE_0_4: dict[str, Any] = {
    "random-trees": "trees",
    "smooth-kernel": {"adapt": "units", "classify": "kernel"},
    "shared-graph": "domain-graph",  # the nearest: no slot chooses the scaling
    "selected-graph": {"keep": 0.5, "adapt": "self-training", "classify": "graph"},
    "iml-graph": {"adapt": "self-training", "represent": "iml", "classify": "graph"},
    "iml": {"adapt": "repair", "represent": "iml", "classify": "neighbours"},
    "landmark-features": {"adapt": "repair", "represent": "landmarks", "classify": "logistic"},
    "transport-selection": {"keep": 0.5, "adapt": "repair", "classify": "kernel"},
}
_CLASSIFIERS_BEFORE_0_4 = {
    "random-trees": "trees",
    "slow-trees": "trees",
    "smooth-kernel": "kernel",
}


def _respell_job(job: Document) -> Document:
    """Rename the key ``recipe`` and old recipe names.

    ``recipes_as_written`` then stands in for ``recipes`` in the job's digest, or it would retrain.
    """
    if "recipe" in job:
        job = {"recipes": job["recipe"]} | {k: v for k, v in job.items() if k != "recipe"}
    written = job.get("recipes")
    if (recipes := _respelled(written)) is written:
        return job
    return job | {"recipes": recipes, "recipes_as_written": written}


def _complete_estimator(state: Document) -> Document:
    """Add the parameters that a pickled FewShiftClassifier lacks, and rename old recipe names."""
    added = {"decision": None, "trust": None, "text_model": None}
    return added | state | {"recipes": _respelled(state["recipes"])}


def _respelled(recipes: Any) -> Any:
    """Return recipes in today's names, or the very same object if none is old."""
    entries = recipes if isinstance(recipes, list | tuple) else [recipes]
    renamed = [_respelled_entry(entry) for entry in entries]
    return recipes if renamed == list(entries) else renamed


def _respelled_entry(entry: Any) -> Any:
    def classifier(name: Any) -> Any:
        return _CLASSIFIERS_BEFORE_0_4.get(name, name) if isinstance(name, str) else name

    if isinstance(entry, str):
        return _RECIPES_BEFORE_0_4.get(entry, entry)
    if not isinstance(entry, Mapping) or "classify" not in entry:
        return entry
    given = entry["classify"]
    is_grid = isinstance(given, list | tuple)
    return {
        **entry,
        "classify": type(given)(map(classifier, given)) if is_grid else classifier(given),
    }


def _resume_deployment(deployment: Document) -> Document:
    """Undo the pause that 0.1.0 left, with no tag, whenever ``schedule`` stopped.

    The document has Prefect's fields ``tags``, ``paused`` and ``work_pool_name``.
    """
    if "fewshift-format-2" in deployment["tags"]:
        return deployment
    return deployment | {
        "tags": [*deployment["tags"], "fewshift-format-2"],
        "paused": deployment["paused"] and deployment["work_pool_name"] is not None,
    }


# Contracts and claims


def _unlist_free_text(contract: Document) -> Document:
    """Make text that could not be read then an unlisted column, which the owner is told about.

    The document is the suite's ``meta.fewshift``.
    """
    if "set_aside" not in contract:
        return contract
    kept = {name: why for name, why in contract["set_aside"].items() if why != "free-text"}
    return contract | {"set_aside": kept}


def _complete_claims(claims: Document) -> Document:
    """Count a column with under 30 distinct quantiles as one whose values come in runs.

    Before 0.3.0 that was not recorded, and 0.3.0 did not tell such columns from seasonal ones. The
    reader adds the model's ``quantiles``, by column.
    """
    quantiles = claims["quantiles"]
    claims = {key: value for key, value in claims.items() if key != "quantiles"}
    if claims.get("in_runs") is not None:
        return {"seasonal": claims["in_runs"]} | claims
    coarse = (name for name, values in quantiles.items() if len(np.unique(values)) < 30)
    return claims | {"in_runs": tuple(coarse), "seasonal": ()}


# What runs leave in MLflow


def _complete_check(check: Document) -> Document:
    """Fill in the health check that a run of 0.1.0 did not describe."""
    return {"metric": None, "positive": None, "columns": []} | check


def _summary_with_findings(summary: Document) -> Document:
    """Make a finding of each sentence in a summary from before 0.4.0, with the version it is about.

    A new champion has learned new units and categories, but lost values are lost to it too.
    """
    health = summary.get("health") or {}
    outages = health.get("outages", ())
    lost = [o["finding"] for o in outages if o["kind"] not in ("units", "new_categories")]

    def version(text: str) -> int | None:
        if any(sentence in text for sentence in lost):
            return summary["champion"]
        return health.get("version", summary.get("version"))

    findings = [
        {"code": "stored", "text": text, "severity": severity, "version": version(text)}
        for severity in ("alert", "warning", "note")
        for text in summary.get(f"{severity}s", ())
    ]
    return {"findings": findings} | summary


# Schemas and models. A model's document is its model.json, with its ``arrays`` and, where the card
# or the estimator names it, the label of its ``positive`` class.


def _code_categories(schema: Document) -> Document:
    """Give a category one feature, its code, where it had an indicator for each level.

    Rare levels shared an indicator that unseen ones lacked, so they get codes of their own.
    """

    def coded(column: Document) -> Document:
        levels = [*column.get("categories", ()), *column.get("rare", ())]
        return column | {"categories": levels, "rare": [], "coded": True}

    return schema | {"columns": [coded(c) if _has_indicators(c) else c for c in schema["columns"]]}


def _has_indicators(column: Document) -> bool:
    return column["kind"] == "category" and not column.get("coded")


def _upgrade_first_model(document: Document) -> Document:
    """Give a model of 0.1.0 coded categories, a positive class and a reference of typical rows.

    A later release may have stored it again under its own number, so it is known by what it lacks.
    """
    if document["objects"][document["model"]["object"]]["fields"].get("reference"):
        return document
    editor = _ModelEditor(document)
    model, blend = editor.model, editor.fields(editor.model["blend"])
    if "lean" in blend:
        blend["decision_offset"] = blend.pop("lean")
    if model.get("positive") is None:
        offset = editor.array(blend["decision_offset"])
        model["positive"] = _positive(model["classes"]["tuple"], document.get("positive"), offset)
    if any(map(_has_indicators, editor.schema["columns"])):
        _restore_indicators(editor)
    model["reference"] = editor.add("reference", **_reference(editor))
    return editor.document


def _join_profiles(document: Document) -> Document:
    """Move a model's reference and its expected answers into its profile."""
    editor = _ModelEditor(document)
    model, profile = editor.model, editor.profile
    # Before 0.2.0 no answers were kept. No batch departs from a summary of none.
    answers = model.pop("expected", None) or editor.add(
        "answer_profile", classes=model["classes"], positive=model["positive"]
    )
    profile |= editor.fields(model.pop("reference")) | {"answers": answers}
    for key in ("coded", "singletons"):
        profile.setdefault(key, editor.stored(()))
    return editor.document


class _ModelEditor:
    """A copy of a model's document, whose objects and arrays can be changed and added to."""

    def __init__(self, document: Document) -> None:
        self._objects = [
            entry | {key: dict(entry[key]) for key in ("fields", "schema") if key in entry}
            for entry in document["objects"]
        ]
        self._arrays = dict(document["arrays"])
        self.document = document | {"objects": self._objects, "arrays": self._arrays}
        self.model = self.fields(document["model"])
        self.profile = self.fields(self.model["profile"])
        self.schema = self._objects[self.model["schema"]["object"]]["schema"]

    def fields(self, pointer: Document) -> Document:
        return self._objects[pointer["object"]]["fields"]

    def array(self, pointer: Document) -> NDArray:
        return self._arrays[pointer["array"]]

    def stored(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return {"tuple": [self.stored(item) for item in value]}
        if isinstance(value, np.ndarray):
            self._arrays[name := f"added{len(self._arrays)}"] = value
            return {"array": name}
        return value

    def add(self, tag: str, **fields: Any) -> Document:
        stored = {name: self.stored(value) for name, value in fields.items()}
        self._objects.append({"type": tag, "fields": stored})
        return {"object": len(self._objects) - 1}


def _positive(classes: list[Any], label: Any, decision_offset: NDArray) -> int | None:
    """Return the code of a label, or else of the one of two classes that decisions favour."""
    for same in (lambda c: c == label, lambda c: str(c).casefold() == str(label).casefold()):
        if label is not None and (found := list(filter(same, classes))):
            return classes.index(found[0])
    return int(decision_offset[1] >= decision_offset[0]) if len(classes) == 2 else None


def _restore_indicators(editor: _ModelEditor) -> None:
    """Code the categories, and start each member with a step that turns codes into indicators."""
    model, profile = editor.model, editor.profile
    edges, shares = editor.array(profile["edges"]), editor.array(profile["shares"])
    steps, starts, summaries, coded, singletons = [], [0], [], [], []
    for index, column in enumerate(editor.schema["columns"]):
        start, place = starts[-1], np.array([index])
        if not _has_indicators(column):
            steps.append(editor.add("columns", kept=place))
            summaries.append((edges[:, start], shares[:, start]))
            starts.append(start + 1)
            continue
        listed, rare = len(column.get("categories", ())), len(column.get("rare", ()))
        starts.append(start + listed + bool(rare))
        # A row for each listed level, each rare one, an unseen one, and a gap.
        slots = np.r_[np.arange(listed), np.full(rare, listed), -1, -1]
        table = (slots[:, None] == np.arange(listed + bool(rare))).astype(np.float32)
        table[-1] = np.nan
        steps.append(editor.add("lookup", columns=place, tables=(table,)))
        block = slice(start, starts[-1])
        is_set = (shares[:-2, block] * (edges[:, block] > 0.5)).sum(axis=0, dtype=float)
        levels, gaps = table[:-2] @ (is_set / table[:-2].sum(axis=0)), shares[-1, start]
        summaries.append(_category_summary(levels, gaps, len(edges)))
        coded.append(index)
        singletons.append(float(levels[listed:].sum()))
    expand = editor.add("beside", paths=tuple((step,) for step in steps))
    for member in map(editor.fields, model["members"]["tuple"]):
        member["path"] = {"tuple": [expand, *member["path"]["tuple"]]}
    relied_on = np.logical_or.reduceat(editor.array(model["relies_on"]), starts[:-1])
    model["relies_on"] = editor.stored(relied_on)
    new_edges, new_shares = map(np.column_stack, zip(*summaries, strict=True))
    profile["edges"] = editor.stored(new_edges)
    profile["shares"] = editor.stored(new_shares.astype(np.float32))
    profile["coded"] = editor.stored(tuple(coded))
    profile["singletons"] = editor.stored(tuple(singletons))
    editor.schema |= _code_categories(editor.schema)


_NAMED_LEVELS = 6  # that have a bin of a profile to themselves: unlisted ones, and the commonest


def _category_summary(levels: NDArray, gaps: float, n_edges: int) -> tuple[NDArray, NDArray]:
    """Return a coded column's edges and shares in a profile, from its listed levels' shares."""
    named = np.r_[len(levels), np.argsort(-levels, kind="stable")][:_NAMED_LEVELS]
    levels = np.append(levels, max(1 - gaps - levels.sum(), 0))
    bins = _NAMED_LEVELS + np.arange(len(levels)) % (n_edges + 1 - _NAMED_LEVELS)
    bins[named] = np.arange(len(named))
    edges = np.pad(named, (0, n_edges - len(named)), constant_values=-1).astype(float)
    return edges, np.append(np.bincount(bins, levels, n_edges + 1), gaps)


def _reference(editor: _ModelEditor) -> dict[str, NDArray | None]:
    """Approximate the quantiles that explanations start from by the profile's nine."""
    columns, edges = editor.schema["columns"], editor.array(editor.profile["edges"])
    shares = editor.array(editor.profile["shares"]).astype(float)
    is_wide = len(columns) > 256
    if is_wide and editor.schema["sparse"]:
        sizes = np.where(edges[-1] > 1e-6, edges[-1], 1)
        density = (shares[:-2] * (edges > sizes * 1e-3)).sum(axis=0)
        return {"quantiles": sizes[None].astype(np.float32), "density": density}
    count = 32 if is_wide else 100
    levels, quantiles = (np.arange(count) + 0.5) / count, []
    for column, points, in_bins in zip(columns, edges.T, shares.T, strict=True):
        mass = in_bins[:-2]
        if column["kind"] == "category":
            points, mass = _level_masses(points, in_bins, len(column["categories"]))
        elif column["kind"] == "boolean":
            points = points.round()
        else:  # a bin lies at its middle, unless a quantile repeats its upper edge
            middles = (points + np.append(points[1], points[:-1])) / 2
            points = np.where(np.diff(points, append=np.inf) == 0, points, middles)
        beyond = np.nan if in_bins[-1] > 0 else points[mass.argmax()]
        quantiles.append(np.sort(np.append(points, beyond)[np.searchsorted(mass.cumsum(), levels)]))
    return {"quantiles": np.column_stack(quantiles).astype(np.float32), "density": None}


def _level_masses(edges: NDArray, shares: NDArray, n_listed: int) -> tuple[NDArray, NDArray]:
    """Return a coded column's codes and their shares. Levels that share a bin split it evenly."""
    codes, named = np.arange(n_listed + 1), edges[edges >= 0].astype(int)
    bins = _NAMED_LEVELS + codes % (len(edges) + 1 - _NAMED_LEVELS)
    bins[named] = np.arange(len(named))
    return codes, shares[bins] / np.bincount(bins)[bins]


# Each upgrade, in order, with the last format that may need it. Where that is today's, a release
# changed the document without raising its number, and the upgrade leaves a newer one alone.
_UPGRADES: dict[str, list[tuple[int, Callable[[Document], Document]]]] = {
    "check": [(1, _complete_check)],
    "claims": [(1, _complete_claims)],
    "contract": [(2, _unlist_free_text)],
    "deployment": [(1, _resume_deployment)],
    "estimator": [(1, _complete_estimator)],
    "job": [(1, _respell_job)],
    "model": [(3, _upgrade_first_model), (3, _join_profiles)],
    "schema": [(3, _code_categories)],
    "summary": [(1, _summary_with_findings)],
}
