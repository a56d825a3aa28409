"""Whether the champion still works: its score on new labels, its answers, and its features."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from fewshift.drift.diagnosis import ShiftDiagnosis
from fewshift.drift.outages import Outage, find_outages
from fewshift.errors import InputError
from fewshift.evaluation.answers import Answers, Predictions, rare_rows
from fewshift.evaluation.comparison import calibration_gap, mean_of
from fewshift.evaluation.metrics import Metric
from fewshift.evaluation.scores import Estimate, score
from fewshift.evaluation.segments import MOST_IN_A_JOB, score_segments, split_rows
from fewshift.findings import Finding, Severity, counted, listed, quoted, texts
from fewshift.gate.data import GateData, subsample
from fewshift.gate.evidence import rare_in_words, why_untestable
from fewshift.gate.policy import FEWEST_ROWS
from fewshift.gate.rules import CHECK_THE_JOIN, DOUBTED
from fewshift.gate.version import TrainingRecord, Version
from fewshift.tables.names import find_column

# A smaller drop is not worth an alert, however sure.
_LEAST_DROP = 0.02
# A bootstrap of fewer rare rows cannot see how much luck is in them, so their score decides nothing.
_FEWEST_RARE_ROWS = 5
# Widens two 90% intervals, so that a sound champion raises about one false alarm in a hundred.
_CAUTION = 1.4
# Labels clear a champion whose features changed when they show no drop, or rule out one of this size.
# Where they are too few for that, only a greater drop, or a broken feature, is an alert.
_HARMLESS_DROP = 0.1
# A mean probability is far from a class's rate at this gap or, given `FEWEST_ROWS` of a rare class,
# at this odds ratio, and then only at this many standard errors.
_FAR_GAP, _FAR_ODDS, _SURE_Z = 0.15, 3.0, 3.0
# Enough to know a flag rate within a point.
_MOST_ANSWERED_ROWS = 10_000
# A column with this many categories names rows or customers, and pooling cannot make it segments.
_TOO_MANY_CATEGORIES = 1000
# The findings that rest on the new labels.
_BY_LABELS = ("score", "likely_drop", "cost", "miscalibrated", "dearer_than_constant")
_REPLACE_IT = (
    "A version that learns from recent labels should replace it. If the gate keeps holding those, "
    "`fewshift status` says why."
)


@dataclass(frozen=True)
class Health:
    """How the champion is doing. It is degraded if any of the ``findings`` is an alert.

    ``changed`` are features that it relies on and that moved or broke. ``score``, ``chance``,
    ``labelled_rate`` and ``cost`` are of labelled rows that are new to it, ``flag_rate`` and
    ``mean_probability`` of the newest table, and the ``expected`` ones of its training. The rates
    are those of the positive class.

    >>> Health((Finding("too_few_labels", "There are too few new labels to score it."),)).degraded
    False
    """

    findings: tuple[Finding, ...]
    score: Estimate | None = None
    expected: float | None = None
    changed: tuple[str, ...] = ()
    chance: float | None = None
    expected_chance: float | None = None
    labelled_rate: float | None = None
    flag_rate: float | None = None
    mean_probability: float | None = None
    cost: float | None = None
    outages: tuple[Outage, ...] = ()

    @property
    def problems(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "alert"]

    @property
    def degraded(self) -> bool:
        return bool(self.problems)

    @property
    def message(self) -> str:
        return " ".join(texts(self.findings))

    def given(self, evidence: Mapping[str, Any]) -> tuple["Health", Finding | None]:
        """Take out what rests on labels that decide nothing, by the gate's ``evidence`` on them.

        If they had made the champion look degraded, also return an alert about those labels.
        """
        if evidence.get("failed_check") != DOUBTED:
            return self, None
        kept = tuple(finding for finding in self.findings if finding.code not in _BY_LABELS)
        kept += (Finding("doubted_labels", "The newest labels are in doubt, so it has no score."),)
        health = replace(
            self, findings=kept, score=None, chance=None, labelled_rate=None, cost=None
        )
        if health.problems == self.problems:
            return health, None
        text = (
            "Neither the champion nor a new version predicts the newest labels. They may have been "
            "joined to the wrong rows, so they decide nothing."
        )
        return health, Finding(DOUBTED, text, "alert", advice=CHECK_THE_JOIN)

    def to_dict(self) -> dict[str, Any]:
        """Return it as the ``health`` of a run's summary."""
        figures = {key: value for key, value in vars(self).items() if key != "findings"}
        figures["score"] = self.score and asdict(self.score)
        figures["outages"] = [outage.to_dict() for outage in self.outages]
        return {"degraded": self.degraded, "message": self.message, **figures}


def check_health(data: GateData, champion: Version, diagnosis: ShiftDiagnosis | None) -> Health:
    """Check the champion against the newest rows, and the labels that it has not learned from."""
    try:
        changed = changed_features(data, champion, diagnosis)
        newest = data.predict_newest(champion.model)
        outages = newest_outages(data, champion)
        answers, shows_change = _new_labels(data, champion, changed)
    except InputError as error:
        text = f"It cannot score the new rows. {error}"
        advice = "Mend the rows, or promote a version that reads them as they are now."
        return Health((Finding("unreadable", text, "alert", advice=advice),))
    training, metric = champion.training, data.metric_of(champion)
    figures = _figures(answers, newest, metric)
    found = list[Finding | None]()
    of_change: Severity = "alert"
    if answers is not None and "score" in figures:
        scored, drop, holds = _beside_training(answers, figures["score"], metric, training)
        found.append(scored)
        # A column that comes in runs, such as a monthly rate, moves every time.
        always_move = set(changed) <= set(training.seasonal)
        if holds is not None and (always_move or (holds and shows_change)):
            of_change = "note"
        elif shows_change and not _broken(champion, diagnosis):
            of_change = "warning"
            if changed and drop > _HARMLESS_DROP and scored.severity != "alert":
                text = f"That seems {drop:.2f} lower since its features moved, on few labels."
                is_told = rare_rows(answers.truth, metric.positive) >= FEWEST_ROWS
                of_drop: Severity = "alert" if is_told else "warning"
                found.append(Finding("likely_drop", text, of_drop, changed, advice=_REPLACE_IT))
    if "cost" in figures:
        found.append(Finding("cost", f"Its decisions cost {figures['cost']:,.3f} per row."))
    if answers is not None:
        # A job that only ranks its rows loses nothing when all probabilities are off together.
        only_ranks = metric.ranks and champion.model.decision is None
        found.append(_far_from_labels(data, answers, metric, "warning" if only_ranks else "alert"))
        found.append(_dearer_than_a_constant(answers, metric))
    found.append(_one_sided(data, newest, metric))
    if failed := tuple(outage.column for outage in outages if outage.matters):
        text = f"Its newest rows have an outage in {listed(failed)}."
        found.append(Finding("outage", text, "alert", failed))
    if changed:
        features = counted(len(changed), "feature")
        text = f"{features} that it relies on moved or broke: {listed(changed)}."
        remedy = None if of_change == "note" else f"Check where they come from. {_REPLACE_IT}"
        found.append(Finding("changed_features", text, of_change, changed, advice=remedy))
    if "score" not in figures:
        found.append(Finding("too_few_labels", "There are too few new labels to score it."))
    return Health(
        tuple(filter(None, found)),
        expected=training.estimate.value,
        expected_chance=training.chance,
        changed=changed,
        outages=outages,
        **figures,
    )


def changed_features(
    data: GateData, version: Version, diagnosis: ShiftDiagnosis | None
) -> tuple[str, ...]:
    """Name the features that a version relies on and that broke or moved since it was trained."""
    far = data.newest.far_features(version.model)
    return tuple(dict.fromkeys([*_broken(version, diagnosis), *far]))


def newest_outages(data: GateData, version: Version) -> tuple[Outage, ...]:
    """Find the outages in the columns of the newest table that a version reads."""
    table, model = data.newest, version.model
    return find_outages(
        model.monitor,
        table.frame,
        table.read_by(model).encoded,
        data.roles.time,
        in_order=data.streamed,
        in_runs=version.training.in_runs,
        seasonal=version.training.seasonal,
    )


def unexpected_answers(data: GateData, champion: Version) -> list[Finding]:
    """Warn, before any label has come, if the champion's answers on the target are unusual."""
    if not data.has_target:
        return []
    rows = subsample(data.newest.encoded.representative, _MOST_ANSWERED_ROWS)
    try:
        predictions = data.newest.read_by(champion.model).predict(rows)
    except InputError:  # which its health check has said
        return []
    return champion.model.monitor.unexpected_answers(predictions)


def check_segments(data: GateData) -> list[Finding]:
    """Refuse segment columns that cannot give segments, and return notes on those that are pooled."""
    notes = {}
    for table in data.tables:
        for name in data.segments:
            try:
                cells = table.frame[find_column(table.frame, name, table.origin)]
            except InputError as error:
                raise InputError(f"The key segments names {quoted(name)}. {error}") from None
            split = split_rows(cells, most=MOST_IN_A_JOB)
            if split.categories >= _TOO_MANY_CATEGORIES:
                raise InputError(
                    f"The key segments names {quoted(name)}, which has {split.categories:,} "
                    "values: too many to score each. Name a column with fewer, such as a region "
                    "in place of a customer."
                )
            if split.categories > MOST_IN_A_JOB and split.remark:
                notes[name] = split.remark
    return list(notes.values())


def champion_segments(data: GateData, champion: Version | None) -> list[dict[str, Any]]:
    """Score the champion's segments on the recent labelled rows that it has not learned from."""
    if champion is None or not data.segments:
        return []
    try:
        rows = np.flatnonzero(data.evidence_rows(champion))
        answers = data.answers(champion, rows)
    except InputError:  # which its health check has said
        return []
    if not (cells := data.segment_cells(rows)):
        return []
    parts = {name: split_rows(cells[name], most=MOST_IN_A_JOB).segments for name in cells}
    return score_segments(parts, answers, data.metric_of(champion))


def _broken(version: Version, diagnosis: ShiftDiagnosis | None) -> list[str]:
    relied = set(version.model.features) - set(version.training.broken)
    features = diagnosis.features if diagnosis else ()
    return [f.name for f in features if f.state == "broken" and f.name in relied]


def _new_labels(
    data: GateData, champion: Version, changed: tuple[str, ...]
) -> tuple[Answers | None, bool]:
    """Return its answers to new labelled rows, and whether those show the ``changed`` features."""
    rows = data.to_score(data.evidence_rows(champion))
    newest = rows[data.in_target[rows]]
    # Weeks of good evidence must not hide a bad newest batch.
    is_enough = rare_rows(data.codes[newest]) >= _FEWEST_RARE_ROWS
    rows = newest if is_enough else data.applicable(champion, rows)
    if len(rows) < FEWEST_ROWS:
        return None, False
    shows_change = True
    if changed and data.has_target and len(old := rows[~data.in_target[rows]]):
        shows_change = set(changed) <= set(data.source.far_features(champion.model, old))
    return data.answers(champion, rows), shows_change


def _figures(answers: Answers | None, newest: Predictions, metric: Metric) -> dict[str, Any]:
    """Return those of `Health`'s figures that the labels and the newest predictions can give."""
    figures: dict[str, Any] = {}
    if (positive := metric.positive) is not None:
        figures["flag_rate"] = float(np.mean(newest.codes == positive))
        figures["mean_probability"] = float(newest.probabilities[:, positive].mean())
        if answers is not None:
            figures["labelled_rate"] = float(answers.class_rates[positive])
    if answers is not None and not why_untestable(answers.truth, metric):
        figures |= {"score": score(answers, metric), "chance": metric.chance(answers)}
        if metric.costs is not None:
            figures["cost"] = replace(metric, name="cost")(answers)
    return figures


def _beside_training(
    answers: Answers, now: Estimate, metric: Metric, training: TrainingRecord
) -> tuple[Finding, float, bool | None]:
    """Set the score beside that of training, where a sure drop is an alert.

    Also return the drop, and whether a harmful one is ruled out: None with too few rare rows.
    """
    then, chance = training.estimate, metric.chance(answers)
    rare = rare_rows(answers.truth, metric.positive)
    chance_then = "" if training.chance is None else f" and chance was {training.chance:.3f}"
    text = (
        f"Its {training.metric} is {now.value:.3f} ({now.low:.3f} to {now.high:.3f}) on "
        f"{now.rows:,} new labelled rows, {rare_in_words(rare, metric)}. Chance is {chance:.3f}. "
        f"When it was trained it had {then.value:.3f}{chance_then}."
    )
    expected = then.value
    # Such a score follows the base rate, so it is expected as far from chance to perfect as it was.
    follows_base_rate = training.metric in ("average_precision", "f1")
    if follows_base_rate and training.chance is not None and training.chance < 1:
        expected = chance + (1 - chance) * (then.value - training.chance) / (1 - training.chance)
    found, drop = Finding("score", text, rows=now.rows), expected - now.value
    if rare < _FEWEST_RARE_ROWS:
        return found, drop, None
    low = then.low if training.measured_low is None else training.measured_low
    doubt = _CAUTION * math.hypot(then.value - low, now.high - now.value)
    if drop > max(doubt, _LEAST_DROP):
        found = replace(found, severity="alert", advice=_REPLACE_IT)
    return found, drop, drop <= _LEAST_DROP or now.low >= expected - _HARMLESS_DROP


def _far_from_labels(
    data: GateData, answers: Answers, metric: Metric, severity: Severity
) -> Finding | None:
    """Say so if a class's mean probability is far from its share of the same rows."""
    if answers.class_rates.max() == 1:  # labels that are all alike were picked, and give no rate
        return None
    gap = calibration_gap(answers, metric.positive if len(data.classes) == 2 else None)
    by_odds = gap.odds_ratio > _FAR_ODDS and rare_rows(answers.truth) >= FEWEST_ROWS
    if not (by_odds or abs(gap.mean - gap.rate) > _FAR_GAP) or gap.z < _SURE_Z:
        return None
    text = (
        f"Its mean probability of {quoted(data.classes[gap.code])} is {gap.mean:.1%} on new "
        f"labelled rows, of which {gap.rate:.1%} are of that class, so its threshold is misplaced."
    )
    return Finding("miscalibrated", text, severity, rows=len(answers), advice=_REPLACE_IT)


def _dearer_than_a_constant(answers: Answers, metric: Metric) -> Finding | None:
    if (costs := metric.costs) is None or why_untestable(answers.truth, metric):
        return None
    constants = answers.class_rates @ costs
    excess = costs[answers.truth, answers.codes] - costs[answers.truth, constants.argmin()]
    if mean_of(excess, answers).z < _SURE_Z:
        return None
    text = f"Giving every row the same answer would cost {constants.min():,.3f}."
    return Finding("dearer_than_constant", text, "alert", advice=_REPLACE_IT)


def _one_sided(data: GateData, newest: Predictions, metric: Metric) -> Finding | None:
    if not data.is_one_sided(newest):
        return None
    code, rows = newest.codes[0], len(newest.codes)
    answer = quoted((*data.classes, "a class that no label has")[code])
    start = "It answers" if metric.positive in (None, code) else "It flags no row: it answers"
    text = f"{start} {answer} for all {rows:,} newest rows."
    advice = "Check the newest rows for a column that has changed, and the job's `decision`."
    return Finding("one_class", text, "alert", rows=rows, advice=advice)
