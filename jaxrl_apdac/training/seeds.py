"""Each seed's random numbers, and the only place where a seed axis is added."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxrl_apdac.base.interface import Tree


def key_for(seed: int, purpose: str, step: int = 0) -> Array:
    """From the seed's number, never from its place among other seeds."""
    words = jnp.asarray(_hash(seed, f"key/{purpose}", step, 2))
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def streams_for(seed: int, purpose: str, step: int, count: int) -> NDArray[np.int32]:
    """One number per environment; asking for more keeps the first ones."""
    return np.asarray(_hash(seed, f"stream/{purpose}", step, count) >> 1, np.int32)


def jit_init(init: Callable[[Array], Tree]) -> Any:
    """An agent's `init` runs once a seed, and optimising its many draws takes XLA seconds."""
    quick = {"xla_backend_optimization_level": 0} if jax.default_backend() == "cpu" else {}
    return jax.jit(init, compiler_options=quick)


def _hash(seed: int, purpose: str, step: int, words: int) -> NDArray[Any]:
    return np.random.SeedSequence([seed, zlib.crc32(purpose.encode()), step]).generate_state(words)


@dataclass(frozen=True)
class Batching:
    """How functions of one seed run for several. A pack is what one call handles.

    Under `vmap` all seeds are stacked into one pack. Under `map` each seed is its own, so its
    bits do not depend on its company, and one compilation serves any number of seeds.
    """

    mode: Literal["vmap", "map"]

    def jit(
        self, fn: Callable[..., Tree], *, donate: int | None = None, shared: int | None = None
    ) -> Callable[..., Tree]:
        """Compile `fn` for packs. The argument at `shared` is the same for all seeds."""

        def over_seeds(*args: Tree) -> Tree:
            return jax.vmap(fn, [None if i == shared else 0 for i in range(len(args))])(*args)

        return jax.jit(over_seeds if self.mode == "vmap" else fn, donate_argnums=donate)

    def pack(self, seeds: Sequence[Tree]) -> list[Tree]:
        return [_stack(seeds)] if self.mode == "vmap" else list(seeds)

    def unpack(self, packs: Sequence[Tree]) -> list[Tree]:
        return list(_unstack(packs[0]) if self.mode == "vmap" else packs)

    def fetch(self, packs: Sequence[Tree], index: int, rows: int | None = None) -> Tree:
        """One seed on the host, or the first `rows` of each of its arrays.

        It goes through copies, so that the packs can still be donated.
        """
        if self.mode == "vmap":
            return jax.tree.map(
                lambda x: jax.device_get(x[index, :rows] if rows else x[index]), packs[0]
            )
        return jax.tree.map(
            lambda x: jax.device_get(x[:rows] if rows and rows < len(x) else jnp.copy(x)),
            packs[index],
        )

    def split(self, rows: Tree, seeds: int) -> list[Tree]:
        """Packs from arrays that list one seed's environments after another's."""
        if self.mode == "map" and seeds == 1:
            return [rows]
        if isinstance(rows, np.ndarray):
            return _cut(rows, seeds, self.mode)
        leaves, structure = jax.tree.flatten(rows)
        # Arrays on the device are cut in one call, and the others stay on the host.
        on_device = [x for x in leaves if isinstance(x, Array)]
        cut = iter(_cut_on_device(on_device, seeds, self.mode) if on_device else ())
        parts = [next(cut) if isinstance(x, Array) else _cut(x, seeds, self.mode) for x in leaves]
        packs = range(1 if self.mode == "vmap" else seeds)
        return [jax.tree.unflatten(structure, [part[i] for part in parts]) for i in packs]

    def join(self, packs: Sequence[Array]) -> NDArray[Any]:
        """The reverse of `split`, on the host."""
        if self.mode == "map":
            return np.concatenate([np.asarray(pack) for pack in packs])
        stacked = np.array(packs[0])
        return stacked.reshape(-1, *stacked.shape[2:])


def _cut(rows: Any, seeds: int, mode: str) -> list[Any]:
    stacked = rows.reshape(seeds, -1, *rows.shape[1:])
    return [stacked] if mode == "vmap" else list(stacked)


@partial(jax.jit, static_argnums=(1, 2))
def _cut_on_device(arrays: Sequence[Array], seeds: int, mode: str) -> list[list[Array]]:
    return [_cut(rows, seeds, mode) for rows in arrays]


@jax.jit
def _stack(seeds: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *seeds)


@jax.jit
def _unstack(pack: Tree) -> list[Tree]:
    seeds = len(jax.tree.leaves(pack)[0])
    return [jax.tree.map(lambda x, i=i: x[i], pack) for i in range(seeds)]
