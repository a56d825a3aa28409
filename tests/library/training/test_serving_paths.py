import numpy as np

from fewshift import PrototypeEncoder
from fewshift.model.steps import Beside, Kernel, Linear, Native, follow
from fewshift.training.conclusion import for_serving

ROWS = np.random.default_rng(0).normal(size=(1500, 6)).astype(np.float32)
ROWS[:, 0] += 2 * np.sign(ROWS[:, 0])  # two clusters
ANCHORS, FRESH = ROWS[:1000], ROWS[1000:].astype(float)


def ridge(gamma, wanted):
    kernel = Kernel(ANCHORS, gamma)
    weights = np.linalg.solve(kernel(ANCHORS) + np.eye(1000), np.column_stack([-wanted, wanted]))
    return kernel, Linear(weights, np.zeros(2))


def test_a_smooth_kernel_keeps_its_answers_with_fewer_anchors():
    path = ridge(0.04, np.sign(ANCHORS[:, 0]))
    (served,) = for_serving([path])
    assert served[0].centres.shape[1] <= 256
    np.testing.assert_allclose(follow(served, FRESH), follow(path, FRESH), atol=0.25)
    assert (
        np.mean(follow(served, FRESH).argmax(axis=1) == follow(path, FRESH).argmax(axis=1)) > 0.98
    )


def test_a_rough_kernel_keeps_every_anchor():
    path = ridge(1.0, np.sign(np.sin(4 * ANCHORS[:, 0])))
    (served,) = for_serving([path])
    np.testing.assert_allclose(follow(served, FRESH), follow(path, FRESH), atol=1e-4)


def test_a_map_gives_the_same_code_without_its_estimator():
    encoder = PrototypeEncoder(shape=(4, 4), random_state=0).fit(ANCHORS)
    ((beside,),) = for_serving([(Beside(((Native(encoder, "transform"),),)),)])
    assert not any(isinstance(step, Native) for step in beside.paths[0])
    np.testing.assert_allclose(beside(FRESH), encoder.transform(FRESH), atol=1e-5)
