"""Outages under their old names."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Outage:  # TEMP: use drift.outages.Outage
    column: str
    kind: str
    finding: str
    rows: int
    since: str | None
    reliance: float
    matters: bool = False

    @property
    def alert(self) -> str:
        from fewshift.drift.outages import Outage as New

        return str(New(*vars(self).values()).finding)


def find_outages(  # TEMP: use model.monitor.outages
    champion: Any, rows: Any, time: str | None = None, *, in_order: bool = False
) -> tuple[Outage, ...]:
    model = champion.model
    found = model.monitor.outages(
        rows,
        lambda at: model.schema.encode(rows.iloc[at], model.needed).values,
        time,
        in_order=in_order,
        in_runs=champion.claims.in_runs or (),
    )
    return tuple(Outage(**outage.to_dict()) for outage in found)


def newest_outages(survey: Any, version: Any) -> tuple[Outage, ...]:  # TEMP: model.monitor.outages
    rows = survey.sides[-1].frame
    return find_outages(version, rows, survey.roles.time, in_order=survey.streamed)
