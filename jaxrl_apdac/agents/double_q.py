"""Double DQN behind an optional attention: one learner of APRiL's discrete pair."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl_apdac.agents.off_policy import (
    AttentionLoss,
    Learner,
    LearnerState,
    OffPolicyConfig,
    Params,
)
from jaxrl_apdac.agents.optimizer import for_hidden_kernels
from jaxrl_apdac.agents.soap import soap
from jaxrl_apdac.base.config import CountFromZero, Fraction, NonNegative
from jaxrl_apdac.base.interface import Metrics, Transition, Tree
from jaxrl_apdac.networks.layers import checked_output
from jaxrl_apdac.ops.losses import discounted_reward, double_q_target

_LONGEST_SOAP_SIDE = 300  # A batch is small, so its gradient takes little time.
_TEMPERATURE = 0.05  # in imitation, values that are much closer than this count as equally good
_IMITATION_WEIGHT = 0.5


@dataclass(frozen=True, kw_only=True)
class DDQNConfig(OffPolicyConfig):
    """The defaults are the APRiL paper's (appendix D.2), and ours where it is silent."""

    learning_rate: NonNegative = 1e-4
    """Adam's step size for the Q-networks."""
    optimizer: Literal["adam", "soap"] = "adam"
    """SOAP trains the hidden layers' kernels, and leaves the other weights to Adam."""
    soap_rate: NonNegative = 2e-3
    """SOAP's step size for the Q-networks. The attention has --attention-learning-rate."""
    epsilon: Fraction = 0.01
    """Chance of a random action while exploring."""
    epsilon_steps: CountFromZero = 0
    """That chance falls to --epsilon in a straight line, over this many steps after the warm-up."""
    clip_rewards: bool = True
    """Learn from rewards clipped to [-1, 1]. Scores stay raw."""
    sparsity_coef: NonNegative = 0.0
    """Weight of a cost on the state agent's mean attention."""
    sprite_coef: NonNegative = 0.0
    """Weight of a cost on what that attention hides of the clean frames' sprites."""
    centre_images: bool = False
    """Subtract each image's median colour."""
    mask_channel: bool = False
    """Give the Q-network the mask as a further channel, beside the masked frames."""


@dataclass(frozen=True)
class DDQN(Learner[LearnerState]):
    """A learner of discrete actions from uint8 images. Its `actor` is the Q-network."""

    config: DDQNConfig
    num_actions: int

    def learning_rate(self, network: str) -> float:
        c = self.config
        return c.learning_rate if network == "actor" else c.attention_learning_rate

    def own_optimizer(self, network: str) -> optax.GradientTransformation:
        usual = super().own_optimizer(network)
        if self.config.optimizer == "adam":
            return usual
        rate = self.config.soap_rate if network == "actor" else self.learning_rate(network)
        return for_hidden_kernels("soap", soap(rate, _LONGEST_SOAP_SIDE), usual, self.num_actions)

    def view(self, obs: Tree) -> Array:
        return view(self.name, obs)

    def init(self, key: Array, obs: Tree, num_actions: int) -> LearnerState:
        params = self.policy.init(key, self.view(obs))
        checked_output("the Q-network's output", self._values(params, obs), (1, num_actions))
        return self.start(LearnerState, params)

    def gradients(
        self, state: LearnerState, batch: Transition, attention_loss: AttentionLoss | None
    ) -> tuple[Params, Metrics]:
        target = batch.action if self.imitates else self._target(state, batch)
        gradient = jax.grad(self._loss, has_aux=True)
        grads, metrics = gradient(state.params, batch, target, attention_loss)
        return grads, metrics

    def _target(self, state: LearnerState, batch: Transition) -> Array:
        online = self._values(state.params, batch.next_obs)
        slow = self._values(state.target, batch.next_obs)
        reward = jnp.clip(batch.reward, -1, 1) if self.config.clip_rewards else batch.reward
        reward, discount = discounted_reward(reward, self.config.gamma)
        return double_q_target(reward, batch.terminated, online, slow, discount)

    def _values(self, params: Params, obs: Tree) -> Array:
        return self.policy.attended_output(params, self.view(obs))

    def _loss(
        self, params: Params, batch: Transition, target: Array, attention_loss: AttentionLoss | None
    ) -> tuple[Array, Metrics]:
        """Both of the attention's losses meet at its output, so one backward pass serves them."""
        images = self.view(batch.obs)
        attention = mask = self.policy.attend(params, images)
        if attention is not None:  # The mask stays the same, and only its gradient is scaled.
            fixed = jax.lax.stop_gradient(attention)
            mask = fixed + self.attention_value_coef * (attention - fixed)
        values = self.policy.output(params, images, mask)
        if self.imitates:
            choices = jax.nn.softmax(target / _TEMPERATURE)
            own = jax.nn.log_softmax(values / _TEMPERATURE)
            metrics = {"loss/imitation": optax.kl_divergence(own, choices).mean()}
            loss = _IMITATION_WEIGHT * metrics["loss/imitation"]
        else:
            value = jnp.take_along_axis(values, batch.action[:, None], axis=1)[:, 0]
            loss = optax.huber_loss(value, target).mean()
            metrics = {"loss/q": loss, "value": value.mean()}
        if attention is not None:
            metrics["mean_attention"] = attention.mean()
            if attention_loss is not None:
                metrics["loss/attention"] = attention_loss(attention)
                loss += metrics["loss/attention"]
        return loss, metrics


def view(name: str, obs: Tree) -> Array:
    """Return the frames that the agent called `state` or `pixel` sees."""
    if isinstance(obs, Mapping):
        obs = obs["clean" if name == "state" and "clean" in obs else "image"]
    return jnp.asarray(obs)
