"""IDAAC (Raileanu and Fergus 2021): DAAC whose policy hides how far into a level it is."""

from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl_apdac.agents.daac import GUIDED_METRICS, DAACConfig, DecoupledLearner
from jaxrl_apdac.agents.on_policy import (
    Epochs,
    OnPolicyState,
    Params,
    Predict,
    Samples,
    required_extras,
)
from jaxrl_apdac.base.config import CountFromZero, NonNegative
from jaxrl_apdac.base.interface import Agent, EnvSpec, Metrics, Rollout
from jaxrl_apdac.networks.impala import OrderClassifier
from jaxrl_apdac.ops.losses import draw_partners, order_loss

_METRICS = ("loss/order", "loss/classifier", "classifier/accuracy", "grad_norm/classifier")


@dataclass(frozen=True, kw_only=True)
class IDAACConfig(DAACConfig):
    """The settings of IDAAC, with the defaults of the games that its authors did not tune."""

    order_coef: NonNegative = 0.001
    """Weight of the loss that hides the order of frames."""
    classifier_hidden: CountFromZero = 0
    """Hidden units of the order classifier; 0 makes it linear."""


def idaac(
    config: IDAACConfig,
    network: nn.Module,
    spec: EnvSpec,
    *,
    optimizer: optax.GradientTransformation | None = None,
) -> Agent[OnPolicyState, Rollout]:
    """Make an agent as `daac` does. Rollouts' extras must hold `level` and `episode_step`."""
    learner = DecoupledLearner(config, network, spec, optimizer)
    classifier = OrderClassifier(config.classifier_hidden)

    def init(key: Array) -> OnPolicyState:
        network_key, classifier_key = jax.random.split(key)
        params, embedding = learner.fresh_params(network_key)
        order = classifier.init(classifier_key, embedding, embedding)["params"]
        return learner.start(params | {"order": order})

    def pair(rollout: Rollout, key: Array) -> Samples:
        level, step = map(jnp.ravel, required_extras(rollout, "level", "episode_step").values())
        return label_pairs(draw_partners(key, level), step)

    def classify(params: Params, embedding: Array, partner: Array) -> Array:
        return jnp.asarray(classifier.apply({"params": params["order"]}, embedding, partner))

    def classifier_loss(_: Predict, params: Params, pairs: Samples) -> tuple[Array, Metrics]:
        logits = classify(params, pairs["own"], pairs["partner"])
        loss = order_loss(logits, pairs["earlier"]).mean()
        right = (logits[:, 0] > logits[:, 1]) == pairs["earlier"]
        return loss, {"loss/classifier": loss, "classifier/accuracy": right.mean(dtype=loss.dtype)}

    def policy_loss(predict: Predict, params: Params, batch: Samples) -> tuple[Array, Metrics]:
        prediction = predict(batch["obs"])
        partner = predict(batch["partner_obs"], batch.get("partner_carry")).embedding
        guided, terms = learner.guided_loss(params, prediction, batch)
        order = order_loss(classify(params, prediction.embedding, partner), 0.5).mean()
        return guided + config.order_coef * order, terms | {"loss/order": order}

    def step(state: OnPolicyState, batch: Samples, key: Array) -> tuple[OnPolicyState, Metrics]:
        # Where the batch is not sliced, XLA shares these forward passes with the policy step's.
        pairs = {"earlier": batch["earlier"]} | {
            name: learner.predict(state.params, batch[obs], batch.get(f"{name}_carry")).embedding
            for name, obs in (("own", "obs"), ("partner", "partner_obs"))
        }
        state, classifier_terms = learner.descend(
            state, classifier_loss, pairs, key, group="classifier", augmented=()
        )
        state, policy_terms = learner.descend(
            state, policy_loss, batch, key, group="policy", augmented=["policy"]
        )
        return state, classifier_terms | policy_terms

    policy_epochs = Epochs(step, GUIDED_METRICS + _METRICS, config.epochs)
    return learner.agent(init, [policy_epochs, learner.value_epochs()], pair)


def label_pairs(partner: Array, episode_step: Array) -> Samples:
    return {"partner": partner, "earlier": episode_step[partner] < episode_step}
