"""PPO. With other networks and one epoch it is PDAC and APDAC."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl_apdac.agents.on_policy import (
    POLICY_METRICS,
    Epochs,
    Learner,
    OnPolicyConfig,
    OnPolicyState,
    Params,
    Predict,
    Samples,
    policy_loss,
    value_loss,
)
from jaxrl_apdac.base.config import NonNegative
from jaxrl_apdac.base.interface import (
    Agent,
    EnvSpec,
    InputError,
    Metrics,
    Prediction,
    Rollout,
)

_METRICS = (*POLICY_METRICS, "loss/value", "loss/total", "grad_norm/all")


@dataclass(frozen=True, kw_only=True)
class PPOConfig(OnPolicyConfig):
    """The settings of PPO, PDAC and APDAC. The defaults are APDAC's."""

    value_coef: NonNegative = 0.5
    """Weight of the value loss."""


def ppo_loss(config: PPOConfig, prediction: Prediction, batch: Samples) -> tuple[Array, Metrics]:
    """Combine the clipped surrogate, the entropy bonus and the value loss, and report each."""
    policy, terms = policy_loss(config, prediction.logits, batch)
    value = value_loss(config, prediction.value, batch)
    total = policy + config.value_coef * value
    return total, terms | {"loss/value": value, "loss/total": total}


def ppo[Config: PPOConfig](
    config: Config,
    network: nn.Module,
    spec: EnvSpec,
    *,
    optimizer: optax.GradientTransformation | None = None,
    loss: Callable[[Config, Prediction, Samples], tuple[Array, Metrics]] = ppo_loss,
    objective: Callable[[Config, Predict, Samples, Array], tuple[Array, Metrics]] | None = None,
) -> Agent[OnPolicyState, Rollout]:
    """With the default config and `ActorCritic`, this is APDAC.

    `network` maps observations to (logits, value). An `optimizer` replaces Adam, and follows the
    clipping to `max_grad_norm`.

    There are two ways to change what is minimised. `loss(config, prediction, batch)` is given the
    network's prediction for the minibatch. `objective(config, predict, batch, key)` calls `predict`
    itself, on any observations, and gets a new random key for each minibatch. Both see a whole
    minibatch with its rows of the rollout's extras, and return the loss and its metrics.
    """
    if objective is not None and loss is not ppo_loss:
        raise InputError("ppo takes a loss or an objective, but not both")
    learner = Learner(config, network, spec, optimizer)
    standard = objective is None and loss is ppo_loss

    def init(key: Array) -> OnPolicyState:
        return learner.start(learner.fresh_network(key)[0])

    def minimised(predict: Predict, _: Params, batch: Samples, key: Array) -> tuple[Array, Metrics]:
        if objective is None:
            return _checked("loss", loss(config, predict(batch["obs"]), batch))
        return _checked("objective", objective(config, predict, batch, key))

    def step(state: OnPolicyState, batch: Samples, key: Array) -> tuple[OnPolicyState, Metrics]:
        return learner.descend(state, partial(minimised, key=key), batch, key, sliced=standard)

    return learner.agent(init, [Epochs(step, _METRICS if standard else None, config.epochs)])


def _checked(name: str, result: Any) -> tuple[Array, Metrics]:
    match result:
        case (total, Mapping() as metrics) if not any(map(jnp.ndim, (total, *metrics.values()))):
            return total, dict(metrics)
    raise InputError(
        f"the {name} must return a scalar and a dictionary of scalar metrics, "
        f"but it returned the shapes {jax.tree.map(jnp.shape, result)}"
    )
