"""Double DQN behind an optional attention: one learner of APRiL's discrete pair."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl_apdac.agents.off_policy.pair import PairConfig
from jaxrl_apdac.agents.off_policy.targets import Optimizers, Prior, Trained
from jaxrl_apdac.agents.optimizer import adam
from jaxrl_apdac.config import Fraction, NonNegative
from jaxrl_apdac.interface import Metrics, Transition, Tree
from jaxrl_apdac.networks.control import Actor
from jaxrl_apdac.networks.outputs import checked_output
from jaxrl_apdac.ops.value_losses import double_q_target


@dataclass(frozen=True, kw_only=True)
class DDQNConfig(PairConfig):
    """The defaults are the APRiL paper's (appendix D.2), and ours where it is silent."""

    learning_rate: NonNegative = 1e-4
    """Adam's step size for the Q-networks."""
    epsilon: Fraction = 0.01
    """Chance of a random action while exploring."""
    clip_rewards: bool = True
    """Learn from rewards clipped to [-1, 1]. Scores stay raw."""
    sparsity_coef: NonNegative = 0.0
    """Weight of a cost on the state agent's mean attention."""


@dataclass(frozen=True)
class DDQN:
    """Its batches are transitions between uint8 images."""

    config: DDQNConfig
    policy: Actor
    """Its `drive` is each action's value."""
    optimizer: optax.GradientTransformation | None
    """In place of Adam."""

    @property
    def optimizers(self) -> Optimizers:
        c = self.config
        rates = {"actor": c.learning_rate, "attention": c.attention_learning_rate}
        return {part: self.optimizer or adam(c, rate) for part, rate in rates.items()}

    def init(self, key: Array, blank: Array, num_actions: int) -> Trained:
        params = self.policy.init(key, blank)
        values = self.policy.drive(params, blank, self.policy.attend(params, blank))
        checked_output("the Q-network's output", values, (1, num_actions))
        return Trained.start(params, self.optimizers)

    def update(
        self,
        state: Trained,
        batch: Transition,
        prior: Prior | None,
        value_coef: float,
        rate_share: Array | float,
    ) -> tuple[Trained, Metrics]:
        """The attention minimises `prior` plus `value_coef` times the Q loss."""
        target = bootstrap(state.params, state.target, self, batch)
        gradient: Callable[..., tuple[Tree, Metrics]] = jax.grad(q_loss, has_aux=True)
        grads, metrics = gradient(state.params, self.policy, batch, target, prior, value_coef)
        return state.descend(grads, self.optimizers, self.config.polyak, rate_share), metrics


def bootstrap(params: Tree, target: Tree, learner: DDQN, batch: Transition) -> Array:
    policy, config, after = learner.policy, learner.config, batch.next_obs
    online, slow = (policy.drive(own, after, policy.attend(own, after)) for own in (params, target))
    reward = jnp.clip(batch.reward, -1, 1) if config.clip_rewards else batch.reward
    return double_q_target(reward, batch.terminated, online, slow, config.gamma)


def q_loss(
    params: Tree,
    policy: Actor,
    batch: Transition,
    target: Array,
    prior: Prior | None,
    value_coef: float,
) -> tuple[Array, Metrics]:
    """Both losses meet at the attention's output, so one backward pass serves them."""
    attention = seen = policy.attend(params, batch.obs)
    if attention is not None:
        fixed = jax.lax.stop_gradient(attention)
        seen = fixed + value_coef * (attention - fixed)  # the same mask, with a scaled gradient
    values = policy.drive(params, batch.obs, seen)
    value = jnp.take_along_axis(values, batch.action[:, None], axis=1)[:, 0]
    loss = optax.huber_loss(value, target).mean()
    metrics = {"loss/q": loss, "value": value.mean()}
    if attention is not None:
        metrics["mean_attention"] = attention.mean()
        if prior is not None:
            metrics["loss/attention"] = prior(attention)
            loss += metrics["loss/attention"]
    return loss, metrics
