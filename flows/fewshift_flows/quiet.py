from fewshift_flows.settings import quieten_libraries  # noqa: F401  # TEMP
