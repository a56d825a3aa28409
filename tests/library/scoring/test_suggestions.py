import numpy as np
import pytest

from fewshift.training import suggestions as _suggestions
from fewshift.training.suggestions import suggest_rows


@pytest.mark.slow
@pytest.mark.parametrize("most_rows", [5000, 300])
def test_suggestions_find_the_rare_class_and_their_weights_undo_that(
    office, most_rows, monkeypatch
):
    monkeypatch.setattr(_suggestions, "_MOST_ROWS", most_rows)
    model, rows = office.champion.model, office.claims(1500, 300)
    rows = rows[(rows["fraud"] == 0) | (rows.index % 4 == 0)]
    values, rare = model.schema.encode(rows).values, rows["fraud"].to_numpy()
    picks = [suggest_rows(model, values, 40, seed) for seed in range(30)]
    assert all(len(set(pick.rows)) == 40 for pick in picks)
    assert np.mean([rare[pick.rows].mean() for pick in picks]) > 2 * rare.mean()
    totals = [[pick.weights.sum(), pick.weights @ rare[pick.rows]] for pick in picks]
    errors = np.mean(totals, axis=0) - [len(rare), rare.sum()]
    assert (np.abs(errors) < 3 * np.std(totals, axis=0) / np.sqrt(30)).all()
