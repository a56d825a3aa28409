import numpy as np
import ot
import pytest
from numpy.testing import assert_allclose
from scipy import linalg
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from fewshift import CoralAdapter, SubspaceAdapter, TransferComponentAdapter, TransportAdapter
from fewshift.errors import InputError
from fewshift.methods.adapters import class_sparse_plan

ADAPTERS = [CoralAdapter, SubspaceAdapter, TransferComponentAdapter, TransportAdapter]


@pytest.fixture(params=[8, 70], ids=["tall", "wide"])
def domains(request, correlated):
    width = request.param
    return correlated(40, width), correlated(30, width, seed=1) * np.linspace(1, 3, width) + 2


def test_coral_equals_the_matrix_roots(domains):
    source, target = domains
    ours, theirs = (linalg.sqrtm(np.cov(X.T) + np.eye(X.shape[1])) for X in domains)
    expected = (source - source.mean(axis=0)) @ np.linalg.solve(ours, theirs) + target.mean(axis=0)
    adapter = CoralAdapter()
    assert_allclose(adapter.fit_transform(source, X_target=target), expected, atol=1e-8)
    assert_allclose(adapter.transform(target), target)


def test_subspace_alignment_equals_two_pcas(domains):
    source, target = domains
    ours, theirs = (PCA(3, svd_solver="full").fit(X) for X in domains)
    adapter = SubspaceAdapter(3).fit(source, X_target=target)
    expected = ours.transform(source) @ ours.components_ @ theirs.components_.T
    assert_allclose(adapter.transform_source(source), expected, atol=1e-8)
    assert_allclose(adapter.transform(target), theirs.transform(target), atol=1e-8)


def test_transfer_components_equal_the_kernel_form(domains):
    source, target = domains
    rows = np.vstack(domains)
    centred = rows - rows.mean(axis=0)
    kernel = centred @ centred.T
    gap = kernel @ np.r_[np.full(40, 1 / 40), np.full(30, -1 / 30)]
    vectors = linalg.eigh(kernel @ kernel, np.outer(gap, gap) + np.eye(70))[1][:, ::-1]
    mapped = TransferComponentAdapter(3).fit(source, X_target=target).transform(rows)
    for ours, theirs in zip(mapped.T, (kernel @ vectors).T, strict=False):
        assert abs(np.corrcoef(ours, theirs)[0, 1]) == pytest.approx(1, abs=1e-6)


def test_the_class_sparse_plan_equals_pots():
    rng = np.random.default_rng(0)
    cost, classes = rng.random((30, 20)), np.arange(30) % 3
    mass, received = np.full(30, 1 / 30), np.full(20, 1 / 20)
    expected = ot.da.sinkhorn_lpl1_mm(mass, classes, received, cost, 0.2, eta=0.1)
    assert_allclose(class_sparse_plan(cost, mass, classes, 0.2, 0.1), expected, atol=1e-4)


def test_transport_moves_rows_beyond_its_sample_too(correlated):
    source, target = correlated(5000, 3), correlated(200, 3, seed=1) + 10
    adapter = TransportAdapter()
    mapped = adapter.fit_transform(source, X_target=target)
    assert len(adapter.anchors_) == 2000
    assert_allclose(mapped.mean(axis=0), target.mean(axis=0), atol=0.1)
    assert_allclose(adapter.transform_source(source[4321:4322]), mapped[4321:4322])


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_adapting_repairs_an_offset(adapter):
    rng = np.random.default_rng(0)
    y = np.arange(300) % 2
    source, target = (rng.normal(size=(300, 5)) + np.outer(y, [3, 3, 0, 0, 0]) for _ in range(2))
    target += [8, 0, 8, 0, 0]
    model = make_pipeline(adapter(), LogisticRegression())
    model.fit(source, y, **{f"{model.steps[0][0]}__X_target": target})
    assert LogisticRegression().fit(source, y).score(target, y) < 0.6
    assert model.score(target, y) > 0.92


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_without_a_target_both_maps_agree(adapter, domains):
    source, other = domains
    for nothing in (None, other[:0]):
        fitted = adapter().fit(source, X_target=nothing)
        assert_allclose(fitted.transform_source(other), fitted.transform(other), atol=1e-8)


@pytest.mark.parametrize(
    "adapter",
    [
        CoralAdapter(regularization=0),
        SubspaceAdapter(0),
        TransferComponentAdapter(2.5),
        TransportAdapter(class_regularization=-1),
    ],
)
def test_a_senseless_argument_is_refused(adapter, correlated):
    with pytest.raises(InputError, match="must be a"):
        adapter.fit(correlated(9, 3))
