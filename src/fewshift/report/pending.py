"""TEMP: stand-ins for interfaces that are about to land."""

from dataclasses import asdict
from typing import Any

from fewshift.findings import Finding
from fewshift.report import served
from fewshift.report.text import TextTable


def served_tables(found: Any, most: int) -> list[TextTable]:
    tables: Any = served.served_tables(found, most)
    return [t if isinstance(t, TextTable) else TextTable(*t) for t in tables]


def degraded_alert(version: Any, message: str) -> Finding:
    return Finding("degraded", f"The champion, version {version}, is degraded. {message}", "alert")


def found(notes: Any, severity: Any = "note") -> list[Finding]:
    return [n if isinstance(n, Finding) else Finding("unknown", n, severity) for n in notes]


class ModelChecks:
    def __init__(self, checkup: Any, champion: Any) -> None:
        self.checkup, self.champion = checkup, champion
        self.health, self.rollback = checkup.health, checkup.rollback
        self.incumbent_score = checkup.incumbent_score

    def health_dict(self) -> Any:
        return self.health.to_dict() if hasattr(self.health, "to_dict") else asdict(self.health)

    def degraded(self, result: Any) -> bool:
        return bool(
            self.health
            and self.health.degraded
            and (result is None or result.ruling.champion == self.champion)
        )

    def findings(self, result: Any) -> list[Finding]:
        alerts, incumbent = found(self.checkup.alerts, "alert"), self.incumbent_score
        evidence = result.ruling.evidence if result else {}
        if undone := self.rollback:
            alerts.insert(
                0,
                Finding(
                    "rolled_back",
                    f"Rolled back to version {undone.version}. {undone.reason}",
                    "alert",
                ),
            )
        if evidence.get("alert"):
            alerts.append(Finding("held_with_alert", result.ruling.reason, "alert"))
        if incumbent and incumbent["ahead"] and not (result and result.ruling.action == "promoted"):
            text = (
                f"The incumbent is clearly ahead of the champion: {incumbent['metric']} "
                f"{incumbent['score']:.3f} against {incumbent['champion_score']:.3f}, on "
                f"{incumbent['rows']:,} labelled target rows."
            )
            alerts += found([text], "alert")
        if self.degraded(result):
            doubtful = evidence.get("failed_check") == "newest_labels"
            alerts.append(
                degraded_alert(
                    self.champion,
                    self.health.message + " This score rests on those doubtful labels." * doubtful,
                )
            )
        for o in self.health.outages if self.health else ():
            alerts.append(
                Finding(f"outage_{o.kind}", str(o.alert), "alert" if o.matters else "warning")
            )
        return alerts + found(self.checkup.notes)
