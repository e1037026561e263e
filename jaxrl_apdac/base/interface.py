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
"""Arrays that acting records for the update, each with one entry per environment."""


class InputError(ValueError):
    """Something that the user passed cannot be used. The message says what and why."""


class EnvSpec(NamedTuple):
    """The observations and actions of a single environment, without a batch axis."""

    obs: Tree
    """A `jax.ShapeDtypeStruct`, or a dictionary of them."""
    num_actions: int
    """The number of discrete actions, or the length of a continuous action."""

    def blank_obs(self, *batch: int) -> Tree:
        return jax.tree.map(lambda x: jnp.zeros((*batch, *x.shape), x.dtype), self.obs)


class TimeStep(NamedTuple):
    """One step of a batch of environments. The first axis of every array is the environment.

    An environment resets in the step that ends its episode. `reward` is then that episode's last
    reward, and `obs` is already the first observation of the next episode.
    """

    obs: Tree
    reward: NDArray[np.float32]
    """The environment's reward, never scaled or clipped."""
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    info: Mapping[str, NDArray[np.int32]] = {}
    """Facts about `obs`, such as its level."""
    final_obs: Tree = None
    """In `truncated` rows, the episode's last observation. None if time limits never bootstrap."""
    game_over: NDArray[np.bool_] | None = None
    """Where a whole game ended, if a lost life can also end an episode. Otherwise None."""
    game_return: NDArray[np.float64] | None = None
    """Where a game ended, its score. None if that is always the sum of the game's rewards."""


class VectorEnv(Protocol):
    """A batch of environments that is stepped from the host.

    Each environment is seeded by one integer, which the code calls its stream. What it does depends
    only on that integer and on its own actions, so several seeds can share a batch.
    """

    def reset(self) -> TimeStep:
        """Begin the first episodes. Call this or `restore` once, before `step`."""

    def step(self, actions: NDArray[Any], active: NDArray[np.bool_] | None = None) -> TimeStep:
        """Step the environments. Those not `active` may be skipped, so ignore their results."""

    def snapshot(self) -> dict[str, NDArray[Any]]:
        """Return new arrays, with a row per environment, from which `restore` can continue.

        If the result is empty, a resumed run begins new episodes.
        """

    def restore(
        self, snapshot: Mapping[str, NDArray[Any]], progress: Callable[[float], None]
    ) -> TimeStep:
        """Continue from a snapshot of the same streams, passing the share done to `progress`.

        An environment that cannot continue begins a new episode, and is marked `truncated`.
        """


type MakeEnv = Callable[..., VectorEnv]
"""A function that makes a batch of environments, given an array with one stream for each."""


class Rollout(NamedTuple):
    """T consecutive steps of one seed's N environments."""

    obs: Tree
    """The observations from which the actions were chosen, with leading axes (T, N)."""
    action: Shaped[Array, "T N ..."]
    reward: Float[Array, "T N"]
    """The environment's rewards. An agent that scales or clips them does so itself."""
    terminated: Bool[Array, "T N"]
    truncated: Bool[Array, "T N"]
    extras: Extras
    """What `act` returned and the environment's `info`, with leading axes (T, N)."""
    last_obs: Tree
    """The observation after the last step, with leading axis N."""
    first_carry: Float[Array, "N _"] | None = None
    """What a network with memory was given at the first step. None stands for a blank carry."""
    kept_obs: Tree = None
    """For a method that keeps K rollouts, their `obs`. Rollout number i lies at index i % K."""


class LevelChooser(NamedTuple):
    """Chooses one seed's training levels, on the host. Its state is a pytree of arrays."""

    init: Callable[[], Tree]
    choose: Callable[[Tree, np.random.Generator], tuple[Tree, int]]
    """(state, random numbers) -> (state, the level of an episode that is about to begin)."""
    update: Callable[[Tree, Rollout, Array], Tree]
    """(state, a rollout, the values of its `last_obs`) -> state."""


class Transition(NamedTuple):
    """A batch of B transitions from the replay buffer. Each spans one step, or several."""

    obs: Tree
    action: Shaped[Array, "B ..."]
    reward: Float[Array, " B"] | Float[Array, "B steps"]
    """A transition of several steps has each step's reward, and zeros after its episode's end."""
    terminated: Bool[Array, " B"]
    """It is False at a time limit, so that the value bootstraps there."""
    next_obs: Tree
    """The same episode's observation after the last step. Where `terminated`, it repeats `obs`."""


class Prediction(NamedTuple):
    """What a network of the PPO family returns for a batch. A plain tuple is accepted too."""

    logits: Float[Array, "B A"]
    value: Float[Array, " B"]
    embedding: Float[Array, "B E"]
    """The features that the policy head reads. Only DAAC, IDAAC and PPG need them."""


class Act[State](Protocol):
    def __call__(
        self, state: State, obs: Tree, key: Array, *, explore: bool
    ) -> tuple[Array, Extras]: ...


class Phase[Batch](NamedTuple):
    """A part of an update that repeats one kind of optimiser step."""

    length: Callable[[Tree], Array]
    """(work) -> the number of steps that this update takes, which may be zero."""
    step: Callable[[Tree, Batch, Array], Tree]
    """(work, batch, index) -> the work after the step with that index."""


@dataclass(frozen=True)
class Stages[State, Batch]:
    """An update that is split into steps, between which a device can act for other seeds.

    The steps pass along a pytree called the work, which holds the update in progress.
    """

    begin: Callable[[State, Batch, Array], Tree]
    """(state, batch, key) -> work."""
    phases: tuple[Phase[Batch], ...]
    end: Callable[[Tree], tuple[State, Metrics]]

    def __call__(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        """Run the whole update in one call."""
        work = self.begin(state, batch, key)
        for phase in self.phases:
            # Unlike `cond`, a loop that runs zero times costs nothing under `vmap`.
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


class SettingError(InputError):
    """One setting has a bad value. A command prints the setting's name as a flag."""

    def __init__(self, name: str, complaint: str) -> None:
        super().__init__(name, complaint)
        self.name, self.complaint = name, complaint

    def __str__(self) -> str:
        return f"{self.name} {self.complaint}"
