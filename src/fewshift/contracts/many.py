"""Checking many small tables against one contract, with the verdict that each would get alone.

Great Expectations takes about 20 ms a rule, whatever the number of rows. So the tables are checked
together wherever that cannot hide a fault, and only the suspects are checked one by one.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from fewshift.contracts._check import Role, check_contract
from fewshift.contracts._engine import run_rules
from fewshift.contracts._findings import Validation
from fewshift.contracts._statistics import column_statistics
from fewshift.contracts._suite import ROW_COUNT, Contract, Rule
from fewshift.readers import Table, combine

_ON_EACH_ROW = re.compile(r"expect_(column_(pair_)?values?(_lengths)?_to_|compound_columns_)")


def breaches(contract: Contract, tables: Sequence[Table], role: Role) -> list[Validation]:
    """Return the validation of each table that fails a critical rule."""
    critical = [rule for rule in contract.rules if rule.severity == "critical"]
    suspects = list(tables)
    if len(tables) > 2 and all(map(_holds_for_parts, critical)):
        on_rows = replace(contract, rules=tuple(r for r in critical if not r.on_statistics))
        on_columns = replace(contract, rules=tuple(r for r in critical if r.on_statistics))
        found = {id(table) for table in tables if not len(table.frame)}
        found |= set(map(id, _failing_together(on_rows, tables, role)))
        found |= set(map(id, _failing_statistics(on_columns, tables) if role != "labels" else ()))
        suspects = [table for table in tables if id(table) in found]
    checked = (check_contract(contract, table, role=role) for table in suspects)
    return [validation for validation in checked if not validation.passed]


def _holds_for_parts(rule: Rule) -> bool:
    """Tell whether any rows of a table that keeps this rule keep it too. A share or a mean may not."""
    if rule.type == ROW_COUNT:
        return rule.kwargs == {"min_value": 1}
    by_cell = _ON_EACH_ROW.match(rule.type) is not None and "type" not in rule.type
    return rule.only_needs_columns or (by_cell and rule.kwargs.get("mostly", 1) == 1)


def _failing_together(contract: Contract, tables: Sequence[Table], role: Role) -> list[Table]:
    """Halve the tables for as long as they fail together, and return those that are left."""
    if len(tables) <= 2:
        return list(tables)
    if check_contract(contract, combine(tables), role=role).passed:
        return []
    halves = tables[: len(tables) // 2], tables[len(tables) // 2 :]
    return [table for half in halves for table in _failing_together(contract, half, role)]


def _failing_statistics(contract: Contract, tables: Sequence[Table]) -> list[Table]:
    """Count each table's cells apart, since one may hold codes where the others hold words."""
    if not ((profiles := contract.profiles) and contract.rules):
        return []
    counts = dict(enumerate(column_statistics(table.frame, profiles) for table in tables))
    stacked = pd.concat(counts)
    job = (stacked.reset_index(drop=True), contract.rules, max(1, len(stacked)))
    failures = list(filter(None, run_rules(contract, [job])[0]))
    if any(len(failure.rows) != failure.count for failure in failures):
        return list(tables)
    return [tables[stacked.index[row][0]] for failure in failures for row in failure.rows]
