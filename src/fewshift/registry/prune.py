"""TEMP."""

from fewshift.registry.pruning import prune  # noqa: F401  # TEMP
