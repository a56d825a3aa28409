"""Batches that wait on disk between two stages, so that memory does not grow with the rows."""

import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class Spool(Generic[T]):
    """Items in a file without a name, of which even a killed process leaves nothing behind.

    >>> spool = Spool(range(3))
    >>> list(spool), len(spool)
    ([0, 1, 2], 3)
    """

    def __init__(self, items: Iterable[T]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self.close = weakref.finalize(self, self._file.close)
        self._starts = []
        for item in items:
            self._starts.append(self._file.tell())
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)

    def __iter__(self) -> Iterator[T]:
        for start in self._starts:
            self._file.seek(start)
            yield pickle.load(self._file)

    def __len__(self) -> int:
        return len(self._starts)
