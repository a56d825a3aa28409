"""Files and databases to tables, and tables to files."""

from fewshift.readers._files import list_files
from fewshift.readers._options import ReadOptions, SqlQuery, TableTooLarge
from fewshift.readers._read import (
    Location,
    read_batches,
    read_bytes,
    read_table,
    split_location,
    stream_tables,
    unpacked_size,
)
from fewshift.readers._sql import database
from fewshift.readers._storage import (
    Stamp,
    absolute,
    file_stamp,
    is_url,
    open_file,
    storage,
    whole_file,
)
from fewshift.readers._table import Table, combine
from fewshift.readers._write import write_table

__all__ = [
    "Location",
    "ReadOptions",
    "SqlQuery",
    "Stamp",
    "Table",
    "TableTooLarge",
    "absolute",
    "combine",
    "database",
    "file_stamp",
    "is_url",
    "list_files",
    "open_file",
    "read_batches",
    "read_bytes",
    "read_table",
    "split_location",
    "storage",
    "stream_tables",
    "unpacked_size",
    "whole_file",
    "write_table",
]
