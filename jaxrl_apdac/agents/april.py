"""APRiL for continuous actions: two DDPG agents that share experience and attention."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Float
from numpy.typing import ArrayLike, NDArray

from jaxrl_apdac.agents.ddpg import DDPG, AprilConfig
from jaxrl_apdac.agents.off_policy import AttentionLoss
from jaxrl_apdac.agents.pair import (
    Batches,
    Pair,
    PairState,
    Teaching,
    check_teaching,
    keys_by_learner,
    normalised,
)
from jaxrl_apdac.base.checks import check_arrays
from jaxrl_apdac.base.interface import (
    Agent,
    EnvSpec,
    InputError,
    Metrics,
    Rollout,
    Transition,
    Tree,
)
from jaxrl_apdac.networks.control import Actor, AprilNetworks, joined
from jaxrl_apdac.ops.attention import alignment_loss, entropy, object_weights, saturated_weights
from jaxrl_apdac.ops.images import random_shift
from jaxrl_apdac.ops.returns import Moments

_NOISE_ROWS = 64  # observations on which the parameter noise is measured


def april(
    config: AprilConfig,
    networks: AprilNetworks,
    spec: EnvSpec,
    object_matrix: ArrayLike | None = None,
    *,
    teacher: Teaching = "attention",
    distractors: int = 0,
    optimizer: optax.GradientTransformation | None = None,
) -> Agent[PairState, Batches]:
    """Make APRiL. With a single actor, make its asymmetric baseline or its state agent.

    Observations are dictionaries of `state`, `image` and `labels`. Row i of `object_matrix` marks
    the state entries of label i + 1; the last `distractors` rows are logged apart, and are what
    `known_objects` teaches the mask to hide. An `optimizer` replaces Adam for every network.
    """
    actors = {
        "state": networks.state_actor and Actor(networks.state_actor, networks.state_attention),
        "pixel": networks.pixel_actor and Actor(networks.pixel_actor, networks.pixel_attention),
    }
    learners = {
        name: DDPG(name, config, optimizer, actor, networks.critic)
        for name, actor in actors.items()
        if actor
    }
    if not learners:
        raise InputError("the networks need a pixel_actor, a state_actor or both")
    if not isinstance(spec.obs, Mapping) or not spec.obs.keys() >= {"state", "image", "labels"}:
        raise InputError(f"spec.obs must hold state, image and labels, got {spec.obs}")
    check_teaching(teacher)
    taught_by = None
    if teacher and len(learners) == 2 and networks.pixel_attention:
        matrix, columns = np.asarray(object_matrix, np.float32), spec.obs["state"].shape
        if matrix.shape[1:] != columns:
            got = None if object_matrix is None else matrix.shape
            raise InputError(f"object_matrix must have shape (objects, {columns[0]}), got {got}")
        taught_by = Teacher(teacher, matrix, len(matrix) - distractors, config)
    if "pixel" not in learners:
        spec = spec._replace(obs={"state": spec.obs["state"]})
    return _DDPGPair(config, learners, spec, taught_by).agent()


@dataclass(frozen=True)
class Teacher:
    """How the state agent's attention becomes a weight for each object in the image."""

    kind: Literal["attention", "foreground"]
    object_matrix: NDArray[np.float32]
    task_objects: int
    config: AprilConfig

    def weights(self, policy: Actor, params: Tree, state: Array) -> Float[Array, "B N"]:
        """Return each object's weight, for a batch of normalised states."""
        if self.kind == "foreground":
            return jnp.ones((len(state), len(self.object_matrix)), jnp.float32)
        if self.config.known_objects:
            is_needed = jnp.arange(len(self.object_matrix)) < self.task_objects
            return jnp.tile(is_needed.astype(jnp.float32), (len(state), 1))
        shares = partial(object_weights, rescale=self.config.rescale_target)
        weigh = saturated_weights if self.config.saturate_target else shares
        attention = jnp.asarray(policy.attend(params, state))
        return jax.vmap(weigh, (0, None))(attention, jnp.asarray(self.object_matrix))


@dataclass(frozen=True)
class _DDPGPair(Pair):
    config: AprilConfig
    learners: Mapping[str, DDPG]
    teacher: Teacher | None
    """Without one, the pixel attention learns from its critic alone."""

    def start(self) -> PairState:
        moments = Moments.start(*self.spec.obs["state"].shape)
        return super().start().replace(moments=moments, updates=jnp.int32(0))

    def deployed_inputs(self, state: PairState, obs: Tree) -> Array:
        """A pixel agent can be deployed where only images exist."""
        if self.deployed.name == "state":
            return super().deployed_inputs(state, obs)
        check_arrays("obs", obs, {"image": self.spec.obs["image"]}, "batch")
        return self.deployed.view(obs)

    def randomise(self, actions: Array, warmup_left: Array, key: Array) -> Array:
        random = jax.random.uniform(key, actions.shape, actions.dtype, -1, 1)
        return jnp.where(warmup_left > 0, random, actions)

    def observe(self, state: PairState, rollout: Rollout, key: Array) -> PairState:
        """Add the rollout's states to the moments, and renew each learner's noise."""
        check_arrays("rollout.obs", rollout.obs, self.spec.obs, *rollout.reward.shape)
        obs = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), rollout.obs)
        assert state.moments is not None
        moments = state.moments.merge(Moments.of(obs["state"].astype(jnp.float32)))
        state, keys = state.replace(moments=moments), keys_by_learner(key)
        recent = normalised(state, jax.tree.map(lambda x: x[-_NOISE_ROWS:], obs))
        learners = {
            name: learner.renew_noise(state.learners[name], recent, keys[name])
            for name, learner in self.learners.items()
        }
        return super().observe(state.replace(learners=learners), rollout, key)

    def prepare(self, name: str, state: PairState, batch: Transition, key: Array) -> Transition:
        batch, most = super().prepare(name, state, batch, key), self.config.random_shift
        return shift_images(batch, key, most) if name == "pixel" and most else batch

    def attention_loss(
        self, name: str, state: PairState, obs: Tree
    ) -> tuple[AttentionLoss | None, Metrics]:
        if name == "state":
            # This is the second term of APRiL's eq. 1. It is added, so it sharpens the attention.
            assert state.updates is not None
            coef = jnp.where(state.updates < self.config.entropy_delay, 0, self.config.entropy_coef)
            return lambda attention: coef * jax.vmap(entropy)(attention).mean(), {}
        if self.teacher is None:
            return None, {}
        policy, params = self.learners["state"].policy, state.learners["state"].params
        weights = self.teacher.weights(policy, params, obs["state"])
        objects, distractors = jnp.split(weights, [self.teacher.task_objects], axis=1)
        groups = {"target/objects": objects, "target/distractors": distractors}
        means = {group: values.mean() for group, values in groups.items() if values.size}
        loss = jax.vmap(partial(alignment_loss, background_weight=self.config.background_weight))
        return lambda mask: loss(joined(mask), obs["labels"], weights).mean(), means


def shift_images(batch: Transition, key: Array, most: int) -> Transition:
    """Shift each observation separately, and its labels with it."""

    def shift(obs: Tree, key: Array) -> Tree:
        keys = jax.random.split(key, len(batch.reward))
        move = jax.vmap(partial(random_shift, most=most))
        return obs | {name: move(obs[name], keys) for name in ("image", "labels")}

    first, second = jax.random.split(key)
    return batch._replace(obs=shift(batch.obs, first), next_obs=shift(batch.next_obs, second))
