"""A run's inputs, when to retrain, and its summary."""

from fewshift.retraining._inputs import RunInputs, encode_tables, positive_class, run_inputs
from fewshift.retraining._past import SUMMARY, Past, load_past
from fewshift.retraining._status import status_of
from fewshift.retraining._summary import Trained, summary_of
from fewshift.retraining._triggers import why_not_retrain

__all__ = [
    "SUMMARY",
    "Past",
    "RunInputs",
    "Trained",
    "encode_tables",
    "load_past",
    "positive_class",
    "run_inputs",
    "status_of",
    "summary_of",
    "why_not_retrain",
]
