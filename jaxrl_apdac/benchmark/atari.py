"""The Atari trainer, and its two ceilings: the emulators alone and the learner alone."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import repeat
from operator import call
from statistics import harmonic_mean

import jax
import numpy as np

from jaxrl_apdac.benchmark.isolation import Result
from jaxrl_apdac.benchmark.timing import measured, seconds_per_call, train_briefly
from jaxrl_apdac.studies.atari import atari_study
from jaxrl_apdac.studies.atari_settings import AtariSettings
from jaxrl_apdac.studies.atari_trainer import Arcade, atari_trainer
from jaxrl_apdac.studies.study import RunOptions
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.loop import SPEED
from jaxrl_apdac.training.machine import cores, describe_memory
from jaxrl_apdac.training.seeds import key_for, streams_for


def emulators_alone(name: str, settings: AtariSettings, seeds: int) -> Result:
    """Whole screens, with no background and no resizing."""
    rules, count = settings.rules(), seeds * settings.record()["num_envs"]
    pool = rules.pool(streams_for(0, "benchmark", 0, count), cores())
    pool.reset(pool.ids)
    actions = np.random.default_rng(0).integers(rules.spec().num_actions, size=(16, count))
    seconds = seconds_per_call(lambda: [pool.step_all(row, None).reward for row in actions])
    return measured(name, actions.size / seconds)


def ddqn_alone(name: str, settings: AtariSettings, seeds: int, execution: Execution) -> Result:
    """Acting, sampling and updating on real frames that are already on the device.

    The seeds are dealt to threads as in the trainer.
    """
    trainer = atari_trainer(Arcade.for_training(settings), execution)
    groups = min(seeds, execution.groups)

    def prepare(share: range) -> Callable[[], object]:
        own = trainer.start(share, 0, None, fresh_games=False, tick=lambda share: None)
        own.collect()
        keys = trainer.batching.pack([key_for(seed, "benchmark") for seed in share])

        def iteration() -> object:
            for step in range(trainer.cadence.rollout_steps):
                actions = list(map(trainer.act, own.states, own.obs, keys, repeat(step)))
                learned = map(trainer.learn_once, own.states, own.replays, keys, repeat(step))
                own.states = [state for state, _ in learned]
            return jax.block_until_ready((actions, own.states))

        return iteration

    iterations = [prepare(range(first, seeds, groups)) for first in range(groups)]
    with ThreadPoolExecutor(groups) as threads:
        seconds = seconds_per_call(lambda: list(threads.map(call, iterations)))
    return measured(name, seeds * trainer.steps_per_iteration / seconds)


def atari_loop(
    name: str, settings: AtariSettings, seeds: int, iterations: int, execution: Execution
) -> Result:
    """The command's loop as its own rows time it, with no evaluation or save under way."""
    settings, execution = replace(settings, warmup_steps=0), execution.spread(seeds, devices=1)
    stride = settings.record()["num_envs"] * settings.record()["rollout_steps"]
    options = RunOptions(seeds=seeds, steps=(iterations + 3) * stride)
    study = atari_study(settings, options, execution)
    study = study._replace(job=study.job._replace(curve=lambda seeds, *_: [{} for _ in seeds]))
    # The first two iterations compile, and by the last other seeds may have ended.
    timed = [rows[2:-1] for rows in train_briefly(study, options, execution).rows]
    speed = sum(harmonic_mean([row[SPEED] for row in rows]) for rows in timed)
    return measured(name, speed, f"estimate: {describe_memory(study.memory(seeds))}")
