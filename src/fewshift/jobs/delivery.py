"""TEMP"""

from fewshift.jobs.ingest import Ingested as Delivery  # noqa: F401  # TEMP
from fewshift.jobs.rows import Tables  # noqa: F401  # TEMP
