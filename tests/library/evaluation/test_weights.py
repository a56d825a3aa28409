import numpy as np
import pandas as pd
import pytest

from fewshift.errors import InputError
from fewshift.tables.weights import label_weights

LABELLED = np.array([True, True, True, False])


def test_every_kind_of_weight_is_multiplied_and_a_row_that_was_not_suggested_is_average():
    frame = pd.DataFrame(
        {
            "Amount": ["1,000.5", "0", "2", "unknown"],
            "selection_weight": [10, 30, None, None],
            "fewshift_weight": [1, 1, 5, 5],
        }
    )
    assert label_weights(frame, "amount", LABELLED, str)[:3].tolist() == [500.25, 0, 10]


@pytest.mark.parametrize(
    ("column", "cell"),
    [("w", None), ("w", -1), ("w", "heavy"), ("selection_weight", 0), ("selection_weight", "x")],
)
def test_a_labelled_rows_faulty_weight_is_named(column, cell):
    with pytest.raises(InputError, match=f"'{column}' .* line 2"):
        label_weights(pd.DataFrame({column: [1, 1, cell, 1]}), "w", LABELLED, "line {}".format)
