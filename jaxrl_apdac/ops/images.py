"""Augmenting, masking and centring images."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Shaped, UInt8

from jaxrl_apdac.interface import InputError


def random_shift(image: Shaped[Array, "H W ..."], key: Array, most: int) -> Array:
    """Move an image by up to `most` pixels each way, repeating its edge (Kostrikov et al. 2021).

    The same key moves an image and its labels alike.
    """
    down, right = jax.random.randint(key, (2,), -most, most + 1)
    padded = jnp.pad(image, [(most, most)] * 2 + [(0, 0)] * (image.ndim - 2), mode="edge")
    rows = jax.lax.dynamic_slice_in_dim(padded, most - down, image.shape[0], 0)
    return jax.lax.dynamic_slice_in_dim(rows, most - right, image.shape[1], 1)


def masked(
    images: Float[Array, "B H W C"], mask: Float[Array, "B H W"], *, append_mask: bool = False
) -> Float[Array, "B H W _"]:
    """Multiply each channel by the mask. With `append_mask`, the mask is one more channel."""
    # A broadcast's gradient is a sum over a short last axis, which takes a CPU many times longer.
    channels = [mask * channel for channel in jnp.unstack(images, axis=-1)]
    return jnp.stack([*channels, mask] if append_mask else channels, -1)


def scaled_pixels(images: UInt8[Array, "B H W C"], *, centre: bool) -> Float[Array, "B H W C"]:
    """Divide by 255. With `centre`, first subtract each image's `median_colour`."""
    if images.dtype != jnp.uint8:
        raise InputError(f"images must be uint8, from 0 to 255, but these are {images.dtype}")
    x = images.astype(jnp.float32)
    return (x - median_colour(images).astype(x.dtype) if centre else x) / 255


def median_colour(images: UInt8[Array, "B H W C"]) -> UInt8[Array, "B 1 1 C"]:
    """Return each channel's median, taken over every fourth row and column.

    Unlike the mean, it stays at a plain background's colour when objects are added to the scene.
    """
    batch, *_, channels = images.shape
    samples = images[:, ::4, ::4].reshape(batch, -1, channels).swapaxes(1, 2)
    # Without the barrier, a CPU picks the samples out of the images again for every bit.
    barrier = jax.lax.optimization_barrier
    samples = jax.lax.platform_dependent(samples, cpu=barrier, default=lambda x: x)
    median = jnp.zeros((batch, channels), jnp.uint8)
    # Finding the median one bit at a time is much faster than sorting.
    for bit in reversed(range(8)):
        trial = median | (1 << bit)
        below = jnp.sum(samples < trial[..., None], axis=2)
        median = jnp.where(2 * below <= samples.shape[2], trial, median)
    return median[:, None, None]
