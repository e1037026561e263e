"""Generated backdrops, which teach a policy to ignore backgrounds without any data set.

They are windows on one wall of overlapping shapes of all sizes. Such "dead leaves" have edges at
every scale, as photographs do (Lee, Mumford and Huang 2001).
"""

from collections.abc import Callable
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import UInt8
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from jaxrl_apdac.base.interface import Tree

_SIDE, _SHAPES = 1024, 6000  # a side is a power of two, so that a mask of bits wraps around it
_SMALLEST, _LARGEST = 5, 150  # radii, in the wall's pixels
_NARROWEST, _WIDEST = 60, 360  # of a window
_FASTEST = 0.04  # windows' widths in a step
_FLICKER = 0.1


def clutter(key: Array, step: Array, side: int) -> UInt8[Array, "side side 3"]:
    """One step of an episode's backdrop, which drifts, zooms and flickers in its own colours."""
    place_key, look_key, mix_key = jax.random.split(key, 3)
    start, heading = jax.random.uniform(place_key, (2, 2), jnp.float32)
    zoom, turn, pace, vivid, contrast, light, phase = jax.random.uniform(look_key, (7,), "float32")
    width = _NARROWEST * (_WIDEST / _NARROWEST) ** zoom
    centre = _SIDE * start + (2 * heading - 1) * pace * _FASTEST * width * step
    width *= 1 + 0.2 * jnp.sin(0.1 * pace * step)
    cos, sin = width * jnp.cos(2 * jnp.pi * turn), width * jnp.sin(2 * jnp.pi * turn)
    level = (40 + 170 * light) * (1 + _FLICKER * jnp.sin(step * phase))
    # The wall's first channel is brightness, as most photographs are nearer to grey than to colour.
    tint, *colours = vivid * jax.random.normal(mix_key, (3, 3), jnp.float32)
    mix = jnp.stack([jnp.full(3, 0.3 + 0.9 * contrast), *(0.6 * x for x in colours)], 1)
    # Without the barriers, a CPU computes all of the above again for each pixel and channel.
    barrier: Callable[[Tree], Tree] = jax.lax.optimization_barrier
    centre, cos, sin, mix, offset = barrier((centre, cos, sin, mix, level + 30 * tint))

    y, x = np.indices((side, side), np.float32).reshape(2, -1) / side - 0.5
    places = centre[0] + cos * y - sin * x, centre[1] + sin * y + cos * x
    row, column = (jnp.floor(place).astype(jnp.int32) & _SIDE - 1 for place in places)
    packed = barrier(jnp.asarray(_wall()).at[barrier(row * _SIDE + column)].get(mode="clip"))
    seen = [(packed >> shift & 255).astype(jnp.float32) - 128 for shift in (0, 8, 16)]
    channels = [offset[i] + sum(mix[i, j] * seen[j] for j in range(3)) for i in range(3)]
    r, g, b = (jnp.clip(channel, 0, 255).astype(jnp.int32) for channel in channels)
    words = barrier(r | g << 8 | b << 16)
    return jax.lax.bitcast_convert_type(words, jnp.uint8)[:, :3].reshape(side, side, 3)


@cache
def _wall() -> NDArray[np.int32]:
    """Three channels in each word. NumPy never changes the numbers of this older generator."""
    random, wall = np.random.RandomState(0), Image.new("RGBX", (_SIDE, _SIDE), "grey")
    pen = ImageDraw.Draw(wall)
    for _ in range(_SHAPES):
        centre, colour = random.uniform(0, _SIDE, 2), tuple(random.randint(256, size=3).tolist())
        radius = 1 / random.uniform(1 / _LARGEST, 1 / _SMALLEST)
        angle, corners = random.uniform(0, np.pi), random.choice([3, 4, 4, 16])
        # Long thin shapes could be taken for a robot's links.
        stretch = np.exp(random.uniform(0, 1.2))
        around = np.exp(2j * np.pi * (np.arange(corners) + 0.5) / corners)
        points = radius * np.exp(1j * angle) * (around.real * stretch + 1j * around.imag / stretch)
        pen.polygon((centre + np.column_stack([points.real, points.imag])).tolist(), colour)
    soft = wall.filter(ImageFilter.GaussianBlur(1.2))
    return np.frombuffer(soft.tobytes(), "<i4").astype(np.int32)
