"""Choosing and removing a model's old versions and runs, with their files."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from mlflow.entities import LoggedModel, RunInfo, ViewType
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from fewshift.registry.history import (
    archive_tags,
    decision_tags,
    line_of_champions,
    versions_needed,
)
from fewshift.registry.runs import (
    ARRIVALS,
    KIND,
    PARENT,
    SERVED,
    SET_ASIDE,
    last_run,
    scoring_experiment,
)
from fewshift.registry.state import CHAMPION, ModelState
from fewshift.registry.store import Store, local_path, needing, pages, require_own_files

# Later runs and `status` read the newest run that has each of these tags.
_REMEMBERED = (ARRIVALS, "health", "outcome", "watched_files.json", SERVED, SET_ASIDE)
_PROGRESS_EVERY = 100

T = TypeVar("T")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OldRun:
    """A flow's run, with the child runs and logged models that go when it goes."""

    info: RunInfo
    children: tuple[RunInfo, ...]
    models: tuple[LoggedModel, ...]

    @property
    def locations(self) -> list[str]:
        return [self.info.artifact_uri, *(model.artifact_location for model in self.models)]


@dataclass(frozen=True)
class Removal:
    """What pruning removes. ``kept`` has the reason for each version that stays."""

    kept: dict[int, str]
    versions: tuple[int, ...]
    runs: tuple[OldRun, ...]

    def size(self) -> int | None:
        """Add up the bytes of the files, or return None if a server holds them."""
        folders = [local_path(location) for run in self.runs for location in run.locations]
        if None in folders:
            return None
        files = (path for folder in folders if folder for path in folder.rglob("*"))
        return sum(path.stat().st_size for path in files if path.is_file())


def plan_removal(store: Store, state: ModelState, keep: int, rollbacks: int) -> Removal:
    """Choose the versions that nothing needs, their runs, and runs older than the newest ``keep``."""
    newest = list(state.versions)[::-1][:keep]
    shared = _runs_of_other_models(store, state.name)
    kept = dict.fromkeys(newest, f"it is among the newest {keep}")
    kept |= {
        number: f"the model {shared[version.run_id]!r} uses its files"
        for number, version in state.versions.items()
        if version.run_id in shared
    }
    kept |= _in_use(state, rollbacks)
    kept = {number: kept[number] for number in state.versions if number in kept}
    versions = tuple(number for number in state.versions if number not in kept)

    spared = {state.versions[number].run_id for number in kept} | shared.keys()
    scoring = scoring_experiment(state.name)
    names = [state.name, *([scoring] if store.client.get_experiment_by_name(scoring) else [])]
    remembered = (last_run(store, name, tag) for name in names for tag in (None, *_REMEMBERED))
    spared |= {run.info.run_id for run in remembered if run}
    before = min((state.versions[number].creation_timestamp for number in newest), default=math.inf)
    runs = [run for name in names for run in _flow_runs(store, name)]
    # The job's lock does not keep its scoring out.
    ours = store.experiment_id(state.name)
    spared |= {
        info.run_id
        for info in (run.info for run in runs)
        if info.status == "RUNNING" and info.experiment_id != ours
    }
    old = (run for run in runs if run.info.run_id not in spared and run.info.start_time < before)
    return Removal(kept, versions, tuple(old))


def check_removal(store: Store, name: str, removal: Removal) -> None:
    """Refuse to prune if the files are another store's."""
    experiment = store.client.get_experiment(store.experiment_id(name))
    locations = [location for run in removal.runs for location in run.locations]
    with needing("MANAGE", "experiment", name):
        require_own_files(
            store, experiment.experiment_id, [experiment.artifact_location, *locations]
        )


def remove(store: Store, state: ModelState, removal: Removal) -> list[str]:
    """Remove the versions and then the runs, so that after a kill no version lacks its files.

    Return the locations whose files could not be deleted. Their runs stay, for a later try.
    """
    client, name, left = store.client, state.name, []
    with needing("MANAGE", "registered model", name):
        decisions = decision_tags(state.versions[number] for number in removal.versions)
        for key, text in archive_tags(decisions):
            client.set_model_version_tag(name, str(min(removal.kept)), key, text)
        for number in _with_progress(removal.versions, "versions"):
            client.delete_model_version(name, str(number))
    with needing("MANAGE", "experiment", name):
        for run in _with_progress(removal.runs, "runs"):
            if stuck := [place for place in run.locations if not _delete_files(store, place)]:
                left += stuck
            else:
                _delete_records(store, run)
    return left


def _with_progress(items: Sequence[T], what: str) -> Iterator[T]:
    for done, item in enumerate(items, 1):
        yield item
        if done % _PROGRESS_EVERY == 0:
            _log.info("Removed %s of %s %s", done, len(items), what)


def _in_use(state: ModelState, rollbacks: int) -> dict[int, str]:
    champion = state.aliases.get(CHAMPION)
    # A rollback passes over versions that are gone.
    line = [n for n in line_of_champions(state.history) if n in state.versions and n != champion]
    return {
        max(state.versions): "it is the newest",
        **{
            number: f"it is in the stage {version.current_stage}"
            for number, version in state.versions.items()
            if version.current_stage in ("Staging", "Production")
        },
        **versions_needed(state.history, rollbacks),
        **dict.fromkeys(line[-rollbacks:], "a rollback would restore it"),
        **{number: f"it is the {alias}" for alias, number in state.aliases.items()},
    }


def _runs_of_other_models(store: Store, name: str) -> dict[str, str]:
    """Map each run that another model's version came from to that model. A copy shares its files."""
    search = partial(store.client.search_model_versions, f"name != '{name}'", 1000)
    return {version.run_id: version.name for version in pages(search) if version.run_id}


def _flow_runs(store: Store, name: str) -> list[OldRun]:
    client, experiments = store.client, [store.experiment_id(name)]
    # On a server, the runs that were pruned before stay among the deleted ones until `mlflow gc`.
    view = ViewType.ACTIVE_ONLY if store.folder is None else ViewType.ALL

    def of_kind(kind: str) -> partial:
        return partial(client.search_runs, experiments, f"tags.`{KIND}` = '{kind}'", view)

    children, models = defaultdict(list), defaultdict(list)
    for child in pages(of_kind("recipe")):
        children[child.data.tags[PARENT]].append(child.info)
    for model in pages(partial(client.search_logged_models, experiments)):
        models[model.source_run_id].append(model)
    return [
        OldRun(run.info, tuple(children[run.info.run_id]), tuple(models[run.info.run_id]))
        for kind in ("flow", "decide")
        for run in pages(of_kind(kind))
    ]


def _delete_files(store: Store, location: str) -> bool:
    """Tell whether the files are gone, by looking: a store's answer to a deletion does not say."""
    files = get_artifact_repository(location, tracking_uri=store.uri)
    # ADLS and DBFS cannot delete, and Azure Blob calls it an error when nothing was there.
    with suppress(MlflowException, NotImplementedError, OSError):
        files.delete_artifacts()
    if folder := local_path(location):
        with suppress(OSError):
            folder.parent.rmdir()
    return not files.list_artifacts()


def _delete_records(store: Store, run: OldRun) -> None:
    """Delete the parent last, by which a later prune finds whatever a kill has left."""
    if store.folder is None:
        delete_model, delete_run = store.client.delete_logged_model, store.client.delete_run
    else:
        # What `mlflow gc` calls. That command would also purge what the user has deleted.
        tables = store.client._tracking_client.store
        delete_model, delete_run = tables._hard_delete_logged_model, tables._hard_delete_run
    for model in run.models:
        delete_model(model.model_id)
    for info in (*run.children, run.info):
        delete_run(info.run_id)
