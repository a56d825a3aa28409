"""What runs the stages of a training. This one stays in the process; the flow has its own."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")

Work = tuple[str, Callable[[Any], T]]
"""A title for people, and a picklable call that lacks only the data which a fan-out shares."""


class Runner:
    """Runs each stage as a plain call, and its units on ``n_jobs`` threads; −1 is every core."""

    def __init__(self, n_jobs: int | None = None) -> None:
        self.n_jobs = n_jobs or 1

    def stage(self, name: str, function: Callable[..., T], *arguments: Any) -> T:
        """Run one stage, and return its result."""
        return function(*arguments)

    def fan_out(self, shared: Any, work: Sequence[Work[T]]) -> list[T]:
        """Do the units of a stage side by side, and return their results in order."""
        threads = self.n_jobs if self.n_jobs > 0 else (os.cpu_count() or 1) + 1 + self.n_jobs
        if threads <= 1:
            return [call(shared) for _, call in work]
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(lambda unit: unit[1](shared), work))


@dataclass
class Within(Runner):
    """Runs a whole training inside one stage of ``outer``, which still fans its units out."""

    outer: Runner
    title: str

    def fan_out(self, shared: Any, work: Sequence[Work[T]]) -> list[T]:
        return self.outer.fan_out(shared, [(f"{self.title}: {name}", call) for name, call in work])
