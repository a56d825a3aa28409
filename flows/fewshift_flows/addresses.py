from fewshift_flows.settings import HOST, MLFLOW_PORT, PREFECT_PORT, prefect_url  # noqa: F401  # TEMP
