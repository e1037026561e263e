"""`benchmark`: speed and memory beside the ceilings and the peer."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

from experiments.benchmark import atari, control, procgen
from experiments.benchmark.compiled import count_run, describe_counts
from experiments.benchmark.h100 import require_cuda_compiler
from experiments.benchmark.interfaces import interfaces
from experiments.benchmark.isolation import Result, isolated
from experiments.benchmark.own_networks import networks
from experiments.benchmark.parts import (
    FREE_NETWORK,
    GAMES,
    LEARNER,
    ONE_CORE,
    TRAINER,
    Part,
    Sizes,
    find_setup,
)
from jaxrl_apdac.base.checks import choose
from jaxrl_apdac.base.config import Count
from jaxrl_apdac.cli.flags import parse
from jaxrl_apdac.families.registry import build_experiment, resolve
from jaxrl_apdac.launch.run import versions
from jaxrl_apdac.training.machine import gigabytes
from jaxrl_apdac.training.settings import Settings

_COMPILED = "compiled"


@dataclass(frozen=True, kw_only=True)
class _Flags(Sizes):
    """Measure speed and peak memory on this machine. No run is kept on disk."""

    parts: tuple[str, ...] = ("ceilings", "trainer", "host", "peer", "kernels", "april", "atari")
    """host times the trainer with a network that costs nothing, and kernels times one CPU core.
    Beside the default parts, networks times networks in plain Flax, interfaces the calls that users
    make, memory compares a short run with a long one, and switches and overlap compare internal
    choices. compiled times nothing: it counts the kernels, bytes and memory of an H100's programs,
    and needs the extra [cuda] but no GPU."""
    repeats: Count = 3
    """How often to run all parts in turn. The summary has each row's median and range."""


def run(argv: Sequence[str]) -> int:
    flags = parse(_Flags, "benchmark", argv)
    modules = (procgen, control, atari)
    known: dict[str, Part] = {name: x for module in modules for name, x in module.PARTS.items()}
    known |= {"networks": networks, "interfaces": interfaces}
    names = [choose("part", name, [*known, _COMPILED]) for name in flags.parts]
    if _COMPILED in names:
        require_cuda_compiler()
        _count([x for module in modules for x in module.compiled_runs(flags)], flags.seeds)
    if timed := [known[name] for name in names if name != _COMPILED]:
        _time(timed, flags)
    return 0


def _count(runs: Sequence[Settings[Any]], seeds: int) -> None:
    print(f"{_versions()}\nCompiled for an H100. These are counts, and nothing was run or timed.")
    for settings in runs:
        counts = isolated(partial(count_run, settings, build_experiment, seeds))
        print("", *describe_counts(settings, counts), sep="\n", flush=True)


def _time(parts: Sequence[Part], flags: _Flags) -> None:
    setup = isolated(find_setup)
    batch = flags.batch(cpu=setup.cpu)
    settings = resolve("apdac", flags.env, None, batch)
    print(f"{setup.device}, {setup.execution.precision}; {_versions()}")
    print(
        f"APDAC on {settings.env}: {batch['num_envs']} environments × "
        f"{batch['rollout_steps']} steps, "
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
    speeds = {result.name: result.steps_per_second for result in summary}
    print("", *_compare_trainer(speeds, setup.cores), *_compare_host(speeds), sep="\n")


def _versions() -> str:
    return ", ".join(f"{name} {version}" for name, version in versions().items())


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


def _compare_trainer(speeds: dict[str, float], cores: int) -> Iterator[str]:
    """The trainer's last row has the most seeds."""
    if not (trainers := [x for x in speeds if re.fullmatch(rf"{TRAINER}, \d+ seeds?", x)]):
        return
    peers = [speed for name, speed in speeds.items() if name.startswith("peer, ")]
    others = {
        "the slower ceiling": min(speeds.get(GAMES, 0), speeds.get(LEARNER, 0)),
        "one seed": speeds[trainers[0]],
        "the peer's single process": peers[0] if peers else 0,
        "the peer's best": max(peers, default=0),
    }
    for name, speed in others.items():
        if speed:
            yield f"{trainers[-1]}: {speeds[trainers[-1]] / speed:.2f} × {name}"
    for name in trainers if speeds.get(ONE_CORE) else ():
        yield f"{name}: {speeds[name] / (cores * speeds[ONE_CORE]):.2f} × the learner on every core"


def _compare_host(speeds: dict[str, float]) -> Iterator[str]:
    for name, speed in speeds.items():
        if name.startswith(FREE_NETWORK):
            yield f"{name}: {speed / speeds[GAMES]:.2f} × {GAMES}"
