"""A table with its lineage: a digest, and the file and line of each row."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fewshift.errors import InputError
from fewshift.findings import Finding, listed
from fewshift.tables.cells import Place
from fewshift.tables.frames import sparse_columns, sparse_frame
from fewshift.tables.names import match_names, name_key


@dataclass(frozen=True)
class File:
    """One source of rows, what it calls a row, and the keys of its column names."""

    origin: str
    unit: str
    keys: frozenset[str]


@dataclass(frozen=True, eq=False)
class Table:
    """Rows indexed from 0. ``origin`` is safe to log.

    ``places`` has for each row its position in ``files`` and its line or row number there.

    >>> Table.of(pd.DataFrame({"age": [31, 47]}), "patients").take([1]).locate(0)
    'row 2 of patients'
    """

    frame: pd.DataFrame
    digest: str
    origin: str
    notes: tuple[Finding, ...] = ()
    files: tuple[File, ...] = ()
    places: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), int), repr=False)

    def __post_init__(self) -> None:
        if not self.files or len(self.places) != len(self.frame):  # then the rows count from 1
            own = self.numbered(self.frame, self.origin, "row", np.arange(len(self.frame)) + 1)
            object.__setattr__(self, "files", own.files)
            object.__setattr__(self, "places", own.places)

    @classmethod
    def of(cls, frame: pd.DataFrame, origin: str = "the table") -> "Table":
        """A table from a frame in memory."""
        frame = frame.reset_index(drop=True)
        return cls(frame, digest(frame), origin)

    @classmethod
    def numbered(cls, frame: pd.DataFrame, origin: str, unit: str, numbers: np.ndarray) -> "Table":
        """Rows of one file with their line or row numbers there, and as yet without a digest."""
        file = File(origin, unit, frozenset(map(name_key, frame.columns.tolist())))
        return cls(
            frame, "", origin, (), (file,), np.column_stack([np.zeros_like(numbers), numbers])
        )

    def locate(self, position: int) -> Place:
        """A row as its owner finds it, such as "line 7 of scans.csv"."""
        index, number = self.places[position]
        file = self.files[index]
        place = Place(f"{file.unit} {number:,} of {file.origin}")
        place.file = file.origin
        return place

    def take(self, rows: Any) -> "Table":
        """The rows at these positions, or where this mask is true."""
        positions = np.arange(len(self.frame))[rows]
        frame = self.frame.iloc[positions].reset_index(drop=True)
        return replace(self, frame=frame, digest=digest(frame), places=self.places[positions])

    def files_lacking(self, names: Sequence[str]) -> dict[str, list[str]]:
        """For each of these columns that only some of the rows' files have, the other files."""
        if len(self.files) < 2:
            return {}
        files = [self.files[index] for index in np.unique(self.places[:, 0])]
        lacking = {
            name: [file.origin for file in files if key not in file.keys]
            for name, key in zip(names, map(name_key, names), strict=True)
        }
        return {name: origins for name, origins in lacking.items() if origins}

    def rows_from(self, origins: Sequence[str]) -> int:
        """How many of the rows come from these files."""
        indices = [index for index, file in enumerate(self.files) if file.origin in origins]
        return int(np.isin(self.places[:, 0], indices).sum())


def digest(frame: pd.DataFrame) -> str:
    """32 hexadecimal digits from the names and values, whatever file they were read from."""
    columns = [column for _, column in frame.items()]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        parts = list((pool.map if len(frame) > 50_000 else map)(_column_digest, columns))
    return sha256(b"".join(parts)).hexdigest()[:32]


def combine(
    tables: Sequence[Table], origin: str | None = None, *, optional: str | None = None
) -> Table:
    """The rows of several tables, in order, with columns matched by name as the first spells it.

    A note names each table that lacks a column, other than the ``optional`` one.
    """
    if not tables:
        raise InputError(f"There is no file to read in {origin or 'the folder'}.")
    if len(tables) == 1:
        return tables[0] if origin is None else replace(tables[0], origin=origin)
    names: list[str] = []
    frames = []
    for table in tables:
        frame, own = table.frame, table.frame.columns.tolist()
        if own != names:
            found = match_names(own, names)
            own = [name if at is None else names[at] for name, at in zip(own, found, strict=True)]
            names += [name for name, at in zip(own, found, strict=True) if at is None]
            frame = frame.set_axis(own, axis=1)
        frames.append(frame)
    sparse_names = {
        n for f in frames for n, kind in f.dtypes.items() if isinstance(kind, pd.SparseDtype)
    }
    dense = [name for name in names if name not in sparse_names]
    notes = [note for table in tables for note in table.notes]
    expected = [n for n in dense if optional is None or name_key(n) != name_key(optional)]
    for table, frame in zip(tables, frames, strict=True):
        if lacking := [name for name in expected if name not in frame.columns]:
            text = f"{table.origin} lacks {listed(lacking)}, which other files have."
            notes.append(
                Finding("file_lacks_columns", text, columns=tuple(lacking), file=table.origin)
            )
    parts = [f[[n for n in dense if n in f.columns]] for f in frames] if sparse_names else frames
    frame = _stacked(parts, dense)
    if sparse_names:
        frame = pd.concat(
            [frame, _stacked_sparse(frames, [n for n in names if n in sparse_names])], axis=1
        )
    frame.attrs = _common_attrs([table.frame.attrs for table in tables])
    files: list[File] = []
    places = []
    for table in tables:
        places.append(table.places + np.array([len(files), 0]))
        files += table.files
    return Table(
        frame,
        sha256("".join(table.digest for table in tables).encode()).hexdigest()[:32],
        origin or f"{tables[0].origin} and {len(tables) - 1:,} more",
        tuple(notes),
        tuple(files),
        np.concatenate(places),
    )


def _column_digest(column: pd.Series) -> bytes:
    hashed = sha256(f"{column.name}\0{len(column)}\0".encode(errors="replace"))
    if isinstance(column.dtype, pd.SparseDtype):
        parts = [column.array.sp_index.to_int_index().indices, column.array.sp_values]
    elif isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiubMm":
        parts = [column.to_numpy()]
    else:
        text = pa.array(column.astype("str").array, from_pandas=True).cast(pa.large_string())
        text = text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
        lengths = pc.binary_length(text).fill_null(-1).to_numpy()
        whole = pa.LargeListArray.from_arrays([0, len(text)], text.fill_null(""))
        joined = pc.binary_join(whole, pa.scalar("", pa.large_string()))[0].as_buffer()
        parts = [lengths, np.frombuffer(joined or b"", np.uint8)]
    for part in parts:
        hashed.update(np.ascontiguousarray(part).view(np.uint8).data)
    return hashed.digest()


def _common_attrs(attrs: list[dict]) -> dict:
    """What the reader has noted about any of the files, but for the styles in which they differ."""
    common: dict[str, Any] = {}
    for key in ("durations", "not_missing"):
        common[key] = tuple(dict.fromkeys(word for noted in attrs for word in noted.get(key, ())))
    for key in ("styles", "date_formats"):
        seen: dict[str, set[str]] = {}
        for name, style in (pair for noted in attrs for pair in noted.get(key, {}).items()):
            seen.setdefault(name, set()).add(style)
        # A file without thousands does not contradict one with them.
        agreed = [n for n in seen if len(seen[n]) == 1 or seen[n] == {"1.234,5", "1234,5"}]
        common[key] = {name: min(seen[name]) for name in agreed}
    offsets = common["utc_offsets"] = {}
    for name, found in (pair for noted in attrs for pair in noted.get("utc_offsets", {}).items()):
        offsets[name] = tuple(sorted({*offsets.get(name, ()), *found}))
    return {key: value for key, value in common.items() if value}


def _stacked(frames: list[pd.DataFrame], names: list[str]) -> pd.DataFrame:
    if all(frame.dtypes.equals(frames[0].dtypes) for frame in frames):
        return pd.concat(frames, ignore_index=True)
    # A column without values has no type of its own to force on the other files' values.
    valued = [frame.notna().to_numpy().any(axis=0) for frame in frames]
    filled = [f if kept.all() else f.loc[:, kept] for f, kept in zip(frames, valued, strict=True)]
    kinds: dict[str, list] = {}
    for frame in filled:
        for name, kind in frame.dtypes.items():
            kinds.setdefault(name, []).append(kind)
    # Whole numbers must not turn into floats where a file lacks them: they may be labels or ids.
    exact = {
        name: "boolean" if types[0].kind == "b" else "Int64"
        for name, types in kinds.items()
        if len(types) < len(frames) and {kind.kind for kind in types} in ({"i"}, {"b"})
    }
    if exact:
        filled = [f.astype({n: exact[n] for n in exact if n in f.columns}) for f in filled]
    return pd.concat(filled, ignore_index=True).reindex(columns=names)


def _stacked_sparse(frames: list[pd.DataFrame], names: list[str]) -> pd.DataFrame:
    matrices = []
    for frame in frames:
        positions = frame.columns.get_indexer(names)
        kinds = frame.dtypes.iloc[positions[positions >= 0]]
        if not len(kinds) or not all(isinstance(kind, pd.SparseDtype) for kind in kinds):
            raise InputError("svmlight files cannot be read together with other formats.")
        matrix = sparse_columns(frame, positions[positions >= 0].tolist())
        parts = (matrix.data, np.flatnonzero(positions >= 0)[matrix.indices], matrix.indptr)
        matrices.append(sparse.csr_matrix(parts, (len(frame), len(names))))
    return sparse_frame(sparse.vstack(matrices), names)
