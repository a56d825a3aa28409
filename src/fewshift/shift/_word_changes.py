"""The diagnosis of a text column, by the words that its rows have."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from fewshift.shift._findings import FeatureShift, LevelShare, Spread, State
from fewshift.shift._samples import FALSE_ALARMS
from fewshift.text import WORD, Spans, Texts, joined, kinds
from fewshift.wording import quoted

_MOST_ROWS = 3000
_FEWEST_ROWS = 5  # that have a word, for it to be compared
_LEAST_EFFECT = 0.25  # Cohen's h, as for other columns: from 0% of the rows to 1.6%, or 20% to 31%
_NEARLY_ALL, _CLEARLY_FEWER = 0.95, 0.75
_MOST_LISTED, _MOST_NAMED = 8, 3


def with_word_changes(
    feature: FeatureShift, source: Texts, labels: NDArray, target: Texts, *, trusted: bool
) -> FeatureShift:
    """Judge a text column again by its words. ``feature`` is the verdict on its length and gaps.

    A word has changed if its share of the rows is one that no mix of the source's classes gives.
    Text is broken only when it is empty or stuck: new words are what self-training is for.
    """
    known = _some(np.flatnonzero((labels >= 0) & (source.strings != "")))
    ours, theirs = source[known], target[_some(np.flatnonzero(target.strings != ""))]
    old, new = (Spread(None, None, None, s.gaps, s.link) for s in (feature.source, feature.target))
    feature = replace(feature, source=old, target=new)
    if feature.target.gaps >= _NEARLY_ALL or not (len(ours) and len(theirs)):
        return feature
    commonest = theirs.corpus.strings[np.bincount(theirs.codes).argmax()]
    before, now = (float(np.mean(texts.strings == commonest)) for texts in (ours, theirs))
    if now >= _NEARLY_ALL and before <= _CLEARLY_FEWER and len(theirs) >= _FEWEST_ROWS:
        evidence = f"Stuck at {quoted(commonest)} in {now:.0%} of the target's filled cells."
        evidence += " It is trusted, so it is kept." * trusted
        state: State = "moved" if trusted else "broken"
        return replace(feature, state=state, evidence=evidence, distance=now - before)
    words, changed, distance = _compared(ours, labels[known], theirs)
    sentences = [
        f"{start}: {', '.join(map(_in_rows, some[:_MOST_NAMED]))}."
        for start, sign in (("Words that are now commoner", 1), ("Now rarer", -1))
        if (some := [word for word in words[:changed] if sign * (word.target - word.source) > 0])
    ]
    if feature.state != "stable":
        about_gaps = feature.evidence.startswith("Missing")
        sentences.append(feature.evidence if about_gaps else f"Its length: {feature.evidence}")
    return replace(
        feature,
        state="moved" if sentences else "stable",
        evidence=" ".join(sentences) or feature.evidence,
        distance=max(distance, feature.distance),
        levels=words,
    )


def _compared(
    ours: Texts, labels: NDArray, theirs: Texts
) -> tuple[tuple[LevelShare, ...], int, float]:
    """Return the words that changed most, how many of those surely did, and the distance."""
    both = joined([ours, theirs])
    keys = both.counts.keys[kinds(both.counts.keys) == WORD]
    present = both.counts.of_terms(keys).sign()
    common = np.flatnonzero(present.getnnz(axis=0) >= _FEWEST_ROWS)
    if not len(common):
        return (), 0, 0.0
    present = present[:, common].tocsc()
    groups = np.r_[np.unique(labels, return_inverse=True)[1], np.full(len(theirs), -1)]
    members = np.eye(groups.max() + 2)[groups]
    *classes, now = (present.T @ members / members.sum(axis=0)).T
    before = np.average(classes, axis=0, weights=members.sum(axis=0)[:-1])
    nearest = np.clip(now, np.min(classes, axis=0), np.max(classes, axis=0))
    effect = 2 * abs(np.arcsin(np.sqrt(now)) - np.arcsin(np.sqrt(nearest)))
    error = np.sqrt(1 / len(ours) + 1 / len(theirs))
    # The normal law is too bold about words that few rows have, so the error gets one row more.
    pooled = (nearest * len(ours) + now * len(theirs)) / len(both)
    one_row = 1 / min(len(ours), len(theirs))
    scores = abs(now - nearest) / (error * np.sqrt(pooled * (1 - pooled)) + one_row)
    sure = (effect >= _LEAST_EFFECT) & (scores > -ndtri(FALSE_ALARMS / 2 / len(common)))
    order = np.lexsort((-abs(now - before), ~sure))[:_MOST_LISTED]
    words = []
    for word in order:
        spans = Spans.of([both[present[:, word].indices[:1]].strings[0]])
        spelling = spans.spelling(int(np.argmax(spans.keys == keys[common[word]])))
        words.append(LevelShare(spelling, int(word), float(before[word]), float(now[word])))
    distance = abs(now - before)[sure].sum() / (now + before).sum()
    return tuple(words), int(sure[order].sum()), float(distance)


def _some(rows: NDArray) -> NDArray:
    return rows[:: 1 + len(rows) // _MOST_ROWS]


def _in_rows(word: LevelShare) -> str:
    return f"{quoted(word.level)} ({word.source:.0%} of rows to {word.target:.0%})"
