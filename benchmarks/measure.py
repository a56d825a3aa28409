"""Time and memory of a call."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any


def seconds(call: Callable[[], object], repeats: int = 3) -> float:
    """The best wall time of several calls, so that the first may warm caches."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_gigabytes(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """The result of a module-level function and the peak memory of a new process that ran it."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, arguments).result()


def _with_peak(function: Callable[..., Any], arguments: tuple) -> tuple[Any, float]:
    result = function(*arguments)
    if sys.platform != "linux":
        return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9
    # On Linux ru_maxrss starts from the parent's peak; VmHWM belongs to this process alone.
    status = Path("/proc/self/status").read_text()
    return result, int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9
