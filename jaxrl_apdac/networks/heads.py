"""The small network that IDAAC puts on the policy's embedding."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxrl_apdac.networks.impala import dense


class OrderClassifier(nn.Module):
    """Guesses which of two frames of one level came first."""

    hidden: int
    """Units of the hidden layer; 0 makes it linear."""

    @nn.compact
    def __call__(
        self, embedding: Float[Array, "B E"], partner: Float[Array, "B E"]
    ) -> Float[Array, "B 2"]:
        x = jnp.concatenate([embedding, partner], -1)
        if self.hidden:
            x = nn.relu(dense(self.hidden, math.sqrt(2), "hidden")(x))
        return dense(2, 1.0, "out")(x)
