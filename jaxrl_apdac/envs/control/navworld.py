"""NavWorld: steer a disc onto a triangle among other polygons. Pure JAX."""

from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float
from numpy.typing import NDArray

from jaxrl_apdac.envs.control.task import MAX_EXTRA_DISTRACTORS, DrawnTask, View
from jaxrl_apdac.envs.episodes import Clock, Frames, Rows, Snapshot
from jaxrl_apdac.ops.trees import map_rows

_OBJECTS = 5
"""The agent, the target and three distractors, in the order of the state and the labels."""
_SPEED = 0.15
_WALL = 0.9
_HALF_VIEW = 1.1
_GOAL_DISTANCE = 0.2
_MIN_START_DISTANCE = 0.3
_TRIES = 16
"""How many starts are drawn for the agent. Each has under a 9% chance of being too near."""
_MAX_SIDES = 5


def start(key: Array) -> Float[Array, "5 2"]:
    """Place the objects uniformly, with the agent at least 0.3 from the target."""
    places = jax.random.uniform(key, (_OBJECTS - 1 + _TRIES, 2), jnp.float32, -_WALL, _WALL)
    others, tries = places[: _OBJECTS - 1], places[_OBJECTS - 1 :]
    far_enough = jnp.linalg.norm(tries - others[:1], axis=1) >= _MIN_START_DISTANCE
    return jnp.vstack([tries[jnp.argmax(far_enough)], others])


def move(
    places: Float[Array, "5 2"], action: Float[Array, "2"]
) -> tuple[Float[Array, "5 2"], Bool[Array, ""]]:
    """Return the places after one action, and whether the agent has reached the target."""
    agent = jnp.clip(places[0] + _SPEED * action, -_WALL, _WALL)
    return places.at[0].set(agent), jnp.linalg.norm(agent - places[1]) <= _GOAL_DISTANCE


def draw(key: Array, places: Float[Array, "5 2"], view: View) -> Frames:
    """Draw the image and labels, with x to the right and y up. `key` decides the look."""
    assert view.object_radius is not None
    # Every possible object is sampled, so that adding distractors changes none of the others.
    noise = jax.random.uniform(key, (1 + _OBJECTS + MAX_EXTRA_DISTRACTORS, 7), jnp.float32)
    colours = (256 * noise[:, :3]).astype(jnp.uint8)
    turn, five_sided, extras = noise[1:, 3:4], noise[1:, 4:5] < 0.5, noise[1 + _OBJECTS :, 5:]
    places = jnp.vstack([places, _WALL * (2 * extras - 1)])
    sides = jnp.where(five_sided, 5, 4).at[1].set(3)
    # With fewer than five sides, the last edges repeat the first.
    angles = 2 * jnp.pi * (turn + jnp.arange(_MAX_SIDES)[None] / sides)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    apothem = view.object_radius * jnp.cos(jnp.pi / sides)
    offset = apothem + cos * places[:, :1] + sin * places[:, 1:]

    size = view.image_size
    pixel_centres = _HALF_VIEW * ((2 * np.arange(size, dtype=np.float32) + 1) / size - 1)
    x, y = np.meshgrid(pixel_centres, -pixel_centres)

    def paint(labels: Array, polygon: tuple[Array, ...]) -> tuple[Array, None]:
        label, cos, sin, offset = polygon
        edges = (cos[i] * x + sin[i] * y <= offset[i] for i in range(_MAX_SIDES))
        return jnp.where(reduce(jnp.logical_and, edges), label, labels), None

    # Painting from the highest label down puts the target and then the agent on top.
    shown = slice(1, _OBJECTS + view.extra_distractors)
    label = jnp.arange(1, len(places) + 1, dtype=jnp.uint8)
    polygons = label[shown], cos[shown], sin[shown], offset[shown]
    labels, _ = jax.lax.scan(paint, jnp.zeros(x.shape, jnp.uint8), polygons, reverse=True)
    in_disc = (x - places[0, 0]) ** 2 + (y - places[0, 1]) ** 2 <= view.object_radius**2
    labels = jnp.where(in_disc, 1, labels)
    return colours[labels], labels


@jax.jit
def _start_rows(rows: Array, clock: Clock, places: Array) -> Array:
    fresh = map_rows(lambda clock: start(clock.keys()[0]), rows, clock)
    return jnp.where(rows[:, None, None], fresh, places)


@jax.jit
def _move_rows(rows: Array, places: Array, actions: Array) -> tuple[Array, Array]:
    return jax.vmap(move)(places, jnp.where(rows[:, None], actions, 0))


@partial(jax.jit, static_argnames="view")
def _draw_rows(rows: Array, clock: Clock, places: Array, view: View) -> Frames:
    def draw_row(row: tuple[Clock, Array]) -> Frames:
        return draw(row[0].keys()[1], row[1], view)

    frames: Frames = map_rows(draw_row, rows, (clock, places))
    return frames


class _NavWorld:
    def __init__(self, size: int, view: View, threads: int) -> None:
        self._view = view
        self._places = np.zeros((size, _OBJECTS, 2), np.float32)

    def begin(self, rows: Rows, clock: Clock) -> None:
        self._places = np.asarray(_start_rows(rows, clock, self._places))

    def advance(self, rows: Rows, actions: NDArray[np.float32]) -> tuple[NDArray[Any], Rows]:
        self._places, reached = jax.device_get(_move_rows(rows, self._places, actions))
        return reached, reached

    def state(self) -> NDArray[np.float32]:
        return self._places.reshape(len(self._places), -1).copy()

    def draw(self, rows: Rows, clock: Clock) -> Frames:
        frames: Frames = _draw_rows(rows, clock, self._places, self._view)
        return frames

    def save(self) -> Snapshot:
        return {"places": self._places}

    def load(self, snapshot: Snapshot) -> None:
        self._places = snapshot["places"]


NAVWORLD = DrawnTask(
    name="navworld",
    object_matrix=np.eye(_OBJECTS, dtype=np.float32).repeat(2, axis=1),
    task_objects=2,
    num_actions=2,
    time_limit=20,
    image_size=60,
    value_range=(0.0, 1.0),
    object_radius=0.18,
    has_distractors=True,
    world=_NavWorld,
)
