"""APRiL's attention target, the losses on attention, and a measure of its quality."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Integer

REGIONS = ("objects", "distractors", "background")


def object_weights(
    attention: Float[Array, " S"], object_matrix: Float[Array, "N S"], *, rescale: bool
) -> Float[Array, " N"]:
    """Each object's share of the attention on the state; with `rescale`, the largest is 1.

    If none of the attention is on an object, every weight is 0.
    """
    weights = jnp.sum(object_matrix * attention[None], axis=1)
    return weights / jnp.where(weights.max() == 0, 1, weights.max()) if rescale else weights


def attention_target(
    weights: Float[Array, " N"], labels: Integer[Array, "H W"]
) -> Float[Array, "H W"]:
    """The weight of each pixel's object (APRiL, eq. 3). Background and unknown labels get 0."""
    return _look_up(jnp.pad(jax.lax.stop_gradient(weights), (1, 0)), labels)


def area_shares(labels: Integer[Array, "H W"], objects: int) -> Float[Array, "H W"]:
    """For each pixel, the share of the image that has its label.

    Labels up to `objects` are counted all at once. Any others cost a pass each.
    """

    def share(label: Array | int) -> Array:
        return jnp.mean(labels == label, dtype=jnp.float32)

    def count_another(shares: Array) -> Array:
        label = jnp.ravel(labels)[shares.argmin()]
        return jnp.where(labels == label, share(label), shares)

    known = _look_up(jnp.stack([share(label) for label in range(objects + 1)]), labels)
    shares: Array = jax.lax.while_loop(lambda shares: shares.min() == 0, count_another, known)
    return shares


def alignment_loss(
    attention: Float[Array, "H W"], labels: Integer[Array, "H W"], weights: Float[Array, " N"]
) -> Float[Array, ""]:
    """Squared distance to the target, with small objects counting as much as large.

    The first term of APRiL's eq. 4. No gradient reaches `weights`. A label that has no weight,
    such as an extra distractor's, is an object of weight 0.
    """
    chex.assert_equal_shape([attention, labels])  # a stray channel axis would broadcast
    errors = attention - attention_target(weights, labels)
    return 0.5 * jnp.sum(errors**2 / area_shares(labels, len(weights)))


def mask_loss(attention: Float[Array, "B H W"], target: Float[Array, "B H W"]) -> Float[Array, ""]:
    """Half the squared distance between two masks, summed over pixels and averaged over the batch.

    APRiL's alignment on Atari. No gradient reaches `target`.
    """
    chex.assert_equal_shape([attention, target])
    return 0.5 * jnp.sum((attention - jax.lax.stop_gradient(target)) ** 2) / len(attention)


def entropy(attention: Float[Array, " S"]) -> Float[Array, ""]:
    """In nats. The gradient stays finite where a softmax has underflowed to 0."""
    return -jnp.sum(attention * jnp.log(jnp.maximum(attention, 1e-30)))


def attention_by_region(
    attention: Float[Array, "H W"], labels: Integer[Array, "H W"], task_objects: int
) -> tuple[Float[Array, "3"], Integer[Array, "3"]]:
    """The sum of the attention and the number of pixels in each of `REGIONS`."""
    chex.assert_equal_shape([attention, labels])
    masks = jnp.stack([(labels > 0) & (labels <= task_objects), labels > task_objects, labels == 0])
    return jnp.where(masks, attention[None], 0).sum((1, 2)), masks.sum((1, 2))


def _look_up(table: Float[Array, " N"], labels: Integer[Array, "H W"]) -> Float[Array, "H W"]:
    """`table[labels]`. For so few entries, selects fuse and vectorise where a gather does not."""
    values = jnp.zeros(labels.shape, table.dtype)
    for label, value in enumerate(table):
        values = jnp.where(labels == label, value, values)
    return values
