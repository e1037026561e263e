"""Drawing an image and its object labels from the poses of simple solids."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, UInt8

from jaxrl_apdac.base.interface import Tree
from jaxrl_apdac.raycast import shapes
from jaxrl_apdac.raycast.shading import Material, Texture, lit_colour, texture_colour
from jaxrl_apdac.raycast.shapes import Shape, Vector, along, dot, unit

__all__ = ["Camera", "Geoms", "Look", "Material", "Shape", "Texture", "look_at", "render", "trace"]

_INFINITY_BITS = 0x7F800000


class Geoms(NamedTuple):
    """Solids, as in MuJoCo's `geom_type`, `geom_size`, `geom_xpos` and `geom_xmat`."""

    shape: Int[Array, " G"]
    """The `Shape` of each geom. A geom with any other value is not drawn."""
    size: Float[Array, "G 3"]
    position: Float[Array, "G 3"]
    rotation: Float[Array, "G 3 3"]
    """The columns are the geom's axes."""
    label: Int[Array, " G"]
    """Each geom's label, from 0 to 255. Geoms may share a label, and the sky has label 0."""


class Camera(NamedTuple):
    """A pinhole that looks along its -z with y up, as in MuJoCo's `cam_xpos` and `cam_xmat`."""

    position: Float[Array, "3"]
    rotation: Float[Array, "3 3"]
    fovy: Float[Array, ""] | float = 45.0
    """The vertical field of view, in degrees."""
    window: Float[Array, "4"] | None = None
    """The image's left, right, bottom and top edges at a depth of 1, in place of `fovy`.

    It describes a calibrated camera, whose axis may miss the centre or whose pixels are not square.
    """


class Look(NamedTuple):
    """The materials and the light, which affect the image but not the labels."""

    materials: Material
    """A batch with one material for each geom."""
    sky: Material
    """The sky's material, drawn as an unlit sphere of radius 1 round the camera."""
    light: Float[Array, "3"]
    """The direction towards a distant white light."""


def look_at(position: Float[Array, "3"], target: Float[Array, "3"], fovy: float = 45.0) -> Camera:
    """Return a level camera that faces `target`. If it looks straight up or down, x is right."""
    back = jnp.stack(unit(tuple(position - target)))
    vertical = (back[0] == 0) & (back[1] == 0)
    right = jnp.stack(unit((jnp.where(vertical, 1, -back[1]), back[0], jnp.zeros_like(back[0]))))
    return Camera(position, jnp.stack([right, jnp.cross(back, right), back], axis=1), fovy)


def render(
    geoms: Geoms, camera: Camera, look: Look, *, height: int, width: int
) -> tuple[UInt8[Array, "H W 3"], UInt8[Array, "H W"]]:
    """Draw one frame, with one ray through the centre of each pixel; row 0 is at the top.

    Surfaces are seen from outside only, so a geom that holds the camera is invisible. To draw many
    frames, use `lax.map` on a CPU and `vmap` on an accelerator.
    """
    image, hit = trace(geoms, camera, look, height=height, width=width)
    return image, jnp.append(jnp.asarray(geoms.label), 0).astype(jnp.uint8)[hit]


def trace(
    geoms: Geoms, camera: Camera, look: Look, *, height: int, width: int
) -> tuple[UInt8[Array, "H W 3"], Int[Array, "H W"]]:
    """Do as `render` does, but give each pixel's geom by its index. The sky follows the last."""
    geoms, camera, look = jax.tree.map(_as_32_bits, (geoms, camera, look))
    count = len(geoms.shape)
    chex.assert_scalar_positive(count)
    chex.assert_shape([geoms.size, geoms.position, look.materials.colour], (count, 3))
    chex.assert_shape(geoms.rotation, (count, 3, 3))
    chex.assert_shape(geoms.label, (count,))
    offset = camera.position[None] - geoms.position
    # Sums take the place of matrix products, which accelerators round coarsely.
    eye = jnp.sum(geoms.rotation * offset[:, :, None], axis=1)
    local = _LocalGeoms(geoms.shape, shapes.extents(geoms.shape, geoms.size), eye, geoms.rotation)
    rays = _rays(camera, height, width)
    index, distance = _nearest(local, rays)
    image = _shade(local, look, rays, index, distance)
    return image.reshape(height, width, 3), index.reshape(height, width)


class _LocalGeoms(NamedTuple):
    """Geoms, each with the camera's position (`eye`) expressed in the geom's frame."""

    shape: Array
    size: Array
    eye: Array
    rotation: Array

    def to_local(self, vector: Vector) -> Vector:
        return tuple(dot(tuple(row[i] for row in self.rotation), vector) for i in range(3))


def _as_32_bits(value: Array) -> Array:
    is_integer = jnp.issubdtype(jnp.result_type(value), jnp.integer)
    return jnp.asarray(value, jnp.int32 if is_integer else jnp.float32)


def _rotate(rotation: Array, vector: Vector) -> Vector:
    return tuple(dot(tuple(row), vector) for row in rotation)


def _rays(camera: Camera, height: int, width: int) -> Vector:
    rows, columns = np.indices((height, width), np.float32).reshape(2, -1)
    if camera.window is None:
        pixel_size = 2 * jnp.tan(jnp.deg2rad(camera.fovy) / 2) / height
        x, y = pixel_size * (columns - (width - 1) / 2), pixel_size * ((height - 1) / 2 - rows)
    else:
        left, right, bottom, top = camera.window
        x = left + (right - left) * (columns + 0.5) / width
        y = top - (top - bottom) * (rows + 0.5) / height
    return _rotate(camera.rotation, unit((x, y, jnp.full_like(x, -1))))


def _nearest(geoms: _LocalGeoms, rays: Vector) -> tuple[Array, Array]:
    """Return the index of the first geom that each ray hits, and the distance to it.

    A ray that reaches the sky gets the number of geoms as its index. Positive floats sort in the
    same order as their bits. So with the index stored in the lowest bits of the distance, one
    running minimum finds both, and each geom takes one pass over the rays.
    """
    count = len(geoms.shape)
    mask = 2 ** count.bit_length() - 1

    def test(solve: Callable[..., Array], best: Array, geom: _LocalGeoms, index: Array) -> Array:
        distance = solve(tuple(geom.eye), geom.to_local(rays), tuple(geom.size))
        code = jax.lax.bitcast_convert_type(distance, jnp.int32) & ~mask | index
        return jnp.where((distance > 0) & (distance < jnp.inf), jnp.minimum(best, code), best)

    branches: list[Callable[..., Array]] = [partial(test, f) for f in shapes.DISTANCE.values()]
    branches.append(lambda best, *_: best)  # for shapes that are not drawn
    known = [geoms.shape == shape for shape in shapes.DISTANCE]
    branch = jnp.select(known, list(range(len(known))), len(known))

    def visit(best: Array, item: tuple[Array, _LocalGeoms, Array]) -> tuple[Array, None]:
        return jax.lax.switch(item[0], branches, best, *item[1:]), None

    sky = jnp.full(rays[0].shape, _INFINITY_BITS | count, jnp.int32)
    best, _ = jax.lax.scan(visit, sky, (branch, geoms, jnp.arange(count, dtype=jnp.int32)))
    return best & mask, jax.lax.bitcast_convert_type(best & ~mask, jnp.float32)


def _shade(geoms: _LocalGeoms, look: Look, rays: Vector, index: Array, distance: Array) -> Array:
    def per_ray(table: Array) -> Tree:
        if table.ndim > 1:
            return tuple(per_ray(table[:, i]) for i in range(table.shape[1]))
        return table.at[index].get(mode="clip")

    geom, material = jax.tree.map(per_ray, (geoms, look.materials))
    point = along(tuple(geom.eye), geom.to_local(rays), distance)
    normal = _rotate(geom.rotation, shapes.normal(geom.shape, point, tuple(geom.size)))
    colour = texture_colour(material, point)
    colour = lit_colour(material, colour, normal, rays, unit(tuple(look.light)), look.sky)
    sky = texture_colour(look.sky, rays)
    colour = tuple(jnp.where(distance < jnp.inf, c, s) for c, s in zip(colour, sky, strict=True))
    r, g, b = ((255 * jnp.clip(c, 0, 1) + 0.5).astype(jnp.int32) for c in colour)
    return jax.lax.bitcast_convert_type(r | g << 8 | b << 16, jnp.uint8)[:, :3]
