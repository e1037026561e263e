"""A convolution layer that runs in whichever form is fastest on the device."""

from dataclasses import dataclass
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from jaxrl_apdac.ops.convolution import convolve, convolve_with_written_gradient
from jaxrl_apdac.ops.strides import fold_stride


@dataclass(frozen=True, kw_only=True)
class Kernels:
    """Ways to compute the same values. The benchmark compares them; all off is plain JAX."""

    written_gradient: bool = False
    pool_winners: bool = False
    min_channels: int = 0
    """Pad a narrower input with zero channels."""
    fold_up_to: int = 0
    """Run 3×3 convolutions on `fold` columns at once where the input has this many channels."""
    fold: int = 4

    @staticmethod
    def for_platform(platform: str) -> "Kernels":
        if platform == "cpu":
            return Kernels(written_gradient=True, pool_winners=True, fold_up_to=3, fold=2)
        return Kernels(pool_winners=True, min_channels=8)

    @staticmethod
    def for_this_device() -> "Kernels":
        return Kernels.for_platform(jax.default_backend())


class Conv(nn.Module):
    """A square convolution with bias and Glorot-uniform weights, kept in float32."""

    features: int
    size: int = 3
    padding: Literal["same", "valid"] = "same"
    dtype: DTypeLike = jnp.float32
    kernels: Kernels = Kernels()
    stride: int = 1

    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"]) -> Float[Array, "B H2 W2 D"]:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.glorot_uniform(), shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        x, kernel, bias = (jnp.asarray(array, self.dtype) for array in (x, kernel, bias))

        same = self.padding == "same"
        margin = ((self.size - 1) // 2, self.size // 2) if same else (0, 0)
        if self.stride > 1:
            (x, kernel), margin = fold_stride(x, kernel, self.stride, same=same), (0, 0)
        channels = x.shape[-1]
        if (missing := self.kernels.min_channels - channels) > 0:
            x = jnp.pad(x, ((0, 0), (0, 0), (0, 0), (0, missing)))
            kernel = jnp.pad(kernel, ((0, 0), (0, 0), (0, missing), (0, 0)))
        fold = self.kernels.fold if channels <= self.kernels.fold_up_to else 1

        run = convolve_with_written_gradient if self.kernels.written_gradient else convolve
        y: Array = run(x, kernel, (margin, margin), fold)
        return y + bias[None, None, None]
