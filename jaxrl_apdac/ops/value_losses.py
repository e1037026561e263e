"""DDPG's losses."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float


def critic_loss(
    value: Float[Array, " B"],
    reward: Float[Array, " B"],
    terminated: Bool[Array, " B"],
    next_value: Float[Array, " B"],
    gamma: float,
    value_range: tuple[float, float],
) -> Float[Array, ""]:
    """Mean squared one-step error, with the bootstrap clipped to the returns that can occur."""
    chex.assert_equal_shape([value, reward, terminated, next_value])
    target = reward + gamma * jnp.where(terminated, 0, jnp.clip(next_value, *value_range))
    return jnp.mean((value - jax.lax.stop_gradient(target)) ** 2)


def actor_loss(
    value: Float[Array, " B"], drive: Float[Array, "B A"], saturation_coef: float
) -> Float[Array, ""]:
    """Minus the value of the actor's actions, plus a cost on `drive`, their input to tanh."""
    return -value.mean() + saturation_coef * jnp.mean(drive**2)
