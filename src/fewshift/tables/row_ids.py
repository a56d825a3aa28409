"""Which row is this? The canonical id, the fingerprints of ids and rows, and the draws from them.

Models, the gate's records and scoring's outputs store these numbers, so the arithmetic here must
never change. Everywhere, 0 stands for no id.
"""

from collections.abc import Iterable
from decimal import Decimal
from hashlib import blake2b
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from fewshift.tables.cells import canonical, category_key, distinct, map_cells, spread
from fewshift.tables.column import Column
from fewshift.tables.names import match_column, name_key
from fewshift.tables.text import texts_of

UUID = (
    r"(?i)^(?:urn:uuid:)?\{?([0-9a-f]{8})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{4})-?"
    r"([0-9a-f]{12})\}?$"
)
_WHOLE = r"0|-?[1-9][0-9]{0,17}"
# How pandas and R write a whole number that was a float. Without the sign, 1e5 may be hexadecimal.
_AS_FLOAT = r"-?(?:(?:0|[1-9][0-9]{0,99})\.0+|[1-9](?:\.[0-9]+)?[eE]\+[01]?[0-9])"
# No job has this seed, so an audit is independent of the samples that training draws.
_AUDIT_SEED = -20_011
_CELLS_AT_ONCE = 2_000_000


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
    for at, text in enumerate(texts):
        if text:
            prints[at] = int(text) % 2**64 if whole[at] else _hash(text)
    return spread(codes, np.where(whole, mix(prints), prints), 0, np.uint64)


def column_fingerprints(frame: pd.DataFrame, name: str | None) -> np.ndarray:
    """The `fingerprint_values` of a frame's column, or zeros if it has none of that name."""
    found = match_column(frame, name)
    return np.zeros(len(frame), np.uint64) if found is None else fingerprint_values(frame[found])


def draws(keys: np.ndarray, seed: int) -> np.ndarray:
    """A uniform uint64 for each key, which it draws in every run with this seed."""
    return pd.util.hash_array(keys ^ pd.util.hash_array(np.array([seed])))


def plain_ids(cells: pd.Series) -> pd.Series:
    """Ids as an output has them: whole numbers if they are typed so, and else text or a gap.

    A whole number loses what a float added to it. All other text keeps its spelling.

    >>> plain_ids(pd.Series([7.0, None])).tolist()
    [7, <NA>]
    >>> plain_ids(pd.Series(["007", "7.0", "1e+05", "1.10", " "])).tolist()
    ['007', '7', '100000', '1.10', nan]
    """
    if cells.dtype.kind in "iuf":
        numbers = cells.dropna()
        if ((numbers % 1 == 0) & (numbers.abs() < 2**63)).all():
            return cells.astype("Int64")
    if not isinstance(cells.dtype, pd.StringDtype):
        cells = cells.astype(object).map(_as_text, na_action="ignore")
    text = cells.astype("str").str.strip()
    if (floats := text.str.fullmatch(_AS_FLOAT)).any():
        text[floats] = text[floats].map(_without_float).array
    return text.mask(text == "")


def canonical_ids(cells: pd.Series) -> pd.Series:
    """The one spelling of each id, as text or a gap. Two ids are the same if these are equal.

    Leading zeros and case count, since two real ids may differ in no more, except in a UUID.

    >>> canonical_ids(pd.Series([1000.0, "007", "Ab", "{0A1B2C3D00004000800000000000000F}"])).tolist()
    ['1000', '007', 'Ab', '0a1b2c3d-0000-4000-8000-00000000000f']
    """
    text = plain_ids(cells).astype("str")
    if (uuids := text.str.fullmatch(UUID)).any():
        dashed = text[uuids].str.replace(UUID, r"\1-\2-\3-\4-\5", regex=True)
        text[uuids] = dashed.str.lower().array
    return text


def id_keys(cells: pd.Series) -> np.ndarray:
    """A uint64 for each of the `canonical_ids`, and 0 for a gap. It is the same in every run."""
    ids = plain_ids(cells)
    keys, others = np.zeros(len(ids), np.uint64), ids.notna().to_numpy()
    # Most ids are numbers, for which no text need be made.
    whole = (
        ids.between(1 - 10**18, 10**18 - 1) if ids.dtype.kind == "i" else ids.str.fullmatch(_WHOLE)
    )
    whole = whole.to_numpy(bool, na_value=False)
    numbers = pa.array(ids[whole]).cast(pa.int64()).to_numpy()
    keys[whole], others = mix(numbers.view(np.uint64)), others & ~whole
    if others.any():
        texts = canonical_ids(ids[others]).to_numpy(object)
        keys[others] = pd.util.hash_array(texts, categorize=False)
    return keys


def match_ids(wanted: pd.Series, known: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return `id_keys` of both, by which to join two tables that different systems wrote.

    Spreadsheets drop zeros and databases fold case. So a wanted id that is not known takes the key
    of the one known id that differs in no more, unless that is wanted in its own spelling too.

    >>> wanted, known = match_ids(pd.Series(["7", "8", "ab"]), pd.Series(["007", "08", "008", "AB"]))
    >>> pd.Index(known).get_indexer(wanted).tolist()
    [0, -1, 3]
    """
    keys, known_keys = id_keys(wanted), id_keys(known)
    lost = (keys != 0) & ~pd.Index(keys).isin(known_keys)
    if lost.any():
        others = pd.Series(known_keys, loose_id_keys(known)).drop_duplicates()
        others = others[~others.index.duplicated(keep=False) & ~others.isin(keys)]
        found = others.index.get_indexer(loose_id_keys(wanted[lost]))
        keys[np.flatnonzero(lost)[found >= 0]] = others.to_numpy()[found[found >= 0]]
    return keys, known_keys


def loose_id_keys(cells: pd.Series) -> np.ndarray:
    """A uint64 that is equal for all ids that `match_ids` may join."""
    ids = plain_ids(cells)
    return fingerprint_values(ids if ids.dtype.kind == "i" else canonical_ids(ids).str.lower())


def id_fingerprints(cells: pd.Series) -> np.ndarray:
    """The `fingerprint_values` of the `canonical_ids`, which is how a version remembers rows.

    Before 0.4.0 versions remembered those of the cells, which differ for a respelled UUID.
    """
    ids = plain_ids(cells)
    has_uuids = ids.dtype.kind != "i" and ids.str.fullmatch(UUID).any()
    return fingerprint_values(canonical_ids(ids) if has_uuids else cells)


def audit_marks(ids: pd.Series, flagged: np.ndarray, share: float) -> np.ndarray:
    """Mask the unflagged rows that are drawn for review. A larger share keeps a smaller one's."""
    return (draws(id_keys(ids), _AUDIT_SEED) / 2.0**64 < share) & ~flagged


def value_hashes(frame: pd.DataFrame, skip: Iterable[object] = ()) -> np.ndarray:
    """A uint64 for each row, from its cells as they were read and the names of their columns.

    The order of the columns does not matter, nor does a column in which the row has a gap.
    """
    skipped = {name_key(name) for name in skip if name is not None}
    sums = np.zeros(len(frame), np.uint64)
    for name, cells in frame.items():
        if name_key(name) not in skipped:
            sums += _terms(_raw_words(cells), fingerprint_values([name_key(name)]))
    return sums


def row_keys(hashes: np.ndarray, turns: np.ndarray) -> pd.Series:
    """The ``row_key`` of rows without an id, from `value_hashes` and each one's turn among equals."""
    keys = mix(hashes + turns.astype(np.uint64))
    return pd.Series([f"{key:016x}" for key in keys.tolist()], dtype="str")


def row_key_sums(keys: pd.Series) -> np.ndarray:
    """Undo `row_keys`: return the sum of each row's hash and its turn.

    >>> row_key_sums(row_keys(np.uint64([40]), np.array([2]))).tolist()
    [42]
    """
    words = np.frombuffer(bytes.fromhex("".join(keys.tolist())), ">u8").astype(np.uint64)
    for shift, factor in ((31, 0x94D049BB133111EB), (27, 0xBF58476D1CE4E5B9), (30, 1)):
        words = words ^ (words >> np.uint64(shift)) ^ (words >> np.uint64(2 * shift))
        words = words * np.uint64(pow(factor, -1, 2**64))
    return words - np.uint64(0x9E3779B97F4A7C15)


def feature_hashes(values: Any) -> np.ndarray:
    """A uint64 for each encoded row, dense or CSR, from its features and the texts that it carries."""
    factors = np.random.default_rng(0).integers(2**63, size=values.shape[1], dtype=np.uint64)
    factors = factors * np.uint64(2) + np.uint64(1)

    def bits(cells: np.ndarray) -> np.ndarray:
        # Every NaN, and both zeros, must look alike.
        alike = np.where(np.isnan(cells), np.nan, cells + 0).astype(np.float32)
        return alike.view(np.uint32).astype(np.uint64)

    if sparse.issparse(values):
        return row_sums(bits(values.data) * factors[values.indices], values.indptr)
    hashes = np.zeros(len(values), np.uint64)
    for texts in texts_of(values).values():  # whose features are only their lengths
        spelled = np.array([text.encode(errors="replace") for text in texts.strings], object)
        hashes = hashes * np.uint64(3) + pd.util.hash_array(spelled)
    step = max(1, _CELLS_AT_ONCE // values.shape[1])
    for start in range(0, len(values), step):
        hashes[start : start + step] += bits(values[start : start + step]) @ factors
    return hashes


# A row's fingerprint is `mix` of the sum of its cells' terms. A cell's term comes from a 64-bit word
# for its value and a salt for its column.


def column_terms(column: Column, cells: pd.Series, salt: np.ndarray) -> np.ndarray:
    """The term for each cell of a feature column, which is the same in every file format."""
    if column.kind in ("category", "text"):
        words = map_cells(cells, lambda v: _hash(category_key(v) or ""), _hash(""), np.uint64)
    elif column.kind == "date":
        seconds = np.nan_to_num(column.parse(cells)[0], nan=-(2.0**62))
        words = np.round(seconds).astype(np.int64).view(np.uint64)
    elif column.kind == "vector":
        places = mix(np.arange(column.length, dtype=np.uint64))
        words = number_terms(column.encode(cells).values, places).sum(axis=1)
    else:
        return number_terms(column.parse(cells)[0], salt)
    return _terms(words, salt)


def number_terms(numbers: np.ndarray, salts: np.ndarray) -> np.ndarray:
    """The term for each number, from its bits as a float32, which every file format preserves."""
    with np.errstate(over="ignore"):
        single = numbers.astype(np.float32) + np.float32(0)  # -0.0 becomes 0.0
    words = np.where(np.isfinite(single), single.view(np.uint32), 0x7FC00000)
    return _terms(words.astype(np.uint64), salts)


def name_salts(names: Iterable[str]) -> np.ndarray:
    return np.array([_hash(name_key(name)) for name in names], np.uint64)


def row_sums(terms: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Add up the terms of a CSR matrix's cells by row, modulo 2**64."""
    return np.diff(np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms)])[bounds])


def mix(words: np.ndarray) -> np.ndarray:
    """The SplitMix64 step (Steele, Lea and Flood 2014), a bijection on uint64."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def _terms(words: np.ndarray, salts: np.ndarray) -> np.ndarray:
    """What each cell adds to its row. A zero adds nothing, so sparse rows equal dense ones."""
    return np.where(words == 0, np.uint64(0), mix(words ^ salts))


def _hash(text: str) -> int:
    digest = blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def _raw_words(cells: pd.Series) -> np.ndarray:
    """A word for each cell, 0 for a gap. A number has the same among numbers and among words."""
    if cells.dtype.kind in "iuf":
        numbers, words = cells.to_numpy(float, na_value=np.nan), np.zeros(len(cells), np.uint64)
        if isinstance(cells.dtype, pd.SparseDtype):  # a file lists only the columns that it uses
            numbers = np.where(numbers == 0, np.nan, numbers)
    else:
        codes, texts = pd.factorize(cells.astype("str"))
        numeric = texts.where(pd.to_numeric(texts, errors="coerce").notna())
        numbers = spread(codes, numeric.to_numpy(object, na_value=np.nan).astype(float), np.nan)
        words = fingerprint_values(cells)
    return np.where(np.isnan(numbers), words, mix((numbers + 0.0).view(np.uint64)))


def _as_text(value: object) -> str:
    return str(value).encode(errors="backslashreplace").decode()  # JSON can hold half a character


def _without_float(text: str) -> str:
    number = Decimal(text)
    return str(int(number)) if number == int(number) else text


def _fits_int64(text: str) -> bool:
    digits = text.removeprefix("-")
    if not (digits.isascii() and digits.isdigit() and len(digits) <= 19):
        return False
    return -(2**63) <= int(text) < 2**63
