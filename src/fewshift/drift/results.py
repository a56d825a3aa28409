"""The diagnosis's results under their old path."""

from fewshift.drift.diagnosis import ShiftDiagnosis as ShiftDiagnosis  # TEMP
