"""The diagnosis's results under their old path."""

from fewshift.drift.diagnosis import ShiftDiagnosis as ShiftDiagnosis  # TEMP
from fewshift.drift.features import FeatureShift as FeatureShift  # TEMP
