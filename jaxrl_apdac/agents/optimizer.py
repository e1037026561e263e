"""The optimiser that every agent uses unless it is given another."""

from dataclasses import dataclass
from typing import Annotated

import jax.numpy as jnp
import optax
from jax import Array

from jaxrl_apdac.config import LARGEST_COUNT, Config, Positive, Range


@dataclass(frozen=True, kw_only=True)
class OptimizerConfig(Config):
    adam_b1: Annotated[float, Range(0, 0.999999)] = 0.9
    """Decay of Adam's first moment."""
    adam_b2: Annotated[float, Range(0, 0.999999)] = 0.999
    """Decay of Adam's second moment."""
    adam_eps: Positive = 1e-8
    """The small number that Adam adds to its denominator, outside the root."""
    anneal_steps: Annotated[int, Range(1, LARGEST_COUNT)] | None = None
    """Lower the learning rate in a straight line, to zero after this many steps of one seed."""


def adam(config: OptimizerConfig, learning_rate: float) -> optax.GradientTransformation:
    return optax.adam(learning_rate, config.adam_b1, config.adam_b2, config.adam_eps)


def rate_share(config: OptimizerConfig, steps_played: Array) -> Array | float:
    """Return the share of the learning rate that is left after so many environment steps.

    Agents multiply their optimiser's steps by it. So annealing works with any optimiser, and adds
    nothing to an optimiser's state.
    """
    if config.anneal_steps is None:
        return 1.0
    return jnp.maximum(1 - steps_played.astype(jnp.float32) / config.anneal_steps, 0)
