"""Column types and encoding: one set of rules for training, checking, predicting and serving."""

from fewshift.columns._cells import GAPS, LOOSE_GAPS, Locate, class_key, setting
from fewshift.columns._column import Column
from fewshift.columns._dates import (
    date_like,
    date_text,
    parse_dates,
    parse_times,
)
from fewshift.columns._fingerprints import fingerprint_values
from fewshift.columns._frames import (
    as_frame,
    cells_at,
    is_plain,
    number_blocks,
    sparse_columns,
    sparse_frame,
)
from fewshift.columns._hints import KEYS, Hints
from fewshift.columns._infer import infer_schema
from fewshift.columns._labels import Labels, encode_labels, match_labels, near_classes
from fewshift.columns._names import (
    KINDS,
    SUGGESTED,
    Roles,
    find_column,
    match_column,
    match_names,
    name_key,
    offer,
)
from fewshift.columns._numbers import (
    as_text,
    parse_numbers,
    turned_to_codes,
)
from fewshift.columns._oddities import Oddities
from fewshift.columns._quantities import SECONDS, clock_format
from fewshift.columns._schema import Encoded, Schema
from fewshift.columns._target import for_target
from fewshift.columns._typist import Typist, all_match
from fewshift.columns._vectors import lists_as_text, short_list

__all__ = [
    "GAPS",
    "KEYS",
    "KINDS",
    "LOOSE_GAPS",
    "SECONDS",
    "SUGGESTED",
    "Column",
    "Encoded",
    "Hints",
    "Labels",
    "Locate",
    "Oddities",
    "Roles",
    "Schema",
    "Typist",
    "all_match",
    "as_frame",
    "as_text",
    "cells_at",
    "class_key",
    "clock_format",
    "date_like",
    "date_text",
    "encode_labels",
    "find_column",
    "fingerprint_values",
    "for_target",
    "infer_schema",
    "is_plain",
    "lists_as_text",
    "match_column",
    "match_labels",
    "match_names",
    "name_key",
    "near_classes",
    "number_blocks",
    "offer",
    "parse_dates",
    "parse_numbers",
    "parse_times",
    "setting",
    "short_list",
    "sparse_columns",
    "sparse_frame",
    "turned_to_codes",
]
