"""Where servers listen: those that fewshift starts, and the user's own Prefect."""

import os
import tomllib
from pathlib import Path

HOST = "127.0.0.1"
PREFECT_PORT, MLFLOW_PORT = 4200, 5000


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
