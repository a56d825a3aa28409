"""TEMP."""

from typing import Any

from fewshift.gate.verdict import new_version


def contender(
    outcome: Any, data: Any, diagnosis: Any, previous: Any
) -> Any:  # TEMP: gate.verdict.new_version(outcome, data, previous)
    return new_version(outcome, data, previous)
