"""Running moments, scaling rewards by them, and estimating advantages."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

_STEPS_A_TURN = 8  # each turn of a loop costs a GPU several launches, however little it does


class Moments(NamedTuple):
    count: Float[Array, ""]  # type: ignore[assignment]  # hides tuple.count
    mean: Float[Array, "..."]
    variance: Float[Array, "..."]

    @staticmethod
    def start(*shape: int) -> "Moments":
        """Return a unit normal's moments, with a count so small that the first batch dominates."""
        zeros = jnp.zeros(shape, jnp.float32)
        return Moments(jnp.float32(1e-4), zeros, zeros + 1)

    @staticmethod
    def of(batch: Float[Array, "B ..."]) -> "Moments":
        return Moments(jnp.float32(len(batch)), batch.mean(0), batch.var(0))

    def merge(self, other: "Moments") -> "Moments":
        """Return the moments of both samples together (Chan et al. 1979)."""
        count = self.count + other.count
        share, other_share, gap = self.count / count, other.count / count, other.mean - self.mean
        variance = (
            share * self.variance + other_share * other.variance + share * other_share * gap**2
        )
        return Moments(count, self.mean + other_share * gap, variance)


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

    sums, history = jax.lax.scan(accumulate, scale.sums, (rewards, dones), unroll=_STEPS_A_TURN)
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

    at_the_end, steps = jnp.zeros_like(last_value), (errors, discounts)
    return jax.lax.scan(look_back, at_the_end, steps, reverse=True, unroll=_STEPS_A_TURN)[1]


def standardize(advantages: Float[Array, "..."]) -> Float[Array, "..."]:
    return (advantages - advantages.mean()) / (advantages.std(ddof=1) + 1e-5)


def explained_variance(value: Float[Array, " B"], target: Float[Array, " B"]) -> Float[Array, ""]:
    """Return the share of the targets' variance that the values explain, or NaN if it is zero."""
    # Rounding can give equal numbers a variance above zero, so their range is tested instead.
    return jnp.where(jnp.ptp(target) > 0, 1 - jnp.var(target - value) / jnp.var(target), jnp.nan)
