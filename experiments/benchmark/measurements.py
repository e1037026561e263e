"""The Procgen trainer, and its two ceilings: the games alone and the learner alone."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np

from experiments.benchmark.isolation import Result
from experiments.benchmark.parts import count_seeds
from experiments.benchmark.timing import (
    measured,
    measured_run,
    seconds_per_call,
    seeds_that_fit,
    train_briefly,
)
from jaxrl_apdac.envs.procgen import SPEC
from jaxrl_apdac.families.ppo.build import build_procgen, procgen_games
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.machine import cores
from jaxrl_apdac.training.rollout_trainer import RolloutTrainer
from jaxrl_apdac.training.seeds import key_for, streams_for
from jaxrl_apdac.training.settings import Settings


def games_alone(name: str, settings: Settings[str], seeds: int) -> Result:
    streams = streams_for(0, "benchmark", 0, seeds * int(settings.recorded["num_envs"]))
    env, random = procgen_games(settings, cores()).training(streams), np.random.default_rng(0)
    env.reset()
    seconds = seconds_per_call(
        lambda: env.step(random.integers(SPEC.num_actions, size=len(streams)))
    )
    return measured(name, len(streams) / seconds)


def learner_alone(name: str, settings: Settings[str], seeds: int, execution: Execution) -> Result:
    """Acting and updating on real frames that are already on the device."""
    experiment = build_procgen(settings, execution)
    trainer, seeds = experiment.trainer, seeds_that_fit(experiment, seeds)
    assert isinstance(trainer, RolloutTrainer)
    collector = trainer.start(range(seeds), 0, None, fresh_games=False, tick=_ignore)
    rollouts, _ = collector.collect(_ignore)
    keys = [key_for(seed, "benchmark") for seed in range(seeds)]
    states = [trainer.init(key) for key in keys]
    last_frames = [rollout.last_obs for rollout in rollouts]
    packs = execution.acting.pack(list(zip(states, last_frames, keys, strict=True)))

    def act() -> None:
        for state, frames, key in packs:
            buffer = trainer.new_buffer(state, frames, key)
            leaves = trainer.acting_leaves(state, frames)
            for _ in range(trainer.length):
                buffer, _ = trainer.act(buffer, leaves, frames, key)
            jax.block_until_ready(buffer)

    acting = seconds_per_call(act)
    learning = seconds_per_call(partial(trainer.learn, states, rollouts, keys, _ignore))
    speed = seeds * trainer.steps_per_iteration / (acting + learning)
    return measured(name, speed, f"{count_seeds(seeds)}, {acting / (acting + learning):.0%} acting")


def whole_trainer(name: str, settings: Settings[str], execution: Execution) -> Result:
    """The loop that the command runs, without compiling and without the final score."""
    seeds = settings.options.seeds
    execution = execution.spread(seeds, devices=1)  # as the ceilings are of one device
    experiment = build_procgen(settings, execution)
    warm_up = replace(settings.options, steps=1, seeds=seeds if execution.stacked else 1)
    train_briefly(replace(settings, options=warm_up), experiment, execution)
    timed = train_briefly(settings, experiment, execution)
    return measured_run(name, timed.steps_per_second, timed)


def _ignore(share: float) -> None:
    pass
