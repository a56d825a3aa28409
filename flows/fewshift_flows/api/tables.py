"""Handing data frames to a child process. A flow's parameters cannot hold one, so it gets a file."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fewshift.errors import FewshiftError, InputError

_TABLE_KEYS = ("source", "target", "watch", "labels", "pool", "transfer", "input", "table")


class Handover:
    """Spells arguments as a job file would, with each data frame saved in ``folder``."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._names: dict[str, str] = {}

    def plain(self, value: Any, key: str = "") -> Any:
        if isinstance(value, Mapping):
            return {str(name): self.plain(item, name) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.plain(item) for item in value]
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if getattr(value, "shape", None) == ():  # a NumPy scalar
            value = value.item()
        if key in ("positive", "default_label") and value is not None:
            return str(value)
        if value is None or isinstance(value, str | int | float):
            return value
        if key in _TABLE_KEYS and hasattr(value, "columns"):
            return self._saved(value, key)
        raise InputError(
            f"A job cannot hold a {type(value).__name__}. A table is a data frame, a path or a "
            "query, and an estimator is named as module:attribute."
        )

    def _saved(self, table: Any, key: str) -> str:
        import pyarrow as pa

        from fewshift.tables.frames import as_frame

        frame, path = as_frame(table).rename(columns=str), self._folder / f"{key}.parquet"
        if frame.columns.has_duplicates:
            twice = frame.columns[frame.columns.duplicated()][0]
            raise InputError(f"The data frame {key!r} has two columns named {twice!r}.")
        named = [name for name in frame.index.names if name is not None and name not in frame]
        frame = frame.reset_index(named) if named else frame
        for name in frame.columns[frame.dtypes == "object"]:
            try:
                pa.array(frame[name], from_pandas=True)
            except (pa.ArrowException, OverflowError):  # as in a CSV file, a mixed column is text
                frame[name] = frame[name].astype("str")
        frame.to_parquet(path, index=False)
        os.utime(path, (0, 0))  # it is complete, so no run need wait for it to settle
        self._names[str(path)] = f"the data frame {key!r}"
        return str(path)

    def renamed(self, result: Any) -> Any:
        """Speak of the data frames, and not of their files, in all the text of a result."""
        if isinstance(result, dict):
            return {key: self.renamed(value) for key, value in result.items()}
        if isinstance(result, list | tuple):
            return [self.renamed(value) for value in result]
        for path, name in self._names.items() if isinstance(result, str) else ():
            result = result.replace(path, name)
        return result


@contextmanager
def handover() -> Iterator[Handover]:
    with tempfile.TemporaryDirectory(prefix="fewshift-") as folder:
        tables = Handover(Path(folder))
        try:
            yield tables
        except FewshiftError as error:
            error.args = tuple(tables.renamed(error.args))
            raise
