"""Strided convolutions as stride-1 convolutions on blocks of pixels."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float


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
