"""IMPALA's pool: the maximum over 3×3 pixels, at stride 2, with one pixel of −∞ on every side."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float


def max_pool(x: Float[Array, "B H W C"]) -> Float[Array, "B H2 W2 C"]:
    padding = ((0, 0), (1, 1), (1, 1), (0, 0))
    pooled: Array = jax.lax.reduce_window(
        x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding
    )
    return pooled


def max_pool_with_winners(x: Float[Array, "B H W C"]) -> Float[Array, "B H2 W2 C"]:
    """`max_pool`, saving each window's winner so that its gradient needs no search.

    Columns go first, so that a tie goes to the first pixel in reading order, as in `max_pool`.
    """
    for axis in (2, 1):
        if x.shape[axis] % 2:
            x = _pad(x, axis, 0, 1, -jnp.inf)
        x = _pool(x, axis)
    return x


def _pad(x: Array, axis: int, before: int, after: int, value: float) -> Array:
    """A negative amount crops."""
    amounts = [(before, after, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
    return jax.lax.pad(x, jnp.asarray(value, x.dtype), amounts)


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def _pool(x: Array, axis: int) -> Array:
    return _forward(x, axis)[0]


def _forward(x: Array, axis: int) -> tuple[Array, Array]:
    middle = jax.lax.slice_in_dim(x, 0, None, 2, axis)
    last = jax.lax.slice_in_dim(x, 1, None, 2, axis)
    first = _pad(last, axis, 1, -1, -jnp.inf)
    best = jnp.maximum(jnp.maximum(first, middle), last)
    winner = jnp.where(first == best, 0, jnp.where(middle == best, 1, 2)).astype(jnp.int8)
    return best, winner


def _backward(axis: int, winner: Array, dy: Array) -> tuple[Array]:
    first, middle, last = (jnp.where(winner == place, dy, 0) for place in range(3))
    odd = last + _pad(first, axis, -1, 1, 0)  # one window's last pixel is the next one's first
    shape = (*dy.shape[:axis], -1, *dy.shape[axis + 1 :])
    return (jnp.stack([middle, odd], axis + 1).reshape(shape),)


_pool.defvjp(_forward, _backward)
