"""A registered model as MLflow holds it: its versions, its aliases, and its history of decisions.

Each decision is a tag on the version that it is about. When that version is pruned, the tag is
packed with others onto a version that stays.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, Literal, Self, TypeVar

from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from fewshift.errors import FewshiftError, InputError
from fewshift.findings import without_nan
from fewshift.formats import FORMATS, upgrade
from fewshift.registry.store import RefusedError, Store, is_missing, needing, pages

CHAMPION, CHALLENGER = "champion", "challenger"
LOOKS = "fewshift.looks"
# The number of the last ruling that the webhook no longer has to hear of.
_ANNOUNCED = "fewshift.announced"
_MADE_BY_FEWSHIFT = {"fewshift": "true"}
_ON_EVERY_VERSION = "fewshift.inputs"
# MLflow's registry shows every tag of a version, so those that only fewshift reads are stored as
# one. The versions that this module returns have them apart, as releases before 0.4.0 stored them.
_RECORD = "fewshift.record"
_IN_RECORD = (_ON_EVERY_VERSION, "fewshift.labels", "fewshift.settings", "forecast", LOOKS)
_DECISION, _PACKED = "fewshift.decision.", "fewshift.pruned."
# MySQL's TEXT, the shortest column that MLflow keeps a version's tag in, holds 65,535 bytes.
_LONGEST_TAG = 60_000
# No database that MLflow runs on holds a larger version, and some fail when asked for one.
_LARGEST_VERSION = 2**31 - 1
# The most that MLflow returns in one page of registered models.
PAGE_SIZE = 1000

Action = Literal["promoted", "held", "rolled_back", "unpinned", "moved"]
T = TypeVar("T")


@dataclass(frozen=True)
class Ruling:
    """What was decided about ``version``, and the ``champion`` and pin that resulted.

    A decision is written as ``pending`` before the alias moves and confirmed afterwards, so that a
    kill in between leaves a record whose truth the alias settles.
    """

    number: int
    time: str
    action: Action
    version: int
    by: str
    reason: str
    previous: int | None
    champion: int | None
    pinned: bool
    evidence: dict[str, Any] = field(default_factory=dict)
    pending: bool = False

    @property
    def tag(self) -> str:
        return f"{_DECISION}{self.number:05d}"

    @property
    def awaits(self) -> bool:
        """Tell whether the version was left for a person to approve."""
        return bool(self.evidence.get("awaiting_approval"))

    @property
    def changes_champion(self) -> bool:
        return self.champion != self.previous

    def to_dict(self) -> dict[str, Any]:
        """Return it as an entry of a model's history."""
        return {key: value for key, value in vars(self).items() if key != "pending"}

    def to_json(self) -> str:
        record = {"format": FORMATS["decision"], **without_nan(asdict(self))}
        return json.dumps(record, ensure_ascii=False)

    @classmethod
    def from_json(cls, text: str) -> Self:
        record = upgrade("decision", json.loads(text), name="This model's history")
        return cls(**{entry.name: record[entry.name] for entry in fields(cls)})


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
    description: str | None = None

    @cached_property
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
        """Return the version that waits for approval. Any newer version supersedes it."""
        last = self.last_ruling(max((ruling.version for ruling in self.history), default=0))
        if last is None or not last.awaits or last.version == self.aliases.get(CHAMPION):
            return None
        return last.version if last.version in self.versions else None

    @property
    def superseded(self) -> list[int]:
        """List the versions that waited for approval in vain before the one that waits now."""
        waiting, passed_over = self.waiting, []
        for ruling in self.history if waiting else ():
            if ruling.version == waiting:
                break
            if ruling.awaits:
                passed_over.append(ruling.version)
            elif ruling.action in ("promoted", "moved"):
                passed_over = [number for number in passed_over if number > ruling.version]
        return passed_over

    @property
    def earlier_champions(self) -> list[int]:
        """List the versions that rollbacks would restore, the next one last."""
        line: list[int] = []
        for ruling in self.history:
            if ruling.champion is None or line[-1:] == [ruling.champion]:
                continue
            if ruling.action == "rolled_back" and ruling.champion in line:
                while line[-1] != ruling.champion:
                    line.pop()
            else:
                line.append(ruling.champion)
        return [n for n in line if n in self.versions and n != self.aliases.get(CHAMPION)]

    @property
    def unannounced(self) -> list[Ruling]:
        """List the rulings that no run has passed on. Those of older releases count as passed on."""
        last = self.announced
        return [] if last is None else [ruling for ruling in self.history if ruling.number > last]

    def last_ruling(self, version: int) -> Ruling | None:
        return next((past for past in reversed(self.history) if past.version == version), None)

    def run_of(self, version: int) -> str:
        """Return the id of the run that made a version, which is empty for some copies."""
        return self.versions[version].run_id or ""

    def looks(self, champion: int) -> int:
        """Count the tests that have been run against a champion."""
        return int(self.versions[champion].tags.get(LOOKS, 0))

    def require(self, version: int | None = None) -> None:
        """Refuse a name, or a version of it, that is not registered."""
        if not self.versions:
            raise _no_such_model(self.name)
        if version is not None and version not in self.versions:
            raise _no_such_version(self.name, version)


def read_model_state(store: Store, name: str) -> ModelState:
    """Read all of a model, and refuse one that fewshift did not make.

    A model without fewshift's tag counts as its own if every version is, as after a copy.
    """
    if (model := _get(store.client.get_registered_model, name)) is None:
        return ModelState(name, {}, {}, ())
    found = pages(partial(store.client.search_model_versions, f"name = '{name}'", PAGE_SIZE))
    versions = {int(v.version): _unfolded(v) for v in sorted(found, key=lambda v: int(v.version))}
    genuine = versions and all(_ON_EVERY_VERSION in version.tags for version in versions.values())
    if not (genuine or _has_mark(model)):
        raise InputError(
            f"The registered model {name!r} was not made by fewshift, which never writes to it. "
            "Give the job another name; to start from that model, add "
            f"`incumbent: models:/{name}@ALIAS` (or /VERSION)."
        )
    rulings = map(Ruling.from_json, decision_tags(versions.values()).values())
    records = tuple(sorted(rulings, key=lambda ruling: ruling.number))
    aliases = {alias: int(version) for alias, version in model.aliases.items()}
    announced = int(model.tags[_ANNOUNCED]) if _ANNOUNCED in model.tags else None
    return ModelState(name, versions, aliases, records, announced, model.description)


def read_champion(store: Store, name: str) -> int | None:
    """Return where the champion alias points just now, without reading any version."""
    model = _get(store.client.get_registered_model, name)
    return int(model.aliases[CHAMPION]) if model and CHAMPION in model.aliases else None


def model_names(store: Store) -> list[str]:
    """List the registered models that fewshift made."""
    search = partial(store.client.search_registered_models, "tags.fewshift = 'true'", PAGE_SIZE)
    with needing("READ", "registered model", "*"):
        return sorted(model.name for model in pages(search))


def find_version(store: Store, name: str, wanted: str | int) -> ModelVersion:
    """Return the version that an alias or a number stands for, at a cost that does not grow.

    A model that is deleted and made again starts at version 1, so a version is the same one only
    if its ``creation_timestamp`` and ``run_id`` are too.
    """
    if isinstance(wanted, str):
        if found := _by_alias(store, name, wanted):
            return _unfolded(found)
        raise InputError(f"{name} has no {wanted}. `fewshift status {name}` says why.")
    is_possible = 1 <= wanted <= _LARGEST_VERSION
    if is_possible and (found := _get(store.client.get_model_version, name, str(wanted))):
        return _unfolded(found)
    _by_alias(store, name, CHAMPION)  # the one cheap call that tells whether the model exists
    raise _no_such_version(name, wanted)


def resolve(store: Store, name: str, wanted: str | int | None) -> int:
    """Return the number that an alias or a number stands for; with None, the newest version's.

    For an absent alias it names the newest version, which MLflow finds by reading them all.
    """
    if isinstance(wanted, int):
        return int(find_version(store, name, wanted).version)
    if wanted is not None and (found := _by_alias(store, name, wanted)):
        return int(found.version)
    if (newest := _by_alias(store, name, "latest")) is None:
        raise _no_such_model(name)
    if wanted is None:
        return int(newest.version)
    raise InputError(
        f"{name} has no {wanted}. `fewshift status {name}` says why; its newest version is "
        f"{name}/{newest.version}."
    )


def claim_name(store: Store, name: str) -> None:
    """Refuse a name whose registered model is someone else's, or that this user may not edit."""
    try:
        model = _get(store.client.get_registered_model, name)
    except RefusedError:
        # Under NO_PERMISSIONS, only creating a model tells a new name from a hidden one.
        with needing("EDIT", "registered model", name):
            create_model(store, name)
            model = store.client.get_registered_model(name)
    if model is None:
        return
    if not _has_mark(model):
        read_model_state(store, name)  # which looks at its versions, and may refuse
    elif store.folder is None:
        # Writing the tag that is there changes nothing, and is refused now rather than after a fit.
        with needing("EDIT", "registered model", name):
            for key, value in _MADE_BY_FEWSHIFT.items():
                store.client.set_registered_model_tag(name, key, value)


def create_model(store: Store, name: str) -> None:
    """Create the registered model, unless there is one."""
    try:
        store.client.create_registered_model(name, _MADE_BY_FEWSHIFT)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def mark_announced(store: Store, name: str, number: int) -> None:
    """Record that the rulings up to ``number`` need no more announcing."""
    store.client.set_registered_model_tag(name, _ANNOUNCED, str(number))


def folded(tags: Mapping[str, str]) -> dict[str, str]:
    """Return a version's tags as they are stored.

    >>> folded({"metric": "f1", "forecast": "true"})
    {'metric': 'f1', 'fewshift.record': '{"format": 1, "forecast": "true"}'}
    """
    return {key: tags[key] for key in tags if key not in _IN_RECORD} | dict([record_tag(tags)])


def record_tag(tags: Mapping[str, str]) -> tuple[str, str]:
    """Return the key and the text of the one tag that stands for several of these."""
    record = {key: tags[key] for key in _IN_RECORD if key in tags}
    return _RECORD, json.dumps({"format": FORMATS["record"], **record})


def decision_tags(versions: Iterable[ModelVersion]) -> dict[str, str]:
    """Collect the decision tags that these versions carry, their own and the packed ones."""
    own: dict[str, str] = {}
    packed: dict[str, str] = {}
    for version in versions:
        for key, text in version.tags.items():
            if key.startswith(_DECISION):
                own[key] = text
            elif key.startswith(_PACKED):
                packed |= json.loads(text)
    return packed | own


def packed_tags(decisions: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Pack decision tags into few tags, each named for its first and last decision."""
    batches: list[dict[str, str]] = []
    size = _LONGEST_TAG
    for key, text in sorted(decisions.items()):
        length = len(json.dumps({key: text}))
        if size + length > _LONGEST_TAG:
            batches.append({})
            size = 0
        batches[-1][key] = text
        size += length
    for batch in batches:
        first, last = (key.removeprefix(_DECISION) for key in (min(batch), max(batch)))
        yield f"{_PACKED}{first}-{last}", json.dumps(batch)


def _unfolded(version: ModelVersion) -> ModelVersion:
    record = upgrade("record", json.loads(version.tags.get(_RECORD, "{}")), name="This version")
    version.tags.update({key: record[key] for key in _IN_RECORD if key in record})
    return version


def _get(getter: Callable[..., T], name: str, *which: str) -> T | None:
    """Ask MLflow for a model or one of its versions. Return None if it says that there is none."""
    try:
        with needing("READ", "registered model", name, unless_absent=True):
            return getter(name, *which)
    except MlflowException as error:
        if is_missing(error):
            return None
        raise


def _has_mark(model: RegisteredModel) -> bool:
    return _MADE_BY_FEWSHIFT.items() <= model.tags.items()


def _by_alias(store: Store, name: str, alias: str) -> ModelVersion | None:
    """Return None if the model lacks the alias, and raise if there is no such model."""
    try:
        found = _get(store.client.get_model_version_by_alias, name, alias)
    except MlflowException as error:
        if error.error_code == "INVALID_PARAMETER_VALUE":
            return None
        raise
    if found is None:
        raise _no_such_model(name)
    return found


def _no_such_model(name: str) -> InputError:
    return InputError(f"No model is named {name!r}. `fewshift status` lists them.")


def _no_such_version(name: str, version: int) -> InputError:
    return InputError(f"{name} has no version {version}. `fewshift status {name}` lists them.")
