from dataclasses import replace

import numpy as np
import pytest

from fewshift.training.view import FitRows, View, without_few_labels


def rows(count, positives):
    codes = (np.arange(count) < positives).astype(int)
    return FitRows(np.zeros((count, 1), np.float32), codes, np.ones(count))


@pytest.mark.parametrize(
    ("positives", "share"), [(0, 100 / 20_100), (1, 0.2 / 21), (20, 0.1), (80, 0.1), (50, 1 / 7)]
)
def test_target_labels_weigh_by_their_rarer_class(positives, share):
    source = View.alone(rows(20_000, 200), np.zeros(1, int), seed=0)
    weights = replace(source, target=rows(100, positives)).weights(0.2)
    assert weights[20_000:].sum() / weights.sum() == pytest.approx(share)


@pytest.mark.parametrize(
    ("source_positives", "labels", "positives", "taught"),
    [(200, 100, 1, 0), (200, 100, 4, 100), (200, 1000, 0, 1000), (30, 100, 1, 100)],
    ids=["one positive", "a few", "fewer than expected", "a poor source"],
)
def test_learners_skip_labels_that_say_next_to_nothing(source_positives, labels, positives, taught):
    source = View.alone(rows(20_000, source_positives), np.zeros(1, int), seed=0)
    view = without_few_labels(replace(source, target=rows(labels, positives)))
    assert len(view.labelled) == 20_000 + taught
