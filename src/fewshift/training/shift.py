"""A data set's shift: diagnosing it, and what the recipes take from the diagnosis."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import get_config

from fewshift.drift.diagnosis import ShiftDiagnosis, diagnose_shift
from fewshift.drift.periods import cyclic
from fewshift.drift.repairs import Repair, find_repairs, is_subpopulation
from fewshift.drift.units import rescaled_columns
from fewshift.errors import InputError
from fewshift.methods.matrices import sample_values
from fewshift.model.steps import Matrix, dense
from fewshift.tables.names import match_names, offer
from fewshift.tables.weights import representative
from fewshift.threads import one_blas_thread
from fewshift.training.dataset import Dataset
from fewshift.training.scaling import mix_weights
from fewshift.training.view import Drift, stratified_rows

_MOST_RECENT = 0.75  # a larger share of recent labels would leave too few older ones
# Repairs are found on at most so many rows of each table, or of a wide one so many cells.
_MOST_ROWS, _FEWEST_ROWS, _MOST_CELLS = 4000, 300, 1_000_000
# The test for a subpopulation inverts a covariance matrix, which needs rows and takes time.
_ROWS_PER_COLUMN, _MOST_COLUMNS = 10, 400


def measure_shift(
    dataset: Dataset, seed: int = 0, trust: Sequence[str] = ()
) -> ShiftDiagnosis | None:
    """Compare the target with the source's older rows, without a look at the target's labels."""
    if dataset.target is None:
        return None
    codes = dataset.source.codes
    if dataset.recent is not None and np.mean(dataset.recent[codes >= 0]) <= _MOST_RECENT:
        codes = np.where(dataset.recent, -1, codes)
    # The diagnosis counts rows, and a sample or a review leaves too many of the rare classes.
    if (selection := dataset.source.selection) is not None:
        labelled = np.flatnonzero(codes >= 0)
        fair = labelled[representative(selection[labelled], len(labelled))]
        codes = np.where(np.isin(np.arange(len(codes)), fair), codes, -1)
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
            seed=seed,
        )


def read_drift(
    dataset: Dataset, diagnosis: ShiftDiagnosis | None, trust: Sequence[str] = ()
) -> Drift:
    """Return what the recipes take from a diagnosis."""
    trusted, n_classes = _trusted(dataset, trust), len(dataset.classes)
    if diagnosis is None:
        return replace(Drift.none(len(trusted), n_classes), trusted=trusted)
    broken, numbers = diagnosis.mask("broken") & ~trusted, dataset.levels == 0
    periodic = np.array([feature.periodic for feature in diagnosis.features])
    moved = diagnosis.mask("moved") & numbers & ~trusted & ~periodic
    mix = np.pad(diagnosis.target_mix, (0, n_classes - len(diagnosis.target_mix)))
    sound = np.flatnonzero(~broken & numbers)
    repairs, selection = _examined(dataset, sound, moved[sound], mix)
    unexplained = diagnosis.mask("moved")
    unexplained[[repair.feature for repair in repairs]] = False
    flagged = not diagnosis.mask("stable").all()
    explained = not unexplained.any() and (flagged or not diagnosis.features_changed)
    return Drift(
        broken=broken,
        moved=moved & unexplained & (not selection),
        trusted=trusted,
        scores=diagnosis.scores,
        mix=mix,
        repairs=repairs,
        features_changed=diagnosis.features_changed,
        new_mix=diagnosis.class_mix_changed and explained,
        separation=diagnosis.mix_evidence.separation if diagnosis.mix_evidence else 0.0,
    )


def warn_if_unprocessed(source: Matrix, target: Matrix, *, same_type: bool) -> None:
    """Warn if the target seems to have bypassed the earlier steps of a scikit-learn pipeline.

    A column is then on another scale, and it is a scaler's output in the source, or only one of
    the two tables is still a data frame.
    """
    if sparse.issparse(source):  # a rare word has the range of a scaler's output
        return
    samples = (sample_values(t, most_rows=2000, most_cells=200_000) for t in (source, target))
    if not len(columns := rescaled_columns(*samples)):
        return
    cells = np.ma.masked_invalid(dense(source[:, columns[:1]]).astype(float))
    standard, min_max = (cells.mean(), cells.std()), (cells.min(), cells.max())
    scaled = any(np.allclose(pair, (0, 1), atol=1e-3) for pair in (standard, min_max))
    if not same_type or (scaled and not get_config()["enable_metadata_routing"]):
        warnings.warn(
            "X seems to have been scaled, and X_target not. A Pipeline passes X_target through its "
            "earlier steps only with transform_input=['X_target'], under "
            "sklearn.set_config(enable_metadata_routing=True).",
            stacklevel=3,
        )


def _trusted(dataset: Dataset, trust: Sequence[str]) -> NDArray:
    """Mask the features that are never dropped or rescaled: those named, cycles and history."""
    schema, names = dataset.schema, list(trust)
    known = [*schema.inputs, *sorted(schema.derived)]
    places = match_names(names, known)
    if None in places:
        name = names[places.index(None)]
        raise InputError(f"`trust` names {name!r}, which is not a feature. {offer(name, known)}")
    wanted = schema.derived | {known[place] for place in places if place is not None}
    return cyclic(schema.feature_columns) | [c.name in wanted for c in schema.feature_columns]


def _examined(
    dataset: Dataset, sound: NDArray, moved: NDArray, mix: NDArray
) -> tuple[tuple[Repair, ...], bool]:
    """Return the repairs of some features, and whether the target is then a mere selection of rows."""
    source, target = dataset.source, dataset.tables[-1]
    if not moved.any():
        return (), False
    most = int(np.clip(_MOST_CELLS // len(sound), _FEWEST_ROWS, _MOST_ROWS))
    rows, later = stratified_rows(source.codes, most, 0, source.trainable), target.representative
    old, new = (
        dense(values[:, sound]).astype(float)
        for values in (source.values[rows], target.values[later[:: 1 + len(later) // most]])
    )
    clock = rows if source.times is None else np.nan_to_num(source.times[rows], nan=-np.inf)
    found = find_repairs(old, mix_weights(source.codes[rows], mix + 1e-3), clock, new, moved)
    repairs = tuple(replace(repair, feature=int(sound[repair.feature])) for repair in found)
    testable = len(sound) <= min(_MOST_COLUMNS, len(source) / _ROWS_PER_COLUMN)
    return repairs, testable and not repairs and is_subpopulation(old, new, moved)
