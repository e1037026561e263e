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
"""mjGEOM_MESH."""
_LARGEST_FACES = 4
_DIRECTIONS = 200
_THINNEST = 1e-6


class Solid(NamedTuple):
    """In the frame of its geom. Several lead each field with an axis."""

    shape: Any
    size: _Floats
    centre: _Floats
    axes: _Floats
    """The columns are the solid's own."""


def solids(model: Model, ids: NDArray[Any], fit: Callable[[Model, int], Solid]) -> Solid:
    """Those of the geoms `ids`. `fit` gives the one for a mesh geom."""
    found = [
        fit(model, geom)
        if model.geom_type[geom] == MESH
        else Solid(model.geom_type[geom], model.geom_size[geom], np.zeros(3), np.eye(3))
        for geom in ids
    ]
    return Solid(*map(np.array, zip(*found, strict=True)))


def placed(solids: Solid, position: Array, rotation: Array, labels: NDArray[Any]) -> Geoms:
    """Given the poses of their geoms. Accelerators would round matrix products coarsely."""
    return Geoms(
        shape=jnp.asarray(solids.shape),
        size=jnp.asarray(solids.size),
        position=position + jnp.sum(rotation * solids.centre[:, None], axis=2),
        rotation=jnp.sum(rotation[..., None] * solids.axes[:, None], axis=2),
        label=jnp.asarray(labels),
    )


def capsule(model: Model, geom: int) -> Solid:
    """As long as the mesh's bounding box, and as thick as that is on average."""
    centre, half = np.split(model.geom_aabb[geom], 2)
    short, middle, long = np.sort(half)
    radius, axes = (short + middle) / 2, np.eye(3)[:, np.argsort(half)]
    return Solid(Shape.CAPSULE, np.array([radius, long - radius, 0]), centre, axes)


def closest(model: Model, geom: int) -> Solid:
    """Of the solids in the mesh's bounding boxes, that which reaches most nearly as far as it does.

    The reach is compared in directions all round, so hollows do not count.
    """
    mesh = model.geom_dataid[geom]
    points = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]].astype(float)
    faces = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
    directions = _all_round()
    reach = np.array([(points @ direction).max() for direction in directions])
    errors = []
    for frame in _frames(model.mesh_quat[mesh], points[faces]):
        along = frame.T @ points.T
        low, high = along.min(axis=1), along.max(axis=1)
        centre, halves = frame @ (low + high) / 2, np.maximum((high - low) / 2, _THINNEST)
        for turn in range(3):
            axes, half = np.roll(frame, turn, axis=1), np.roll(halves, turn)
            for shape, size, own in _inscribed(half, np.abs(directions @ axes)):
                error = np.square(directions @ centre + own - reach).sum()
                errors.append((error, Solid(shape, size, centre, axes)))
    return min(errors, key=lambda pair: pair[0])[1]


def _all_round() -> _Floats:
    """Unit vectors, spread evenly along a spiral."""
    z, angle = np.linspace(-1, 1, _DIRECTIONS), np.pi * (3 - np.sqrt(5)) * np.arange(_DIRECTIONS)
    return np.column_stack(
        [np.sqrt(1 - z**2) * np.cos(angle), np.sqrt(1 - z**2) * np.sin(angle), z]
    )


def _frames(quaternion: _Floats, triangles: _Floats) -> Iterator[_Floats]:
    """Axes for a bounding box: MuJoCo's, the mesh file's, and along edges of the largest faces.

    MuJoCo's are those of inertia, which lie askew in a mesh that is lopsided or square.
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
    """The solids in a box: their sizes, and their reach in directions with no negative entry."""
    (x, y, z), radius, length = directions.T, half[:2].min(), half[2]
    yield Shape.BOX, half, directions @ half
    yield Shape.ELLIPSOID, half, np.linalg.norm(directions * half, axis=1)
    yield Shape.CYLINDER, np.array([radius, length, 0]), radius * np.hypot(x, y) + length * z
    if length > radius:
        yield Shape.CAPSULE, np.array([radius, length - radius, 0]), radius + (length - radius) * z
