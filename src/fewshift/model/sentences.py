"""Sentence vectors from an encoder in ONNX, pinned by its revision and the digest of its files."""

import hashlib
import json
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewshift.errors import InputError, UnavailableError

ENCODER_PACKAGES = ("onnxruntime", "tokenizers", "huggingface_hub")
# Not the quantised weights: those give a text another vector in another batch.
_WEIGHTS = ("onnx/model.onnx", "model.onnx")
_TOKENIZER, _POOLING = "tokenizer.json", "1_Pooling/config.json"
_MOST_TOKENS = 256  # what sentence encoders are trained on
_REMEMBERED_TEXTS = 50_000  # 75 MB of vectors of 384 places
_LOADING = threading.Lock()


@dataclass(frozen=True)
class SentenceEncoder:
    """An encoder's name on Hugging Face and its ``revision``, or its folder, with no revision."""

    name: str
    revision: str | None
    digest: str

    @classmethod
    def named(cls, name: Any) -> "SentenceEncoder":
        """Pin the encoder as it is today."""
        _need_extra()
        if Path(name).is_dir():
            folder = Path(name).resolve()
            return cls(str(folder), None, _digest(folder))
        folder = _fetched(str(name), None)
        return cls(str(name), folder.name, _digest(folder))

    def load(self) -> "_Runner":
        """Fetch the encoder if need be, and check that it is the one that was pinned."""
        with _LOADING:
            return _runner(self)

    def encode(self, texts: Sequence[str]) -> NDArray:
        """Return a vector of unit length for each text, and zeros for an empty one."""
        runner = self.load()
        vectors = {text: runner.vector(text) for text in dict.fromkeys(texts)}
        return np.array([vectors[text] for text in texts], np.float32).reshape(-1, runner.width)


class _Runner:
    """Encodes each text alone and on one thread, so that its vector depends on nothing else."""

    def __init__(self, folder: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        self._tokenizer = Tokenizer.from_file(str(folder / _TOKENIZER))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_MOST_TOKENS)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            str(_weights(folder)), options, providers=["CPUExecutionProvider"]
        )
        self._inputs = [given.name for given in self._session.get_inputs()]
        pooling = (
            json.loads((folder / _POOLING).read_bytes()) if (folder / _POOLING).exists() else {}
        )
        self._pooled = slice(1 if pooling.get("pooling_mode_cls_token") else None)
        self.width = len(self._encoded("width"))
        self.vector = lru_cache(_REMEMBERED_TEXTS)(self._encoded)

    def _encoded(self, text: str) -> NDArray:
        if not text:
            return np.zeros(self.width, np.float32)
        tokens = self._tokenizer.encode(text[: 20 * _MOST_TOKENS].encode(errors="replace").decode())
        given = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        feed = {name: np.array([given[name]], np.int64) for name in self._inputs}
        vector = np.atleast_2d(self._session.run(None, feed)[0][0])[self._pooled].mean(axis=0)
        return vector / max(np.linalg.norm(vector), 1e-12)


@lru_cache(2)  # a champion's and its challenger's
def _runner(encoder: SentenceEncoder) -> _Runner:
    _need_extra()
    name, revision = encoder.name, encoder.revision
    folder = Path(name) if revision is None else _fetched(name, revision)
    if (found := _digest(folder)) != encoder.digest:
        raise InputError(
            f"The text model {name} has changed since this model was trained: its digest is "
            f"{found[:12]}, and was {encoder.digest[:12]}. Restore its files in {folder}, or train "
            "again."
        )
    try:
        return _Runner(folder)
    except Exception as error:  # neither library has a class for its errors
        raise InputError(
            f"The text model {name} is no sentence encoder that ONNX Runtime can run: {error}"
        ) from error


def _need_extra() -> None:
    if lacking := [n for n in ENCODER_PACKAGES if not find_spec(n)]:
        raise InputError(
            f"`text_model` needs {', '.join(lacking)}. Install the extra: "
            "pip install 'fewshift[text]'."
        )


def _fetched(name: str, revision: str | None) -> Path:
    """Return the folder of a revision, or of the newest, in Hugging Face's cache."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        folder = Path(hf_hub_download(name, _TOKENIZER, revision=revision)).parent
        if revision is None or not any((folder / file).exists() for file in _WEIGHTS):
            for choices in (_WEIGHTS, (_POOLING,)):
                for file in choices:
                    try:
                        hf_hub_download(name, file, revision=folder.name)
                        break
                    except EntryNotFoundError:
                        continue
    except Exception as error:  # of the hub, of its HTTP client, or of the disk
        cause = str(error).strip().partition("\n")[0]
        raise UnavailableError(
            f"The text model {name!r} is no folder, and cannot be fetched from Hugging Face "
            f"({type(error).__name__}: {cause}). Check the name and the network, or give a folder "
            f"with {_TOKENIZER} and {_WEIGHTS[0]}."
        ) from error
    return folder


def _weights(folder: Path) -> Path:
    found = [folder / file for file in _WEIGHTS if (folder / file).is_file()]
    if not found or not (folder / _TOKENIZER).is_file():
        raise InputError(
            f"The text model in {folder} lacks {_TOKENIZER if found else _WEIGHTS[0]}. It must be "
            "a sentence encoder in ONNX, such as Xenova/all-MiniLM-L6-v2."
        )
    return found[0]


def _digest(folder: Path) -> str:
    whole = hashlib.sha256()
    for path in filter(Path.exists, (_weights(folder), folder / _TOKENIZER, folder / _POOLING)):
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()
