"""How Numba compiles the loops that NumPy would make slow."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

from numba import njit


def kernel(*, reorder: bool = False, inner: bool = False) -> Callable[[Callable], Any]:
    """Compile without the GIL.

    ``reorder`` lets sums be taken in any order, which vector loops need. ``inner`` marks a function
    that is called from kernels alone: it compiles faster without an entry point for Python.
    """
    options: dict[str, Any] = {
        "nogil": True,
        "error_model": "numpy",
        "fastmath": {"reassoc", "contract", "nsz", "nnan", "ninf"} if reorder else False,
        "no_cfunc_wrapper": True,
        "no_cpython_wrapper": inner,
    }

    def compile_lazily(function: Callable) -> Any:
        try:
            return njit(cache=not inner, **options)(function)
        except RuntimeError:  # no writable cache folder, as in a read-only container
            _say_uncached()
            return njit(**options)(function)

    return compile_lazily


@cache
def _say_uncached() -> None:
    logging.getLogger("fewshift").warning(
        "Neither fewshift's folder nor the home folder can be written, so every process compiles "
        "its loops again, which takes some seconds. Set NUMBA_CACHE_DIR to a folder that can be."
    )
