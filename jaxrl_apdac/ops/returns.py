"""Scaling rewards, and estimating advantages from them."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxrl_apdac.ops.moments import Moments


class RewardScale(NamedTuple):
    moments: Moments
    """The mean and variance of all the discounted sums so far."""
    sums: Float[Array, " N"]
    """Each environment's discounted sum of rewards since its episode began."""

    @staticmethod
    def start(num_envs: int) -> "RewardScale":
        return RewardScale(Moments.start(), jnp.zeros(num_envs, jnp.float32))


def scale_rewards(
    scale: RewardScale,
    rewards: Float[Array, "T N"],
    dones: Bool[Array, "T N"],
    gamma: float,
    clip: float,
) -> tuple[RewardScale, Float[Array, "T N"]]:
    """Divide each step's rewards by the deviation of all discounted sums up to that step."""
    chex.assert_equal_shape([rewards, dones])

    def accumulate(sums: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        reward, done = step
        sums = gamma * sums + reward
        return jnp.where(done, 0, sums), sums

    sums, history = jax.lax.scan(accumulate, scale.sums, (rewards, dones))
    # Pooling the rollout first keeps one step's share from vanishing in float32 late in a run.
    recent = jax.lax.associative_scan(Moments.merge, jax.vmap(Moments.of)(history))
    moments = scale.moments.merge(recent)
    scaled = jnp.clip(rewards / jnp.sqrt(moments.variance + 1e-8)[:, None], -clip, clip)
    return RewardScale(jax.tree.map(lambda x: x[-1], moments), sums), scaled


def generalized_advantages(
    rewards: Float[Array, "T N"],
    values: Float[Array, "T N"],
    dones: Bool[Array, "T N"],
    last_value: Float[Array, " N"],
    gamma: float,
    gae_lambda: float,
) -> Float[Array, "T N"]:
    """GAE (Schulman et al. 2016). `dones[t]` says that action t ended its episode."""
    chex.assert_equal_shape([rewards, values, dones])
    discounts = gamma * (1 - dones.astype(values.dtype))
    errors = rewards + discounts * jnp.concatenate([values[1:], last_value[None]]) - values

    def look_back(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        error, discount = step
        advantage = error + discount * gae_lambda * later
        return advantage, advantage

    return jax.lax.scan(look_back, jnp.zeros_like(last_value), (errors, discounts), reverse=True)[1]


def standardize(advantages: Float[Array, "..."]) -> Float[Array, "..."]:
    return (advantages - advantages.mean()) / (advantages.std(ddof=1) + 1e-5)


def explained_variance(value: Float[Array, " B"], target: Float[Array, " B"]) -> Float[Array, ""]:
    """Return the share of the targets' variance that the values explain, or NaN if it is zero."""
    # Rounding can give equal numbers a variance above zero, so their range is tested instead.
    return jnp.where(jnp.ptp(target) > 0, 1 - jnp.var(target - value) / jnp.var(target), jnp.nan)
