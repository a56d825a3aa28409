"""Running the command line as a user would, for the benchmarks of the whole product."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

FEWSHIFT = str(Path(sys.executable).with_name("fewshift"))


def fewshift(folder: Path, *arguments: object) -> dict[str, Any]:
    command = [FEWSHIFT, *map(str, arguments), "--json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)


def measured(folder: Path, *arguments: object) -> tuple[float, float]:
    """Wall seconds of a command, and the peak gigabytes of it and its servers together."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([FEWSHIFT, *map(str, arguments)], cwd=folder, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.1)
    if process.returncode:
        raise SystemExit(f"fewshift {arguments[0]} failed")
    return time.perf_counter() - start, peak / 1e9


@contextmanager
def background(command: list[str], folder: Path, **options: Any) -> Iterator[psutil.Popen]:
    with (folder / "background.log").open("a") as log:
        process = psutil.Popen(command, cwd=folder, stdout=log, stderr=log, **options)
    try:
        yield process
    finally:
        family = [process, *process.children(recursive=True)]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.terminate()
        for member in psutil.wait_procs(family, timeout=20)[1]:
            member.kill()
