"""A job: which data to train on, by which metric, when, and when to promote."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PlainSerializer,
    Tag,
    model_validator,
)

from fewshift.evaluation.metrics import MetricName
from fewshift.events.features import duration_text, in_seconds
from fewshift.formats import FORMATS, upgrade
from fewshift.gate.policy import Policy
from fewshift.jobs.workspace import Workspace, checked_name
from fewshift.model.decision import DecisionRule
from fewshift.redaction import without_credentials
from fewshift.tables.names import Roles
from fewshift.tables.options import ReadOptions, SqlQuery
from fewshift.training.plan import Settings
from fewshift.training.recipes import read_asked

LOCATION_KEYS = ("source", "target", "watch", "labels", "pool", "transfer", "contract")
# Fields that fewshift fills in, and that a job file does not show.
INTERNAL_KEYS = {"origin", "recipes_as_written"}
# Keys that say where data lies or how a run is started, and so cannot change the model.
_NOT_SETTINGS = {
    *LOCATION_KEYS,
    *("format", "origin", "schedule", "score"),
    *("webhook", "webhook_format", "dask", "settle_seconds"),
}
# Such as "1-40, 52".
_ROW_RANGES = r"^([0-9]{1,12}(-[0-9]{1,12})?(, *[0-9]{1,12}(-[0-9]{1,12})?)*)?$"


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | Mapping) else value


def _with_numbers(value: Any) -> Any:
    """Turn the text of numbers into numbers, at any depth. Keys, which may be classes, stay text."""
    if isinstance(value, Mapping):
        return {key: _with_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_numbers(item) for item in value]
    if isinstance(value, str) and re.fullmatch(r"-?(\d+\.?\d*|\.\d+)([eE]-?\d+)?", value):
        # `keep: 1` is one column, and `keep: 1.0` all of them.
        return int(value) if value.lstrip("-").isdigit() else float(value)
    return value


def _recipe(value: Any) -> Any:
    if isinstance(value, Mapping):
        return _with_numbers(value)
    if not isinstance(value, str):
        raise ValueError("write a recipe's name, or its slots as in {select: transport, keep: 10}")
    return value


def _known_recipes(recipes: tuple[Any, ...]) -> None:
    # A user's module is imported only by the run: this machine may merely deploy the job.
    learners = (entry if isinstance(entry, str) else entry.get("classify") for entry in recipes)
    read_asked([e for e, learner in zip(recipes, learners, strict=True) if ":" not in str(learner)])


def _known_zone(name: str) -> None:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("no such time zone; write one such as Europe/Paris") from None


def _checked(check: Callable[[Any], object], advice: str | None = None) -> AfterValidator:
    """Keep a value unless the check raises or, if there is ``advice`` to give, returns false."""

    def validate(value: Any) -> Any:
        if not check(value) and advice:
            raise ValueError(advice)
        return value

    return AfterValidator(validate)


class SqlTable(BaseModel, frozen=True, extra="forbid"):
    """A table to write to, in the database whose URL the variable ``url_env`` holds."""

    url_env: str = Field(pattern=r"^[A-Za-z_]\w*$")
    table: str = Field(min_length=1)


# A job file's scalars are all text, so these types make the numbers and lists.
_PATH_OR_SQL = Discriminator(lambda value: "path" if isinstance(value, str) else "sql")
_WITH_UNIT = PlainSerializer(duration_text, when_used="json")
Location = Annotated[Annotated[str, Tag("path")] | Annotated[SqlQuery, Tag("sql")], _PATH_OR_SQL]
Output = Annotated[Annotated[str, Tag("path")] | Annotated[SqlTable, Tag("sql")], _PATH_OR_SQL]
Seconds = Annotated[float, BeforeValidator(in_seconds), Field(gt=0)]
Duration = Annotated[Seconds, _WITH_UNIT]
Delay = Annotated[float, BeforeValidator(in_seconds), Field(ge=0), _WITH_UNIT]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
Numbers = Annotated[dict[str, Any], BeforeValidator(_with_numbers)]
Recipes = Annotated[
    tuple[Annotated[str | dict[str, Any], BeforeValidator(_recipe)], ...], BeforeValidator(_as_list)
]
_ON_DISK = _checked(
    lambda path: "://" not in path, "a contract is a file on disk, to be kept with the job"
)
_KNOWN_REASONS = _checked(
    lambda names: names and set(names) <= {"change", "shift", "labels"},
    "choose among change, shift and labels",
)
_PLAIN_NAME = _checked(
    re.compile(r"\w[\w-]*").fullmatch,
    "the name begins each feature's name, so write it with letters, digits, _ and -",
)
_NO_PASSWORD = _checked(
    lambda uri: without_credentials(uri) == uri,
    "the URI is logged, so keep its credentials in the environment",
)
_ADDRESS_OR_VARIABLE = _checked(
    re.compile(r"https?://|\$\w+$").match,
    "write an http(s) address, or $NAME of a variable that holds one",
)


class Schedule(BaseModel, frozen=True, extra="forbid"):
    """When a job runs: by a cron line, or at an interval in seconds.

    >>> Schedule(interval="6h").interval
    21600.0
    """

    cron: str | None = None
    interval: Seconds | None = None
    timezone: Annotated[str, _checked(_known_zone)] = "UTC"

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.cron is None) == (self.interval is None):
            raise ValueError("give either cron or interval")
        return self


class Scoring(BaseModel, frozen=True, extra="forbid"):
    """Which rows `fewshift score` answers, where it adds the answers, and when.

    ``audit`` is the share of unflagged rows that is marked for review at random. ``takes_over`` names
    the job whose output this one goes on with, as after a change of name.
    """

    input: Location | None = None
    output: Output
    reasons: int = Field(default=0, ge=0)
    audit: float = Field(default=0, ge=0, le=1)
    takes_over: str | None = None
    schedule: Schedule | None = None


class EventTable(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """A table of dated events, which belong to the job's rows by the column ``key``."""

    table: Location
    key: str = Field(min_length=1)
    time: str = Field(min_length=1)
    lag: Delay = 0
    ignore: Names = ()


class JobOrigin(BaseModel, frozen=True):
    """A job's file and commit when it was read. ``modified`` if the file is not as committed."""

    file: str | None = None
    commit: str | None = None
    modified: bool = False


class Job(BaseModel):
    """A job, with absolute paths. docs/reference/job.md describes each key.

    >>> job = Job(name="churn", source="/data/history.csv", label="left", decision={"recall": "0.8"})
    >>> job.roles.label, job.decision
    ('left', {'recall': 0.8})
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    format: int = FORMATS["job"]
    name: Annotated[str, _checked(checked_name)]
    source: Location | None = None
    target: Location | None = None
    watch: Location | None = None
    target_files: int = Field(default=1, ge=1)
    target_rows: int | None = Field(default=None, ge=1)
    target_window: Duration | None = None
    labels: Location | None = None
    label_delay: Delay | None = None
    label_time: str | None = None
    default_label: str | None = None
    pool: Location | None = None
    transfer: Location | None = None
    events: dict[Annotated[str, _PLAIN_NAME], EventTable] = {}
    settle_seconds: float = Field(default=5, ge=0)
    read: ReadOptions = ReadOptions()
    contract: Annotated[str, _ON_DISK] | None = None

    label: str
    id: str | None = None
    group: str | None = None
    time: str | None = None
    weight: str | None = None
    ignore: Names = ()
    trust: Names = ()
    types: Annotated[dict[str, str], _checked(lambda types: Roles(types=types))] = {}
    text_model: str | None = None
    segments: Names = ()

    metric: MetricName = "balanced_accuracy"
    positive: str | None = None
    decision: Annotated[Numbers, _checked(DecisionRule.of)] | None = None
    recipes: Annotated[Recipes, _checked(_known_recipes)] = ()
    budget: float | None = Field(default=None, gt=0)
    max_rows: int | None = Field(default=None, ge=1000)
    seed: int = Field(default=0, ge=0, lt=2**32)
    recent_rows: str | None = Field(default=None, pattern=_ROW_RANGES)
    dask: str | None = None

    schedule: Schedule | None = None
    score: Scoring | None = None
    retrain_on: Annotated[Names, _KNOWN_REASONS] = ("change",)
    promotion: Policy = Policy()
    incumbent: Annotated[str, _NO_PASSWORD] | None = None
    webhook: Annotated[str, _ADDRESS_OR_VARIABLE] | None = None
    webhook_format: Literal["json", "slack", "teams", "google-chat"] = "json"

    # These two are no keys of the file. The first is for the run's record. The second is set when
    # an upgrade respells the recipes, which must not look like a change of settings.
    origin: JobOrigin | None = None
    recipes_as_written: Recipes = Field(default=(), exclude_if=lambda recipes: not recipes)

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, document: Any) -> Any:
        return upgrade("job", document) if isinstance(document, Mapping) else document

    @model_validator(mode="after")
    def _keys_fit_together(self) -> Self:
        if self.watch is not None and self.target is not None:
            raise ValueError("watch finds its own target, so leave target out")
        if self.watch is None and self.source is None:
            raise ValueError("name the labelled rows with --source, or the key source or watch")
        for key in ("label_delay", "label_time", "default_label", "target_window", "events"):
            if getattr(self, key) not in (None, {}) and self.time is None:
                raise ValueError(f"the key {key} needs time, the column that dates each row")
        return self

    @property
    def roles(self) -> Roles:
        keys = tuple(dict.fromkeys(entry.key for entry in self.events.values()))
        return Roles(**self._values_for(Roles), keys=keys)

    @property
    def has_label_keys(self) -> bool:
        """Whether the job says how its labels come."""
        keys = self.label_delay, self.label_time, self.default_label
        return any(key is not None for key in keys)

    def settings(self, positive: Any) -> Settings:
        """Return what the job asks of a fit. Without the key, ``positive`` is the champion's."""
        given = {"positive": positive, "recipes": self.recipes or None}
        return Settings(**self._values_for(Settings) | given)

    def with_locations(self, change: Callable[[str], str]) -> Self:
        """Return the job with every path and URL that it names passed through ``change``."""

        def changed(section: BaseModel, *keys: str) -> dict[str, Any]:
            named = {key: getattr(section, key) for key in keys}
            return {key: change(value) for key, value in named.items() if isinstance(value, str)}

        update = changed(self, *LOCATION_KEYS, "incumbent", "text_model")
        if self.score is not None:
            update["score"] = self.score.model_copy(update=changed(self.score, "input", "output"))
        update["events"] = {
            name: entry.model_copy(update=changed(entry, "table"))
            for name, entry in self.events.items()
        }
        return self.model_copy(update=update)

    def contract_path(self, workspace: Workspace) -> Path:
        return Path(self.contract) if self.contract else workspace.contract(self.name)

    def settings_digest(self) -> str:
        """Hash the keys that can change the model.

        Stored versions hold this digest, so a renamed key or a new default would retrain every job.
        """
        settings = self.model_dump(mode="json", exclude=_NOT_SETTINGS, exclude_defaults=True)
        if written := settings.pop("recipes_as_written", None):
            settings["recipes"] = written
        for entry in settings.get("events", {}).values():
            del entry["table"]
        return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()

    def shown(self) -> dict[str, Any]:
        """Return the settings as they may be logged: a webhook's address is often its password."""
        settings = self.model_dump(mode="json", exclude={"recipes_as_written"})
        if self.webhook and not self.webhook.startswith("$"):
            settings["webhook"] = "(hidden)"
        return settings

    def _values_for(self, section: type) -> dict[str, Any]:
        """Return the job's value for each field of a dataclass that is also a key."""
        names = {field.name for field in fields(section)}
        return {key: value for key, value in self if key in names}
