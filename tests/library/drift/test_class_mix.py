"""The class mix: shrunk without labels, counted with them, and inside its interval."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from fewshift.drift.diagnosis import diagnose_shift, with_labels
from fewshift.errors import InputError
from fewshift.report.shift import shift_verdict

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ROWS = 600


def table(share, apart, seed):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(ROWS) < share * ROWS).astype(int)
    return rng.normal(size=(ROWS, 4)) + apart * y[:, None], y


def diagnose(share, apart, offset=0.0, seed=0):
    (source, labels), (target, truth) = table(0.1, apart, seed), table(share, apart, seed + 1)
    return diagnose_shift(source, target + offset, list("abcd"), source_labels=labels), truth


@pytest.fixture(scope="module")
def blind():
    """Features that say nothing of the class, whose share rose from 10% to 40%."""
    return diagnose(0.4, apart=0)


def first(truth, count):
    return np.where(np.arange(len(truth)) < count, truth, -1)


def test_a_mix_that_the_features_show_is_believed():
    found, _ = diagnose(0.4, apart=2)
    assert found.class_mix_changed and found.mix_is_reliable
    assert found.target_mix[1] == pytest.approx(0.4, abs=0.03)
    assert 0.25 < found.target_mix_low[1] < 0.4 < found.target_mix_high[1] < 0.5


@pytest.mark.parametrize("seed", [0, 2, 4])
@pytest.mark.parametrize(("apart", "offset"), [(0, 0), (0.2, 1)], ids=["blind", "misled"])
def test_a_mix_that_they_cannot_show_stays_near_the_sources(apart, offset, seed):
    found, _ = diagnose(0.1, apart, offset, seed)
    assert found.target_mix[1] == pytest.approx(0.1, abs=0.02)
    assert found.target_mix_high[1] > 0.2
    assert not found.mix_is_reliable and not found.class_mix_changed


def test_labels_on_every_row_are_counted(blind):
    found = with_labels(*blind)
    assert found.target_mix == found.target_mix_low == found.target_mix_high == (0.6, 0.4)
    assert found.class_mix_changed and found.mix_is_reliable and found.features == blind[0].features
    assert "yes went from 10% to 40% of the rows, all" in shift_verdict(found, ["no", "yes"])[1][0]


def test_random_labels_give_about_the_binomial_interval(blind):
    found = with_labels(blind[0], first(blind[1], 150))
    expected = binomtest(int(blind[1][:150].sum()), 150).proportion_ci(0.9, "wilson")
    assert (found.target_mix_low[1], found.target_mix_high[1]) == pytest.approx(
        [*expected], abs=0.03
    )
    assert found.class_mix_changed and found.labelled_rows == 150


def test_selection_weights_undo_the_picking(blind):
    found, truth = blind
    picked = np.r_[np.flatnonzero(truth)[:120], np.flatnonzero(truth == 0)[:45]]
    codes = np.where(np.isin(np.arange(ROWS), picked), truth, -1)
    weighted = with_labels(found, codes, np.where(truth, 2.0, 8.0))
    assert weighted.target_mix[1] == pytest.approx(0.4, abs=0.03)


def test_labels_given_at_once_or_later_agree():
    (source, labels), (target, truth) = table(0.1, 0.7, 0), table(0.3, 0.7, 1)
    options = {"feature_names": list("abcd"), "source_labels": labels}
    early = diagnose_shift(source, target, target_labels=first(truth, 200), **options)
    late = with_labels(diagnose_shift(source, target, **options), first(truth, 200))
    assert early.target_mix == pytest.approx(late.target_mix, abs=0.02)


@given(st.lists(st.integers(0, ROWS // 3), min_size=3, max_size=3), st.booleans())
def test_no_estimate_contradicts_the_labels(blind, counts, weighted):
    codes = np.repeat([0, 1, 2, -1], [*counts, ROWS - sum(counts)])
    found = with_labels(blind[0], codes, np.linspace(1, 9, ROWS) if weighted else None)
    least = np.array(counts[: len(found.target_mix)]) / ROWS
    bounds = [least, found.target_mix_low, found.target_mix, found.target_mix_high]
    assert np.diff([*bounds, least + np.mean(codes < 0)], axis=0).min() >= -1e-9
    assert sum(found.target_mix) == pytest.approx(1) and len(found.source_mix) == len(least)


def test_labels_must_fit_the_target(blind):
    with pytest.raises(InputError, match="600 whole class codes"):
        with_labels(blind[0], blind[1][1:])
