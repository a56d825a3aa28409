"""From a job's locations to validated tables: `ingest` reads, `admit` and `check_tables` judge."""

from fewshift.intake._admission import admit
from fewshift.intake._advice import first_look, label_advice
from fewshift.intake._fair_labels import FairLabels, fair_labels, has_label_keys, relabelled
from fewshift.intake._late_labels import WEIGHT, join_labels, label_rows, named_labels
from fewshift.intake._reading import ingest
from fewshift.intake._screening import Screening
from fewshift.intake._settling import unchanging, unfinished
from fewshift.intake._tables import Delivery, Tables
from fewshift.intake._validation import (
    check_tables,
    ensure_contract,
    roles_in,
    source_schema,
    training_roles,
    validated,
)
from fewshift.intake._watching import split_stream

__all__ = [
    "WEIGHT",
    "Delivery",
    "FairLabels",
    "Screening",
    "Tables",
    "admit",
    "check_tables",
    "ensure_contract",
    "fair_labels",
    "first_look",
    "has_label_keys",
    "ingest",
    "join_labels",
    "label_advice",
    "label_rows",
    "named_labels",
    "relabelled",
    "roles_in",
    "source_schema",
    "split_stream",
    "training_roles",
    "unchanging",
    "unfinished",
    "validated",
]
