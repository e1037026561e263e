"""Each native kernel, written in JAX. These functions define what the C++ source must compute.

They run on accelerators, in exported programs, in other precisions than float32, and where the
source could not be compiled. An array that a call does not need has no columns.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_apdac.kernels.choices import Kernels
from jaxrl_apdac.kernels.fusing import add_bias, relu
from jaxrl_apdac.kernels.pooling import (
    max_pool,
    max_pool_with_winners,
    pool_and_find_winners,
    unpool,
)
from jaxrl_apdac.kernels.xla_convolution import (
    can_fold,
    convolve,
    convolve_with_written_gradient,
    fold_stride,
)


@dataclass(frozen=True, kw_only=True)
class Form:
    """The shape of a convolution, and the steps that are fused into it."""

    stride: int = 1
    same: bool = True
    """Pad with zeros so that the size shrinks only by the stride."""
    relu: bool = False
    """Apply a ReLU to the input."""
    pool: bool = False
    """Apply IMPALA's pool to the output."""
    means: bool = False
    """Also give the mean of each output channel, taken before any pool."""
    kernels: Kernels


def convolution(
    x: Array, kernel: Array, bias: Array, *, form: Form, for_gradient: bool
) -> tuple[Array, Array, Array]:
    """The output, its means, and the pool's winners if they are wanted `for_gradient`."""
    y = _products(relu(x, form.kernels) if form.relu else x, kernel, form)
    means, winners = _nothing(x, jnp.float32), _nothing(x, jnp.int8)
    if form.means:
        means = y.mean((1, 2), dtype=jnp.float32) + bias[None].astype(jnp.float32)
    if form.pool and for_gradient:
        y, winners = pool_and_find_winners(y)
    elif form.pool:
        y = max_pool_with_winners(y) if form.kernels.pool_winners else max_pool(y)
    # The bias cannot change a window's winner, and after the pool it touches a quarter of the data.
    return add_bias(y, bias, form.kernels), means, winners


def convolution_gradients(
    x: Array, winners: Array, dy: Array, dmeans: Array, kernel: Array, *, form: Form, of_input: bool
) -> tuple[Array, Array, Array]:
    """The gradients of the input, if it is asked for, of the kernel and of the bias."""
    written = replace(form, kernels=replace(form.kernels, written_gradient=True))
    seen = jax.nn.relu(x) if form.relu else x
    y, pull_back = jax.vjp(lambda x, kernel: _products(x, kernel, written), seen, kernel)
    dbias = dy.sum((0, 1, 2))
    if form.pool:
        dy = unpool(y.shape[1:3], winners, dy)
    if form.means:
        dy += (dmeans / (y.shape[1] * y.shape[2])).astype(dy.dtype)[:, None, None]
        dbias += dmeans.sum(0).astype(dy.dtype)
    dx, dkernel = pull_back(dy)
    dx = jnp.where(x > 0, dx, 0) if form.relu else dx
    return dx if of_input else _nothing(x, x.dtype), dkernel, dbias


def residual(
    x: Array,
    kernel1: Array,
    bias1: Array,
    kernel2: Array,
    bias2: Array,
    *,
    form: Form,
    for_gradient: bool,
) -> tuple[Array, Array]:
    """IMPALA's residual block, and its first convolution's output if wanted `for_gradient`.

    The skip carries the ReLU of the input, as in the APDAC authors' code.
    """
    hidden, *_ = convolution(x, kernel1, bias1, form=form, for_gradient=False)
    products = _products(relu(hidden, form.kernels), kernel2, form)
    y = add_bias(products, bias2, form.kernels, skip=relu(x, form.kernels))
    return y, hidden if for_gradient else _nothing(x, x.dtype)


def residual_gradients(
    x: Array, hidden: Array, dy: Array, kernel1: Array, kernel2: Array, *, form: Form
) -> tuple[Array, ...]:
    """The gradients of `residual`'s five arguments."""
    none = _nothing(x, x.dtype)  # neither convolution has winners or means
    dhidden, *second = convolution_gradients(
        hidden, none, dy, none, kernel2, form=form, of_input=True
    )
    dx, *first = convolution_gradients(x, none, dhidden, none, kernel1, form=form, of_input=True)
    return dx + jnp.where(x > 0, dy, 0), *first, *second


def norm_relu(x: Array, scale: Array, bias: Array, *, local: bool) -> tuple[Array]:
    """Flax's layer norm, over each pixel if `local` and else over each image, and then a ReLU."""
    wide, axes = x.astype(jnp.promote_types(x.dtype, jnp.float32)), (3,) if local else (1, 2, 3)
    mean, square = (power.mean(axes, keepdims=True) for power in (wide, wide * wide))
    gain = jax.lax.rsqrt(jnp.maximum(0, square - mean * mean) + 1e-6) * scale[None, None, None]
    return (jax.nn.relu(((wide - mean) * gain + bias[None, None, None]).astype(x.dtype)),)


def norm_relu_gradients(
    x: Array, dy: Array, scale: Array, bias: Array, *, local: bool
) -> tuple[Array, ...]:
    """The gradients of `norm_relu`'s three arguments."""
    return tuple(jax.vjp(partial(norm_relu, local=local), x, scale, bias)[1]((dy,)))


def _products(x: Array, kernel: Array, form: Form) -> Array:
    """The convolution alone, without bias."""
    size, kernels = len(kernel), form.kernels
    margin = ((size - 1) // 2, size // 2) if form.same else (0, 0)
    if form.stride > 1:
        (x, kernel), margin = fold_stride(x, kernel, form.stride, same=form.same), (0, 0)
    channels = x.shape[-1]
    foldable = channels <= kernels.fold_up_to and can_fold(x, kernel, margin, 2)
    fold = 2 if foldable else 1
    if (missing := math.ceil(kernels.min_channels / fold) - channels) > 0:
        x = jnp.pad(x, ((0, 0), (0, 0), (0, 0), (0, missing)))
        kernel = jnp.pad(kernel, ((0, 0), (0, 0), (0, missing), (0, 0)))
    run = convolve_with_written_gradient if kernels.written_gradient else convolve
    y: Array = run(x, kernel, (margin, margin), fold)
    return y


def _nothing(x: Array, dtype: jax.typing.DTypeLike) -> Array:
    return jnp.zeros((x.shape[0], 0), dtype)
