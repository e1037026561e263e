"""Each seed's random numbers, and the only place where a seed axis is added."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxrl_apdac.interface import Tree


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
                lambda x: np.asarray(x[index, :rows] if rows else x[index]), packs[0]
            )
        return jax.tree.map(
            lambda x: np.asarray(x[:rows] if rows and rows < len(x) else jnp.copy(x)), packs[index]
        )

    def split(self, rows: Tree, seeds: int) -> list[Tree]:
        """Packs from arrays that list one seed's environments after another's."""
        stacked = jax.tree.map(lambda x: x.reshape(seeds, -1, *x.shape[1:]), rows)
        if self.mode == "vmap":
            return [stacked]
        return [jax.tree.map(lambda x, i=i: x[i], stacked) for i in range(seeds)]

    def join(self, packs: Sequence[Array]) -> NDArray[Any]:
        """The reverse of `split`, on the host."""
        return np.concatenate(np.asarray(packs[0]) if self.mode == "vmap" else packs)


@jax.jit
def _stack(seeds: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *seeds)


@jax.jit
def _unstack(pack: Tree) -> list[Tree]:
    seeds = len(jax.tree.leaves(pack)[0])
    return [jax.tree.map(lambda x, i=i: x[i], pack) for i in range(seeds)]
