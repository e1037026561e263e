"""The ways in which a layer can be computed. All of them give the same values."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike


@dataclass(frozen=True, kw_only=True)
class Kernels:
    """The benchmark compares these choices. With all of them off, a network is plain JAX."""

    written_gradient: bool = False
    """Use our own backward passes. This rules out forward-mode differentiation."""
    native: bool = False
    """Run those passes, and the forward ones, in our C++ kernels wherever that is possible."""
    pool_winners: bool = False
    """Save the winner of each pooling window, so that the gradient needs no search."""
    fusing: bool = False
    """Write ReLUs, biases and sums so that a GPU needs the fewest passes over their arrays."""
    min_channels: int = 0
    """Pad a narrower input with zero channels. Columns that are folded count together."""
    fold_up_to: int = 0
    """Run 3×3 convolutions on two columns at once where the input has this many channels."""

    @staticmethod
    def for_platform(platform: str) -> "Kernels":
        if platform == "cpu":
            return Kernels(written_gradient=True, native=True, pool_winners=True, fold_up_to=3)
        return Kernels(pool_winners=True, fusing=True, min_channels=8, fold_up_to=4)

    @staticmethod
    def for_this_device() -> "Kernels":
        return Kernels.for_platform(current_platform())


def current_platform() -> str:
    """The platform that a program is meant for, which `jax.default_device` can change."""
    device = jax.config.jax_default_device or jax.default_backend()
    return device if isinstance(device, str) else str(device.platform)


def precision_for(dtype: DTypeLike) -> jax.lax.Precision | None:
    """The `precision` to give a matrix product or a convolution whose operands have this type.

    Unless it is told otherwise, a TPU rounds float32 operands to bfloat16 and a recent GPU rounds
    them to TF32. Narrower types lose nothing in that way, so they keep JAX's default.
    """
    return jax.lax.Precision.HIGHEST if jnp.dtype(dtype).itemsize >= 4 else None
