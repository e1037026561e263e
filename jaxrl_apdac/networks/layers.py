"""Layers that run in whichever form is fastest on the device."""

from typing import Any, Literal

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from jaxrl_apdac.kernels.choices import Kernels
from jaxrl_apdac.kernels.convolution import Weights, convolution
from jaxrl_apdac.kernels.norm import norm_relu
from jaxrl_apdac.kernels.plain import Form
from jaxrl_apdac.kernels.precision import precision_for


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


def _weights(module: nn.Module, x: Array, features: int, size: int) -> Weights:
    shape = (size, size, x.shape[-1], features)
    kernel = module.param("kernel", nn.initializers.glorot_uniform(), shape, jnp.float32)
    bias = module.param("bias", nn.initializers.zeros, (features,), jnp.float32)
    return jnp.asarray(kernel, x.dtype), jnp.asarray(bias, x.dtype)
