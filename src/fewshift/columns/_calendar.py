"""Where a moment lies in the day, the week and the year, in UTC."""

import numpy as np

_HOUR, _DAY = 3_600, 86_400
# The seconds in each cycle. The year is the Gregorian mean, which keeps to the calendar within 2 days.
CYCLES = {"hour": _DAY, "weekday": 7 * _DAY, "season": 365.2425 * _DAY}
# In fewer turns, a cycle cannot be told from a drift.
_LEAST_TURNS = 1.5
# Local midnights fall on two hours of UTC, one in summer and one in winter.
_LEAST_HOURS = 3


def cycles_in(seconds: np.ndarray) -> tuple[str, ...]:
    """The cycles that some moments go round more than once, and in steps shorter than a turn.

    >>> cycles_in(np.arange(30.0) * 86_400)
    ('weekday',)
    """
    days = np.unique(seconds // _DAY)
    step = np.median(np.diff(days)) * _DAY if len(days) > 1 else np.inf
    fine = {
        "hour": len(np.unique(seconds % _DAY // _HOUR)) >= _LEAST_HOURS,
        "weekday": step < CYCLES["weekday"],
        "season": step < CYCLES["season"] / 2,
    }
    span = np.ptp(seconds)
    return tuple(
        name for name, turn in CYCLES.items() if fine[name] and span >= _LEAST_TURNS * turn
    )


def cycle_features(seconds: np.ndarray, cycles: tuple[str, ...]) -> list[np.ndarray]:
    """The sine and cosine of each cycle, so that 23:59 lies beside 00:01."""
    features = []
    for name in cycles:
        moments = seconds if name == "hour" else seconds // _DAY * _DAY
        angle = 2 * np.pi * (moments % CYCLES[name]) / CYCLES[name]
        features += [np.sin(angle), np.cos(angle)]
    return features
