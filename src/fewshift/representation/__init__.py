"""Metric learning, landmark kernels and the weighted map."""

from fewshift.representation._encoder import PrototypeEncoder
from fewshift.representation._landmarks import LandmarkKernelFeatures
from fewshift.representation._map import WeightedSOM
from fewshift.representation._metric import ImbalancedMetricLearner
from fewshift.representation._threads import one_blas_thread

__all__ = [
    "ImbalancedMetricLearner",
    "LandmarkKernelFeatures",
    "PrototypeEncoder",
    "WeightedSOM",
    "one_blas_thread",
]
