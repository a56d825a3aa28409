"""Classifiers for few labels, rare classes and drifted data.

The names in ``__all__`` are the public Python API; the subpackages are internal. Each is imported
on first use, so that the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fewshift.evaluation.alc import alc_score
    from fewshift.methods.adapters import (
        CoralAdapter,
        SubspaceAdapter,
        TransferComponentAdapter,
        TransportAdapter,
    )
    from fewshift.methods.aggregator import EventAggregator
    from fewshift.methods.boosting import (
        FourierBoostClassifier,
        LandmarkBoostClassifier,
        LandmarkKernelFeatures,
    )
    from fewshift.methods.metric_learning import ImbalancedMetricLearner
    from fewshift.methods.ranking import TransportFeatureSelector
    from fewshift.methods.som import PrototypeEncoder, WeightedSOM
    from fewshift.training.classifier import FewShiftClassifier

__version__ = "0.4.0"

__all__ = [
    "CoralAdapter",
    "EventAggregator",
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

_MODULES = {
    "alc_score": "evaluation.alc",
    "CoralAdapter": "methods.adapters",
    "SubspaceAdapter": "methods.adapters",
    "TransferComponentAdapter": "methods.adapters",
    "TransportAdapter": "methods.adapters",
    "EventAggregator": "methods.aggregator",
    "FourierBoostClassifier": "methods.boosting",
    "LandmarkBoostClassifier": "methods.boosting",
    "LandmarkKernelFeatures": "methods.boosting",
    "ImbalancedMetricLearner": "methods.metric_learning",
    "PrototypeEncoder": "methods.som",
    "TransportFeatureSelector": "methods.ranking",
    "WeightedSOM": "methods.som",
    "FewShiftClassifier": "training.classifier",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
