"""TEMP"""

from typing import Any

from fewshift.jobs import rows
from fewshift.jobs.rows import source_schema, validated  # noqa: F401  # TEMP


def training_roles(job: Any, path: Any, source: Any) -> Any:  # TEMP: tables.roles
    return rows._roles(job, rows.load_contract(path), source)


def check_tables(path: Any, tables: Any) -> Any:  # TEMP: rows.check_tables(job, tables)
    return rows.check_tables(rows.Job(name="m", source="s", label=tables.roles.label), tables)
