"""The automatic model as a scikit-learn estimator."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d

from fewshift.errors import InputError
from fewshift.evaluation.answers import Predictions
from fewshift.formats import upgrade
from fewshift.methods.estimator import exported
from fewshift.model.decision import DecisionRule
from fewshift.model.model import Model
from fewshift.model.reasons import by_input, effects_table
from fewshift.model.storage import pack, unpack
from fewshift.tables.frames import as_frame
from fewshift.training.dataset import RawTable, encode_dataset
from fewshift.training.outcome import Outcome
from fewshift.training.plan import Settings
from fewshift.training.shift import warn_if_unprocessed
from fewshift.training.train import train

_ACHIEVED = (
    "threshold", "flag_rate", "recall", "precision", "cost", "rows", "rests_on", "shortfall",
)  # fmt: skip
_ABOUT_SCORE = "rests_on", "forecast", "chance", "positive", "rarest_class", "too_few"


@exported
class FewShiftClassifier(ClassifierMixin, BaseEstimator):
    """A blend of recipes, chosen by cross-fitting, that predicts rows of the target domain.

    It takes raw data frames (text, categories, dates, gaps), arrays and sparse matrices. Given a
    target it diagnoses the shift, and adapts as far as evidence goes; without one it is a classifier
    for small and imbalanced tables. It runs the same stages as the retraining flow.

    Parameters
    ----------
    metric : {"balanced_accuracy", "f1", "accuracy", "roc_auc", "average_precision"}
        What the decision threshold suits and the scores measure. ``predict`` is therefore not
        always the likeliest class of ``predict_proba``.
    pos_label : label or None
        The class that F1, ROC AUC and average precision are about. None is the rarer of two
        classes, and the macro average of more.
    decision : dict or None
        One of ``threshold``, ``recall``, ``precision``, ``flag_rate`` or ``costs``, as in
        ``{"recall": 0.8}``. ``predict`` then follows it in place of ``metric``.
    trust : list of str or None
        Columns that are never dropped or rescaled, whatever the diagnosis says.
    recipes : list or None
        Names of recipes, estimators, or (name, estimator) pairs; "default" stands for the
        automatic plan, which None is too. LightGBM and logistic regression always run as baselines.
    text_model : str or None
        A sentence encoder for the text columns, by its name on Hugging Face or its folder. It
        needs ``fewshift[text]``. With None, text is learned from its words alone.
    budget : float or None
        Seconds after which no new fit starts, except the baselines'.
    n_jobs : int or None
        Threads; −1 is every core. The model does not depend on it.
    random_state : int, RandomState or None

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    estimate_ : dict
        The score to expect on the next rows: ``value``, the 90% interval ``low`` and ``high``, and
        ``chance``, about the class ``positive``. It rests on ``rows`` of the table ``rests_on``,
        the latest if ``forecast``. ``rarest_rows`` of them, maybe ``too_few``, are ``rarest_class``.
    recipes_ : list of dict
        For each recipe its ``name``, out-of-fold ``source`` and ``target`` scores, ``weight`` in the
        blend, ``seconds``, and why it failed or was skipped as ``problem``.
    dropped_features_ : list of str
        The features that the diagnosis found broken and the model does not read.
    decision_ : dict or None
        With ``decision``: the ``threshold`` and ``flag_rate`` of the class ``positive``, and the
        ``recall``, ``precision`` and ``cost`` per row on ``rows`` labelled rows of the table
        ``rests_on``. ``shortfall`` is a sentence if what was asked cannot be met.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each input column's share of the mean effect in ``explain``, on typical rows.
    notes_ : list of str
        What was unusual in the data, and what was done about it.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> random = np.random.default_rng(0)
    >>> X = pd.DataFrame({"debt": random.normal(size=200), "town": ["Bonn", "Graz"] * 100})
    >>> y = np.where(X["debt"] > 1, "default", "repaid")
    >>> model = FewShiftClassifier(decision={"recall": 0.9}, recipes=["logistic"]).fit(X, y)
    >>> new = pd.DataFrame({"town": ["Graz", "Bonn"], "debt": [2.5, -1.0]})
    >>> model.predict(new).tolist()
    ['default', 'repaid']
    >>> model.explain(new)[["debt", "town"]].abs().idxmax(axis=1).tolist()
    ['debt', 'debt']
    """

    # So that a pipeline's ``transform_input`` reaches the target without ``set_fit_request``.
    __metadata_request__fit: ClassVar = {"X_target": True, "y_target": True}

    def __init__(
        self,
        *,
        metric: str = "balanced_accuracy",
        pos_label: Any = None,
        decision: Mapping[str, Any] | None = None,
        trust: Sequence[str] | None = None,
        recipes: Sequence[Any] | None = None,
        text_model: str | None = None,
        budget: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.metric = metric
        self.pos_label = pos_label
        self.decision = decision
        self.trust = trust
        self.recipes = recipes
        self.text_model = text_model
        self.budget = budget
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        X_target: Any = None,
        y_target: Any = None,
        *,
        sample_weight: Any = None,
        target_sample_weight: Any = None,
        groups: Any = None,
        target_groups: Any = None,
        times: Any = None,
        target_times: Any = None,
    ) -> Self:
        """Fit to the source ``X`` and ``y``, and adapt to ``X_target`` if it is given.

        ``y_target`` is as long as ``X_target``, and None or NaN where a row has no label.
        Rows of one group stay in one fold, and with times the score is a forecast.
        ``sample_weight`` and ``target_sample_weight`` reach the fits, the blend and the scores.
        """
        if X_target is None and y_target is not None:
            raise InputError("y_target was given without X_target. Give the rows that it labels.")
        DecisionRule.of(self.decision)
        source, target = RawTable(_table(X), _labels(y), groups, times, sample_weight), None
        if X_target is not None:
            target = RawTable(
                _table(X_target), y_target, target_groups, target_times, target_sample_weight
            )
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        names = [self.trust] if isinstance(self.trust, str) else self.trust
        trust = () if names is None else tuple(map(str, names))
        settings = Settings(
            self.metric,
            self.pos_label,
            self.recipes,
            self.budget,
            int(seed),
            self.n_jobs,
            decision=self.decision,
            trust=trust,
            text_model=self.text_model,
        )
        dataset = encode_dataset(source, target, trust=trust)
        if target is not None and dataset.target is not None:
            same = isinstance(source.rows, pd.DataFrame) == isinstance(target.rows, pd.DataFrame)
            warn_if_unprocessed(dataset.source.values, dataset.target.values, same_type=same)
        self._keep(train(dataset, settings))
        return self

    def predict(self, X: Any) -> NDArray:
        """Return each row's class, by the ``decision`` or else as suits the ``metric``."""
        codes = self._answer(X).codes
        return self.classes_[codes]

    def predict_proba(self, X: Any) -> NDArray:
        """Calibrated probabilities, one column for each of ``classes_``."""
        return self._answer(X).probabilities

    def explain(self, X: Any) -> pd.DataFrame:
        """Split each row's log-odds into an effect for each input column, and ``base``.

        They are those of the positive one of two classes, and of the predicted one of more. An
        effect compares the row's cell with typical ones, and ``base`` is a typical row's log-odds.
        """
        rows = self._rows(X)
        return effects_table(self._model, rows)

    @property
    def feature_importances_(self) -> NDArray:
        check_is_fitted(self)
        return by_input(self._model, self._model.importances)

    @property
    def decision_(self) -> dict[str, Any] | None:
        check_is_fitted(self)
        if (decision := self._model.blend.decision) is None:
            return None
        positive = None if decision.positive is None else self._model.classes[decision.positive]
        return {"positive": positive} | {key: getattr(decision, key) for key in _ACHIEVED}

    @classmethod
    def from_model(cls, model: Model, **parameters: Any) -> Self:
        """Wrap a stored model as a fitted estimator, which lacks only the record of its fit."""
        parameters.setdefault("decision", model.decision)
        if model.positive is not None:
            parameters.setdefault("pos_label", model.classes[model.positive])
        estimator = cls(**parameters)
        estimator._keep_model(model)
        return estimator

    def _keep_model(self, model: Model) -> None:
        for stale in ("_model", "feature_names_in_"):
            self.__dict__.pop(stale, None)
        # Kept in its stored form, so that a pickled estimator names no private class.
        self._structure, self._arrays = pack(model)
        self.classes_ = model.class_array
        self.n_features_in_ = len(model.schema.inputs)
        if model.schema.named:
            self.feature_names_in_ = np.array(model.schema.inputs, object)
        self._model  # noqa: B018  (built now, so that predicting does not change the estimator)

    def _keep(self, outcome: Outcome) -> None:
        self._keep_model(outcome.model)
        self.estimate_ = vars(outcome.estimate) | {
            key: getattr(outcome, key) for key in _ABOUT_SCORE
        }
        self.recipes_ = [
            {
                "name": score.name,
                "source": score.source and score.source.value,
                "target": score.target and score.target.value,
                "weight": score.weight,
                "seconds": score.seconds,
                "problem": score.error or score.skipped,
            }
            for score in outcome.recipes
        ]
        self.dropped_features_ = list(outcome.dropped)
        self.notes_ = [str(note) for note in outcome.notes]

    @cached_property
    def _model(self) -> Model:
        return unpack(self._structure, self._arrays, self.pos_label)

    def _answer(self, X: Any) -> Predictions:
        rows = self._rows(X)
        return self._model.predict(rows)[0]

    def _rows(self, X: Any) -> Any:
        check_is_fitted(self)
        X = _table(X)
        if not isinstance(X, pd.DataFrame) and X.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return X

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_model"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgrade("estimator", state))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _table(X: Any) -> Any:
    if isinstance(X := as_frame(X), pd.DataFrame):
        return X
    if isinstance(X, list | tuple):
        X = np.array(X, dtype=object if np.asarray(X).dtype.kind in "US" else None)
    accept = "csr" if sparse.issparse(X) else False
    return check_array(X, accept_sparse=accept, dtype=None, ensure_all_finite=False)


def _labels(y: Any) -> Any:
    if y is None:
        raise InputError("FewShiftClassifier requires y to be passed, but the target y is None.")
    if not isinstance(y, pd.Series | list | tuple):
        y = column_or_1d(as_frame(y), warn=True)
    if getattr(y, "dtype", np.dtype(object)).kind == "f":
        known = np.asarray(pd.Series(y).dropna(), float)
        if not np.isfinite(known).all() or np.any(known != np.round(known)):
            raise InputError("Unknown label type: y is continuous. Give whole numbers or text.")
    return y
