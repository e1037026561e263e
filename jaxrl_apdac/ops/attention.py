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
    """Return each object's share of the state attention. With `rescale`, the largest is 1.

    If none of the attention is on an object, every weight is 0.
    """
    weights = jnp.sum(object_matrix * attention[None], axis=1)
    return weights / jnp.where(weights.max() == 0, 1, weights.max()) if rescale else weights


def saturated_weights(
    attention: Float[Array, " S"], object_matrix: Float[Array, "N S"]
) -> Float[Array, " N"]:
    """Return each object's attention as a fraction of what uniform attention gives it, up to 1.

    A softmax can pile most of its weight on one entry although the policy needs many. Divided by
    that entry's weight, the other needed objects would be nearly as dark as the distractors.
    """
    even_shares = jnp.maximum(object_matrix.sum(1), 1) / len(attention)
    return jnp.minimum(object_weights(attention, object_matrix, rescale=False) / even_shares, 1)


def attention_target(
    weights: Float[Array, " N"], labels: Integer[Array, "H W"]
) -> Float[Array, "H W"]:
    """Give each pixel its object's weight (APRiL, eq. 3). Background and unknown labels get 0."""
    return _look_up(jnp.pad(jax.lax.stop_gradient(weights), (1, 0)), labels)


def area_shares(labels: Integer[Array, "H W"], objects: int) -> Float[Array, "H W"]:
    """Return, for each pixel, the share of the image that has the same label.

    Labels up to `objects` are counted together. Each higher label takes another pass over the
    image.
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
    attention: Float[Array, "H W"],
    labels: Integer[Array, "H W"],
    weights: Float[Array, " N"],
    background_weight: float = 1.0,
) -> Float[Array, ""]:
    """Return the squared distance to the target, with small objects counting as much as large.

    This is the first term of APRiL's eq. 4. No gradient reaches `weights`. A label that has no
    weight, such as an extra distractor's, counts as an object of weight 0. The background counts
    as much as `background_weight` objects.
    """
    chex.assert_equal_shape([attention, labels])  # a stray channel axis would broadcast
    errors = attention - attention_target(weights, labels)
    shares = area_shares(labels, len(weights))
    return 0.5 * jnp.sum(errors**2 / jnp.where(labels == 0, shares / background_weight, shares))


def mask_loss(attention: Float[Array, "B H W"], target: Float[Array, "B H W"]) -> Float[Array, ""]:
    """Return half the squared distance between two masks, summed over pixels, as a batch mean.

    This is APRiL's alignment loss on Atari. No gradient reaches `target`.
    """
    chex.assert_equal_shape([attention, target])
    return 0.5 * jnp.sum((attention - jax.lax.stop_gradient(target)) ** 2) / len(attention)


def entropy(attention: Float[Array, " S"]) -> Float[Array, ""]:
    """Return the entropy in nats. Its gradient stays finite where a softmax underflows to 0."""
    return -jnp.sum(attention * jnp.log(jnp.maximum(attention, 1e-30)))


def attention_by_region(
    attention: Float[Array, "H W"], labels: Integer[Array, "H W"], task_objects: int
) -> tuple[Float[Array, "3"], Integer[Array, "3"]]:
    """Return the sum of the attention and the number of pixels in each of `REGIONS`."""
    chex.assert_equal_shape([attention, labels])
    masks = jnp.stack([(labels > 0) & (labels <= task_objects), labels > task_objects, labels == 0])
    return jnp.where(masks, attention[None], 0).sum((1, 2)), masks.sum((1, 2))


def _look_up(table: Float[Array, " N"], labels: Integer[Array, "H W"]) -> Float[Array, "H W"]:
    """Compute `table[labels]` with selects, which XLA fuses and vectorises, unlike a gather."""
    values = jnp.zeros(labels.shape, table.dtype)
    for label, value in enumerate(table):
        values = jnp.where(labels == label, value, values)
    return values
