"""How APRiL's state agent and pixel agent divide environments, data and random numbers."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_apdac.agents.optimizer import OptimizerConfig, rate_share
from jaxrl_apdac.checks import check_arrays
from jaxrl_apdac.config import CountFromZero, Fraction, NonNegative
from jaxrl_apdac.interface import EnvSpec, InputError, Metrics, Rollout, Transition

type Batches = Transition | Mapping[str, Transition]
"""One minibatch for all learners, or one for each by its name."""
type Teaching = Literal["attention", "foreground"] | None
"""What the pixel attention copies: the state agent's attention, every object, or nothing."""


@dataclass(frozen=True, kw_only=True)
class PairConfig(OptimizerConfig):
    """The settings that APRiL has for continuous and for discrete actions alike."""

    gamma: Fraction = 0.99
    """Discount of returns."""
    polyak: Fraction = 0.999
    """Share of the target networks that each update keeps."""
    warmup_steps: CountFromZero = 20_000
    """Every action is random, and nothing is learned, until this many steps have been played."""
    attention_learning_rate: NonNegative = 1e-4
    """Adam's step size for the attention over pixels."""
    attention_value_coef: NonNegative = 1.0
    """Weight of the actor's or Q-network's loss in the pixel attention's loss (nu)."""


@dataclass(frozen=True)
class Annealing:
    """Counts the steps played while the learning rate falls. Otherwise the count is None."""

    config: OptimizerConfig
    learning_rate: float | None
    """That of the deployed actor, or None where a user's optimiser keeps it from us."""

    def start(self) -> Array | None:
        return None if self.config.anneal_steps is None else jnp.int32(0)

    def count(self, steps: Array | None, rollout: Rollout) -> Array | None:
        if steps is None or self.config.anneal_steps is None:
            return None
        return steps + jnp.minimum(rollout.reward.size, self.config.anneal_steps - steps)

    def share(self, steps: Array | None) -> tuple[Array | float, Metrics]:
        share = 1.0 if steps is None else rate_share(self.config, steps)
        rate = self.learning_rate
        return share, {} if rate is None else {"learning_rate": jnp.float32(rate * share)}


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
