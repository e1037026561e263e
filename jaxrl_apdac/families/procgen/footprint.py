"""The memory that a run of the PPO family needs."""

from functools import partial
from typing import Any

from jaxrl_apdac.agents.on_policy.idaac import IDAACConfig
from jaxrl_apdac.agents.on_policy.learner import MOST_CPU_ROWS
from jaxrl_apdac.families.procgen.settings import NetworkConfig
from jaxrl_apdac.interface import EnvSpec
from jaxrl_apdac.ops.trees import bytes_of
from jaxrl_apdac.settings import Settings
from jaxrl_apdac.training.evaluate import WAVE
from jaxrl_apdac.training.footprint import Footprint, Working
from jaxrl_apdac.training.machine import Memory
from jaxrl_apdac.training.programs import rollout_programs
from jaxrl_apdac.training.rollout_trainer import RolloutTrainer

# The host's share is rounded up from the peaks that the benchmark measures.
_GAME_BYTES = 10**6
_LIBRARY_BYTES = 1_800_000_000
_GUESSED_BYTES_PER_PIXEL = 250  # of the frames learned from at once


def rollout_footprint(settings: Settings[Any], trainer: RolloutTrainer, spec: EnvSpec) -> Footprint:
    config, options = settings.section(settings.method.config), settings.options
    execution, samples = trainer.execution, trainer.steps_per_iteration
    state, frames = bytes_of(trainer.template), samples * bytes_of(spec.obs)
    minibatch = samples // config.minibatches
    episodes = min(max(options.eval_episodes, options.curve_episodes), WAVE)

    def total(working: Working, seeds: int) -> Memory:
        # A seed holds its state from before, during and after an update. Stacking copies it all.
        arrays = (3 * state + frames) * (2 if execution.stacked else 1)
        learners = seeds if execution.learning.mode == "vmap" else min(seeds, execution.groups)
        # Evaluation acts while training goes on.
        evaluating = working.acting * (execution.evaluation_rows or episodes) // config.num_envs
        device = seeds * (arrays + evaluating) + learners * max(working)
        host = seeds * ((config.num_envs + episodes) * _GAME_BYTES + state)
        return Memory(device, host, _LIBRARY_BYTES)

    rows = min(MOST_CPU_ROWS, minibatch) if execution.kernels.native else minibatch
    rows *= 2 if isinstance(config, IDAACConfig) else 1  # it compares pairs of frames
    pixels = rows * spec.obs.shape[0] * spec.obs.shape[1]
    width = settings.section(NetworkConfig).width
    return Footprint(
        arrays=state + frames,
        programs=partial(rollout_programs, trainer, spec.obs, minibatch),
        total=total,
        generous=Working(int(pixels * width * _GUESSED_BYTES_PER_PIXEL)),
    )
