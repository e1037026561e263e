"""Each measurement runs in new processes, so that it has the device and its peak memory alone."""

import multiprocessing
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

_SPAWN = multiprocessing.get_context("spawn")


class Result(NamedTuple):
    name: str
    steps_per_second: float
    """In all, over seeds and processes."""
    host_bytes: int
    device_bytes: int = 0
    note: str = ""


def isolated[T](task: Callable[[], T]) -> T:
    with ProcessPoolExecutor(1, _SPAWN) as process:
        return process.submit(task).result()


def side_by_side[T](task: Callable[[Callable[[], object]], T], processes: int) -> list[T]:
    """Each copy of `task` is given a function that waits until all have called it."""
    with _SPAWN.Manager() as manager, ProcessPoolExecutor(processes, _SPAWN) as pool:
        barrier = manager.Barrier(processes, timeout=900)
        return [job.result() for job in [pool.submit(task, barrier.wait) for _ in range(processes)]]


def peak_host_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
