"""The adapter that moves source rows by class-regularised optimal transport."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import OneToOneFeatureMixin

from fewshift.arguments import require_number
from fewshift.errors import InputError
from fewshift.naming import exported
from fewshift.representation import squared_distances
from fewshift.shift._adapter import Adapter
from fewshift.shift._tables import dense, generator, some_rows, some_rows_of_each

_MOST_ROWS = 2000  # a plan of this side takes a few seconds
_ROUNDS, _ROUGH_STEPS, _SINKHORN_STEPS = 10, 20, 20_000  # as many rounds as POT makes
_LARGEST_EXPONENT = 200


@exported
class TransportAdapter(OneToOneFeatureMixin, Adapter):
    """Move each source row to the mean of the target rows it is transported to (OT3).

    The plan γ minimises ⟨γ, C⟩ − ε·entropy(γ) + η·Σ √(mass that a target row gets from a class),
    where C is the squared distance in units of its typical spread. The last term makes a target row
    draw on few classes; it is left out when ``y`` is None. Target rows stay as they are. Use it for
    a non-linear shift with an unchanged class mix.

    Up to about 2,000 rows a side are transported. Any other source row moves as its nearest
    transported row does.

    Courty, Flamary and Tuia, "Domain adaptation with regularized optimal transport", 2014.

    Parameters
    ----------
    regularization : float
        ε. The larger it is, the more target rows each mean spreads over.
    class_regularization : float
        η.
    random_state : int, RandomState or None
        Seeds the sample of large tables.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features_in_,)
        The mean of the transported source rows.
    anchors_, displacements_ : ndarray of shape (n_anchors, n_features_in_)
        Those rows less ``mean_``, and how far each moves; empty without a target.

    Examples
    --------
    >>> import numpy as np
    >>> source, target = np.random.default_rng(0).normal(size=(2, 200, 3))
    >>> moved = TransportAdapter().fit_transform(source, source[:, 0] > 0, X_target=target + 5)
    >>> moved.mean(axis=0).round().tolist()
    [5.0, 5.0, 5.0]
    """

    def __init__(
        self,
        *,
        regularization: float = 0.2,
        class_regularization: float = 0.5,
        random_state: Any = 0,
    ) -> None:
        self.regularization = regularization
        self.class_regularization = class_regularization
        self.random_state = random_state

    def _learn(self, source: NDArray, y: Any, target: NDArray | None) -> None:
        require_number("regularization", self.regularization)
        require_number("class_regularization", self.class_regularization, zero=True)
        if target is None:
            self.mean_ = np.zeros(source.shape[1])
            self.anchors_ = self.displacements_ = np.empty((0, source.shape[1]))
            return
        rng = generator(self.random_state)
        classes = _class_codes(y, len(source))
        taken = some_rows_of_each(classes, _MOST_ROWS, rng)
        ours, theirs = dense(source, taken), dense(target, some_rows(len(target), _MOST_ROWS, rng))
        # A rare class is over-represented among the anchors, but keeps its true mass.
        mass = (np.bincount(classes) / np.bincount(classes[taken]))[classes[taken]] / len(source)
        mean = ours.mean(axis=0)
        cost = _unitless(squared_distances(ours - mean, theirs - theirs.mean(axis=0)))
        plan = class_sparse_plan(
            cost, mass, classes[taken], self.regularization, self.class_regularization
        )
        self.mean_, self.anchors_ = mean, ours - mean
        self.displacements_ = plan @ theirs / plan.sum(axis=1, keepdims=True) - ours

    def _map_source(self, rows: NDArray) -> NDArray:
        if len(self.anchors_) == 0:
            return rows
        nearest = squared_distances(rows - self.mean_, self.anchors_).argmin(axis=1)
        return rows + self.displacements_[nearest]


def class_sparse_plan(
    cost: NDArray, mass: NDArray, classes: NDArray, entropy: float, sparsity: float
) -> NDArray:
    """The plan of POT's ``sinkhorn_lpl1_mm``, with warm starts and a check that it converged.

    Each round replaces the concave class term by its tangent, and solves that by Sinkhorn. Only
    the last round's plan is kept, so the others are solved roughly.
    """
    import ot

    received = np.full(cost.shape[1], 1 / cost.shape[1])
    tolerance = 1e-3 * np.linalg.norm(received)
    members = (classes == np.arange(classes.max() + 1)[:, None]).astype(float)
    penalty, scalings = np.zeros((len(members), len(received))), None
    rough_rounds = _ROUNDS - 1 if sparsity > 0 and len(members) > 1 else 0
    for steps in [*[_ROUGH_STEPS] * rough_rounds, _SINKHORN_STEPS]:
        # The cap keeps the kernel of a far outlier from underflowing to zero.
        exponent = np.minimum((cost + penalty[classes]) / entropy, _LARGEST_EXPONENT)
        plan, log = ot.sinkhorn(
            mass, received, exponent, 1, numItermax=steps, stopThr=tolerance,
            warmstart=scalings, log=True, warn=False,
        )  # fmt: skip
        scalings = np.log(log["u"]), np.log(log["v"])
        penalty = sparsity * 0.5 / np.sqrt(members @ plan + 1e-3)
        penalty -= penalty.min(axis=0)
    if not np.linalg.norm(plan.sum(axis=0) - received) <= 2 * tolerance:
        raise InputError(
            f"The transport plan did not converge at regularization={entropy!r}. Raise it."
        )
    return plan


def _unitless(cost: NDArray) -> NDArray:
    """The cost without its row and column offsets, which no plan depends on, over its mean."""
    cost -= cost.min(axis=1, keepdims=True)
    cost -= cost.min(axis=0)
    return cost / (cost.mean() or 1)


def _class_codes(y: Any, n_rows: int) -> NDArray:
    if y is None:
        return np.zeros(n_rows, np.intp)
    labels = np.asarray(y)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise InputError(
            f"y has the shape {labels.shape}. Give one class for each of {n_rows} rows."
        )
    labels = labels.astype(str) if labels.dtype == object else labels
    return np.unique(labels.ravel(), return_inverse=True)[1]
