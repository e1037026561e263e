"""What all networks share: layers in the form that suits the device, and checks of outputs."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from jaxrl_apdac.base.checks import check_arrays
from jaxrl_apdac.base.interface import InputError, Prediction, Tree
from jaxrl_apdac.kernels.choices import Kernels, precision_for
from jaxrl_apdac.kernels.convolution import Weights, convolution, norm_relu
from jaxrl_apdac.kernels.plain import Form

PROBE, MEMORY = "probe", "memory"
"""Collections of variables."""


def linear(features: int, dtype: DTypeLike | None = None, **options: Any) -> nn.Dense:
    """Flax's dense layer. Unless `dtype` is narrower, it multiplies in float32 on every device."""
    return nn.Dense(features, dtype=dtype, precision=precision_for(dtype or jnp.float32), **options)


class ConvWeights(nn.Module):
    """The Glorot-uniform kernel and the bias of a square convolution, which are kept in float32."""

    features: int
    size: int = 3

    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"]) -> Weights:
        """The weights for an input like `x`, in its precision."""
        return _weights(self, x, self.features, self.size)


class Conv(nn.Module):
    """A square convolution with bias, whose weights are those of `ConvWeights`."""

    features: int
    size: int = 3
    padding: Literal["same", "valid"] = "same"
    dtype: DTypeLike = jnp.float32
    kernels: Kernels = Kernels()
    stride: int = 1

    @nn.compact
    def __call__(
        self, x: Float[Array, "B H W C"], *, relu: bool = False
    ) -> Float[Array, "B H2 W2 D"]:
        """With `relu`, a ReLU comes before the convolution and runs inside it."""
        x, same = jnp.asarray(x, self.dtype), self.padding == "same"
        form = Form(stride=self.stride, same=same, relu=relu, kernels=self.kernels)
        return convolution(x, _weights(self, x, self.features, self.size), form)[0]


class NormRelu(nn.Module):
    """A layer norm with a scale and a bias for each channel, and then a ReLU."""

    local: bool
    """Take the statistics from each pixel, and not from the whole image."""
    kernels: Kernels

    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"]) -> Float[Array, "B H W C"]:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:], jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:], jnp.float32)
        return norm_relu(x, jnp.asarray(scale), jnp.asarray(bias), self.local, self.kernels)


class Memory(nn.Module):
    """A recurrent layer for the PPO family. Its carry is all zeros at the start of an episode.

    The agent keeps that carry from step to step, and replays sequences when it learns.
    """

    cell: nn.RNNCellBase

    @nn.compact
    def __call__(self, x: Float[Array, "B ..."]) -> Float[Array, "B ..."]:
        blank = jax.tree.map(jnp.zeros_like, self.cell.initialize_carry(jax.random.key(0), x.shape))
        carry = self.get_variable(MEMORY, "carry", blank)
        begins = self.get_variable(MEMORY, "begins", jnp.zeros((x.shape[0], 1), bool))

        def step(cell: nn.RNNCellBase, held: Tree, given: tuple[Array, Array]) -> Tree:
            forget = jax.vmap(lambda is_first, x: jnp.where(is_first, 0, x))
            kept = jax.tree.map(partial(forget, given[1]), held)
            new, y = cell(kept, given[0])
            return jax.tree.map(lambda x, old: x.astype(old.dtype), new, held), y

        over_steps = nn.scan(
            step, variable_broadcast="params", split_rngs={"params": False}, in_axes=1, out_axes=1
        )
        carry, y = over_steps(self.cell, carry, (x.reshape(*begins.shape, *x.shape[1:]), begins))
        if self.is_mutable_collection(MEMORY):
            self.put_variable(MEMORY, "carry", carry)
        return jax.lax.collapse(y, 0, 2)


def _weights(module: nn.Module, x: Array, features: int, size: int) -> Weights:
    shape = (size, size, x.shape[-1], features)
    kernel = module.param("kernel", nn.initializers.glorot_uniform(), shape, jnp.float32)
    bias = module.param("bias", nn.initializers.zeros, (features,), jnp.float32)
    return jnp.asarray(kernel, x.dtype), jnp.asarray(bias, x.dtype)


def weights_only(variables: Mapping[str, Tree]) -> Tree:
    """From what a module's `init` gives."""
    if others := sorted(variables.keys() - {"params"}):
        raise InputError(f"APRiL's networks hold only params, but this has {', '.join(others)}")
    return variables.get("params", {})


def checked_output(what: str, output: Any, shape: tuple[int, ...]) -> Array:
    """A stray axis in a user's network would broadcast without a word."""
    check_arrays(what, output, jax.ShapeDtypeStruct(shape[1:], jnp.float32), "batch")
    return jnp.asarray(output, jnp.float32)


def as_prediction(output: Any) -> Prediction:
    """From a user's network too, which may give no embedding, and its values as a column."""
    if not isinstance(output, tuple) or len(output) not in (2, 3):
        raise InputError(
            "the network must return (logits, value) or (logits, value, embedding), "
            f"got {jax.tree.map(jnp.shape, output)}"
        )
    logits = checked_output("the network's logits", output[0], (1, *jnp.shape(output[0])[-1:]))
    value = output[1][:, 0] if jnp.shape(output[1])[1:] == (1,) else output[1]
    embedding = jnp.asarray(output[2], jnp.float32) if output[2:] else logits[:, :0]
    return Prediction(logits, checked_output("the network's value", value, (1,)), embedding)


def is_probed(module: nn.Module) -> bool:
    """Whether saliency is passing a frame's bytes as floats, to take the gradient by them."""
    return module.is_mutable_collection(PROBE) and not module.is_mutable_collection("params")
