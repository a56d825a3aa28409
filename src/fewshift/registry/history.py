"""A model's history: every decision, kept as a tag on the version it is about."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

from mlflow.entities.model_registry import ModelVersion

from fewshift.errors import FewshiftError
from fewshift.gate.policy import end_of_probation, last_comparison, predecessor_on_call
from fewshift.registry.runs import without_nan

# --- Decisions about pruned versions, packed into tags of a version that stays.


_DECISION = "fewshift.decision."
_ARCHIVE = "fewshift.pruned."
# MySQL's TEXT, the shortest column that MLflow keeps a version's tag in, holds 65,535 bytes.
_LONGEST_TAG = 60_000


def decision_tags(versions: Iterable[ModelVersion]) -> dict[str, str]:
    """Collect the decision tags that these versions carry, their own and the archived ones."""
    own: dict[str, str] = {}
    archived: dict[str, str] = {}
    for version in versions:
        for key, text in version.tags.items():
            if key.startswith(_DECISION):
                own[key] = text
            elif key.startswith(_ARCHIVE):
                archived |= json.loads(text)
    return archived | own


def archive_tags(decisions: dict[str, str]) -> Iterator[tuple[str, str]]:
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
        yield f"{_ARCHIVE}{first}-{last}", json.dumps(batch)


# --- A model's history: every decision, kept as a tag on the version it is about.


_FORMAT = 1
_PREFIX = "fewshift.decision."

Action = Literal["promoted", "held", "rolled_back", "unpinned", "moved"]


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
        return f"{_PREFIX}{self.number:05d}"

    @property
    def awaits(self) -> bool:
        """Tell whether the version was left for a person to approve."""
        return bool(self.evidence.get("awaiting_approval"))

    @property
    def changes_champion(self) -> bool:
        return self.champion != self.previous

    def to_json(self) -> str:
        return json.dumps({"format": _FORMAT, **without_nan(asdict(self))}, ensure_ascii=False)


def read_history(tags_of_versions: Iterable[Mapping[str, str]]) -> list[Ruling]:
    """Return the decisions found in the versions' tags, oldest first."""
    rulings = []
    for tags in tags_of_versions:
        for key, text in tags.items():
            if not key.startswith(_PREFIX):
                continue
            record = json.loads(text)
            if record["format"] > _FORMAT:
                raise FewshiftError(
                    f"This model's history has format {record['format']}, and this fewshift reads "
                    f"up to {_FORMAT}. Upgrade fewshift."
                )
            rulings.append(Ruling(**{f.name: record[f.name] for f in fields(Ruling)}))
    return sorted(rulings, key=lambda ruling: ruling.number)


def line_of_champions(history: Sequence[Ruling]) -> list[int]:
    """Return the champions that rollbacks walk back through, the present one last."""
    line: list[int] = []
    for ruling in history:
        if ruling.champion is None or line[-1:] == [ruling.champion]:
            continue
        if ruling.action == "rolled_back" and ruling.champion in line:
            while line[-1] != ruling.champion:
                line.pop()
        else:
            line.append(ruling.champion)
    return line


def waiting(history: Sequence[Ruling]) -> int | None:
    """Return the version that waits for approval. Any newer version supersedes it."""
    newest = max((ruling.version for ruling in history), default=None)
    last = next((ruling for ruling in reversed(history) if ruling.version == newest), None)
    return last.version if last is not None and last.awaits else None


def versions_needed(history: Sequence[Ruling], rollbacks: int = 1) -> dict[int, str]:
    """Say which versions the gate, probation and so many rollbacks need, and why each is needed.

    A decision is a tag on its version, so a version is also needed for a record that is still read.
    """
    if not history:
        return {}
    champion, line = history[-1].champion, line_of_champions(history)
    judged = [ruling.version for ruling in history if ruling.by == "gate"]
    tested = last_comparison(history, champion)
    # Without the ruling that ended a probation, it would begin again.
    passed = end_of_probation(history)
    needs = [
        (champion, "it is the champion"),
        (waiting(history), "it waits for approval"),
        (predecessor_on_call(history), "probation may restore it"),
        *((version, "a rollback would restore it") for version in line[-1 - rollbacks : -1]),
        (max(judged, default=None), "it remembers when rows arrived"),
        (None if tested is None else tested.version, "it records the gate's last test"),
        (history[-1].version, "it records the last decision"),
        (
            None if passed is None else passed.version,
            "it records that the champion passed its probation",
        ),
    ]
    return {version: why for version, why in reversed(needs) if version is not None}
