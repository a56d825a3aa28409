"""The part of a stored version that answers rows, read without MLflow."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fewshift.errors import InputError
from fewshift.formats import FORMATS, upgrade
from fewshift.model.model import Model
from fewshift.model.storage import load_model
from fewshift.tables.names import Roles
from fewshift.tables.options import ReadOptions

CARD_FORMAT = FORMATS["card"]  # TEMP
DATA = Path("data", "fewshift")


@dataclass(frozen=True)
class Predictor:
    """A model, and how its job read files. ``claims`` are what its card says of its scores."""

    model: Model
    roles: Roles
    options: ReadOptions
    claims: Mapping[str, Any] = field(default_factory=dict)


def read_card(folder: Path) -> dict[str, Any]:
    """Return what a version's folder says of its model, its roles and its job's reading."""
    if (folder / "MLmodel").exists() and not (folder / DATA).exists():
        raise InputError(
            "It was not made by fewshift. A job of another name can start from it, with the key "
            "`incumbent`."
        )
    text = (folder / DATA / "card.json").read_text(encoding="utf-8")
    return upgrade("card", json.loads(text, object_hook=_with_tuples), name="It")


def read_predictor(folder: Path) -> Predictor:
    card = read_card(folder)
    model = load_model(folder / DATA, card["claims"]["positive"])
    assert model.reference is not None
    quantiles = dict(zip(model.schema.names, model.reference.quantiles.T, strict=False))
    claims = upgrade("claims", card["claims"] | {"quantiles": quantiles})
    return Predictor(model, Roles(**card["roles"]), ReadOptions(**card["read"]), claims)


def _with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(v) if isinstance(v, list) else v for key, v in stored.items()}
