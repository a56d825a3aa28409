"""The part of a stored version that answers rows, read without MLflow."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fewshift.errors import InputError
from fewshift.model.model import Model
from fewshift.model.storage import load_model
from fewshift.tables.labels import match_labels
from fewshift.tables.names import Roles
from fewshift.tables.options import ReadOptions

CARD_FORMAT = 2
DATA = Path("data", "fewshift")


@dataclass(frozen=True)
class Predictor:
    """A model, and how its job read files."""

    model: Model
    roles: Roles
    options: ReadOptions


def read_card(folder: Path) -> dict[str, Any]:
    """Return what a version's folder says of its model, its roles and its job's reading."""
    if (folder / "MLmodel").exists() and not (folder / DATA).exists():
        raise InputError(
            "It was not made by fewshift. A job of another name can start from it, with the key "
            "`incumbent`."
        )
    text = (folder / DATA / "card.json").read_text(encoding="utf-8")
    if (card := json.loads(text, object_hook=_with_tuples))["format"] > CARD_FORMAT:
        raise InputError(
            f"It is stored in format {card['format']}, and this fewshift reads up to format "
            f"{CARD_FORMAT}. Upgrade fewshift."
        )
    return card


def read_predictor(folder: Path) -> Predictor:
    card, model = read_card(folder), load_model(folder / DATA)
    if model.positive is None and (positive := card["claims"]["positive"]) is not None:
        # Format 1 names the class that matters on the card alone.
        model = replace(model, positive=int(match_labels([positive], model.classes)[0]))
    return Predictor(model, Roles(**card["roles"]), ReadOptions(**card["read"]))


def _with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(v) if isinstance(v, list) else v for key, v in stored.items()}
