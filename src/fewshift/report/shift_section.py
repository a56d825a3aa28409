from fewshift.report.shift import shift_verdict  # noqa: F401  # TEMP
