"""The census of a table, and each row's chance to be in its sample."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.sampling._rows import RowFacts
from fewshift.sampling._witnesses import Witnesses

# Shares of the sample: for the classes, beyond what a plain draw gives them, and for the newest
# rows. The rest is a plain draw, on which the stages that count rows without weights can rely.
_FOR_CLASSES, FOR_NEWEST = 0.2, 0.2
_MOST_CLASSES = 100_000


@dataclass
class Census:
    """The rows of each class, with "" for the unlabelled, and the recency of the newest rows."""

    most_newest: int
    counts: Counter[str] = field(default_factory=Counter)
    witnesses: Witnesses = field(default_factory=Witnesses)
    newest: NDArray = field(default_factory=lambda: np.zeros(0))

    @property
    def rows(self) -> int:
        return self.counts.total()

    def add(self, facts: RowFacts) -> None:
        counts = np.bincount(facts.codes, minlength=len(facts.classes)).tolist()
        for key, count in zip(facts.classes, counts, strict=True):
            self.counts[key] += count
        self._note(facts.recency)

    def update(self, other: "Census") -> None:
        self.counts.update(other.counts)
        self.witnesses.update(other.witnesses)
        self._note(other.newest)

    def _note(self, recency: NDArray) -> None:
        if len(self.counts) > _MOST_CLASSES:
            raise InputError(
                f"The label has over {_MOST_CLASSES:,} different values. That looks like a "
                "measurement or an id; choose a column of classes."
            )
        both = np.concatenate([self.newest, recency])
        # One more than may be kept, so that the least of them is a bound that ties do not pass.
        spare = len(both) - self.most_newest - 1
        self.newest = np.partition(both, spare)[spare:] if spare > 0 else both


@dataclass(frozen=True)
class Design:
    """A row is kept if it is newer than ``after`` or a witness, and else with its class's chance."""

    chances: Mapping[str, float]
    after: float
    witnesses: NDArray

    @classmethod
    def of(cls, census: Census, size: int) -> Self:
        """Plan a sample of at most about ``size`` rows."""
        counts, witnesses = +census.counts, census.witnesses.draws
        if census.rows <= size:
            return cls({}, -np.inf, witnesses)
        classes = {key: count for key, count in counts.items() if key}
        each = max(1.0, _FOR_CLASSES * size / max(len(classes), 1))
        plain = room = max(size - census.most_newest - len(witnesses), size / 2) / census.rows
        for _ in range(20):  # what the rare classes take, the plain draw gives up
            extra = sum(max(min(count, each) - plain * count, 0) for count in classes.values())
            plain = max(room - extra / census.rows, room / 2)
        chances = {key: min(1, max(plain, each / count)) for key, count in classes.items()}
        return cls({"": plain, **chances}, float(census.newest.min()), witnesses)

    def weights(self, facts: RowFacts) -> NDArray:
        """Return for how many rows each one stands, or 0 if it is left out."""
        chances = np.array([self.chances.get(key, 1.0) for key in facts.classes])[facts.codes]
        chances[(facts.recency > self.after) | np.isin(facts.draws, self.witnesses)] = 1
        return np.where(facts.draws / 2.0**64 <= chances, 1 / chances, 0)
