"""A recipe: one choice for each of four slots, and fitting it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewshift.model.steps import Affine, Native, Step
from fewshift.recipes._classifiers import CLASSIFIERS, own_classifier
from fewshift.recipes._learners import mean_square_distance
from fewshift.recipes._repair import repaired
from fewshift.recipes._representations import learn_representation, representable
from fewshift.recipes._scaling import Scaling, compact, for_adapting
from fewshift.recipes._self_training import (
    self_trained,
    self_trained_discriminant,
    self_trained_kernel,
)
from fewshift.recipes._training import Drift, Fitted
from fewshift.recipes._view import View, selected, without_few_labels
from fewshift.recipes._words import words
from fewshift.shift import (
    CoralAdapter,
    SubspaceAdapter,
    TransferComponentAdapter,
    TransportAdapter,
    best_features,
)

BASELINE = "lightgbm"
ADAPTERS = {
    "coral": CoralAdapter,
    "sa": SubspaceAdapter,
    "tca": TransferComponentAdapter,
    "ot3": TransportAdapter,
}
ADAPTATIONS = ("none", "units", "repair", "self-training", *ADAPTERS)
# These share no work with other learners.
_ALONE = ("lightgbm", "trees", "forest")
# These read no unlabelled row, so without target labels one fit serves every way of rescaling.
_OF_LABELS_ALONE = ("trees", "forest", "additive", "linear", "logistic")
# These guess the target's labels inside their own algebra; any other learner is refitted.
SELF_TRAINERS: dict[str, Callable[[View], Fitted]] = {
    "lda": self_trained_discriminant,
    "kernel": partial(self_trained_kernel, smooth=False),
    "graph": partial(self_trained_kernel, smooth=True),
}


@dataclass(frozen=True)
class Stages:
    """A recipe in words. Every recipe has the same fields, so that runs can be compared.

    ``keep`` is the number of features that it read, once it has been fitted.
    """

    scaling: str = "none"
    selection: str = "none"
    adaptation: str = "none"
    representation: str = "none"
    classifier: str = "none"
    keep: str = "all"


@dataclass(frozen=True)
class Recipe:
    """One way to build a model. Its probabilities treat all classes as equally common.

    ``keep`` is the count or share of features that transport selects, and None selects none.
    ``classify`` names a built-in learner, or is an estimator. ``scaling`` is that of self-training
    and the adapters. ``most_rows`` bounds the rows of each table from the representation on.
    """

    name: str
    classify: Any
    keep: int | float | None = None
    adapt: str = "none"
    represent: str = "none"
    scaling: Scaling = "per-domain"
    most_rows: int = 100_000

    @property
    def stages(self) -> Stages:
        own = self.classify if isinstance(self.classify, str) else type(self.classify).__name__
        return Stages(
            self.scaling if self.learns_from_target else "source",
            "none" if self.keep is None else "transport",
            self.adapt,
            self.represent,
            own,
        )

    @property
    def learns_from_target(self) -> bool:
        """Whether it is fitted to the target's unlabelled rows, which source rows cannot judge."""
        return self.adapt == "self-training" or self.adapt in ADAPTERS

    @property
    def family(self) -> tuple:
        """What recipes have in common when they share work, and so are fitted together."""
        if self.classify == "words":
            return (self.classify,)
        unscaled = self.represent == "none" and not self.learns_from_target
        alone = self.classify if unscaled and self.classify in _ALONE else None
        adapt = "repair" if self.adapt == "units" else self.adapt
        return self.name == BASELINE, str(self.keep), adapt, self.stages.scaling, alone

    def without(self, slot: str) -> "Recipe":
        """Return the recipe with nothing in the slot ``keep``, ``adapt`` or ``represent``."""
        if slot == "adapt":
            learner = "kernel" if self.classify == "graph" else self.classify
            return replace(self, adapt="none", classify=learner)
        return replace(self, keep=None) if slot == "keep" else replace(self, represent="none")

    def features(self, drift: Drift) -> NDArray:
        """Return the features that it reads. Only the baseline reads broken ones."""
        if self.name == BASELINE or drift.broken.all():
            return np.arange(len(drift.broken))
        sound = np.flatnonzero(~drift.broken)
        if self.keep is None:
            return sound
        return sound[best_features(drift.scores[sound], self.keep) | drift.trusted[sound]]

    def representation(self, view: View) -> Step:
        """Learn the slot ``represent``."""
        prepared = self._prepared(self._heeded(view))
        return prepared.once(learn_representation, self.represent, self.most_rows)

    def fit(self, view: View, representation: Step | None = None) -> Fitted:
        """Fit every slot to a training's first view, but for a representation already learned."""
        if self.classify == "words":  # reads every row, and self-trains in its own way
            prepared = replace(self, adapt="units")._prepared(view)
            return words(prepared, self_train=self.adapt == "self-training")
        view = self._heeded(view)
        prepared = self._prepared(view)
        if self.represent != "none":
            step = representation or self.representation(view)
            prepared = representable(prepared, self.most_rows).once(View.then, step)
        if not isinstance(self.classify, str):
            learner: Callable[[View], Fitted] = partial(own_classifier, estimator=self.classify)
        elif self.adapt == "self-training" and self.classify in SELF_TRAINERS:
            return SELF_TRAINERS[self.classify](prepared)
        else:
            learner = CLASSIFIERS[self.classify]
        if self.adapt == "self-training":
            return self_trained(prepared, learner)
        if (
            prepared.scaled
            or self.classify not in _OF_LABELS_ALONE
            or (view.target.codes >= 0).any()
        ):
            return prepared.once(learner)
        plain = replace(self, adapt="none")._prepared(view)
        fitted = plain.once(learner)
        return replace(fitted, path=prepared.path + fitted.path[len(plain.path) :])

    def _heeded(self, view: View) -> View:
        """Return the view with the labels that this recipe learns from."""
        for_target = not isinstance(self.classify, str) or self.classify.startswith("target-")
        pooled = self.adapt in ("units", "repair") and not for_target
        return view.once(without_few_labels) if pooled else view

    def _prepared(self, view: View) -> View:
        drift = view.training.drift
        view = view.once(selected, tuple(self.features(drift).tolist()))
        if self.adapt == "none":
            return view
        # Under a broad shift, the scaling of the methods that follow deals with mild changes.
        extent = "gross" if self.learns_from_target and drift.broad else "all"
        view = view.once(repaired, "units" if self.adapt == "units" else extent)
        if not self.learns_from_target:
            return view
        view = view.once(for_adapting, self.scaling)
        if self.adapt in ADAPTERS:
            return view.once(compact).once(_aligned, self.adapt)
        return view.once(compact, unit_rows=self.scaling != "profile")


def _aligned(view: View, adapter: str) -> View:
    """Map both tables by an adapter, and give its columns a mean variance of 1 again."""
    source, target = view.source, view.target.values if len(view.target) > 1 else None
    fitted = ADAPTERS[adapter](random_state=view.training.seed).fit(
        source.values, source.codes, target
    )
    view = view.then(Native(fitted, "transform"), Native(fitted, "transform_source"))
    width = len(view.levels)
    gain = np.sqrt(2 * width / mean_square_distance(view.labelled.values))
    return view.then(Affine(np.zeros(width, np.float32), np.full(width, gain, np.float32)))
