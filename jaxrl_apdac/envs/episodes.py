"""The episode loop that the control tasks share: time limits, resets and snapshots."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from jaxrl_apdac.base.interface import TimeStep

type Rows = NDArray[np.bool_]
"""A mask that selects some of the environments in a batch."""
type Snapshot = dict[str, NDArray[Any]]
type Frames = tuple[Array, Array]
"""Images and their labels."""


class Clock(NamedTuple):
    """Each environment's seed, episode number and step. They determine all its randomness."""

    stream: NDArray[np.int32]
    episode: NDArray[np.int32]
    step: NDArray[np.int32]

    @classmethod
    def start(cls, streams: ArrayLike) -> "Clock":
        """Return a clock at the first step of each environment's first episode."""
        stream = np.array(streams, np.int32)
        return cls(stream, np.zeros_like(stream), np.zeros_like(stream))

    def keys(self) -> tuple[Array, Array]:
        """Return two keys for one environment's episode: one for positions, one for the look."""
        key = jax.random.fold_in(jax.random.key(0, impl="threefry2x32"), self.stream)
        positions, look = jax.random.split(jax.random.fold_in(key, self.episode))
        return positions, look


def episode_seed(stream: int, episode: int) -> int:
    """Return an episode's seed for code outside JAX, which may need a signed 32-bit integer."""
    return int(np.random.SeedSequence([int(stream) % 2**32, episode]).generate_state(1)[0] >> 1)


def checked_actions(given: Any, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Check a batch of continuous actions, and return it clipped to [-1, 1]."""
    actions = np.asarray(given, np.float32)
    if actions.shape != shape:
        raise ValueError(f"actions must have shape {shape}, got {actions.shape}")
    if not (finite := np.isfinite(actions).all(axis=1)).all():
        raise ValueError(f"actions must be finite; see rows {np.flatnonzero(~finite).tolist()}")
    return actions.clip(-1, 1)


class World(Protocol):
    """A batch of simulations, without time limits or resets. `EpisodicEnv` adds those.

    JAX may still read a host array after a call has returned, so an array that was passed to JAX
    must never be changed in place.
    """

    def begin(self, rows: Rows, clock: Clock) -> None:
        """Put `rows` at the start of the episodes that `clock` names."""

    def advance(self, rows: Rows, actions: NDArray[np.float32]) -> tuple[NDArray[Any], Rows]:
        """Step only `rows`, and return the rewards and terminations of the whole batch."""

    def state(self) -> NDArray[np.float32]:
        """Return the simulator's state, in an array that the world will not change later."""

    def draw(self, rows: Rows, clock: Clock) -> Frames:
        """Return frames for the whole batch, of which only `rows` need to be up to date."""

    def save(self) -> Snapshot: ...

    def load(self, snapshot: Snapshot) -> None: ...


class EpisodicEnv:
    """Makes a `VectorEnv` of a `World`. Inactive rows are neither stepped nor drawn."""

    def __init__(self, world: World, clock: Clock, *, num_actions: int, time_limit: int) -> None:
        self._world = world
        self._clock = clock
        self._action_shape = (len(clock.stream), num_actions)
        self._time_limit = time_limit
        self._all_rows = np.ones(len(clock.stream), bool)

    def reset(self) -> TimeStep:
        self._world.begin(self._all_rows, self._clock)
        return self._first_step()

    def step(self, actions: NDArray[Any], active: Rows | None = None) -> TimeStep:
        rows = self._all_rows if active is None else np.array(active, bool)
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
        return self._first_step()

    def _observe(self, rows: Rows, clock: Clock) -> dict[str, Any]:
        image, labels = self._world.draw(rows, clock)
        return {"state": self._world.state(), "image": image, "labels": labels}

    def _first_step(self) -> TimeStep:
        obs = self._observe(self._all_rows, self._clock)
        reward = np.zeros(len(self._all_rows), np.float32)
        info = {"time": self._clock.step}
        return TimeStep(obs, reward, ~self._all_rows, ~self._all_rows, info, obs)


@jax.jit
def _choose(rows: Array, chosen: Frames, otherwise: Frames) -> Frames:
    return (
        jnp.where(rows[:, None, None, None], chosen[0], otherwise[0]),
        jnp.where(rows[:, None, None], chosen[1], otherwise[1]),
    )


@jax.jit
def _stack(is_first_step: Array, previous: Frames, current: Frames) -> Frames:
    (old_image, old_labels), (image, labels) = _choose(is_first_step, current, previous), current
    return jnp.concatenate([old_image, image], axis=-1), jnp.where(labels > 0, labels, old_labels)


class TwoFrames:
    """A `World` whose images are the previous frame's channels, then the current frame's.

    A pixel has its current label or, on background, its previous one, because a mask that hid the
    old pose would hide the motion. An episode starts with two copies of its first frame.
    """

    def __init__(self, world: World, size: int, image_size: int) -> None:
        self._world = world
        shape = (size, image_size, image_size)
        self._previous = self._current = jnp.zeros((*shape, 3), "uint8"), jnp.zeros(shape, "uint8")

    def begin(self, rows: Rows, clock: Clock) -> None:
        self._world.begin(rows, clock)

    def advance(self, rows: Rows, actions: NDArray[np.float32]) -> tuple[NDArray[Any], Rows]:
        self._previous = _choose(rows, self._current, self._previous)
        return self._world.advance(rows, actions)

    def state(self) -> NDArray[np.float32]:
        return self._world.state()

    def draw(self, rows: Rows, clock: Clock) -> Frames:
        self._current = _choose(rows, self._world.draw(rows, clock), self._current)
        frames: Frames = _stack(clock.step == 0, self._previous, self._current)
        return frames

    def save(self) -> Snapshot:
        image, labels = map(np.asarray, self._previous)
        return self._world.save() | {"previous_image": image, "previous_labels": labels}

    def load(self, snapshot: Snapshot) -> None:
        self._world.load(snapshot)
        self._previous = jax.device_put((snapshot["previous_image"], snapshot["previous_labels"]))
