"""Metrics, shares and classes as the pages spell them."""

import re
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


def gist(message: str) -> str:
    """Drop a message's figures, which change from run to run, but no digit of a quoted name."""
    return re.sub(r"""('[^']*'|"[^"]*")|\d+(?:[.,]\d+)*""", lambda found: found[1] or "#", message)


def class_name(classes: Sequence[Any], code: int) -> str:
    return str(classes[code] if code < len(classes) else code)
