"""The fitted model: the whole path from a raw row to a label."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fewshift.drift.monitor import Monitor, cell_findings
from fewshift.drift.profile import AnswerProfile, Profile
from fewshift.errors import InputError
from fewshift.evaluation.answers import Predictions
from fewshift.events.feed import Feed
from fewshift.events.schema import HistorySchema
from fewshift.findings import Finding, listed
from fewshift.model.blend import Blend
from fewshift.model.explainer import Explainer
from fewshift.model.sentences import ENCODER_PACKAGES
from fewshift.model.steps import Matrix, StepPath, follow_all
from fewshift.model.words import Sentences, Vocabulary, WordUse, word_paths
from fewshift.tables.cells import Locate
from fewshift.tables.schema import Schema
from fewshift.threads import one_blas_thread


@dataclass(frozen=True, eq=False)
class Member:
    """A fitted recipe in the blend."""

    recipe: str
    path: StepPath


@dataclass(frozen=True)
class Explanation:
    """Each row's ``effects``, one for each of the schema's columns, and its ``base``.

    They add up to the log-odds of the row's class in ``codes``.
    """

    effects: NDArray
    base: NDArray
    codes: NDArray


@dataclass(frozen=True, eq=False)
class Model:
    """Plain data that answers each row by itself.

    ``relies_on`` masks the schema's features that some member reads. ``profile`` describes the
    encoded rows that the model was adapted to, which are the target's or else the source's, and its
    answers to them. ``positive`` is the code of the class that matters; of two classes one always
    does. ``word_uses`` has one for each text column whose words it reads.
    """

    schema: Schema
    classes: tuple[Any, ...]
    members: tuple[Member, ...]
    blend: Blend
    relies_on: NDArray
    profile: Profile
    positive: int | None = None
    word_uses: tuple[WordUse, ...] = ()

    def adapted_to(self, values: Matrix, probabilities: NDArray) -> Self:
        """Return the model with a summary of its answers to encoded rows and of their words.

        Rows that it learned from get surer answers than new ones will, so give ``probabilities``
        that are out of fold.
        """
        uses = (
            WordUse.of(feature, vocabulary, values, self._log_odds)
            for feature, vocabulary in self.vocabularies.items()
            if self.schema.feature_columns[feature].kind == "text"
        )
        return replace(self.expecting(probabilities), word_uses=tuple(uses))

    def expecting(self, probabilities: NDArray) -> Self:
        """Return the model whose profile has its decisions on rows of these probabilities."""
        answers = AnswerProfile.of(self.blend.decide(probabilities), self.classes, self.positive)
        return replace(self, profile=replace(self.profile, answers=answers))

    def with_events(self, places: Mapping[str, Any]) -> Self:
        """Return the model that reads some of its events from other feeds or locations, by name."""
        if not (places and isinstance(self.schema, HistorySchema)):
            return self
        return replace(self, schema=self.schema.with_events(places))

    def events_in(self, workspace: Path, places: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return where its events are for a command in a workspace, given any ``places`` by name."""
        if unknown := [name for name in places if name not in self.feeds]:
            known = f"Its events are {listed(self.feeds)}." if self.feeds else "It has none."
            raise InputError(f"The model has no events named {listed(unknown)}. {known}")
        return {name: feed.within(workspace) for name, feed in self.feeds.items()} | dict(places)

    @property
    def feeds(self) -> Mapping[str, Feed]:
        """Its tables of events, by name."""
        return self.schema.feeds if isinstance(self.schema, HistorySchema) else {}

    def refresh_events(self) -> None:
        """Follow those of its tables of events that have changed since they were read."""
        if isinstance(self.schema, HistorySchema):
            self.schema.refresh()

    def described(self, name: str) -> str:
        """Say a history feature as a person would. Any other column is its name."""
        schema = self.schema
        return schema.descriptions.get(name, name) if isinstance(schema, HistorySchema) else name

    @cached_property
    def monitor(self) -> Monitor:
        """The checks of new rows against its profile."""
        words = {u.feature: (self.vocabularies[u.feature].unread, u.unread) for u in self.word_uses}
        # Importances are slow to compute, so they are passed as a call, and one that pickles.
        importances = partial(getattr, self, "importances")
        return Monitor(self.schema, self.profile, self.relies_on, importances, words)

    @cached_property
    def vocabularies(self) -> dict[int, Vocabulary]:
        """The terms that the members read, by the number of their feature."""
        return Vocabulary.by_feature((member.path for member in self.members), self.blend.weights)

    @property
    def extra_packages(self) -> tuple[str, ...]:
        """What it needs to predict beyond fewshift's own dependencies."""
        parts = (part for member in self.members for part in word_paths(member.path))
        return ENCODER_PACKAGES if any(isinstance(p[0], Sentences) for p in parts) else ()

    @cached_property
    def features(self) -> tuple[str, ...]:
        """The names of the encoded features that the model relies on."""
        return tuple(self.schema.feature_names[i] for i in np.flatnonzero(self.relies_on))

    @cached_property
    def needed(self) -> frozenset[str]:
        """The columns that it reads. A table must have them, but for the schema's ``derived``."""
        columns = self.schema.feature_columns
        return frozenset(columns[i].name for i in np.flatnonzero(self.relies_on))

    def predict(self, rows: Any, locate: Locate | None = None) -> tuple[Predictions, list[Finding]]:
        """Answer a frame, array or sparse matrix, with notes on what was unusual in it."""
        encoded = self.schema.encode(rows, self.needed, locate)
        return self.predict_encoded(encoded.values), cell_findings(encoded.counts)

    def predict_encoded(self, values: Matrix) -> Predictions:
        """Answer rows that its schema has encoded."""
        return self.blend.predict(self.member_answers(values))

    def member_answers(self, values: Matrix) -> NDArray:
        """Return the members' probabilities for encoded rows, as (n_members, n_rows, n_classes)."""
        values = sparse.csr_matrix(values) if sparse.issparse(values) else values
        paths = [member.path for member in self.members]
        with one_blas_thread():  # a second one would only spin between the small products
            return follow_all(paths, values, len(self.classes), np.float64)

    def explain_encoded(self, values: Matrix) -> Explanation:
        """Explain the positive one of two classes, and the predicted one of more."""
        values = sparse.csr_matrix(values) if sparse.issparse(values) else values
        codes, outputs = np.full(values.shape[0], self._explained), np.zeros(values.shape[0], int)
        if len(self.classes) > 2:
            codes = outputs = self.predict_encoded(values).codes
        effects = np.zeros((values.shape[0], len(self.schema.parts[0])))
        effects[:, self._needed_columns], base = self._explainer.explain(values, outputs)
        return Explanation(self.schema.by_column(effects), base, codes)

    @cached_property
    def importances(self) -> NDArray:
        """Each of the schema's columns' share of the mean effect on typical rows."""
        sizes = np.zeros(len(self.schema.parts[0]))
        sizes[self._needed_columns] = self._explainer.importances.round(12)
        for use in self.word_uses:  # typical rows have no words
            sizes[self.schema.parts[1] == use.feature] += use.effect
        return self.schema.by_column(sizes / sizes.sum() if sizes.any() else sizes)

    @cached_property
    def _needed_columns(self) -> NDArray:
        names = self.schema.names
        return np.flatnonzero([names[column] in self.needed for column in self.schema.parts[0]])

    @cached_property
    def _explained(self) -> int:
        return 1 if self.positive is None else self.positive

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self.schema, self._needed_columns, self.profile, self._log_odds)

    def _log_odds(self, values: Matrix) -> NDArray:
        """Return the log-odds of the positive one of two classes, or else of each class."""
        scores = self.blend.scores(self.member_answers(values))
        if len(self.classes) == 2:
            return scores[:, [self._explained]] - scores[:, [1 - self._explained]]
        scores -= scores.max(axis=1, keepdims=True)
        odds, likeliest = np.exp(scores), (np.arange(len(scores)), scores.argmax(axis=1))
        # Summed without the likeliest class, whose 1 would swallow the others' small odds.
        odds[likeliest] = 0
        others = odds.sum(axis=1, keepdims=True) - odds + 1
        others[likeliest] = odds.sum(axis=1)
        return scores - np.log(others)

    @property
    def decision(self) -> dict[str, Any] | None:
        """What the user asked of the decisions, as a mapping that compares with ==."""
        return None if self.blend.decision is None else self.blend.decision.asked

    @property
    def costs(self) -> NDArray | None:
        """The cost of each answer (across) for each true class (down), if the user gave costs."""
        return None if self.blend.decision is None else self.blend.decision.costs

    def labels(self, predictions: Predictions) -> NDArray:
        """Return the predicted classes, spelled as they were in training."""
        return self.class_array[predictions.codes]

    @cached_property
    def class_array(self) -> NDArray:
        """The classes, as objects unless they are all numbers or booleans of one type."""
        uniform = len({type(label) for label in self.classes}) == 1
        plain = uniform and not isinstance(self.classes[0], str)
        return np.array(self.classes, dtype=None if plain else object)
