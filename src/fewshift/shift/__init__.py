"""Transport ranking, shift diagnosis and domain adapters.

Predicting needs only the profile, so what rests on scikit-learn is imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fewshift.shift._profile import Profile
from fewshift.shift._tables import sample_values

if TYPE_CHECKING:
    from fewshift.shift._barycentres import TransportAdapter
    from fewshift.shift._diagnosis import diagnose_shift, with_labels
    from fewshift.shift._findings import FeatureShift, ShiftDiagnosis
    from fewshift.shift._linear import CoralAdapter, SubspaceAdapter, TransferComponentAdapter
    from fewshift.shift._selector import TransportFeatureSelector, best_features

__all__ = [
    "CoralAdapter",
    "FeatureShift",
    "Profile",
    "ShiftDiagnosis",
    "SubspaceAdapter",
    "TransferComponentAdapter",
    "TransportAdapter",
    "TransportFeatureSelector",
    "best_features",
    "diagnose_shift",
    "sample_values",
    "with_labels",
]

_LAZY = "_barycentres", "_diagnosis", "_findings", "_linear", "_selector"


def __getattr__(name: str) -> Any:
    for part in _LAZY if name in __all__ else ():
        if hasattr(module := import_module(f"{__name__}.{part}"), name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
