"""Which measurements make up the benchmark, and at what sizes."""

import importlib.util
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax

from jaxrl_apdac.benchmark.april import april_iteration
from jaxrl_apdac.benchmark.atari import atari_loop, ddqn_alone, emulators_alone
from jaxrl_apdac.benchmark.isolation import Result, isolated, side_by_side
from jaxrl_apdac.benchmark.one_core import share_of_peak
from jaxrl_apdac.benchmark.procgen import games_alone, learner_alone, whole_trainer
from jaxrl_apdac.envs.control.tasks import TASKS
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.studies.april_settings import AprilSettings
from jaxrl_apdac.studies.atari_settings import AtariSettings
from jaxrl_apdac.studies.procgen_settings import ProcgenSettings
from jaxrl_apdac.studies.study import RunOptions
from jaxrl_apdac.training import machine
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.seeds import Batching

GAMES, LEARNER = "EnvPool alone", "learner alone"


class Setup(NamedTuple):
    cpu: bool
    device: str
    cores: int
    execution: Execution


def find_setup() -> Setup:
    """Run it `isolated`: a process that looks at a GPU takes most of its memory."""
    cpu = jax.default_backend() == "cpu"
    return Setup(cpu, machine.describe_device(), machine.cores(), Execution.choose())


@dataclass(frozen=True)
class Suite:
    setup: Setup
    settings: ProcgenSettings
    seeds: int
    iterations: int

    def ceilings(self) -> Iterator[Result]:
        yield isolated(partial(games_alone, GAMES, self.settings, self.seeds))
        yield self._learner(LEARNER, self.settings, self.setup.execution)

    def trainer(self) -> Iterator[Result]:
        for seeds in sorted({1, self.seeds}):
            yield self._trainer(trainer_name(seeds), seeds, self.setup.execution)

    def peer(self) -> Iterator[Result]:
        if not importlib.util.find_spec("stable_baselines3"):
            yield Result("peer", 0, 0, note="not installed: uv run --with stable-baselines3 ...")
            return
        most = min(self.setup.cores, self.seeds)
        iterations = 1 if self.setup.cpu else min(self.iterations, 3)  # each takes it many seconds
        for count in sorted({most, *(2**i for i in range(most.bit_length()))}):
            task = partial(_peer, self.settings, iterations, self.setup.cores // count)
            copies = side_by_side(task, count)
            yield Result(
                f"peer, {count} process{'es' if count > 1 else ''}",
                sum(copy.steps_per_second for copy in copies),
                sum(copy.host_bytes for copy in copies),
                sum(copy.device_bytes for copy in copies),
                copies[0].note,
            )

    def kernels(self) -> Iterator[Result]:
        name = "learner, one core"
        if self.setup.cpu and sys.platform == "linux":
            yield isolated(partial(share_of_peak, name, self.settings, self.setup.execution))
        else:
            yield Result(name, 0, 0, note="this part is for a CPU under Linux")

    def april(self) -> Iterator[Result]:
        """One seed of `small` on a CPU, and the paper's five of `full` elsewhere."""
        preset, seeds = ("small", 1) if self.setup.cpu else ("full", min(self.seeds, 5))
        for task in TASKS:
            settings, name = (
                AprilSettings(env=task, preset=preset).resolve(),
                f"APRiL {preset}, {task}",
            )
            try:
                yield isolated(
                    partial(april_iteration, name, settings, seeds, self.setup.execution)
                )
            except InputError as error:  # MuJoCo is optional
                yield Result(name, 0, 0, note=str(error))

    def atari(self) -> Iterator[Result]:
        """Pong behind noise: `small` on a CPU, with a seed a core, and five of `fast` elsewhere."""
        preset, most = ("small", self.setup.cores) if self.setup.cpu else ("fast", 5)
        seeds, execution = min(self.seeds, most), self.setup.execution
        pong = AtariSettings(env="pong", preset=preset)
        games = isolated(partial(emulators_alone, f"Pong, {GAMES}", pong.resolve(), seeds))
        yield games
        for algo in ("april", "baseline"):
            settings, name = replace(pong, algo=algo).resolve(), f"Pong, {preset} {algo}"
            learner = isolated(
                partial(ddqn_alone, f"{name}, {LEARNER}", settings, seeds, execution)
            )
            yield learner
            ceiling = min(games.steps_per_second, learner.steps_per_second)
            label = f"{name}, {seeds} seed{'s' if seeds > 1 else ''}"
            row = isolated(partial(atari_loop, label, settings, seeds, self.iterations, execution))
            share = f"{row.steps_per_second / ceiling:.2f} × the slower ceiling"
            yield row._replace(note=f"{share}; {row.note}")

    def memory(self) -> Iterator[Result]:
        """A small network, so that many iterations, evaluations and saves fit in a short time."""
        small = replace(self.settings, width=0.25, num_envs=4, rollout_steps=16, minibatches=2)
        for iterations in (40, 320):
            options = RunOptions(
                steps=iterations * 64, eval_every=640, save_every=640, curve_episodes=2
            )
            name = f"small run, {iterations} iterations"
            yield isolated(partial(whole_trainer, name, small, options, self.setup.execution))

    def switches(self) -> Iterator[Result]:
        """Each internal choice, changed alone."""
        tuned, kernels = self.setup.execution, self.setup.execution.kernels
        other = {"vmap": Batching("map"), "map": Batching("vmap")}
        changes: list[tuple[str, object]] = [
            ("precision", "float32" if tuned.precision == "bfloat16" else "bfloat16"),
            ("acting", other[tuned.acting.mode]),
            ("learning", other[tuned.learning.mode]),
            ("written_gradient", not kernels.written_gradient),
            *([("native", False)] if kernels.native else []),
            ("pool_winners", not kernels.pool_winners),
            *(("min_channels", n) for n in (0, 4, 8) if n != kernels.min_channels),
            *(("fold_up_to", n) for n in (0, 3, 16) if n != kernels.fold_up_to),
        ]
        # Some of them are many times slower on a CPU.
        short = replace(self.settings, rollout_steps=2, minibatches=1)
        settings = short if self.setup.cpu else self.settings
        yield self._learner("learner, as tuned", settings, tuned)
        for name, value in changes:
            label = f"learner, {name}={getattr(value, 'mode', value)}"
            yield self._learner(label, settings, _change(tuned, name, value))

    def overlap(self) -> Iterator[Result]:
        """The choices that only the whole trainer shows."""
        tuned = self.setup.execution
        groups = [("groups", n) for n in (1, 2, 3, 5) if n != tuned.groups and n <= self.seeds]
        for name, value in [*groups, ("pieces", not tuned.pieces)]:
            yield self._trainer(f"trainer, {name}={value}", self.seeds, _change(tuned, name, value))

    def _learner(self, name: str, settings: ProcgenSettings, execution: Execution) -> Result:
        seeds = min(self.seeds, 2) if self.setup.cpu else self.seeds
        return isolated(partial(learner_alone, name, settings, seeds, execution))

    def _trainer(self, name: str, seeds: int, execution: Execution) -> Result:
        """It evaluates and saves at least as much, per step, as the default run.

        On a CPU a lone seed trains five times as long. It would otherwise end within seconds, most
        of them spent on starting and saving.
        """
        iterations = self.iterations * (5 if self.setup.cpu and seeds == 1 else 1)
        steps = iterations * self.settings.num_envs * self.settings.rollout_steps
        episodes = min(10, math.ceil(10 * steps / 500_000))
        options = RunOptions(seeds=seeds, steps=steps, eval_every=500_000, curve_episodes=episodes)
        return isolated(partial(whole_trainer, name, self.settings, options, execution))


def trainer_name(seeds: int) -> str:
    return f"trainer, {seeds} seed{'s' if seeds > 1 else ''}"


def _change(execution: Execution, name: str, value: object) -> Execution:
    change: dict[str, Any] = {name: value}
    if hasattr(execution, name):
        return replace(execution, **change)
    return replace(execution, kernels=replace(execution.kernels, **change))


def _peer(
    settings: ProcgenSettings, iterations: int, threads: int, wait: Callable[[], object]
) -> Result:
    jax.config.update("jax_platforms", "cpu")  # EnvPool imports JAX, which must leave the GPU free
    from jaxrl_apdac.benchmark.peer import train_peer

    return train_peer(settings, iterations, threads, wait)
