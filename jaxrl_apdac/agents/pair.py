"""How APRiL's state agent and pixel agent divide environments and random numbers."""

from collections.abc import Collection, Mapping

import jax
from jax import Array

from jaxrl_apdac.interface import Transition

type Batches = Mapping[str, Transition]
"""One minibatch for each learner."""


def drivers(learners: Collection[str], num_envs: int) -> dict[str, range]:
    """The environments that each learner explores in."""
    names = [name for name in ("state", "pixel") if name in learners]
    edges = [num_envs * i // len(names) for i in range(len(names) + 1)]
    return {name: range(edges[i], edges[i + 1]) for i, name in enumerate(names)}


def sources(learners: Collection[str], num_envs: int, *, shared: bool) -> dict[str, range]:
    """The environments whose experience each learner samples."""
    own = drivers(learners, num_envs)
    return dict.fromkeys(own, range(num_envs)) if shared else own


def keys_by_learner(key: Array) -> dict[str, Array]:
    """A learner draws the same numbers with or without the other."""
    return dict(zip(("state", "pixel"), jax.random.split(key), strict=True))
