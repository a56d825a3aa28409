import json
import os
import shutil
import threading
from collections import Counter
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, HTTPServer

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


def message(*fields):
    """Write a protocol buffer from pairs of a field's number and its value."""

    def varint(number):
        return (
            bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)
        )

    def field(number, value):
        if isinstance(value, int):
            return varint(8 * number) + varint(value)
        return varint(8 * number + 2) + varint(len(value)) + value

    return b"".join(field(*pair) for pair in fields)


def toy(folder, **configuration):
    """An encoder that gives each of the words a, b and c an axis, with files of configuration."""
    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1, "c": 2}, "c"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))

    def value(name, kind):
        return message((1, name), (2, message((1, message((1, kind))))))

    table = message((1, 3), (1, 3), (2, 1), (8, b"axes"), (9, np.eye(3, dtype="<f4").tobytes()))
    node = message((1, b"axes"), (1, b"input_ids"), (2, b"tokens"), (4, b"Gather"))
    ends = (11, value(b"input_ids", 7)), (12, value(b"tokens", 1))
    graph = message((1, node), (2, b"toy"), (5, table), *ends)
    (folder / "model.onnx").write_bytes(message((1, 8), (7, graph), (8, message((2, 13)))))
    for name, content in configuration.items():
        path = folder / ("1_Pooling/config.json" if name == "pooling" else f"{name}.json")
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(content))
    return folder


def points_to(encoder, text, direction):
    return np.allclose(encoder.encode([text])[0], direction / np.linalg.norm(direction))


@pytest.mark.parametrize(
    ("configuration", "direction"),
    [
        ({}, [1, 2, 1]),
        (
            {"pooling": {"pooling_mode_cls_token": True, "pooling_mode_max_tokens": False}},
            [1, 0, 0],
        ),
        ({"pooling": {"pooling_mode": "cls"}}, [1, 0, 0]),
        ({"pooling": {"pooling_mode_lasttoken": True}}, [0, 0, 1]),
        ({"pooling": {"pooling_mode": ["max"]}}, [1, 1, 1]),
        ({"pooling": {"pooling_mode_weightedmean_tokens": True}}, [1, 5, 4]),
        ({"sentence_bert_config": {"max_seq_length": 2}}, [1, 1, 0]),
        ({"sentence_bert_config": {"do_lower_case": True}}, [2, 2, 0]),
        ({"tokenizer_config": {"model_max_length": 3}}, [1, 2, 0]),
    ],
)
def test_an_encoders_configuration_is_followed(tmp_path, configuration, direction):
    assert points_to(SentenceEncoder.named(toy(tmp_path, **configuration)), "a b b A", direction)
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


@pytest.mark.parametrize(
    "configuration",
    [
        {"pooling": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True}},
        {"modules": [{"type": "sentence_transformers.models.Dense", "path": "2_Dense"}]},
    ],
)
def test_a_pooling_that_cannot_be_followed_is_refused(tmp_path, configuration):
    with pytest.raises(InputError, match=r"it pools by \w+ and"):
        SentenceEncoder.named(toy(tmp_path, **configuration))


@pytest.mark.parametrize(
    ("pooling", "pinned", "direction"),
    [
        ({"pooling_mode": "cls"}, 3, [1, 255, 0]),
        ({"pooling_mode_cls_token": True}, 3, [1, 0, 0]),
        ({"pooling_mode_cls_token": True}, 2, [1, 255, 0]),  # the hub had failed to send it
    ],
)
def test_an_encoder_that_an_earlier_release_pinned_keeps_its_vectors(
    tmp_path, pooling, pinned, direction
):
    toy(tmp_path, pooling=pooling, sentence_bert_config={"max_seq_length": 2})
    files = ["model.onnx", "tokenizer.json", "1_Pooling/config.json"][:pinned]
    digest = sha256(b"".join(sha256((tmp_path / file).read_bytes()).digest() for file in files))
    stored = SentenceEncoder(str(tmp_path), None, digest.hexdigest())
    assert points_to(stored, "a" + " b" * 300, direction)


def test_an_encoder_that_has_changed_or_is_incomplete_is_refused(tmp_path):
    pinned = SentenceEncoder.named(toy(tmp_path))
    _encoder._runner.cache_clear()
    (tmp_path / "model.onnx").write_bytes(b"another")
    with pytest.raises(InputError, match="has changed since"):
        pinned.load()
    with pytest.raises(InputError, match="no sentence encoder"):
        SentenceEncoder.named(tmp_path)
    (tmp_path / "model.onnx").unlink()
    with pytest.raises(InputError, match=r"lacks onnx/model\.onnx"):
        SentenceEncoder.named(tmp_path)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves an encoder that pools by its first token. Yields how often each file is to fail."""
    folder, failures = toy(tmp_path, pooling={"pooling_mode": "cls"}), Counter()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            file = folder / self.path.split("/", 5)[-1]
            body = file.read_bytes() if file.is_file() else b""
            failures[file.name] -= 1
            self.send_response(503 if failures[file.name] >= 0 else 200 if body else 404)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", sha256(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr("time.sleep", lambda seconds: None)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield failures
        server.shutdown()


def test_a_hub_that_fails_is_asked_again_and_never_taken_to_lack_a_file(hub, tmp_path):
    hub["config.json"] = 100
    with pytest.raises(UnavailableError, match="503"):
        SentenceEncoder.named("team/toy")
    hub["config.json"] = 2
    pinned = SentenceEncoder.named("team/toy")
    assert points_to(pinned, "a b", [1, 0, 0])

    # Another machine, whose first download is cut short.
    shutil.rmtree(tmp_path / "cache")
    _encoder._runner.cache_clear()
    hub["tokenizer.json"] = 100
    with pytest.raises(UnavailableError, match="503"):
        pinned.load()
    hub.clear()
    assert points_to(pinned, "a b", [1, 0, 0])


def test_a_name_that_cannot_be_fetched_is_a_clear_error():
    pytest.importorskip("onnxruntime")
    with pytest.raises(UnavailableError, match="is no folder, and cannot be fetched"):
        SentenceEncoder.named("./no/such/folder")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(_encoder, "find_spec", lambda name: name != "onnxruntime")
    with pytest.raises(InputError, match=r"needs onnxruntime.*fewshift\[text\]"):
        SentenceEncoder.named(NAME)
