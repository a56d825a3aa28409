"""Labels that depend on the answers: noticing it, and weighting an audit into a fair sample.

Where only flagged rows are reviewed, only they get labels. The stored answers show that. With an
audit, each label then counts by the inverse of its chance of being sought (Horvitz and Thompson,
1952). Without one, the labels tell only the precision, and are held back.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import hypergeom

from fewshift.errors import InputError
from fewshift.findings import Finding, counted
from fewshift.jobs.job import Job
from fewshift.jobs.late_labels import relabelled, stands_for
from fewshift.jobs.rows import Tables
from fewshift.pyfunc import PROBABILITY, SCORED_AT
from fewshift.tables.labels import encode_labels, match_labels
from fewshift.tables.names import AUDIT, find_column
from fewshift.tables.table import Table
from fewshift.tables.weights import at_hand, is_suggested

# Columns that are added to answers: whether one flags its row, and whether its version had learned
# the row's label.
FLAGGED, LEARNED = "fewshift_flagged", "fewshift_learned"
# And what reviewing has done. Where labelling was uneven, the weight undoes that by the audit, and
# is 0 for a label that no weight makes fair. Elsewhere it is 1. The unaudited have no audit to go by.
WEIGHT, UNEVEN, UNAUDITED = "fewshift_review_weight", "fewshift_uneven", "fewshift_unaudited"

# Even labelling is tested against this ratio of the labelled shares. The two are equally likely at
# about `_FAR_MORE`, which already makes a recall of 60% look like 75%.
_TESTED_RATIO, _FAR_MORE = 4.0, 2.0
# The log-likelihood ratio, beside half the log of the labels' number, for a change between even and
# uneven labelling. Luck then gives one on under one night in 500.
_CHANGE = 5.0
# A burst of flags looks like uneven labelling, so a stretch must also reach this p-value by itself.
_SURE = 0.001
# Rows are of one age within a block that has this many of the rarer kind, enough to know its share.
_BLOCK = 25


def flags(said: pd.Series, positive: object) -> NDArray:
    """Mask the answers that flag their row: the positive class, or else any but the commonest.

    >>> flags(pd.Series(["ok", "theft", "ok", "fire"]), None).tolist()
    [False, True, False, True]
    """
    if positive is not None:
        return match_labels(said, [positive]) == 0
    codes = encode_labels(said).codes[0]
    return codes != np.bincount(codes[codes >= 0], minlength=1).argmax()


def stored_probabilities(answers: pd.DataFrame, classes: Sequence[object]) -> NDArray:
    """Return stored answers' probabilities of some classes, with 0 where they have none."""
    columns = [f"{PROBABILITY}{label}".casefold() for label in classes]
    found = answers.rename(columns=str.casefold).reindex(columns=columns)
    return found.astype(float).fillna(0).to_numpy()


def reviewed(job: Job, tables: Tables, answers: pd.DataFrame) -> Tables:
    """Return a run's tables with the labels that are fair, given each row's weighed answer."""
    if not (uneven := answers[UNEVEN].to_numpy(float) == 1).any():
        return tables
    weights = answers[WEIGHT].fillna(1).to_numpy(float)
    labels = _labels(job, tables.columns(job.label))
    labelled = encode_labels(labels).codes[0] >= 0
    kept = labelled & (weights > 0)
    if not kept[: len(tables.source.frame)].any():
        raise InputError(
            "No label of the source is a fair sample, since only flagged rows were reviewed. Keep "
            "the rows that were labelled before that in the source, and set `score.audit`."
        )
    # With a mean of 1, the few audited rows do not outweigh all the labels that came before them.
    audited, scaled = kept & uneven, 1.0 - uneven
    scaled[audited] = weights[audited] * audited.sum() / weights[audited].sum()
    return tables.with_sides(
        relabelled(tables.sides, job.label, np.where(kept, labels, np.array(None)), scaled),
        held_back=tables.held_back + int(np.sum(labelled & ~kept)),
    )


def weigh_reviews(
    job: Job, table: Table, answers: pd.DataFrame, times: NDArray
) -> tuple[pd.DataFrame, Finding | None]:
    """Add `WEIGHT`, `UNEVEN` and `UNAUDITED` to the answers to a table's rows.

    Rows are put in order by their ``times`` or, if one has none, by when they were scored.
    """
    cells = answers.reindex(columns=[FLAGGED, AUDIT, LEARNED]).astype(float)
    # These labels owe nothing to the answer: they came before it, or have a chance of their own.
    # With a default label every row has one, reviewed or not.
    exempt = (cells[LEARNED] == 1) | is_suggested(table.frame) | (job.default_label is not None)
    at = np.flatnonzero(cells[FLAGGED].notna() & ~exempt)
    order = answers[SCORED_AT].to_numpy()[at] if np.isnan(times[at]).any() else times[at]
    at = at[np.argsort(order, kind="stable")]
    flagged, audit = cells[FLAGGED].to_numpy()[at] == 1, cells[AUDIT].to_numpy()[at]
    rows, sought = stands_for(table)[at], flagged | (audit == 1)
    labelled = encode_labels(_labels(job, table)).codes[0] >= 0
    labels = (labelled * at_hand(table.frame))[at] * rows
    favoured = _favoured(sought, labels, rows)
    # An audit that is not carried out is none: those of its rows that get a label are not random.
    marked, ignored = favoured & ~np.isnan(audit), np.zeros(len(at), bool)
    if len(asked := np.flatnonzero(marked & sought)):
        found = _favoured(flagged[asked], labels[asked], rows[asked])
        following = np.searchsorted(asked, np.arange(len(at))).clip(max=len(asked) - 1)
        ignored = marked & found[following]
    audited, factors = marked & ~ignored, 1.0 - favoured
    factors[audited] = _by_audit(*(part[audited] for part in (flagged, sought, labels, rows)))
    weights, (uneven, unaudited) = np.ones(len(answers)), np.zeros((2, len(answers)), bool)
    weights[at], uneven[at], unaudited[at] = factors, favoured, favoured & ~audited
    finding = _finding(flagged, labels > 0, unaudited[at], ignored, ~np.isnan(audit))
    return answers.assign(**{WEIGHT: weights, UNEVEN: uneven, UNAUDITED: unaudited}), finding


def _labels(job: Job, table: Table) -> NDArray:
    return table.frame[find_column(table.frame, job.label, table.origin)].to_numpy(object)


def _favoured(chosen: NDArray, labels: NDArray, rows: NDArray) -> NDArray:
    """Mask the stretches of rows, in order of time, in which the chosen get labels far more often.

    Under even labelling a label is of a chosen row as often as such rows are at its age. The
    stretches are the likeliest path of a chain with two states (Viterbi). Each row stands for so
    many ``rows``, and its label for so many ``labels``, which is 0 if it has none.
    """
    found, at = np.zeros(len(chosen), bool), np.flatnonzero(labels > 0)
    if not len(at) or chosen.all() or not chosen.any():
        return found
    block = _blocks(chosen if chosen.mean() < 0.5 else ~chosen)
    share = (np.bincount(block, rows * chosen) / np.bincount(block, rows))[block[at]]
    # No label may be more evidence than one.
    evidence = labels[at] / pd.Series(labels[at]).groupby(block[at]).transform("max").to_numpy()
    ratios = np.log(np.where(chosen[at], _TESTED_RATIO, 1) / (1 + (_TESTED_RATIO - 1) * share))
    cost = _CHANGE + np.log(len(at)) / 2

    def advanced(lead: float, ratio: float) -> float:
        return min(max(lead, -cost), cost) + ratio

    leads = np.array(list(accumulate((evidence * ratios).tolist(), advanced, initial=-cost))[1:])
    # A lead within the cost decides nothing, and the label is in the state of the next.
    decided = np.where(np.abs(leads) > cost, leads, np.nan)
    decided[-1] = leads[-1]
    is_uneven = pd.Series(decided).bfill().to_numpy() > 0
    edges = np.flatnonzero(np.diff(is_uneven, prepend=False, append=False)).reshape(-1, 2)
    for first, stop in edges:
        span = slice(at[first], at[stop - 1] + 1)
        if _is_far_more(chosen[span], labels[span], rows[span]):
            found[at[first - 1] + 1 if first else 0 : at[stop] if stop < len(at) else None] = True
    return found


def _is_far_more(chosen: NDArray, labels: NDArray, rows: NDArray) -> bool:
    if chosen.all() or not chosen.any():
        return False
    own, other = (labels[side].sum() / rows[side].sum() for side in (chosen, ~chosen))
    labelled = labels > 0
    luck = hypergeom.sf(np.sum(labelled & chosen) - 1, len(chosen), chosen.sum(), labelled.sum())
    return bool(own >= _FAR_MORE * other and luck < _SURE)


def _by_audit(flagged: NDArray, sought: NDArray, labels: NDArray, rows: NDArray) -> NDArray:
    """Weight the labels of flagged and audited rows, so that each kind stands for all its rows.

    The chances are counted among rows of one age, so they hold when `score.audit` is changed, and
    when reviews lag behind. A block with few of its reviews done counts for less.
    """
    labels, weights = labels * sought, np.zeros(len(flagged))
    block = _blocks(sought & ~flagged)
    for own in np.split(np.arange(len(block)), np.flatnonzero(np.diff(block)) + 1):
        kinds = [kind for kind in (own[flagged[own]], own[~flagged[own]]) if len(kind)]
        if all(labels[kind].any() for kind in kinds):
            for kind in kinds:
                done = labels[own].sum() / (rows[own] @ sought[own])
                weights[kind] = sought[kind] * done * rows[kind].sum() / labels[kind].sum()
    return weights


def _blocks(counted_in: NDArray) -> NDArray:
    """Number consecutive blocks of rows, each with at least `_BLOCK` of those in a mask."""
    return np.minimum(np.cumsum(counted_in) // _BLOCK, max(counted_in.sum() // _BLOCK - 1, 0))


def _finding(
    flagged: NDArray, labelled: NDArray, unaudited: NDArray, ignored: NDArray, marked: NDArray
) -> Finding | None:
    """Tell of the labels that are left out. It is an alert while that goes on with no remedy."""
    if not (count := int(np.sum(labelled & unaudited))):
        return None
    newest = np.flatnonzero(labelled)[-1]
    if not unaudited[newest] or (marked[-1] and not ignored[newest]):
        text = f"Left out: {counted(count, 'label')} from when only flagged rows were reviewed."
        return Finding("flagged_labels", text, rows=count)
    own, other = (labelled[unaudited & side] for side in (flagged, ~flagged))
    text = (
        f"Labels come almost only for flagged rows: for {own.sum():,} of {len(own):,}, and for "
        f"{other.sum():,} of {counted(len(other), 'other')}. They tell the precision, but not what "
        "is missed, so no version learns from them or is judged on them."
    )
    advice = "Have the rows reviewed too whose `audit` is true."
    if not ignored[newest]:
        advice = (
            "Set `score.audit`, such as 0.05, and have the rows that it marks reviewed too. If the "
            "others' labels only take longer, say so with `label_delay`; if a row that never gets "
            "one is negative, with `default_label`."
        )
    return Finding("flagged_labels", text, "alert", rows=count, advice=advice)
