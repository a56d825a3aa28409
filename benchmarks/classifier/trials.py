"""Fitting the default model to a protocol's split, and scoring its answers."""

from typing import Any

import numpy as np
import pandas as pd
from benchmarks.protocols import ShiftSplit, table_families
from numpy.typing import NDArray

from fewshift import FewShiftClassifier
from fewshift.errors import InputError
from fewshift.evaluation.answers import Answers, Predictions
from fewshift.evaluation.metrics import scorecard
from fewshift.tables.labels import match_labels

OURS = "fewshift"


def fitted(split: ShiftSplit, labels: pd.Series | None = None, *, target: bool = True) -> Any:
    """Return the default model of the source, and perhaps of the target with some ``labels``."""
    if target:
        return FewShiftClassifier().fit(split.X_source, split.y_source, split.X_target, labels)
    model = FewShiftClassifier().fit(split.X_source, split.y_source)
    try:
        model.predict(split.X_test)
    except InputError:  # codes with letters, in a column of which the source has only numbers
        texts = split.X_source.select_dtypes(exclude=["number", "bool"])
        model.fit(split.X_source.astype(dict.fromkeys(texts, "category")), split.y_source)
    return model


def scores(model: Any, split: ShiftSplit) -> dict[str, float]:
    """Score an estimator on the test rows."""
    codes = match_labels(model.predict(split.X_test), model.classes_)
    answers = Predictions(codes, model.predict_proba(split.X_test))
    return scored(answers, model.classes_, split.y_test, unseen=counts_unseen(split))


def scored(answers: Predictions, classes: Any, labels: Any, *, unseen: bool) -> dict[str, float]:
    """Return scores in points, and the losses. With ``unseen``, a new class counts as missed."""
    known: NDArray = match_labels(labels, classes)
    new = pd.factorize(pd.Series(np.asarray(labels)).where(known < 0))[0]
    chances = np.pad(answers.probabilities, ((0, 0), (0, (new.max() + 1) * unseen)))
    truth, rows = np.where(known < 0, len(classes) + new, known), (known >= 0) | unseen
    given = Answers(truth[rows], Predictions(answers.codes, chances).take(rows))
    card = scorecard(given, 1 if len(classes) == 2 and rows.all() and new.max() < 0 else None)
    return {k: v * (1 if k in ("log_loss", "brier") else 100) for k, v in card.items()}


def by_family(rows: pd.DataFrame, figure: str) -> pd.DataFrame:
    """One row for each model, one column for each family, and their mean."""
    table = rows.pivot_table(figure, "model", "family", sort=False)
    return table.assign(mean=table.mean(axis=1))


def counts_unseen(split: ShiftSplit) -> bool:
    """Say whether the split's protocol scores the rows of a class that the model has not seen."""
    return split.family not in table_families("more-tables")
