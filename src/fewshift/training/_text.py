"""What a training does for text: preparing it once, and giving its learners a share of the blend."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fewshift.recipes import SELF_TRAINED_WORDS, WORDS, are_counts
from fewshift.text import prepared, texts_of
from fewshift.training._dataset import Dataset

# The words' share of the blend beside the learners of the other columns, before any row moves it.
_WORD_SHARE = 0.65
# A category's words are read if this share of production's rows has a level with fewer source rows
# than this. The learners of tables know the other levels.
_OFTEN_NEW, _FEW_ROWS = 1 / 3, 3


def with_corpus(dataset: Dataset, text_model: str | None) -> Dataset:
    """Return the data set with its texts counted and encoded, which its fits then share."""
    if not _has_text(dataset):
        unused = ("No column holds text, so `text_model` is not used.",) * bool(text_model)
        return replace(dataset, notes=(*dataset.notes, *unused))
    values = prepared([table.values for table in dataset.tables], text_model)
    source, *target = (replace(t, values=v) for t, v in zip(dataset.tables, values, strict=True))
    return replace(dataset, source=source, target=target[0] if target else None)


def with_words(shares: Mapping[str, float], dataset: Dataset) -> dict[str, float]:
    """Return the default recipes' shares with the words'. Where all is words, no others remain."""
    alone = is_all_words(dataset)
    # A category's few words cannot correct a guess, so they would only repeat it.
    adapt = alone or any(column.kind == "text" for column in dataset.schema.columns)
    name = SELF_TRAINED_WORDS if adapt and dataset.target is not None else WORDS
    if alone:
        return {name: 1.0}
    if not _has_text(dataset):
        return dict(shares)
    others = {other: share * (1 - _WORD_SHARE) for other, share in shares.items()}
    return others | {name: _WORD_SHARE}


def is_all_words(dataset: Dataset) -> bool:
    """Say whether the rows are sparse counts, or have only text."""
    only_text = all(column.kind == "text" for column in dataset.schema.columns)
    return only_text or are_counts(dataset.source.values)


def _has_text(dataset: Dataset) -> bool:
    """Say whether there is a text column, or a category of phrases whose levels are often new."""
    for feature in texts_of(dataset.source.values):
        if not (levels := dataset.levels[feature]):
            return True
        ours, theirs = (dataset.tables[side].values[:, feature] for side in (0, -1))
        rows = np.bincount(ours[~np.isnan(ours)].astype(int), minlength=levels)
        rows[-1] = 0  # unseen and pooled levels
        rare = rows[theirs[~np.isnan(theirs)].astype(int)] < _FEW_ROWS
        if rare.sum() >= _OFTEN_NEW * len(theirs):
            return True
    return False
