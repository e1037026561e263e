"""DDPG's losses, and DQN's values and targets."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float


def discounted_reward(
    reward: Float[Array, " B"] | Float[Array, "B steps"], gamma: float
) -> tuple[Float[Array, " B"], float]:
    """Return each transition's discounted reward, and the discount of the value that follows it."""
    if reward.ndim == 1:
        return reward, gamma
    steps = reward.shape[1]
    discounts = jnp.array([gamma**step for step in range(steps)], reward.dtype)
    return jnp.sum(reward * discounts, axis=1), gamma**steps


def critic_loss(
    value: Float[Array, " B"],
    reward: Float[Array, " B"],
    terminated: Bool[Array, " B"],
    next_value: Float[Array, " B"],
    gamma: float,
    value_range: tuple[float, float],
) -> Float[Array, ""]:
    """Return the mean squared one-step error, with the next value clipped to `value_range`."""
    chex.assert_equal_shape([value, reward, terminated, next_value])
    target = reward + gamma * jnp.where(terminated, 0, jnp.clip(next_value, *value_range))
    return jnp.mean((value - jax.lax.stop_gradient(target)) ** 2)


def actor_loss(
    value: Float[Array, " B"], output: Float[Array, "B A"], saturation_coef: float
) -> Float[Array, ""]:
    """Return minus the actions' mean value, plus a cost on the actor's `output` before tanh."""
    return -value.mean() + saturation_coef * jnp.mean(output**2)


def dueling_values(
    value: Float[Array, " B"], advantage: Float[Array, "B A"]
) -> Float[Array, "B A"]:
    """Return each action's value (Wang et al. 2016, eq. 9)."""
    return value[:, None] + advantage - advantage.mean(1, keepdims=True)


def double_q_target(
    reward: Float[Array, " B"],
    terminated: Bool[Array, " B"],
    next_online: Float[Array, "B A"],
    next_target: Float[Array, "B A"],
    gamma: float,
) -> Float[Array, " B"]:
    """The online network picks the next action, and the target network values it.

    Van Hasselt et al. (2016). No gradient passes.
    """
    chex.assert_equal_shape([reward, terminated, next_online[:, 0], next_target[:, 0]])
    chosen = jnp.take_along_axis(next_target, next_online.argmax(1, keepdims=True), axis=1)[:, 0]
    return jax.lax.stop_gradient(reward + gamma * jnp.where(terminated, 0, chosen))
