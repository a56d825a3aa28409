"""Scores, intervals and the area under the learning curve."""

from fewshift.metrics._alc import alc_score
from fewshift.metrics._intervals import Estimate, estimate, resampled_weights
from fewshift.metrics._scores import METRICS, Metric, MetricName, Predictions

__all__ = [
    "METRICS",
    "Estimate",
    "Metric",
    "MetricName",
    "Predictions",
    "alc_score",
    "estimate",
    "resampled_weights",
]
