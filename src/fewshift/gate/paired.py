"""TEMP."""

from typing import Any

from fewshift.evaluation import answers


def rare_rows(
    truth: Any, metric: Any
) -> int:  # TEMP: evaluation.answers.rare_rows(truth, positive)
    return answers.rare_rows(truth, metric.positive)
