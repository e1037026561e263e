"""Max pools whose gradients need no search.

IMPALA's is the maximum over 3×3 pixels, at stride 2, with one pixel of −∞ on every side.
"""

import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int8


def max_pool(x: Float[Array, "B H W C"]) -> Float[Array, "B H2 W2 C"]:
    padding = ((0, 0), (1, 1), (1, 1), (0, 0))
    pooled: Array = jax.lax.reduce_window(
        x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding
    )
    return pooled


def max_pool_with_winners(x: Float[Array, "B H W C"]) -> Float[Array, "B H2 W2 C"]:
    """`max_pool`, saving each window's winner so that its gradient needs no search."""
    return _pool(x, x.shape[1:3])


def pool_and_find_winners(x: Float[Array, "B H W C"]) -> tuple[Array, Int8[Array, "B H2 W2 C"]]:
    """The maxima, and where each lies in its window, from 0 to 8 in reading order.

    A tie goes to the first pixel, as in the gradient of `max_pool`.
    """
    rows = [_thirds(row, axis=2) for row in _thirds(x, axis=1)]
    return _best_and_winners([pixel for row in rows for pixel in row])


def _best_and_winners(pixels: Sequence[Array]) -> tuple[Array, Array]:
    best, *others = pixels
    winners = jnp.zeros_like(best, jnp.int8)
    for place, pixel in enumerate(others, 1):
        winners = jnp.where(pixel > best, jnp.int8(place), winners)
        best = jnp.maximum(best, pixel)
    return best, winners


def unpool(size: tuple[int, ...], winners: Array, dy: Array) -> Float[Array, "B H W C"]:
    """The gradient of the pool's input, whose height and width are `size`."""
    shares = [jnp.where(winners == place, dy, 0) for place in range(9)]
    rows = [_merge_thirds(shares[first : first + 3], axis=2) for first in (0, 3, 6)]
    return _merge_thirds(rows, axis=1)[:, : size[0], : size[1]]


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def _pool(x: Array, size: tuple[int, ...]) -> Array:
    return pool_and_find_winners(x)[0]


def _pool_forward(x: Array, size: tuple[int, ...]) -> tuple[Array, Array]:
    y, winners = pool_and_find_winners(x)
    # Without the barrier XLA keeps the pool's input, and reads it again to find the winners later.
    return y, jax.lax.optimization_barrier(winners)


_pool.defvjp(_pool_forward, lambda size, winners, dy: (unpool(size, winners, dy),))


def max_of_tiles(tiles: Array) -> Array:
    """A pool whose windows do not overlap, from axes that count tiles and places in turn."""
    return _max_of_tiles(tiles, tiles.shape)


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def _max_of_tiles(tiles: Array, shape: tuple[int, ...]) -> Array:
    return _tiles_forward(tiles, shape)[0]


def _tiles_forward(tiles: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    corners = np.ndindex(shape[1::2])
    places = [tiles[tuple(x for i in corner for x in (slice(None), i))] for corner in corners]
    best, winners = _best_and_winners(places)
    return best, jax.lax.optimization_barrier(winners)


def _tiles_backward(shape: tuple[int, ...], winners: Array, dy: Array) -> tuple[Array]:
    across, within = range(0, len(shape), 2), range(1, len(shape), 2)
    places = jnp.arange(math.prod(shape[1::2]), dtype=jnp.int8).reshape(shape[1::2])
    won = jnp.expand_dims(winners, within) == jnp.expand_dims(places, across)
    return (jnp.where(won, jnp.expand_dims(dy, within), 0),)


_max_of_tiles.defvjp(_tiles_forward, _tiles_backward)


def _thirds(x: Array, axis: int) -> list[Array]:
    """The first, middle and last pixel of every window along one axis."""
    windows = (x.shape[axis] + 1) // 2
    padded = _pad(x, axis, 1, x.shape[axis] % 2, -jnp.inf)
    return [jax.lax.slice_in_dim(padded, i, i + 2 * windows - 1, 2, axis) for i in range(3)]


def _merge_thirds(thirds: list[Array], axis: int) -> Array:
    """The transpose of `_thirds`. One window's last pixel is the next window's first."""
    first, middle, last = thirds
    odd = last + _pad(first, axis, -1, 1, 0)
    return jax.lax.collapse(jnp.stack([middle, odd], axis + 1), axis, axis + 2)


def _pad(x: Array, axis: int, before: int, after: int, value: float) -> Array:
    """A negative amount crops."""
    amounts = [(before, after, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
    return jax.lax.pad(x, jnp.asarray(value, x.dtype), amounts)
