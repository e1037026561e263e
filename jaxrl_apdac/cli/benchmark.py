"""`benchmark`: speed and memory beside the ceilings and the peer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from jaxrl_apdac.benchmark.isolation import isolated
from jaxrl_apdac.benchmark.suite import GAMES, LEARNER, Suite, find_setup, trainer_name
from jaxrl_apdac.checks import check_range
from jaxrl_apdac.cli.parsing import parse
from jaxrl_apdac.studies.launch import versions
from jaxrl_apdac.studies.procgen_settings import ProcgenSettings
from jaxrl_apdac.training.machine import gigabytes

type _Part = Literal[
    "ceilings", "trainer", "peer", "april", "atari", "memory", "switches", "overlap"
]


@dataclass(frozen=True, kw_only=True)
class _Flags:
    """Measure speed and peak memory on this machine. Nothing is kept on disk."""

    parts: tuple[_Part, ...] = ("ceilings", "trainer", "peer", "april", "atari")
    """memory compares a short run with a long one; switches and overlap, internal choices."""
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
        check_range(self, "seeds iterations num_envs rollout_steps minibatches", 1)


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
    print(f"{setup.device}, {setup.tuning.precision}; ", end="")
    print(", ".join(f"{name} {version}" for name, version in versions().items()))
    print(
        f"APDAC on {settings.env}: {settings.num_envs} environments × {length} steps, "
        f"{settings.minibatches} minibatches, {suite.iterations} iterations\n"
    )
    print(f"{'':<40}{'steps/s in all':>15}{'peak host':>11}{'device':>9}")
    speeds = {}
    for part in flags.parts:
        for name, speed, host, device, note in getattr(suite, part)():
            figures = (
                f"{speed:>15,.0f}{gigabytes(host):>11}{gigabytes(device) if device else '':>9}"
            )
            print(f"{name:<40}{figures if speed else ''}  {note}".rstrip(), flush=True)
            speeds[name] = speed
    _compare(speeds, flags.seeds)
    return 0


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
