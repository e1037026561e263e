"""The memory that an experiment needs, from its arrays' shapes and the compiler's count."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax

from jaxrl_apdac.training.machine import Memory
from jaxrl_apdac.training.programs import Program, working_bytes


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
