"""The table of recipes, and which of them suit a data set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from importlib import import_module
from typing import Any

from scipy import sparse

from fewshift.errors import InputError
from fewshift.selection import _methods as methods
from fewshift.selection._dataset import Dataset
from fewshift.selection._drift import Drift
from fewshift.selection._self_training import self_trained_discriminant, self_trained_kernel
from fewshift.selection._training import Fitted, Recipe, Stages
from fewshift.selection._trees import plain_trees, repaired_trees
from fewshift.selection._views import is_wide_sparse
from fewshift.shift import CoralAdapter, SubspaceAdapter, TransferComponentAdapter, TransportAdapter

BASELINE = "lightgbm"


@dataclass(frozen=True)
class Shape:
    """What the default plan looks at."""

    rows: int
    width: int
    n_classes: int
    wide_sparse: bool
    target_labels: int
    pool: bool
    changed: bool
    broad: bool


def _never(shape: Shape) -> bool:
    return False


def _recipe(
    name: str,
    family: str,
    fit: Callable[..., Fitted],
    planned: Callable[[Shape], bool] = _never,
    prior: float = 0.0,
    **stages: str,
) -> tuple[Recipe, Callable[[Shape], bool]]:
    if name != BASELINE:
        stages = {"scaling": "repaired", "selection": "drop broken"} | stages
    return Recipe(name, Stages(**stages), fit, family, prior), planned


def _steady(shape: Shape) -> bool:
    return not shape.broad and not shape.wide_sparse


def _changed(shape: Shape) -> bool:
    return shape.changed


def _labelled(shape: Shape) -> bool:
    return shape.changed and shape.target_labels > 0


_lda, _ridge = self_trained_discriminant, self_trained_kernel
_SELF, _GRAPH = "self-training", "self-training on the neighbour graph"

# fmt: off
_TABLE = (
    _recipe(BASELINE, BASELINE, plain_trees, lambda s: True, classifier="LightGBM"),
    _recipe("shared-lda", "shared", partial(_lda, scaling="shared", unit_rows=True), _changed, 1.0,
            scaling="shared", adaptation=_SELF, classifier="LDA"),
    _recipe("shared-kernel", "shared", partial(_ridge, scaling="shared", unit_rows=True, smooth=False), _changed, 1.0,
            scaling="shared", adaptation=_SELF, classifier="kernel ridge"),
    _recipe("shared-graph", "shared", partial(_ridge, scaling="shared", unit_rows=True, smooth=True), _changed, 1.0,
            scaling="shared", adaptation=_GRAPH, classifier="kernel ridge"),
    _recipe("domain-lda", "per-domain", partial(_lda, scaling="per-domain", unit_rows=True), _changed, 1.0,
            scaling="per-domain", adaptation=_SELF, classifier="LDA"),
    _recipe("domain-kernel", "per-domain", partial(_ridge, scaling="per-domain", unit_rows=True, smooth=False), _changed, 1.0,
            scaling="per-domain", adaptation=_SELF, classifier="kernel ridge"),
    _recipe("domain-graph", "per-domain", partial(_ridge, scaling="per-domain", unit_rows=True, smooth=True), _changed, 1.0,
            scaling="per-domain", adaptation=_GRAPH, classifier="kernel ridge"),
    _recipe("profile-lda", "shared", partial(_lda, scaling="profile", unit_rows=False), _changed, 1.0,
            scaling="row profile", adaptation=_SELF, classifier="LDA"),
    _recipe("logistic", "linear", methods.logistic, lambda s: True, classifier="logistic regression"),
    _recipe("lda", "linear", methods.discriminant, classifier="LDA"),
    _recipe("qda", "linear", methods.quadratic, _steady, classifier="QDA"),
    _recipe("fourier-boost", "linear", partial(methods.booster, landmarks=False),
            lambda s: _steady(s) and s.width * s.n_classes <= 2000,
            representation="Fourier features", classifier="GBRFF2"),
    _recipe("kernel", "kernels", partial(methods.kernel, gamma=1.0, noise=0.5), lambda s: not s.broad,
            classifier="kernel ridge"),
    _recipe("narrow-kernel", "kernels", partial(methods.kernel, gamma=4.0, noise=0.3), _steady,
            classifier="narrow kernel ridge"),
    _recipe("focused-kernel", "kernels", methods.focused_kernel, _steady,
            representation="gradient metric", classifier="Laplace kernel ridge"),
    _recipe("neighbours", "kernels", methods.neighbours, classifier="5-NN"),
    _recipe("trees", "trees", partial(repaired_trees, random_cuts=False),
            lambda s: s.changed or s.rows < 200 or s.rows > 20_000, classifier="LightGBM, sized leaves"),
    _recipe("random-trees", "trees", partial(repaired_trees, random_cuts=True),
            lambda s: _steady(s) and s.rows <= 20_000, classifier="LightGBM, random cuts"),
    _recipe("target-trees", "trees", partial(repaired_trees, random_cuts=False, target_share=0.9),
            lambda s: s.target_labels >= max(40, 8 * s.n_classes),
            adaptation="target labels first", classifier="LightGBM, sized leaves"),
    _recipe("iml", "iml", methods.learned_metric, representation="IML", classifier="3-NN"),
    _recipe("landmark-boost", "landmarks", partial(methods.booster, landmarks=True),
            representation="landmark kernels", classifier="GBRFF1"),
    _recipe("landmark-features", "landmarks", methods.landmark_features,
            representation="PBRFF", classifier="logistic regression"),
    _recipe("map", "map", methods.prototype_map, lambda s: s.pool,
            representation="weighted map", classifier="logistic regression"),
    _recipe("transport-selection", "adapters", methods.transport_selection, prior=1.0,
            scaling="per-domain", selection="best half by transport", classifier="kernel ridge"),
    *(
        _recipe(name, "adapters", partial(methods.adapted, adapter=adapter), prior=1.0,
                scaling="per-domain", adaptation=name.upper(), classifier="logistic regression")
        for name, adapter in (
            ("coral", CoralAdapter), ("sa", SubspaceAdapter),
            ("tca", TransferComponentAdapter), ("ot3", TransportAdapter),
        )
    ),
)
# fmt: on
RECIPES: dict[str, Recipe] = {recipe.name: recipe for recipe, _ in _TABLE}


def is_costly(dataset: Dataset) -> bool:
    """Whether LightGBM takes long enough for one fold fewer to matter."""
    values, n_classes = dataset.source.values, len(dataset.classes)
    cells = values.nnz if sparse.issparse(values) else values.size
    return cells * (n_classes if n_classes > 2 else 1) > 500_000


def planned_recipes(
    dataset: Dataset, drift: Drift, asked: Sequence[Any] | None
) -> tuple[tuple[Recipe, ...], tuple[str, ...]]:
    """The recipes to fit, the baseline first, and the names of those that may enter the blend."""
    shape = Shape(
        rows=int(dataset.class_counts.sum()),
        width=len(drift.sound),
        n_classes=len(dataset.classes),
        wide_sparse=is_wide_sparse(dataset.source.values),
        target_labels=0 if dataset.target is None else int((dataset.target.codes >= 0).sum()),
        pool=dataset.pool is not None,
        changed=drift.features_changed,
        broad=drift.broad,
    )
    # The baseline reads broken features, and where features moved "trees" does its work.
    spare = drift.dropped or (shape.changed and (is_costly(dataset) or not shape.target_labels))
    default = [r for r, suits in _TABLE if suits(shape) and not (spare and r.name == BASELINE)]
    entries = [asked] if isinstance(asked, str) or hasattr(asked, "fit") else asked
    chosen: dict[str, Recipe] = {}
    for entry in entries or ["default"]:
        for recipe in default if isinstance(entry, str) and entry == "default" else [_read(entry)]:
            if chosen.setdefault(recipe.name, recipe) is not recipe:
                raise InputError(
                    f"Two recipes are called {recipe.name!r}. Give each as (name, estimator)."
                )
    return tuple(({BASELINE: RECIPES[BASELINE]} | chosen).values()), tuple(chosen)


def _read(entry: Any) -> Recipe:
    if isinstance(entry, str) and ":" not in entry:
        if entry not in RECIPES:
            raise InputError(
                f"No recipe is called {entry!r}. The recipes are {', '.join(RECIPES)}; "
                "'default' is the automatic plan, and 'module:attribute' an estimator of your own."
            )
        return RECIPES[entry]
    if isinstance(entry, str):
        name, estimator = entry.partition(":")[2], _imported(entry)
    elif isinstance(entry, tuple | list) and len(entry) == 2:
        name, estimator = str(entry[0]), entry[1]
    else:
        name, estimator = type(entry).__name__, entry
    if not all(hasattr(estimator, method) for method in ("fit", "predict", "get_params")):
        raise InputError(f"The recipe {entry!r} is not a scikit-learn classifier.")
    if name in RECIPES:
        raise InputError(f"{name!r} is the name of a built-in recipe. Give your own another.")
    stages = Stages("repaired", "drop broken", classifier=type(estimator).__name__)
    return Recipe(name, stages, partial(methods.foreign, estimator=estimator), f"own {name}")


def _imported(reference: str) -> Any:
    """An estimator, or a class or function that makes one."""
    module, _, attribute = reference.partition(":")
    try:
        found: Any = reduce(getattr, attribute.split("."), import_module(module))
        makes_one = isinstance(found, type) or (callable(found) and not hasattr(found, "fit"))
        return found() if makes_one else found
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"The recipe {reference!r} cannot be loaded: {error}. Name an estimator as "
            "module:attribute, in a module that Python can import."
        ) from error
