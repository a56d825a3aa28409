"""A version's held-out answers, their figures and its card, as files of its run."""

import json
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.model.decision import AnsweredRows
from fewshift.registry.runs import Run, read_json
from fewshift.registry.store import Store, require_own_files

_FORMAT = 1
_ANSWERS, _FIGURES = "held-out.npz", "figures.json"
_TABLES = ("scored", "source", "target", "own")


@dataclass(frozen=True)
class HeldOut:
    """Probabilities and classes of rows, with no id and no feature.

    ``scored`` are the rows behind the version's score; ``decided``, ``groups`` and each column of
    ``segments`` have an entry for each. A decision is fitted on ``source``, ``target`` and ``own``,
    as in `fit_decision`.
    """

    scored: AnsweredRows
    decided: NDArray
    groups: NDArray
    segments: dict[str, list[tuple[str, NDArray]]]
    source: AnsweredRows | None
    target: AnsweredRows | None
    own: AnsweredRows | None


def log_held_out(store: Store, run_id: str, held: HeldOut, figures: dict[str, Any]) -> None:
    """Write both files. The figures come last, so a run that has them has the answers too."""
    names = {column: [name for name, _ in parts] for column, parts in held.segments.items()}
    codes = np.zeros((len(names), len(held.decided)), np.int16)
    for line, parts in zip(codes, held.segments.values(), strict=True):
        for code, (_, rows) in enumerate(parts):
            line[rows] = code
    arrays: dict[str, Any] = {"decided": held.decided, "groups": held.groups, "segments": codes}
    for table in _TABLES:
        if (rows := getattr(held, table)) is not None:
            arrays |= {f"{table}.{key}": v for key, v in vars(rows).items() if v is not None}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, _ANSWERS)
        np.savez_compressed(path, format=_FORMAT, names=json.dumps(names), **arrays)
        store.client.log_artifact(run_id, str(path))
    run = Run(store, store.client.get_run(run_id).info.experiment_id, run_id)
    run.log_json(_FIGURES, {"format": _FORMAT, **figures})


def read_held_out(store: Store, run_id: str) -> HeldOut | None:
    """Return a run's held-out answers, or None if it kept none."""
    if _ANSWERS not in {file.path for file in store.client.list_artifacts(run_id)}:
        return None
    with (
        tempfile.TemporaryDirectory() as folder,
        np.load(store.client.download_artifacts(run_id, _ANSWERS, folder)) as arrays,
    ):
        stored = dict(arrays)
    _require_known(int(stored["format"]), _ANSWERS)
    tables: dict[str, Any] = dict.fromkeys(_TABLES)
    for table in _TABLES:
        parts = {key.split(".")[1]: v for key, v in stored.items() if key.startswith(f"{table}.")}
        tables[table] = AnsweredRows(**parts) if parts else None
    columns = zip(json.loads(str(stored["names"])).items(), stored["segments"], strict=True)
    segments = {
        column: [(name, np.flatnonzero(codes == code)) for code, name in enumerate(names)]
        for (column, names), codes in columns
    }
    return HeldOut(decided=stored["decided"], groups=stored["groups"], segments=segments, **tables)


def read_figures(store: Store, run_id: str) -> dict[str, Any]:
    """Return a version's figures. Before 0.3 some were in its summary, and the rest are absent."""
    for file in (_FIGURES, "summary.json"):
        with suppress(MlflowException, OSError):
            figures = read_json(store, run_id, file)
            _require_known(figures.pop("format", 0), file)
            return figures
    return {}


def log_card(store: Store, run_id: str, page: str) -> None:
    """Replace the model card among a run's files, which must be this store's own."""
    info = store.client.get_run(run_id).info
    require_own_files(store, info.experiment_id, [info.artifact_uri])
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "card.html")).write_text(page, encoding="utf-8")
        # The client remembers where a run id's files lay, even in another copy of the store.
        get_artifact_repository(info.artifact_uri, tracking_uri=store.uri).log_artifact(str(path))


def _require_known(stored: int, file: str) -> None:
    if stored > _FORMAT:
        raise InputError(
            f"The version's {file} has format {stored}, and this fewshift reads up to {_FORMAT}. "
            "Upgrade fewshift."
        )
