"""What the user is told of the rows that are set aside: a list of all, and an alert for new ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from fewshift.findings import Finding, Severity, counted, near
from fewshift.scoring.rows import REFUSED, REUSED
from fewshift.tables.write import write_table

# The next run knows this many of the last rows of each kind, and of the others only their number.
_MOST_REMEMBERED = 10_000
_FAULTY = "set_aside"
# For each kind: what happened, what to do, and how severe it is once it has been told.
_KINDS: dict[str, tuple[str, str, Severity]] = {
    _FAULTY: ("Set aside {count}", "Each is scored once it is corrected.", "warning"),
    REFUSED: (
        "Set aside {count} that the output cannot hold",
        "Each is scored once its id, or the output's column, is changed.",
        "warning",
    ),
    # A corrected row stays so for good, and needs nobody.
    REUSED: (
        "Did not score {count} whose id has an answer to other values",
        "If ids restart, make them unique. If rows were corrected, their first answers stand until "
        "you delete them. If rows always change, let score.input give only new ones.",
        "note",
    ),
}


@dataclass(frozen=True)
class SetAsideList:
    """The file that lists the rows, and the `record` that the last run left."""

    path: Path
    earlier: Mapping[str, Any]

    def write(self, rows: pd.DataFrame) -> list[Finding]:
        """List a `Ledger`'s rows, and return a finding for each kind. Only new rows are an alert."""
        if rows.empty:
            self.path.unlink(missing_ok=True)
            return []
        write_table(self.path, rows[["id", "place", "reason"]])
        known, counts = (
            set(map(_mark, self.earlier.get("rows", ()))),
            self.earlier.get("counts", {}),
        )
        findings = []
        for kind, some in _by_kind(rows).items():
            text, advice, severity = _KINDS[kind]
            last = _last(some)
            new = [row for row in last if _mark(row) not in known]
            if new or len(some) > counts.get(kind, len(some)):
                severity = "alert"
            nouns = ("row or file", "rows or files") if kind == _FAULTY else ("row",)
            text = text.format(count=counted(len(some), *nouns))
            first = (new or last)[0]
            example = (
                f"The first is {first['id']}, {first['place']}."
                if kind == REUSED
                else first["reason"]
            )
            text = f"{text}, listed in {near(self.path)}. {example}"
            findings.append(
                Finding(kind, text, severity, file=str(self.path), rows=len(some), advice=advice)
            )
        return findings

    def record(self, rows: pd.DataFrame) -> dict[str, Any] | None:
        """Return what the next run must know, or None if the last one left the same."""
        kinds = _by_kind(rows)
        last = [row for some in kinds.values() for row in _last(some)]
        counts = {kind: len(some) for kind, some in kinds.items()}
        same = set(map(_mark, last)) == set(map(_mark, self.earlier.get("rows", ())))
        return (
            None
            if same and counts == self.earlier.get("counts", {})
            else {"rows": last, "counts": counts}
        )


def _by_kind(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    kinds = rows["code"].where(rows["code"].isin(_KINDS), _FAULTY)
    return {str(kind): some for kind, some in rows.groupby(kinds, sort=False)}


def _last(rows: pd.DataFrame) -> list[dict[Any, Any]]:
    last = rows.tail(_MOST_REMEMBERED).drop(columns="code")
    return last.astype({"digest": "str"}).fillna("").to_dict("records")


def _mark(row: Mapping[str, Any]) -> tuple[str, str]:
    return row["id"] or row["place"], row.get("digest", "0")
