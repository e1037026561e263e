"""IDAAC's pairs of frames, and the losses of guessing their order."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int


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
