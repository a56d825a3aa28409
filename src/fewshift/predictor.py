"""The part of a stored version that answers rows, read without MLflow.

Importing MLflow and opening its store costs several times what scoring a small file does.
"""

import json
import os
import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from fewshift.columns import Roles, match_labels
from fewshift.errors import FewshiftError, InputError
from fewshift.model import Model, load_model
from fewshift.readers import ReadOptions

CARD_FORMAT = 2
DATA = Path("data", "fewshift")
_VERSION = """
    SELECT version, storage_location FROM model_versions
    WHERE name = :name AND workspace = 'default' AND current_stage != 'Deleted_Internal'
    AND version = coalesce(:number, (
        SELECT version FROM registered_model_aliases
        WHERE name = :name AND workspace = 'default' AND alias = :alias
    ))
"""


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


def embedded_predictor(
    workspace: Path, name: str, wanted: str | int
) -> tuple[int, Predictor] | None:
    """Return an alias's or a number's version from the workspace's own store, which is only read.

    Anything out of the ordinary gives None, and is left to the registry to follow or explain: a
    server, a moved folder, another schema, a missing version, a damaged one.
    """
    if os.environ.get("MLFLOW_TRACKING_URI"):
        return None
    store = workspace.resolve() / "mlruns"
    key: dict[str, object] = {"name": name, "alias": None, "number": None}
    key["alias" if isinstance(wanted, str) else "number"] = wanted
    with suppress(sqlite3.Error, OverflowError, OSError, LookupError, ValueError, FewshiftError):
        address = f"{(store / 'mlflow.db').as_uri()}?mode=ro"
        with closing(sqlite3.connect(address, uri=True)) as database:
            ((version, location),) = database.execute(_VERSION, key).fetchall()
        if str(location).startswith(own := f"{store.as_uri()}/"):
            return version, read_predictor(store / unquote(location.removeprefix(own)))
    return None


def _with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(v) if isinstance(v, list) else v for key, v in stored.items()}
