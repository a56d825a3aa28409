"""Seeded tables. No column is named by a word that a message might use for something else."""

import numpy as np
import pandas as pd

SENSORS = ["temp_c", "flow_l", "volt_v", "hum_pct", "noise_db"]


def claims(rows, seed, first=0, start=None, days=30, rate=0.25, rule=(1.6, 1.3, 0.7, 0, 0)):
    """Readings with an id and a verdict. ``rule`` says how far fraud moves each sensor."""
    rng = np.random.RandomState(seed)
    fraud = rng.rand(rows) < rate
    values = rng.normal(size=(rows, 5)) + np.outer(fraud, rule)
    frame = pd.DataFrame(
        (values * [2, 5, 1, 4, 3] + [20, 50, 12, 40, 60]).round(2), columns=SENSORS
    )
    frame.insert(0, "claim_no", [f"{number:06d}" for number in range(first, first + rows)])
    frame["branch"] = rng.choice(["north", "south", "west"], rows, p=[0.45, 0.35, 0.2])
    if start:
        hours = pd.to_timedelta(np.arange(rows) * days * 24 // rows, unit="h")
        frame["filed_on"] = pd.Timestamp(start) + hours
    return frame.assign(verdict=np.where(fraud, "fraud", "honest"))


def unlabelled(frame):
    return frame.drop(columns="verdict")


def labels(frame):
    return frame[["claim_no", "verdict"]]


def grades(rows, seed, first=0):
    """Three classes of unequal size."""
    frame = claims(rows, seed, first, rate=0)
    grade = np.random.RandomState(seed + 100).choice(3, rows, p=[0.55, 0.3, 0.15])
    frame["temp_c"] = (frame.temp_c + 4 * (grade == 1)).round(2)
    frame["flow_l"] = (frame.flow_l + 11 * (grade == 2)).round(2)
    return frame.assign(verdict=np.array(["ok", "review", "scrap"])[grade])


def tickets(rows, seed, first=0, topic="parcel"):
    """Short texts, of which a few words tell the class."""
    rng = np.random.RandomState(seed)
    filler = ["my", "order", "came", "today", "with", "box", "driver", "again", "shop", "monday"]
    telling = [["lovely", "quick", "thanks", "perfect"], ["late", "crushed", "refund", "rude"]]
    angry = rng.rand(rows) < 0.3
    texts = []
    for mood in angry:
        told = [rng.choice(telling[int(mood ^ (rng.rand() < 0.15))]) for _ in range(2)]
        texts.append(" ".join(rng.permutation([topic, *rng.choice(filler, 5), *told])))
    return pd.DataFrame(
        {
            "claim_no": [f"t{number}" for number in range(first, first + rows)],
            "body_text": texts,
            "amount_eur": rng.gamma(3, 20, rows).round(2),
            "verdict": np.where(angry, "complaint", "praise"),
        }
    )


def slow_claims():
    """A year of claims. Honest ones close within two weeks, and fraud takes two or three months."""
    frame = claims(1500, 40, start="2023-01-01", days=360)
    rng = np.random.RandomState(41)
    delay = np.where(frame.verdict == "fraud", rng.randint(50, 90, 1500), rng.randint(1, 14, 1500))
    return frame.assign(closed_on=frame.filed_on + pd.to_timedelta(delay, unit="D"))


def known_on(frame, day):
    """The rows that were filed by a day, and the labels that had come."""
    rows = frame[frame.filed_on <= day].drop(columns=["verdict", "closed_on"])
    return rows, frame.loc[frame.closed_on <= day, ["claim_no", "verdict", "closed_on"]]
