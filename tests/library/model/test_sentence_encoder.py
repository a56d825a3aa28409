import shutil

import numpy as np
import pandas as pd
import pytest

from fewshift import FewShiftClassifier
from fewshift.errors import InputError, UnavailableError
from fewshift.model import sentences as _encoder
from fewshift.model.sentences import SentenceEncoder
from fewshift.model.storage import load_model, save_model

NAME = "Xenova/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def encoder():
    try:
        return SentenceEncoder.named(NAME)
    except (InputError, UnavailableError) as error:
        pytest.skip(str(error))


@pytest.mark.slow
def test_an_encoder_knows_words_that_training_lacked_and_is_pinned(encoder, reviews, tmp_path):
    source, earlier = reviews(60), encoder.load().vector.cache_info().misses
    model = FewShiftClassifier(text_model=NAME).fit(source[["review"]], source.label)
    assert encoder.load().vector.cache_info().misses - earlier <= source.review.nunique() + 1
    assert "onnxruntime" in model._model.extra_packages
    save_model(model._model, tmp_path)
    assert all(
        p in (tmp_path / "model.json").read_text() for p in (encoder.revision, encoder.digest)
    )
    rows = pd.DataFrame({"review": ["terrible and painful", "beautiful and wonderful", None]})
    together, stored = model.predict_proba(rows), load_model(tmp_path)
    assert together[0, 0] > together[1, 0] + 0.1
    encoder.load().vector.cache_clear()
    assert np.allclose(stored.predict(rows[:1])[0].probabilities, together[:1], rtol=0, atol=1e-12)


@pytest.mark.slow
def test_an_encoder_that_has_changed_or_is_incomplete_is_refused(encoder, tmp_path):
    folder = _encoder._fetched(NAME, encoder.revision)
    shutil.copy(folder / "tokenizer.json", tmp_path)
    with pytest.raises(InputError, match=r"lacks onnx/model\.onnx"):
        SentenceEncoder.named(tmp_path)
    (tmp_path / "model.onnx").write_bytes(b"first")
    pinned = SentenceEncoder.named(tmp_path)
    with pytest.raises(InputError, match="no sentence encoder"):
        pinned.load()
    (tmp_path / "model.onnx").write_bytes(b"second")
    with pytest.raises(InputError, match="has changed since"):
        pinned.load()


def test_a_name_that_cannot_be_fetched_is_a_clear_error():
    pytest.importorskip("onnxruntime")
    with pytest.raises(UnavailableError, match="is no folder, and cannot be fetched"):
        SentenceEncoder.named("./no/such/folder")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(_encoder, "find_spec", lambda name: name != "onnxruntime")
    with pytest.raises(InputError, match=r"needs onnxruntime.*fewshift\[text\]"):
        SentenceEncoder.named(NAME)
