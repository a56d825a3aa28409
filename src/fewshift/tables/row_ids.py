"""64-bit fingerprints of cells and rows.

Stored models hold these, so the arithmetic here must never change.
"""

from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fewshift.tables.cells import canonical, distinct, spread


def mix(words: np.ndarray) -> np.ndarray:
    """The SplitMix64 step (Steele, Lea and Flood 2014), a bijection on uint64."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def hash_texts(texts: Iterable[str]) -> np.ndarray:
    digests = (blake2b(t.encode("utf-8", "surrogatepass"), digest_size=8).digest() for t in texts)
    return np.frombuffer(b"".join(digests), "<u8").astype(np.uint64)


def number_words(numbers: np.ndarray) -> np.ndarray:
    """The bits of each number as a float32, which every file format preserves; 0 for zero."""
    with np.errstate(over="ignore"):
        single = numbers.astype(np.float32) + np.float32(0)  # -0.0 becomes 0.0
    return np.where(np.isfinite(single), single.view(np.uint32), 0x7FC00000).astype(np.uint64)


def cell_terms(words: np.ndarray, salts: np.ndarray) -> np.ndarray:
    """What each cell adds to its row. A zero adds nothing, so sparse rows equal dense ones."""
    return np.where(words == 0, np.uint64(0), mix(words ^ salts))


def fingerprint_values(values: Any) -> np.ndarray:
    """A uint64 for each id or group, equal for 7, 7.0 and "007". A gap or a blank gives 0."""
    series = values if isinstance(values, pd.Series) else pd.Series(values)
    if isinstance(series.dtype, np.dtype) and series.dtype.kind == "i":
        return mix(series.to_numpy(np.int64).view(np.uint64))
    is_text = isinstance(series.dtype, pd.StringDtype) and len(series)
    if is_text and series.fillna("").str.fullmatch(r"[0-9]{1,18}").all():
        return mix(pa.array(series).cast(pa.int64()).to_numpy().view(np.uint64))
    codes, cells = distinct(series)
    texts = [canonical(cell) for cell in cells]
    whole = np.array([_fits_int64(text) for text in texts], bool)
    prints = np.zeros(len(texts), np.uint64)
    numbers = [int(text) for text, fits in zip(texts, whole, strict=True) if fits]
    prints[whole] = mix(np.array(numbers, np.int64).view(np.uint64))
    prints[~whole] = hash_texts(text for text, fits in zip(texts, whole, strict=True) if not fits)
    prints[np.array([not text for text in texts], bool)] = 0
    return spread(codes, prints, 0, np.uint64)


def _fits_int64(text: str) -> bool:
    digits = text.removeprefix("-")
    if not (digits.isascii() and digits.isdigit() and len(digits) <= 19):
        return False
    return -(2**63) <= int(text) < 2**63
