import tracemalloc

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize

from fewshift import PrototypeEncoder, alc_score
from fewshift.errors import InputError
from fewshift.methods.matrices import principal_axes

DIGITS, LABELS = load_digits(return_X_y=True)
X, Y = DIGITS[::2], LABELS[::2]
KNOWN = np.where(Y < 4, Y, np.nan)


def encoder(**arguments):
    return PrototypeEncoder(random_state=0, **arguments)


def latent(model):
    return (X - model.mean_) @ model.projection_


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_axes_match_a_full_svd(container):
    mean, scale = X.mean(axis=0), np.linspace(1, 2, 64)
    axes, singular = principal_axes(container(X), mean, 10, np.random.RandomState(0), scale=scale)
    _, S, Vt = np.linalg.svd((X - mean) / scale, full_matrices=False)
    assert_allclose(singular, S[:10], rtol=1e-4)
    assert_allclose(np.abs(axes @ Vt[:10].T), np.eye(10), atol=1e-2)


def test_the_soft_code_matches_plain_numpy():
    model = encoder().fit(X)
    d = cdist(normalize(latent(model)), model.map_.prototypes_, "sqeuclidean")
    tau = 0.15 * (d.mean(axis=1) - d.min(axis=1)).mean()
    assert_allclose(model.transform(X), np.sqrt(softmax(-d / tau, axis=1)), atol=1e-9)


def test_the_papers_code_is_distances_between_unit_columns_and_prototypes():
    model = encoder(scaling="paper", coding="distance").fit(X)
    U, code = latent(model), model.transform(X)
    assert_allclose(U.T @ U, np.eye(20), atol=1e-9)
    assert_allclose(code, cdist(U, model.map_.prototypes_, "sqeuclidean"), atol=1e-12)
    assert np.linalg.matrix_rank(code) <= 22


def test_the_code_needs_fewer_labels_than_pixels_do():
    rows, y = DIGITS[1::2], LABELS[1::2]
    coded = alc_score(encoder().fit(X).transform(rows), y, n_draws=5)
    assert coded > alc_score(rows, y, n_draws=5) + 0.03


def test_sparse_and_dense_rows_get_the_same_code():
    dense, thin = encoder().fit(X), encoder().fit(sparse.csc_matrix(X))
    assert_allclose(thin.projection_, dense.projection_, atol=1e-9)
    assert_allclose(thin.transform(sparse.csr_array(X)), dense.transform(X), atol=1e-4)


def test_sparse_rows_stay_sparse():
    rows = sparse.random_array((10_000, 10_000), density=0.001, format="csr", rng=0)
    tracemalloc.start()
    try:
        encoder().fit_transform(rows)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 80e6  # A dense copy would take 800 MB.


def test_units_of_the_columns_do_not_matter():
    rescaled = X * np.geomspace(1e-6, 1e6, 64)
    assert_allclose(encoder().fit_transform(rescaled), encoder().fit_transform(X), atol=1e-4)


@pytest.mark.parametrize(("pruning", "share"), [("majority", 0.5), ("any", 0)])
def test_pruning_drops_the_units_of_labelled_classes(pruning, share):
    model = encoder(pruning=pruning).fit(X, transfer_labels=KNOWN)
    hits = model.map_.predict(normalize(latent(model)))
    for unit in range(100):
        here = Y[hits == unit]
        known = here[here < 4]
        assert (unit in model.units_) == (len(known) <= share * len(here))
        if len(known):
            assert (known == model.unit_labels_[unit]).sum() == np.bincount(known).max()
        else:
            assert model.unit_labels_[unit] is None
    assert 20 < model.transform(X).shape[1] == len(model.units_) < 80


@pytest.mark.parametrize(
    "labels",
    [
        np.where(Y < 4, Y, -1),
        np.where(Y < 4, Y - 1, np.nan),
        [f"digit {v}" if v < 4 else None for v in Y],
        pd.Series(KNOWN).astype("Int64"),
        pd.Series(KNOWN).astype("category"),
    ],
)
def test_every_spelling_of_unlabelled_prunes_alike_and_can_be_stored(labels):
    stored = skops.io.dumps(encoder().fit(X, transfer_labels=labels))
    model = skops.io.loads(stored, trusted=skops.io.get_untrusted_types(data=stored))
    assert_array_equal(model.units_, encoder().fit(X, transfer_labels=KNOWN).units_)


def test_a_pipeline_passes_transfer_labels_and_y_prunes_nothing():
    pipeline = make_pipeline(encoder(), LogisticRegression())
    assert len(pipeline.fit(X, Y)[0].units_) == 100
    assert len(pipeline.fit(X, Y, prototypeencoder__transfer_labels=KNOWN)[0].units_) < 100


@pytest.mark.parametrize("shape", [(3, 3), (20, 20)])
def test_pruning_every_used_unit_warns_and_keeps_all(shape):
    with pytest.warns(UserWarning, match="all are kept") as caught:
        model = encoder(shape=shape).fit(X, transfer_labels=Y)
    assert len(model.units_) == shape[0] * shape[1]
    assert caught[0].filename == __file__


def test_transfer_labels_of_another_length_are_explained():
    with pytest.raises(InputError, match="one entry a row"):
        encoder().fit(X, transfer_labels=Y[:10])
