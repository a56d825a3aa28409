"""What the recipes take from a shift diagnosis."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fewshift.selection._dataset import Dataset
from fewshift.shift import ShiftDiagnosis

# Beyond this distance a typical feature's classes no longer overlap their old selves, so the
# diagnosis has nothing to estimate the class mix from.
_TOO_FAR = 0.5


@dataclass(frozen=True)
class Drift:
    """``sound`` lists the features that are not broken; ``moved`` and ``scores`` run over those.

    ``mix`` is the best guess at the target's class shares. A ``broad`` shift is one that a list
    of damaged features does not explain.
    """

    sound: NDArray
    moved: NDArray
    scores: NDArray
    source_mix: NDArray
    mix: NDArray
    features_changed: bool = False
    broad: bool = False
    dropped: int = 0


def read_drift(dataset: Dataset, diagnosis: ShiftDiagnosis | None) -> Drift:
    width, n_classes = dataset.source.values.shape[1], len(dataset.classes)
    if diagnosis is None:
        unknown = np.full(n_classes, 1 / n_classes)
        return Drift(np.arange(width), np.zeros(width, bool), np.ones(width), unknown, unknown)
    broken = diagnosis.mask("broken")
    sound = np.arange(width) if broken.all() else np.flatnonzero(~broken)
    before, after = (
        np.pad(np.clip(mix, 0, 1), (0, n_classes - len(mix)))
        for mix in (diagnosis.source_mix, diagnosis.target_mix)
    )
    if diagnosis.mix_is_reliable:
        trust = float(diagnosis.class_mix_changed)
    else:
        distance = np.median([feature.distance for feature in diagnosis.features])
        trust = 0.8 * float(np.clip(2 - 2 * distance / _TOO_FAR, 0, 1))
    return Drift(
        sound=sound,
        moved=diagnosis.mask("moved")[sound],
        scores=diagnosis.scores[sound],
        source_mix=before,
        mix=trust * after + (1 - trust) * before,
        features_changed=diagnosis.features_changed,
        broad=diagnosis.features_changed and not diagnosis.mix_is_reliable,
        dropped=width - len(sound),
    )
