"""Convolutions, in forms that give the same values at different speeds."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxrl_apdac.kernels.choices import precision_for

type Padding = tuple[tuple[int, int], tuple[int, int]]


def convolve(
    x: Float[Array, "B H W C"], kernel: Float[Array, "h w C D"], padding: Padding, fold: int = 1
) -> Float[Array, "B H2 W2 D"]:
    """Stride 1, with zeros around the input. Where it can, it takes `fold` columns at once."""
    batch, height, width, _ = x.shape
    if fold > 1 and can_fold(x, kernel, padding[1], fold):
        y = convolve(x.reshape(batch, height, width // fold, -1), _band(kernel, fold), padding)
        return y.reshape(batch, -1, width, kernel.shape[-1])
    layouts, precision = ("NHWC", "HWIO", "NHWC"), precision_for(x.dtype)
    return jax.lax.conv_general_dilated(
        x, kernel, (1, 1), padding, dimension_numbers=layouts, precision=precision
    )


def can_fold(x: Array, kernel: Array, margin: tuple[int, int], fold: int) -> bool:
    """Whether `fold` columns can be taken at once, given the zeros to their left and right."""
    return x.shape[2] % fold == 0 and (kernel.shape[1], margin) == (3, (1, 1))


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def convolve_with_written_gradient(x: Array, kernel: Array, padding: Padding, fold: int) -> Array:
    """`convolve`, whose two gradients are again convolutions in the NHWC and HWIO layouts.

    Inside a loop, XLA's CPU backend runs the layouts that autodiff emits many times slower.
    The price is that forward-mode differentiation does not work.
    """
    return convolve(x, kernel, padding, fold)


def _forward(
    x: Array, kernel: Array, padding: Padding, fold: int
) -> tuple[Array, tuple[Array, Array]]:
    return convolve(x, kernel, padding, fold), (x, kernel)


def _backward(
    padding: Padding, fold: int, saved: tuple[Array, Array], dy: Array
) -> tuple[Array, Array]:
    x, kernel = saved
    # Fused into the transposes below, the arithmetic that made these would read with a stride.
    x, dy = jax.lax.optimization_barrier((x, dy))
    (top, bottom), (left, right) = padding
    h, w = kernel.shape[0] - 1, kernel.shape[1] - 1
    flipped = kernel[::-1, ::-1].swapaxes(2, 3)
    dx = convolve(dy, flipped, ((h - top, h - bottom), (w - left, w - right)))
    # Channels act as the batch, and the sum over the real batch as the sum over channels.
    dk = convolve(x.transpose(3, 1, 2, 0), dy.transpose(1, 2, 0, 3), padding)
    return dx, dk.transpose(1, 2, 0, 3)


convolve_with_written_gradient.defvjp(_forward, _backward)


def _band(kernel: Float[Array, "h 3 C D"], fold: int) -> Float[Array, "h 3 fC fD"]:
    """The banded kernel that does `kernel`'s work on `fold` columns viewed as one.

    It multiplies many zeros, but matrix units need wide channels to be busy at all.
    """
    block, source, target = np.ogrid[:3, :fold, :fold]
    tap = (block - 1) * fold + source - target + 1
    band = jnp.asarray(tap[..., None] == np.arange(3), kernel.dtype)
    h, _, inputs, outputs = kernel.shape
    folded = jnp.einsum("bstw,hwcd->hbsctd", band, kernel, precision=precision_for(kernel.dtype))
    return folded.reshape(h, 3, fold * inputs, fold * outputs)


def space_to_depth(x: Float[Array, "B H W C"], block: int) -> Float[Array, "B h w D"]:
    """Each `block` × `block` square of pixels becomes one pixel's channels."""
    batch, height, width, _ = x.shape
    squares = x.reshape(batch, height // block, block, width // block, -1).swapaxes(2, 3)
    return squares.reshape(batch, height // block, width // block, -1)


def depth_to_space(x: Float[Array, "B h w D"], block: int) -> Float[Array, "B H W C"]:
    """The reverse of `space_to_depth`."""
    batch, height, width, _ = x.shape
    squares = x.reshape(batch, height, width, block, -1).swapaxes(2, 3)
    return squares.reshape(batch, height * block, width * block, -1)


def fold_stride(
    x: Float[Array, "B H W C"], kernel: Float[Array, "k k C D"], stride: int, *, same: bool
) -> tuple[Array, Array]:
    """An input and a kernel whose unpadded stride-1 convolution is the strided one."""
    size = len(kernel)
    taps = -(-size // stride)
    margins, ends = [], []
    for length in x.shape[1:3]:
        outputs = -(-length // stride) if same else (length - size) // stride + 1
        before = max((outputs - 1) * stride + size - length, 0) // 2
        ends.append((outputs - 1 + taps) * stride)
        margins.append((before, max(ends[-1] - before - length, 0)))
    x = jnp.pad(x, ((0, 0), *margins, (0, 0)))[:, : ends[0], : ends[1]]
    spare = (0, taps * stride - size)
    filters = jnp.pad(kernel, (spare, spare, (0, 0), (0, 0))).transpose(3, 0, 1, 2)
    return space_to_depth(x, stride), space_to_depth(filters, stride).transpose(1, 2, 3, 0)
