"""Converting pytrees to and from named arrays, and computing on some of their rows at a time."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool
from numpy.typing import NDArray

from jaxrl_apdac.base.interface import InputError, Tree

type Named = dict[str, NDArray[Any]]
"""Host arrays by their dotted paths, such as `params.stage1.conv.kernel`."""
_ACCELERATOR_CHUNK = 256


def to_named(tree: Tree) -> Named:
    """Name every leaf. A typed random key becomes its words."""
    plain = jax.tree.map(lambda x: jax.random.key_data(x) if _is_key(x) else x, tree)
    leaves = jax.tree.leaves_with_path(jax.device_get(plain))
    return {_name(path): np.asarray(leaf) for path, leaf in leaves}


def from_named(template: Tree, named: Mapping[str, NDArray[Any]]) -> Tree:
    """Fill `template`, whose leaves need only shapes and dtypes. Unused arrays are ignored."""

    def fill(path: tuple[Any, ...], leaf: jax.ShapeDtypeStruct) -> NDArray[Any] | jax.Array:
        if _is_key(leaf):
            words = fill(path, jax.eval_shape(jax.random.key_data, leaf))
            return jax.random.wrap_key_data(jnp.asarray(words), dtype=leaf.dtype)
        if 0 in leaf.shape:  # checkpoints cannot hold an empty array
            return np.zeros(leaf.shape, leaf.dtype)
        array = named.get(_name(path))
        if array is None or (array.shape, array.dtype) != (leaf.shape, leaf.dtype):
            raise InputError(f"the saved arrays lack {_name(path)} as {leaf.dtype}{leaf.shape}")
        return array

    return jax.tree.map_with_path(fill, template)


def below(named: Named, branch: str) -> Named:
    """Return the arrays whose paths start with `branch`, with that prefix removed."""
    prefix = f"{branch}."
    return {k.removeprefix(prefix): array for k, array in named.items() if k.startswith(prefix)}


def size_of(tree: Tree) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def bytes_of(tree: Tree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def map_slices(fn: Callable[[Tree], Tree], batch: Tree, most: int | None) -> Tree:
    """Compute `fn(batch)` on at most `most` rows at a time. `fn` must treat each row separately."""
    if (slices := _slices(batch, most)) is None:
        return fn(batch)
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), jax.lax.map(fn, slices))


def mean_of_slices(fn: Callable[[Tree], Tree], batch: Tree, most: int | None) -> Tree:
    """Compute `fn(batch)` on at most `most` rows at a time. `fn` must return a mean over rows."""
    if (slices := _slices(batch, most)) is None:
        return fn(batch)
    fn = jax.jit(fn)  # so that finding its shapes and scanning it share one trace
    shapes = jax.eval_shape(fn, jax.tree.map(lambda x: x[0], slices))
    total, _ = jax.lax.scan(
        lambda total, rows: (jax.tree.map(jnp.add, total, fn(rows)), None),
        jax.tree.map(jnp.zeros_like, shapes),
        slices,
    )
    return jax.tree.map(lambda x: x / len(jax.tree.leaves(slices)[0]), total)


def _slices(batch: Tree, most: int | None) -> Tree | None:
    """Cut a batch into equal slices, of the largest size up to `most` that divides its rows.

    Rows are counted in its shortest array. A longer one has several entries for each.
    """
    if most is None or (rows := min(map(len, jax.tree.leaves(batch)))) <= most:
        return None
    count = rows // max(size for size in range(1, most + 1) if rows % size == 0)
    return jax.tree.map(lambda x: x.reshape(count, len(x) // count, *x.shape[1:]), batch)


def rows_of(columns: Tree, rows: Array, axes: int = 2) -> Tree:
    """Flatten the leading axes of each array, such as steps and environments, and take `rows`."""
    return jax.tree.map(lambda x: jax.lax.collapse(jnp.asarray(x), 0, axes)[rows], columns)


def shuffled_minibatches(
    key: Array, shape: tuple[int, ...], passes: int, minibatches: int, run: int = 1
) -> Array:
    """The rows of each minibatch, for `rows_of` an array of `shape` (steps, environments).

    Each `run` of consecutive steps in one environment stays together, and in its order.
    """
    runs, envs = shape[0] // run * shape[1], shape[1]
    numbers = jnp.broadcast_to(jnp.arange(runs, dtype=jnp.int32), (passes, runs))
    period, env = jnp.divmod(jax.random.permutation(key, numbers, 1, independent=True), envs)
    steps = period[..., None] * run + jnp.arange(run, dtype=jnp.int32)[None, None]
    return (steps * envs + env[..., None]).reshape(passes * minibatches, -1)


def joined_rows(parts: Sequence[Named]) -> Named:
    """All parts' rows, padded with zeros where their lengths differ or a part lacks an array."""
    joined = {}
    for name in set().union(*parts):
        blank = np.zeros_like(next(part[name] for part in parts if name in part))
        arrays = [part.get(name, blank) for part in parts]
        shapes = np.array([array.shape for array in arrays])
        gaps = [[(0, int(n)) for n in gap] for gap in shapes.max(0) - shapes]
        joined[name] = np.concatenate(list(map(np.pad, arrays, gaps)))
    return joined


def _is_key(leaf: object) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _name(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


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
