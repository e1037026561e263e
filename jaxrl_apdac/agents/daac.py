"""DAAC (Raileanu and Fergus 2021) separates value from a policy that also predicts advantages."""

from dataclasses import dataclass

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
from jaxrl_apdac.base.config import Count, NonNegative
from jaxrl_apdac.base.interface import Agent, EnvSpec, InputError, Metrics, Prediction, Rollout
from jaxrl_apdac.networks.impala import dense

GUIDED_METRICS = (*POLICY_METRICS, "loss/advantage", "grad_norm/policy")
_GROUPS = {"value": "value", "value_head": "value", "order": "classifier"}


@dataclass(frozen=True, kw_only=True)
class DAACConfig(OnPolicyConfig):
    """The settings of DAAC, with the defaults of the games that its authors did not tune."""

    value_epochs: Count = 9
    """How many passes the value network makes over a rollout, whenever it learns."""
    value_every: Count = 1
    """The value network learns once in this many iterations."""
    advantage_coef: NonNegative = 0.25
    """Weight of the advantage head's loss."""


@dataclass(frozen=True)
class DecoupledLearner(Learner):
    """Trains the submodules `value` and `value_head` apart from the rest of the network."""

    config: DAACConfig

    def group_of(self, submodule: str) -> str:
        return _GROUPS.get(submodule, "policy")

    def fresh_params(self, key: Array) -> tuple[Params, Array]:
        """Initialise the network and the advantage head. An embedding is returned for its shape."""
        network_key, head_key = jax.random.split(key)
        params, prediction = self.fresh_network(network_key)
        if not prediction.embedding.size or "value" not in params:
            raise InputError(
                "DAAC and IDAAC need a network that returns (logits, value, embedding), and keeps "
                "all of its value side in a submodule named value, and any value_head"
            )
        if getattr(self.network, "shared_stages", 0):
            raise InputError("DAAC and IDAAC train policy and value apart: set shared_stages=0")
        head = _advantage_head().init(head_key, _with_action(prediction, jnp.zeros(1, jnp.int32)))
        return {**params, "advantage_head": head["params"]}, prediction.embedding

    def advantage(self, params: Params, prediction: Prediction, action: Array) -> Array:
        head = {"params": params["advantage_head"]}
        return jnp.asarray(_advantage_head().apply(head, _with_action(prediction, action)))[:, 0]

    def guided_loss(
        self, params: Params, prediction: Prediction, batch: Samples
    ) -> tuple[Array, Metrics]:
        """Add to the policy loss the error of predicting advantages from the same embedding."""
        policy, terms = policy_loss(self.config, prediction.logits, batch)
        error = self.advantage(params, prediction, batch["action"]) - batch["advantage"]
        advantage = jnp.mean(error**2)
        return policy + self.config.advantage_coef * advantage, terms | {
            "loss/advantage": advantage
        }

    def value_epochs(self) -> Epochs:
        def loss(predict: Predict, params: Params, batch: Samples) -> tuple[Array, Metrics]:
            value = value_loss(self.config, predict(batch["obs"]).value, batch)
            return value, {"loss/value": value}

        return Epochs(
            lambda state, batch, key: self.descend(
                state, loss, batch, key, group="value", augmented=["value"]
            ),
            ("loss/value", "grad_norm/value"),
            self.config.value_epochs,
            self.config.value_every,
            idle=lambda samples: {"loss/value": value_loss(self.config, samples["value"], samples)},
        )


def daac(
    config: DAACConfig,
    network: nn.Module,
    spec: EnvSpec,
    *,
    optimizer: optax.GradientTransformation | None = None,
) -> Agent[OnPolicyState, Rollout]:
    """Make an agent as `ppo` does. DAAC uses `ActorCritic(n, shared_stages=0, attention=False)`."""
    learner = DecoupledLearner(config, network, spec, optimizer)

    def init(key: Array) -> OnPolicyState:
        return learner.start(learner.fresh_params(key)[0])

    def loss(predict: Predict, params: Params, batch: Samples) -> tuple[Array, Metrics]:
        return learner.guided_loss(params, predict(batch["obs"]), batch)

    def step(state: OnPolicyState, batch: Samples, key: Array) -> tuple[OnPolicyState, Metrics]:
        return learner.descend(state, loss, batch, key, group="policy", augmented=["policy"])

    policy_epochs = Epochs(step, GUIDED_METRICS, config.epochs)
    return learner.agent(init, [policy_epochs, learner.value_epochs()])


def _advantage_head() -> nn.Module:
    return dense(1, 1.0, "advantage_head")


def _with_action(prediction: Prediction, action: Array) -> Array:
    one_hot = jax.nn.one_hot(action, prediction.logits.shape[-1], dtype=jnp.float32)
    return jnp.concatenate([prediction.embedding, one_hot], -1)
