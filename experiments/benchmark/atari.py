"""The Atari trainer, and its two ceilings: the emulators alone and the learner alone."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import repeat
from operator import call
from statistics import harmonic_mean

import jax
import numpy as np

from experiments.benchmark.isolation import Result, isolated
from experiments.benchmark.parts import GAMES, LEARNER, Setup, Sizes, count_seeds
from experiments.benchmark.timing import (
    measured,
    measured_run,
    seconds_per_call,
    seeds_that_fit,
    train_briefly,
)
from jaxrl_apdac.families.april.atari import AtariGames, build
from jaxrl_apdac.families.april.atari_settings import ATARI
from jaxrl_apdac.families.april.settings import ReplayConfig
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.loop import SPEED
from jaxrl_apdac.training.machine import cores
from jaxrl_apdac.training.replay_trainer import ReplayTrainer
from jaxrl_apdac.training.seeds import key_for, streams_for
from jaxrl_apdac.training.settings import Settings


def pong(setup: Setup, sizes: Sizes) -> Iterator[Result]:
    """Pong behind noise: `small` on a CPU, with a seed a core, and five of `fast` elsewhere."""
    preset, most = ("small", setup.cores) if setup.cpu else ("fast", 5)
    seeds, execution = min(sizes.seeds, most), setup.execution
    resolve = partial(ATARI.resolve, "pong", preset=preset, background="noise", seeds=seeds)
    yield (games := isolated(partial(emulators_alone, f"Pong, {GAMES}", resolve(), seeds)))
    replay = resolve().section(ReplayConfig)
    steps = (sizes.timed_iterations(setup) + 3) * replay.num_envs * replay.rollout_steps
    for algo in ("april", "baseline"):
        name = f"Pong, {preset} {algo}"
        learner = isolated(
            partial(ddqn_alone, f"{name}, {LEARNER}", resolve(algo), seeds, execution)
        )
        yield learner
        ceiling = min(games.steps_per_second, learner.steps_per_second)
        settings = resolve(algo, warmup_steps=0, steps=steps)
        row = isolated(partial(atari_loop, name, settings, execution))
        share = f"{row.steps_per_second / ceiling:.2f} × the slower ceiling"
        yield row._replace(note=f"{share}; {row.note}")


PARTS = {"atari": pong}


def compiled_runs(sizes: Sizes) -> list[Settings[str]]:
    presets = ("full", "fast")
    return [ATARI.resolve("pong", preset=preset, background="noise") for preset in presets]


def emulators_alone(name: str, settings: Settings[str], seeds: int) -> Result:
    """Whole screens, with no background and no resizing."""
    rules = AtariGames.for_training(settings).rules
    count = seeds * settings.section(ReplayConfig).num_envs
    pool = rules.pool(streams_for(0, "benchmark", 0, count), cores())
    pool.reset(pool.ids)
    actions = np.random.default_rng(0).integers(rules.spec().num_actions, size=(16, count))
    seconds = seconds_per_call(lambda: [pool.step_all(row, None).reward for row in actions])
    return measured(name, actions.size / seconds)


def ddqn_alone(name: str, settings: Settings[str], seeds: int, execution: Execution) -> Result:
    """Acting, sampling and updating on real frames that are already on the device.

    The seeds are dealt to threads as in the trainer.
    """
    experiment = build(settings, execution)
    trainer, seeds = experiment.trainer, seeds_that_fit(experiment, seeds)
    assert isinstance(trainer, ReplayTrainer)
    groups = min(seeds, execution.groups)

    def prepare(share: range) -> Callable[[], object]:
        collector = trainer.start(share, 0, None, fresh_games=False, tick=lambda share: None)
        collector.collect()
        keys = trainer.batching.pack([key_for(seed, "benchmark") for seed in share])

        def iteration() -> object:
            for step in range(trainer.cadence.rollout_steps):
                actions = list(
                    map(trainer.act, collector.states, collector.obs, keys, repeat(step))
                )
                if len(numbers := trainer.cadence.updates_during(step)):
                    held = collector.states, collector.replays
                    learned = map(trainer.learn_some, *held, keys, repeat(numbers))
                    collector.states = [state for state, _ in learned]
            return jax.block_until_ready((actions, collector.states))

        return iteration

    iterations = [prepare(range(first, seeds, groups)) for first in range(groups)]
    with ThreadPoolExecutor(groups) as threads:
        seconds = seconds_per_call(lambda: list(threads.map(call, iterations)))
    return measured(name, seeds * trainer.steps_per_iteration / seconds, count_seeds(seeds))


def atari_loop(name: str, settings: Settings[str], execution: Execution) -> Result:
    """The command's loop as its own rows time it, with no evaluation or save under way."""
    execution = execution.spread(settings.options.seeds, devices=1)
    timed = train_briefly(settings, build(settings, execution), execution, curves=False)
    # The first two iterations compile, and by the last other seeds may have ended.
    speed = sum(harmonic_mean([row[SPEED] for row in rows[2:-1]]) for rows in timed.rows)
    return measured_run(name, speed, timed)
