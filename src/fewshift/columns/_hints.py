"""What a job and a model say of a table's columns, before any cell is read."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from fewshift.columns._column import Column
from fewshift.columns._names import Roles, name_key
from fewshift.columns._schema import Schema

KEYS = ("label", "id", "group")


@dataclass(frozen=True)
class Hints:
    """``options`` are the job's `ReadOptions`. ``notes`` collects what the user should be told."""

    origin: str
    options: Any
    roles: Roles
    schema: Schema | None
    notes: list[str] = field(default_factory=list)

    @cached_property
    def _kinds(self) -> dict[str, str]:
        kinds = {column.name: column.kind for column in self.schema.columns} if self.schema else {}
        roles = {
            name: role for role in ("time", *KEYS[::-1]) if (name := getattr(self.roles, role))
        }
        kinds |= {**self.roles.types, **roles}
        return {name_key(name): kind for name, kind in kinds.items()} | kinds

    @cached_property
    def _columns(self) -> dict[str, Column]:
        return {name_key(c.name): c for c in self.schema.columns} if self.schema else {}

    @cached_property
    def known(self) -> frozenset[str]:
        """The name keys by which a header can be recognised."""
        return frozenset(map(name_key, (*self._kinds, *self.roles.ignore)))

    def kind(self, name: str) -> str | None:
        """A column's role, or its kind if the job or the model has settled that."""
        return self._kinds.get(name) or self._kinds.get(name_key(name))

    def keeps_text(self, name: str) -> bool:
        return self.kind(name) in (*KEYS, "category", "text", "vector")

    def trained(self, name: str) -> Column | None:
        """The model's column of this name."""
        return self._columns.get(name_key(name))

    def matters(self, name: str) -> bool:
        """Whether a column's values are used, so that a doubtful one is an error."""
        unused = self.schema is not None and self.kind(name) is None
        return not unused and name_key(name) not in map(name_key, self.roles.ignore)

    def note(self, text: str) -> None:
        if (note := f"{self.origin}: {text}") not in self.notes:
            self.notes.append(note)
