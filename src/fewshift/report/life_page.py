from fewshift.report.life import write_life_page  # noqa: F401  # TEMP
