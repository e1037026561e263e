"""Augmenting, masking and centring images, and putting a new background behind a game."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Shaped, UInt8
from numpy.typing import NDArray

from jaxrl_apdac.base.interface import InputError


def random_shift(image: Shaped[Array, "H W ..."], key: Array, most: int | tuple[int, int]) -> Array:
    """Move an image by up to `most` pixels each way, repeating its edge (Kostrikov et al. 2021).

    A pair gives that for rows and for columns. The same key moves an image and its labels alike.
    """
    margins = np.broadcast_to(most, 2)
    top, left = margins - jax.random.randint(key, (2,), -margins, margins + 1)
    padded = jnp.pad(image, [(n, n) for n in margins] + [(0, 0)] * (image.ndim - 2), mode="edge")
    rows = jax.lax.dynamic_slice_in_dim(padded, top, image.shape[0], 0)
    return jax.lax.dynamic_slice_in_dim(rows, left, image.shape[1], 1)


def masked(
    images: Float[Array, "B H W C"], mask: Float[Array, "B H W"], *, append_mask: bool = False
) -> Float[Array, "B H W _"]:
    """Multiply each channel by the mask. With `append_mask`, the mask is one more channel."""
    if append_mask:
        images = jnp.pad(images, [(0, 0)] * 3 + [(0, 1)], constant_values=1)
    return images * _for_each_channel(mask, images.shape[-1])


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _for_each_channel(mask: Float[Array, "B H W"], channels: int) -> Float[Array, "B H W C"]:
    return jnp.broadcast_to(mask[..., None], (*mask.shape, channels))


@_for_each_channel.defjvp
def _stacked_tangent(
    channels: int, mask: tuple[Array], tangent: tuple[Array]
) -> tuple[Array, Array]:
    """On a CPU a broadcast is several times as fast as a stack, but its gradient is the slower."""
    return _for_each_channel(*mask, channels), jnp.stack(tangent * channels, -1)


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
    samples = _stored_on_cpu(samples)
    median = jnp.zeros((batch, channels), jnp.uint8)
    # Finding the median one bit at a time is much faster than sorting.
    for bit in reversed(range(8)):
        trial = median | (1 << bit)
        below = jnp.sum(samples < trial[..., None], axis=2)
        median = jnp.where(2 * below <= samples.shape[2], trial, median)
    return median[:, None, None]


def foreground(frame: UInt8[Array, "H W"]) -> Bool[Array, "H W"]:
    """Mark the pixels that differ from the commonest grey level, counted on one pixel in twelve."""

    def by_product(samples: Array) -> Array:
        """Entry (i, j) counts the level 16i + j. An accelerator's scatters would all collide."""
        high, low = (jax.nn.one_hot(half, 16, dtype=jnp.float32) for half in divmod(samples, 16))
        return jnp.matmul(high.T, low, precision="highest").argmax()

    commonest: Array = jax.lax.platform_dependent(
        frame[::3, ::4].ravel(),
        cpu=lambda samples: jnp.zeros(256, jnp.int32).at[samples].add(1).argmax(),
        default=by_product,
    )
    return frame != commonest.astype(frame.dtype)


def noise(key: Array, shape: tuple[int, int]) -> UInt8[Array, "H W"]:
    """Draw uniform grey levels, four from each random word so as to save on hashing."""
    words = jax.random.bits(key, (math.ceil(math.prod(shape) / 4),), jnp.uint32)
    return jax.lax.bitcast_convert_type(words, jnp.uint8).ravel()[: math.prod(shape)].reshape(shape)


def add_noise(frame: UInt8[Array, "H W"], levels: UInt8[Array, "H W"]) -> UInt8[Array, "H W"]:
    """Move each pixel by its level of `noise` less mid-grey, and stop at black and at white."""
    return jnp.clip(frame.astype(jnp.int16) + levels - 128, 0, 255).astype(jnp.uint8)


def swap_background(
    frame: UInt8[Array, "H W"], background: UInt8[Array, "H W"]
) -> UInt8[Array, "H W"]:
    return jnp.where(foreground(frame), frame, background)


def shrink(frame: Shaped[Array, "H W"], side: int) -> UInt8[Array, "side side"]:
    """Shrink a frame so that each new pixel is the mean of its area, like OpenCV's INTER_AREA."""
    height, width = frame.shape
    down, across = _shares(height, side), _shares(width, side)
    blocks = _stored_on_cpu(frame).astype(jnp.float32).reshape(-1, len(down), width)
    rows = sum(blocks[:, i, None] * share[None, :, None] for i, share in enumerate(down))
    small = jnp.matmul(jnp.reshape(rows, (-1, len(across))), across, precision="highest")
    return jnp.round(small).astype(jnp.uint8).reshape(side, side)


def _stored_on_cpu(x: Array) -> Array:
    """A CPU would otherwise work `x` out again for each reader, one number at a time."""
    barrier = jax.lax.optimization_barrier
    return jnp.asarray(jax.lax.platform_dependent(x, cpu=barrier, default=lambda x: x))


def _shares(length: int, side: int) -> NDArray[np.float32]:
    """Return each old pixel's weight in each new one, over one period of that pattern."""
    old, new = (n // math.gcd(length, side) for n in (length, side))
    slivers = np.repeat(np.eye(old, dtype=np.float32), new, axis=1)
    return np.asarray(slivers.reshape(old, new, old).mean(2))
