"""How often a version's real score on the next part of a stream lies inside its 90% interval."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd
from benchmarks.gate.streams import FAMILIES, NIGHTS, Stream, library_digest

# One quick recipe stands in for the default blend, which takes far longer.
SEED, RECIPES = 100, ("additive",)


def nights(streams: Iterable[Stream]) -> pd.DataFrame:
    """Return each night's estimate beside the real score, in AUC points."""
    rows = []
    for stream in streams:
        for night in NIGHTS:
            version = stream.version(night, None)
            outcome, real = version.outcome, stream.score(version, night)
            said = outcome.estimate
            value, low, high = (100 * x for x in (said.value, said.low, said.high))
            rows.append(
                {
                    "family": stream.family,
                    "rests on": "too few rows" if outcome.too_few else outcome.rests_on,
                    "inside, %": 100 * (low <= real <= high),
                    "below, %": 100 * (real < low),
                    "width": high - low,
                    "estimate - real": value - real,
                    "absolute error": abs(value - real),
                }
            )
    return pd.DataFrame(rows)


def tables(found: pd.DataFrame) -> dict[str, pd.DataFrame]:
    def by(key: str) -> pd.DataFrame:
        groups = pd.concat([found, found.assign(**{key: "all"})]).groupby(key, sort=False)
        return groups.mean(numeric_only=True).assign(nights=groups.size())

    return {"by family": by("family"), "by what the score rests on": by("rests on")}


def run(folder: Path) -> dict[str, pd.DataFrame]:
    fits = folder.parent / "interval-fits" / library_digest()
    return tables(nights(Stream(family, SEED, fits, RECIPES) for family in FAMILIES))
