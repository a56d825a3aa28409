"""TEMP."""

from fewshift.gate.version import Fingerprints, Memory  # noqa: F401  # TEMP
from fewshift.gate.version import TrainingRecord as Claims  # noqa: F401  # TEMP
from fewshift.gate.version import Version as Contender  # noqa: F401  # TEMP
