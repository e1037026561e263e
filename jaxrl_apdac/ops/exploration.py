"""Adaptive parameter noise (Plappert et al. 2018), and random discrete actions."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import Float, Int

from jaxrl_apdac.base.interface import Tree


def perturb(params: Tree, scale: Float[Array, ""], key: Array) -> Tree:
    """Add N(0, scale²) to every weight outside the modules with `norm` in their names.

    Leaving the layer norms unperturbed is what lets one scale suit all layers.
    """
    flat, unflatten = ravel_pytree(params)
    # All leaves share one draw, because XLA takes a long time to compile each draw.
    noise = unflatten(scale * jax.random.normal(key, flat.shape, flat.dtype))

    def add(path: tuple[Any, ...], weights: Array, noise: Array) -> Array:
        return weights if any("norm" in part.key.lower() for part in path) else weights + noise

    return jax.tree.map_with_path(add, params, noise)


def action_gap(clean: Float[Array, "B A"], noisy: Float[Array, "B A"]) -> Float[Array, ""]:
    """Return the root-mean-square difference between two batches of actions."""
    return jnp.sqrt(jnp.mean((clean - noisy) ** 2))


def adapt_scale(
    scale: Float[Array, ""], gap: Float[Array, ""], target: float, rate: float
) -> Float[Array, ""]:
    """Shrink the noise if it moves actions by more than `target`, and grow it otherwise."""
    return jnp.where(gap > target, scale / rate, scale * rate)


def epsilon_greedy(
    key: Array, best: Int[Array, " B"], num_actions: int, epsilon: Float[Array, ""] | float
) -> Int[Array, " B"]:
    """Return `best` or, with probability `epsilon`, a uniform choice among all the actions."""
    explore_key, action_key = jax.random.split(key)
    random = jax.random.randint(action_key, best.shape, 0, num_actions, best.dtype)
    return jnp.where(jax.random.uniform(explore_key, best.shape) < epsilon, random, best)
