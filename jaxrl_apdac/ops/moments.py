"""Running mean and variance."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float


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
