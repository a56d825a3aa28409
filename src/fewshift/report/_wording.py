"""Metrics, shares and classes as the pages spell them."""

from collections.abc import Sequence
from typing import Any

METRIC_NAMES = {
    "balanced_accuracy": "balanced accuracy",
    "f1": "F1",
    "accuracy": "accuracy",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "precision": "precision",
    "recall": "recall",
    "log_loss": "log loss",
    "brier": "Brier score",
}


def percent(share: float) -> str:
    return f"{share:.1%}" if share == share else "unknown"


def class_name(classes: Sequence[Any], code: int) -> str:
    return str(classes[code] if code < len(classes) else code)
