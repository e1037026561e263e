"""What is read from a policy network's output, and what IDAAC puts on its embedding."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxrl_apdac.interface import InputError, Prediction
from jaxrl_apdac.networks.impala import dense
from jaxrl_apdac.networks.layers import checked_output


def as_prediction(output: Any, num_actions: int) -> Prediction:
    """From a user's network too, which may give no embedding, and its values as a column."""
    if not isinstance(output, tuple) or len(output) not in (2, 3):
        raise InputError(
            "the network must return (logits, value) or (logits, value, embedding), "
            f"got {jax.tree.map(jnp.shape, output)}"
        )
    logits = checked_output("the network's logits", output[0], (1, num_actions))
    value = output[1][:, 0] if jnp.shape(output[1])[1:] == (1,) else output[1]
    embedding = jnp.asarray(output[2], jnp.float32) if output[2:] else logits[:, :0]
    return Prediction(logits, checked_output("the network's value", value, (1,)), embedding)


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
