"""Phasic Policy Gradient (Cobbe et al. 2021).

Policy and value have a network each. Every so often, an auxiliary phase teaches the policy's
network the values of all recent frames, and holds its policy still meanwhile.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl_apdac.agents.on_policy import (
    Epochs,
    Learner,
    OnPolicyConfig,
    OnPolicyState,
    Params,
    Predict,
    Samples,
    Work,
    policy_loss,
)
from jaxrl_apdac.base.config import Count, NonNegative
from jaxrl_apdac.base.interface import (
    Agent,
    EnvSpec,
    InputError,
    Metrics,
    Phase,
    Prediction,
    Rollout,
    SettingError,
    Stages,
    Tree,
)
from jaxrl_apdac.networks.impala import ActorCritic
from jaxrl_apdac.ops.trees import rows_of, shuffled_minibatches

_AUXILIARY_PHASE = ("auxiliary/head", "auxiliary/value", "auxiliary/kl", "grad_norm/auxiliary")
_INITIAL_NORMS = {"conv": 1.0, "conv1": 0.639, "conv2": 0.639, "fc": 1.4}
_HEAD_NORM = 0.1
_HEAD = nn.Dense(1, precision="highest")


@dataclass(frozen=True, kw_only=True)
class PPGConfig(OnPolicyConfig):
    """The settings of PPG, with its authors' defaults for Procgen's easy games."""

    rollout_steps: Count = 256
    """How many steps each environment plays in an iteration."""
    minibatches: Count = 8
    adam_eps: float = 1e-8
    max_grad_norm: float = 1e9
    auxiliary_every: Count = 32
    """The auxiliary phase follows this many iterations, and learns from all their frames."""
    auxiliary_epochs: Count = 6
    """How many passes it makes over those."""
    auxiliary_minibatches: Count = 16
    """How many minibatches such a pass has for each iteration."""
    clone_coef: NonNegative = 1.0
    """Weight of the divergence that holds the policy still in that phase."""

    def check_batch(self, rollout_steps: int) -> None:
        super().check_batch(rollout_steps)
        if rollout_steps != self.rollout_steps:
            raise SettingError("rollout_steps", f"is {self.rollout_steps}, but got {rollout_steps}")
        if (samples := self.num_envs * rollout_steps) % self.auxiliary_minibatches:
            raise SettingError("auxiliary_minibatches", f"must divide the {samples} samples")


class PPGState(OnPolicyState):
    targets: Array
    """The value's target for each frame of `Rollout.kept_obs`."""


class _Work(NamedTuple):
    policy_phase: Work
    old_logits: Array
    order: Array
    """The kept frames of each minibatch of the auxiliary phase."""

    @property
    def state(self) -> PPGState:
        assert isinstance(self.policy_phase.state, PPGState)
        return self.policy_phase.state


def auxiliary_loss(
    config: PPGConfig, prediction: Prediction, head_value: Array, batch: Samples
) -> tuple[Array, Metrics]:
    old, new = jax.nn.softmax(batch["old_logits"]), jax.nn.log_softmax(prediction.logits)
    terms = {
        "auxiliary/head": optax.l2_loss(head_value, batch["target"]).mean(),
        "auxiliary/value": optax.l2_loss(prediction.value, batch["target"]).mean(),
        "auxiliary/kl": optax.kl_divergence(jnp.where(old > 0, new, 0), old).mean(),
    }
    head, value, divergence = terms.values()
    return head + value + config.clone_coef * divergence, terms


def ppg(
    config: PPGConfig,
    network: nn.Module,
    spec: EnvSpec,
    *,
    optimizer: optax.GradientTransformation | None = None,
) -> Agent[OnPolicyState, Rollout]:
    """Make an agent as `ppo` does. Rollouts must keep the last `auxiliary_every` in `kept_obs`."""
    learner = Learner(config, network, spec, optimizer)
    if learner.has_memory:
        raise InputError("PPG's auxiliary phase keeps only frames, so its network has no memory")
    kept = config.auxiliary_every, config.rollout_steps, config.num_envs
    minibatches = config.auxiliary_every * config.auxiliary_minibatches
    size = math.prod(kept) // minibatches

    def init(key: Array) -> PPGState:
        network_key, head_key, norm_key = jax.random.split(key, 3)
        params, prediction = learner.fresh_network(network_key)
        if not prediction.embedding.size:
            raise InputError("PPG needs a network that returns (logits, value, embedding)")
        head = {"auxiliary_head": _HEAD.init(head_key, prediction.embedding)["params"]}
        is_impala = isinstance(network, ActorCritic)
        params = _normed(params | head, norm_key) if is_impala else params | _normed(head, norm_key)
        state = learner.start(params)
        moments = state.opt_state | {"auxiliary": learner.start(params).opt_state["all"]}
        return PPGState(params, moments, state.reward_scale, state.updates, jnp.zeros(kept, "f4"))

    def policy_phase_loss(predict: Predict, _: Params, batch: Samples) -> tuple[Array, Metrics]:
        prediction = predict(batch["obs"])
        policy, terms = policy_loss(config, prediction.logits, batch)
        value = optax.l2_loss(prediction.value, batch["target"]).mean()
        return policy + value, terms | {"loss/value": value}

    def policy_step(state: OnPolicyState, batch: Samples, key: Array) -> Tree:
        return learner.descend(state, policy_phase_loss, batch, key)

    epochs = Epochs(policy_step, None, config.epochs, unbroken=True)
    agent = learner.agent(init, [epochs])
    policy_phase = agent.update
    assert isinstance(policy_phase, Stages)

    def begin(state: OnPolicyState, rollout: Rollout, key: Array) -> _Work:
        if {x.shape[:3] for x in jax.tree.leaves(rollout.kept_obs)} != {kept}:
            raise InputError(f"PPG needs the rollout's kept_obs, with the leading axes {kept}")
        policy_key, order_key = jax.random.split(key)
        work = policy_phase.begin(state, rollout, policy_key)
        target = work.samples["target"].reshape(kept[1:])
        targets = work.state.targets.at[state.updates % kept[0]].set(target)
        # A metric that is not a number is left out, as these are between auxiliary phases.
        blank = dict.fromkeys(_AUXILIARY_PHASE, jnp.where(is_due(state), 0, jnp.float32("nan")))
        work = work._replace(
            state=work.state.replace(targets=targets), metrics=work.metrics | blank
        )
        shape, run = (kept[0] * kept[1], kept[2]), math.gcd(kept[1], size)
        order = shuffled_minibatches(order_key, shape, config.auxiliary_epochs, minibatches, run)
        return _Work(work, jnp.zeros((math.prod(kept), spec.num_actions), jnp.float32), order)

    def is_due(state: OnPolicyState) -> Array:
        return (state.updates + 1) % config.auxiliary_every == 0

    def learn_policy(work: _Work, rollout: Rollout, i: Array) -> _Work:
        return work._replace(policy_phase=policy_phase.phases[0].step(work[0], rollout, i))

    def record_policy(work: _Work, rollout: Rollout, i: Array) -> _Work:
        rows = work.order[i]  # The first pass holds each frame once.
        logits = learner.predict(work.state.params, rows_of(rollout.kept_obs, rows, 3)).logits
        return work._replace(old_logits=work.old_logits.at[rows].set(logits))

    def loss(predict: Predict, params: Params, batch: Samples) -> tuple[Array, Metrics]:
        prediction = predict(batch["obs"])
        head = jnp.asarray(_HEAD.apply({"params": params["auxiliary_head"]}, prediction.embedding))
        return auxiliary_loss(config, prediction, head[:, 0], batch)

    def learn_values(work: _Work, rollout: Rollout, i: Array) -> _Work:
        rows, inner = work.order[i], work.policy_phase
        batch = {
            "obs": rows_of(rollout.kept_obs, rows, 3),
            "target": work.state.targets.ravel()[rows],
            "old_logits": work.old_logits[rows],
        }
        key = jax.random.fold_in(jax.random.fold_in(inner.key, 1), i)
        state, terms = learner.descend(
            work.state,
            loss,
            batch,
            key,
            optimizer="auxiliary",
            augmented=(),
            rollout_size=math.prod(kept[1:]),
        )
        means = {name: inner.metrics[name] + x / len(work.order) for name, x in terms.items()}
        return work._replace(
            policy_phase=inner._replace(state=state, metrics=inner.metrics | means)
        )

    phases = (
        Phase(lambda work: policy_phase.phases[0].length(work.policy_phase), learn_policy),
        Phase(lambda work: is_due(work.state) * minibatches, record_policy),
        Phase(lambda work: is_due(work.state) * len(work.order), learn_values),
    )
    return agent._replace(update=Stages(begin, phases, lambda work: policy_phase.end(work[0])))


def _normed(params: Params, key: Array) -> Params:
    """The authors' initialiser: each output unit's weights are drawn uniformly, to a set length."""
    places, structure = jax.tree.flatten_with_path(params)
    leaves = []
    for (path, weights), leaf_key in zip(places, jax.random.split(key, len(places)), strict=True):
        layer = path[-2].key
        length = _HEAD_NORM if layer.endswith("_head") else _INITIAL_NORMS.get(layer)
        if length and weights.ndim > 1:
            drawn = jax.random.uniform(leaf_key, weights.shape, weights.dtype, -1, 1)
            squares = jnp.sum(drawn**2, tuple(range(drawn.ndim - 1)), keepdims=True)
            weights = drawn * length / jnp.sqrt(squares)
        leaves.append(weights)
    normed: Params = jax.tree.unflatten(structure, leaves)
    return normed
