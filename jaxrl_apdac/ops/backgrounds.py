"""Finding a game's background, putting another in its place, and shrinking the result."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Shaped, UInt8
from numpy.typing import NDArray


def foreground(frame: UInt8[Array, "H W"]) -> Bool[Array, "H W"]:
    """All but the most common grey level, which is counted on one pixel in twelve."""
    samples = frame[::3, ::4].ravel()
    # A product of the two half-bytes counts them with no scatter, whose writes would all collide.
    high, low = (jax.nn.one_hot(half, 16, dtype=jnp.float32) for half in divmod(samples, 16))
    return frame != (high.T @ low).argmax().astype(frame.dtype)


def noise(key: Array, shape: tuple[int, int]) -> UInt8[Array, "H W"]:
    """Uniform grey levels. Drawing words and cutting them up takes a quarter of the hashes."""
    words = jax.random.bits(key, (math.ceil(math.prod(shape) / 4),), jnp.uint32)
    return jax.lax.bitcast_convert_type(words, jnp.uint8).ravel()[: math.prod(shape)].reshape(shape)


def swap_background(
    frame: UInt8[Array, "H W"], background: UInt8[Array, "H W"]
) -> UInt8[Array, "H W"]:
    return jnp.where(foreground(frame), frame, background)


def shrink(frame: Shaped[Array, "H W"], side: int) -> UInt8[Array, "side side"]:
    """Each new pixel is the mean of the area that it covers, as in OpenCV's INTER_AREA."""
    height, width = frame.shape
    down, across = _shares(height, side), _shares(width, side)
    blocks = frame.astype(jnp.float32).reshape(-1, len(down), width)
    rows = sum(blocks[:, i, None] * share[None, :, None] for i, share in enumerate(down))
    small = jnp.matmul(jnp.reshape(rows, (-1, len(across))), across, precision="highest")
    return jnp.round(small).astype(jnp.uint8).reshape(side, side)


def _shares(length: int, side: int) -> NDArray[np.float32]:
    """Each old pixel's share in each new one, for the shortest stretch that repeats."""
    old, new = (n // math.gcd(length, side) for n in (length, side))
    slivers = np.repeat(np.eye(old, dtype=np.float32), new, axis=1)
    return np.asarray(slivers.reshape(old, new, old).mean(2))
