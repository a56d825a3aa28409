"""The diagnosis and the profile on categories, and on columns that follow the calendar."""

import json

import numpy as np
import pandas as pd
import pytest

from fewshift.drift.diagnosis import diagnose_shift
from fewshift.drift.profile import Profile
from fewshift.errors import InputError
from fewshift.report.shift import Shift, write_shift_page
from fewshift.tables.categories import Category
from fewshift.tables.inference import infer_schema
from fewshift.tables.names import Roles
from fewshift.tables.numbers import Number
from fewshift.tables.schema import Schema

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

NAMES = ["job", "shop", "income", "spend", "age"]
JOBS = ("clerk", "<b>cook</b>", "nurse", "pilot", "smith", "tutor")
SHOPS = 2000


def customers(n, seed):
    """A job that goes with two numbers in no order of its codes, and a long tail of shops."""
    rng = np.random.default_rng(seed)
    job = rng.choice(6, n, p=[0.3, 0.25, 0.2, 0.1, 0.1, 0.05])
    wealth = np.array([0, 2, -2, 3, -3, 1])[job]
    popularity = 1 / np.arange(10, SHOPS + 10)
    shop = rng.choice(SHOPS, n, p=popularity / popularity.sum())
    numbers = rng.normal(size=(n, 3)) + np.outer(wealth, [1, 0.7, 0])
    return np.c_[job, shop, numbers], (wealth + rng.normal(size=n) > 1).astype(int)


def columns(jobs=JOBS):
    shops = tuple(f"s{code}" for code in range(SHOPS))
    return [
        Category("job", categories=jobs),
        Category("shop", categories=shops),
        *map(Number, NAMES[2:]),
    ]


def profile_of(rows):
    return Profile.of(Schema(tuple(columns()), tuple(NAMES)), rows)


def diagnose(target, **options):
    source, labels = customers(600, 0)
    return diagnose_shift(source, target, NAMES, columns=columns(), source_labels=labels, **options)


def flagged(diagnosis):
    return {f.name: f.state for f in diagnosis.features if f.state != "stable"}


@pytest.fixture
def target():
    return customers(600, 1)[0]


@pytest.mark.slow
def test_more_rows_of_one_kind_are_no_shift_though_they_bring_new_levels():
    alarms = 0
    for seed in range(0, 16, 2):
        (old, labels), (new, _) = customers(900, seed), customers(500, seed + 1)
        frames = [pd.DataFrame(rows, columns=NAMES) for rows in (old, new)]
        schema = infer_schema(frames[0], Roles(types={"shop": "category"}), labels)
        old, new = (schema.encode(frame).values for frame in frames)
        assert np.mean(new[:, 1] == len(schema.columns[1].categories)) > 0.2
        found = diagnose_shift(old, new, NAMES, columns=schema.columns, source_labels=labels)
        alarms += found.shifted + len(Profile.of(schema, old).far(new))
    assert alarms == 0


def test_levels_that_labelled_target_rows_added_to_the_schema_are_no_shift(target):
    assert not np.isin(target[:, 1], customers(600, 0)[0][:, 1]).all()
    assert not diagnose(target).shifted
    later = customers(500, 2)[0]
    later[~np.isin(later[:, 1], target[:, 1]), 1] = SHOPS
    assert np.mean(later[:, 1] == SHOPS) > 0.3 and not profile_of(target).far(later)


def test_the_order_of_the_codes_changes_nothing(target):
    source, labels = customers(600, 0)
    target[::3, 0] = 3
    usual = diagnose(target)
    order = np.array([4, 2, 5, 0, 1, 3])
    for table in (source, target):
        table[:, 0] = np.argsort(order)[table[:, 0].astype(int)]
    jobs = tuple(JOBS[code] for code in order)
    found = diagnose_shift(source, target, NAMES, columns=columns(jobs), source_labels=labels)
    assert found.features[0].evidence == usual.features[0].evidence
    assert flagged(found) == flagged(usual) and "job" in flagged(found)
    np.testing.assert_allclose(found.scores, usual.scores, rtol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "state", "words"),
    [
        (lambda x: np.roll(x, 1), "broken", "No longer goes with"),
        (lambda x: np.full_like(x, 2), "broken", "Stuck at 'nurse' in 100% of target rows"),
        (lambda x: np.full_like(x, np.nan), "broken", "Missing in 100%"),
        (lambda x: np.full_like(x, 6), "broken", "New levels, such as 'NURSE', in 100%"),
        (lambda x: np.where(x == 2, 6, x), "moved", "Equals 'nurse' in 0% of target rows"),
        (lambda x: np.where(x == 2, 6, x), "moved", "New levels, such as 'NURSE', in 18%"),
        (lambda x: np.where(x == 2, np.nan, x), "moved", "0% of the target's filled cells"),
    ],
    ids=["shuffled", "stuck", "empty", "respelled", "one gone", "one new", "one missing"],
)
def test_damage_to_a_category_is_named(target, damage, state, words):
    target[:, 0] = damage(target[:, 0])
    found = diagnose(target, new_levels={"job": ["NURSE"]})
    assert flagged(found) == {"job": state} and words in found.features[0].evidence
    assert found.features[0].source.median is None
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False)) == found.to_dict()


def test_a_change_spread_over_many_rare_levels_is_found():
    rng = np.random.default_rng(0)
    source, target = customers(2000, 0)[0], customers(900, 1)[0]
    source[:, 1], target[:, 1] = rng.integers(400, size=2000), 2 * rng.integers(200, size=900)
    found = diagnose_shift(source, target, NAMES, columns=columns())
    assert flagged(found) == {"shop": "moved"} and "many levels" in found.features[1].evidence
    assert 0.3 < found.features[1].distance < 0.55


def test_a_majority_that_only_grew_is_not_stuck(target):
    source, _ = customers(600, 0)
    source[:400, 0], target[:585, 0] = 0, 0
    assert diagnose_shift(source, target, NAMES, columns=columns()).features[0].state == "moved"


def test_a_trusted_column_is_kept_and_its_fault_still_told(target):
    target[:, [0, 4]] = 2
    found = diagnose(target, trusted=np.arange(5) == 4)
    assert flagged(found) == {"job": "broken", "age": "moved"}
    assert "Stuck at 2" in found.features[4].evidence and "trusted" in found.features[4].evidence
    with pytest.raises(InputError, match="trusted features must be 5"):
        diagnose(target, trusted=[True])


@pytest.mark.slow
def test_the_page_shows_levels_by_name_and_as_text(target, tmp_path):
    target[::2, 0] = 1
    source = customers(600, 0)[0]
    page = write_shift_page(
        tmp_path / "shift.html", Shift(diagnose(target), source, target), [], {}
    )
    assert "&lt;b&gt;cook&lt;/b&gt;</span>" in page and "<b>cook" not in page
    assert 'alt="job in' not in page and "90% interval" in page


@pytest.mark.parametrize(
    ("column", "code"), [(0, 2), (0, 6), (0, np.nan), (1, 1500), (1, SHOPS)], ids=str
)
def test_a_profile_sees_a_category_taken_over(target, column, code):
    profile = profile_of(customers(2000, 0)[0])
    assert not profile.far(target)
    target[150:, column] = code
    assert profile.far(target) == [column]


def months(indices=1):
    """A year of rows with monthly indices, their days, and the rows of the month after."""
    rng = np.random.default_rng(0)
    days = np.sort(rng.uniform(0, 390, 780))
    monthly = rng.normal(size=(13, indices))[(days // 30).astype(int)]
    rows, past = np.c_[monthly, rng.normal(size=(780, 3))], days < 360
    return rows[past], days[past], rows[~past], days[~past]


def state_of_the_index(source, target, **times):
    names = [f"x{column}" for column in range(source.shape[1])]
    return diagnose_shift(source, target, names, **times).features[0].state


def test_a_monthly_index_is_not_stuck():
    source, days, target, later = months()
    mixed = np.random.default_rng(0).permutation(len(source))
    assert state_of_the_index(source, target) == "moved"
    assert state_of_the_index(source[mixed], target) == "broken"
    times = {"source_times": days[mixed], "target_times": later}
    assert state_of_the_index(source[mixed], target, **times) == "moved"


def test_a_monthly_index_that_stands_for_a_year_or_is_empty_is_broken():
    source, days, target, later = months()
    assert (
        state_of_the_index(source, target, source_times=days, target_times=12 * later) == "broken"
    )
    target[:, 0] = np.nan
    assert state_of_the_index(source, target, source_times=days, target_times=later) == "broken"


def test_indices_that_change_together_show_their_periods_in_any_order():
    source, _, target, _ = months(indices=3)
    assert state_of_the_index(np.random.default_rng(0).permutation(source), target) == "moved"


def test_a_monthly_index_is_no_evidence_of_the_class_mix():
    source, _, target, _ = months()
    labels = (source[:, 0] + source[:, 1] > 1).astype(int)
    target[:, 0] = source[:, 0].max() + 1
    found = diagnose_shift(source, target, list("abcd"), source_labels=labels)
    assert found.features[0].periodic and not found.class_mix_changed
    assert found.raw_mix[1] == pytest.approx(labels.mean(), abs=0.15)
