"""Arrays and sparse matrices as tables, and back."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fewshift.errors import InputError

_BLOCK_CELLS = 500_000


def positional_names(width: int) -> list[str]:
    return [f"x{position}" for position in range(width)]


def as_matrix(rows: Any) -> Any:
    """Anything that is not a DataFrame as a 2-D array or a CSR matrix."""
    if not sparse.issparse(rows):
        listed = isinstance(rows, list | tuple)
        matrix = np.asarray(rows)
        rows = np.array(rows, dtype=object) if listed and matrix.dtype.kind in "US" else matrix
    if rows.ndim != 2:
        raise InputError(
            f"Expected a 2D table of rows and columns, but got the shape {rows.shape}. "
            "Reshape your data with reshape(-1, 1) for one column or reshape(1, -1) for one row."
        )
    if rows.dtype.kind == "c":
        raise InputError("Complex data not supported. Give its two parts as two columns.")
    return sparse.csr_matrix(rows) if sparse.issparse(rows) else rows


def is_plain(dtype: Any) -> bool:
    """Whether a column holds numbers that NumPy takes as they are."""
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub"


def number_blocks(rows: Any, positions: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Plain number columns of a frame or array as float64, a few rows at a time."""
    whole = len(positions) == rows.shape[1] and bool((np.diff(positions) == 1).all())
    framed = isinstance(rows, pd.DataFrame)
    if framed and not whole:
        rows = rows.iloc[:, positions]
    # Slicing a frame costs a little for each column, so wide frames take longer blocks.
    step = max(2048 if framed else 1, _BLOCK_CELLS // max(1, len(positions)))
    for start in range(0, len(rows), step):
        span = slice(start, start + step)
        if framed:
            yield span, (rows if len(rows) <= step else rows.iloc[span]).to_numpy(np.float64)
        else:
            yield span, np.asarray(rows[span] if whole else rows[span, positions], np.float64)


def sparse_frame(matrix: Any, names: Sequence[str] | None = None) -> pd.DataFrame:
    """A frame of sparse columns whose absent cells are zeros."""
    matrix = sparse.csc_matrix(matrix, dtype=np.float64)
    matrix.sort_indices()
    columns = {
        name: pd.arrays.SparseArray.from_indices(
            matrix.data[start:end], matrix.indices[start:end], matrix.shape[0], fill_value=0.0
        )
        for name, start, end in zip(
            names or positional_names(matrix.shape[1]),
            matrix.indptr[:-1],
            matrix.indptr[1:],
            strict=True,
        )
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(matrix.shape[0]), copy=False)


def sparse_columns(frame: pd.DataFrame, positions: Sequence[int]) -> sparse.csr_matrix:
    """Sparse columns of a frame as a matrix. As in pandas' own `to_coo`, an absent cell is 0."""
    if not len(positions):
        return sparse.csr_matrix((len(frame), 0))
    arrays = [column.array for _, column in frame.iloc[:, list(positions)].items()]
    rows = [array.sp_index.to_int_index().indices for array in arrays]
    starts = np.concatenate([[0], np.cumsum([len(some) for some in rows])])
    values = np.concatenate([array.sp_values for array in arrays]).astype(np.float64)
    shape = (len(frame), len(arrays))
    return sparse.csc_matrix((values, np.concatenate(rows), starts), shape=shape).tocsr()
