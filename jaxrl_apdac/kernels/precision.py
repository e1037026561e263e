"""Makes a product of float32 numbers as exact on an accelerator as it is on a CPU."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike


def precision_for(dtype: DTypeLike) -> jax.lax.Precision | None:
    """The `precision` to give a matrix product or a convolution whose operands have this type.

    Unless it is told otherwise, a TPU rounds float32 operands to bfloat16 and a recent GPU rounds
    them to TF32. Narrower types lose nothing in that way, so they keep JAX's default.
    """
    return jax.lax.Precision.HIGHEST if jnp.dtype(dtype).itemsize >= 4 else None
