"""TEMP"""

from fewshift.jobs.rows import Tables  # noqa: F401  # TEMP
