"""The settings that fewshift gives Prefect, MLflow and Great Expectations, and takes from them."""

import gc
import logging
import os
import tomllib
from pathlib import Path

# Where the servers that fewshift starts listen.
HOST = "127.0.0.1"
PREFECT_PORT, MLFLOW_PORT = 4200, 5000

# Defaults only: a variable that the user has set is left alone.
_DEFAULTS = {
    # No outside traffic.
    "DO_NOT_TRACK": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    # No library noise. Prefect still stores INFO logs; only its console is quiet.
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    # MLflow would wait four minutes for a server that is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
    # MLflow would copy the lock file of whatever project is in the current folder into the model.
    "MLFLOW_UV_AUTO_DETECT": "false",
}

# Python's default of 700 has the libraries' many objects searched over and over while they load.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def quieten_libraries() -> None:
    """Keep the libraries quiet and off the network. Call it before they are imported."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    for key, value in _DEFAULTS.items():
        os.environ.setdefault(key, value)
    for name in ("alembic", "urllib3"):
        logging.getLogger(name).setLevel(logging.ERROR)


def prefect_url() -> str:
    """Return ``PREFECT_API_URL`` from the environment or from Prefect's active profile, or "".

    Prefect itself cannot be asked: importing it fixes its settings, before we know of our server.
    """
    if (url := os.environ.get("PREFECT_API_URL")) is not None:
        return url
    home = Path(os.environ.get("PREFECT_HOME", "~/.prefect"))
    path = Path(os.environ.get("PREFECT_PROFILES_PATH", home / "profiles.toml")).expanduser()
    stored = tomllib.loads(path.read_text(encoding="utf-8")) if path.is_file() else {}
    active = os.environ.get("PREFECT_PROFILE") or stored.get("active")
    return stored.get("profiles", {}).get(active, {}).get("PREFECT_API_URL", "")
