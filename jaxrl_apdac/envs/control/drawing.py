"""Drawing a batch of MuJoCo scenes, with random materials, light and camera (APRiL, appendix B)."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.spatial.transform import Rotation
from jaxtyping import Float
from numpy.typing import NDArray

from jaxrl_apdac.envs.control.clutter import clutter
from jaxrl_apdac.envs.control.stock_look import StockRenderer, StockScene
from jaxrl_apdac.envs.control.task import MAX_EXTRA_DISTRACTORS, View
from jaxrl_apdac.envs.episodes import Clock, Frames, Rows, episode_seed
from jaxrl_apdac.envs.videos.bank import Clips
from jaxrl_apdac.ops.trees import map_rows
from jaxrl_apdac.raycast.scene import (
    Camera,
    Geoms,
    Look,
    Material,
    Shape,
    Texture,
    look_at,
    render,
    trace,
)

_STEPS_PER_CLUTTER = 25
_MOST_SPILL = 0.25  # the share of a pixel's light that blur gives to each neighbour along an axis
_MAX_REPEAT = 3.0
_MAX_SPECULAR = 0.6
_MAX_REFLECTANCE = 0.3
_BACKGROUND_SCALE = 0.3
"""The floor and the sky are large, so their textures repeat less often."""
type Scene = tuple[Geoms, Camera, Look]
type SceneBuilder = Callable[[Clock, Array, Array, View], Scene]
"""(clock, geom positions, geom rotations, view) -> the scene to draw for one environment."""
# Distractors are drawn in a scene of their own, whose image spans -1 to 1 along x and y.
_FOVY = 20.0
_CAMERA_HEIGHT = 1 / np.tan(np.deg2rad(_FOVY / 2))
_CELLS = 2 / 3 * np.array([(x, y, 0) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y], np.float32)
"""The centres of a grid of three by three, but for the middle cell, where the robot usually is."""
_JITTER = 0.14
_HALF_SIZES = {Shape.BOX: 0.11, Shape.DIAMOND: 0.19}
"""Spheres and capsules are left out, because they could be mistaken for a ball or a limb."""


class Sector(NamedTuple):
    """Ranges of spherical coordinates, with angles in degrees and azimuth from x towards y."""

    distance: tuple[float, float]
    elevation: tuple[float, float]
    azimuth: tuple[float, float]

    def point(self, fractions: Float[Array, "3"]) -> Float[Array, "3"]:
        """Return the point that lies these fractions of the way through the three ranges."""
        distance, *angles = (a + x * (b - a) for (a, b), x in zip(self, fractions, strict=True))
        elevation, azimuth = map(jnp.deg2rad, angles)
        level, height = jnp.cos(elevation), jnp.sin(elevation)
        return distance * jnp.stack([level * jnp.cos(azimuth), level * jnp.sin(azimuth), height])


def random_look(
    key: Array, geoms: int, sector: Sector, focus: Float[Array, "3"]
) -> tuple[Camera, Look]:
    """Draw a camera in `sector` that faces `focus`, and materials for `geoms` geoms.

    The first geom must be the floor. The light is above the camera, so visible surfaces are lit.
    """
    noise = jax.random.uniform(key, (2 + geoms, 13), jnp.float32)
    offset = sector.point(noise[0, :3])
    light = offset.at[2].add(sector.distance[0])
    scale = jnp.ones((1 + geoms, 1), jnp.float32).at[:2].set(_BACKGROUND_SCALE)
    surfaces = noise[1:]
    materials = Material(
        colour=surfaces[:, 0:3],
        accent=surfaces[:, 3:6],
        repeat=scale * _MAX_REPEAT * (2 * surfaces[:, 6:9] - 1),
        texture=(len(Texture) * surfaces[:, 9]).astype(jnp.int32),
        specular=_MAX_SPECULAR * surfaces[:, 10],
        shininess=surfaces[:, 11],
        reflectance=_MAX_REFLECTANCE * surfaces[:, 12],
    )
    sky = jax.tree.map(lambda x: x[0], materials)
    look = Look(jax.tree.map(lambda x: x[1:], materials), sky, light)
    return look_at(focus + offset, focus), look


_ABOVE = Sector(distance=(1, 1), elevation=(0, 90), azimuth=(0, 360))


class Painter(NamedTuple):
    """Draws the scenes of one task from the poses of their geoms."""

    build_scene: SceneBuilder
    view: View
    objects: int | None
    """The highest label in a scene. It is None if `build_scene` adds the extra distractors."""
    stock: StockRenderer | None = None

    def with_stock(self, scene: StockScene) -> "Painter":
        """Open MuJoCo's renderer, if the view asks for it. The labels stay the ray-caster's."""
        renderer = StockRenderer(scene, self.view.image_size) if self.view.stock else None
        return self._replace(stock=renderer)

    def draw(
        self,
        rows: Rows,
        clock: Clock,
        position: NDArray[np.floating],
        rotation: NDArray[np.floating],
        batch: Any,
    ) -> Frames:
        poses = position.astype(np.float32), rotation.astype(np.float32)
        backdrops = None if self.view.clips is None else _clip_frames(self.view.clips, clock)
        static = self._replace(view=self.view._replace(clips=None, stock=False), stock=None)
        images, labels = draw_rows(rows, clock, poses, backdrops, static)
        if self.stock:
            geoms, cameras, _ = jax.device_get(_scenes(clock, poses, static))
            images = jnp.asarray(self.stock.draw(rows, batch, geoms, cameras))
        return images, labels


@partial(jax.jit, static_argnames="painter")
def _scenes(clock: Clock, poses: tuple[Array, Array], painter: Painter) -> Scene:
    def build(clock: Clock, position: Array, rotation: Array) -> Scene:
        return painter.build_scene(clock, position, rotation.reshape(-1, 3, 3), painter.view)

    return jax.vmap(build)(clock, *poses)


@partial(jax.jit, static_argnames="painter")
def draw_rows(
    rows: Array, clock: Clock, poses: tuple[Array, Array], backdrops: Array | None, painter: Painter
) -> Frames:
    view, side = painter.view, painter.view.image_size

    def draw_row(row: tuple[Clock, tuple[Array, Array], Array | None]) -> Frames:
        clock, (position, rotation), backdrop = row
        geoms, camera, look = painter.build_scene(clock, position, rotation.reshape(-1, 3, 3), view)
        image, hit = trace(geoms, camera, look, height=side, width=side)
        labels = jnp.append(geoms.label, 0).astype(jnp.uint8)[hit]
        is_floor_or_sky = jnp.append((geoms.shape == Shape.PLANE) & (geoms.label == 0), True)[hit]
        if backdrop is not None:
            resized = jax.image.resize(backdrop.astype(jnp.float32), image.shape, "linear")
            image = jnp.where(is_floor_or_sky[..., None], resized.round().astype(jnp.uint8), image)
        if view.clutter:
            # Like the scene's own look, the backdrop changes within a long episode.
            period, step = jnp.divmod(clock.step, _STEPS_PER_CLUTTER)
            key = jax.random.fold_in(jax.random.fold_in(clock.keys()[0], 2), period)
            chance_key, clutter_key = jax.random.split(key)
            image = jax.lax.cond(
                jax.random.bernoulli(chance_key, view.clutter),
                lambda x: jnp.where(
                    is_floor_or_sky[..., None], clutter(clutter_key, step, side), x
                ),
                lambda x: x,
                image,
            )
        if view.extra_distractors and painter.objects is not None:
            extra_image, extra_labels = _draw_distractors(clock, view, painter.objects + 1)
            shown = (labels == 0) & (extra_labels > 0)
            image = jnp.where(shown[..., None], extra_image, image)
            labels = jnp.where(shown, extra_labels, labels)
        if view.blur:
            key = jax.random.fold_in(jax.random.fold_in(clock.keys()[0], 3), clock.step)
            chance, strength = jax.random.uniform(key, (2,), jnp.float32)
            image = _blurred(image, (chance < view.blur) * strength * _MOST_SPILL)
        return image, labels

    frames: Frames = map_rows(draw_row, rows, (clock, poses, backdrops))
    return frames


def _blurred(image: Array, spill: Array) -> Array:
    """One ray a pixel gives harder edges than any camera, and a mask would come to rely on them."""
    x = jnp.pad(image, ((1, 1), (1, 1), (0, 0)), "edge").astype(jnp.float32)
    x = (1 - 2 * spill) * x[1:-1] + spill * (x[:-2] + x[2:])
    x = (1 - 2 * spill) * x[:, 1:-1] + spill * (x[:, :-2] + x[:, 2:])
    return x.round().astype(jnp.uint8)


def _draw_distractors(clock: Clock, view: View, first_label: int) -> Frames:
    """Place all possible distractors and draw the first few, so that more move no others."""
    count, side = MAX_EXTRA_DISTRACTORS, view.image_size
    order, shift, kind, turn, paint = jax.random.split(jax.random.fold_in(clock.keys()[0], 1), 5)
    kinds = jax.random.randint(kind, (count,), 0, len(_HALF_SIZES), jnp.int32)
    jitter = jax.random.uniform(shift, (count, 3), jnp.float32, -_JITTER, _JITTER)
    geoms = Geoms(
        shape=jnp.array(list(_HALF_SIZES))[kinds],
        size=jnp.array([[half] * 3 for half in _HALF_SIZES.values()])[kinds],
        position=jax.random.permutation(order, _CELLS) + jitter,
        rotation=Rotation.from_quat(jax.random.normal(turn, (count, 4), jnp.float32)).as_matrix(),
        label=first_label + jnp.arange(count),
    )
    _, look = random_look(paint, 1 + count, _ABOVE, jnp.zeros(3))  # the first material is a floor's
    geoms = jax.tree.map(lambda x: x[: view.extra_distractors], geoms)
    materials = jax.tree.map(lambda x: x[1 : 1 + view.extra_distractors], look.materials)
    camera = Camera(jnp.array([0, 0, _CAMERA_HEIGHT]), jnp.eye(3), _FOVY)
    return render(geoms, camera, look._replace(materials=materials), height=side, width=side)


def _clip_frames(clips: Clips, clock: Clock) -> NDArray[np.uint8]:
    """Each episode plays one clip from a random frame, a frame per step, forwards and then back."""
    seeds = list(map(episode_seed, clock.stream.tolist(), clock.episode.tolist()))
    start, clip = np.divmod(seeds, len(clips.starts))
    last = clips.lengths[clip] - 1
    frame = np.abs((start + clock.step) % np.maximum(2 * last, 1) - last)
    return np.asarray(clips.frames[clips.starts[clip] + frame])
