"""The tables of one run: as they were read, and as they are trained on."""

from dataclasses import dataclass

from fewshift.errors import InputError
from fewshift.tables.table import Table


@dataclass(frozen=True)
class Delivered:
    """One table of a growing location, or the reason why it cannot be read.

    A file in a watched job's folder has the ``digest`` of its bytes, and can be refused alone.
    """

    origin: str
    content: Table | InputError
    digest: str | None = None


@dataclass(frozen=True)
class Delivery:
    """All that a job's locations hold, read but not yet judged, split or joined."""

    source: Table | None
    target: Table | None
    pool: Table | None
    transfer: Table | None
    stream: tuple[Delivered, ...]
    labels: tuple[Delivered, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Tables:
    """One table for each role. ``held_back`` counts the labels that are no fair sample yet.

    >>> import pandas as pd
    >>> list(Tables(Table.of(pd.DataFrame({"x": [1]}))).by_role)
    ['source']
    """

    source: Table
    target: Table | None = None
    labels: Table | None = None
    pool: Table | None = None
    transfer: Table | None = None
    notes: tuple[str, ...] = ()
    held_back: int = 0

    @property
    def by_role(self) -> dict[str, Table]:
        return {role: table for role, table in vars(self).items() if isinstance(table, Table)}

    @property
    def sides(self) -> list[Table]:
        return [self.source] if self.target is None else [self.source, self.target]
