"""A job: which data to train on, by which metric, when, and when to promote."""

import hashlib
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, field_validator, model_validator

from fewshift.columns import Roles
from fewshift.errors import without_credentials
from fewshift.gate import Policy
from fewshift.jobs import row_ranges
from fewshift.jobs._values import Delay, Duration, Location, Names, Numbers, Recipes
from fewshift.jobs.names import checked_name
from fewshift.jobs.origin import JobOrigin
from fewshift.jobs.sections import Schedule, Scoring
from fewshift.jobs.workspace import Workspace
from fewshift.metrics import MetricName
from fewshift.model import DecisionRule
from fewshift.readers import ReadOptions
from fewshift.training import Settings, read_asked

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
    recent_rows: str | None = Field(default=None, pattern=row_ranges.PATTERN)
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
