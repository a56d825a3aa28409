"""Scores, intervals and the area under the learning curve."""

from fewshift.metrics._alc import alc_score
from fewshift.metrics._calibration import CalibrationBin, calibration_bins, confusion_counts
from fewshift.metrics._comparison import COST, LOWER_IS_BETTER, Difference, Judged, Score, Scorecard
from fewshift.metrics._intervals import Estimate, estimate, rarest_class, resampled_weights
from fewshift.metrics._scorecard import SCORES, all_scores, chance_level, chance_levels
from fewshift.metrics._scores import METRICS, Metric, MetricName, Predictions

__all__ = [
    "COST",
    "LOWER_IS_BETTER",
    "METRICS",
    "SCORES",
    "CalibrationBin",
    "Difference",
    "Estimate",
    "Judged",
    "Metric",
    "MetricName",
    "Predictions",
    "Score",
    "Scorecard",
    "alc_score",
    "all_scores",
    "calibration_bins",
    "chance_level",
    "chance_levels",
    "confusion_counts",
    "estimate",
    "rarest_class",
    "resampled_weights",
]
