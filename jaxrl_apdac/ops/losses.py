"""The loss terms of PPO, IDAAC, DDPG and DQN, each for one sample or elementwise for many."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int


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


def draw_partners(key: Array, levels: Int[Array, " B"]) -> Int[Array, " B"]:
    """For each sample, draw the index of a sample from the same level, which may be itself.

    Sorting makes each level's samples adjacent, so memory is linear in the number of samples.
    """
    order = jnp.argsort(levels)
    first = jnp.searchsorted(levels[order], levels, side="left")
    end = jnp.searchsorted(levels[order], levels, side="right")
    return order[jax.random.randint(key, levels.shape, first, end, jnp.int32)]


def order_loss(
    logits: Float[Array, "*B 2"], earlier: Float[Array, "*B"] | Bool[Array, "*B"] | float
) -> Float[Array, "*B"]:
    """Return the cross-entropy of a guess, where class 0 means that the partner came earlier.

    The classifier trains on the true label. The policy hides the order by training on a label of ½.
    """
    log_p = jax.nn.log_softmax(logits)
    label = jnp.asarray(earlier, logits.dtype)
    return -(label * log_p[..., 0] + (1 - label) * log_p[..., 1])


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
