"""Mapping a function over selected rows of a batch, without computing the other rows."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool

from jaxrl_apdac.interface import Tree

_ACCELERATOR_CHUNK = 256


def map_rows(function: Callable[[Tree], Tree], rows: Bool[Array, " N"], batch: Tree) -> Tree:
    """Apply `function` to each row of `batch` where `rows` is set, with zeros in the other rows.

    One compiled program serves any choice of rows. A CPU takes them one at a time, which keeps a
    frame in its cache. An accelerator takes many at once.
    """
    in_chunks = partial(map_rows_in_chunks, jax.jit(function), rows, batch)
    return jax.lax.platform_dependent(
        cpu=partial(in_chunks, 1), default=partial(in_chunks, _ACCELERATOR_CHUNK)
    )


def map_rows_in_chunks(
    function: Callable[[Tree], Tree], rows: Bool[Array, " N"], batch: Tree, chunk: int
) -> Tree:
    """Do the same as `map_rows`, with up to `chunk` rows under each `vmap`."""
    size = len(rows)
    chunk = min(chunk, size)
    # The padding points past the batch, so its results are dropped.
    (chosen,) = jnp.nonzero(rows, size=size + chunk, fill_value=size)

    def fill(index: Array, out: Tree) -> Tree:
        if chunk == 1:
            row = chosen[index]
            result = function(jax.tree.map(lambda x: x[row], batch))
            update = partial(jax.lax.dynamic_update_index_in_dim, index=row, axis=0)
            return jax.tree.map(update, out, result)
        indices = jax.lax.dynamic_slice_in_dim(chosen, index * chunk, chunk)
        results = jax.vmap(function)(jax.tree.map(lambda x: x.at[indices].get(mode="clip"), batch))
        return jax.tree.map(lambda x, y: x.at[indices].set(y, mode="drop"), out, results)

    shapes = jax.eval_shape(function, jax.tree.map(lambda x: x[0], batch))
    zeros = jax.tree.map(lambda x: jnp.zeros((size, *x.shape), x.dtype), shapes)
    return jax.lax.fori_loop(0, (rows.sum() + chunk - 1) // chunk, fill, zeros)
