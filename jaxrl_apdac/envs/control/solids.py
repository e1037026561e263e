"""What the ray-caster draws for a MuJoCo model's geoms. A simple solid stands in for a mesh."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxrl_apdac.envs.control.physics import Model
from jaxrl_apdac.raycast.scene import Geoms, Shape

type _Floats = NDArray[np.float64]

MESH = 7
"""MuJoCo's mjGEOM_MESH."""
_LARGEST_FACES = 4
_DIRECTIONS = 200
_MIN_HALF_SIZE = 1e-6


class Solid(NamedTuple):
    """A simple shape, placed in the frame of its geom. A batch adds a first axis to each field."""

    shape: Any
    size: _Floats
    centre: _Floats
    axes: _Floats
    """A rotation matrix whose columns are the solid's axes."""


def solids(model: Model, ids: NDArray[Any], fit: Callable[[Model, int], Solid]) -> Solid:
    """Return the solids to draw for the geoms `ids`, calling `fit` for each that is a mesh."""
    found = [
        fit(model, geom)
        if model.geom_type[geom] == MESH
        else Solid(model.geom_type[geom], model.geom_size[geom], np.zeros(3), np.eye(3))
        for geom in ids
    ]
    return Solid(*map(np.array, zip(*found, strict=True)))


def placed(solids: Solid, position: Array, rotation: Array, labels: NDArray[Any]) -> Geoms:
    """Place the solids in the world, given the positions and rotations of their geoms."""
    # Sums take the place of matrix products, which accelerators round coarsely.
    return Geoms(
        shape=jnp.asarray(solids.shape),
        size=jnp.asarray(solids.size),
        position=position + jnp.sum(rotation * solids.centre[:, None], axis=2),
        rotation=jnp.sum(rotation[..., None] * solids.axes[:, None], axis=2),
        label=jnp.asarray(labels),
    )


def capsule(model: Model, geom: int) -> Solid:
    """Fit a capsule that has the length and the average thickness of the mesh's bounding box."""
    centre, half = np.split(model.geom_aabb[geom], 2)
    short, middle, long = np.sort(half)
    radius, axes = (short + middle) / 2, np.eye(3)[:, np.argsort(half)]
    return Solid(Shape.CAPSULE, np.array([radius, long - radius, 0]), centre, axes)


def closest(model: Model, geom: int) -> Solid:
    """Fit the solid that best matches a mesh, among those inscribed in its bounding boxes.

    The match compares how far each reaches in many directions, so it ignores hollows.
    """
    mesh = model.geom_dataid[geom]
    points = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]].astype(float)
    faces = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
    directions = _even_directions()
    reach = np.array([(points @ direction).max() for direction in directions])
    errors = []
    for frame in _box_axes(model.mesh_quat[mesh], points[faces]):
        along = frame.T @ points.T
        low, high = along.min(axis=1), along.max(axis=1)
        centre, halves = frame @ (low + high) / 2, np.maximum((high - low) / 2, _MIN_HALF_SIZE)
        for turn in range(3):
            axes, half = np.roll(frame, turn, axis=1), np.roll(halves, turn)
            for shape, size, solid_reach in _inscribed(half, np.abs(directions @ axes)):
                error = np.square(directions @ centre + solid_reach - reach).sum()
                errors.append((error, Solid(shape, size, centre, axes)))
    return min(errors, key=lambda pair: pair[0])[1]


def _even_directions() -> _Floats:
    """Return unit vectors that are spread evenly over the sphere, along a spiral."""
    z, angle = np.linspace(-1, 1, _DIRECTIONS), np.pi * (3 - np.sqrt(5)) * np.arange(_DIRECTIONS)
    return np.column_stack(
        [np.sqrt(1 - z**2) * np.cos(angle), np.sqrt(1 - z**2) * np.sin(angle), z]
    )


def _box_axes(quaternion: _Floats, triangles: _Floats) -> Iterator[_Floats]:
    """Yield axes for bounding boxes: MuJoCo's, the mesh file's, and the largest faces' edges.

    MuJoCo uses the axes of inertia, which lie askew in a mesh that is lopsided or square.
    """
    import mujoco

    yield np.eye(3)
    mujoco.mju_quat2Mat(matrix := np.empty(9), quaternion)
    yield matrix.reshape(3, 3).T
    edges = np.roll(triangles, 1, axis=1) - triangles
    normals = np.cross(edges[:, 0], edges[:, 1])
    areas = np.linalg.norm(normals, axis=1)
    for face in np.argsort(-areas)[: min(_LARGEST_FACES, np.count_nonzero(areas))]:
        for edge in edges[face]:
            x, z = edge / np.linalg.norm(edge), normals[face] / areas[face]
            yield np.column_stack([x, np.cross(z, x), z])


def _inscribed(half: _Floats, directions: _Floats) -> Iterator[tuple[Shape, _Floats, _Floats]]:
    """Yield the shape, size and reach of each solid in a box. `directions` must not be negative."""
    (x, y, z), radius, length = directions.T, half[:2].min(), half[2]
    yield Shape.BOX, half, directions @ half
    yield Shape.ELLIPSOID, half, np.linalg.norm(directions * half, axis=1)
    yield Shape.CYLINDER, np.array([radius, length, 0]), radius * np.hypot(x, y) + length * z
    if length > radius:
        yield Shape.CAPSULE, np.array([radius, length - radius, 0]), radius + (length - radius) * z
