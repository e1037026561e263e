"""Which measurements of APDAC on Procgen make up each part of the benchmark."""

import importlib.util
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax

from experiments.benchmark.free_network import trainer_with_free_network
from experiments.benchmark.isolation import Result, isolated, side_by_side
from experiments.benchmark.measurements import (
    games_alone,
    learner_alone,
    whole_trainer,
)
from experiments.benchmark.one_core import share_of_peak
from experiments.benchmark.parts import (
    FREE_NETWORK,
    GAMES,
    LEARNER,
    ONE_CORE,
    TRAINER,
    Part,
    Setup,
    Sizes,
)
from jaxrl_apdac.families.ppo.settings import PROCGEN
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.seeds import Batching
from jaxrl_apdac.training.settings import Settings


def ceilings(setup: Setup, sizes: Sizes) -> Iterator[Result]:
    yield isolated(partial(games_alone, GAMES, _settings(setup, sizes), sizes.seeds))
    yield _learner(setup, sizes, LEARNER, _settings(setup, sizes), setup.execution)


def trainer(setup: Setup, sizes: Sizes) -> Iterator[Result]:
    for seeds in sorted({1, sizes.seeds}):
        yield _trainer(setup, sizes, TRAINER, seeds, setup.execution)


def host(setup: Setup, sizes: Sizes) -> Iterator[Result]:
    """How much of EnvPool's speed the host could hand on to a device that was infinitely fast.

    As learning is free, a CPU can afford the paper's long rollouts too.
    """
    settings = short_run(sizes, sizes.seeds, sizes.timed_iterations(setup), cpu=False)
    yield isolated(partial(games_alone, GAMES, settings, sizes.seeds))
    yield isolated(partial(trainer_with_free_network, FREE_NETWORK, settings, setup.execution))


def peer(setup: Setup, sizes: Sizes) -> Iterator[Result]:
    if not importlib.util.find_spec("stable_baselines3"):
        yield Result("peer", 0, 0, note="not installed: uv run --with stable-baselines3 ...")
        return
    if sizes.preset != "paper":
        yield Result("peer", 0, 0, note="left out: it has only paper's network and optimiser")
        return
    most = min(setup.cores, sizes.seeds)
    iterations = (
        1 if setup.cpu else min(sizes.timed_iterations(setup), 3)
    )  # each takes it many seconds
    for count in sorted({most, *(2**i for i in range(most.bit_length()))}):
        task = partial(peer_run, _settings(setup, sizes), iterations, setup.cores // count)
        copies = side_by_side(task, count)
        yield Result(
            f"peer, {count} process{'es' if count > 1 else ''}",
            sum(copy.steps_per_second for copy in copies),
            sum(copy.host_bytes for copy in copies),
            sum(copy.device_bytes for copy in copies),
            copies[0].note,
        )


def kernels(setup: Setup, sizes: Sizes) -> Iterator[Result]:
    if setup.cpu and sys.platform == "linux":
        yield isolated(partial(share_of_peak, ONE_CORE, _settings(setup, sizes), setup.execution))
    else:
        yield Result(ONE_CORE, 0, 0, note="this part is for a CPU under Linux")


def memory(setup: Setup, sizes: Sizes) -> Iterator[Result]:
    """A small network, so that many iterations, evaluations and saves fit in a short time."""
    small = {"width": 0.25, "num_envs": 4, "rollout_steps": 16, "minibatches": 2}
    often = {"eval_every": 640, "save_every": 640, "curve_episodes": 2}
    for iterations in (40, 320):
        settings = _settings(setup, sizes, **small, **often, steps=iterations * 64)
        name = f"small run, {iterations} iterations"
        yield isolated(partial(whole_trainer, name, settings, setup.execution))


def switches(setup: Setup, sizes: Sizes) -> Iterator[Result]:
    """Each internal choice, changed alone."""
    tuned, kernels = setup.execution, setup.execution.kernels
    other = {"vmap": Batching("map"), "map": Batching("vmap")}
    changes: list[tuple[str, object]] = [
        ("precision", "float32" if tuned.precision == "bfloat16" else "bfloat16"),
        ("acting", other[tuned.acting.mode]),
        ("learning", other[tuned.learning.mode]),
        ("written_gradient", not kernels.written_gradient),
        *([("native", False)] if kernels.native else []),
        ("pool_winners", not kernels.pool_winners),
        ("fusing", not kernels.fusing),
        *(("min_channels", n) for n in (0, 4, 8) if n != kernels.min_channels),
        *(("fold_up_to", n) for n in (0, 4, 16) if n != kernels.fold_up_to),
    ]
    # Some of them are many times slower on a CPU.
    settings = _settings(
        setup, sizes, **({"rollout_steps": 2, "minibatches": 1} if setup.cpu else {})
    )
    yield _learner(setup, sizes, "learner, as tuned", settings, tuned)
    for name, value in changes:
        label = f"learner, {name}={getattr(value, 'mode', value)}"
        yield _learner(setup, sizes, label, settings, _change(tuned, name, value))


def overlap(setup: Setup, sizes: Sizes) -> Iterator[Result]:
    """The choices that only the whole trainer shows."""
    tuned = setup.execution
    groups = [("groups", n) for n in (1, 2, 3, 5) if n != tuned.groups and n <= sizes.seeds]
    for name, value in groups:
        yield _trainer(
            setup, sizes, f"trainer, {name}={value}", sizes.seeds, _change(tuned, name, value)
        )


PARTS: dict[str, Part] = {
    part.__name__: part
    for part in (ceilings, trainer, host, peer, kernels, memory, switches, overlap)
}


def compiled_runs(sizes: Sizes) -> list[Settings[str]]:
    return [PROCGEN.resolve(sizes.env, None, **sizes.batch(cpu=False))]


def _settings(setup: Setup, sizes: Sizes, **changes: Any) -> Settings[str]:
    return PROCGEN.resolve(sizes.env, None, **sizes.batch(cpu=setup.cpu) | changes)


def _learner(
    setup: Setup, sizes: Sizes, name: str, settings: Settings[str], execution: Execution
) -> Result:
    seeds = min(sizes.seeds, 2) if setup.cpu else sizes.seeds
    return isolated(partial(learner_alone, name, settings, seeds, execution))


def _trainer(setup: Setup, sizes: Sizes, name: str, seeds: int, execution: Execution) -> Result:
    """On a CPU a lone seed trains five times as long as the others.

    It would otherwise end within seconds, most of them spent on starting and saving.
    """
    iterations = sizes.timed_iterations(setup) * (5 if setup.cpu and seeds == 1 else 1)
    settings = short_run(sizes, seeds, iterations, cpu=setup.cpu)
    return isolated(partial(whole_trainer, name, settings, execution))


def short_run(sizes: Sizes, seeds: int, iterations: int, *, cpu: bool) -> Settings[str]:
    """A short run that evaluates and saves at least as much, per step, as the default run."""
    batch = sizes.batch(cpu=cpu)
    steps = iterations * batch["num_envs"] * batch["rollout_steps"]
    every = PROCGEN.resolve(sizes.env, None, **batch).options.eval_every or 500_000
    curves = {"eval_every": every, "curve_episodes": min(10, math.ceil(10 * steps / every))}
    return PROCGEN.resolve(sizes.env, None, **batch, **curves, seeds=seeds, steps=steps)


def _change(execution: Execution, name: str, value: object) -> Execution:
    change: dict[str, Any] = {name: value}
    if hasattr(execution, name):
        return replace(execution, **change)
    return replace(execution, kernels=replace(execution.kernels, **change))


def peer_run(
    settings: Settings[str],
    iterations: int,
    threads: int,
    wait: Callable[[], object],
    network: str = "APDAC",
) -> Result:
    jax.config.update("jax_platforms", "cpu")  # EnvPool imports JAX, which must leave the GPU free
    from experiments.benchmark.peer import train_peer

    return train_peer(settings, iterations, threads, wait, network)
