"""`benchmark`: speed and memory beside the ceilings and the peer."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median

from jaxrl_apdac.benchmark.isolation import Result, isolated
from jaxrl_apdac.benchmark.parts import GAMES, LEARNER, Sizes, find_setup, trainer_name
from jaxrl_apdac.checks import choose
from jaxrl_apdac.cli.parsing import parse
from jaxrl_apdac.config import Count
from jaxrl_apdac.families.registry import FAMILIES, resolve
from jaxrl_apdac.launch import versions
from jaxrl_apdac.training.machine import gigabytes


@dataclass(frozen=True, kw_only=True)
class _Flags(Sizes):
    """Measure speed and peak memory on this machine. No run is kept on disk."""

    parts: tuple[str, ...] = ("ceilings", "trainer", "peer", "kernels", "april", "atari")
    """kernels times one CPU core. Beside the default parts, memory compares a short run with a
    long one, and switches and overlap compare internal choices."""
    repeats: Count = 3
    """How often to run all parts in turn. The summary has each row's median and range."""


def run(argv: Sequence[str]) -> int:
    flags = parse(_Flags, "benchmark", argv)
    families = [family for family in FAMILIES.values() if family.benchmarked]
    known = {k: x for family in families for k, x in family.module("benchmark").PARTS.items()}
    parts = [known[choose("part", name, known)] for name in flags.parts]
    setup = isolated(find_setup)
    batch = flags.batch(setup)
    settings = resolve("apdac", flags.env, None, batch)
    print(f"{setup.device}, {setup.execution.precision}; ", end="")
    print(", ".join(f"{name} {version}" for name, version in versions().items()))
    print(
        f"APDAC on {settings.env}: {flags.num_envs} environments × {batch['rollout_steps']} steps, "
        f"{batch['minibatches']} minibatches, {flags.timed_iterations(setup)} iterations"
    )
    rows: dict[str, list[Result]] = {}
    with _shared_compilations():
        for repeat in range(1, flags.repeats + 1):
            _heading(f"Round {repeat} of {flags.repeats}" if flags.repeats > 1 else "")
            for part in parts:
                for result in part(setup, flags):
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
