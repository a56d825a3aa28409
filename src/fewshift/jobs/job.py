"""A job: which data to train on, by which metric, when, and when to promote."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PlainSerializer,
    Tag,
    field_validator,
    model_validator,
)

from fewshift.errors import InputError, without_credentials
from fewshift.evaluation.metrics import MetricName
from fewshift.gate.policy import Policy
from fewshift.jobs.workspace import JobOrigin, Workspace, checked_name
from fewshift.model.decision import DecisionRule
from fewshift.tables.names import Roles
from fewshift.tables.options import ReadOptions, SqlQuery
from fewshift.training.plan import Settings
from fewshift.training.portfolio import read_asked

# --- The types of a job's values. A job file's scalars are all text, so numbers are made here.


_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "": 1}


class SqlTable(BaseModel, frozen=True, extra="forbid"):
    """A table to write to, in the database whose URL the variable ``url_env`` holds."""

    url_env: str = Field(pattern=r"^[A-Za-z_]\w*$")
    table: str = Field(min_length=1)


def _in_seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) *([smhd]?)", value):
        return float(match[1]) * _SECONDS[match[2]]
    raise ValueError("write seconds, or a number with a unit: 90s, 15m, 6h, 1d")


def duration_text(seconds: float) -> str:
    """Write a duration as a job file does, in the largest unit that divides it.

    >>> duration_text(7776000), duration_text(5400), duration_text(0.5)
    ('90d', '90m', '0.5s')
    """
    unit = next((unit for unit, size in _SECONDS.items() if seconds % size == 0), "s")
    return f"{seconds / _SECONDS[unit]:.15g}{unit}"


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


Location = Annotated[
    Annotated[str, Tag("path")] | Annotated[SqlQuery, Tag("sql")],
    Discriminator(lambda value: "path" if isinstance(value, str) else "sql"),
]
Output = Annotated[
    Annotated[str, Tag("path")] | Annotated[SqlTable, Tag("sql")],
    Discriminator(lambda value: "path" if isinstance(value, str) else "sql"),
]
Seconds = Annotated[float, BeforeValidator(_in_seconds), Field(gt=0)]
Duration = Annotated[Seconds, PlainSerializer(duration_text, when_used="json")]
Delay = Annotated[
    float,
    BeforeValidator(_in_seconds),
    Field(ge=0),
    PlainSerializer(duration_text, when_used="json"),
]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
Numbers = Annotated[dict[str, Any], BeforeValidator(_with_numbers)]
Recipes = Annotated[
    tuple[Annotated[str | dict[str, Any], BeforeValidator(_recipe)], ...], BeforeValidator(_as_list)
]

# --- The job file's sections `schedule` and `score`.


class Schedule(BaseModel, frozen=True, extra="forbid"):
    """When a job runs: by a cron line, or at an interval in seconds.

    >>> Schedule(interval="6h").interval
    21600.0
    """

    cron: str | None = None
    interval: Seconds | None = None
    timezone: str = "UTC"

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, value: str) -> str:
        try:
            ZoneInfo(value)
        except (KeyError, ValueError, OSError):
            raise ValueError("no such time zone; write one such as Europe/Paris") from None
        return value

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.cron is None) == (self.interval is None):
            raise ValueError("give either cron or interval")
        return self


class Scoring(BaseModel, frozen=True, extra="forbid"):
    """Which rows `fewshift score` answers, where it adds the answers, and when."""

    input: Location | None = None
    output: Output
    reasons: int = Field(default=0, ge=0)
    schedule: Schedule | None = None


# --- A set of a table's rows as text, such as ``1-40, 52``, with the first row as 1.


PATTERN = r"^([0-9]{1,12}(-[0-9]{1,12})?(, *[0-9]{1,12}(-[0-9]{1,12})?)*)?$"


def ranges_of(mask: NDArray) -> str:
    """Write the marked rows as ranges.

    >>> ranges_of(np.array([True, True, False, True]))
    '1-2, 4'
    """
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    return ", ".join(
        f"{start + 1}-{stop}" if stop > start + 1 else f"{stop}" for start, stop in edges
    )


def mask_of(ranges: str, rows: int) -> NDArray:
    """Mark the rows that the ranges name.

    >>> mask_of("1-2, 4", 5).tolist()
    [True, True, False, True, False]
    """
    mask = np.zeros(rows, bool)
    for span in filter(None, ranges.split(",")):
        first, last = int(span.partition("-")[0]), int(span.rpartition("-")[2])
        if not 1 <= first <= last <= rows:
            raise InputError(
                f"recent_rows names {span.strip()}, and the source has rows 1-{rows}. Restore the "
                "data that the job was run on, or leave the key out."
            )
        mask[first - 1 : last] = True
    return mask


# --- A job: which data to train on, by which metric, when, and when to promote.


FORMAT = 1
LOCATION_KEYS = ("source", "target", "watch", "labels", "pool", "transfer", "contract")
# Keys that say where data lies or how a run is started, and so cannot change the model.
_NOT_SETTINGS = {
    *LOCATION_KEYS,
    "schedule",
    "score",
    "webhook",
    "webhook_format",
    "dask",
    "settle_seconds",
    "origin",
}


class Job(BaseModel):
    """A job, with absolute paths. docs/job.md describes each key.

    >>> job = Job(name="churn", source="/data/history.csv", label="left", decision={"recall": "0.8"})
    >>> job.roles.label, job.decision
    ('left', {'recall': 0.8})
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    format: int = FORMAT
    name: str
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
    settle_seconds: float = Field(default=5, ge=0)
    read: ReadOptions = ReadOptions()
    contract: str | None = None

    label: str
    id: str | None = None
    group: str | None = None
    time: str | None = None
    weight: str | None = None
    ignore: Names = ()
    trust: Names = ()
    types: dict[str, Literal["number", "boolean", "category", "date", "text"]] = {}
    text_model: str | None = None
    segments: Names = ()

    metric: MetricName = "balanced_accuracy"
    positive: str | None = None
    decision: Numbers | None = None
    recipes: Recipes = Field(default=(), validation_alias=AliasChoices("recipes", "recipe"))
    budget: float | None = Field(default=None, gt=0)
    max_rows: int | None = Field(default=None, ge=1000)
    seed: int = Field(default=0, ge=0, lt=2**32)
    recent_rows: str | None = Field(default=None, pattern=PATTERN)
    dask: str | None = None

    schedule: Schedule | None = None
    score: Scoring | None = None
    retrain_on: Names = ("change",)
    promotion: Policy = Policy()
    incumbent: str | None = None
    webhook: str | None = None
    webhook_format: Literal["json", "slack", "teams", "google-chat"] = "json"

    # Not a key of the file: where the job was read, for the run's record.
    origin: JobOrigin | None = None

    @field_validator("name")
    @classmethod
    def _plain_name(cls, value: str) -> str:
        return checked_name(value)

    @field_validator("retrain_on")
    @classmethod
    def _known_reasons(cls, value: tuple[str, ...]) -> tuple[str, ...]:
        if not value or set(value) - {"change", "shift", "labels"}:
            raise ValueError("choose among change, shift and labels")
        return value

    @field_validator("recipes")
    @classmethod
    def _known_recipes(cls, value: tuple[Any, ...]) -> tuple[Any, ...]:
        # A user's module is imported only by the run: this machine may merely deploy the job.
        learners = (entry if isinstance(entry, str) else entry.get("classify") for entry in value)
        read_asked(
            [e for e, learner in zip(value, learners, strict=True) if ":" not in str(learner)]
        )
        return value

    @field_validator("contract")
    @classmethod
    def _on_disk(cls, value: str | None) -> str | None:
        if value is not None and "://" in value:
            raise ValueError("a contract is a file on disk, to be kept with the job")
        return value

    @field_validator("decision")
    @classmethod
    def _known_decision(cls, value: dict[str, Any] | None) -> dict[str, Any] | None:
        if value is not None:
            DecisionRule.of(value)
        return value

    @field_validator("incumbent")
    @classmethod
    def _without_password(cls, value: str | None) -> str | None:
        if value is not None and without_credentials(value) != value:
            raise ValueError("the URI is logged, so keep its credentials in the environment")
        return value

    @field_validator("webhook")
    @classmethod
    def _address_or_variable(cls, value: str | None) -> str | None:
        if value is not None and not re.match(r"https?://|\$\w+$", value):
            raise ValueError("write an http(s) address, or $NAME of a variable that holds one")
        return value

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.watch is not None and self.target is not None:
            raise ValueError("watch finds its own target, so leave target out")
        if self.watch is None and self.source is None:
            raise ValueError("name the labelled rows with --source, or the key source or watch")
        return self

    @model_validator(mode="after")
    def _dated(self) -> Self:
        for key in ("label_delay", "label_time", "default_label", "target_window"):
            if getattr(self, key) is not None and self.time is None:
                raise ValueError(f"the key {key} needs time, the column that dates each row")
        return self

    @property
    def roles(self) -> Roles:
        named = (self.label, self.id, self.group, self.time)
        return Roles(*named, self.ignore, self.types, weight=self.weight)

    def settings(self, positive: Any) -> Settings:
        """Return what the job asks of a fit. Without the key, ``positive`` is the champion's."""
        return Settings(
            metric=self.metric,
            positive=positive,
            recipes=self.recipes or None,
            budget=self.budget,
            seed=self.seed,
            decision=self.decision,
            trust=self.trust,
            text_model=self.text_model,
        )

    def with_locations(self, change: Callable[[str], str]) -> Self:
        """Return the job with every path and URL that it names passed through ``change``."""

        def changed(section: BaseModel, *keys: str) -> dict[str, Any]:
            named = {key: getattr(section, key) for key in keys}
            return {key: change(value) for key, value in named.items() if isinstance(value, str)}

        update = changed(self, *LOCATION_KEYS, "incumbent", "text_model")
        if self.score is not None:
            update["score"] = self.score.model_copy(update=changed(self.score, "input", "output"))
        return self.model_copy(update=update)

    def contract_path(self, workspace: Workspace) -> Path:
        return Path(self.contract) if self.contract else workspace.contract(self.name)

    def settings_digest(self) -> str:
        settings = self.model_dump(mode="json", exclude=_NOT_SETTINGS, exclude_defaults=True)
        return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()

    def shown(self) -> dict[str, Any]:
        """Return the settings as they may be logged: a webhook's address is often its password."""
        settings = self.model_dump(mode="json")
        if self.webhook and not self.webhook.startswith("$"):
            settings["webhook"] = "(hidden)"
        return settings
