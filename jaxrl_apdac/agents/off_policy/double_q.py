"""Double DQN behind an optional attention: one learner of APRiL's discrete pair."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl_apdac.agents.off_policy.targets import Optimizers, Prior, Trained
from jaxrl_apdac.checks import check_range
from jaxrl_apdac.interface import Metrics, Transition, Tree
from jaxrl_apdac.networks.control import Actor
from jaxrl_apdac.networks.outputs import checked_output
from jaxrl_apdac.ops.value_losses import double_q_target


@dataclass(frozen=True, kw_only=True)
class DDQNConfig:
    """The defaults are the APRiL paper's (appendix D.2), and ours where it is silent."""

    learning_rate: float = 1e-4
    """Adam's step size for the Q-networks."""
    attention_learning_rate: float = 1e-4
    """Adam's step size for the attention."""
    adam_b1: float = 0.9
    adam_b2: float = 0.999
    adam_eps: float = 1e-8
    gamma: float = 0.99
    """Discount per agent step."""
    polyak: float = 0.999
    """Share of the target networks kept at each update."""
    epsilon: float = 0.01
    """Chance of a random action while exploring."""
    warmup_steps: int = 20_000
    """Every action is random until `observe` has seen this many steps."""
    clip_rewards: bool = True
    """Learn from rewards clipped to [-1, 1]."""
    attention_value_coef: float = 1.0
    """Weight of the Q loss in a taught attention's (nu)."""
    sparsity_coef: float = 0.0
    """Weight of a cost on the state agent's mean attention."""

    def __post_init__(self) -> None:
        check_range(self, "gamma polyak epsilon", 0, 1)
        check_range(self, "learning_rate attention_learning_rate", 0)
        check_range(self, "attention_value_coef sparsity_coef", 0)
        check_range(self, "warmup_steps", 0, 2**31 - 1)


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
        adam = partial(optax.adam, b1=c.adam_b1, b2=c.adam_b2, eps=c.adam_eps)
        return {part: self.optimizer or adam(rate) for part, rate in rates.items()}

    def init(self, key: Array, blank: Array, num_actions: int) -> Trained:
        params = self.policy.init(key, blank)
        values = self.policy.drive(params, blank, self.policy.attend(params, blank))
        checked_output("the Q-network's output", values, (1, num_actions))
        return Trained.start(params, self.optimizers)

    def update(
        self, state: Trained, batch: Transition, prior: Prior | None, value_coef: float = 1.0
    ) -> tuple[Trained, Metrics]:
        """The attention minimises `prior` plus `value_coef` times the Q loss."""
        target = bootstrap(state.params, state.target, self, batch)
        gradient: Callable[..., tuple[Tree, Metrics]] = jax.grad(q_loss, has_aux=True)
        grads, metrics = gradient(state.params, self.policy, batch, target, prior, value_coef)
        return state.descend(grads, self.optimizers, self.config.polyak), metrics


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
