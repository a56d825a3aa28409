"""Classifiers for few labels, rare classes and drifted data.

The names in ``__all__`` are the public Python API; the subpackages are internal. Each is imported
on first use, so that the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fewshift.boosting import FourierBoostClassifier, LandmarkBoostClassifier
    from fewshift.metrics import alc_score
    from fewshift.representation import (
        ImbalancedMetricLearner,
        LandmarkKernelFeatures,
        PrototypeEncoder,
        WeightedSOM,
    )
    from fewshift.shift import (
        CoralAdapter,
        SubspaceAdapter,
        TransferComponentAdapter,
        TransportAdapter,
        TransportFeatureSelector,
    )
    from fewshift.training import FewShiftClassifier

__version__ = "0.3.0"

__all__ = [
    "CoralAdapter",
    "FewShiftClassifier",
    "FourierBoostClassifier",
    "ImbalancedMetricLearner",
    "LandmarkBoostClassifier",
    "LandmarkKernelFeatures",
    "PrototypeEncoder",
    "SubspaceAdapter",
    "TransferComponentAdapter",
    "TransportAdapter",
    "TransportFeatureSelector",
    "WeightedSOM",
    "alc_score",
]

_LAYERS = ("metrics", "boosting", "representation", "shift", "training")


def __getattr__(name: str) -> Any:
    if name in __all__:
        for layer in _LAYERS:
            module = import_module(f"{__name__}.{layer}")
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
