import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

from fewshift.errors import InputError
from fewshift.evaluation.alc import alc_score

Y = np.arange(150) % 3
COUNTS = np.random.default_rng(0).poisson(1 + np.eye(3)[Y]).astype(float)


def test_it_matches_the_definition():
    rng, aucs = np.random.RandomState(0), np.zeros((3, 7, 2))
    for c, power, draw in np.ndindex(aucs.shape):
        inside = rng.permutation(np.flatnonzero(c == Y))[: min(2**power, 25)]
        outside = rng.permutation(np.flatnonzero(c != Y))[: min(2**power, 50)]
        scores = COUNTS @ (COUNTS[inside].mean(axis=0) - COUNTS[outside].mean(axis=0))
        rest = np.setdiff1d(np.arange(150), [*inside, *outside])
        aucs[c, power, draw] = roc_auc_score(Y[rest] == c, scores[rest])
    area = np.trapezoid(aucs.mean(axis=(0, 2)), np.linspace(0, 1, 7))
    assert alc_score(COUNTS, Y, n_draws=2) == pytest.approx(2 * area - 1)


def test_known_answers():
    assert alc_score(np.eye(3)[Y], Y) == 1
    assert alc_score(np.ones((150, 2)), Y) == 0
    assert abs(alc_score(np.random.default_rng(0).normal(size=(150, 20)), Y)) < 0.1


def test_sparse_rows_and_text_labels_score_the_same():
    text = np.array(["c", "a", "b"])[Y]
    expected = alc_score(COUNTS, Y, n_draws=3)
    assert alc_score(sparse.coo_matrix(COUNTS), text, n_draws=3) == pytest.approx(expected, 1e-2)


def test_a_class_of_one_row_is_only_a_negative():
    y = [0, 0, 1, 1, 2]
    assert alc_score(np.eye(3)[y], y) == 1


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (COUNTS, Y[:5], "one label a row"),
        (COUNTS, np.zeros(150), "two rows"),
        (COUNTS, np.where(Y == 2, np.nan, Y), "missing in row 2"),
        (COUNTS * np.nan, Y, "NaN"),
    ],
)
def test_unusable_input_is_explained(X, y, message):
    with pytest.raises(InputError, match=message):
        alc_score(X, y)
