"""Batches against a model's profile: far features, outliers and unexpected answers."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit

from fewshift.drift.monitor import BatchStats, Monitor
from fewshift.drift.profile import AnswerProfile, Profile
from fewshift.evaluation.answers import Predictions
from fewshift.tables.inference import infer_schema
from fewshift.tables.numbers import Number
from fewshift.tables.schema import Schema

pytestmark = pytest.mark.filterwarnings("error")


def profile_of(values):
    names = tuple(f"x{j}" for j in range(values.shape[1]))
    return Profile.of(Schema(tuple(map(Number, names)), names), values)


def predicted(log_odds):
    return Predictions((log_odds > 0) * 1, np.column_stack([expit(-log_odds), expit(log_odds)]))


def answers(log_odds):
    return AnswerProfile.of(predicted(log_odds), ("no", "yes"), 1)


def unexpected(expected, batch):
    return BatchStats(answers=answers(batch), expected=answers(expected)).findings()


@pytest.fixture(scope="module")
def rows():
    return pd.DataFrame(
        np.random.default_rng(0).normal(size=(600, 3)), columns=["a", "b", "unread"]
    )


@pytest.fixture(scope="module")
def check(rows):
    """Checks rows for a model whose log-odds are 2ab − 1."""
    schema = infer_schema(rows)

    def log_odds(frame):
        return (2 * frame.a * frame.b - 1).fillna(0).to_numpy().clip(-20, 20)

    profile = Profile.of(schema, schema.encode(rows).values, answers(log_odds(rows)))
    monitor = Monitor(schema, profile, np.array([True, True, False]), lambda: np.ones(3))
    return lambda frame: monitor.check(schema.encode(frame), predicted(log_odds(frame)))


def codes(stats, **options):
    return {finding.code: finding.columns for finding in stats.findings(**options)}


@pytest.mark.parametrize("size", [0, 1, 20, 60, 284])
def test_batches_like_the_profile_are_not_far(halves, size):
    splits = [halves(seed) for seed in range(50)]
    assert sum(bool(profile_of(old).far(new[:size])) for old, _, new, _ in splits) <= 1


def test_far_features_are_named_furthest_first(halves):
    source, _, batch, _ = halves()
    batch[:, 4] += 1.5 * batch[:, 4].std()
    batch[:, 9] *= 10
    batch[:200, 12] = np.nan
    assert profile_of(source).far(batch) == [9, 12, 4]


def test_a_few_rows_are_never_far(halves):
    source, _, batch, _ = halves()
    profile = profile_of(source)
    assert not profile.far(batch[:19] * 100) and profile.far(batch[:20] * 100)


def test_a_small_change_in_a_large_batch_is_not_far(correlated):
    assert not profile_of(correlated(20_000, 5)).far(correlated(20_000, 5, 1) + 0.2)


def test_constant_and_empty_columns_may_stay_so_but_not_change():
    rows = np.tile([0.1, 0.0, np.nan], (100, 1))
    profile = profile_of(rows)
    assert not profile.far(rows.astype(np.float32))
    assert profile.far(np.tile([0.2, -1, 5], (100, 1))) == [0, 1, 2]


def test_sparse_batches_are_compared(correlated):
    rows = correlated(300, 6).clip(0)
    profile = profile_of(sparse.csr_array(rows))
    rows[:, 2] = 0
    assert profile.far(sparse.csr_matrix(rows)) == [2]


def test_only_columns_that_are_read_and_not_broken_count_as_far(rows, check):
    stats = check(rows + 2)
    assert set(codes(stats)["far_rows"]) == {"a", "b"}
    assert codes(stats, broken=["a"])["far_rows"] == ("b",)


def test_a_far_column_that_hardly_counts_is_a_note(rows):
    schema = infer_schema(rows)
    profile = Profile.of(schema, schema.encode(rows).values)
    monitor = Monitor(schema, profile, np.ones(3, bool), lambda: np.array([0.01, 0.5, 0.49]))
    for column, severity in (("a", "note"), ("b", "warning")):
        moved = schema.encode(rows.assign(**{column: rows[column] + 2}))
        (finding,) = monitor.check(moved, predicted(np.zeros(600))).findings()
        assert (finding.code, finding.severity) == ("far_rows", severity)


def test_gaps_and_unseen_categories_warn_once_and_only_if_many_and_new():
    rng = np.random.default_rng(0)
    size = np.where(rng.random(600) < 0.3, np.nan, rng.normal(size=600))
    rows = pd.DataFrame({"size": size, "town": rng.choice(["Ely", "Rye", "Wem"], 600)})
    schema = infer_schema(rows)
    profile = Profile.of(schema, schema.encode(rows).values)
    monitor = Monitor(schema, profile, np.ones(2, bool), lambda: np.full(2, 0.5))

    def warned(count, *broken):
        batch = rows.assign(extra=1)
        batch.loc[: count - 1, ["size", "town"]] = np.nan, "Bath"
        findings = monitor.check(schema.encode(batch), predicted(np.zeros(600))).findings(broken)
        assert "unseen_categories" in [finding.code for finding in findings]
        return {f.code: f.columns for f in findings if f.severity == "warning"}

    assert warned(20) == {}
    assert warned(400) == {"gaps": ("size",), "unseen_categories": ("town",)}
    assert warned(400, "size") == {"unseen_categories": ("town",)}


def test_one_outlier_warns_unless_it_is_among_thousands_of_rows(rows, check):
    odd = check(rows[:1].assign(a=500.0, unread=500.0))
    assert codes(odd) == {"outliers": ("a",)}
    assert codes(odd + check(rows) + check(rows)) == {}


@pytest.mark.parametrize("size", [50, 300, 20_000])
@pytest.mark.parametrize("draw", ["normal", "exponential", "standard_cauchy", "poisson"])
def test_answers_like_the_expected_ones_seldom_warn(size, draw):
    random = np.random.default_rng(0)
    pairs = ([getattr(random, draw)(size=n) - 2 for n in (500, size)] for _ in range(200))
    assert sum(bool(unexpected(*pair)) for pair in pairs) <= 2


@pytest.mark.parametrize(
    ("change", "figures"),
    [
        (lambda z: z.clip(None, 0), "0.0% of 2,000 rows, where it expects 8.8%"),
        (lambda z: z + 1, "'yes' for 2"),
        (lambda z: np.where(z > 0, z, -6), "between 0.2% and 0.2%"),
    ],
)
def test_a_far_rate_or_spread_warns_from_fifty_rows(change, figures):
    log_odds = np.random.default_rng(0).normal(-2, 1.5, 2000)
    (finding,) = unexpected(log_odds, change(log_odds))
    assert finding.code == "unexpected_answers" and figures in finding.text
    assert not unexpected(log_odds, change(log_odds[:49]))


def test_a_collapsed_spread_warns_though_no_decision_changed():
    log_odds = np.random.default_rng(0).normal(0, 2, 2000)
    assert unexpected(log_odds, log_odds / 3)


def test_bunched_probabilities_warn_only_if_they_move_far():
    log_odds = np.repeat([-4.7, 4.0], 500)
    assert not unexpected(log_odds, log_odds * 1.03) and not unexpected(log_odds, log_odds - 0.45)
    assert unexpected(log_odds, log_odds * 0.7)


def test_small_batches_add_up_to_the_findings_of_the_whole(rows, check):
    assert codes(check(rows)) == codes(BatchStats()) == {}
    crossed = rows[:90].assign(b=rows["a"])  # no column alone shows it
    crossed.loc[[1, 2], "a"] = np.nan
    parts = [check(crossed[:0]), *(check(crossed[part::9]) for part in range(9))]
    total = sum(pickle.loads(pickle.dumps(parts)), BatchStats())
    assert codes(parts[1]) == {} and codes(total) == {"gaps": ("a",), "unexpected_answers": ()}
    assert total.findings() == check(crossed).findings()
    assert total.answered(0) + total.answered(1) == total.rows == 90
