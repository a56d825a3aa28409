"""A model as files, read without MLflow: its structure in JSON and its arrays in npz.

Nothing is pickled but a user's own estimator, whose bytes cloudpickle writes.
"""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

import fewshift
from fewshift.drift.profile import AnswerProfile, Profile
from fewshift.errors import FewshiftError, InputError
from fewshift.events.schema import read_schema
from fewshift.formats import FORMATS, require_readable, upgrade
from fewshift.model import steps
from fewshift.model.blend import Blend, Decision
from fewshift.model.model import Member, Model
from fewshift.model.sentences import SentenceEncoder
from fewshift.model.trees import Forest, Trees
from fewshift.model.words import Sentences, Terms, Tfidf, WordUse
from fewshift.tables.names import Roles
from fewshift.tables.options import ReadOptions
from fewshift.tables.schema import Schema

DATA = Path("data", "fewshift")  # within a version's folder
_STRUCTURE, _ARRAYS = "model.json", "arrays.npz"

# A tag and its class's fields are part of the format, so a class that is renamed keeps its tag.
TAGS: dict[str, type] = {
    "model": Model,
    "member": Member,
    "blend": Blend,
    "decision": Decision,
    "profile": Profile,
    "answer_profile": AnswerProfile,
    "word_use": WordUse,
    "sentence_encoder": SentenceEncoder,
    "affine": steps.Affine,
    "beside": steps.Beside,
    "clip": steps.Clip,
    "columns": steps.Columns,
    "constant": steps.Constant,
    "fill": steps.Fill,
    "forest": Forest,
    "indicators": steps.Indicators,
    "kernel": steps.Kernel,
    "kernel_sum": steps.KernelSum,
    "linear": steps.Linear,
    "lookup": steps.Lookup,
    "native": steps.Native,
    "neighbours": steps.Neighbours,
    "polynomials": steps.Polynomials,
    "quadratic": steps.Quadratic,
    "ranks": steps.Ranks,
    "rebalance": steps.Rebalance,
    "rescale": steps.Rescale,
    "root": steps.Root,
    "sentences": Sentences,
    "softmax": steps.Softmax,
    "sparse_root": steps.SparseRoot,
    "spread": steps.Widen,
    "sum": steps.Sum,
    "terms": Terms,
    "tfidf": Tfidf,
    "trees": Trees,
    "unit_rows": steps.UnitRows,
}
_TAG_OF = {kind: tag for tag, kind in TAGS.items()}


@dataclass(frozen=True)
class Predictor:
    """A model, and how its job read files. ``claims`` are what its card says of its scores.

    ``audit`` is the job's share of unflagged rows that is marked for review.
    """

    model: Model
    roles: Roles
    options: ReadOptions
    claims: Mapping[str, Any] = field(default_factory=dict)
    audit: float = 0.0


def read_predictor(folder: Path) -> Predictor:
    """Read the part of a version's folder that answers rows."""
    card = _read_card(folder)
    model = load_model(folder / DATA, card["claims"]["positive"])
    quantiles = dict(zip(model.schema.names, model.profile.quantiles.T, strict=False))
    claims = upgrade("claims", card["claims"] | {"quantiles": quantiles})
    roles, options = Roles(**card["roles"]), ReadOptions(**card["read"])
    return Predictor(model, roles, options, claims, card.get("audit", 0.0))


def save_model(model: Model, folder: str | Path) -> None:
    structure, arrays = pack(model)
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / _ARRAYS, allow_pickle=False, **arrays)
    (folder / _STRUCTURE).write_text(structure, encoding="utf-8")


def load_model(folder: str | Path, positive: Any = None) -> Model:
    """Read a model. ``positive`` is the label of its positive class, if its card names one.

    A model that holds a user's own estimator runs that estimator's code, so it must be trusted.
    """
    folder = Path(folder)
    try:
        structure = (folder / _STRUCTURE).read_text(encoding="utf-8")
        require_readable("model", json.loads(structure))
        with (folder / _ARRAYS).open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            return unpack(structure, dict(arrays), positive)
    except FewshiftError:
        raise
    except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise FewshiftError(
            f"The model in {folder} is incomplete or damaged ({type(error).__name__}: {error}). "
            "Restore it from a backup, or train again."
        ) from error


def pack(model: Model) -> tuple[str, dict[str, NDArray]]:
    """Return a model's stored form: its structure as JSON, and its arrays."""
    writer = _Writer()
    root = writer.write(model)
    document = {"format": FORMATS["model"], "written_by": fewshift.__version__, "model": root}
    return json.dumps({**document, "objects": writer.objects}), writer.arrays


def unpack(structure: str, arrays: dict[str, NDArray], positive: Any = None) -> Model:
    """Build the model that `pack` took apart, in this release or an earlier one."""
    document = upgrade("model", json.loads(structure) | {"arrays": arrays, "positive": positive})
    return _Reader(document).read(document["model"])


class _Writer:
    """Lists each object once, after its parts, so that members still share steps when loaded."""

    def __init__(self) -> None:
        self.objects: list[dict[str, Any]] = []
        self.arrays: dict[str, NDArray] = {}
        self._written: dict[int, tuple[Any, dict[str, Any]]] = {}

    def write(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [self.write(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": [self.write(item) for item in value]}
        if isinstance(value, dict):
            return {"pairs": [[self.write(k), self.write(v)] for k, v in value.items()]}
        if id(value) not in self._written:
            self._written[id(value)] = value, self._reference(value)
        return self._written[id(value)][1]

    def _reference(self, value: Any) -> dict[str, Any]:
        if isinstance(value, np.ndarray):
            if value.dtype == object:
                return {"cells": self.write(value.tolist())}
            self.arrays[name := f"a{len(self.arrays)}"] = value
            return {"array": name}
        entry = self._entry(value)
        self.objects.append(entry)
        return {"object": len(self.objects) - 1}

    def _entry(self, value: Any) -> dict[str, Any]:
        if isinstance(value, Schema):
            return {"type": "schema", "schema": value.to_dict()}
        if isinstance(value, steps.Foreign):
            pickled = np.frombuffer(cloudpickle.dumps(value.estimator), np.uint8)
            return {
                "type": "foreign",
                "pickle": self.write(pickled),
                "shares": self.write(value.shares),
            }
        if hasattr(value, "get_params") and type(value).__name__ in fewshift.__all__:
            state = {k: v for k, v in vars(value).items() if k.endswith("_") and k[0] != "_"}
            return {
                "type": "estimator",
                "class": type(value).__name__,
                "parameters": self.write(value.get_params(deep=False)),
                "state": self.write(state),
            }
        if type(value) not in _TAG_OF:
            raise TypeError(f"A {type(value).__name__} is not plain data, so it cannot be stored.")
        parts = {f.name: self.write(getattr(value, f.name)) for f in fields(value)}
        return {"type": _TAG_OF[type(value)], "fields": parts}


class _Reader:
    """Builds each object of a document once."""

    def __init__(self, document: dict[str, Any]) -> None:
        self._entries, self._arrays = document["objects"], document["arrays"]
        self._built: dict[int, Any] = {}

    def read(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.read(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if kind == "array":
            return self._arrays[content]
        if kind == "object":
            if content not in self._built:
                self._built[content] = self._build(self._entries[content])
            return self._built[content]
        if kind == "cells":
            return np.array(self.read(content), object)
        return {"tuple": tuple, "pairs": dict}[kind](self.read(content))

    def _build(self, entry: dict[str, Any]) -> Any:
        tag = entry["type"]
        if tag == "schema":
            return read_schema(entry["schema"])
        if tag == "foreign":
            return steps.Foreign(_unpickled(self.read(entry["pickle"])), self.read(entry["shares"]))
        if tag == "estimator" and entry["class"] in fewshift.__all__:
            estimator = getattr(fewshift, entry["class"])(**self.read(entry["parameters"]))
            vars(estimator).update(self.read(entry["state"]))
            return estimator
        if tag not in TAGS:
            raise InputError(
                f"This model has a step, {tag!r}, that needs a newer fewshift. Upgrade."
            )
        return TAGS[tag](**{name: self.read(value) for name, value in entry["fields"].items()})


def _read_card(folder: Path) -> dict[str, Any]:
    """Return what a version's folder says of its model, its roles and its job's reading."""
    if (folder / "MLmodel").exists() and not (folder / DATA).exists():
        raise InputError(
            "It was not made by fewshift. A job of another name can start from it, with the key "
            "`incumbent`."
        )
    text = (folder / DATA / "card.json").read_text(encoding="utf-8")
    return upgrade("card", json.loads(text, object_hook=_with_tuples), name="It")


def _unpickled(pickled: NDArray) -> Any:
    try:
        return cloudpickle.loads(pickled.tobytes())
    except (ImportError, AttributeError) as error:
        raise FewshiftError(
            f"This model holds an estimator of your own, which cannot be loaded here: {error}. "
            "Install the code that defines it."
        ) from error


def _with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(v) if isinstance(v, list) else v for key, v in stored.items()}
