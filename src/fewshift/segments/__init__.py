"""Segments of a table's rows, by the values of a column, and a model's scores in each."""

from fewshift.segments._scores import RATES, segment_scores
from fewshift.segments._split import MOST_IN_A_JOB, Split, holds_dates, split_rows

__all__ = ["MOST_IN_A_JOB", "RATES", "Split", "holds_dates", "segment_scores", "split_rows"]
