"""Files and databases to tables, and tables to files."""

from fewshift.readers._files import list_files
from fewshift.readers._options import ReadOptions, SqlQuery
from fewshift.readers._read import Location, read_batches, read_bytes, read_table
from fewshift.readers._table import Table, combine
from fewshift.readers._write import write_table

__all__ = [
    "Location",
    "ReadOptions",
    "SqlQuery",
    "Table",
    "combine",
    "list_files",
    "read_batches",
    "read_bytes",
    "read_table",
    "write_table",
]
