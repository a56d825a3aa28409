"""MLflow's entry point to a fewshift model. A copy of this file travels with every version.

The installed fewshift reads the model, so one process can hold versions of different ages. The
copy of the library stored beside the model is used only where none is installed.
"""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any


def _load_pyfunc(path: str) -> Any:
    installed = find_spec("fewshift")
    if installed is None or installed.origin is None:
        sys.path.append(str(Path(path) / "library.zip"))
    from fewshift.pyfunc import load

    return load(path)
