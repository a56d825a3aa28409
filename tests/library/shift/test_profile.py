import numpy as np
import pytest
from scipy import sparse

from fewshift.drift.profile import Profile
from fewshift.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("size", [0, 1, 20, 60, 284])
def test_batches_like_the_profile_pass(halves, size):
    splits = [halves(seed) for seed in range(50)]
    assert sum(Profile.of(old).compare(new[:size]).far for old, _, new, _ in splits) <= 1


def test_changed_columns_are_named_furthest_first(halves):
    source, _, batch, _ = halves()
    batch[:, 4] += 1.5 * batch[:, 4].std()
    batch[:, 9] *= 10
    batch[:200, 12] = np.nan
    departure = Profile.of(source).compare(batch)
    assert departure.features == (9, 12, 4) and departure.distances[0] > 0.99


def test_a_few_rows_are_never_far(halves):
    source, _, batch, _ = halves()
    profile = Profile.of(source)
    assert not profile.compare(batch[:19] * 100).far and profile.compare(batch[:20] * 100).far


def test_a_small_change_in_a_large_batch_passes(correlated):
    assert not Profile.of(correlated(20_000, 5)).compare(correlated(20_000, 5, 1) + 0.2).far


def test_constant_and_empty_columns_may_stay_so_but_not_change():
    rows = np.tile([0.1, 0.0, np.nan], (100, 1))
    profile = Profile.of(rows)
    assert not profile.compare(rows.astype(np.float32)).far
    assert profile.compare(np.tile([0.2, -1, 5], (100, 1))).features == (0, 1, 2)


def test_sparse_batches_are_compared(correlated):
    rows = correlated(300, 6).clip(0)
    profile = Profile.of(sparse.csr_array(rows))
    rows[:, 2] = 0
    assert profile.compare(sparse.csr_matrix(rows)).features == (2,)


def test_another_width_is_refused(correlated):
    with pytest.raises(InputError, match="3 columns and the profile 4"):
        Profile.of(correlated(30, 4)).compare(correlated(30, 3))
