"""What agents, environments and the training loop expect of each other."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Shaped
from numpy.typing import NDArray

type Tree = Any
"""A pytree of arrays."""
type Metrics = dict[str, Array]
type Extras = dict[str, Array]
"""What learning needs to remember from acting, with one entry per environment."""


class InputError(ValueError):
    """Something that the user passed cannot be used. The message says what and why."""


class EnvSpec(NamedTuple):
    """Shapes and dtypes for one environment."""

    obs: Tree
    """A `jax.ShapeDtypeStruct`, or a dictionary of them."""
    num_actions: int
    """The number of discrete actions, or the length of a continuous action."""

    def blank_obs(self, *batch: int) -> Tree:
        return jax.tree.map(lambda x: jnp.zeros((*batch, *x.shape), x.dtype), self.obs)


class TimeStep(NamedTuple):
    """One step of a batch of environments; every array leads with the environment axis.

    Reset is same-step: where an episode ended, `reward` is its last reward and `obs` is
    already the first observation of the next episode.
    """

    obs: Tree
    reward: NDArray[np.float32]
    """Raw: never scaled or clipped."""
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    info: Mapping[str, NDArray[np.int32]] = {}
    """Facts about `obs`, such as its level."""
    final_obs: Tree = None
    """Where `truncated`, the episode's true last observation. None if nothing bootstraps."""
    game_over: NDArray[np.bool_] | None = None
    """Where a score is complete, if not at every end: a lost life can end an episode."""


class VectorEnv(Protocol):
    """A batch of environments stepped from the host.

    Each is made from one integer, its stream, and depends on nothing but that and its own
    actions. So seeds can share a batch without affecting each other.
    """

    def reset(self) -> TimeStep:
        """Begin the first episodes. Call this or `restore` once, before `step`."""

    def step(self, actions: NDArray[Any], active: NDArray[np.bool_] | None = None) -> TimeStep:
        """Act in every environment. Those not `active` may be skipped: ignore their rows."""

    def snapshot(self) -> dict[str, NDArray[Any]]:
        """Fresh arrays that `restore` can continue from, each led by the environment axis.

        With none, a resumed run begins new episodes.
        """

    def restore(
        self, snapshot: Mapping[str, NDArray[Any]], progress: Callable[[float], None]
    ) -> TimeStep:
        """Continue from a snapshot of the same streams, reporting the share done if slow.

        An environment that cannot, and begins a new episode, is marked `truncated`.
        """


type MakeEnv = Callable[[NDArray[np.int32]], VectorEnv]
"""From one stream per environment."""


class Rollout(NamedTuple):
    """Consecutive steps of one seed's environments."""

    obs: Tree
    """Leaves lead with (T, N): what each action was chosen from."""
    action: Shaped[Array, "T N ..."]
    reward: Float[Array, "T N"]
    """Raw. An agent that scales or clips rewards does so itself."""
    terminated: Bool[Array, "T N"]
    truncated: Bool[Array, "T N"]
    extras: Extras
    """(T, N) each: what `act` returned, and the environment's `info`."""
    last_obs: Tree
    """Leaves lead with N: the observation after the last step."""


class Transition(NamedTuple):
    """Single steps from replay; every array leads with the batch axis."""

    obs: Tree
    action: Shaped[Array, "B ..."]
    reward: Float[Array, " B"]
    terminated: Bool[Array, " B"]
    """False at a time limit, which bootstraps."""
    next_obs: Tree
    """From the same episode. Where `terminated`, it repeats `obs`."""


class Prediction(NamedTuple):
    """What a network of the PPO family gives for a batch. A plain tuple does too."""

    logits: Float[Array, "B A"]
    value: Float[Array, " B"]
    embedding: Float[Array, "B E"]
    """What the policy head reads. Only DAAC and IDAAC need it."""


class Act[State](Protocol):
    def __call__(
        self, state: State, obs: Tree, key: Array, *, explore: bool
    ) -> tuple[Array, Extras]: ...


class Phase[Batch](NamedTuple):
    """A run of like optimiser steps within an update."""

    length: Callable[[Tree], Array]
    """(work) -> the number of steps that this update takes, which may be zero."""
    step: Callable[[Tree, Batch, Array], Tree]
    """(work, batch, index) -> work."""


@dataclass(frozen=True)
class Stages[State, Batch]:
    """An update cut into pieces, between which a device is free to act for other seeds."""

    begin: Callable[[State, Batch, Array], Tree]
    """(state, batch, key) -> work."""
    phases: tuple[Phase[Batch], ...]
    end: Callable[[Tree], tuple[State, Metrics]]

    def __call__(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        """The whole update."""
        work = self.begin(state, batch, key)
        for phase in self.phases:
            # Unlike `cond`, a loop of zero trips costs nothing under `vmap`.
            work = jax.lax.fori_loop(
                0, phase.length(work), lambda i, work, p=phase: p.step(work, batch, i), work
            )
        return self.end(work)


class Agent[State, Batch](NamedTuple):
    """Pure functions for one seed, which work under `jit`, `vmap` and `scan`."""

    init: Callable[[Array], State]
    """(key) -> state."""
    act: Act[State]
    """(state, a batch of observations, key, *, explore) -> (actions, extras)."""
    observe: Callable[[State, Rollout, Array], State]
    """(state, fresh experience, key) -> state. Called once an iteration, before `update`."""
    update: Callable[[State, Batch, Array], tuple[State, Metrics]]
    """(state, batch, key) -> (state, metrics)."""
