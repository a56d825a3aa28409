"""TEMP."""

from fewshift.registry.inputs import ModelChecks as Checkup  # noqa: F401  # TEMP
from fewshift.registry.inputs import gate_state as standing_of  # noqa: F401  # TEMP
