"""The shift diagnosis: which features are stable, moved or broken, and the target's class mix.

A new class mix moves features, and moved features mislead an estimate of the mix. So the two take
turns: a rough mix, the features' states at that mix, and a better mix from the stable features.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fewshift.drift.class_mix import MixEstimator, MixEvidence, MixPosterior, matters
from fewshift.drift.features import Comparison, FeatureShift, State, describe_text
from fewshift.drift.histograms import level_counts
from fewshift.drift.periods import cyclic, periodic_columns
from fewshift.drift.samples import Samples, pool_new_levels, with_level_scores
from fewshift.errors import InputError
from fewshift.methods.matrices import Matrix, as_matrix
from fewshift.tables.column import Column
from fewshift.tables.numbers import Number
from fewshift.tables.text import texts_of

_MOST_RANKED_ROWS = 600  # exact transport takes over the square of them in time
_LEAST_OVERALL = 0.2  # an AUC of 0.6 between the tables
_SAME_MIX = 0.05  # a smaller correction of the mix would change no verdict
_WIDEST_RELIABLE = 0.2  # the interval that 100 random labels give an even mix, with room


@dataclass(frozen=True)
class ShiftDiagnosis:
    """How a target differs from its source. Class mixes are indexed by class code."""

    features: tuple[FeatureShift, ...]
    """In the order of the columns."""
    features_changed: bool
    """Some feature is moved or broken, or many have each changed too little to be named."""
    overall: float
    """From 0 (alike) to 1 (no overlap): how well held-out rows of the two tables can be told apart
    once their class mixes agree, as 2·AUC − 1."""
    source_mix: tuple[float, ...]
    """Empty without source labels."""
    target_mix: tuple[float, ...]
    """Counted on the labelled rows and estimated on the others: near the source's, as far as the
    features and labels cannot tell."""
    class_mix_changed: bool
    mix_is_reliable: bool
    """False when the estimate is only a guess: most features changed, or labels are too few."""
    source_rows: int
    target_rows: int
    target_mix_low: tuple[float, ...] = ()
    target_mix_high: tuple[float, ...] = ()
    """The two ends of a 90% interval for each class's share."""
    labelled_rows: int = 0
    """The target rows whose labels were counted."""
    mix_evidence: MixEvidence | None = None
    """What `with_labels` needs to estimate the mix again. None without source labels."""

    @property
    def shifted(self) -> bool:
        """Whether the features or the class mix changed."""
        return self.features_changed or self.class_mix_changed

    @property
    def raw_mix(self) -> tuple[float, ...]:
        """The estimate before it is shrunk. It can be far off unless ``mix_is_reliable``."""
        return self.mix_evidence.shares if self.mix_evidence else ()

    @property
    def scores(self) -> NDArray[np.float64]:
        return np.array([feature.score for feature in self.features])

    def mask(self, state: State) -> NDArray[np.bool_]:
        return np.array([feature.state == state for feature in self.features])

    def worst_first(self) -> list[int]:
        """Return the features' numbers: the broken ones, then the moved, then the stable."""

        def severity(j: int) -> tuple[int, float]:
            feature = self.features[j]
            group = ("broken", "moved", "stable").index(feature.state)
            return group, -feature.distance if feature.state == "moved" else feature.score

        return sorted(range(len(self.features)), key=severity)

    def to_dict(self) -> dict[str, Any]:
        """Return the diagnosis in JSON's types, with no NaN."""
        fields = asdict(self)
        del fields["mix_evidence"]
        lists = {name: list(value) for name, value in fields.items() if isinstance(value, tuple)}
        for feature in fields["features"]:
            del feature["offset"], feature["is_date"]
            feature["levels"] = [
                {key: share[key] for key in ("level", "source", "target")}
                for share in feature["levels"]
            ]
        return {"shifted": self.shifted, **fields, **lists}


def diagnose_shift(
    source: Any,
    target: Any,
    feature_names: Sequence[str],
    *,
    columns: Sequence[Column] | None = None,
    source_labels: NDArray | None = None,
    target_labels: NDArray | None = None,
    source_times: NDArray | None = None,
    target_times: NDArray | None = None,
    trusted: NDArray | None = None,
    new_levels: Mapping[str, Sequence[str]] | None = None,
    seed: int = 0,
) -> ShiftDiagnosis:
    """Compare two float tables of shapes (n, d) and (m, d), dense with NaN for gaps or sparse.

    Labels are class codes from 0, with −1 for none. The source is first reweighted to the target's
    class mix, so that a change of mix alone flags no feature. A feature is then *broken* if it is
    stuck, empty, or no longer goes with the rest of its row, and *moved* if only its distribution
    changed. Large tables are sampled.

    With the ``columns`` behind the features, the evidence is given in their own values, and
    categories are compared as such; ``new_levels`` gives examples of their unseen levels by name.
    The rows' times, or else their order, show which columns are constant within each period: those
    are not stuck. A feature in the mask ``trusted`` is never broken.
    """
    columns = columns or [Number(name) for name in feature_names]
    old_texts, new_texts = texts_of(source), texts_of(target)
    source, target = _matrix(source, "source", columns), _matrix(target, "target", columns)
    (n, d), m = source.shape, target.shape[0]
    old_labels, new_labels = (
        _labels(source_labels, n, "source"),
        _labels(target_labels, m, "target"),
    )
    times = _vector(source_times, n, "source times"), _vector(target_times, m, "target times")
    marks = _vector(trusted, d, "marks of trusted features")
    if not (has_labels := bool(old_labels.max() >= 0)):  # then all rows are of one class
        old_labels, new_labels = np.zeros_like(old_labels), np.full_like(new_labels, -1)
    # Two stretches of time always differ in their places in the calendar, which is no drift.
    if (cycles := cyclic(columns)).any() and not any(map(sparse.issparse, (source, target))):
        source, target = np.where(cycles, 0, source), np.where(cycles, 0, target)

    rng, levels = np.random.default_rng(seed), level_counts(columns)
    scores = _transport_scores(source, target, levels, seed)
    periodic = periodic_columns(source, *times, m)
    samples = Samples.draw(source, old_labels, target, new_labels, levels, periodic, rng)
    estimator = MixEstimator(samples, old_labels, new_labels)
    rough = estimator.rough(rng)
    compared = Comparison(samples, rough)
    mix = estimator.refined(compared.states, compared.change.values_differ, rng)
    # Changed features may have misled the rough mix, and it may in turn have blamed sound ones.
    if np.any(compared.states != "stable") and np.abs(mix.shares - rough).sum() / 2 > _SAME_MIX:
        compared = Comparison(samples, mix.shares)

    def describe(j: int, column: Column) -> FeatureShift:
        kept, examples = marks is not None and marks[j] > 0, (new_levels or {}).get(column.name, ())
        shift = compared.describe(
            j, column, feature_names, float(scores[j]), examples, trusted=kept
        )
        if j in levels or not (j in old_texts and j in new_texts):
            return shift
        old, new, about_gaps = old_texts[j], new_texts[j], compared.is_about_gaps(j)
        return describe_text(shift, old, old_labels, new, trusted=kept, about_gaps=about_gaps)

    features = tuple(describe(j, column) for j, column in enumerate(columns))
    overall, sure = samples.separation(mix.shares, np.arange(d), rng)
    flagged = any(feature.state != "stable" for feature in features)
    rows = 1 / (1 / len(samples.source) + 1 / len(samples.target))
    sound = compared.states != "broken"  # the others had no part in the estimate
    apart = (
        overall if sound.all() or not sound.any() else samples.separation(mix.shares, sound, rng)[0]
    )
    evidence = MixEvidence(tuple(mix.shares.tolist()), tuple(mix.errors.tolist()), rows, apart)
    diagnosis = ShiftDiagnosis(
        features=features,
        features_changed=flagged or (sure and overall >= _LEAST_OVERALL),
        overall=overall,
        source_mix=tuple(estimator.source_mix.tolist()) if has_labels else (),
        target_mix=(),
        class_mix_changed=mix.changed,
        mix_is_reliable=has_labels and mix.reliable,
        source_rows=n,
        target_rows=m,
        mix_evidence=evidence if has_labels else None,
    )
    return with_labels(diagnosis, new_labels)


def with_labels(
    diagnosis: ShiftDiagnosis, target_codes: NDArray, weights: NDArray | None = None
) -> ShiftDiagnosis:
    """Estimate a diagnosis's class mix again with the target's labels; the features stay as judged.

    ``target_codes`` has a class code for each target row, or −1. Labelled rows are counted, and
    speak for the others as far as they can be a random sample. If they were drawn with unequal
    chances, ``weights`` says for how many rows each stands.
    """
    labels = _labels(target_codes, diagnosis.target_rows, "target")
    weights = _vector(weights, len(labels), "weights")
    if diagnosis.mix_evidence is None:
        return diagnosis
    evidence = diagnosis.mix_evidence.widened(int(labels.max()) + 1)
    before = np.pad(diagnosis.source_mix, (0, len(evidence.shares) - len(diagnosis.source_mix)))
    posterior = MixPosterior(before, evidence, labels, weights)
    mix, low, high = posterior.summary()
    clear = evidence.is_clear(before) & matters(before, mix)
    changed = diagnosis.class_mix_changed and bool(clear.any())
    reliable = diagnosis.mix_is_reliable
    if labelled_rows := int(np.sum(labels >= 0)):
        changed = posterior.surely_changed(diagnosis.source_rows)
        reliable = reliable or bool(np.max(high - low) <= _WIDEST_RELIABLE)
    return replace(
        diagnosis,
        source_mix=tuple(before.tolist()),
        target_mix=tuple(mix.tolist()),
        target_mix_low=tuple(low.tolist()),
        target_mix_high=tuple(high.tolist()),
        class_mix_changed=changed,
        mix_is_reliable=reliable,
        labelled_rows=labelled_rows,
    )


def _transport_scores(source: Matrix, target: Matrix, levels: dict[int, int], seed: int) -> NDArray:
    """Return the public selector's scores on a sample, with each category's levels as numbers."""
    # Imported late, so that readers of a diagnosis do not wait for scikit-learn.
    from fewshift.methods.ranking import TransportFeatureSelector, rows_to_rank

    old, new = rows_to_rank(source, target, _MOST_RANKED_ROWS, np.random.default_rng(seed))
    pool_new_levels(old, new, source, levels)
    old, new = with_level_scores(old, new, levels)
    return TransportFeatureSelector(random_state=seed).fit(old, X_target=new).scores_


def _matrix(table: Any, side: str, columns: Sequence[Column]) -> Matrix:
    matrix = as_matrix(table, side)
    if 0 in matrix.shape:
        raise InputError(f"The {side} is empty, so there is no shift to measure.")
    if (width := matrix.shape[1]) != len(columns):
        raise InputError(f"The {side} has {width} columns for {len(columns)} feature names.")
    return matrix


def _labels(labels: NDArray | None, n_rows: int, side: str) -> NDArray[np.intp]:
    codes = np.full(n_rows, -1) if labels is None else np.asarray(labels)
    if codes.shape != (n_rows,) or codes.dtype.kind not in "iub" or codes.min() < -1:
        raise InputError(
            f"The {side} labels must be {n_rows} whole class codes, with -1 for an unlabelled row."
        )
    return codes.astype(np.intp)


def _vector(values: Any, length: int, name: str) -> NDArray[np.float64] | None:
    if values is not None and np.shape(values) != (length,):
        raise InputError(f"The {name} must be {length} numbers; their shape is {np.shape(values)}.")
    return None if values is None else np.asarray(values, float)
