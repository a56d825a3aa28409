"""What retraining pays on the stream protocol, on sound nights and with a quarter of them faulty."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks.gate.streams import FAMILIES, FAULTS, NIGHTS, Stream, library_digest

# No rule that decides was chosen on this seed, but the severities of some findings were.
# Of the 12 courses of faults, each stream runs ``COURSES``.
SEED, MIXES, COURSES = 1, 12, 3
CLEARLY_WORSE = 5
SOUND = [None] * len(NIGHTS)


def fault_mixes() -> list[list[str | None]]:
    """Return courses with two faulty nights of eight. Each fault meets each night exactly once."""
    rng = np.random.default_rng(SEED)
    while True:
        pairs = rng.permutation(len(NIGHTS) * len(FAULTS)).reshape(MIXES, 2)
        if np.ptp(pairs // len(FAULTS), axis=1).all():
            break
    courses = [{int(n) // len(FAULTS): FAULTS[n % len(FAULTS)] for n in pair} for pair in pairs]
    return [[course.get(place) for place in range(len(NIGHTS))] for course in courses]


def sound_nights(streams: Sequence[Stream]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the scores of each family, and the nights under ``fresh``."""
    fresh, proven = (
        pd.DataFrame([night for stream in streams for night in stream.replay(rule, SOUND)])
        for rule in ("fresh", "proven")
    )
    baselines = pd.DataFrame([s.baselines(night, None) for s in streams for night in NIGHTS])
    scores = pd.DataFrame({"fresh": fresh["gated"], "proven": proven["gated"]})
    scores = scores.join([fresh[["never", "always"]], baselines]).groupby(fresh["family"]).mean()
    scores.loc["mean"] = scores.mean()
    gain = scores["always"] - scores["never"]
    for rule, nights in (("fresh", fresh), ("proven", proven)):
        scores[f"{rule}: gain kept, %"] = 100 * (scores[rule] - scores["never"]) / gain
        promotions = nights.groupby("family")["promoted"].sum()
        scores[f"{rule}: promotions"] = pd.concat(
            [promotions, pd.Series({"mean": promotions.mean()})]
        )
    return scores, fresh


def faulty_nights(streams: Sequence[Stream], rule: str) -> pd.DataFrame:
    """Return every night of every course of faults."""
    courses = [
        pd.DataFrame(stream.replay(rule, faults)).assign(course=number)
        for place, stream in enumerate(streams)
        for number, faults in enumerate((2 * fault_mixes())[place * COURSES % MIXES :][:COURSES])
    ]
    return pd.concat(courses, ignore_index=True)


def clearly_worse(nights: pd.DataFrame) -> pd.DataFrame:
    """Count, by fault, the challengers that are truly worse than their rival, and those held."""
    worse = nights["rival"] - nights["always"] >= CLEARLY_WORSE
    counts = pd.DataFrame(
        {
            "nights": 1,
            "alerts": nights["alerts"].map(bool),
            "rollbacks": nights["rolled back"],
            "held": ~nights["promoted"],
            "clearly worse": worse,
            "of these held": worse & ~nights["promoted"],
        }
    )
    table = counts.groupby(nights["fault"]).sum()
    table.loc["any fault"] = table.drop(index="none").sum()
    table.loc["all"] = table.loc["any fault"] + table.loc["none"]
    return table.assign(**{"held, %": 100 * table["of these held"] / table["clearly worse"]})


def false_alarms(nights: pd.DataFrame) -> pd.DataFrame:
    """Count the alarms of sound nights. One about the data is false whenever no fault was made."""
    false = nights[["alert", "outage", "false degraded", "false rollback"]]
    counts = false.assign(
        **{"any false": false.any(axis=1), "nights": 1}, **nights[["degraded", "rolled back"]]
    )
    table = counts.groupby(nights["family"]).sum()
    table.loc["all"] = table.sum()
    return table


def noise(nights: pd.DataFrame) -> pd.DataFrame:
    """Count the sound nights that tell their user anything more than a note, true or not."""
    counts = nights[["alerts", "warnings"]].map(len)
    codes = {
        kind: nights[kind].map(set).explode().value_counts().rename("nights with {}".format)
        for kind in counts
    }
    overall = {"nights": counts.count(), "nights with any": (counts > 0).sum()}
    overall["on the median night"] = counts.median()
    return pd.concat([pd.DataFrame(overall).T, pd.DataFrame(codes).fillna(0)])


def fates(nights: pd.DataFrame) -> pd.DataFrame:
    """Say how and when each clearly worse challenger that was promoted lost its place."""
    found = []
    for _, course in nights.groupby(["family", "course"]):
        slipped = course["promoted"] & (course["rival"] - course["always"] >= CLEARLY_WORSE)
        for _, night in course[slipped].iterrows():
            later = course[
                (course["night"] > night["night"]) & (course["champion"] != night["night"])
            ]
            fate, wait = "champion when the stream ends", NIGHTS[-1] - night["night"]
            if len(later):
                fate = "rolled back" if later["rolled back"].iloc[0] else "replaced"
                wait = later["night"].iloc[0] - night["night"]
            found.append({"fate": f"{fate}, night +{wait}", "fault": night["fault"]})
    table = pd.DataFrame(found, columns=["fate", "fault"])
    return pd.crosstab(table["fate"], table["fault"])


def tables(streams: Sequence[Stream]) -> dict[str, pd.DataFrame]:
    fresh, proven = (faulty_nights(streams, rule) for rule in ("fresh", "proven"))
    scores = fresh.assign(fresh=fresh["gated"], proven=proven["gated"]).groupby("family")
    faulty = scores[["fresh", "proven", "never", "always"]].mean()
    faulty.loc["mean"] = faulty.mean()
    sound, nights = sound_nights(streams)
    return {
        "AUC on the next part": sound,
        "What decided the sound nights": pd.crosstab(nights["check"], nights["promoted"]),
        "Alerts and warnings on sound nights": noise(nights),
        "Alarms on sound nights": false_alarms(nights),
        "AUC with a quarter of the nights faulty": faulty,
        "Challengers under fresh": clearly_worse(fresh),
        "Clearly worse challengers that were promoted": fates(fresh),
    }


def run(folder: Path) -> dict[str, pd.DataFrame]:
    # Beside the folder, all of which is logged to MLflow.
    fits = folder.parent / "stream-fits" / library_digest()
    return tables([Stream(family, SEED, fits) for family in FAMILIES])
