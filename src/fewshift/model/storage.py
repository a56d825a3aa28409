"""A model as files: its structure in JSON and its arrays in npz, with nothing pickled.

The one exception is a user's own estimator, whose bytes cloudpickle writes.
"""

import json
import re
import zipfile
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

import fewshift
from fewshift.drift.profile import AnswerProfile, Profile
from fewshift.errors import FewshiftError, InputError
from fewshift.model import steps
from fewshift.model.blend import Blend, Decision
from fewshift.model.explainer import Reference
from fewshift.model.model import Member, Model
from fewshift.model.sentences import SentenceEncoder
from fewshift.model.steps._words import Sentences, Terms, Tfidf
from fewshift.model.word_use import WordUse
from fewshift.tables.schema import Schema

FORMAT = 3
_STRUCTURE, _ARRAYS = "model.json", "arrays.npz"

_STORED: tuple[Any, ...] = (
    *(Model, Member, Blend, Profile, Decision, Reference, AnswerProfile, WordUse),
    *(Terms, Tfidf, Sentences, SentenceEncoder),
    *(kind for kind in vars(steps).values() if is_dataclass(kind) and kind is not steps.Foreign),
)
# A tag is its class's name in snake case. It and the fields are part of the format, so a class that
# is renamed keeps its tag here.
_TAGS = {kind: re.sub(r"\B(?=[A-Z])", "_", kind.__name__).lower() for kind in _STORED}
_TAGS[steps.Widen] = "spread"
_TYPES = {tag: kind for kind, tag in _TAGS.items()}
_RENAMED = {"lean": "decision_offset"}  # fields as format 1 calls them


def save_model(model: Model, folder: str | Path) -> None:
    structure, arrays = pack(model)
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / _ARRAYS, allow_pickle=False, **arrays)
    (folder / _STRUCTURE).write_text(structure, encoding="utf-8")


def load_model(folder: str | Path) -> Model:
    """A model that holds a user's own estimator runs that estimator's code, so it must be trusted."""
    folder = Path(folder)
    try:
        structure = (folder / _STRUCTURE).read_text(encoding="utf-8")
        _check_format(json.loads(structure))
        with (folder / _ARRAYS).open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            return unpack(structure, dict(arrays))
    except FewshiftError:
        raise
    except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise FewshiftError(
            f"The model in {folder} is incomplete or damaged ({type(error).__name__}: {error}). "
            "Restore it from a backup, or train again."
        ) from error


def pack(model: Model) -> tuple[str, dict[str, NDArray]]:
    writer = _Writer()
    root = writer.write(model)
    document = {"format": FORMAT, "written_by": fewshift.__version__, "model": root}
    return json.dumps({**document, "objects": writer.objects}), writer.arrays


def unpack(structure: str, arrays: dict[str, NDArray]) -> Model:
    document = json.loads(structure)
    _check_format(document)
    built: list[Any] = []
    for entry in document["objects"]:
        built.append(_build(entry, built, arrays))
    return _read(document["model"], built, arrays)


def _check_format(document: dict[str, Any]) -> None:
    if document["format"] > FORMAT:
        raise InputError(
            f"This model is stored in format {document['format']} by fewshift "
            f"{document.get('written_by', '?')}, and this fewshift reads up to format {FORMAT}. "
            "Upgrade fewshift."
        )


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
        if type(value) not in _TAGS:
            raise TypeError(f"A {type(value).__name__} is not plain data, so it cannot be stored.")
        parts = {field.name: self.write(getattr(value, field.name)) for field in fields(value)}
        return {"type": _TAGS[type(value)], "fields": parts}


def _read(value: Any, built: list[Any], arrays: dict[str, NDArray]) -> Any:
    if isinstance(value, list):
        return [_read(item, built, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        return arrays[content]
    if kind == "object":
        return built[content]
    items = _read(content, built, arrays)
    return (
        np.array(items, object) if kind == "cells" else {"tuple": tuple, "pairs": dict}[kind](items)
    )


def _build(entry: dict[str, Any], built: list[Any], arrays: dict[str, NDArray]) -> Any:
    tag = entry["type"]
    if tag == "schema":
        return Schema.from_dict(entry["schema"])
    if tag == "foreign":
        try:
            estimator = cloudpickle.loads(_read(entry["pickle"], built, arrays).tobytes())
            return steps.Foreign(estimator, _read(entry["shares"], built, arrays))
        except (ImportError, AttributeError) as error:
            raise FewshiftError(
                f"This model holds an estimator of your own, which cannot be loaded here: {error}. "
                "Install the code that defines it."
            ) from error
    if tag == "estimator" and entry["class"] in fewshift.__all__:
        estimator = getattr(fewshift, entry["class"])(**_read(entry["parameters"], built, arrays))
        vars(estimator).update(_read(entry["state"], built, arrays))
        return estimator
    if tag not in _TYPES:
        raise InputError(f"This model has a step, {tag!r}, that needs a newer fewshift. Upgrade.")
    return _TYPES[tag](
        **{_RENAMED.get(k, k): _read(v, built, arrays) for k, v in entry["fields"].items()}
    )
