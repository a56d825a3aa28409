"""Noticing a target that has bypassed the earlier steps of a scikit-learn pipeline."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from sklearn import get_config

from fewshift.drift.diagnosis import diagnose_shift
from fewshift.drift.results import ShiftDiagnosis
from fewshift.errors import InputError
from fewshift.methods.matrices import sample_values
from fewshift.model.steps import Matrix, dense
from fewshift.tables.names import match_names, offer
from fewshift.threads import one_blas_thread
from fewshift.training.dataset import Dataset
from fewshift.training.view import Drift

# --- Diagnosing a data set's shift, and what the recipes take from that.


# Beyond this distance a typical feature's classes no longer overlap their old selves, so the
# diagnosis has nothing to estimate the class mix from.
_TOO_FAR = 0.5
# The bounds of `_familiar`, which inverts a covariance matrix.
_MOST_ROWS, _MOST_COLUMNS = 4000, 400
# Signs of a new scale: 3% of the values in the source's outer 1%, under 0.4 of its spread, or a
# residual variance that is 15% larger.
_OUTER_Z, _MOST_OUTSIDE, _LEAST_SPREAD, _MOST_RESIDUAL = 2.58, 0.03, 0.4, 1.15
_MOST_RECENT = 0.75  # a larger share of recent labels would leave too few older ones


def read_drift(
    dataset: Dataset, diagnosis: ShiftDiagnosis | None, trust: Sequence[str] = ()
) -> Drift:
    """Return what the recipes take from a diagnosis."""
    trusted, n_classes = _trusted(dataset, trust), len(dataset.classes)
    if diagnosis is None:
        return replace(Drift.none(len(trusted), n_classes), trusted=trusted)
    before, after = (
        np.pad(np.clip(mix, 0, 1), (0, n_classes - len(mix)))
        for mix in (diagnosis.source_mix, diagnosis.raw_mix)
    )
    if n_classes == 2:  # one share, which the diagnosis has shrunk as far as it is in doubt
        after, belief = np.pad(diagnosis.target_mix, (0, 2 - len(diagnosis.target_mix))), 1.0
    elif diagnosis.mix_is_reliable:
        belief = float(diagnosis.class_mix_changed)
    else:
        distance = np.median([feature.distance for feature in diagnosis.features])
        belief = 0.8 * float(np.clip(2 - 2 * distance / _TOO_FAR, 0, 1))
    broken, numbers = diagnosis.mask("broken") & ~trusted, dataset.levels == 0
    moved = diagnosis.mask("moved") & numbers & ~trusted
    moved &= ~np.array([feature.periodic for feature in diagnosis.features])
    sound = np.flatnonzero(~broken & numbers)
    familiar = moved.any() and _familiar(dataset, sound, moved[sound])
    return Drift(
        broken=broken,
        moved=moved & (not familiar),
        trusted=trusted,
        scores=diagnosis.scores,
        mix=belief * after + (1 - belief) * before,
        features_changed=diagnosis.features_changed,
        broad=diagnosis.features_changed and not diagnosis.mix_is_reliable,
        familiar=bool(familiar),
    )


def _trusted(dataset: Dataset, trust: Sequence[str]) -> NDArray:
    schema, names = dataset.schema, list(trust)
    places = match_names(names, schema.inputs)
    if None in places:
        name = names[places.index(None)]
        raise InputError(
            f"`trust` names {name!r}, which is not a feature. {offer(name, schema.inputs)}"
        )
    wanted = {schema.inputs[place] for place in places if place is not None}
    return np.array([c.name in wanted or bool(c.cycles) for c in schema.feature_columns])


def _familiar(dataset: Dataset, sound: NDArray, moved: NDArray) -> bool:
    """Tell whether the target's rows look like a selection from the source's population.

    Older patients move a column as a new scale does, but rescaling them would make them young. A
    new scale shows in one of three ways: values leave the source's range, shrink into a small part
    of it, or no longer agree with the rest of their row.
    """
    if len(dataset.source) < 10 * len(sound) or len(sound) > _MOST_COLUMNS:
        return False
    ours, theirs = (
        dense(table.values[:: 1 + len(table) // _MOST_ROWS][:, sound]) for table in dataset.tables
    )
    before, after = np.zeros(ours.shape), np.zeros(theirs.shape)
    for column in range(len(sound)):
        known = np.sort(ours[~np.isnan(ours[:, column]), column])
        for scores, cells in ((before, ours[:, column]), (after, theirs[:, column])):
            below = np.searchsorted(known, cells, "left") + np.searchsorted(known, cells, "right")
            scores[:, column] = ndtri((below + 1) / (2 * len(known) + 2)) * ~np.isnan(cells)
    outside = np.mean(abs(after[:, moved]) > _OUTER_Z, axis=0)
    if outside.max() > _MOST_OUTSIDE + 0.4 / np.sqrt(len(after)):
        return False
    filled = np.mean(~np.isnan(theirs[:, moved]), axis=0)
    if np.any(
        after[:, moved].var(axis=0) < _LEAST_SPREAD**2 * filled * before[:, moved].var(axis=0)
    ):
        return False
    precision = np.linalg.inv(before.T @ before / len(before) + 0.02 * np.eye(len(sound)))
    usual, found = (np.mean((z @ precision[:, moved]) ** 2, axis=0) for z in (before, after))
    slack = _MOST_RESIDUAL + 2 * len(sound) / len(before)
    return bool(np.mean(found / (usual + 1e-9)) < slack)


def measure_shift(
    dataset: Dataset, seed: int = 0, trust: Sequence[str] = (), scores: NDArray | None = None
) -> ShiftDiagnosis | None:
    """Compare the target with the source's older rows, without a look at the target's labels.

    ``scores`` is the transport ranking of the same rows, if that is known: it reads no label.
    """
    if dataset.target is None:
        return None
    codes = dataset.source.codes
    if dataset.recent is not None and np.mean(dataset.recent[codes >= 0]) <= _MOST_RECENT:
        codes = np.where(dataset.recent, -1, codes)
    # A sample has too many rows of the rare classes, and the diagnosis counts rows.
    source, target = (
        table if table.stands_for is None else table.take(table.representative)
        for table in (replace(dataset.source, codes=codes), dataset.target)
    )
    with one_blas_thread():
        return diagnose_shift(
            source.values,
            target.values,
            dataset.schema.feature_names,
            columns=dataset.schema.feature_columns,
            source_labels=source.codes,
            source_times=source.times,
            target_times=target.times,
            trusted=_trusted(dataset, trust),
            new_levels=dataset.new_levels,
            scores=scores,
            seed=seed,
        )


# --- Noticing a target that has bypassed the earlier steps of a scikit-learn pipeline.


# Enough to tell a scaled column from a raw one, whose range differs by more than this factor.
_ROWS, _CELLS, _OTHER_SCALE = 2000, 200_000, 5
_ROUNDING = 1e-3


def warn_if_unprocessed(source: Matrix, target: Matrix, *, same_type: bool) -> None:
    """Warn if a column is on another scale in the target, and the source looks transformed.

    It does if only one of the two is still a data frame, or if the column is a scaler's output.
    """
    ours, theirs = (np.ma.masked_invalid(sample_values(t, _ROWS, _CELLS)) for t in (source, target))
    low, high, middle = ours.min(axis=0), ours.max(axis=0), np.ma.median(theirs, axis=0)
    ratio = theirs.ptp(axis=0) / (high - low)
    apart = (middle < low) | (middle > high) | (abs(np.ma.log(ratio)) > np.log(_OTHER_SCALE))
    columns = np.flatnonzero(np.ma.filled(apart & (ratio > 0), fill_value=False))
    if not len(columns):
        return
    cells = np.ma.masked_invalid(dense(source[:, columns[:1]]).astype(float))
    marks = (cells.mean(), cells.std()), (cells.min(), cells.max())
    scaled = any(np.allclose(mark, (0, 1), atol=_ROUNDING) for mark in marks)
    if not same_type or (scaled and not get_config()["enable_metadata_routing"]):
        warnings.warn(
            "X seems to have been scaled, and X_target not. A Pipeline passes X_target through its "
            "earlier steps only with transform_input=['X_target'], under "
            "sklearn.set_config(enable_metadata_routing=True).",
            stacklevel=3,
        )
