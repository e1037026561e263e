"""A short record of what a network computes, which tells whether its code has changed.

The network is run on fixed inputs with fixed weights. So a new activation function is noticed as
well as a new layer, while comments, formatting and the version of JAX make no difference.
"""

import hashlib
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import flax.linen as nn
import jax
import numpy as np
from numpy.typing import NDArray

type Inputs = Sequence[jax.ShapeDtypeStruct | None]

_NUMBERS_KEPT = 8


class Fingerprint(TypedDict):
    weights: str
    """A digest of the names and shapes of the weights."""
    outputs: list[list[float]]
    """Some numbers from each output."""


def fingerprint(parts: Mapping[str, tuple[nn.Module, Inputs]]) -> Fingerprint:
    """`parts` holds each module with the shapes of its arguments."""
    shapes, outputs = {}, []
    for name, (module, inputs) in parts.items():
        shapes[name] = jax.eval_shape(module.init, jax.random.key(0), *inputs)
        variables = jax.tree.map_with_path(_fixed_weight, shapes[name])
        arguments = jax.tree.map_with_path(_fixed_input, list(inputs))
        with jax.default_matmul_precision("highest"):
            outputs += jax.tree.leaves(jax.jit(module.apply)(variables, *arguments))
    names = [(jax.tree_util.keystr(path), x.shape) for path, x in jax.tree.leaves_with_path(shapes)]
    return Fingerprint(
        weights=hashlib.sha256(repr(names).encode()).hexdigest()[:16],
        outputs=[_sample(output) for output in outputs if output.size],
    )


def _random(path: tuple[Any, ...]) -> np.random.RandomState:
    """NumPy promises never to change the numbers that this older generator gives."""
    return np.random.RandomState(zlib.crc32(jax.tree_util.keystr(path).encode()))


def _fixed_weight(path: tuple[Any, ...], like: jax.ShapeDtypeStruct) -> NDArray[Any]:
    scale = math.prod(like.shape[:-1]) ** -0.5 if like.ndim > 1 else 0.5
    return np.asarray(_random(path).normal(0, scale, like.shape), like.dtype)


def _fixed_input(path: tuple[Any, ...], like: jax.ShapeDtypeStruct) -> NDArray[Any]:
    highest = 256 if like.dtype == np.uint8 else 1
    return np.asarray(_random(path).uniform(0, highest, like.shape), like.dtype)


def _sample(output: jax.Array) -> list[float]:
    values = np.nan_to_num(np.asarray(output, np.float32).ravel())
    places = np.linspace(0, len(values) - 1, min(len(values), _NUMBERS_KEPT)).astype(int)
    return [float(f"{value:.5g}") for value in values[places]]
