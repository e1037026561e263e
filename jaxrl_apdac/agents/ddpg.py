"""Asymmetric DDPG: the critic reads the state, while the actor may read only the image."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Float

from jaxrl_apdac.agents.off_policy import (
    AttentionLoss,
    Learner,
    LearnerState,
    OffPolicyConfig,
    Params,
)
from jaxrl_apdac.agents.optimizer import for_hidden_kernels
from jaxrl_apdac.agents.soap import soap
from jaxrl_apdac.base.config import CountFromZero, NonNegative, Positive, Range
from jaxrl_apdac.base.interface import Metrics, Transition, Tree
from jaxrl_apdac.networks.layers import checked_output, weights_only
from jaxrl_apdac.networks.running import apply
from jaxrl_apdac.ops import exploration
from jaxrl_apdac.ops.losses import actor_loss, critic_loss, discounted_reward

_ANCHOR_POLYAK = 0.9999
"""With a `trust_radius`, a policy moves about that far in 10,000 updates."""


@dataclass(frozen=True, kw_only=True)
class AprilConfig(OffPolicyConfig):
    """The defaults are those of `--preset full` on NavWorld, but for `value_range`."""

    gamma: float = 0.9
    warmup_steps: int = 7_680
    attention_learning_rate: float = 1e-3
    value_range: tuple[float, float] = (-math.inf, math.inf)
    """The critic's estimate of the next step's value is clipped to this range."""
    critic_learning_rate: NonNegative = 1e-3
    """Adam's step size for the critics."""
    state_learning_rate: NonNegative = 1e-4
    """Adam's step size for the state agent's attention and actor."""
    actor_learning_rate: NonNegative = 1e-4
    """Adam's step size for the pixel actor."""
    noise_start: NonNegative = 0.1
    """The first standard deviation of the exploration noise on an actor's weights."""
    noise_target: NonNegative = 0.1
    """The root-mean-square change in the actions that this noise aims for."""
    noise_rate: Annotated[float, Range(1)] = 1.01
    """The factor by which the noise grows or shrinks in each iteration."""
    saturation_coef: NonNegative = 0.01
    """Weight of the cost on the pixel actor's squared output before tanh (lambda)."""
    state_saturation_coef: NonNegative = 0.0
    """Weight of the same cost for the state actor."""
    trust_radius: NonNegative = 0.0
    """Hold each actor's output about this close to a slow copy of itself; 0 turns it off."""
    entropy_coef: NonNegative = 0.0008
    """Weight of the entropy loss on the state's attention (beta)."""
    entropy_delay: CountFromZero = 7_500
    """How many updates pass before that loss applies."""
    rescale_target: bool = True
    """Divide the objects' weights in the attention target by the largest."""
    saturate_target: bool = False
    """Give full weight, instead, to each object that has its even share of the state attention."""
    known_objects: bool = False
    """Teach the mask the task's own objects, in place of those that the state agent attends to."""
    background_weight: Positive = 1.0
    """In the pixel attention's loss, the background counts as much as this many objects."""
    random_shift: CountFromZero = 0
    """Shift replayed images by up to this many pixels; 0 turns it off."""
    attention_optimizer: Literal["adam", "soap"] = "adam"
    """What trains the hidden kernels of the pixel attention."""


class DDPGState(LearnerState):
    explorer: Tree
    """The actor's weights with this iteration's noise."""
    noise: Array
    """The standard deviation of that noise."""

    def with_weights(self, weights: Params) -> Self:
        explorer = jax.tree.map(jnp.copy, weights["actor"])
        return super().with_weights(weights).replace(explorer=explorer)


@dataclass(frozen=True)
class DDPG(Learner[DDPGState]):
    """A learner of continuous actions. The `state` in its observations is already normalised."""

    config: AprilConfig
    critic: nn.Module

    def learning_rate(self, network: str) -> float:
        c = self.config
        if network == "critic":
            return c.critic_learning_rate
        if self.name == "state":
            return c.state_learning_rate
        return c.actor_learning_rate if network == "actor" else c.attention_learning_rate

    def own_optimizer(self, network: str) -> optax.GradientTransformation:
        usual, is_mask = (
            super().own_optimizer(network),
            (self.name, network) == ("pixel", "attention"),
        )
        if is_mask and self.config.attention_optimizer == "soap":
            return for_hidden_kernels("soap", soap(self.learning_rate(network)), usual, 0)
        return usual

    def polyak(self, network: str) -> float:
        """With a `trust_radius`, the policy's target network is also its anchor."""
        c = self.config
        is_anchor = (c.trust_radius > 0) * (network != "critic")  # The radius may be traced.
        return is_anchor * _ANCHOR_POLYAK + (1 - is_anchor) * c.polyak

    def view(self, obs: Tree) -> Array:
        return jnp.asarray(obs["image" if self.name == "pixel" else "state"])

    def init(self, key: Array, obs: Tree, num_actions: int) -> DDPGState:
        policy_key, critic_key, noise_key = jax.random.split(key, 3)
        params = self.policy.init(policy_key, self.view(obs))
        action = self.policy.act(params, self.view(obs))
        checked_output("the actor's output", action, (1, num_actions))
        if not self.imitates:
            params["critic"] = weights_only(self.critic.init(critic_key, obs["state"], action))
        noise = jnp.float32(self.config.noise_start)
        explorer = jax.tree.map(jnp.copy, exploration.perturb(params["actor"], noise, noise_key))
        return self.start(DDPGState, params, explorer=explorer, noise=noise)

    def exploring_params(self, state: DDPGState) -> Params:
        return state.params | {"actor": state.explorer}

    def renew_noise(self, state: DDPGState, obs: Tree, key: Array) -> DDPGState:
        """Draw the next explorer, and adapt the noise to how far its actions stray on `obs`."""
        state = state.replace(explorer=exploration.perturb(state.params["actor"], state.noise, key))
        c, inputs = self.config, self.view(obs)
        noisy = self.policy.act(self.exploring_params(state), inputs)
        gap = exploration.action_gap(self.policy.act(state.params, inputs), noisy)
        noise = exploration.adapt_scale(state.noise, gap, c.noise_target, c.noise_rate)
        return state.replace(noise=noise)

    def gradients(
        self, state: DDPGState, batch: Transition, attention_loss: AttentionLoss | None
    ) -> tuple[Params, Metrics]:
        """Both of the attention's losses meet at its output, so one backward pass serves them."""
        params, inputs = state.params, self.view(batch.obs)
        grads, metrics = {}, {}
        if not self.imitates:
            gradient = jax.value_and_grad(self._critic_loss, has_aux=True)
            (critic, value), grads["critic"] = gradient(params["critic"], state.target, batch)
            metrics = {"loss/critic": critic, "value": value}
        attention, pull_back = jax.vjp(lambda params: self.policy.attend(params, inputs), params)
        actor_gradient = jax.value_and_grad(self._actor_loss, (0, 1), has_aux=True)
        (actor, output_size), (grads["actor"], of_mask) = actor_gradient(
            params["actor"], attention, state, batch
        )
        metrics |= {"loss/actor": actor, "drive": output_size}
        if attention is not None:
            of_mask = self.attention_value_coef * of_mask
            metrics["grad_norm/mask_from_critic"] = jnp.linalg.norm(of_mask.ravel())
            if attention_loss is not None:
                metrics["loss/attention"], added = jax.value_and_grad(attention_loss)(attention)
                metrics["grad_norm/mask_from_prior"] = jnp.linalg.norm(added.ravel())
                of_mask += added
            grads["attention"] = pull_back(of_mask)[0]["attention"]
        return grads, metrics | {"noise": state.noise}

    def _value(self, critic: Tree, obs: Tree, action: Array) -> Array:
        action = jnp.asarray(action, jnp.float32)
        value = apply(self.critic, {"params": critic}, obs["state"], action)
        return checked_output("the critic's output", value, obs["state"].shape[:1])

    def _critic_loss(self, critic: Tree, target: Params, batch: Transition) -> tuple[Array, Array]:
        """Return the critic's loss and its mean value."""
        next_action = self.policy.act(target, self.view(batch.next_obs))
        next_value = self._value(target["critic"], batch.next_obs, next_action)
        value = self._value(critic, batch.obs, batch.action)
        reward, discount = discounted_reward(batch.reward, self.config.gamma)
        outcome = (reward, batch.terminated, next_value)
        return critic_loss(value, *outcome, discount, self.config.value_range), value.mean()

    def _actor_loss(
        self, actor: Tree, attention: Array | None, state: DDPGState, batch: Transition
    ) -> tuple[Array, Array]:
        """Return the actor's loss and the mean size of its output before tanh."""
        c, inputs = self.config, self.view(batch.obs)
        coef = c.saturation_coef if self.name == "pixel" else c.state_saturation_coef

        def loss(output: Array) -> Array:
            if self.imitates:
                value = -jnp.sum((jnp.tanh(output) - jnp.tanh(batch.action)) ** 2, -1)
            else:
                value = self._value(state.params["critic"], batch.obs, jnp.tanh(output))
            return actor_loss(value, output, coef)

        output = self.policy.output({"actor": actor}, inputs, attention)
        total = loss(output)
        if isinstance(c.trust_radius, jax.core.Tracer) or c.trust_radius:
            anchor = self.policy.attended_output(state.target, inputs)
            radius = jnp.where(c.trust_radius > 0, c.trust_radius, jnp.inf)
            total += trust_loss(output, anchor, jax.grad(loss)(output), radius)
        return total, jnp.abs(output).mean()


def trust_loss(
    output: Float[Array, "B A"],
    anchor: Float[Array, "B A"],
    pull: Float[Array, "B A"],
    radius: Array | float,
) -> Float[Array, ""]:
    """A spring to the `anchor` that balances `pull`, the gradient of the actor's loss.

    It does so at a root-mean-square distance of `radius`, whatever the scale of the values.
    """
    stiffness = jax.lax.stop_gradient(jnp.sqrt(jnp.mean(pull**2))) / radius
    return 0.5 * stiffness * jnp.sum((output - anchor) ** 2)
