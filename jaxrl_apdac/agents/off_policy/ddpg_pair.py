"""APRiL: a state agent and a pixel agent that share experience and attention.

Observations are dictionaries of `state`, `image` and `labels`. Leaving out the state agent gives
the asymmetric baseline, and leaving out the pixel agent the upper bound.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jaxtyping import Float, Integer
from numpy.typing import NDArray

from jaxrl_apdac.agents.off_policy.ddpg import DDPG, DDPGState, Sight
from jaxrl_apdac.agents.off_policy.pair import (
    Annealing,
    Batches,
    batch_for,
    drivers,
    keys_by_learner,
)
from jaxrl_apdac.agents.off_policy.targets import Prior
from jaxrl_apdac.checks import check_arrays
from jaxrl_apdac.interface import Agent, EnvSpec, Extras, Metrics, Rollout, Transition, Tree
from jaxrl_apdac.networks.control import Actor, normalize_state
from jaxrl_apdac.ops import attention as ops
from jaxrl_apdac.ops.images import random_shift
from jaxrl_apdac.ops.moments import Moments

_NOISE_ROWS = 64  # observations on which the parameter noise is measured


@dataclass(frozen=True)
class Teacher:
    """How the state agent's attention becomes a weight for each object in the image."""

    kind: Literal["attention", "foreground"]
    object_matrix: NDArray[np.float32]
    task_objects: int
    rescale: bool

    def weights(self, policy: Actor, params: Tree, state: Array) -> Float[Array, "B N"]:
        """From normalised states."""
        if self.kind == "foreground":
            return jnp.ones((len(state), len(self.object_matrix)), jnp.float32)
        weigh = partial(
            ops.object_weights, object_matrix=jnp.asarray(self.object_matrix), rescale=self.rescale
        )
        return jax.vmap(weigh)(jnp.asarray(policy.attend(params, state)))


@dataclass(frozen=True, kw_only=True)
class Pair:
    learners: Mapping[str, DDPG]
    """`state`, `pixel` or both."""
    teacher: Teacher | None
    """Without one, the pixel attention learns from its critic alone."""
    entropy_coef: float
    entropy_delay: int
    """Updates before the entropy loss applies."""
    warmup_steps: int
    """Steps on which exploring is uniformly random."""
    random_shift: int
    annealing: Annealing


class AprilState(struct.PyTreeNode):
    learners: dict[str, DDPGState]
    moments: Moments
    """Of the raw state."""
    warmup_left: Array
    updates: Array
    annealed_steps: Array | None


def ddpg_pair(config: Pair, spec: EnvSpec) -> Agent[AprilState, Batches]:
    learners = config.learners
    deployed = "pixel" if "pixel" in learners else "state"
    spec = spec if deployed == "pixel" else spec._replace(obs={"state": spec.obs["state"]})

    def init(key: Array) -> AprilState:
        moments, blank = Moments.start(*spec.obs["state"].shape), spec.blank_obs(1)
        keys = keys_by_learner(key)
        states = {
            name: learner.init(keys[name], _sight(name, moments, blank), spec.num_actions)
            for name, learner in learners.items()
        }
        return AprilState(
            states, moments, jnp.int32(config.warmup_steps), jnp.int32(0), config.annealing.start()
        )

    def act(state: AprilState, obs: Tree, key: Array, *, explore: bool) -> tuple[Array, Extras]:
        if not explore:
            seen = "image" if deployed == "pixel" else "state"
            check_arrays("obs", obs, {seen: spec.obs[seen]}, "batch")
            inputs = obs["image"] if deployed == "pixel" else _sight("state", state.moments, obs)[1]
            return learners[deployed].policy.act(state.learners[deployed].params, inputs), {}
        check_arrays("obs", obs, spec.obs, "batch")
        parts = []
        for name, envs in drivers(learners, len(obs["state"])).items():
            inputs = _sight(name, state.moments, obs).inputs[envs.start : envs.stop]
            parts.append(learners[name].explore(state.learners[name], inputs))
        action = jnp.concatenate(parts)
        random = jax.random.uniform(key, action.shape, action.dtype, -1, 1)
        return jnp.where(state.warmup_left > 0, random, action), {}

    def observe(state: AprilState, rollout: Rollout, key: Array) -> AprilState:
        check_arrays("rollout.obs", rollout.obs, spec.obs, *rollout.reward.shape)
        obs = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), rollout.obs)
        moments, keys = (
            state.moments.merge(Moments.of(obs["state"].astype(jnp.float32))),
            keys_by_learner(key),
        )
        recent = jax.tree.map(lambda x: x[-_NOISE_ROWS:], obs)
        states = {
            name: learners[name].renew_noise(own, _sight(name, moments, recent).inputs, keys[name])
            for name, own in state.learners.items()
        }
        warmup_left = jnp.maximum(state.warmup_left - rollout.reward.size, 0)
        annealed = config.annealing.count(state.annealed_steps, rollout)
        return state.replace(
            learners=states, moments=moments, warmup_left=warmup_left, annealed_steps=annealed
        )

    def update(state: AprilState, batches: Batches, key: Array) -> tuple[AprilState, Metrics]:
        states: dict[str, DDPGState] = {}
        share, metrics = config.annealing.share(state.annealed_steps)
        for name, learner in learners.items():
            batch = batch_for(name, batches, spec)
            if name == "pixel" and config.random_shift:
                batch = shift_images(batch, key, config.random_shift)
            prior, facts = _prior(config, name, state, batch.obs)
            see = partial(_sight, name, state.moments)
            batch = batch._replace(obs=see(batch.obs), next_obs=see(batch.next_obs))
            states[name], own = learner.update(state.learners[name], batch, prior, share)
            metrics |= {f"{name}/{metric}": value for metric, value in (own | facts).items()}
        return state.replace(learners=states, updates=state.updates + 1), metrics

    return Agent(init, act, observe, update)


def policy_weights(state: AprilState) -> Tree:
    """What playing needs: each agent's attention and actor, and the state agent's moments."""
    weights: dict[str, Tree] = {
        name: {part: params for part, params in own.params.items() if part != "critic"}
        for name, own in state.learners.items()
    }
    moments = state.moments._replace(count=jnp.zeros_like(state.moments.count))  # not a weight
    return weights | ({"moments": moments} if "state" in weights else {})


def entropy_loss(attention: Float[Array, "B S"], coef: Array) -> Float[Array, ""]:
    """The second term of APRiL's eq. 1. It is added, so it sharpens the attention."""
    return coef * jax.vmap(ops.entropy)(attention).mean()


def supervision_loss(
    attention: Float[Array, "B H W"], labels: Integer[Array, "B H W"], weights: Float[Array, "B N"]
) -> Float[Array, ""]:
    return jax.vmap(ops.alignment_loss)(attention, labels, weights).mean()


def shift_images(batch: Transition, key: Array, most: int) -> Transition:
    """Shift each observation on its own, and its labels with it."""

    def shift(obs: Tree, key: Array) -> Tree:
        keys = jax.random.split(key, len(batch.reward))
        move = jax.vmap(partial(random_shift, most=most))
        return obs | {name: move(obs[name], keys) for name in ("image", "labels")}

    first, second = jax.random.split(key)
    return batch._replace(obs=shift(batch.obs, first), next_obs=shift(batch.next_obs, second))


def _prior(config: Pair, name: str, state: AprilState, obs: Tree) -> tuple[Prior | None, Metrics]:
    if name == "state":
        coef = jnp.where(state.updates < config.entropy_delay, 0, config.entropy_coef)
        return partial(entropy_loss, coef=coef), {}
    if (teacher := config.teacher) is None:
        return None, {}
    policy, params = config.learners["state"].policy, state.learners["state"].params
    weights = teacher.weights(policy, params, normalize_state(state.moments, obs["state"]))
    objects, distractors = jnp.split(weights, [teacher.task_objects], axis=1)
    groups = {"target/objects": objects, "target/distractors": distractors}
    facts = {group: own.mean() for group, own in groups.items() if own.size}
    return partial(supervision_loss, labels=obs["labels"], weights=weights), facts


def _sight(name: str, moments: Moments, obs: Tree) -> Sight:
    state = normalize_state(moments, obs["state"])
    return Sight(state, obs["image"] if name == "pixel" else state)
