import numpy as np
import pytest

from fewshift.errors import InputError
from fewshift.tables.names import Roles
from fewshift.training.dataset import build_dataset


def test_a_rounded_measurement_is_no_label_but_half_stars_are(table):
    rows = table(2000)
    with pytest.raises(InputError, match="measurement"):
        build_dataset(rows.assign(label=rows["a"].round(1)), None, Roles("label"))
    stars = rows.assign(label=np.arange(2000) % 10 / 2)
    assert len(build_dataset(stars, None, Roles("label")).classes) == 10


def test_a_repeated_id_draws_a_note(table):
    rows = table(50).assign(key=np.arange(50))
    assert not build_dataset(rows, None, Roles("label", id="key")).notes
    (note,) = build_dataset(rows.assign(key=rows.key % 5), None, Roles("label", id="key")).notes
    assert (note.code, note.rows) == ("repeated_ids", 45)
