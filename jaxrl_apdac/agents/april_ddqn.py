"""APRiL for discrete actions: two double DQNs that share experience and attention.

Observations are dictionaries of uint8 frame stacks. The pixel agent sees `image`. The state agent
sees `clean`, or `image` too where nothing is randomised. `foreground` is 255 on the sprites.
"""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl_apdac.agents.ddqn import DDQN
from jaxrl_apdac.agents.pair import Batches, drivers, keys_by_learner
from jaxrl_apdac.agents.targets import Networks, Prior
from jaxrl_apdac.interface import Agent, EnvSpec, Extras, Metrics, Rollout, Tree
from jaxrl_apdac.ops.attention import mask_loss
from jaxrl_apdac.ops.exploration import epsilon_greedy

type Teacher = Literal["attention", "foreground"] | None
"""What the pixel attention copies: the state agent's attention, the sprites, or nothing."""


class DDQNState(struct.PyTreeNode):
    learners: dict[str, Networks]
    warmup_left: Array


def ddqn_pair(
    learner: DDQN, spec: EnvSpec, names: Sequence[str], teacher: Teacher
) -> Agent[DDQNState, Batches]:
    """`names` holds `pixel`, and `state` unless the pixel agent learns alone."""
    config, policy = learner.config, learner.policy

    def init(key: Array) -> DDQNState:
        keys, blank = keys_by_learner(key), spec.blank_obs(1)
        learners = {name: learner.init(keys[name], view(name, blank)) for name in names}
        return DDQNState(learners, jnp.int32(config.warmup_steps))

    def act(state: DDQNState, obs: Tree, key: Array, *, explore: bool) -> tuple[Array, Extras]:
        if not explore:
            return policy.act(state.learners["pixel"].params, obs["image"]), {}
        best = [
            policy.act(state.learners[name].params, view(name, obs)[envs.start : envs.stop])
            for name, envs in drivers(names, len(obs["image"])).items()
        ]
        epsilon = jnp.where(state.warmup_left > 0, 1.0, config.epsilon)
        return epsilon_greedy(key, jnp.concatenate(best), spec.num_actions, epsilon), {}

    def observe(state: DDQNState, rollout: Rollout, key: Array) -> DDQNState:
        return state.replace(warmup_left=jnp.maximum(state.warmup_left - rollout.reward.size, 0))

    def prior(name: str, state: DDQNState, obs: Tree) -> Prior | None:
        if name == "state":
            return (lambda h: config.sparsity_coef * h.mean()) if config.sparsity_coef else None
        if teacher is None:
            return None
        if teacher == "foreground":
            # One mask covers a whole stack, so a sprite in any of its frames counts.
            return partial(mask_loss, target=obs["foreground"].max(-1) / jnp.float32(255))
        target = policy.attend(state.learners["state"].params, view("state", obs))
        return partial(mask_loss, target=jnp.asarray(target))

    def update(state: DDQNState, batches: Batches, key: Array) -> tuple[DDQNState, Metrics]:
        learners: dict[str, Networks] = {}
        metrics: Metrics = {}
        for name in names:
            batch = batches[name]
            seen = batch._replace(obs=view(name, batch.obs), next_obs=view(name, batch.next_obs))
            coef = config.attention_value_coef if name == "pixel" else 1.0
            own = (state.learners[name], seen, prior(name, state, batch.obs), coef)
            learners[name], terms = learner.update(*own)
            metrics |= {f"{name}/{term}": value for term, value in terms.items()}
        return state.replace(learners=learners), metrics

    return Agent(init, act, observe, update)


def view(name: str, obs: Tree) -> Array:
    frames: Array = obs["clean" if name == "state" and "clean" in obs else "image"]
    return frames


def policy_weights(state: DDQNState) -> Tree:
    return {name: own.params for name, own in state.learners.items()}
