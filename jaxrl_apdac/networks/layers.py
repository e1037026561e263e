"""A convolution layer that runs in whichever form is fastest on the device."""

from dataclasses import dataclass
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from jaxrl_apdac.ops.convolution import convolve, convolve_with_written_gradient, fold_columns


@dataclass(frozen=True, kw_only=True)
class Kernels:
    """Ways to compute the same values. The benchmark compares them; all off is plain JAX."""

    written_gradient: bool = False
    pool_winners: bool = False
    min_channels: int = 0
    """Pad a narrower input with zero channels."""
    fold_up_to: int = 0
    """Run 3×3 convolutions on four columns at once where the input has this many channels."""

    @staticmethod
    def for_platform(platform: str) -> "Kernels":
        if platform == "cpu":
            return Kernels(written_gradient=True, pool_winners=True)
        return Kernels(pool_winners=True, min_channels=8)


class Conv(nn.Module):
    """A square convolution with bias and Glorot-uniform weights, kept in float32."""

    features: int
    size: int = 3
    padding: Literal["same", "valid"] = "same"
    dtype: DTypeLike = jnp.float32
    kernels: Kernels = Kernels()

    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"]) -> Float[Array, "B H2 W2 D"]:
        batch, height, width, channels = x.shape
        shape = (self.size, self.size, channels, self.features)
        kernel = self.param("kernel", nn.initializers.glorot_uniform(), shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        x, kernel, bias = (jnp.asarray(array, self.dtype) for array in (x, kernel, bias))

        if (missing := self.kernels.min_channels - channels) > 0:
            x = jnp.pad(x, ((0, 0), (0, 0), (0, 0), (0, missing)))
            kernel = jnp.pad(kernel, ((0, 0), (0, 0), (0, missing), (0, 0)))
        margin = ((self.size - 1) // 2, self.size // 2) if self.padding == "same" else (0, 0)
        if margin == (1, 1) and channels <= self.kernels.fold_up_to and width % 4 == 0:
            x, kernel = x.reshape(batch, height, width // 4, -1), fold_columns(kernel, 4)

        run = convolve_with_written_gradient if self.kernels.written_gradient else convolve
        y: Array = run(x, kernel, (margin, margin))
        return y.reshape(*y.shape[:2], -1, self.features) + bias[None, None, None]
