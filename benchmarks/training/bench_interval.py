"""How often a version's real score on the next part of a stream lies inside its 90% interval."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd
from benchmarks.gate.streams import FAMILIES, NIGHTS, Stream, library_digest

from fewshift.evaluation.scores import Estimate
from fewshift.training.interval import widened

# One quick recipe stands in for the default blend, which takes far longer.
SEED, RECIPES = 100, ("additive",)
USUAL_MOVES = (0.05, 0.1, 0.125, 0.15, 0.175, 0.2, 0.25, 0.3)
SHIPPED, UNWIDENED = "as shipped", "the scored rows alone"


def judged(said: Estimate, real: float) -> dict[str, float]:
    """Set an estimate beside the real score, in AUC points.

    The interval score (Gneiting and Raftery 2007) is least for the true 90% interval.
    """
    value, low, high = (100 * x for x in (said.value, said.low, said.high))
    return {
        "inside, %": 100 * (low <= real <= high),
        "below, %": 100 * (real < low),
        "width": high - low,
        "interval score": high - low + 20 * max(low - real, real - high, 0),
        "estimate - real": value - real,
        "absolute error": abs(value - real),
    }


def nights(streams: Iterable[Stream]) -> pd.DataFrame:
    """Judge each night's interval: as shipped, unwidened, and under each usual move."""
    rows = []
    for stream in streams:
        for night in NIGHTS:
            version = stream.version(night, None)
            outcome, real = version.outcome, stream.score(version, night)
            rests_on = "too few rows" if outcome.too_few else outcome.rests_on
            intervals = {SHIPPED: outcome.estimate, UNWIDENED: outcome.measured}
            intervals |= {m: widened(outcome.measured, outcome.periods, m) for m in USUAL_MOVES}
            rows += [
                {"family": stream.family, "rests on": rests_on, "interval": name}
                | judged(said, real)
                for name, said in intervals.items()
            ]
    return pd.DataFrame(rows)


def left_out(found: pd.DataFrame) -> pd.DataFrame:
    """Return each family's nights under the usual move that suits the other families best."""
    tried, parts = found[found["interval"].isin(USUAL_MOVES)], []
    for family, own in tried.groupby("family"):
        others = tried[tried["family"] != family]
        best = others.groupby("interval")["interval score"].mean().idxmin()
        parts.append(own[own["interval"] == best].assign(**{"usual move, %": 100 * best}))
    return pd.concat(parts)


def tables(found: pd.DataFrame) -> dict[str, pd.DataFrame]:
    def by(key: str, rows: pd.DataFrame) -> pd.DataFrame:
        groups = pd.concat([rows, rows.assign(**{key: "all"})]).groupby(key, sort=False)
        return groups.mean(numeric_only=True).assign(nights=groups.size())

    return {
        "by interval": by("interval", found).drop(index="all"),
        "as shipped, by what the score rests on": by(
            "rests on", found[found["interval"] == SHIPPED]
        ),
        "with each family left out of the choice": by("family", left_out(found)),
    }


def run(folder: Path) -> dict[str, pd.DataFrame]:
    fits = folder.parent / "interval-fits" / library_digest()
    return tables(nights(Stream(family, SEED, fits, RECIPES) for family in FAMILIES))
