"""TEMP: stand-ins for interfaces that are about to land."""

from typing import Any

from fewshift.report import served
from fewshift.report.text import TextTable


def served_tables(found: Any, most: int) -> list[TextTable]:
    tables: Any = served.served_tables(found, most)
    return [t if isinstance(t, TextTable) else TextTable(*t) for t in tables]
