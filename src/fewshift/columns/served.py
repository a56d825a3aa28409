"""The columns that `fewshift serve --log` adds to a request's rows."""

import re
from collections.abc import Iterable

# Marks a logged row, and holds the format of the log.
MARK, FORMAT = "fewshift_log", 1
_ANSWER = re.compile(
    rf"{MARK}|prediction|probability_.*|reason_\d+(_value|_effect)?|model_version|scored_at", re.S
)


def answer_columns(columns: Iterable[str]) -> list[str]:
    """Return the columns of a log that hold a model's answers, which the next must not learn from.

    They follow the mark in each record, so a feature of the same spelling is not among them.

    >>> answer_columns(["probability_rain", "fewshift_log", "prediction", "probability_yes"])
    ['fewshift_log', 'prediction', 'probability_yes']
    """
    names = list(columns)
    added = names[names.index(MARK) :] if MARK in names else []
    return [name for name in added if _ANSWER.fullmatch(name)]
