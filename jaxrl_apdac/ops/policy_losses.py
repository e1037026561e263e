"""The loss terms of PPO and its relatives, each for one sample or elementwise for many."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int


def log_probability(logits: Float[Array, "*B A"], action: Int[Array, "*B"]) -> Float[Array, "*B"]:
    chosen = jax.nn.one_hot(action, logits.shape[-1], dtype=bool)
    return jnp.sum(jax.nn.log_softmax(logits), -1, where=chosen)


def entropy(logits: Float[Array, "*B A"]) -> Float[Array, "*B"]:
    """An action that a logit of minus infinity rules out adds nothing."""
    log_probs = jnp.where(jnp.isneginf(logits), 0, jax.nn.log_softmax(logits))
    return -jnp.sum(jax.nn.softmax(logits) * log_probs, -1)


def clipped_policy_loss(
    log_ratio: Float[Array, "*B"], advantage: Float[Array, "*B"], clip: float
) -> Float[Array, "*B"]:
    """PPO's surrogate (Schulman et al. 2017, eq. 7), negated."""
    chex.assert_equal_shape([log_ratio, advantage])
    ratio = jnp.exp(log_ratio)
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


def clipped_value_loss(
    value: Float[Array, "*B"],
    old_value: Float[Array, "*B"],
    target: Float[Array, "*B"],
    clip: float,
) -> Float[Array, "*B"]:
    """Half the squared error, with nothing gained by moving over `clip` from `old_value`."""
    chex.assert_equal_shape([value, old_value, target])
    clipped = old_value + jnp.clip(value - old_value, -clip, clip)
    return 0.5 * jnp.maximum((value - target) ** 2, (clipped - target) ** 2)
