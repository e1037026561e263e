"""Domain randomisation of the 3D tasks: materials, light and camera (APRiL, appendix B)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxrl_apdac.raycast.scene import Camera, Look, Material, Texture, look_at

_MAX_REPEAT = 3.0
_MAX_SPECULAR = 0.6
_MAX_REFLECTANCE = 0.3
_BACKGROUND_SCALE = 0.3
"""The floor and the sky are large, so their textures repeat less often."""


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
