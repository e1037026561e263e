"""The episode loop that the control tasks share: time limits, resets and snapshots."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxrl_apdac.interface import TimeStep

type Rows = NDArray[np.bool_]
"""A choice of environments."""
type Snapshot = dict[str, NDArray[Any]]
type Frames = tuple[Array, Array]
"""Images and their labels."""


class Clock(NamedTuple):
    """Where each environment stands. All that is random about a scene follows from this."""

    stream: NDArray[np.int32]
    episode: NDArray[np.int32]
    step: NDArray[np.int32]

    def keys(self) -> tuple[Array, Array]:
        """The random keys of one environment's episode: for its places, and for its look."""
        key = jax.random.fold_in(jax.random.key(0, impl="threefry2x32"), self.stream)
        places, look = jax.random.split(jax.random.fold_in(key, self.episode))
        return places, look


def episode_seed(stream: int, episode: int) -> int:
    """An episode's seed for code outside JAX. It fits a signed 32-bit integer, as some need."""
    return int(np.random.SeedSequence([int(stream) % 2**32, episode]).generate_state(1)[0] >> 1)


def checked_actions(given: Any, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """A batch of continuous actions, clipped to [-1, 1]."""
    actions = np.asarray(given, np.float32)
    if actions.shape != shape:
        raise ValueError(f"actions must have shape {shape}, got {actions.shape}")
    if not (finite := np.isfinite(actions).all(axis=1)).all():
        raise ValueError(f"actions must be finite; see rows {np.flatnonzero(~finite).tolist()}")
    return actions.clip(-1, 1)


class World(Protocol):
    """A batch of simulations that knows nothing of time limits or of when to reset.

    JAX reads host arrays after a call returns, so nothing handed to it may be changed in place.
    """

    def begin(self, rows: Rows, clock: Clock) -> None:
        """Put `rows` at the start of the episodes that `clock` names."""

    def advance(self, rows: Rows, actions: NDArray[np.float32]) -> tuple[NDArray[Any], Rows]:
        """Act in `rows` alone; return rewards and terminations."""

    def state(self) -> NDArray[np.float32]:
        """The privileged state, in an array that is not used again."""

    def draw(self, rows: Rows, clock: Clock) -> Frames:
        """Draw at least `rows`."""

    def save(self) -> Snapshot: ...

    def load(self, snapshot: Snapshot) -> None: ...


class EpisodicEnv:
    """A `World` as a `VectorEnv`. Rows that are not `active` stand still and are not drawn."""

    def __init__(self, world: World, clock: Clock, *, num_actions: int, time_limit: int) -> None:
        self._world = world
        self._clock = clock
        self._action_shape = (len(clock.stream), num_actions)
        self._time_limit = time_limit
        self._everyone = np.ones(len(clock.stream), bool)

    def reset(self) -> TimeStep:
        self._world.begin(self._everyone, self._clock)
        return self._opening()

    def step(self, actions: NDArray[Any], active: Rows | None = None) -> TimeStep:
        rows = self._everyone if active is None else np.array(active, bool)
        reward, terminated = self._world.advance(rows, checked_actions(actions, self._action_shape))
        clock = self._clock._replace(step=self._clock.step + rows)
        terminated = terminated & rows
        truncated = (clock.step >= self._time_limit) & ~terminated
        final_obs = self._observe(truncated, clock) if truncated.any() else None
        if (ended := terminated | truncated).any():
            clock = clock._replace(episode=clock.episode + ended, step=clock.step * ~ended)
            self._world.begin(ended, clock)
        self._clock = clock
        obs = self._observe(rows, clock)
        reward = np.where(rows, reward, 0).astype(np.float32)
        return TimeStep(obs, reward, terminated, truncated, {"time": clock.step}, final_obs or obs)

    def snapshot(self) -> Snapshot:
        return {k: np.array(v) for k, v in (self._clock._asdict() | self._world.save()).items()}

    def restore(
        self, snapshot: Mapping[str, NDArray[Any]], progress: Callable[[float], None]
    ) -> TimeStep:
        if not np.array_equal(snapshot["stream"], self._clock.stream):
            raise ValueError("the snapshot was taken from other streams")
        arrays = {name: np.array(value) for name, value in snapshot.items()}
        self._clock = Clock(*(arrays[name] for name in Clock._fields))
        self._world.load(arrays)
        return self._opening()

    def _observe(self, rows: Rows, clock: Clock) -> dict[str, Any]:
        image, labels = self._world.draw(rows, clock)
        return {"state": self._world.state(), "image": image, "labels": labels}

    def _opening(self) -> TimeStep:
        obs = self._observe(self._everyone, self._clock)
        reward = np.zeros(len(self._everyone), np.float32)
        info = {"time": self._clock.step}
        return TimeStep(obs, reward, ~self._everyone, ~self._everyone, info, obs)
