"""The memory and disk that any off-policy trainer needs."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax

from jaxrl_apdac.ops.trees import bytes_of
from jaxrl_apdac.studies.study import RunOptions, seed_disk
from jaxrl_apdac.training.evaluate import WAVE
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.machine import Memory
from jaxrl_apdac.training.replay_trainer import ReplayTrainer


class Costs(NamedTuple):
    """As in `Study`."""

    memory: Callable[[int], Memory]
    disk: int
    steps_per_core_second: float


def is_large(trainer: ReplayTrainer) -> bool:
    """As in `Job`."""
    return bytes_of(trainer.template) > 100e6


def off_policy_costs(
    trainer: ReplayTrainer,
    execution: Execution,
    options: RunOptions,
    maps: tuple[int, int],
    steps: int,
    packed: float = 1,
) -> Costs:
    """`maps` counts an image's activations and their products, and `steps` is a seed's budget.

    `packed` is the share of their size that frames keep in a checkpoint, which is compressed.
    The constants are rounded up from peaks measured on a CPU.
    """
    (values, products), cadence = maps, trainer.cadence
    agent, replay = map(bytes_of, trainer.template)
    stacked = trainer.batching.mode == "vmap"  # acting follows learning here
    row = values * (42 if execution.precision == "float32" else 21)
    work = agent + max(cadence.batch_size, trainer.replay.num_envs) * row
    episodes = min(max(options.eval_episodes, options.curve_episodes), WAVE)
    frames = (trainer.steps_per_iteration + episodes) * bytes_of(trainer.replay.obs) * 4

    def memory(seeds: int) -> Memory:
        groups = min(seeds, execution.groups)
        # Stacking restored seeds copies them all, and saving copies one.
        device = (seeds + (seeds if stacked else 1)) * (agent + replay) + seeds * frames
        # Checkpoints pass through the host, where Orbax copies each.
        host, shared = (0, 2) if is_large(trainer) else (seeds + 1, 0)
        return Memory(
            device + (seeds if stacked else groups) * work,
            host * (agent + replay) + seeds * (trainer.replay.num_envs + episodes) * 10**6,
            shared * (agent + replay) + int(1.5e9),
        )

    # Time limits take rows too, which a tenth more covers.
    filled = min(1, 1.1 * steps / (trainer.replay.length * trainer.replay.num_envs))
    policy = bytes_of(trainer.policy_of(trainer.template[0]))
    iterations = steps // trainer.steps_per_iteration
    pixels = bytes_of([x for x in jax.tree.leaves(trainer.template[1]) if x.dtype == "uint8"])
    disk = seed_disk(
        agent + math.ceil(filled * (replay - (1 - packed) * pixels)), policy, iterations
    )
    # An update is about four passes, and a core does about 40 G multiplications a second.
    seconds = 1e-3 + 4 * cadence.batch_size * (products + agent / 16) / 40e9
    return Costs(memory, disk, trainer.steps_per_iteration / (cadence.updates * seconds))
