"""Finding the key and the time of a table of events, for a user who has named only the table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fewshift.errors import InputError
from fewshift.events.feed import naming
from fewshift.findings import listed
from fewshift.tables.categories import ID_NAME
from fewshift.tables.dates import Date, parse_dates
from fewshift.tables.kinds import kind_of
from fewshift.tables.names import Roles, match_column, name_key
from fewshift.tables.options import ReadOptions
from fewshift.tables.read import Location, stream_tables
from fewshift.tables.row_ids import id_fingerprints


def drafted_entry(
    name: str,
    entry: Mapping[str, Any],
    rows: Location,
    roles: Roles,
    options: ReadOptions,
) -> dict[str, Any]:
    """Complete an entry of ``events`` from the first rows of its table, and of the job's ``rows``."""
    if roles.time is None:
        raise InputError("Events need --time, the column that dates each row.")
    if "key" in entry and "time" in entry:
        return dict(entry)
    own = _first_rows(rows, options, roles)
    with naming(name):
        events = _first_rows(entry["table"], options, Roles())
        time = entry.get("time") or _time(events, roles.time)
        key = entry.get("key") or _key(own, events, roles, time)
        if key is None or time is None:
            lack = "no column of dates" if time is None else "no key in common with the rows"
            raise InputError(
                f"Its columns are {listed(events.columns, 12)}, with {lack}. Name both, as in "
                f"--events '{name}={{table: TABLE, key: COLUMN, time: COLUMN}}'."
            )
    return {**entry, "key": key, "time": time}


def _first_rows(location: Location, options: ReadOptions, roles: Roles) -> pd.DataFrame:
    frames = (table.frame for table in stream_tables(location, options, roles))
    return next((frame for frame in frames if len(frame)), pd.DataFrame())


def _time(events: pd.DataFrame, row_time: str) -> str | None:
    """Choose the fullest column of dates, and of those the latest, by which an event is known."""
    if (same := match_column(events, row_time)) is not None:
        return str(same)
    dates = {str(n): parse_dates(cells)[0] for n, cells in events.items() if kind_of(cells) is Date}
    filled = {name: times[np.isfinite(times)] for name, times in dates.items()}
    ranks = {name: (len(times), np.median(times)) for name, times in filled.items() if len(times)}
    return max(ranks, key=ranks.__getitem__, default=None)


def _key(rows: pd.DataFrame, events: pd.DataFrame, roles: Roles, time: str | None) -> str | None:
    """Choose the shared column that looks most like an entity of which there are many."""
    taken = {name_key(name) for name in (roles.label, roles.time, roles.weight, time) if name}
    ranks = {}
    for name, cells in events.items():
        own = match_column(rows, str(name))
        is_measured = cells.dtype.kind in "mMb" or (cells.dtype.kind == "f" and (cells % 1).any())
        if own is not None and name_key(name) not in taken and not is_measured:
            shared = len(np.intersect1d(id_fingerprints(rows[own]), id_fingerprints(cells)))
            is_group = name_key(name) == name_key(roles.group)
            is_named = bool(ID_NAME.search(str(name)))
            ranks[str(name)] = shared > 0, not cells.is_unique, is_group, is_named, shared
    return max(ranks, key=ranks.__getitem__, default=None)
