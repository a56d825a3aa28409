"""Data frames, arrays and sparse matrices as tables, and back."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from fewshift.errors import InputError

# Cells that are converted to float64 at a time: 4 MB, which stays in the cache.
_BLOCK_CELLS = 500_000


def positional_names(width: int) -> list[str]:
    return [f"x{position}" for position in range(width)]


def as_frame(rows: Any) -> Any:
    """Any data frame as a pandas DataFrame with the same names. Anything else is returned as it is.

    >>> import pyarrow as pa
    >>> as_frame(pa.table({"age": [31], "site": ["north"]})).columns.tolist()
    ['age', 'site']
    """
    if isinstance(rows, np.ndarray):
        return pd.DataFrame(rows) if rows.dtype.names else rows
    if isinstance(rows, pd.DataFrame | list | tuple | None) or sparse.issparse(rows):
        return rows
    if isinstance(rows, pa.RecordBatch | pa.RecordBatchReader):
        rows = pa.table(rows)
    import narwhals.stable.v2 as narwhals

    frame = narwhals.from_native(rows, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.collect()
    return frame.to_pandas() if isinstance(frame, narwhals.DataFrame) else rows


def as_table(rows: Any) -> Any:
    """Rows as a pandas DataFrame, a 2-D array or a CSR matrix."""
    if isinstance(rows := as_frame(rows), pd.DataFrame):
        return rows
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


def cells_at(rows: Any, position: int) -> pd.Series:
    """One column of a table, dense, and with each period as its first moment."""
    if sparse.issparse(rows):
        return pd.Series(rows[:, [position]].toarray()[:, 0])
    if not isinstance(rows, pd.DataFrame):
        return pd.Series(rows[:, position], dtype=object if rows.dtype.kind in "OSU" else None)
    cells = rows.iloc[:, position]
    if isinstance(cells.dtype, pd.PeriodDtype):
        return cells.dt.to_timestamp()
    if isinstance(cells.dtype, pd.ArrowDtype) and pa.types.is_dictionary(cells.dtype.pyarrow_dtype):
        return cells.astype(object).astype("category")
    return cells.sparse.to_dense() if isinstance(cells.dtype, pd.SparseDtype) else cells


def dtypes_of(rows: Any) -> list[Any]:
    """The dtype of each column of a table."""
    return rows.dtypes.tolist() if isinstance(rows, pd.DataFrame) else [rows.dtype] * rows.shape[1]


def is_plain(dtype: Any) -> bool:
    """Whether a column holds numbers that NumPy takes as they are."""
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub"


def number_blocks(rows: Any, positions: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Plain number columns of a frame or array as float64, a few rows at a time."""
    if not len(positions):
        return
    whole = len(positions) == rows.shape[1] and bool((np.diff(positions) == 1).all())
    framed = isinstance(rows, pd.DataFrame)
    if framed and not whole:
        rows = rows.iloc[:, positions]
    # Slicing a frame costs a little for each column, so wide frames take longer blocks.
    step = max(2048 if framed else 1, _BLOCK_CELLS // len(positions))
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
    height, bounds = matrix.shape[0], map(slice, matrix.indptr[:-1], matrix.indptr[1:])
    columns = {
        name: pd.arrays.SparseArray.from_indices(
            matrix.data[cells], matrix.indices[cells], height, fill_value=0.0
        )
        for name, cells in zip(names or positional_names(matrix.shape[1]), bounds, strict=True)
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(height), copy=False)


def sparse_columns(table: Any, positions: Any) -> sparse.csr_matrix:
    """Columns of a CSR matrix, or sparse ones of a frame. As in `to_coo`, an absent cell is 0."""
    shape = (table.shape[0], len(positions))
    if not len(positions):
        return sparse.csr_matrix(shape)
    if sparse.issparse(table):
        matrix = table.copy() if shape == table.shape else table[:, positions]
        matrix.sum_duplicates()
        return matrix
    arrays = [column.array for _, column in table.iloc[:, positions].items()]
    rows = [array.sp_index.to_int_index().indices for array in arrays]
    starts = np.concatenate([[0], np.cumsum([len(some) for some in rows])])
    values = np.concatenate([array.sp_values for array in arrays]).astype(np.float64)
    return sparse.csc_matrix((values, np.concatenate(rows), starts), shape=shape).tocsr()
