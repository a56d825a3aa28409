"""Records, as JSON has them, laid out in a model's columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fewshift.columns._names import name_key
from fewshift.columns._schema import Schema

# Unknown keys become columns too, so that an error can offer them as the misspelling that they are.
_SPARE_COLUMNS = 20


@dataclass(frozen=True)
class Flattened:
    """Records without nesting, the ``columns`` to make of them, and the keys that are left out."""

    records: list[dict[Any, Any]]
    columns: list[Any]
    left_out: list[Any]

    def rows(self) -> list[list[Any]]:
        return [list(map(record.get, self.columns)) for record in self.records]


class Flattener:
    """Names nested members "outer.inner", as the readers do, at a cost that follows the records.

    Only objects that hold a column of the model are opened, and few unknown keys become columns, so
    records with keys of their own do not make a square table.

    >>> from fewshift.columns import Column
    >>> flatten = Flattener(Schema((Column("trip.km", "number"),), ("trip.km",)))
    >>> flatten([{"Trip": {"km": 3}, "meta": {"from": "app"}}]).columns
    ['trip.km', 'meta']
    """

    def __init__(self, schema: Schema) -> None:
        self._known = {name: name for name in (*schema.inputs, *schema.reserved)}
        self._spellings: dict[str, list[str]] = {}
        self._members: dict[str, list[str]] = {}
        for name in self._known:
            self._spellings.setdefault(key := name_key(name), []).append(name)
            while key := key.rpartition(".")[0]:
                self._members.setdefault(key, []).append(name)

    def __call__(self, records: Sequence[Mapping[Any, Any]]) -> Flattened:
        seen: dict[Any, None] = {}
        flat = []
        for record in records:
            if not record.keys() <= self._known.keys():
                record = self._flat(record.items(), "", {})
            flat.append(record if isinstance(record, dict) else dict(record))
            if not record.keys() <= seen.keys():
                seen.update(dict.fromkeys(record))
        for key in [key for key in seen if key not in self._known]:
            # An object that is null stands for gaps in its members.
            if members := self._members.get(name_key(key)):
                del seen[key]
                seen.update(dict.fromkeys(members))
        unknown = [key for key in seen if key not in self._known]
        left_out = unknown[len(self._known) + _SPARE_COLUMNS :]
        for key in left_out:
            del seen[key]
        return Flattened(flat, list(seen), left_out)

    def _flat(self, members: Iterable[tuple[Any, Any]], outer: str, flat: dict) -> dict:
        for key, value in members:
            name = f"{outer}{key}" if outer else key
            if name in self._known:
                flat[name] = value
            elif isinstance(value, Mapping) and name_key(name) in self._members:
                self._flat(value.items(), f"{name}.", flat)
            else:
                own = self._spellings.get(name_key(name), ())
                flat[own[0] if len(own) == 1 and own[0] not in flat else name] = value
        return flat
