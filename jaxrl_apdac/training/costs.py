"""The memory and the disk that each trainer is expected to need.

The constants are rounded up from the peaks that the benchmark measures on a CPU.
"""

import math
from functools import partial
from typing import NamedTuple

import jax

from jaxrl_apdac.base.interface import Tree
from jaxrl_apdac.networks.running import MOST_CPU_ROWS
from jaxrl_apdac.ops.trees import bytes_of
from jaxrl_apdac.training.evaluate import WAVE
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.machine import Memory
from jaxrl_apdac.training.memory import Footprint, Working
from jaxrl_apdac.training.programs import replay_programs, rollout_programs
from jaxrl_apdac.training.replay_trainer import ReplayTrainer
from jaxrl_apdac.training.rollout_trainer import RolloutTrainer
from jaxrl_apdac.training.settings import RunOptions

_ENVIRONMENT_BYTES, _PROCESS_BYTES = 10**6, 25 * 10**6
_ROLLOUT_LIBRARY_BYTES, _REPLAY_LIBRARY_BYTES = 1_800_000_000, 1_500_000_000
_LARGE_SNAPSHOT = 100e6
_GUESSED_BYTES_PER_PIXEL = 250  # of the frames learned from at once
_GUESSED_BYTES_PER_ACTIVATION = {"float32": 42, "bfloat16": 21}


class Costs(NamedTuple):
    """Of one seed. The sizes are in bytes."""

    footprint: Footprint
    snapshot: int
    policy: int
    large_snapshots: bool

    def disk(self, iterations: int) -> int:
        """A seed's folder keeps two checkpoints while a third is written.

        It keeps two policies while one replaces the other. The other files add a little.
        """
        return 3 * self.snapshot + 2 * self.policy + 2000 * iterations + 10**6


def rollout_costs(
    trainer: RolloutTrainer,
    options: RunOptions,
    obs: Tree,
    *,
    minibatches: int,
    work: float,
    saved_game: int,
    subprocesses: bool,
) -> Costs:
    """A sample takes `work` passes of the paper's network, and a game `saved_game` on disk."""
    execution, samples, episodes = trainer.execution, trainer.steps_per_iteration, _wave(options)
    state, frames = bytes_of(trainer.template), samples * bytes_of(obs)
    kept, minibatch = trainer.kept_rollouts * frames, samples // minibatches
    game = _PROCESS_BYTES if subprocesses else _ENVIRONMENT_BYTES

    def total(working: Working, seeds: int) -> Memory:
        # A seed holds its state from before, during and after an update. Stacking copies it all.
        arrays = (3 * state + frames + kept) * (2 if execution.stacked else 1)
        learners = seeds if execution.learning.mode == "vmap" else min(seeds, execution.groups)
        # Evaluation acts while training goes on.
        evaluating = working.acting * execution.evaluation_rows // trainer.num_envs
        device = seeds * (arrays + evaluating) + learners * max(working)
        host = seeds * ((trainer.num_envs + episodes) * game + state)
        # One seed at a time saves its kept frames, which copies them and reads them back.
        return Memory(device + kept, host, _ROLLOUT_LIBRARY_BYTES + kept)

    rows = min(MOST_CPU_ROWS, minibatch) if execution.kernels.native else minibatch
    pixels = rows * math.prod(jax.tree.leaves(obs)[0].shape[:2])
    footprint = Footprint(
        arrays=state + frames + kept,
        programs=partial(rollout_programs, trainer, obs, minibatch),
        total=total,
        generous=Working(int(pixels * work * _GUESSED_BYTES_PER_PIXEL)),
    )
    snapshot = state + kept + trainer.num_envs * (saved_game + bytes_of(obs))
    policy = bytes_of(trainer.policy_of(trainer.template))
    return Costs(footprint, snapshot, policy, kept > _LARGE_SNAPSHOT)


def replay_costs(
    trainer: ReplayTrainer,
    options: RunOptions,
    execution: Execution,
    *,
    activations: int,
    packed: float,
) -> Costs:
    """The convolutions give `activations` for an image. Saved frames shrink to `packed` of it."""
    (agent, replay), num_envs = map(bytes_of, trainer.template), trainer.replay.num_envs
    arrays, episodes = agent + replay, _wave(options)
    frames = (trainer.steps_per_iteration + episodes) * bytes_of(trainer.replay.obs) * 4
    is_large = arrays > _LARGE_SNAPSHOT

    def total(working: Working, seeds: int) -> Memory:
        if trainer.batching.mode == "vmap":
            busy = seeds * max(*working, arrays)  # stacking restored seeds copies them all
        else:
            # One group at a time saves, which copies a seed, and meanwhile it does not learn.
            busy = (min(seeds, execution.groups) - 1) * max(working) + max(*working, arrays)
        evaluating = working.acting * execution.evaluation_rows // num_envs
        # Checkpoints pass through the host, where Orbax copies each.
        host, shared = (0, 2) if is_large else (seeds + 1, 0)
        return Memory(
            seeds * (arrays + agent + frames + evaluating) + busy,  # A stop goes back to an agent.
            host * arrays + seeds * (num_envs + episodes) * _ENVIRONMENT_BYTES,
            shared * arrays + _REPLAY_LIBRARY_BYTES,
        )

    row = activations * _GUESSED_BYTES_PER_ACTIVATION[execution.precision]
    footprint = Footprint(
        arrays=arrays,
        programs=partial(replay_programs, trainer),
        total=total,
        generous=Working(agent + max(trainer.cadence.batch_size, num_envs) * row),
    )
    # Time limits take rows too, which a tenth more covers.
    filled = min(1, 1.1 * options.steps / (trainer.replay.length * num_envs))
    pixels = bytes_of([x for x in jax.tree.leaves(trainer.template[1]) if x.dtype == "uint8"])
    snapshot = agent + math.ceil(filled * (replay - (1 - packed) * pixels))
    return Costs(footprint, snapshot, bytes_of(trainer.policy_of(trainer.template[0])), is_large)


def _wave(options: RunOptions) -> int:
    return min(max(options.eval_episodes, options.curve_episodes), WAVE)
