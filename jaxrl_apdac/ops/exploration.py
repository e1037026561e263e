"""Adaptive parameter noise (Plappert et al. 2018)."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxrl_apdac.interface import Tree


def perturb(params: Tree, scale: Float[Array, ""], key: Array) -> Tree:
    """Add N(0, scale²) to every weight outside the modules named `norm...`.

    Fixed norms are what lets one scale suit all layers.
    """
    keys = iter(jax.random.split(key, len(jax.tree.leaves(params))))

    def add_noise(path: tuple[Any, ...], weights: Array) -> Array:
        if any(part.key.startswith("norm") for part in path):
            return weights
        return weights + scale * jax.random.normal(next(keys), weights.shape, weights.dtype)

    return jax.tree.map_with_path(add_noise, params)


def action_gap(clean: Float[Array, "B A"], noisy: Float[Array, "B A"]) -> Float[Array, ""]:
    """The root-mean-square difference."""
    return jnp.sqrt(jnp.mean((clean - noisy) ** 2))


def adapt_scale(
    scale: Float[Array, ""], gap: Float[Array, ""], target: float, rate: float
) -> Float[Array, ""]:
    """Shrink the noise if it moves actions by more than `target`, and grow it otherwise."""
    return jnp.where(gap > target, scale / rate, scale * rate)
