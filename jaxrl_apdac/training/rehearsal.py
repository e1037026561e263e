"""Tracing an agent's acting and learning once, on shapes alone.

A mistake in a user's network or loss then shows before anything has been written.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl_apdac.checks import refuse_taken_metrics
from jaxrl_apdac.interface import EnvSpec, Rollout, Tree
from jaxrl_apdac.training.metrics import TRAINERS_METRICS
from jaxrl_apdac.training.replay_trainer import ReplayTrainer
from jaxrl_apdac.training.rollout_trainer import RolloutTrainer


def rehearse_rollout(trainer: RolloutTrainer, spec: EnvSpec) -> None:
    agent, shape = trainer.agent, (trainer.length, trainer.num_envs)

    def iteration(state: Tree, key: jax.Array) -> Any:
        obs = jnp.zeros((trainer.num_envs, *spec.obs.shape), spec.obs.dtype)
        step = obs, *agent.act(state, obs, key, explore=True)
        frames, action, extras = jax.tree.map(lambda x: jnp.repeat(x[None], shape[0], 0), step)
        tags, ends = jnp.zeros(shape, jnp.int32), jnp.zeros(shape, bool)
        extras |= {"level": tags, "episode_step": tags}
        extras |= {"final_value": jnp.zeros(shape)} if trainer.bootstraps else {}
        rollout = Rollout(frames, action, jnp.zeros(shape), ends, ends, extras, obs)
        return agent.update(agent.observe(state, rollout, key), rollout, key)

    _, metrics = jax.eval_shape(iteration, trainer.template, jax.random.key(0))
    refuse_taken_metrics(metrics, TRAINERS_METRICS)


def rehearse_replay(trainer: ReplayTrainer) -> None:
    agent, replay = trainer.agent, trainer.replay

    def iteration(state: Tree, stored: Tree, key: jax.Array) -> Any:
        obs = jax.tree.map(lambda x: jnp.zeros((replay.num_envs, *x.shape), x.dtype), replay.obs)
        batches = {
            name: replay.sampler(stored, envs)(key, trainer.cadence.batch_size)
            for name, envs in trainer.sources.items()
        }
        return agent.act(state, obs, key, explore=True), agent.update(state, batches, key)

    _, (_, metrics) = jax.eval_shape(iteration, *trainer.template, jax.random.key(0))
    refuse_taken_metrics(metrics, TRAINERS_METRICS)
