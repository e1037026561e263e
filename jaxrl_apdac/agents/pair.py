"""The skeleton of APRiL: a state agent and a pixel agent that share experience and attention.

Leaving out the state agent gives a baseline, and leaving out the pixel agent an upper bound.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl_apdac.agents.off_policy import AttentionLoss, Learner, OffPolicyConfig
from jaxrl_apdac.agents.optimizer import rate_share
from jaxrl_apdac.base.checks import check_arrays
from jaxrl_apdac.base.interface import (
    Agent,
    EnvSpec,
    Extras,
    InputError,
    Metrics,
    Rollout,
    Transition,
    Tree,
)
from jaxrl_apdac.networks.control import normalize_state
from jaxrl_apdac.ops.returns import Moments

type Batches = Transition | Mapping[str, Transition]
"""One minibatch for all learners, or one for each by its name."""
type Teaching = Literal["attention", "foreground"] | None
"""What the pixel attention copies: the state agent's attention, every object, or nothing."""


class PairState(struct.PyTreeNode):
    learners: dict[str, Any]
    """The `LearnerState` of `state`, of `pixel` or of both."""
    moments: Moments | None
    """The statistics of the simulator's state. It is None for double DQN."""
    warmup_left: Array
    """The steps left in the warm-up. It counts on below zero while exploration is fading."""
    updates: Array | None
    """The updates so far. Double DQN counts them only if it has `frozen_updates`."""
    annealed_steps: Array | None
    """The steps played while the learning rate falls. Without annealing it is None."""


@dataclass(frozen=True)
class Pair(ABC):
    """The four functions of an `Agent`. A subclass supplies what depends on the kind of action."""

    config: OffPolicyConfig
    learners: Mapping[str, Learner[Any]]
    spec: EnvSpec

    @abstractmethod
    def attention_loss(
        self, name: str, state: PairState, obs: Tree
    ) -> tuple[AttentionLoss | None, Metrics]:
        """Return the loss that shapes a learner's attention, and any metrics of its target."""

    @abstractmethod
    def randomise(self, actions: Array, warmup_left: Array, key: Array) -> Array:
        """Replace some actions by random ones, and all of them during the warm-up."""

    @property
    def fading_steps(self) -> int:
        """For how many steps after the warm-up the share of random actions keeps falling."""
        return 0

    def prepare(self, name: str, state: PairState, batch: Transition, key: Array) -> Transition:
        """The batch as one learner should see it."""
        if not self.learners[name].imitates:
            return batch
        # The replay holds the pixel agent's own play, so this is DAgger (Ross et al. 2011).
        rows: Transition = jax.tree.map(lambda x: x[: self.config.imitation_batch], batch)
        teacher, params = self.learners["state"], state.learners["state"].params
        return rows._replace(action=teacher.policy.attended_output(params, teacher.view(rows.obs)))

    def agent(self) -> Agent[PairState, Batches]:
        if self.config.imitation_batch and len(self.learners) < 2:
            raise InputError("imitation_batch needs both a pixel agent and a state agent")
        return Agent(self.init, self.act, self.observe, self.update)

    @property
    def deployed(self) -> Learner[Any]:
        """The learner that acts in evaluation."""
        return self.learners["pixel" if "pixel" in self.learners else "state"]

    def init(self, key: Array) -> PairState:
        state, keys = self.start(), keys_by_learner(key)
        blank = normalised(state, self.spec.blank_obs(1))
        learners = {
            name: learner.init(keys[name], blank, self.spec.num_actions)
            for name, learner in self.learners.items()
        }
        return state.replace(learners=learners)

    def start(self) -> PairState:
        """Return the first state, still without its learners."""
        annealed_steps = None if self.config.anneal_steps is None else jnp.int32(0)
        updates = jnp.int32(0) if self.config.frozen_updates else None
        return PairState({}, None, jnp.int32(self.config.warmup_steps), updates, annealed_steps)

    def act(
        self, state: PairState, obs: Tree, key: Array, *, explore: bool
    ) -> tuple[Array, Extras]:
        if not explore:
            inputs = self.deployed_inputs(state, obs)
            return self.deployed.policy.act(state.learners[self.deployed.name].params, inputs), {}
        check_arrays("obs", obs, self.spec.obs, "batch")
        obs, actions = normalised(state, obs), []
        for name, envs in explored_envs(self.learners, len(self.deployed.view(obs))).items():
            learner = self.learners[name]
            params = learner.exploring_params(state.learners[name])
            actions.append(learner.policy.act(params, learner.view(obs)[envs.start : envs.stop]))
        return self.randomise(jnp.concatenate(actions), state.warmup_left, key), {}

    def deployed_inputs(self, state: PairState, obs: Tree) -> Array:
        check_arrays("obs", obs, self.spec.obs, "batch")
        return self.deployed.view(normalised(state, obs))

    def observe(self, state: PairState, rollout: Rollout, key: Array) -> PairState:
        steps, annealed = rollout.reward.size, state.annealed_steps
        if annealed is not None and self.config.anneal_steps is not None:
            annealed = annealed + jnp.minimum(steps, self.config.anneal_steps - annealed)
        warmup_left = jnp.maximum(state.warmup_left, steps - self.fading_steps) - steps
        return state.replace(warmup_left=warmup_left, annealed_steps=annealed)

    def update(self, state: PairState, batches: Batches, key: Array) -> tuple[PairState, Metrics]:
        annealed, learners, metrics = state.annealed_steps, {}, {}
        share = 1.0 if annealed is None else rate_share(self.config, annealed)
        thawed = self._thawed(state)
        if self.deployed.given_optimizer is None:  # The rate of a user's optimiser is not known.
            rate = self.deployed.learning_rate("actor") * share * thawed
            metrics["learning_rate"] = jnp.float32(rate)
        for name, learner in self.learners.items():
            batch = self.prepare(name, state, self._batch_for(name, state, batches), key)
            loss, of_target = self.attention_loss(name, state, batch.obs)
            grads, terms = learner.gradients(state.learners[name], batch, loss)
            learners[name] = learner.descend(state.learners[name], grads, share, thawed)
            metrics |= {f"{name}/{term}": value for term, value in (terms | of_target).items()}
        updates = None if state.updates is None else state.updates + 1
        return state.replace(learners=learners, updates=updates), metrics

    def _thawed(self, state: PairState) -> Array | float:
        """Return the share of their learning rates that `frozen_updates` leaves to the policies."""
        if state.updates is None or not self.config.frozen_updates:
            return 1.0
        return jnp.clip(state.updates / self.config.frozen_updates - 1, 0, 1)

    def _batch_for(self, name: str, state: PairState, batches: Batches) -> Transition:
        batch = batches if isinstance(batches, Transition) else batches[name]
        check_arrays("obs", batch.obs, self.spec.obs, len(batch.reward))
        check_arrays("next_obs", batch.next_obs, self.spec.obs, len(batch.reward))
        obs, next_obs = normalised(state, batch.obs), normalised(state, batch.next_obs)
        reward = jnp.asarray(batch.reward, jnp.float32)
        return batch._replace(obs=obs, reward=reward, next_obs=next_obs)


def normalised(state: PairState, obs: Tree) -> Tree:
    """Standardise the `state` within the observations, if the agent tracks its moments."""
    if state.moments is None:
        return obs
    return {**obs, "state": normalize_state(state.moments, obs["state"])}


def policy_weights(state: PairState) -> Tree:
    """Return what playing needs: all networks but the critics, and any state agent's moments."""
    weights: dict[str, Tree] = {
        name: {network: tree for network, tree in learner.params.items() if network != "critic"}
        for name, learner in state.learners.items()
    }
    if state.moments is not None and "state" in weights:  # The count is not a weight.
        weights["moments"] = state.moments._replace(count=jnp.zeros_like(state.moments.count))
    return weights


def check_teaching(teacher: object) -> None:
    if teacher not in ("attention", "foreground", None):
        raise InputError(f"teacher must be 'attention', 'foreground' or None, got {teacher!r}")


def explored_envs(learners: Collection[str], num_envs: int) -> dict[str, range]:
    """Return the environments that each learner explores in."""
    names = [name for name in ("state", "pixel") if name in learners]
    edges = [num_envs * i // len(names) for i in range(len(names) + 1)]
    return {name: range(edges[i], edges[i + 1]) for i, name in enumerate(names)}


def sources(learners: Collection[str], num_envs: int, *, shared: bool) -> dict[str, range]:
    """Return the environments whose experience each learner samples."""
    explored = explored_envs(learners, num_envs)
    return dict.fromkeys(explored, range(num_envs)) if shared else explored


def keys_by_learner(key: Array) -> dict[str, Array]:
    """Split a key so that a learner draws the same numbers with or without the other."""
    return dict(zip(("state", "pixel"), jax.random.split(key), strict=True))
