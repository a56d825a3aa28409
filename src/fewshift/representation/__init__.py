"""Metric learning, landmark kernels and the weighted map."""

from fewshift.representation._axes import exact_axes, leading_eigenpairs, principal_axes, signed
from fewshift.representation._encoder import PrototypeEncoder
from fewshift.representation._grid import squared_distances
from fewshift.representation._landmarks import LandmarkKernelFeatures
from fewshift.representation._map import WeightedSOM
from fewshift.representation._metric import ImbalancedMetricLearner

__all__ = [
    "ImbalancedMetricLearner",
    "LandmarkKernelFeatures",
    "PrototypeEncoder",
    "WeightedSOM",
    "exact_axes",
    "leading_eigenpairs",
    "principal_axes",
    "signed",
    "squared_distances",
]
