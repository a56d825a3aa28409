"""The `decision` that a user asks for, and fitting it to out-of-fold probabilities.

A hundred labelled rows hold too few positive ones to place a threshold. Recall and precision are
therefore read from a pool: the labelled rows most like production, and as a prior the target's own
rows, each split between the classes by its calibrated probability.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from fewshift.errors import InputError
from fewshift.evaluation.answers import Answers
from fewshift.findings import listed, quoted
from fewshift.model.blend import Blend, Decision
from fewshift.tables.labels import match_labels

_KINDS = ("threshold", "recall", "precision", "flag_rate", "costs")
_MISTAKES = ("missed", "false_alarm")
_COST_FORMS = (
    "Write `costs: {missed: 10, false_alarm: 1}`, or for each true class the cost of each "
    "answer, as in `costs: {fraud: {ok: 10, review: 2}}`."
)
# What the calibrated probabilities, and the source's rows beside a target, count for, in labelled
# positive rows.
_PRIOR_POSITIVES = 40.0
_SOURCE_POSITIVES = 10.0
# A precision that rests on fewer flagged rows than this is luck.
_FEWEST_FLAGGED = 10.0
# A flag rate counts as met within this share of itself.
_RATE_TOLERANCE = 0.1


@dataclass(frozen=True)
class DecisionRule:
    """A checked ``decision`` mapping.

    ``value`` is the share that ``kind`` asks for. ``costs`` is in one of its three forms: ``missed``
    and ``false_alarm``, a mapping by true and then predicted class, or a square list in that order.

    >>> DecisionRule.of({"flag_rate": "5%"})
    DecisionRule(kind='flag_rate', value=0.05, costs=None)
    """

    kind: str
    value: float | None = None
    costs: Any = None

    @classmethod
    def of(cls, given: Any) -> Self | None:
        """Check a mapping, whose numbers may be text. None gives None, and a rule itself."""
        if given is None or isinstance(given, cls):
            return given
        if not isinstance(given, Mapping) or len(given) != 1 or next(iter(given)) not in _KINDS:
            found = listed(given) if isinstance(given, Mapping) else quoted(given)
            raise InputError(
                f"`decision` takes exactly one of {', '.join(_KINDS)}, as in "
                f"`decision: {{recall: 0.8}}`, but has {found or 'none'}."
            )
        ((kind, value),) = given.items()
        if kind == "costs":
            return cls(kind, costs=_costs(value))
        share = _number(value)
        may_be_whole = kind in ("recall", "precision")
        if not (0 < share < 1 or (share == 1 and may_be_whole)):
            raise InputError(
                f"`decision.{kind}` is {quoted(value)}. Give a share above 0 and "
                f"{'up to' if may_be_whole else 'below'} 1, such as 0.8 or 80%."
            )
        return cls(kind, share)

    @property
    def flags_one_class(self) -> bool:
        """Whether the rule is about the positive class, as all but a matrix of costs are."""
        return self.costs is None or _names_mistakes(self.costs)

    def cost_matrix(self, classes: Sequence[Any], positive: int | None) -> NDArray | None:
        """Return the cost of each answer (across) for each true class (down), if it has costs.

        Raises InputError for a rule of any kind that does not suit the classes.
        """
        size = len(classes)
        if self.flags_one_class and positive is None:
            raise InputError(
                f"`decision.{self.kind}` is about one class, and the labels have {size}: "
                f"{listed(classes)}. Name it as `positive` (in Python, `pos_label`)"
                + (", or give a cost for each pair of classes." if self.costs else ".")
            )
        if self.costs is None:
            return None
        if self.flags_one_class:
            matrix = np.zeros((size, size))
            matrix[positive], matrix[:, positive] = self.costs["missed"], self.costs["false_alarm"]
            matrix[positive, positive] = 0
            return matrix
        if isinstance(self.costs, list):
            if len(self.costs) != size:
                raise InputError(
                    f"`decision.costs` has {len(self.costs)} rows, and the labels have {size} "
                    f"classes: {listed(classes, 10)}."
                )
            return np.array(self.costs)
        matrix = 1 - np.eye(size)
        for truth, answers in self.costs.items():
            for answer, cost in answers.items():
                matrix[_code(truth, classes), _code(answer, classes)] = cost
        return matrix


def fit_decision(
    rule: DecisionRule | None,
    blend: Blend,
    classes: Sequence[Any],
    positive: int | None,
    source: Answers | None,
    target: Answers | None = None,
    own: Answers | None = None,
) -> Blend:
    """Return the blend that decides by the rule; its ``decision`` tells what was achieved.

    ``source`` and ``target`` are labelled rows, answered out of fold. ``own`` are the target's rows,
    whose labels are not read. Any of them may be absent or empty, and their decisions are ignored.
    """
    if rule is None:
        return blend
    source, target, own = (r if r and r.weights.any() else None for r in (source, target, own))
    costs, population = rule.cost_matrix(classes, positive), own or target or source
    threshold, shortfall = None, None
    if rule.kind == "threshold":
        threshold = rule.value
    elif rule.kind == "costs":
        if rule.flags_one_class:
            threshold = rule.costs["false_alarm"] / sum(rule.costs.values())
    elif population is None:
        threshold, shortfall = 0.5, f"No row was left to fit `decision.{rule.kind}` on."
    else:
        assert positive is not None and rule.value is not None
        if rule.kind == "flag_rate":
            curve = _Curve.of([_expected(population, positive)])
        else:
            curve = _Curve.of(_pool(positive, source, target, population))
        place, shortfall = _CHOICES[rule.kind](curve, rule.value)
        threshold = float(curve.thresholds[place])
    decision = Decision(rule.kind, rule.value, positive, threshold, costs, shortfall=shortfall)
    decide = replace(blend, decision=decision).decide
    if population is not None and positive is not None:
        flagged = decide(population.probabilities).codes == positive
        rate = float(np.average(flagged, weights=population.weights))
        decision = replace(decision, flag_rate=rate)
    if labelled := target or source:
        decided = labelled.answered(decide(labelled.probabilities))
        decision = decision.measured(decided, "target" if target else "source")
    return replace(blend, decision=decision)


def _names_mistakes(costs: Any) -> bool:
    return isinstance(costs, Mapping) and not any(isinstance(v, Mapping) for v in costs.values())


def _costs(given: Any) -> Any:
    if _names_mistakes(given):
        if set(given) != set(_MISTAKES):
            raise InputError(f"`decision.costs` has {listed(given) or 'no keys'}. {_COST_FORMS}")
        costs = {mistake: _cost(given[mistake]) for mistake in _MISTAKES}
        if 0 in costs.values():
            raise InputError(
                "`decision.costs` needs both `missed` and `false_alarm` above 0: with a free "
                "mistake, every row gets the same answer."
            )
        return costs
    if isinstance(given, Mapping) and all(isinstance(row, Mapping) for row in given.values()):
        return {truth: {k: _cost(v) for k, v in row.items()} for truth, row in given.items()}
    rows = given.tolist() if isinstance(given, np.ndarray) else given
    if isinstance(rows, list | tuple) and len(rows) > 1:  # noqa: SIM102
        if all(isinstance(row, list | tuple) and len(row) == len(rows) for row in rows):
            return [[_cost(cell) for cell in row] for row in rows]
    raise InputError(f"`decision.costs` is {quoted(given)}. {_COST_FORMS}")


def _cost(given: Any) -> float:
    cost = _number(given)
    if not 0 <= cost < math.inf:
        raise InputError(f"`decision.costs` has {quoted(given)}. A cost is a number of 0 or more.")
    return cost


def _number(given: Any) -> float:
    """Read a number or a percentage; anything else is NaN, which fails every range."""
    text = str(given).strip()
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return math.nan


def _code(label: Any, classes: Sequence[Any]) -> int:
    code = int(match_labels([label], classes)[0])
    if code < 0:
        raise InputError(
            f"`decision.costs` names the class {quoted(label)}, which is not among the labels: "
            f"{listed(classes, 10)}."
        )
    return code


def _mass(rows: Answers) -> NDArray:
    """Return the weights, scaled so that they add up to the effective number of rows."""
    return rows.weights * (rows.weights.sum() / (rows.weights @ rows.weights))


def _expected(rows: Answers, positive: int) -> NDArray:
    """Stack each row's probability, and the positive and negative mass that this expects."""
    scores, mass = rows.probabilities[:, positive].astype(float), _mass(rows)
    return np.stack([scores, mass * scores, mass * (1 - scores)])


def _observed(rows: Answers, positive: int) -> NDArray:
    """Stack each row's probability, and the positive and negative mass that its label gives."""
    member, mass = rows.truth == positive, _mass(rows)
    return np.stack([rows.probabilities[:, positive], mass * member, mass * ~member])


def _pool(
    positive: int, source: Answers | None, target: Answers | None, own: Answers
) -> list[NDArray]:
    """Return the parts of the pool that recall and precision are read from."""
    prior = _expected(own, positive)
    positives, negatives = np.maximum(prior[1:].sum(axis=1), 1e-12)
    prior[1:] *= _PRIOR_POSITIVES / positives
    parts = [prior] if target is None else [prior, _observed(target, positive)]
    if source is not None:
        seen = _observed(source, positive)
        totals = seen[1:].sum(axis=1, keepdims=True)
        if own is not source and totals.all():
            # At the target's class mix, and with no more say than another domain deserves.
            rate = np.average(seen[0], weights=source.weights).clip(1e-9, 1 - 1e-9)
            seen[0] = expit(logit(seen[0]) + np.log(positives / negatives) - logit(rate))
            worth = min(_SOURCE_POSITIVES, totals[0, 0])
            seen[1:] *= worth * np.array([[1], [negatives / positives]]) / totals
        parts.append(seen)
    return parts


@dataclass(frozen=True)
class _Curve:
    """The positive and the whole mass flagged at each threshold, from the highest to the lowest."""

    thresholds: NDArray
    hits: NDArray
    flagged: NDArray

    @classmethod
    def of(cls, parts: list[NDArray]) -> "_Curve":
        scores, positives, negatives = np.hstack(parts)
        # Equal rows must stay together, though batches of other sizes round them differently.
        levels, level = np.unique(-scores.round(12), return_inverse=True)
        thresholds = -(levels + np.append(levels[1:], 0)) / 2
        hits, flagged = (np.bincount(level, m).cumsum() for m in (positives, positives + negatives))
        return cls(thresholds, hits, flagged)


def _by_recall(curve: _Curve, wanted: float) -> tuple[int, str | None]:
    place = int(np.argmax(curve.hits >= wanted * curve.hits[-1]))
    if place < len(curve.hits) - 1:
        return place, None
    return place, f"A recall of {_percent(wanted)} is met only by flagging every row."


def _by_precision(curve: _Curve, wanted: float) -> tuple[int, str | None]:
    enough = curve.flagged >= min(_FEWEST_FLAGGED, curve.flagged[-1])
    precision = np.where(enough, curve.hits / np.maximum(curve.flagged, 1e-12), -1)
    place = int(np.flatnonzero(precision >= min(wanted, precision.max()))[-1])
    if precision[place] >= wanted:
        return place, None
    return place, (
        f"A precision of {_percent(wanted)} cannot be met. The nearest is about "
        f"{precision[place]:.0%}, at a recall of {curve.hits[place] / curve.hits[-1]:.0%}, and "
        "the model decides so."
    )


def _by_flag_rate(curve: _Curve, wanted: float) -> tuple[int, str | None]:
    rates = curve.flagged / curve.flagged[-1]
    place = int(np.abs(rates - wanted).argmin())
    if abs(rates[place] - wanted) <= _RATE_TOLERANCE * wanted:
        return place, None
    return place, (
        f"A flag rate of {_percent(wanted)} cannot be met, since the rows are too few or too many "
        f"share one probability. The nearest is {rates[place]:.1%}, and the model decides so."
    )


_CHOICES = {"recall": _by_recall, "precision": _by_precision, "flag_rate": _by_flag_rate}


def _percent(share: float) -> str:
    return f"{100 * share:.4g}%"
