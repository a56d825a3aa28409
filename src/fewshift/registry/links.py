"""TEMP."""

from fewshift.registry.runs import comparison_link, runs_link  # noqa: F401  # TEMP
