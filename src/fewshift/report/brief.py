from fewshift.report.text import amount  # noqa: F401  # TEMP
