"""The memory that a run with replay needs."""

from functools import partial

from jaxrl_apdac.ops.trees import bytes_of
from jaxrl_apdac.training.evaluate import WAVE
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.footprint import Footprint, Working
from jaxrl_apdac.training.machine import Memory
from jaxrl_apdac.training.options import RunOptions
from jaxrl_apdac.training.programs import replay_programs
from jaxrl_apdac.training.replay_trainer import ReplayTrainer

# The host's share is rounded up from the peaks that the benchmark measures.
_ENVIRONMENT_BYTES = 10**6
_LIBRARY_BYTES = 1_500_000_000
_GUESSED_BYTES_PER_ACTIVATION = {"float32": 42, "bfloat16": 21}


def replay_footprint(
    trainer: ReplayTrainer,
    options: RunOptions,
    execution: Execution,
    activations: int,
    *,
    large_snapshots: bool,
) -> Footprint:
    """`activations` is how many values the convolutions give for one image."""
    arrays, num_envs = bytes_of(trainer.template), trainer.replay.num_envs
    episodes = min(max(options.eval_episodes, options.curve_episodes), WAVE)
    frames = (trainer.steps_per_iteration + episodes) * bytes_of(trainer.replay.obs) * 4
    bookmark = bytes_of(trainer.template[0])  # the agent that a stop goes back to

    def total(working: Working, seeds: int) -> Memory:
        if trainer.batching.mode == "vmap":
            busy = seeds * max(*working, arrays)  # stacking restored seeds copies them all
        else:
            # One group at a time saves, which copies a seed, and meanwhile it does not learn.
            busy = (min(seeds, execution.groups) - 1) * max(working) + max(*working, arrays)
        # Evaluation acts while training goes on.
        evaluating = working.acting * (execution.evaluation_rows or episodes) // num_envs
        # Checkpoints pass through the host, where Orbax copies each.
        host, shared = (0, 2) if large_snapshots else (seeds + 1, 0)
        return Memory(
            seeds * (arrays + bookmark + frames + evaluating) + busy,
            host * arrays + seeds * (num_envs + episodes) * _ENVIRONMENT_BYTES,
            shared * arrays + _LIBRARY_BYTES,
        )

    row = activations * _GUESSED_BYTES_PER_ACTIVATION[execution.precision]
    rows = max(trainer.cadence.batch_size, num_envs)
    return Footprint(
        arrays=arrays,
        programs=partial(replay_programs, trainer),
        total=total,
        generous=Working(bytes_of(trainer.template[0]) + rows * row),
    )
