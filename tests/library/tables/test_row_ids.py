import uuid
from decimal import Decimal

import numpy as np
import pandas as pd

from fewshift.tables.row_ids import (
    audit_marks,
    fingerprint_values,
    id_fingerprints,
    id_keys,
    match_ids,
)

ONE = uuid.UUID("0a1b2c3d-0000-4000-8000-00000000000f")


def test_spellings_of_one_id_share_a_key_and_no_others_do():
    same = [
        [100000, 1e5, "100000", " 100000.0", "1e+05", Decimal("100000.00")],
        [ONE, str(ONE).upper(), ONE.hex, ONE.urn, f"{{{ONE}}}"],
        [2**62 + 1, str(2**62 + 1), f"{2**62 + 1}.0"],
        [2**64 - 1, str(2**64 - 1)],
        [-7, "-7.0"],
        [None, "", " ", np.nan],
        *([text] for text in ["7", "007", "a", "A", "a\0b", "a\0c", "1e5", "1.1", "1.10", "NA"]),
    ]
    alone = [{int(id_keys(pd.Series([cell]))[0]) for cell in cells} for cells in same]
    assert all(len(keys) == 1 for keys in alone) and len(set.union(*alone)) == len(same)
    assert alone[5] == {0}
    every = [cell for cells in same for cell in cells]
    mixed = id_keys(pd.Series(every, [0] * len(every), object))
    assert mixed.tolist() == [min(k) for k, cells in zip(alone, same, strict=True) for _ in cells]


def test_a_join_forgives_zeros_and_case_only_where_one_id_can_be_meant():
    known = pd.Series(["007", "007", "08", "008", "ab", "Cd", None])
    wanted, keys = match_ids(pd.Series([7.0, "8", "AB", "ab", "cD", None], dtype=object), known)
    found = [np.flatnonzero((keys == key) & (key != 0)).tolist() for key in wanted]
    assert found == [[0, 1], [], [], [4], [5], []]


def test_a_version_remembers_ids_as_before_and_a_uuid_in_one_spelling():
    ids = pd.Series(["007", "A", "1.0", str(ONE), ONE.hex.upper()])
    assert (id_fingerprints(ids) == fingerprint_values(ids)[[0, 1, 2, 3, 3]]).all()


def test_an_audit_follows_the_id_alone_and_spares_flagged_rows():
    ids, flagged = pd.Series(np.arange(20_000)), np.arange(20_000) % 2 == 0
    marks = audit_marks(ids, flagged, 0.1)
    assert not marks[flagged].any() and 900 < marks.sum() < 1100
    respelled = ids.astype(float).astype(str)[::-1]
    assert (audit_marks(respelled, flagged[::-1], 0.1)[::-1] == marks).all()
    assert (audit_marks(ids, flagged, 0.05) <= marks).all()
    assert np.flatnonzero(marks)[:3].tolist() == [9, 21, 27], "outputs hold these draws"
