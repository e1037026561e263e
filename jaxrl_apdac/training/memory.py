"""The memory that an experiment needs, and so how many seeds can train at once."""

import resource
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import psutil

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.training import machine
from jaxrl_apdac.training.machine import Memory, explaining_out_of_memory, gigabytes
from jaxrl_apdac.training.programs import Program, working_bytes

_FILES_PER_SEED = 4  # its lock, and room for its environments and W&B
_FILES_TO_SAVE = 24  # what Orbax has open at once
_JAX_SHARE = " (XLA_CLIENT_MEM_FRACTION sets JAX's share of a GPU, 0.75 by default)"


class Working(NamedTuple):
    """The bytes that one seed's largest programs allocate while they run."""

    learning: int
    acting: int = 0

    @staticmethod
    def largest(counts: Iterable[tuple[Program, int]]) -> "Working":
        """From programs and their `working_bytes`."""
        most = {"learning": 0, "acting": 0, "bookkeeping": 0}
        for program, size in counts:
            most[program.role] = max(most[program.role], size // program.seeds)
        return Working(most["learning"], most["acting"])


@dataclass(frozen=True, kw_only=True)
class Footprint:
    arrays: int
    """The bytes that one seed certainly holds on its device while it learns."""
    programs: Callable[[int], Iterable[Program]]
    """Those of a group of that many seeds."""
    total: Callable[[Working, int], Memory]
    """What that many seeds need at once on one device, with their copies and environments."""
    generous: Working
    """A guess that needs neither the device nor a compiler. No run is refused because of it."""

    def least(self, working: Working) -> int:
        """The bytes of device memory without which one seed cannot train."""
        return self.arrays + max(working)

    def guessed(self, seeds: int) -> Memory:
        return self.total(self.generous, seeds)

    def counted(self, seeds: int) -> Memory:
        return self.total(self.working, seeds)

    @cached_property
    def working(self) -> Working:
        """This compiles the programs, under the same default device as training, to reuse them."""
        with jax.default_device(jax.local_devices()[0]):
            return Working.largest(
                (program, working_bytes(program.function.lower(*program.arguments).compile()))
                for program in self.programs(1)
                if program.role != "bookkeeping"
            )


def memory_for(seeds: int, devices: int, one_device: Callable[[int], Memory]) -> Memory:
    """Of the fullest device and of the whole host, with `seeds` dealt over `devices`."""
    needs = [one_device(len(range(first, seeds, devices))) for first in range(min(devices, seeds))]
    device = sum(need.device for need in needs) if machine.on_cpu() else needs[0].device
    return Memory(device, sum(need.host for need in needs), needs[0].shared)


def check_arrays_fit(footprint: Footprint, remedy: str) -> None:
    """Refuse a seed whose arrays alone are too large, which needs no compiler."""
    _refuse_unless_it_fits(footprint.arrays, remedy)


def estimate_memory(
    footprint: Footprint, remedy: str, seeds: int, devices: int
) -> Callable[[int], Memory]:
    """What a number of seeds need on one device. A seed that cannot fit even alone is refused.

    The compiler is asked unless the device is a CPU on which even the generous guess fits.
    """
    if not seeds or (
        machine.on_cpu() and not shortage(memory_for(seeds, devices, footprint.guessed))
    ):
        return footprint.guessed
    with explaining_out_of_memory(remedy):  # a GPU's compiler tries out kernels on the device
        _refuse_unless_it_fits(footprint.least(footprint.working), remedy)
    return footprint.counted


def seeds_at_once(seeds: int, devices: int, one_device: Callable[[int], Memory]) -> int:
    """As many as are expected to fit, and at least one."""

    def too_many(count: int) -> bool:
        return shortage(memory_for(count, devices, one_device)) is not None

    fit = bisect_left(range(1, min(seeds, _seeds_for_open_files()) + 1), True, key=too_many)
    # A wave lasts as long as its fullest device.
    return fit - fit % devices if devices < fit < seeds else max(fit, 1)


def shortage(need: Memory) -> str | None:
    """What is needed and what is available, in words, if the first is more."""
    free = machine.free_memory()
    for place, size in machine.by_place(need).items():
        if size > free[place]:
            lacking = f"{gigabytes(size)} of {place}, but {gigabytes(free[place])} is available"
            on_a_gpu = place == "device memory" and jax.default_backend() == "gpu"
            return lacking + (_JAX_SHARE if on_a_gpu else "")
    return None


def _refuse_unless_it_fits(device_bytes: int, remedy: str) -> None:
    if lacking := shortage(Memory(device_bytes, 0)):
        raise InputError(f"one seed needs about {lacking}. {remedy}")


def _seeds_for_open_files() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if limit == resource.RLIM_INFINITY:
        return sys.maxsize
    return max(1, (limit - psutil.Process().num_fds() - _FILES_TO_SAVE) // _FILES_PER_SEED)
