"""A run's tables as the gate reads them: which rows are evidence, and what each model says of them.

A model encodes and fingerprints a table once, and predicts a row when it is first asked about it.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewshift.errors import InputError
from fewshift.evaluation.answers import Answers, Predictions, codes_among, recoded_costs
from fewshift.evaluation.metrics import Metric
from fewshift.findings import Finding
from fewshift.gate.policy import FEWEST_ROWS
from fewshift.gate.version import Fingerprints, Memory, Version
from fewshift.model.model import Model
from fewshift.model.steps import Matrix
from fewshift.tables.dates import DAY, has_dates
from fewshift.tables.labels import match_labels
from fewshift.tables.names import Roles, find_column, match_column, name_key
from fewshift.tables.schema import Schema
from fewshift.tables.table import Table
from fewshift.training.dataset import Dataset, EncodedTable
from fewshift.training.folds import linked

# Enough rows to describe a table, and enough that a score hardly changes with more.
_SAMPLE_ROWS, _MOST_SCORED_ROWS = 2000, 20_000
# That is 40 MB. Of a larger table so few rows are asked about that a second copy would be a waste.
_MOST_KEPT_CELLS = 10_000_000
# Rows from before the window whose arrival is remembered, in case their labels still come.
_MOST_AWAITED_ROWS = 1_000_000
# Fewer rows of other classes than this may all get one answer from a sound model.
_FEWEST_TO_FLAG = 5


@dataclass(frozen=True)
class LabelBias:
    """The labels of rows dated after ``until`` are no fair sample yet.

    ``delay`` is the `label_delay`, in days, that would leave them out.
    """

    finding: Finding
    delay: int
    until: float


class ModelRows:
    """One model's fingerprints, features and predictions for one table, each worked out once.

    Each raises InputError if the model cannot read the rows in question.
    """

    def __init__(self, table: "GateTable", model: Model) -> None:
        self._frame, self._roles, self._model = table.frame, table.roles, model
        self._cells = table.encoded.values.size
        # A model with the run's own schema, as the challenger is, finds the work done.
        is_own = model.schema == table.schema
        reads_all = is_own and len(model.needed) == len(table.schema.names)
        self._given_values = table.encoded.values if is_own else None
        self._given_fingerprints = table.value_fingerprints if reads_all else None
        self._is_predicted = np.zeros(len(table.frame), bool)
        self._predictions = Predictions(
            np.empty(len(table.frame), np.intp), np.empty((len(table.frame), len(model.classes)))
        )

    @cached_property
    def fingerprints(self) -> Fingerprints:
        return Fingerprints.of(self._frame, self._roles, self._model, self._given_fingerprints)

    def encoded(self, rows: NDArray) -> Matrix:
        """Return the features of the rows at some positions."""
        return self._encode(self._frame.iloc[rows]) if self._values is None else self._values[rows]

    def predict(self, rows: NDArray) -> Predictions:
        """Return the predictions for the rows at some positions, in the model's own class codes."""
        if len(new := rows[~self._is_predicted[rows]]):
            found = self._model.predict_encoded(self.encoded(new))
            self._predictions.codes[new] = found.codes
            self._predictions.probabilities[new] = found.probabilities
            self._is_predicted[new] = True
        return self._predictions.take(rows)

    @cached_property
    def _values(self) -> Matrix | None:
        """The whole table's features, or None if rows are to be encoded as they are asked for."""
        if self._given_values is None and self._cells <= _MOST_KEPT_CELLS:
            with suppress(InputError):  # the faulty cell may be in a row that nobody asks about
                return self._encode(self._frame)
        return self._given_values

    def _encode(self, frame: pd.DataFrame) -> Matrix:
        return self._model.schema.encode(frame, self._model.needed).values


@dataclass(frozen=True, eq=False)
class GateTable:
    """The source or the target, raw and as the run's ``schema`` has encoded and fingerprinted it.

    ``weights`` say how much each label counts as evidence.
    """

    frame: pd.DataFrame
    origin: str
    roles: Roles
    schema: Schema
    encoded: EncodedTable
    value_fingerprints: NDArray
    weights: NDArray
    _by_model: dict[Model, ModelRows] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, raw: Table, encoded: EncodedTable, schema: Schema, roles: Roles) -> "GateTable":
        prints = schema.fingerprints(raw.frame)
        return cls(raw.frame, raw.origin, roles, schema, encoded, prints, encoded.row_weights)

    @property
    def codes(self) -> NDArray:
        return self.encoded.codes

    @property
    def labelled(self) -> NDArray:
        return self.codes >= 0

    @cached_property
    def sample(self) -> NDArray:
        """The positions of enough rows to describe the table."""
        return subsample(self.encoded.representative)

    @property
    def is_dated(self) -> bool:
        """Whether its rows' times are dates. Plain numbers give only an order."""
        name = match_column(self.frame, self.roles.time)
        return name is not None and has_dates(self.frame[name])

    @property
    def latest(self) -> NDArray:
        """The positions of enough of the last rows to describe them, oldest first."""
        times = np.arange(len(self.frame)) if self.encoded.times is None else self.encoded.times
        return np.argsort(times, kind="stable")[-_MOST_SCORED_ROWS:]

    def read_by(self, model: Model) -> ModelRows:
        """Return what a model makes of the table. All who ask share the work."""
        if model not in self._by_model:
            self._by_model[model] = ModelRows(self, model)
        return self._by_model[model]

    def far_features(self, model: Model, rows: NDArray | None = None) -> tuple[str, ...]:
        """Name the features in which the table, or some rows, are far from a model's own rows."""
        rows = self.sample if rows is None else subsample(rows)
        return model.monitor.far_features(self.read_by(model).encoded(rows))


@dataclass(frozen=True)
class GateData:
    """A run's source and target as one sequence of rows, the source's first.

    Arrays and masks span both tables, and ``rows`` are positions in them. ``arrived`` is when a row
    first stood in production data, or −inf if it never did. ``recent`` masks the evidence window,
    and ``capacity`` is how many labels that holds at their pace so far.

    Answers come in the codes of ``classes``, with one more for any class that only a model has.
    ``streamed`` is true of a watched folder or table. Models answer as if the ``hidden`` columns
    were empty. ``leak`` tells of columns that hold what came after the answer, and so flatter any
    model that reads them.
    """

    tables: tuple[GateTable, ...]
    roles: Roles
    classes: tuple[object, ...]
    codes: NDArray
    in_target: NDArray
    arrived: NDArray
    recent: NDArray
    streamed: bool
    window_start: float
    capacity: float
    bias: LabelBias | None
    segments: tuple[str, ...]
    hidden: tuple[str, ...] = ()
    leak: Finding | None = None

    @property
    def source(self) -> GateTable:
        return self.tables[0]

    @property
    def newest(self) -> GateTable:
        """The target, or else the source."""
        return self.tables[-1]

    @property
    def has_target(self) -> bool:
        return len(self.tables) > 1

    @cached_property
    def scorable(self) -> NDArray:
        """A mask of the rows whose label counts as evidence."""
        return np.concatenate([table.labelled & (table.weights > 0) for table in self.tables])

    def unused(self, version: Version) -> NDArray:
        """Mask the labelled rows that a version has not learned from.

        Raises InputError if it cannot read the newest table. An older one gives no rows then.
        """
        masks = []
        for table in self.tables:
            try:
                used = version.memory.used(table.read_by(version.model).fingerprints)
            except InputError:
                if table is self.newest:
                    raise
                used = table.labelled
            masks.append(table.labelled & ~used)
        return np.concatenate(masks)

    def evidence_rows(self, champion: Version) -> NDArray:
        """Mask the rows that are labelled, recent and new to the champion."""
        return self.unused(champion) & self.recent & self.scorable

    def rows_to_cross_fit(self, champion: Version | None) -> NDArray | None:
        """Return a mask of the source rows that the gate may ask the challenger about.

        With a target it does not depend on the champion, so a rollback calls for no other fit.
        """
        if self.has_target:
            return self.recent[~self.in_target] & self.source.labelled
        try:
            return None if champion is None else self.evidence_rows(champion)
        except InputError:  # the champion cannot read these rows, as its health check will say
            return None

    def to_score(self, mask: NDArray) -> NDArray:
        """Return the rows in a mask, though of each table no more than a score needs."""
        sides = mask & ~self.in_target, mask & self.in_target
        return np.concatenate([subsample(np.flatnonzero(s), _MOST_SCORED_ROWS) for s in sides])

    def applicable(self, version: Version, rows: NDArray) -> NDArray:
        """Leave the source's rows out, unless a version's answers to them tell of the target.

        They do not if it suits the target and misreads them, as it does rows in old units. Drift
        alone is no misreading: that shows even on the source rows that it learned from.
        """
        old, new = rows[~self.in_target[rows]], rows[self.in_target[rows]]
        if not (self.has_target and len(old) and self.source.far_features(version.model, old)):
            return rows
        if self.newest.far_features(version.model):
            return rows
        learned = np.flatnonzero(self.scorable & ~self.in_target & ~self.unused(version))
        answers, brier = self.answers(version, subsample(learned)), Metric("brier")
        return rows if len(answers) and brier(answers) < brier.chance(answers) else new

    def ignored(self, version: Version) -> tuple[str, ...]:
        """Name the columns that a version reads, though the job now ignores them."""
        ignored = {name_key(name) for name in self.roles.ignore}
        return tuple(sorted(name for name in version.model.needed if name_key(name) in ignored))

    def lost_labels(self, version: Version) -> int:
        """Count the target rows that a version learned from, though no copy has a label now."""
        if not self.has_target:
            return 0
        learned = version.memory.values if self.roles.id is None else version.memory.ids
        try:
            keys = self._fingerprints(version.model, np.arange(len(self.codes))).keys
        except InputError:  # its columns have changed
            return 0
        found = np.intersect1d(keys[self.in_target], learned)
        return int(np.sum(~np.isin(found, keys[self.codes >= 0])))

    def predict(self, model: Model, rows: NDArray) -> Predictions:
        """Return a model's predictions for some rows."""
        parts = [self._predict(model, table, at) for table, at in self._by_table(rows)]
        return self.recoded(Predictions.joined(parts), model)

    def predict_newest(self, model: Model) -> Predictions:
        """Return a model's predictions for a sample of the newest table."""
        return self.recoded(self._predict(model, self.newest, self.newest.sample), model)

    def recoded(self, predictions: Predictions, model: Model) -> Predictions:
        """Put predictions that are in a model's own class codes into this run's."""
        return predictions.recoded(codes_among(model.classes, self.classes), len(self.classes) + 1)

    def answers(self, version: Version, rows: NDArray) -> Answers:
        """Return a version's predictions for some labelled rows, beside their labels."""
        return self.with_labels(rows, self.predict(version.model, rows), version)

    def with_labels(
        self, rows: NDArray, predictions: Predictions, version: Version | None = None
    ) -> Answers:
        """Set predictions beside their rows' labels and weights.

        A group is one observation, and so are rows that ``version`` would take for copies.
        """
        weights = np.concatenate([table.weights[at] for table, at in self._by_table(rows)])
        if version is None:
            return Answers(self.codes[rows], predictions, weights)
        prints = self._fingerprints(version.model, rows)
        copies = prints.values * version.memory.known_by_values(prints)
        groups = linked(copies, prints.groups, prints.ids)
        return Answers(self.codes[rows], predictions, weights, groups)

    def segment_cells(self, rows: NDArray) -> dict[str, pd.Series]:
        """Return some rows' cells in each of the job's segment columns."""
        parts = [(table.frame, at) for table, at in self._by_table(rows)]
        return {
            name: pd.concat(
                frame[find_column(frame, name, "the rows")].iloc[at] for frame, at in parts
            ).infer_objects()
            for name in self.segments
            if len(rows)
        }

    def metric(self, name: str, positive: object, model: Model) -> Metric:
        """Return a metric about the class ``positive``, with a model's costs, in this run's codes."""
        code, costs, count = int(match_labels([positive], self.classes)[0]), None, len(self.classes)
        if model.costs is not None:
            costs = recoded_costs(model.costs, codes_among(model.classes, self.classes), count + 1)
        return Metric(name, code if code >= 0 else None, costs, count)

    def metric_of(self, version: Version) -> Metric:
        """Return the metric and the costs that a version was trained for."""
        return self.metric(version.training.metric, version.training.positive, version.model)

    def is_one_sided(self, predictions: Predictions) -> bool:
        """Say whether rows of the newest table all get one answer, though several deserve another.

        Its unlabelled rows are taken to have the class rates of all labels.
        """
        codes = [table.codes[table.encoded.representative] for table in self.tables]
        counts = [np.bincount(c[c >= 0], minlength=len(self.classes) + 1) for c in codes]
        overall, newest, decided = np.sum(counts, axis=0), codes[-1], predictions.codes
        rates = (counts[-1] + np.sum(newest < 0) * overall / overall.sum()) / len(newest)
        others = (1 - rates[decided[0]]) * len(decided)
        return bool(np.ptp(decided) == 0 and others >= _FEWEST_TO_FLAG)

    def remember(self, model: Model, previous: Version | None) -> Memory:
        """Return what a model that learned from all these labels must keep for later gates."""
        prints = self._fingerprints(model, np.arange(len(self.codes)))
        # A stream must remember its old rows too, since there an unknown row counts as new.
        kept = (self.arrived >= self.window_start) | self.streamed
        sides = kept & self.in_target, kept & ~self.in_target
        keys, arrived = [prints.keys[s] for s in sides], [self.arrived[s] for s in sides]
        if previous is not None:
            memory = previous.memory
            kept = memory.arrived >= self.window_start
            # The keys are sorted hashes, so the first of them are a fair sample.
            kept[np.flatnonzero(np.isfinite(memory.arrived) & ~kept)[:_MOST_AWAITED_ROWS]] = True
            keys.append(memory.keys[kept])
            arrived.append(memory.arrived[kept])
        used = prints.take(self.codes >= 0)
        return Memory.of(used, np.concatenate(keys), np.concatenate(arrived))

    def _by_table(self, rows: NDArray) -> list[tuple[GateTable, NDArray]]:
        """Return the tables that have some of the rows, at least one, with the positions there."""
        in_target = self.in_target[rows]
        places = rows[~in_target], rows[in_target] - len(self.source.frame)
        parts = [(table, at) for table, at in zip(self.tables, places, strict=False) if len(at)]
        return parts or [(self.newest, rows)]

    def _fingerprints(self, model: Model, rows: NDArray) -> Fingerprints:
        parts = self._by_table(rows)
        return Fingerprints.joined([t.read_by(model).fingerprints.take(at) for t, at in parts])

    def _predict(self, model: Model, table: GateTable, rows: NDArray) -> Predictions:
        if model.needed.isdisjoint(self.hidden) or not len(rows):
            return table.read_by(model).predict(rows)
        empty = {match_column(table.frame, name) or name: np.nan for name in self.hidden}
        return model.predict(table.frame.iloc[rows].assign(**empty))[0]


def gate_data(
    raw: Sequence[Table],
    dataset: Dataset,
    roles: Roles,
    previous: Version | None,
    *,
    streamed: bool,
    window_days: float,
    now: float,
    bias: LabelBias | None = None,
    leak: Finding | None = None,
    segments: Sequence[str] = (),
) -> GateData:
    """Find the recent rows. ``previous`` is the newest version, which remembers earlier targets.

    A row's age is its date. Without dates it is when the row arrived as production data, in a
    target or a watched stream; a source row that never did is old, unless there is no target.
    The window counts back from the newest labels, however long these took to come.
    """
    window, until = window_days * DAY, math.inf if bias is None else bias.until
    pairs = zip(raw, dataset.tables, strict=False)
    tables = [GateTable.of(table, encoded, dataset.schema, roles) for table, encoded in pairs]
    arrivals = [_remembered_arrivals(table, previous) for table in tables]
    arrivals[0] = np.where(np.isnan(arrivals[0]), now if streamed else -np.inf, arrivals[0])
    # A target row is production data, however long ago it was first seen.
    arrivals[1:] = [np.where(seen >= now - window, seen, now) for seen in arrivals[1:]]
    dated = all(table.is_dated for table in tables)
    moments = [np.asarray(table.encoded.times) for table in tables] if dated else arrivals
    arrived, moment = np.concatenate(arrivals), np.concatenate(moments)
    codes = np.concatenate([table.codes for table in tables])
    # A date in the future is a slip or a placeholder, and must not make every other row old.
    labels = np.sort(moment[(codes >= 0) & np.isfinite(moment) & (moment <= min(now + DAY, until))])
    # Nor must one or two quick labels, while the others take months.
    start = (labels[-FEWEST_ROWS:][0] if len(labels) else now) - window
    recent = np.where(np.isnan(moment), arrived >= now - window, moment >= start)
    if dataset.target is None:
        recent |= np.isnan(moment) | (not dated)
    for number, at in enumerate(moments):  # labels that are no fair sample yet count for nothing
        tables[number] = replace(tables[number], weights=tables[number].weights * ~(at > until))
    return GateData(
        tables=tuple(tables),
        roles=roles,
        classes=dataset.classes,
        codes=codes,
        in_target=np.arange(len(codes)) >= len(dataset.source),
        arrived=arrived,
        recent=recent,
        streamed=streamed,
        window_start=now - window,
        capacity=_capacity(labels, start, window),
        bias=bias,
        segments=tuple(segments),
        leak=leak,
    )


def subsample(rows: NDArray, most: int = _SAMPLE_ROWS) -> NDArray:
    """Draw at most so many of some positions, always the same ones, and keep their order."""
    return np.sort(np.random.default_rng(0).permutation(rows)[:most])


def _remembered_arrivals(table: GateTable, previous: Version | None) -> NDArray:
    """Return when a version saw each row arrive: NaN if it is new, and −inf if none can tell."""
    if previous is not None:
        with suppress(InputError):  # a column has been retired since
            return previous.memory.arrival(table.read_by(previous.model).fingerprints)
    return np.full(len(table.frame), -np.inf)


def _capacity(moments: NDArray, start: float, window: float) -> float:
    """Estimate how many labels a window holds, from the sorted moments of the labelled rows."""
    if len(moments) == 0 or moments[-1] - moments[0] < min(DAY, window):
        return math.inf  # one batch shows no pace
    if moments[0] < start:
        return float(np.sum(moments >= start))
    pace = np.sum(moments > moments[0]) / (moments[-1] - moments[0])
    return max(float(pace * window), len(moments))
