from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from fewshift.evaluation.answers import Answers, Predictions
from fewshift.evaluation.metrics import Metric
from fewshift.evaluation.scores import score
from fewshift.jobs.job import Job
from fewshift.jobs.reviews import FLAGGED, UNEVEN, WEIGHT, weigh_reviews
from fewshift.tables.names import AUDIT
from fewshift.tables.table import Table

COUNT = 4000
AT = np.arange(COUNT)


def answered(seed=0, audit=0.0):
    """Return the truth, the flags and the audit of rows of which a tenth are positive."""
    rng = np.random.default_rng(seed)
    truth = rng.random(COUNT) < 0.1
    flagged = rng.normal(size=COUNT) + 1.7 * truth > 1.3
    return truth, flagged, (rng.random(COUNT) < audit) & ~flagged


def weigh(flagged, labelled, audit=np.nan, **keys):
    job = Job(name="m", watch="rows", label="y", time="day", **keys)
    answers = pd.DataFrame({FLAGGED: flagged, AUDIT: audit})
    rows = Table.of(pd.DataFrame({"y": np.where(labelled, 1, np.nan)}))
    answers, finding = weigh_reviews(job, rows, answers, AT)
    return SimpleNamespace(
        weights=answers[WEIGHT].to_numpy(), uneven=answers[UNEVEN], finding=finding
    )


def test_only_the_stretch_in_which_flagged_rows_alone_got_labels_is_left_out():
    _, flagged, _ = answered()
    found = weigh(flagged, flagged | (AT < 1000))
    assert found.finding.severity == "alert" and "score.audit" in found.finding.advice
    assert found.weights[:980].all() and not found.weights[1005:].any()
    ended = weigh(flagged, flagged | (AT < 1000) | (AT >= 3000))
    assert ended.finding.severity == "note" and ended.weights[3020:].all()
    assert not ended.weights[1005:2980].any()


def test_a_few_complaints_do_not_hide_it_and_a_default_label_is_fair():
    truth, flagged, _ = answered()
    labelled = (flagged & (AT % 3 > 0)) | (truth & (AT % 2 > 0))
    assert not weigh(flagged, labelled).weights[100:].any()
    assert weigh(flagged, labelled, default_label="0", label_delay="1d").finding is None


def test_fair_labels_raise_nothing_even_where_flags_come_in_a_burst():
    for seed in range(60):
        rng, (_, flagged, _) = np.random.default_rng(seed + 100), answered(seed)
        flagged[3900 - seed : 3960] = True
        share = rng.choice([0.02, 0.3, 1]) * np.minimum((COUNT - AT) / rng.choice([1, 1500]), 1)
        assert not weigh(flagged, rng.random(COUNT) < share).uneven.any()


def test_an_audit_gives_the_true_rate_and_an_interval_that_holds_the_true_recall():
    held, rates, month = [], [], AT >= 3400
    for seed in range(80):
        # The share changes, and the newest audited rows are reviewed later than flagged ones.
        truth, flagged, audit = answered(seed, np.where(AT < 2000, 0.2, 0.05))
        labelled = flagged | (audit & ((AT < 3000) | (AT % 4 > 0)))
        found = weigh(flagged, labelled, audit)
        assert found.finding is None
        said = Predictions.certain(flagged.astype(int), 2)
        answers = Answers(truth.astype(int), said, found.weights * labelled)
        rates.append(answers.class_rates[1] / truth.mean())
        recall = score(answers.take(labelled & month), Metric("recall", 1))
        held.append(recall.low <= flagged[truth & month].mean() <= recall.high)
    assert np.mean(rates) == pytest.approx(1, abs=0.03) and np.mean(held) >= 0.85


def test_an_audit_that_nobody_carries_out_is_none_and_a_new_one_ends_the_alert():
    _, flagged, audit = answered(audit=0.05)
    ignored = weigh(flagged, flagged, audit)
    assert not ignored.weights.any() and "whose `audit` is true" in ignored.finding.advice
    begun = weigh(flagged, flagged | (audit & (AT >= 2000)), np.where(AT < 2000, np.nan, audit))
    assert begun.finding.severity == "note" and not begun.weights[:2000].any()
    assert begun.weights[2000:].sum() == pytest.approx(2000)
