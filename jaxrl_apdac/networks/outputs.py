"""Checks of what a network gives, as it may be a user's."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict
from jax import Array

from jaxrl_apdac.checks import check_arrays
from jaxrl_apdac.interface import InputError, Prediction, Tree

_PROBE = "probe"


def weights_only(variables: Mapping[str, Tree]) -> Tree:
    """From what a module's `init` gives."""
    if others := sorted(variables.keys() - {"params"}):
        raise InputError(f"a network may hold only params, but this one has {', '.join(others)}")
    return variables.get("params", {})


def checked_output(what: str, output: Any, shape: tuple[int, ...]) -> Array:
    """A stray axis in a user's network would broadcast without a word."""
    check_arrays(what, output, jax.ShapeDtypeStruct(shape[1:], jnp.float32), "batch")
    return jnp.asarray(output, jnp.float32)


def as_prediction(output: Any, num_actions: int) -> Prediction:
    """From a user's network too, which may give no embedding, and its values as a column."""
    if not isinstance(output, tuple) or len(output) not in (2, 3):
        raise InputError(
            "the network must return (logits, value) or (logits, value, embedding), "
            f"got {jax.tree.map(jnp.shape, output)}"
        )
    logits = checked_output("the network's logits", output[0], (1, num_actions))
    value = output[1][:, 0] if jnp.shape(output[1])[1:] == (1,) else output[1]
    embedding = jnp.asarray(output[2], jnp.float32) if output[2:] else logits[:, :0]
    return Prediction(logits, checked_output("the network's value", value, (1,)), embedding)


def is_probed(module: nn.Module) -> bool:
    """Whether saliency is passing a frame's bytes as floats, to take the gradient by them."""
    return module.is_mutable_collection(_PROBE) and not module.is_mutable_collection("params")


def apply_with_gates(
    network: nn.Module, weights: Tree, frames: Array
) -> tuple[Prediction, dict[str, Array]]:
    """A network's prediction, and its gates by the path of the module that sowed them.

    A gate is an array that is sown into `intermediates` as `gate`. A module with several gives
    each a name that ends in `_gate`, and that name is added to the path.
    """
    output, sown = network.apply({"params": weights}, frames, mutable=["intermediates", _PROBE])
    gates = {
        "/".join(path).removesuffix("/gate"): gate
        for path, values in flatten_dict(sown.get("intermediates", {})).items()
        for gate in jax.tree.leaves(values)
        if path[-1] == "gate" or path[-1].endswith("_gate")
    }
    return as_prediction(output, jnp.shape(output[0])[-1]), gates
