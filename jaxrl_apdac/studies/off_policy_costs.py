"""The memory and disk that any off-policy trainer needs."""

import math
from collections.abc import Callable
from typing import NamedTuple

from jaxrl_apdac.ops.trees import bytes_of
from jaxrl_apdac.studies.study import RunOptions, seed_disk
from jaxrl_apdac.training.evaluate import WAVE
from jaxrl_apdac.training.machine import Memory
from jaxrl_apdac.training.off_policy import OffPolicy
from jaxrl_apdac.training.tuning import Tuning


class Costs(NamedTuple):
    """As in `Study`."""

    memory: Callable[[int], Memory]
    disk: int


def off_policy_costs(
    trainer: OffPolicy, tuning: Tuning, options: RunOptions, values: int, steps: int
) -> Costs:
    """`values` is the number of activations for one image, and `steps` a seed's budget.

    The constants are rounded up from peaks measured on a CPU.
    """
    agent, replay = map(bytes_of, trainer.template)
    stacked = trainer.batching.mode == "vmap"  # acting follows learning here
    work = agent + max(trainer.cadence.batch_size, trainer.replay.num_envs) * values * 32
    episodes = min(max(options.eval_episodes, options.curve_episodes), WAVE)
    frames = (trainer.steps_per_iteration + episodes) * bytes_of(trainer.replay.obs) * 4

    def memory(seeds: int) -> Memory:
        groups = min(seeds, tuning.groups)
        # Stacking restored seeds copies them all, and saving copies one.
        device = (seeds + (seeds if stacked else 1)) * (agent + replay) + seeds * frames
        # Checkpoints pass through the host one seed a group at a time, and Orbax copies each.
        host = 2 * groups * (agent + replay)
        return Memory(device + (seeds if stacked else groups) * work, host, shared=int(1.5e9))

    # Time limits take rows too, which a tenth more covers.
    filled = min(1, 1.1 * steps / (trainer.replay.length * trainer.replay.num_envs))
    policy = bytes_of(trainer.policy_of(trainer.template[0]))
    iterations = steps // trainer.steps_per_iteration
    return Costs(memory, seed_disk(agent + math.ceil(filled * replay), policy, iterations))
