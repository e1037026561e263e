"""Flax NNX modules in the place of Linen ones."""

import inspect
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from jaxrl_apdac.base.interface import InputError, Tree

if TYPE_CHECKING:
    from flax import nnx


def from_nnx(make: "Callable[..., nnx.Module]", *arguments: Any, **keywords: Any) -> nn.Module:
    """A Linen module that is `make(*arguments, **keywords, rngs=...)`, made anew for each seed.

    Its weights have the names of the NNX module's attributes.
    """
    if not isinstance(make, type | partial | FunctionType) or "rngs" in keywords:
        raise InputError("from_nnx takes the class of a module, and its arguments without `rngs`")
    return FromNNX(partial(make, *arguments, **keywords))


class FromNNX(nn.Module):
    make: Callable[..., Any]

    @nn.compact
    def __call__(self, *inputs: Tree, train: bool = False) -> Any:
        from flax import nnx  # This would slow the start of every command.

        collections = {"params": nnx.Param, "batch_stats": nnx.BatchStat}
        # Outside `init` the new weights are replaced, so the compiler never computes them. The
        # key is then fixed, so that any other array is the same in acting and in learning.
        key = self.make_rng("params") if self.is_initializing() else jax.random.key(0)
        model = self.make(rngs=nnx.Rngs(key))
        if train:
            for _, stream in nnx.to_flat_state(nnx.state(model, nnx.RngKey)):
                stream.set_value(self.make_rng("dropout"))
        if not self.is_initializing():
            for collection, kind in collections.items():
                given = flatten_dict(self.variables.get(collection, {}))
                for path, variable in nnx.to_flat_state(nnx.state(model, kind)):
                    variable.set_value(given[tuple(map(str, path))])
        (model.train if train else model.eval)()
        takes_mode = "train" in inspect.signature(model.__call__).parameters
        output = model(*inputs, **({"train": train} if takes_mode else {}))
        for collection, kind in collections.items():
            if self.is_mutable_collection(collection):
                for name, tree in _arrays(nnx.to_flat_state(nnx.state(model, kind))).items():
                    self.put_variable(collection, name, tree)
        return output


def _arrays(variables: Any) -> dict[str, Any]:
    flat: dict[tuple[str, ...], Array] = {
        tuple(map(str, path)): variable.get_value() for path, variable in variables
    }
    return dict(unflatten_dict(flat))
