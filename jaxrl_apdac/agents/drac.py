"""DrAC (Raileanu et al. 2021): an augmented frame should have the same policy and value."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import UInt8

from jaxrl_apdac.base.interface import Prediction
from jaxrl_apdac.ops.images import random_shift
from jaxrl_apdac.ops.losses import log_probability

_MARGIN = 12 / 64  # of a frame's side


def random_crop(frame: UInt8[Array, "H W C"], key: Array) -> UInt8[Array, "H W C"]:
    """Repeat the frame's edges outwards, and cut a window of the original size from that."""
    height, width, _ = frame.shape
    return random_shift(frame, key, (round(height * _MARGIN), round(width * _MARGIN)))


AUGMENTATIONS = {"crop": random_crop}


def drac_terms(
    augment: Callable[[Array, Array], Array],
    predict: Callable[[Array], Prediction],
    frames: Array,
    keys: Array,
) -> dict[str, Array]:
    """The paper's G_π and G_V. `keys` has one for each frame."""
    frame_keys, action_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
    clean = jax.lax.stop_gradient(predict(frames))
    augmented = predict(jax.vmap(augment)(frames, frame_keys))
    action = jax.vmap(jax.random.categorical)(action_keys, clean.logits)
    return {
        "policy": -log_probability(augmented.logits, action).mean(),
        "value": 0.5 * jnp.mean((augmented.value - clean.value) ** 2),
    }
