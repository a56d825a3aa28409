"""From a job's locations to validated tables: settling, reading, watching, late labels."""

from fewshift_flows.intake.late_labels import WEIGHT, join_by_values
from fewshift_flows.intake.reading import read_tables
from fewshift_flows.intake.screening import Screening
from fewshift_flows.intake.tables import Tables
from fewshift_flows.intake.validation import check_tables, ensure_contract, training_roles

__all__ = [
    "WEIGHT",
    "Screening",
    "Tables",
    "check_tables",
    "ensure_contract",
    "join_by_values",
    "read_tables",
    "training_roles",
]
