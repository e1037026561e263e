"""How many seeds can train at once."""

import resource
import sys
from bisect import bisect_left
from collections.abc import Callable

import psutil

from jaxrl_apdac.interface import InputError
from jaxrl_apdac.training import machine
from jaxrl_apdac.training.machine import Memory, gigabytes

_FILES_PER_SEED = 4  # its lock, and room for its environments and W&B
_FILES_TO_SAVE = 24  # what Orbax has open at once
_FEWEST_FILES = 32


def memory_for(seeds: int, devices: int, one_device: Callable[[int], Memory]) -> Memory:
    """Of the fullest device and of the whole host, with `seeds` dealt over `devices`."""
    needs = [one_device(len(range(first, seeds, devices))) for first in range(min(devices, seeds))]
    device = sum(need.device for need in needs) if machine.on_cpu() else needs[0].device
    return Memory(device, sum(need.host for need in needs), needs[0].shared)


def seeds_at_once(
    seeds: int, devices: int, one_device: Callable[[int], Memory], remedy: str
) -> int:
    free = machine.free_memory()

    def shortage(count: int) -> str | None:
        needed = machine.by_place(memory_for(count, devices, one_device))
        for place, size in needed.items():
            if size > free[place]:
                return f"{gigabytes(size)} of {place}, but {gigabytes(free[place])} is available"
        return None

    if lacking := shortage(1):
        raise InputError(f"one seed needs about {lacking}. {remedy}")
    most = min(seeds, _seeds_for_open_files())
    fit = bisect_left(range(1, most + 1), True, key=lambda count: shortage(count) is not None)
    # A wave lasts as long as its fullest device.
    return fit - fit % devices if devices < fit < seeds else fit


def _seeds_for_open_files() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if limit == resource.RLIM_INFINITY:
        return sys.maxsize
    if limit < _FEWEST_FILES:
        raise InputError(
            f"training needs {_FEWEST_FILES} open files, but the limit is {limit}. "
            "Raise it with ulimit -n."
        )
    return max(1, (limit - psutil.Process().num_fds() - _FILES_TO_SAVE) // _FILES_PER_SEED)
