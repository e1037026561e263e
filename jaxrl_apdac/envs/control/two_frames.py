"""Show each frame beside the one before it, so that speeds can be seen."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxrl_apdac.envs.episodes import Clock, Frames, Rows, Snapshot, World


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
