import pickle
import uuid

import numpy as np
import pandas as pd
import pytest

from fewshift.tables.inference import infer_schema
from fewshift.tables.names import Roles
from fewshift.tables.text import PAIR, RUN, WORD, Counts, Spans, kinds, prepared, stacked, texts_of

ROWS = range(60)


@pytest.mark.parametrize(
    ("cells", "is_text"),
    [
        ([f"parcel {n} came late again" for n in ROWS], True),
        ([f"这个包裹第{n}次迟到了很久" for n in ROWS], True),
        ([f"พัสดุมาช้ามากครั้งที่{n}" for n in ROWS], True),
        ([f"https://example.org/late-parcel/{n}" for n in ROWS], False),
        ([str(uuid.UUID(int=n * 7**40)) for n in ROWS], False),
        ([f"user{n}@example.org" for n in ROWS], False),
        ([f"INV 2024 {n:05}" for n in ROWS], False),
        (["came late again", "was fine this time"] * 30, False),
    ],
)
def test_prose_is_text_and_ids_addresses_and_levels_are_not(cells, is_text):
    schema = infer_schema(pd.DataFrame({"note": cells, "x": np.sqrt(ROWS)}))
    assert (schema.columns[0].kind == "text") == is_text


def test_types_makes_a_column_text():
    frame = pd.DataFrame({"code": [f"late{n}" for n in ROWS], "x": np.sqrt(ROWS)})
    assert infer_schema(frame, Roles(types={"code": "text"})).columns[0].kind == "text"


def test_terms_are_words_pairs_and_runs_of_the_normalised_text():
    spans = Spans.of(["Ｎo, WAY", "好吃"])
    found = {
        kind: [spans.spelling(at) for at in np.flatnonzero(kinds(spans.keys) == kind)]
        for kind in (WORD, PAIR, RUN)
    }
    assert found[WORD] == ["no", "way", "好", "吃"]
    assert found[PAIR] == ["no way", "好吃"]
    assert {" no", "o wa", "ay "} < set(found[RUN])


def test_a_terms_key_never_changes_since_stored_vocabularies_hold_it():
    assert Spans.of(["so late"]).keys[:3].tolist() == [
        4061912727914096937,
        3197907074060000587,
        8588957563725427927,
    ]


def test_counts_do_not_depend_on_the_other_texts(monkeypatch):
    texts = ["late late again", "", "?", "ganz spät \ud800", "late"]
    whole = Counts.of(texts)
    monkeypatch.setattr("fewshift.tables.text._CHARACTERS_AT_ONCE", 3)
    assert (Counts.of(texts).matrix != whole.matrix).nnz == 0
    for row, text in enumerate(texts):
        assert (Counts.of([text]).of_terms(whole.keys) != whole.matrix[row]).nnz == 0


def test_strings_follow_their_rows():
    frame = pd.DataFrame({"review": [f"parcel {n} came late" for n in ROWS], "x": np.sqrt(ROWS)})
    frame.loc[3, "review"] = None
    (values,) = prepared([infer_schema(frame).encode(frame).values])
    moved = pickle.loads(pickle.dumps(stacked([values[[5, 3]], values[:1].astype(float)])))
    assert texts_of(moved)[0].strings.tolist() == [frame.review[5], "", frame.review[0]]
    assert type(values * 2) is type(values[:, [1]]) is np.ndarray
