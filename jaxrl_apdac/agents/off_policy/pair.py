"""How APRiL's state agent and pixel agent divide environments, data and random numbers."""

from collections.abc import Collection, Mapping
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_apdac.checks import check_arrays
from jaxrl_apdac.interface import EnvSpec, InputError, Transition

type Batches = Transition | Mapping[str, Transition]
"""One minibatch for all learners, or one for each by its name."""
type Teaching = Literal["attention", "foreground"] | None
"""What the pixel attention copies: the state agent's attention, every object, or nothing."""


def teaching_of(algo: str) -> Teaching:
    return None if algo == "no-sup" else "foreground" if algo == "no-back" else "attention"


def check_teaching(teacher: object) -> None:
    if teacher not in ("attention", "foreground", None):
        raise InputError(f"teacher must be 'attention', 'foreground' or None, got {teacher!r}")


def batch_for(name: str, batches: Batches, spec: EnvSpec) -> Transition:
    batch = batches if isinstance(batches, Transition) else batches[name]
    for what, obs in (("obs", batch.obs), ("next_obs", batch.next_obs)):
        check_arrays(what, obs, spec.obs, len(batch.reward))
    return batch._replace(reward=jnp.asarray(batch.reward, jnp.float32))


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
