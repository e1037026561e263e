"""PPO. With other networks and one epoch it is PDAC and APDAC."""

from collections.abc import Callable
from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl_apdac.agents.on_policy.learner import (
    Epochs,
    Learner,
    OnPolicyConfig,
    OnPolicyState,
    Params,
    Samples,
    policy_loss,
    value_loss,
)
from jaxrl_apdac.config import NonNegative
from jaxrl_apdac.interface import Agent, EnvSpec, Metrics, Prediction, Rollout


@dataclass(frozen=True, kw_only=True)
class PPOConfig(OnPolicyConfig):
    """The settings of PPO, PDAC and APDAC. The defaults are APDAC's."""

    value_coef: NonNegative = 0.5
    """Weight of the value loss."""


_METRICS = ("loss/policy", "loss/value", "loss/entropy", "loss/total")


def ppo_loss(config: PPOConfig, prediction: Prediction, batch: Samples) -> tuple[Array, Metrics]:
    """The clipped surrogate, the entropy bonus and the clipped value loss, each also a metric."""
    policy, terms = policy_loss(config, prediction.logits, batch)
    value = value_loss(config, prediction.value, batch)
    total = policy + config.value_coef * value
    return total, terms | {"loss/value": value, "loss/total": total}


def ppo(
    config: PPOConfig,
    network: nn.Module,
    spec: EnvSpec,
    *,
    optimizer: optax.GradientTransformation | None = None,
    loss: Callable[[PPOConfig, Prediction, Samples], tuple[Array, Metrics]] = ppo_loss,
) -> Agent[OnPolicyState, Rollout]:
    """With the default config and `ActorCritic`, this is APDAC.

    `network` maps observations to (logits, value). An `optimizer` replaces Adam, and follows the
    clipping to `max_grad_norm`. A `loss` sees each whole minibatch.
    """
    learner = Learner(config, network, spec, optimizer)

    def init(key: Array) -> OnPolicyState:
        return learner.start(learner.fresh_network(key)[0])

    def objective(params: Params, batch: Samples) -> tuple[Array, Metrics]:
        return loss(config, learner.predict(params, batch["obs"]), batch)

    def step(state: OnPolicyState, batch: Samples) -> tuple[OnPolicyState, Metrics]:
        return learner.descend(state, "all", objective, batch, sliced=loss is ppo_loss)

    def blank_metrics() -> Metrics:
        batch = dict.fromkeys(("log_prob", "value", "target", "advantage"), jnp.zeros(2))
        batch |= {"obs": spec.blank_obs(2), "action": jnp.zeros(2, jnp.int32)}
        return objective(learner.fresh_network(jax.random.key(0))[0], batch)[1]

    names = _METRICS if loss is ppo_loss else jax.eval_shape(blank_metrics)
    return learner.agent(init, [Epochs(step, (*names, "grad_norm/all"), config.epochs)])
