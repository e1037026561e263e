"""Image augmentation."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Shaped


def random_shift(image: Shaped[Array, "H W ..."], key: Array, most: int) -> Array:
    """Move an image by up to `most` pixels each way, repeating its edge (Kostrikov et al. 2021).

    The same key moves an image and its labels alike.
    """
    down, right = jax.random.randint(key, (2,), -most, most + 1)
    padded = jnp.pad(image, [(most, most)] * 2 + [(0, 0)] * (image.ndim - 2), mode="edge")
    rows = jax.lax.dynamic_slice_in_dim(padded, most - down, image.shape[0], 0)
    return jax.lax.dynamic_slice_in_dim(rows, most - right, image.shape[1], 1)
