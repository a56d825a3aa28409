import numpy as np
import pandas as pd
import pytest

from fewshift.gate.health import check_health
from fewshift.jobs.job import Job
from fewshift.jobs.rows import label_advice
from fewshift.tables.names import Roles
from fewshift.tables.table import Table

from .runs import FRESH, joined, rows, run, surveyed

DATED = {"roles": Roles(label="y", time="day"), "day": 30_000}
FAST, SLOW = (5, 25), (90, 150)


def claims(seed, yes=FAST, no=FAST, rate=0.08, young_rate=0.08):
    """Three rows a day, with the labels that have come after each class's range of delays."""
    rng = np.random.default_rng(seed)
    frame = joined(rows(1200, seed, rate=rate), rows(450, seed + 100, rate=young_rate))
    age = np.arange(len(frame))[::-1] // 3
    wait = np.where(frame["y"] == "yes", *(rng.integers(*span, len(age)) for span in (yes, no)))
    day = pd.Timestamp("2024-12-31") - pd.to_timedelta(age, "D")
    return frame.assign(day=day, y=frame["y"].where(wait <= age))


def lopsided(frame):
    return surveyed(frame[:1400], frame[1400:], **DATED)[1].lopsided


@pytest.mark.parametrize("slow", ["yes", "no"])
def test_the_slow_class_is_named_with_a_delay_that_covers_it(slow):
    found = lopsided(claims(0, **{slow: SLOW}))
    assert found.short == slow and 120 <= found.delay <= 230


@pytest.mark.parametrize("young_rate", [0.03, 0.08, 0.4])
def test_fair_delays_raise_nothing_even_when_the_class_rate_changes(young_rate):
    fair = (claims(seed, (20, 120), (20, 120), young_rate=young_rate) for seed in range(5))
    assert not any(map(lopsided, fair))


def test_suggested_rows_are_lopsided_on_purpose():
    frame = claims(0, yes=SLOW)
    assert lopsided(frame.assign(selection_weight=frame["y"][1150:].map({"no": 1.0}))) is None


@pytest.mark.slow
def test_lopsided_labels_promote_nothing_and_say_nothing_of_the_champion():
    frame = claims(0, yes=SLOW)
    champion = run(frame[:800], **DATED).version
    today = run(frame[:1400], frame[1400:], champion, **DATED)
    for rival in (None, champion):
        verdict = today.against(rival, FRESH)
        assert (
            not verdict.promote and verdict.evidence["alert"] and "`label_delay`" in verdict.reason
        )
    health = check_health(today.survey, champion, None)
    assert not health.degraded and health.labelled_rate > 0.05


def test_a_new_job_is_told_which_key_its_data_calls_for():
    def advice(frame):
        job = Job(name="m", source="s", label="y", time="day")
        return {k: v[0] for k, v in label_advice(job, Table.of(frame), job.roles).items()}

    slow = claims(0, yes=SLOW)
    assert advice(claims(0)) == {} and list(advice(slow)) == ["label_delay"]
    closed = (slow["day"] + pd.Timedelta(days=5)).where(slow["y"].notna())
    assert advice(slow.assign(closed=closed)) == {"label_time": "closed"}
