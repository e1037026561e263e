"""Asymmetric DDPG: the critic reads the state, and the actor whatever it is given."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_apdac.agents.off_policy.targets import Optimizers, Prior, Trained
from jaxrl_apdac.interface import Metrics, Transition, Tree
from jaxrl_apdac.networks.control import Actor
from jaxrl_apdac.networks.outputs import checked_output, weights_only
from jaxrl_apdac.ops import exploration
from jaxrl_apdac.ops.value_losses import actor_loss, critic_loss


class Sight(NamedTuple):
    """A batch of observations, as each network takes them."""

    state: Array
    inputs: Array


class DDPGState(Trained):
    explorer: Tree
    """The actor's weights with this iteration's noise."""
    noise: Array
    """The deviation of that noise."""

    def with_weights(self, weights: dict[str, Tree]) -> Self:
        explorer = jax.tree.map(jnp.copy, weights["actor"])
        return super().with_weights(weights).replace(explorer=explorer)


@dataclass(frozen=True, kw_only=True)
class DDPG:
    """One learner. Its batches are transitions between `Sight`s."""

    policy: Actor
    critic: nn.Module
    optimizers: Optimizers
    gamma: float
    polyak: float
    value_range: tuple[float, float]
    saturation_coef: float
    attention_value_coef: float
    noise_start: float
    noise_target: float
    noise_rate: float

    def init(self, key: Array, blank: Sight, num_actions: int) -> DDPGState:
        policy_key, critic_key, noise_key = jax.random.split(key, 3)
        params = self.policy.init(policy_key, blank.inputs)
        action = self.policy.act(params, blank.inputs)
        checked_output("the actor's output", action, (1, num_actions))
        params["critic"] = weights_only(self.critic.init(critic_key, blank.state, action))
        noise = jnp.float32(self.noise_start)
        explorer = jax.tree.map(jnp.copy, exploration.perturb(params["actor"], noise, noise_key))
        return DDPGState.start(params, self.optimizers, explorer=explorer, noise=noise)

    def explore(self, state: DDPGState, inputs: Array) -> Array:
        return self.policy.act(state.params | {"actor": state.explorer}, inputs)

    def renew_noise(self, state: DDPGState, inputs: Array, key: Array) -> DDPGState:
        """Draw the next explorer, and adapt the noise to how far it strays on `inputs`."""
        state = state.replace(explorer=exploration.perturb(state.params["actor"], state.noise, key))
        clean, noisy = self.policy.act(state.params, inputs), self.explore(state, inputs)
        gap = exploration.action_gap(clean, noisy)
        noise = exploration.adapt_scale(state.noise, gap, self.noise_target, self.noise_rate)
        return state.replace(noise=noise)

    def update(
        self, state: DDPGState, batch: Transition, prior: Prior | None, rate_share: Array | float
    ) -> tuple[DDPGState, Metrics]:
        grads, metrics = self.gradients(state, batch, prior)
        state = state.descend(grads, self.optimizers, self.polyak, rate_share)
        return state, metrics | {"noise": state.noise}

    def gradients(
        self, state: DDPGState, batch: Transition, prior: Prior | None
    ) -> tuple[dict[str, Tree], Metrics]:
        """Each network's gradient, all at the weights from before the step.

        The actor's loss and the prior meet at the attention's output, so one backward pass through
        the attention serves both.
        """
        params, sight = state.params, batch.obs
        (critic, value), of_critic = jax.value_and_grad(bellman_loss, has_aux=True)(
            params["critic"], state.target, self, batch
        )
        attention, pull_back = jax.vjp(lambda own: self.policy.attend(own, sight.inputs), params)
        (actor, drive), (of_actor, of_mask) = jax.value_and_grad(policy_loss, (0, 1), has_aux=True)(
            params["actor"], attention, params["critic"], self, sight
        )
        grads = {"critic": of_critic, "actor": of_actor}
        metrics = {"loss/critic": critic, "loss/actor": actor, "value": value, "drive": drive}
        if attention is not None:
            of_mask = self.attention_value_coef * of_mask
            metrics["grad_norm/mask_from_critic"] = jnp.linalg.norm(of_mask.ravel())
            if prior is not None:
                metrics["loss/attention"], of_prior = jax.value_and_grad(prior)(attention)
                metrics["grad_norm/mask_from_prior"] = jnp.linalg.norm(of_prior.ravel())
                of_mask += of_prior
            grads["attention"] = pull_back(of_mask)[0]["attention"]
        return grads, metrics

    def value(self, critic: Tree, state: Array, action: Array) -> Array:
        value = self.critic.apply({"params": critic}, state, jnp.asarray(action, jnp.float32))
        return checked_output("the critic's output", value, state.shape[:1])


def bellman_loss(critic: Tree, target: Tree, agent: DDPG, batch: Transition) -> tuple[Array, Array]:
    """The critic's loss and its mean value."""
    next_action = agent.policy.act(target, batch.next_obs.inputs)
    next_value = agent.value(target["critic"], batch.next_obs.state, next_action)
    value = agent.value(critic, batch.obs.state, batch.action)
    outcome = (batch.reward, batch.terminated, next_value)
    return critic_loss(value, *outcome, agent.gamma, agent.value_range), value.mean()


def policy_loss(
    actor: Tree, attention: Array | None, critic: Tree, agent: DDPG, sight: Sight
) -> tuple[Array, Array]:
    """The actor's loss and the mean size of its output before tanh."""
    drive = agent.policy.drive({"actor": actor}, sight.inputs, attention)
    value = agent.value(critic, sight.state, jnp.tanh(drive))
    return actor_loss(value, drive, agent.saturation_coef), jnp.abs(drive).mean()
