"""Sentence vectors from an encoder in ONNX, pinned by its revision and the digest of its files."""

import hashlib
import json
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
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
_USUAL_TOKENS = 256  # what most sentence encoders are trained on
# No more is read of a text, since tokenizing it is wasted and attention grows with the square.
_CHARACTERS_A_TOKEN, _MOST_CHARACTERS = 20, 20_000
_TRIAL_WORDS = 600  # beyond the 512 positions that most encoders have
_REMEMBERED_TEXTS = 50_000  # 75 MB of vectors of 384 places
_LOADING = threading.Lock()

# From the tokens' vectors to the text's, by sentence-transformers' names.
_POOLS: dict[str, Callable[[NDArray], NDArray]] = {
    "cls": lambda tokens: tokens[0],
    "lasttoken": lambda tokens: tokens[-1],
    "max": lambda tokens: tokens.max(axis=0),
    "mean": lambda tokens: tokens.mean(axis=0),
    "mean_sqrt_len": lambda tokens: tokens.mean(axis=0),  # the same, at unit length
    "weightedmean": lambda tokens: np.arange(1, len(tokens) + 1, dtype=np.float32) @ tokens,
}
_POOL_OUTPUT = "sentence_embedding"
_KNOWN_MODULES = ("Transformer", "Pooling", "Normalize")


@dataclass(frozen=True)
class SentenceEncoder:
    """An encoder's name on Hugging Face and its ``revision``, or its folder, with no revision.

    ``digest`` is of its ``files``, and the other fields are what its configuration said. Release
    0.3.0 stored the first three fields alone.
    """

    name: str
    revision: str | None
    digest: str
    files: tuple[str, ...] = ()
    pooling: str = "mean"
    most_tokens: int = _USUAL_TOKENS
    lower_case: bool = False

    @classmethod
    def named(cls, name: Any) -> "SentenceEncoder":
        """Pin the encoder as it is today, and refuse one that cannot be run as it is configured."""
        source = _Source.newest(str(name))
        weights = source.weights()
        # Weights of over 2 GB lie beside the graph.
        beside = filter(source.find, (f"{weights}_data", f"{weights}.data"))
        files = (weights, _TOKENIZER, *beside)
        with _refusing(source.name):
            settings = _configuration(source)
            encoder = cls(source.name, source.revision, source.digest(files), files, *settings)
            encoder.encode(["a " * _TRIAL_WORDS])
        return encoder

    def load(self) -> "_Runner":
        """Fetch the encoder if need be, and check that it is the one that was pinned."""
        with _LOADING:
            return _runner(self)

    def encode(self, texts: Sequence[str]) -> NDArray:
        """Return a vector of unit length for each text, and zeros for an empty one."""
        runner = self.load()
        vectors = {text: runner.vector(text) for text in dict.fromkeys(texts)}
        return np.array([vectors[text] for text in texts], np.float32).reshape(-1, runner.width)


@dataclass(frozen=True)
class _Source:
    """An encoder's files: a folder, or a revision that is fetched into Hugging Face's cache."""

    name: str
    revision: str | None

    def __post_init__(self) -> None:
        if lacking := [package for package in ENCODER_PACKAGES if not find_spec(package)]:
            raise InputError(
                f"`text_model` needs {', '.join(lacking)}. Install the extra: "
                "pip install 'fewshift[text]'."
            )

    @classmethod
    def newest(cls, name: str) -> "_Source":
        if Path(name).is_dir():
            return cls(str(Path(name).resolve()), None)
        return cls(name, cls(name, "main").path(_TOKENIZER).parent.name)

    def find(self, file: str) -> Path | None:
        """Return None only for a file that is known not to exist, never for a hub that fails."""
        if self.revision is None:
            return path if (path := Path(self.name, file)).is_file() else None
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        try:
            if self.revision != "main" and (
                known := try_to_load_from_cache(self.name, file, revision=self.revision)
            ):
                return Path(known) if isinstance(known, str) else None
            return Path(hf_hub_download(self.name, file, revision=self.revision))  # which retries
        except errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:  # of the hub, of its HTTP client, or of the disk
            cause = error.__cause__ or error
            status = getattr(getattr(cause, "response", None), "status_code", None)
            # A mirror's 404 is a plain one. In offline mode, the cache is all that there is.
            is_final = status == 404 or isinstance(cause, errors.OfflineModeIsEnabled)
            if is_final and isinstance(error, errors.EntryNotFoundError) and file != _TOKENIZER:
                return None
            said = str(cause).strip().partition("\n")[0]
            raise UnavailableError(
                f"The text model {self.name!r} is no folder, and cannot be fetched from Hugging "
                f"Face ({type(cause).__name__}: {said}). Check the name and the network, or give a "
                f"folder with {_TOKENIZER} and {_WEIGHTS[0]}."
            ) from error

    def weights(self) -> str:
        return next(filter(self.find, _WEIGHTS), _WEIGHTS[0])

    def path(self, file: str) -> Path:
        if (found := self.find(file)) is None:
            raise InputError(
                f"The text model {self.name} lacks {file}. It must be a sentence encoder in ONNX, "
                "such as Xenova/all-MiniLM-L6-v2."
            )
        return found

    def settings(self, file: str) -> Any:
        return json.loads(path.read_bytes()) if (path := self.find(file)) else {}

    def digest(self, files: Sequence[str]) -> str:
        whole = hashlib.sha256()
        for path in map(self.path, files):
            with path.open("rb") as file:
                whole.update(hashlib.file_digest(file, "sha256").digest())
        return whole.hexdigest()


class _Runner:
    """Encodes each text alone and on one thread, so that its vector depends on nothing else."""

    def __init__(self, encoder: SentenceEncoder, weights: Path, tokenizer: Path) -> None:
        # It reports its use by default, and ignores DO_NOT_TRACK.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime
        from tokenizers import Tokenizer

        self._encoder, self._tokenizer = encoder, Tokenizer.from_file(str(tokenizer))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(encoder.most_tokens)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4  # its errors are raised too
        self._session = onnxruntime.InferenceSession(
            str(weights), options, providers=["CPUExecutionProvider"]
        )
        self._inputs = [given.name for given in self._session.get_inputs()]
        outputs = [output.name for output in self._session.get_outputs()]
        if encoder.pooling not in _POOLS and _POOL_OUTPUT not in outputs:
            raise ValueError(
                f"it pools by {encoder.pooling}, and its graph has no output {_POOL_OUTPUT}. Export "
                "it with that output"
            )
        self._output = _POOL_OUTPUT if encoder.files and _POOL_OUTPUT in outputs else outputs[0]
        self.width = len(self._encoded("width"))
        self.vector = lru_cache(_REMEMBERED_TEXTS)(self._encoded)

    def _encoded(self, text: str) -> NDArray:
        if not text:
            return np.zeros(self.width, np.float32)
        encoder = self._encoder
        text = text[: min(_CHARACTERS_A_TOKEN * encoder.most_tokens, _MOST_CHARACTERS)]
        text = text.encode(errors="replace").decode()
        tokens = self._tokenizer.encode(text.lower() if encoder.lower_case else text)
        if not tokens.ids:
            return np.zeros(self.width, np.float32)
        given = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
            "position_ids": range(len(tokens.ids)),
        }
        feed = {name: np.array([given[name]], np.int64) for name in self._inputs}
        vector = self._session.run([self._output], feed)[0][0]
        if vector.ndim > 1:
            vector = _POOLS[encoder.pooling](vector)
        return vector / max(np.linalg.norm(vector), 1e-12)


@lru_cache(2)  # a champion's and its challenger's
def _runner(encoder: SentenceEncoder) -> _Runner:
    source = _Source(encoder.name, encoder.revision)
    files = encoder.files or (source.weights(), _TOKENIZER)
    found = source.digest(files)
    # Release 0.3.0 pinned the pooling's file if it had it, and read one key of that.
    if found != encoder.digest and not encoder.files and source.find(_POOLING):
        found = source.digest([*files, _POOLING])
        if source.settings(_POOLING).get("pooling_mode_cls_token"):
            encoder = replace(encoder, pooling="cls")
    if found != encoder.digest:
        raise InputError(
            f"The text model {encoder.name} has changed since this model was trained: its digest is "
            f"{found[:12]}, and was {encoder.digest[:12]}. Restore its files in "
            f"{source.path(_TOKENIZER).parent}, or train again."
        )
    with _refusing(encoder.name):
        return _Runner(encoder, source.path(files[0]), source.path(_TOKENIZER))


def _configuration(source: _Source) -> tuple[str, int, bool]:
    """Read the pooling, the length and the casing, as sentence-transformers would."""
    modules = {m["type"].rpartition(".")[2]: m["path"] for m in source.settings("modules.json")}
    pooling = source.settings(f"{modules.get('Pooling', '1_Pooling')}/config.json")
    # Before release 5.4, sentence-transformers wrote a flag for each mode.
    flags = [key for key, is_set in pooling.items() if key.startswith("pooling_mode_") and is_set]
    modes = pooling.get("pooling_mode") or flags or "mean"
    modes = [modes] if isinstance(modes, str) else modes
    steps = [re.sub("^pooling_mode_|_tokens?$", "", mode) for mode in modes]
    steps += [module for module in modules if module not in _KNOWN_MODULES]

    own = source.settings("sentence_bert_config.json")
    if not (length := own.get("max_seq_length")):
        limits = [
            source.settings("tokenizer_config.json").get("model_max_length"),
            source.settings("config.json").get("max_position_embeddings"),
        ]
        # A tokenizer with no limit states a huge one.
        limits = [int(limit) for limit in limits if limit and 0 < limit < 10**9]
        # A bare conversion to ONNX says what the network can take, and not what it was trained on.
        length = min(limits if limits and pooling else [*limits, _USUAL_TOKENS])
    return " and ".join(steps), int(length), bool(own.get("do_lower_case"))


@contextmanager
def _refusing(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # neither library has a class for its errors
        raise InputError(
            f"The text model {name} is no sentence encoder that ONNX Runtime can run: {error}"
        ) from error
