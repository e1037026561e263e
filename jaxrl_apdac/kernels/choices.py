"""The ways in which a layer can be computed. All of them give the same values."""

from dataclasses import dataclass

import jax


@dataclass(frozen=True, kw_only=True)
class Kernels:
    """The benchmark compares these choices. With all of them off, a network is plain JAX."""

    written_gradient: bool = False
    """Use our own backward passes. This rules out forward-mode differentiation."""
    native: bool = False
    """Run those passes, and the forward ones, in our C++ kernels wherever that is possible."""
    pool_winners: bool = False
    """Save the winner of each pooling window, so that the gradient needs no search."""
    min_channels: int = 0
    """Pad a narrower input with zero channels."""
    fold_up_to: int = 0
    """Run 3×3 convolutions on `fold` columns at once where the input has this many channels."""
    fold: int = 4

    @staticmethod
    def for_platform(platform: str) -> "Kernels":
        if platform == "cpu":
            return Kernels(
                written_gradient=True, native=True, pool_winners=True, fold_up_to=3, fold=2
            )
        return Kernels(pool_winners=True, min_channels=8)

    @staticmethod
    def for_this_device() -> "Kernels":
        return Kernels.for_platform(jax.default_backend())
