"""What the user can say about a source."""

import codecs
import re
from dataclasses import dataclass

from fewshift.errors import InputError
from fewshift.tables.limits import GIGABYTES

_CHOICES = {
    "format": ("csv", "parquet", "excel", "jsonl", "svmlight"),
    "decimal": (".", ","),
    "thousands": (",", ".", " ", "'"),
    "date_order": ("dmy", "mdy", "ymd"),
}


class TableTooLarge(InputError):
    """A table that would take more memory than ``max_gigabytes`` allows."""


@dataclass(frozen=True)
class ReadOptions:
    """The keys under ``read:`` in a job file. What is None is found from the file.

    ``header`` is the line that names the columns, from 1, or 0 if none does. ``sheet`` is a name,
    or a position from 1. ``missing`` adds spellings of a gap, in every column, and
    ``not_missing`` keeps words such as NA and None as categories.

    >>> ReadOptions(thousands=".", missing=(-999,)).decimal_mark
    ','
    """

    format: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    header: int | None = None
    sheet: str | int | None = None
    date_order: str | None = None
    missing: tuple[str | int | float, ...] = ()
    max_gigabytes: float = GIGABYTES
    not_missing: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for key in ("missing", "not_missing"):
            words = getattr(self, key)
            words = words if isinstance(words, list | tuple) else [words]
            object.__setattr__(self, key, tuple(str(word).strip() for word in words))
        if {"", *self.missing} & {*self.not_missing}:
            self._refuse("not_missing", "words that are not listed as `missing`")
        if self.delimiter in ("tab", "\\t"):
            object.__setattr__(self, "delimiter", "\t")
        for key, values in _CHOICES.items():
            if getattr(self, key) not in (None, *values):
                self._refuse(key, f"one of {', '.join(map(repr, values))}")
        if self.delimiter is not None and not re.fullmatch(r"[\t\x01\x1f -!#-~]", self.delimiter):
            self._refuse("delimiter", "one ASCII character, or `tab`")
        if self.decimal and self.decimal == self.thousands:
            self._refuse("thousands", "another mark than `decimal`")
        if self.header is not None and (not isinstance(self.header, int) or self.header < 0):
            self._refuse("header", "a line number, or 0 for a file without a header")
        if not self.max_gigabytes > 0:
            self._refuse("max_gigabytes", "above 0")
        try:
            if self.encoding is not None:
                "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            self._refuse("encoding", "a name such as utf-8, utf-16 or windows-1252")

    def _refuse(self, key: str, wanted: str) -> None:
        raise InputError(f"`read.{key}` is {getattr(self, key)!r}. It must be {wanted}.") from None

    @property
    def decimal_mark(self) -> str | None:
        """The decimal mark as given, or as the thousands mark implies."""
        return self.decimal or {",": ".", ".": ","}.get(self.thousands or "")


@dataclass(frozen=True)
class SqlQuery:
    """A query on the database whose SQLAlchemy URL is in the environment variable ``url_env``.

    >>> SqlQuery("WAREHOUSE_URL", "select * from scans order by id").url_env
    'WAREHOUSE_URL'
    """

    url_env: str
    query: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", self.url_env):
            # The value is left out: it may well be the URL itself, with its password.
            raise InputError(
                "`url_env` must be the name of an environment variable that holds the database "
                "URL, such as DATABASE_URL, and not the URL itself."
            )
