"""PPO. With other networks and one epoch it is PDAC and APDAC."""

from dataclasses import dataclass

import flax.linen as nn
from jax import Array

from jaxrl_apdac.agents.on_policy import (
    Epochs,
    Learner,
    OnPolicyConfig,
    OnPolicyState,
    Params,
    Samples,
)
from jaxrl_apdac.checks import check_range
from jaxrl_apdac.interface import Agent, EnvSpec, Metrics, Rollout


@dataclass(frozen=True, kw_only=True)
class PPOConfig(OnPolicyConfig):
    epochs: int = 1
    """Passes over each rollout."""
    value_coef: float = 0.5
    """Weight of the value loss."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "epochs", 1)
        check_range(self, "value_coef", 0)


def ppo(config: PPOConfig, network: nn.Module, spec: EnvSpec) -> Agent[OnPolicyState, Rollout]:
    learner = Learner(config, network)

    def init(key: Array) -> OnPolicyState:
        return learner.start(network.init(key, spec.blank_obs(1))["params"])

    def loss(params: Params, batch: Samples) -> tuple[Array, Metrics]:
        prediction = learner.predict(params, batch["obs"])
        policy, terms = learner.policy_loss(prediction.logits, batch)
        value = learner.value_loss(prediction.value, batch)
        total = policy + config.value_coef * value
        return total, terms | {"loss/value": value, "loss/total": total}

    def step(state: OnPolicyState, batch: Samples) -> tuple[OnPolicyState, Metrics]:
        return learner.descend(state, "all", loss, batch)

    metrics = ("loss/policy", "loss/value", "loss/entropy", "loss/total", "grad_norm/all")
    return learner.agent(init, [Epochs(step, metrics, config.epochs)])
