"""Procedural textures, and the colour of a lit surface."""

from enum import IntEnum
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxrl_apdac.raycast.shapes import Vector, along, dot

_AMBIENT = 0.4
_GRAINS = 16
"""The number of cells of noise in one repeat of a texture."""


class Texture(IntEnum):
    FLAT = 0
    """The surface has `colour` everywhere."""
    BLEND = 1
    """The surface fades from `colour` to `accent` and back, in the direction of `repeat`."""
    NOISE = 2
    """The surface has small cells, each with a random share of `accent` over `colour`."""


class Material(NamedTuple):
    """The material of one surface or a batch. All but `texture` and `repeat` lie in [0, 1]."""

    colour: Float[Array, "*G 3"]
    accent: Float[Array, "*G 3"]
    texture: Int[Array, "*G"]
    """A `Texture`."""
    repeat: Float[Array, "*G 3"]
    """Repeats per unit length on the geom's own axes, so a texture moves with its geom."""
    specular: Float[Array, "*G"]
    """The strength of the highlight."""
    shininess: Float[Array, "*G"]
    """The sharpness of the highlight."""
    reflectance: Float[Array, "*G"]
    """The share of the colour that mirrors the sky."""

    @classmethod
    def matte(cls, colour: Float[Array, "*G 3"]) -> "Material":
        """Make materials of plain colours, with no texture, highlight or reflection."""
        colour = jnp.asarray(colour, jnp.float32)
        none = jnp.zeros_like(colour[..., 0])
        return cls(colour, colour, none.astype(jnp.int32), jnp.ones_like(colour), none, none, none)


def texture_colour(material: Material, point: Vector) -> Vector:
    """Return the unlit colour at `point`. The material's vectors must have xyz or RGB first."""
    repeat = tuple(material.repeat)
    phase = dot(point, repeat) + 0.25
    blend = 2 * jnp.abs(phase - jnp.floor(phase + 0.5))
    # Cells are centred on the axes, or rounding would speckle a plane at z = 0.
    noise = _hash(
        tuple(jnp.floor(_GRAINS * r * x + 0.5) for r, x in zip(repeat, point, strict=True))
    )
    share = jnp.where(material.texture == Texture.BLEND, blend, 0)
    share = jnp.where(material.texture == Texture.NOISE, noise, share)
    return _mix(tuple(material.colour), tuple(material.accent), share)


def lit_colour(
    material: Material, colour: Vector, normal: Vector, ray: Vector, light: Vector, sky: Material
) -> Vector:
    """Add ambient and diffuse light, a Phong highlight and the mirrored sky, in world axes."""
    mirrored = along(ray, normal, -2 * dot(ray, normal))
    facing = dot(normal, light)
    brightness = _AMBIENT + (1 - _AMBIENT) * jnp.maximum(facing, 0)
    # This is Schlick's rational approximation of aim ** power.
    aim, power = jnp.maximum(dot(mirrored, light), 0), 1 + 127 * material.shininess
    highlight = material.specular * (facing > 0) * aim / (power - power * aim + aim)
    diffuse = tuple(brightness * channel for channel in colour)
    surface = _mix(diffuse, texture_colour(sky, mirrored), material.reflectance)
    return tuple(channel + highlight for channel in surface)


def _mix(first: Vector, second: Vector, share: Array) -> Vector:
    return tuple(a + share * (b - a) for a, b in zip(first, second, strict=True))


def _hash(cell: Vector) -> Array:
    """Map whole-numbered cells to numbers in [0, 1) that look independent of each other."""
    x, y, z = (jax.lax.bitcast_convert_type(c.astype(jnp.int32), jnp.uint32) for c in cell)
    bits = (x * 73856093) ^ (y * 19349663) ^ (z * 83492791)
    bits = (bits ^ (bits >> 15)) * 0x2C1B3C6D
    bits = (bits ^ (bits >> 12)) * 0x297A2D39
    return (bits >> 8).astype(jnp.float32) / 2**24
