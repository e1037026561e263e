"""The optimisers that agents use unless they are given another."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl_apdac.base.config import Config, Positive, Range
from jaxrl_apdac.base.limits import LARGEST_COUNT

_MUON_MOMENTUM = 0.9
_NARROWEST_HIDDEN = 8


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


def muon(rate: float) -> optax.GradientTransformation:
    """Muon (Jordan et al. 2024), which moves a kernel equally far in every direction."""

    def as_matrices(kernels: optax.Params) -> optax.Params:
        axes = optax.contrib.MuonDimensionNumbers
        return jax.tree.map(lambda x: axes(tuple(range(x.ndim - 1)), x.ndim - 1), kernels)

    return optax.contrib.muon(rate, beta=_MUON_MOMENTUM, muon_weight_dimension_numbers=as_matrices)


def for_hidden_kernels(
    name: str,
    hidden: optax.GradientTransformation,
    rest: optax.GradientTransformation,
    num_actions: int,
) -> optax.GradientTransformation:
    """Use `hidden` for the hidden layers' kernels, and `rest` for the other weights.

    An optimiser that mixes a kernel's outputs does not suit a head, whose outputs each have their
    own meaning, nor a layer as narrow as an attention block's. Checkpoints hold `name`.
    """

    def label(weights: Array) -> str:
        is_head = weights.ndim == 2 and weights.shape[-1] == num_actions
        narrowest = min([math.prod(weights.shape[:-1]), *weights.shape[-1:]])
        return name if narrowest >= _NARROWEST_HIDDEN and not is_head else "rest"

    return optax.partition({name: hidden, "rest": rest}, partial(jax.tree.map, label))


def rate_share(config: OptimizerConfig, steps_played: Array) -> Array | float:
    """Return the share of the learning rate that is left after so many environment steps.

    Agents multiply their optimiser's steps by it. So annealing works with any optimiser, and adds
    nothing to an optimiser's state.
    """
    if config.anneal_steps is None:
        return 1.0
    return jnp.maximum(1 - steps_played.astype(jnp.float32) / config.anneal_steps, 0)
