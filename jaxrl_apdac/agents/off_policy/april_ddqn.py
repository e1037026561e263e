"""APRiL for discrete actions: two double DQNs that share experience and attention.

Observations are dictionaries of uint8 frame stacks. The pixel agent sees `image`. The state agent
sees `clean`, or `image` too where nothing is randomised. `foreground` is 255 on the sprites.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import flax.linen as nn
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from jaxrl_apdac.agents.off_policy.double_q import DDQN, DDQNConfig
from jaxrl_apdac.agents.off_policy.pair import (
    Annealing,
    Batches,
    Teaching,
    batch_for,
    check_teaching,
    drivers,
    keys_by_learner,
)
from jaxrl_apdac.agents.off_policy.targets import Prior, Trained
from jaxrl_apdac.checks import check_arrays
from jaxrl_apdac.interface import Agent, EnvSpec, Extras, InputError, Metrics, Rollout, Tree
from jaxrl_apdac.networks.dueling import Greedy
from jaxrl_apdac.ops.attention import mask_loss
from jaxrl_apdac.ops.exploration import epsilon_greedy


class DDQNState(struct.PyTreeNode):
    learners: dict[str, Trained]
    warmup_left: Array
    annealed_steps: Array | None


def ddqn(
    config: DDQNConfig,
    network: nn.Module,
    spec: EnvSpec,
    *,
    attention: nn.Module | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> Agent[DDQNState, Batches]:
    """Double DQN on uint8 images, which may also be the `image` of a dictionary.

    `network` maps images scaled to [0, 1] to each action's value. An `attention` maps the uint8
    images to a mask for them, and learns from the same loss. An `optimizer` replaces Adam.
    """
    return _pair(DDQN(config, Greedy(network, attention), optimizer), spec, ("pixel",), None)


def april_ddqn(
    config: DDQNConfig,
    network: nn.Module,
    attention: nn.Module,
    spec: EnvSpec,
    *,
    teacher: Teaching = "attention",
    optimizer: optax.GradientTransformation | None = None,
) -> Agent[DDQNState, Batches]:
    """Two `ddqn` agents: one on `clean`, and one on `image` whose attention has a `teacher`."""
    check_teaching(teacher)
    needed = {"image", "foreground"} if teacher == "foreground" else {"image"}
    if not isinstance(spec.obs, Mapping) or not spec.obs.keys() >= needed:
        raise InputError(f"spec.obs must hold {' and '.join(sorted(needed))}, got {spec.obs}")
    learner = DDQN(config, Greedy(network, attention), optimizer)
    return _pair(learner, spec, ("state", "pixel"), teacher)


def _pair(
    learner: DDQN, spec: EnvSpec, names: Sequence[str], teacher: Teaching
) -> Agent[DDQNState, Batches]:
    config, policy = learner.config, learner.policy
    annealing = Annealing(config, None if learner.optimizer else config.learning_rate)

    def init(key: Array) -> DDQNState:
        keys, blank = keys_by_learner(key), spec.blank_obs(1)
        learners = {
            name: learner.init(keys[name], view(name, blank), spec.num_actions) for name in names
        }
        return DDQNState(learners, jnp.int32(config.warmup_steps), annealing.start())

    def act(state: DDQNState, obs: Tree, key: Array, *, explore: bool) -> tuple[Array, Extras]:
        check_arrays("obs", obs, spec.obs, "batch")
        if not explore:
            return policy.act(state.learners["pixel"].params, view("pixel", obs)), {}
        best = [
            policy.act(state.learners[name].params, view(name, obs)[envs.start : envs.stop])
            for name, envs in drivers(names, len(view("pixel", obs))).items()
        ]
        epsilon = jnp.where(state.warmup_left > 0, 1.0, config.epsilon)
        return epsilon_greedy(key, jnp.concatenate(best), spec.num_actions, epsilon), {}

    def observe(state: DDQNState, rollout: Rollout, key: Array) -> DDQNState:
        return state.replace(
            warmup_left=jnp.maximum(state.warmup_left - rollout.reward.size, 0),
            annealed_steps=annealing.count(state.annealed_steps, rollout),
        )

    def prior(name: str, state: DDQNState, obs: Tree) -> Prior | None:
        if name == "state":
            return lambda attention: config.sparsity_coef * attention.mean()
        if teacher is None:
            return None
        if teacher == "foreground":
            # One mask covers a whole stack, so a sprite in any of its frames counts.
            return partial(mask_loss, target=obs["foreground"].max(-1) / jnp.float32(255))
        target = policy.attend(state.learners["state"].params, view("state", obs))
        return partial(mask_loss, target=jnp.asarray(target))

    def update(state: DDQNState, batches: Batches, key: Array) -> tuple[DDQNState, Metrics]:
        learners: dict[str, Trained] = {}
        share, metrics = annealing.share(state.annealed_steps)
        for name in names:
            batch = batch_for(name, batches, spec)
            seen = batch._replace(obs=view(name, batch.obs), next_obs=view(name, batch.next_obs))
            coef = config.attention_value_coef if name == "pixel" else 1.0
            own = (state.learners[name], seen, prior(name, state, batch.obs), coef)
            learners[name], terms = learner.update(*own, share)
            metrics |= {f"{name}/{term}": value for term, value in terms.items()}
        return state.replace(learners=learners), metrics

    return Agent(init, act, observe, update)


def view(name: str, obs: Tree) -> Array:
    if isinstance(obs, Mapping):
        obs = obs["clean" if name == "state" and "clean" in obs else "image"]
    return jnp.asarray(obs)


def policy_weights(state: DDQNState) -> Tree:
    return {name: own.params for name, own in state.learners.items()}
