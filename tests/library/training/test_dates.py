import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from fewshift import FewShiftClassifier
from fewshift.tables.names import Roles
from fewshift.training.dataset import build_dataset
from fewshift.training.shift import measure_shift


@pytest.fixture
def dated(table):
    def make(start, days, seed=0):
        offsets = pd.to_timedelta(np.random.default_rng(seed).integers(0, days, 300), "D")
        return table(300, seed).assign(day=(pd.Timestamp(start) + offsets).strftime("%Y-%m-%d"))

    return make


@pytest.mark.parametrize(
    ("days", "kept"), [(9, []), (90, ["day (weekday, sine)", "day (weekday, cosine)"])]
)
def test_the_day_of_the_export_gives_only_its_cycles_and_no_shift_is_found(dated, days, kept):
    dataset = build_dataset(dated("2024-01-01", days), dated("2024-04-01", 30, 1), Roles("label"))
    assert [name for name in dataset.schema.feature_names if name.startswith("day")] == kept
    assert any(
        "later than the source" in str(note) and "'day'" in str(note) for note in dataset.notes
    )
    assert not measure_shift(dataset).shifted


def test_a_date_that_overlaps_stays_and_its_evidence_is_in_dates(dated):
    dataset = build_dataset(dated("1950-01-01", 7300), dated("1958-01-01", 7300, 1), Roles("label"))
    (day,) = (feature for feature in measure_shift(dataset).features if feature.state == "moved")
    assert day.name == "day"
    assert "The median was 19" in day.evidence and "and is 196" in day.evidence
    assert pd.Timestamp(day.target.high, unit="s").year in (1976, 1977)


def test_a_large_number_is_reported_as_it_was_given(table):
    source, target = table(300), table(300, 1)
    source["a"], target["a"] = source["a"] + 5e6, target["a"] + 5e6 + 10
    feature = measure_shift(build_dataset(source, target, Roles("label"))).features[0]
    assert "The median was 5,000,001" in feature.evidence


def test_answers_do_not_drift_with_the_calendar(dated):
    X = dated("2024-01-01", 90)
    model = FewShiftClassifier(recipes=["logistic", "kernel"]).fit(X, X.pop("label"))
    assert X.day.max() == "2024-03-30"
    first, last, later = (  # three Saturdays
        model.predict_proba(X.assign(day=day)) for day in ("2024-01-06", "2024-03-30", "2031-01-04")
    )
    assert_array_equal(later, last)
    assert not np.array_equal(first, last)


def test_later_dates_draw_no_warning_but_far_earlier_ones_do(dated, fitted):
    model = fitted(dated("2024-01-01", 90), recipes=["logistic"]).model
    later, earlier = (model.schema.encode(dated(d, 30, 1)) for d in ("2024-06-01", "1970-01-01"))
    assert model.monitor.far_features(later.values) == ()
    assert model.monitor.far_features(earlier.values) == ("day",)


def test_a_date_that_is_the_only_column_stays(dated):
    source, target = (dated(start, 90)[["day", "label"]] for start in ("2024-01-01", "2025-01-01"))
    assert build_dataset(source, target, Roles("label")).schema.names == ("day",)
