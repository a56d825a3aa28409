import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from fewshift.drift.profile import AnswerProfile
from fewshift.evaluation.answers import Predictions
from fewshift.pyfunc import answer


def profile(log_odds, threshold=0.0):
    said = np.column_stack([expit(-log_odds), expit(log_odds)])
    return AnswerProfile.of(Predictions((log_odds > threshold) * 1, said), ("no", "yes"), 1)


@pytest.mark.parametrize("rows", [50, 300, 20_000])
@pytest.mark.parametrize("draw", ["normal", "exponential", "standard_cauchy", "poisson"])
def test_batches_like_the_expected_rows_seldom_warn(rows, draw):
    random = np.random.default_rng(0)
    pairs = ([profile(getattr(random, draw)(size=n) - 2) for n in (500, rows)] for _ in range(200))
    assert sum(bool(expected.departures(batch)) for expected, batch in pairs) <= 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda z: z.clip(None, 0), "answers 'yes' for 0.0% of 2,000 rows, where it expects 8.8%"),
        (lambda z: z + 1, "answers 'yes' for 2"),
        (lambda z: np.where(z > 0, z, -6), "The probability of 'yes' lies between 0.2% and 0.2%"),
    ],
)
def test_a_far_rate_or_spread_warns(change, message):
    log_odds = np.random.default_rng(0).normal(-2, 1.5, 2000)
    (warning,) = profile(log_odds).departures(profile(change(log_odds)))
    assert message in warning
    assert not profile(log_odds).departures(profile(change(log_odds[:49])))


def test_a_collapsed_spread_warns_though_no_decision_changed():
    log_odds = np.random.default_rng(0).normal(0, 2, 2000)
    (warning,) = profile(log_odds).departures(profile(log_odds / 3))
    assert warning.startswith("The probability of 'yes'")


def test_bunched_probabilities_warn_only_if_they_move_far():
    log_odds = np.repeat([-4.7, 4.0], 500)
    assert not profile(log_odds).departures(profile(log_odds * 1.03))
    assert not profile(log_odds).departures(profile(log_odds - 0.45))
    assert profile(log_odds).departures(profile(log_odds * 0.7))


def test_small_batches_add_up_to_the_warning_of_the_whole(model_of):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 2)), columns=["a", "b"])
    model = model_of(rows, lambda x: 2 * x[:, 0] * x[:, 1] - 1)
    assert answer(model, rows).remarks.warnings == ()
    crossed = rows[:90].assign(b=rows["a"])  # no column alone shows it
    first, *others = (answer(model, crossed[part::9]).remarks for part in range(9))
    assert first.warnings == ()
    assert sum(others, first).warnings == model.unexpected(model.predict(crossed)[0]) != ()
