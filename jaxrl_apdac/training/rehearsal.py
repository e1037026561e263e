"""Tracing an agent's acting and learning once, on shapes alone.

A mistake in a user's network or loss then shows before anything has been written.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl_apdac.checks import refuse_taken_metrics
from jaxrl_apdac.interface import Agent, EnvSpec, Rollout, Tree
from jaxrl_apdac.training.metrics import TRAINERS_METRICS
from jaxrl_apdac.training.replay_trainer import ReplayTrainer
from jaxrl_apdac.training.rollout_trainer import RolloutTrainer


def rehearse_rollout(trainer: RolloutTrainer, spec: EnvSpec) -> None:
    agent, shape = trainer.agent, (trainer.length, trainer.num_envs)

    def iteration(state: Tree, key: jax.Array) -> Any:
        rollout = _rollout(agent, state, spec.blank_obs(trainer.num_envs), trainer.length)
        rollout.extras.update(dict.fromkeys(("level", "episode_step"), jnp.zeros(shape, jnp.int32)))
        rollout.extras.update({"final_value": rollout.reward} if trainer.bootstraps else {})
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
        return agent.update(
            agent.observe(state, _rollout(agent, state, obs, trainer.cadence.rollout_steps), key),
            batches,
            key,
        )

    _, metrics = jax.eval_shape(iteration, *trainer.template, jax.random.key(0))
    refuse_taken_metrics(metrics, TRAINERS_METRICS)


def _rollout(agent: Agent[Any, Any], state: Tree, obs: Tree, steps: int) -> Rollout:
    step = obs, *agent.act(state, obs, jax.random.key(0), explore=True)
    seen, action, extras = jax.tree.map(lambda x: jnp.repeat(x[None], steps, 0), step)
    reward = jnp.zeros(action.shape[:2])
    return Rollout(seen, action, reward, reward > 0, reward > 0, extras, obs)
