"""`benchmark`: speed and memory beside the ceilings and the peer."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median
from typing import Literal

from jaxrl_apdac.benchmark.isolation import Result, isolated
from jaxrl_apdac.benchmark.suite import GAMES, LEARNER, Suite, find_setup, trainer_name
from jaxrl_apdac.checks import check_range
from jaxrl_apdac.cli.parsing import parse
from jaxrl_apdac.studies.launch import versions
from jaxrl_apdac.studies.procgen_settings import ProcgenSettings
from jaxrl_apdac.training.machine import gigabytes

type _Part = Literal[
    "ceilings", "trainer", "peer", "kernels", "april", "atari", "memory", "switches", "overlap"
]


@dataclass(frozen=True, kw_only=True)
class _Flags:
    """Measure speed and peak memory on this machine. No run is kept on disk."""

    parts: tuple[_Part, ...] = ("ceilings", "trainer", "peer", "kernels", "april", "atari")
    """kernels times one CPU core. memory compares a short run with a long one, and switches and
    overlap compare internal choices."""
    repeats: int = 3
    """How often to run all parts in turn. The summary has each row's median and range."""
    env: str = "bigfish"
    """The Procgen game."""
    seeds: int = 10
    """The trainer is measured with one seed and with this many."""
    iterations: int | None = None
    """Timed iterations of the trainer. Default: 4 on a CPU, else 62, which is 1M steps."""
    num_envs: int = 64
    """Environments per seed."""
    rollout_steps: int | None = None
    """Default: 16 on a CPU, else the paper's 256."""
    minibatches: int | None = None
    """Default: one per 16 rollout steps, which keeps the paper's minibatch size."""

    def __post_init__(self) -> None:
        check_range(self, "repeats seeds iterations num_envs rollout_steps minibatches", 1)


def run(argv: Sequence[str]) -> int:
    flags = parse(_Flags, "benchmark", argv)
    setup = isolated(find_setup)
    length = flags.rollout_steps or (16 if setup.cpu else 256)
    settings = ProcgenSettings(
        env=flags.env,
        num_envs=flags.num_envs,
        rollout_steps=length,
        minibatches=flags.minibatches or max(1, length // 16),
    ).resolve()
    suite = Suite(setup, settings, flags.seeds, flags.iterations or (4 if setup.cpu else 62))
    print(f"{setup.device}, {setup.execution.precision}; ", end="")
    print(", ".join(f"{name} {version}" for name, version in versions().items()))
    print(
        f"APDAC on {settings.env}: {settings.num_envs} environments × {length} steps, "
        f"{settings.minibatches} minibatches, {suite.iterations} iterations"
    )
    rows: dict[str, list[Result]] = {}
    with _shared_compilations():
        for repeat in range(1, flags.repeats + 1):
            _heading(f"Round {repeat} of {flags.repeats}" if flags.repeats > 1 else "")
            for part in flags.parts:
                for result in getattr(suite, part)():
                    _print(result)
                    rows.setdefault(result.name, []).append(result)
    summary = [_summary(results) for results in rows.values()]
    if flags.repeats > 1:
        _heading("Medians")
        for result in summary:
            _print(result)
    _compare({result.name: result.steps_per_second for result in summary}, flags.seeds)
    return 0


@contextmanager
def _shared_compilations() -> Iterator[None]:
    """Each measurement starts a new process, which need not compile what an earlier one has."""
    name = "JAX_COMPILATION_CACHE_DIR"
    with tempfile.TemporaryDirectory() as folder:
        ours = os.environ.setdefault(name, folder) == folder
        try:
            yield
        finally:
            if ours:
                del os.environ[name]


def _heading(title: str) -> None:
    print(f"\n{title:<40}{'steps/s in all':>15}{'peak host':>11}{'device':>9}")


def _print(result: Result) -> None:
    name, speed, host, device, note = result
    figures = f"{speed:>15,.0f}{gigabytes(host):>11}{gigabytes(device) if device else '':>9}"
    print(f"{name:<40}{figures if speed else ''}  {note}".rstrip(), flush=True)


def _summary(results: Sequence[Result]) -> Result:
    """The median speed with its range, and the highest peaks of memory."""
    speeds = [result.steps_per_second for result in results]
    return Result(
        results[0].name,
        median(speeds),
        max(result.host_bytes for result in results),
        max(result.device_bytes for result in results),
        f"{min(speeds):,.0f} to {max(speeds):,.0f}" if max(speeds) else results[0].note,
    )


def _compare(speeds: dict[str, float], seeds: int) -> None:
    if (ours := speeds.get(trainer_name(seeds))) is None:
        return
    peers = [speed for name, speed in speeds.items() if name.startswith("peer, ")]
    others = {
        "the slower ceiling": min(speeds.get(GAMES, 0), speeds.get(LEARNER, 0)),
        "one seed": speeds[trainer_name(1)],
        "the peer's single process": peers[0] if peers else 0,
        "the peer's best": max(peers, default=0),
    }
    print()
    for name, speed in others.items():
        if speed:
            print(f"{trainer_name(seeds)}: {ours / speed:.2f} × {name}")
