"""What the programs of a run cost on an H100, by counting and not by timing."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

from experiments.benchmark import h100
from experiments.benchmark.parts import count_seeds
from experiments.benchmark.traffic import Kernel, bytes_moved, count_kernels
from jaxrl_apdac.launch.run import Builder
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.machine import gigabytes
from jaxrl_apdac.training.memory import Working
from jaxrl_apdac.training.programs import Program, working_bytes
from jaxrl_apdac.training.settings import Settings


class ProgramCount(NamedTuple):
    name: str
    samples: int
    kernels: list[Kernel]
    working_bytes: int

    @property
    def launches(self) -> int:
        return sum(kernel.launches for kernel in self.kernels)

    @property
    def least_seconds(self) -> float:
        """If kernels ran one after another, each limited only by memory traffic or its launch."""
        return sum(
            kernel.launches * max(kernel.moved / h100.BYTES_PER_SECOND, h100.SECONDS_PER_KERNEL)
            for kernel in self.kernels
        )


class RunCount(NamedTuple):
    programs: list[ProgramCount]
    least_bytes: int
    """Of device memory for one seed. With less, the run is refused."""
    expected_bytes: int


def count_program(program: Program) -> ProgramCount:
    compiled = h100.compile_lowered(h100.lower(program.function, *program.arguments))
    kernels = count_kernels(str(compiled.as_text()))
    name = program.name + (f", {count_seeds(program.seeds)}" if program.seeds > 1 else "")
    return ProgramCount(name, program.seeds * program.samples, kernels, working_bytes(compiled))


def count_run(settings: Settings[Any], build: Builder, seeds: int) -> RunCount:
    """Compile for the smallest group that `seeds` form on one GPU.

    Call this through `isolated`, as it keeps its process away from any real GPU.
    """
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)  # only a real GPU could load them
    execution = Execution.for_platform("gpu")
    footprint, group = build(settings, execution).footprint, max(seeds // execution.groups, 1)
    with h100.tracing_for_a_gpu():
        programs = list(footprint.programs(group))
    counts = list(map(count_program, programs))
    working = Working.largest(zip(programs, (x.working_bytes for x in counts), strict=True))
    return RunCount(counts, footprint.least(working), footprint.total(working, 1).device)


def describe_counts(settings: Settings[Any], counts: RunCount) -> Iterator[str]:
    title = f"{settings.method.label} on {settings.env}, {settings.values['preset']}"
    yield (
        f"{title:<32}{'samples':>8}{'kernels':>9}{'MB a sample':>13}{'least µs a sample':>19}"
        f"{'working memory':>16}"
    )
    for program in counts.programs:
        moved, seconds = bytes_moved(program.kernels), program.least_seconds
        yield (
            f"  {program.name:<30}{program.samples:>8,}{program.launches:>9,}"
            f"{moved / program.samples / 1e6:>13.2f}{seconds / program.samples * 1e6:>19.2f}"
            f"{gigabytes(program.working_bytes):>16}"
        )
    yield (
        f"  One seed needs at least {gigabytes(counts.least_bytes)} of device memory, and about "
        f"{gigabytes(counts.expected_bytes)} with saving and evaluating."
    )
