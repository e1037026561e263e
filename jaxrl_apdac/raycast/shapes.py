"""Where rays meet solids, and which way the surface faces there, in each solid's own frame."""

from collections.abc import Callable, Iterable
from enum import IntEnum
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

type Vector = tuple[Array, ...]
"""Separate arrays for x, y and z, each a scalar or one number per ray, which vectorises well."""
type _Span = tuple[Array, Array]
"""The distances at which rays enter and leave a region."""


class Shape(IntEnum):
    """The kinds of geom, and what `size` means for each. All but the diamond follow MuJoCo."""

    PLANE = 0
    """Half-lengths in x and y, 0 meaning endless. Seen from +z only."""
    SPHERE = 2
    """Radius."""
    CAPSULE = 3
    """Radius, and half-length along z without the caps."""
    ELLIPSOID = 4
    """Three radii."""
    CYLINDER = 5
    """Radius, and half-length along z."""
    BOX = 6
    """Three half-lengths."""
    DIAMOND = 16
    """An octahedron: the distances to its corners along x, y and z."""


def dot(a: Vector, b: Vector) -> Array:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def unit(vector: Vector) -> Vector:
    scale = jax.lax.rsqrt(dot(vector, vector) + 1e-20)
    return tuple(scale * x for x in vector)


def along(origin: Vector, direction: Vector, distance: Array) -> Vector:
    return tuple(o + distance * d for o, d in zip(origin, direction, strict=True))


def extents(shape: Int[Array, " G"], size: Float[Array, "G 3"]) -> Float[Array, "G 3"]:
    """Repeat each radius on every axis that it applies to, as the functions below expect."""
    is_rod = (shape == Shape.CAPSULE) | (shape == Shape.CYLINDER)
    size = jnp.where(is_rod[:, None], size[:, (0, 0, 1)], size)
    return jnp.where((shape == Shape.SPHERE)[:, None], size[:, :1], size)


def _entry(spans: Iterable[_Span]) -> Array:
    """Return the distance at which each ray enters the intersection of some convex regions."""
    enters, leaves = zip(*spans, strict=True)
    enter: Array = reduce(jnp.maximum, enters)
    return jnp.where(enter <= reduce(jnp.minimum, leaves), enter, jnp.inf)


def _slab(origin: Array, direction: Array, half_width: Array | float) -> _Span:
    rate = 1 / jnp.where(direction == 0, 1e-20, direction)
    middle, half = -origin * rate, half_width * jnp.abs(rate)
    return middle - half, middle + half


def _tube(origin: Vector, direction: Vector, radius: Array) -> _Span:
    """Intersect an endless cylinder round z. A ray that misses leaves it before it enters."""
    (x, y, _), (dx, dy, _) = origin, direction
    dx = jnp.where(dx == 0, 1e-12, dx)
    speed = dx * dx + dy * dy
    discriminant = speed * radius**2 - (x * dy - y * dx) ** 2
    middle, half = -(x * dx + y * dy), jnp.copysign(jnp.sqrt(jnp.abs(discriminant)), discriminant)
    return (middle - half) / speed, (middle + half) / speed


def _ball(origin: Vector, direction: Vector, radius: Array | float) -> Array:
    # Measuring from the nearest approach keeps small, distant balls sharp in float32.
    middle = -dot(origin, direction)
    nearest = along(origin, direction, middle)
    return middle - jnp.sqrt(radius**2 - dot(nearest, nearest))


def _divide(vector: Vector, size: Vector) -> Vector:
    return tuple(x / s for x, s in zip(vector, size, strict=True))


def _plane(origin: Vector, direction: Vector, size: Vector) -> Array:
    distance = -origin[2] / direction[2]
    x, y, _ = along(origin, direction, distance)
    within = ((jnp.abs(x) <= size[0]) | (size[0] == 0)) & ((jnp.abs(y) <= size[1]) | (size[1] == 0))
    return jnp.where(within & (origin[2] > 0), distance, jnp.inf)


def _sphere(origin: Vector, direction: Vector, size: Vector) -> Array:
    return _ball(origin, direction, size[0])


def _capsule(origin: Vector, direction: Vector, size: Vector) -> Array:
    # A capsule is a ball swept along z. A ray first meets the ball level with its entry to the
    # tube, or the one at the nearer end.
    enter, _ = _tube(origin, direction, size[0])
    height = jnp.clip(origin[2] + enter * direction[2], -size[2], size[2])
    return _ball((origin[0], origin[1], origin[2] - height), direction, size[0])


def _ellipsoid(origin: Vector, direction: Vector, size: Vector) -> Array:
    scaled = _divide(direction, size)
    return _ball(_divide(origin, size), unit(scaled), 1.0) * jax.lax.rsqrt(dot(scaled, scaled))


def _cylinder(origin: Vector, direction: Vector, size: Vector) -> Array:
    return _entry([_tube(origin, direction, size[0]), _slab(origin[2], direction[2], size[2])])


def _box(origin: Vector, direction: Vector, size: Vector) -> Array:
    return _entry(map(_slab, origin, direction, size))


def _diamond(origin: Vector, direction: Vector, size: Vector) -> Array:
    faces = [(a / size[0], b / size[1], 1 / size[2]) for a in (1, -1) for b in (1, -1)]
    return _entry(_slab(dot(face, origin), dot(face, direction), 1.0) for face in faces)


DISTANCE: dict[Shape, Callable[[Vector, Vector, Vector], Array]] = {
    Shape.PLANE: _plane,
    Shape.SPHERE: _sphere,
    Shape.CAPSULE: _capsule,
    Shape.ELLIPSOID: _ellipsoid,
    Shape.CYLINDER: _cylinder,
    Shape.BOX: _box,
    Shape.DIAMOND: _diamond,
}
"""(origin, unit direction, extents) -> the distance to the surface, in (0, ∞) only for a hit."""


def normal(shape: Array, point: Vector, size: Vector) -> Vector:
    """Return the outward unit normal at points on surfaces. Each point may have its own shape."""
    x, y, z = point
    # A capsule of no length and an endless plane have sizes of zero.
    size = tuple(jnp.maximum(s, 1e-6) for s in size)
    a, b, c = scaled = _divide(point, size)
    on_cap = c * c > a * a + b * b
    furthest = jnp.maximum(jnp.maximum(jnp.abs(a), jnp.abs(b)), jnp.abs(c))
    by_shape: dict[Shape, tuple[Array | float, ...]] = {
        Shape.PLANE: (0.0, 0.0, 1.0),
        Shape.CAPSULE: (x, y, z - jnp.clip(z, -size[2], size[2])),
        Shape.CYLINDER: (x * ~on_cap, y * ~on_cap, z * on_cap),
        Shape.BOX: tuple(s * (jnp.abs(s) >= furthest) for s in scaled),
        Shape.DIAMOND: _divide(tuple(map(jnp.sign, point)), size),
    }
    result = _divide(scaled, size)
    for kind, vector in by_shape.items():
        result = tuple(jnp.where(shape == kind, v, r) for v, r in zip(vector, result, strict=True))
    return unit(result)
