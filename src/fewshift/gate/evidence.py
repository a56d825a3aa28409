"""Which rows are evidence about a version, and what it says of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.evaluation.metrics import Predictions
from fewshift.gate.lopsided import DAY, Lopsided, find_lopsided
from fewshift.gate.memory import Contender, Fingerprints, Memory
from fewshift.gate.paired import Evidence, brier_losses, class_rates, mean_of
from fewshift.gate.policy import FEWEST_ROWS
from fewshift.model.model import Model
from fewshift.pyfunc import far_features
from fewshift.tables.dates import parse_times
from fewshift.tables.labels import match_labels
from fewshift.tables.names import Roles, find_column, match_column, name_key
from fewshift.tables.weights import representative, sampling_weights
from fewshift.training.dataset import Dataset
from fewshift.training.folds import linked

# --- A model's answers and costs in the codes of other classes, with one more for any that those lack.


def codes_among(own: Sequence[Any], classes: Sequence[Any]) -> NDArray:
    codes = match_labels(own, classes)
    return np.where(codes < 0, len(classes), codes)


def in_codes(answers: Predictions, own: Sequence[Any], classes: Sequence[Any]) -> Predictions:
    """Recode the answers of a model whose classes are ``own``."""
    codes = codes_among(own, classes)
    return Predictions(
        codes[answers.codes], answers.probabilities @ np.eye(len(classes) + 1)[codes]
    )


def costs_by_code(model: Model, classes: Sequence[Any]) -> NDArray | None:
    """Recode a model's costs. A mistake on a class that it does not know costs the most."""
    if (costs := model.costs) is None:
        return None
    codes, laid_out = (
        codes_among(model.classes, classes),
        costs.max() * (1 - np.eye(len(classes) + 1)),
    )
    laid_out[np.ix_(codes, codes)] = costs
    return laid_out


# --- Which rows are evidence about a version, and what it says of them.


# Enough rows to describe a table, and enough that a score hardly changes with more.
_SAMPLE_ROWS, MOST_SCORED_ROWS = 2000, 20_000
# Rows from before the window whose arrival is remembered, in case their labels still come.
_MOST_AWAITED_ROWS = 1_000_000


@dataclass(frozen=True)
class Side:
    """The source or the target: raw rows, class codes, when each arrived, and which are recent."""

    frame: pd.DataFrame
    codes: NDArray
    weights: NDArray
    arrived: NDArray
    recent: NDArray


@dataclass(frozen=True)
class Survey:
    """A run's tables as the gate sees them, the source first. `survey` makes one.

    ``streamed`` is true of a watched folder or table. ``capacity`` is how many labels the window
    holds at the pace at which they have come so far. The labels of ``lopsided`` rows weigh nothing.
    Models answer as if the ``hidden`` columns were empty.
    """

    sides: tuple[Side, ...]
    roles: Roles
    classes: tuple[Any, ...]
    streamed: bool
    window_start: float
    capacity: float = math.inf
    lopsided: Lopsided | None = None
    segments: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()

    @property
    def has_target(self) -> bool:
        return len(self.sides) > 1

    def unused(self, version: Contender) -> list[NDArray]:
        """Return for each table a mask of the labelled rows that a version has not learned from.

        Raises InputError if it cannot read the newest table. An older one gives no rows then.
        """
        masks = []
        for side in self.sides:
            mask = side.codes >= 0
            try:
                rows = Fingerprints.of(side.frame, self.roles, version.model)
                masks.append(mask & ~version.memory.used(rows))
            except InputError:
                if side is self.sides[-1]:
                    raise
                masks.append(np.zeros_like(mask))
        return masks

    def ignored(self, version: Contender) -> tuple[str, ...]:
        """Name the columns that a version reads, though the job now ignores them."""
        ignored = {name_key(name) for name in self.roles.ignore}
        return tuple(sorted(name for name in version.model.needed if name_key(name) in ignored))

    def unlabelled_again(self, version: Contender) -> int:
        """Count the target rows that a version learned from, though no copy has a label now."""
        if not self.has_target:
            return 0
        source, target = self.sides
        learned = version.memory.values if self.roles.id is None else version.memory.ids
        try:
            keys = Fingerprints.of(target.frame, self.roles, version.model).keys
            lost = np.setdiff1d(np.intersect1d(keys, learned), keys[target.codes >= 0])
            if len(lost):
                keys = Fingerprints.of(source.frame, self.roles, version.model).keys
                lost = np.setdiff1d(lost, keys[source.codes >= 0])
        except InputError:  # its columns have changed
            return 0
        return len(lost)

    def evidence_rows(self, champion: Contender) -> list[NDArray]:
        """Return for each table a mask of the rows that are labelled, recent and new to it."""
        pairs = zip(self.unused(champion), self.sides, strict=True)
        return [mask & side.recent & (side.weights > 0) for mask, side in pairs]

    def rows_to_cross_fit(self, champion: Contender | None) -> NDArray | None:
        """Return a mask of the source rows that the gate may ask the challenger about.

        With a target it does not depend on the champion, so a rollback calls for no other fit.
        """
        source = self.sides[0]
        if self.has_target:
            return source.recent & (source.codes >= 0)
        try:
            return None if champion is None else self.evidence_rows(champion)[0]
        except InputError:  # the champion cannot read these rows, as its health check will say
            return None

    def sample(self, side: int = -1, rows: NDArray | None = None) -> pd.DataFrame:
        """Return enough rows of a table, or of some positions in it, to describe them."""
        frame = self.sides[side].frame
        rows = representative(sampling_weights(frame), len(frame)) if rows is None else rows
        return frame.iloc[sampled(rows)]

    def in_time_order(self, side: int) -> pd.DataFrame:
        """Return enough of a table's last rows to describe them, oldest first."""
        frame = self.sides[side].frame
        name = match_column(frame, self.roles.time)
        times = np.arange(len(frame)) if name is None else parse_times(frame[name])
        return frame.iloc[np.argsort(times, kind="stable")[-MOST_SCORED_ROWS:]]

    def far(self, model: Model, side: int = -1, rows: NDArray | None = None) -> tuple[str, ...]:
        """Name the features in which rows are far from those that a model was adapted to."""
        encoded = model.schema.encode(self.sample(side, rows), model.needed)
        return far_features(model, encoded.values)

    def speak_for_production(self, version: Contender, source_rows: NDArray) -> bool:
        """Say whether a version's answers for some source rows tell how it does on the target.

        They do not if it suits the target and misreads them, as it does rows in old units. Drift
        alone is no misreading: that shows even on the source rows that it learned from.
        """
        model = version.model
        if not self.has_target or not self.far(model, 0, source_rows) or self.far(model):
            return True
        source = self.sides[0]
        learned = (source.codes >= 0) & (source.weights > 0) & ~self.unused(version)[0]
        if not learned.any():
            return False
        known = self.examine(version, {0: sampled(np.flatnonzero(learned))})
        rates = class_rates(known)
        loss = mean_of(brier_losses(known.truth, known.champion), known).value
        return bool(loss < (1 - rates @ rates) / 2)  # a constant's loss

    def answers(self, model: Model, frames: Sequence[pd.DataFrame]) -> Predictions:
        """Predict raw rows, in this run's class codes."""
        empty = ({match_column(f, name) or name: np.nan for name in self.hidden} for f in frames)
        shown = (frame.assign(**cells) for frame, cells in zip(frames, empty, strict=True))
        own = Predictions.joined([model.predict(frame)[0] for frame in shown])
        return in_codes(own, model.classes, self.classes)

    def examine(self, champion: Contender, rows: Mapping[int, NDArray]) -> Evidence:
        """Return the evidence in some rows, with the champion's answers on both sides.

        ``rows`` are positions by the table's number: 0 for the source and 1 for the target.
        """
        frames = [self.sides[side].frame.iloc[positions] for side, positions in rows.items()]
        answers = self.answers(champion.model, frames)
        prints = Fingerprints.joined(
            [Fingerprints.of(frame, self.roles, champion.model) for frame in frames]
        )
        copies = prints.values * (champion.memory.values_identify | (prints.ids == 0))
        cells = {
            name: np.concatenate(
                [f[find_column(f, name, "the rows")].astype(object) for f in frames]
            )
            for name in self.segments
        }
        return Evidence(
            np.concatenate([self.sides[side].codes[at] for side, at in rows.items()]),
            answers,
            answers,
            np.concatenate([self.sides[side].weights[at] for side, at in rows.items()]),
            linked(copies, prints.groups, prints.ids),
            np.concatenate([np.full(len(at), side == 1) for side, at in rows.items()]),
            pd.DataFrame(cells).infer_objects(),
        )

    def remember(self, model: Model, previous: Contender | None) -> Memory:
        """Return what a model that learned from all these labels must keep for later gates."""
        used, keys, arrived = [], [], []
        for side in reversed(self.sides):
            rows = Fingerprints.of(side.frame, self.roles, model)
            used.append(rows.take(side.codes >= 0))
            # A stream must remember its old rows too, since there an unknown row counts as new.
            kept = (side.arrived >= self.window_start) | self.streamed
            keys.append(rows.keys[kept])
            arrived.append(side.arrived[kept])
        if previous is not None:
            memory = previous.memory
            kept = memory.arrived >= self.window_start
            # The keys are sorted hashes, so the first of them are a fair sample.
            kept[np.flatnonzero(np.isfinite(memory.arrived) & ~kept)[:_MOST_AWAITED_ROWS]] = True
            keys.append(memory.keys[kept])
            arrived.append(memory.arrived[kept])
        return Memory.of(Fingerprints.joined(used), np.concatenate(keys), np.concatenate(arrived))


def survey(
    frames: list[pd.DataFrame],
    dataset: Dataset,
    roles: Roles,
    previous: Contender | None,
    *,
    streamed: bool,
    window_days: float,
    now: float,
    labels_are_fair: bool = False,
    segments: Sequence[str] = (),
) -> Survey:
    """Find the recent rows. ``previous`` is the newest version, which remembers earlier targets.

    A row's age is its date. Without dates it is when the row arrived as production data, in a
    target or a watched stream; a source row that never did is old, unless there is no target.
    The window counts back from the newest labels, however long these took to come.
    """
    window = window_days * DAY
    tables = list(zip(frames, dataset.tables, strict=False))
    arrivals = [
        _arrivals(frame, roles, previous, now, now - window, is_target=side > 0, streamed=streamed)
        for side, frame in enumerate(frames)
    ]
    dated = all(table.times is not None and has_dates(frame, roles.time) for frame, table in tables)
    moments = [np.asarray(table.times) for _, table in tables] if dated else arrivals
    chosen = [_selection_weights(frame) for frame, _ in tables]
    lopsided = None
    if dated and not labels_are_fair:
        lopsided = find_lopsided(dataset, now, ~np.isnan(np.concatenate(chosen)))
    until = lopsided.until if lopsided else math.inf
    labelled = np.concatenate(moments)[np.concatenate([table.codes >= 0 for _, table in tables])]
    # A date in the future is a slip or a placeholder, and must not make every other row old.
    labelled = np.sort(labelled[np.isfinite(labelled) & (labelled <= min(now + DAY, until))])
    # Nor must a stray label or two, while the others take months.
    newest = labelled[-FEWEST_ROWS:][0] if len(labelled) else now
    sides = []
    for (frame, table), arrived, moment, drawn in zip(
        tables, arrivals, moments, chosen, strict=True
    ):
        undated = (arrived >= now - window) | (dataset.target is None)
        recent = np.where(np.isnan(moment), undated, moment >= newest - window)
        if not dated:
            recent |= dataset.target is None
        weights = np.nan_to_num(drawn, nan=1.0) * table.row_weights * ~(moment > until)
        sides.append(Side(frame, table.codes, weights, arrived, recent))
    capacity = _capacity(labelled, newest, window)
    return Survey(
        tuple(sides),
        roles,
        dataset.classes,
        streamed,
        now - window,
        capacity,
        lopsided,
        tuple(segments),
    )


def sampled(rows: NDArray, most: int = _SAMPLE_ROWS) -> NDArray:
    """Draw at most so many of some positions, always the same ones, and keep their order."""
    return np.sort(np.random.default_rng(0).permutation(rows)[:most])


def _arrivals(
    frame: pd.DataFrame,
    roles: Roles,
    previous: Contender | None,
    now: float,
    window_start: float,
    *,
    is_target: bool,
    streamed: bool,
) -> NDArray:
    """Return when each row arrived as production data; −inf for one that never did."""
    first_met = np.full(len(frame), now if is_target else -np.inf)
    if previous is None:
        return first_met
    try:
        remembered = previous.memory.arrival(Fingerprints.of(frame, roles, previous.model))
    except InputError:  # a column has been retired since
        return first_met
    if is_target:
        return np.where(remembered >= window_start, remembered, now)
    return np.where(np.isnan(remembered), now if streamed else -np.inf, remembered)


def _capacity(moments: NDArray, newest: float, window: float) -> float:
    """Estimate how many labels a window holds, from the sorted moments of the labelled rows."""
    if len(moments) == 0 or moments[-1] - moments[0] < min(DAY, window):
        return math.inf  # one batch shows no pace
    if moments[0] < newest - window:
        return float(np.sum(moments >= newest - window))
    pace = np.sum(moments > moments[0]) / (moments[-1] - moments[0])
    return max(float(pace * window), len(moments))


def _selection_weights(frame: pd.DataFrame) -> NDArray:
    """Read the weights that follow a suggested row into the source. Other rows have NaN."""
    if (name := match_column(frame, "selection_weight")) is None:
        return np.full(len(frame), np.nan)
    weights = pd.to_numeric(frame[name], errors="coerce").to_numpy(float, na_value=np.nan)
    known = np.isfinite(weights) & (weights > 0)
    return np.where(known, weights / (weights[known].mean() if known.any() else 1), np.nan)


def has_dates(frame: pd.DataFrame, time: str | None) -> bool:
    """Say whether the time column has days to count; plain numbers give only an order."""
    name = match_column(frame, time)
    if name is None:
        return False
    cells = frame[name].dropna().head(100)
    return cells.dtype.kind == "M" or bool(pd.to_numeric(cells, errors="coerce").isna().any())
