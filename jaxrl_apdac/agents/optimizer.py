"""The optimiser that every agent uses unless it is given another."""

from dataclasses import dataclass
from typing import Annotated

import optax

from jaxrl_apdac.config import Config, Positive, Range


@dataclass(frozen=True, kw_only=True)
class OptimizerConfig(Config):
    adam_b1: Annotated[float, Range(0, 0.999999)] = 0.9
    """Decay of Adam's first moment."""
    adam_b2: Annotated[float, Range(0, 0.999999)] = 0.999
    """Decay of Adam's second moment."""
    adam_eps: Positive = 1e-8
    """The small number that Adam adds to its denominator, outside the root."""


def adam(config: OptimizerConfig, learning_rate: float) -> optax.GradientTransformation:
    return optax.adam(learning_rate, config.adam_b1, config.adam_b2, config.adam_eps)
