"""Making sure, before any work, that a name is fewshift's to write to."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter

from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from fewshift.errors import FewshiftError, InputError
from fewshift.registry.history import Ruling, decision_tags, read_history, waiting
from fewshift.registry.store import RefusedError, Store, is_missing, needing, pages

# --- Reading a registered model: its versions, aliases and history.


CHAMPION, CHALLENGER = "champion", "challenger"
LOOKS = "fewshift.looks"
# The number of the last ruling that the webhook no longer has to hear of.
ANNOUNCED = "fewshift.announced"
MADE_BY_FEWSHIFT = {"fewshift": "true"}
_ON_EVERY_VERSION = "fewshift.inputs"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelState:
    """A registered model at one moment. A name that is not registered has no versions.

    The history can name versions that have since been pruned.
    """

    name: str
    versions: Mapping[int, ModelVersion]
    aliases: Mapping[str, int]
    records: tuple[Ruling, ...]
    announced: int | None = None

    @property
    def history(self) -> list[Ruling]:
        """List the decisions that took effect."""
        return [
            replace(record, pending=False)
            for record in self.records
            if not record.pending or record.champion == self.aliases.get(CHAMPION)
        ]

    @property
    def champion(self) -> int | None:
        """Return the champion, or None if there has never been one."""
        history = self.history
        if CHAMPION not in self.aliases and history and history[-1].champion is not None:
            raise FewshiftError(
                f"{self.name} had a champion, version {history[-1].champion}, but the alias or the "
                f"version was removed. Name one with `fewshift promote {self.name} VERSION`."
            )
        return self.aliases.get(CHAMPION)

    @property
    def pinned(self) -> bool:
        history = self.history
        return bool(history) and history[-1].pinned and not self.moved_outside

    @property
    def moved_outside(self) -> bool:
        """Tell whether the champion alias was set in MLflow itself since the last decision."""
        history = self.history
        recorded = history[-1].champion if history else None
        return self.aliases.get(CHAMPION, recorded) != recorded

    @property
    def last_judged(self) -> int | None:
        """Return the newest version that the gate ruled on. A killed run can leave a newer one."""
        return max((ruling.version for ruling in self.history if ruling.by == "gate"), default=None)

    @property
    def waiting(self) -> int | None:
        """Return the version that waits for approval, if one does."""
        version = waiting(self.history)
        is_open = version in self.versions and version != self.aliases.get(CHAMPION)
        return version if is_open else None

    @property
    def unannounced(self) -> list[Ruling]:
        """List the rulings that no run has passed on. Those of older releases count as passed on."""
        last = self.announced
        return [] if last is None else [ruling for ruling in self.history if ruling.number > last]

    def run_of(self, version: int) -> str:
        """Return the id of the run that made a version, which is empty for some copies."""
        return self.versions[version].run_id or ""

    def looks(self, champion: int) -> int:
        """Count the tests that have been run against a champion."""
        return int(self.versions[champion].tags.get(LOOKS, 0))

    def require(self, version: int | None = None) -> None:
        """Refuse a name, or a version of it, that is not registered."""
        if not self.versions:
            raise no_such_model(self.name)
        if version is not None and version not in self.versions:
            raise no_such_version(self.name, version)


def no_such_model(name: str) -> InputError:
    return InputError(f"No model is named {name!r}. `fewshift status` lists them.")


def no_such_version(name: str, version: int) -> InputError:
    return InputError(f"{name} has no version {version}. `fewshift status {name}` lists them.")


def foreign_model(name: str) -> InputError:
    return InputError(
        f"The registered model {name!r} was not made by fewshift, which never writes to it. Give "
        f"the job another name; to start from that model, add `incumbent: models:/{name}@ALIAS` "
        "(or /VERSION)."
    )


def registered_model(store: Store, name: str) -> RegisteredModel | None:
    """Return the model, or None if MLflow says that there is no such model."""
    try:
        with needing("READ", "registered model", name, unless_absent=True):
            return store.client.get_registered_model(name)
    except MlflowException as error:
        if is_missing(error):
            return None
        raise


def read_aliases(store: Store, name: str) -> dict[str, int] | None:
    """Return the aliases of a model, or None if there is no such model."""
    model = registered_model(store, name)
    return None if model is None else _aliases(model)


def remove_alias(store: Store, name: str, alias: str) -> None:
    """Remove an alias that has served. A user who may only edit the model is told, and goes on."""
    try:
        with needing("MANAGE", "registered model", name):
            store.client.delete_registered_model_alias(name, alias)
    except RefusedError as refusal:
        _log.warning("The alias %s was left where it is. %s", alias, refusal)


def read_model_state(store: Store, name: str) -> ModelState:
    """Read all of a model, and refuse one that fewshift did not make.

    A model without fewshift's tag counts as its own if every version is, as after a copy.
    """
    if (model := registered_model(store, name)) is None:
        return ModelState(name, {}, {}, ())
    found = pages(partial(store.client.search_model_versions, f"name = '{name}'", 1000))
    versions = dict(sorted(((int(v.version), v) for v in found), key=itemgetter(0)))
    genuine = versions and all(_ON_EVERY_VERSION in version.tags for version in versions.values())
    if not (genuine or MADE_BY_FEWSHIFT.items() <= model.tags.items()):
        raise foreign_model(name)
    history = read_history([decision_tags(versions.values())])
    announced = int(model.tags[ANNOUNCED]) if ANNOUNCED in model.tags else None
    return ModelState(name, versions, _aliases(model), tuple(history), announced)


def mark_announced(store: Store, name: str, number: int) -> None:
    """Record that the rulings up to ``number`` need no more announcing."""
    store.client.set_registered_model_tag(name, ANNOUNCED, str(number))


def model_names(store: Store) -> list[str]:
    """List the registered models that fewshift made."""
    search = partial(store.client.search_registered_models, "tags.fewshift = 'true'", 1000)
    with needing("READ", "registered model", "*"):
        return sorted(model.name for model in pages(search))


def _aliases(model: RegisteredModel) -> dict[str, int]:
    return {alias: int(version) for alias, version in model.aliases.items()}


# --- Finding one version by its alias or number, without reading the others.


# No database that MLflow runs on holds a larger version, and some fail when asked for one.
_LARGEST_VERSION = 2**31 - 1


def find_version(store: Store, name: str, wanted: str | int) -> ModelVersion:
    """Return the version that an alias or a number stands for, at a cost that does not grow.

    A model that is deleted and made again starts at version 1, so a version is the same one only
    if its ``creation_timestamp`` and ``run_id`` are too.
    """
    if isinstance(wanted, str):
        if found := _by_alias(store, name, wanted):
            return found
        raise InputError(f"{name} has no {wanted}. `fewshift status {name}` says why.")
    try:
        if 1 <= wanted <= _LARGEST_VERSION:
            with needing("READ", "registered model", name, unless_absent=True):
                return store.client.get_model_version(name, str(wanted))
    except MlflowException as error:
        if not is_missing(error):
            raise
    _by_alias(store, name, CHAMPION)  # the one cheap call that tells whether the model exists
    raise no_such_version(name, wanted)


def resolve(store: Store, name: str, wanted: str | int | None) -> int:
    """Return the number that an alias or a number stands for; with None, the newest version's."""
    if isinstance(wanted, int):
        return int(find_version(store, name, wanted).version)
    if wanted is not None and (found := _by_alias(store, name, wanted)):
        return int(found.version)
    if (newest := _by_alias(store, name, "latest")) is None:
        raise no_such_model(name)
    if wanted is None:
        return int(newest.version)
    raise InputError(
        f"{name} has no {wanted}. `fewshift status {name}` says why; its newest version is "
        f"{name}/{newest.version}."
    )


def _by_alias(store: Store, name: str, alias: str) -> ModelVersion | None:
    """Return None if the model lacks the alias, and raise if there is no such model."""
    try:
        with needing("READ", "registered model", name, unless_absent=True):
            return store.client.get_model_version_by_alias(name, alias)
    except MlflowException as error:
        if is_missing(error):
            raise no_such_model(name) from None
        if error.error_code != "INVALID_PARAMETER_VALUE":
            raise
    return None


# --- Making sure, before any work, that a name is fewshift's to write to.


def claim_name(store: Store, name: str) -> None:
    """Refuse a name whose registered model is someone else's, or that this user may not edit."""
    try:
        model = registered_model(store, name)
    except RefusedError:
        # Under NO_PERMISSIONS, only creating a model tells a new name from a hidden one.
        with needing("EDIT", "registered model", name):
            create_model(store, name)
            model = store.client.get_registered_model(name)
    if model is None:
        return
    if not MADE_BY_FEWSHIFT.items() <= model.tags.items():
        read_model_state(store, name)
    elif store.folder is None:
        # Writing the tag that is there changes nothing, and is refused now rather than after a fit.
        with needing("EDIT", "registered model", name):
            for key, value in MADE_BY_FEWSHIFT.items():
                store.client.set_registered_model_tag(name, key, value)


def create_model(store: Store, name: str) -> None:
    """Create the registered model, unless there is one."""
    try:
        store.client.create_registered_model(name, MADE_BY_FEWSHIFT)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
