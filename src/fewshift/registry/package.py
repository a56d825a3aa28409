"""TEMP."""

from fewshift.registry.versions import Package  # noqa: F401  # TEMP
