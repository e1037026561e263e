"""Finding a game's background, putting another in its place, and shrinking the result."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Shaped, UInt8
from numpy.typing import NDArray


def foreground(frame: UInt8[Array, "H W"]) -> Bool[Array, "H W"]:
    """Mark the pixels that differ from the commonest grey level, counted on one pixel in twelve."""
    samples = frame[::3, ::4].ravel()
    # Entry (i, j) of the product counts the level 16i + j. A scatter's writes would all collide.
    high, low = (jax.nn.one_hot(half, 16, dtype=jnp.float32) for half in divmod(samples, 16))
    counts = jnp.matmul(high.T, low, precision="highest")
    return frame != counts.argmax().astype(frame.dtype)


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
    blocks = frame.astype(jnp.float32).reshape(-1, len(down), width)
    rows = sum(blocks[:, i, None] * share[None, :, None] for i, share in enumerate(down))
    small = jnp.matmul(jnp.reshape(rows, (-1, len(across))), across, precision="highest")
    return jnp.round(small).astype(jnp.uint8).reshape(side, side)


def _shares(length: int, side: int) -> NDArray[np.float32]:
    """Return each old pixel's weight in each new one, over one period of that pattern."""
    old, new = (n // math.gcd(length, side) for n in (length, side))
    slivers = np.repeat(np.eye(old, dtype=np.float32), new, axis=1)
    return np.asarray(slivers.reshape(old, new, old).mean(2))
