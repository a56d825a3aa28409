"""The job file's sections `schedule` and `score`."""

from typing import Self
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field, field_validator, model_validator

from fewshift.jobs._values import Location, Output, Seconds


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
