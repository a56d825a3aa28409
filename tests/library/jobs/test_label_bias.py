import time

import numpy as np
import pandas as pd
import pytest

from fewshift.jobs.encoding import encode_tables
from fewshift.jobs.ingest import Ingested
from fewshift.jobs.job import Job
from fewshift.jobs.label_bias import find_label_bias
from fewshift.jobs.new_job import label_advice
from fewshift.jobs.rows import assemble
from fewshift.tables.table import Table

JOB = Job(name="m", source="s", label="y", time="day")
FAST, SLOW = (5, 25), (90, 150)


def rows(count, seed, rate):
    rng = np.random.default_rng(seed)
    y = rng.permutation(count) < rate * count
    values = rng.normal(size=(count, 3)) + np.outer(y, (2.0, 2.0, 0.5))
    return pd.DataFrame(values, columns=list("abc")).assign(y=np.where(y, "yes", "no"))


def claims(seed, yes=FAST, no=FAST, rate=0.08, young_rate=0.08):
    """Three rows a day, with the labels that have come after each class's range of delays."""
    rng = np.random.default_rng(seed)
    frame = pd.concat(
        [rows(1200, seed, rate), rows(450, seed + 100, young_rate)], ignore_index=True
    )
    age = np.arange(len(frame))[::-1] // 3
    wait = np.where(frame["y"] == "yes", *(rng.integers(*span, len(age)) for span in (yes, no)))
    day = pd.Timestamp("2024-12-31") - pd.to_timedelta(age, "D")
    return frame.assign(day=day, y=frame["y"].where(wait <= age))


def bias(frame, job=JOB):
    tables = assemble(job, Ingested(Table.of(frame[:1400]), Table.of(frame[1400:])))
    return find_label_bias(job, tables.sides, encode_tables(job, tables), time.time())


@pytest.mark.parametrize("slow", ["yes", "no"])
def test_the_slow_class_is_named_with_a_delay_that_covers_it(slow):
    found = bias(claims(0, **{slow: SLOW}))
    assert (found.finding.code, found.finding.severity) == ("lopsided_labels", "alert")
    assert repr(slow) in found.finding.text and 120 <= found.delay <= 230


@pytest.mark.parametrize("young_rate", [0.03, 0.08, 0.4])
def test_fair_delays_raise_nothing_even_when_the_class_rate_changes(young_rate):
    fair = (claims(seed, (20, 120), (20, 120), young_rate=young_rate) for seed in range(5))
    assert not any(map(bias, fair))


def test_suggested_rows_are_biased_on_purpose():
    frame = claims(0, yes=SLOW)
    assert bias(frame.assign(selection_weight=frame["y"][1150:].map({"no": 1.0}))) is None
    assert bias(frame, JOB.model_copy(update={"label_delay": 0})) is None


def test_a_new_job_is_told_which_key_its_data_calls_for():
    def advice(frame):
        found = label_advice(JOB, assemble(JOB, Ingested.of(Table.of(frame))))
        return {key: value for key, (value, _) in found.items()}

    slow = claims(0, yes=SLOW)
    assert advice(claims(0)) == {} and list(advice(slow)) == ["label_delay"]
