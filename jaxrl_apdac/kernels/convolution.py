"""The convolutions and norms that networks call, each with a fused backward pass."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import CustomVJPPrimal
from jax.interpreters import ad
from jaxtyping import Float

from jaxrl_apdac.kernels import plain
from jaxrl_apdac.kernels.choices import Kernels
from jaxrl_apdac.kernels.fusing import norm_images_relu
from jaxrl_apdac.kernels.native import NativeCall
from jaxrl_apdac.kernels.plain import Form

type Weights = tuple[Float[Array, "k k C D"], Float[Array, " D"]]
"""A convolution's kernel and bias."""
_RESIDUAL = NativeCall("residual", plain.residual, lambda **_: {}, rows=1, row_wise=True)
_RESIDUAL_GRADIENTS = NativeCall(
    "residual_gradients", plain.residual_gradients, lambda **_: {}, rows=3, row_wise=False
)
_NORM = NativeCall("norm_relu", plain.norm_relu, dict, rows=1, row_wise=True)
_GRADIENTS = NativeCall(
    "norm_relu_gradients", plain.norm_relu_gradients, dict, rows=2, row_wise=False
)


def convolution(
    x: Float[Array, "B H W C"], weights: Weights, form: Form
) -> tuple[Float[Array, "B H2 W2 D"], Float[Array, "B _"]]:
    """The output, and the means of its channels if `form` asks for them."""
    if form.kernels.written_gradient:
        return _convolution(x, *weights, form)
    return plain.convolution(x, *weights, form=form, for_gradient=False)[:2]


def product_at_each_pixel(
    x: Float[Array, "B H W C"], kernel: Float[Array, "C D"], *_: object, form: Form, **__: object
) -> Float[Array, "B H W D"]:
    """`x @ kernel` as a 1×1 convolution, for the `dot_general` of a dense layer.

    On a CPU, the gradient of XLA's matrix product first copies the whole map into another layout.
    """
    return convolution(x, (kernel[None, None], jnp.zeros_like(kernel[0])), form)[0]


def residual(
    x: Float[Array, "B H W C"], first: Weights, second: Weights, kernels: Kernels
) -> Float[Array, "B H W C"]:
    """relu(x) + second(relu(first(relu(x)))), for two convolutions that keep the shape of `x`."""
    form = Form(relu=True, kernels=kernels)
    if kernels.written_gradient:
        return _residual(x, *first, *second, form)
    return plain.residual(x, *first, *second, form=form, for_gradient=False)[0]


def _geometry(form: Form, **_: bool) -> dict[str, int]:
    """The kernels see the other options from the arrays that they are given and asked for."""
    return {"stride": form.stride, "same": form.same, "relu": form.relu, "pool": form.pool}


_CONVOLUTION = NativeCall("convolution", plain.convolution, _geometry, rows=1, row_wise=True)
_CONVOLUTION_GRADIENTS = NativeCall(
    "convolution_gradients", plain.convolution_gradients, _geometry, rows=4, row_wise=False
)


def _run(call: NativeCall, form: Form, *arrays: Array, **options: bool) -> Sequence[Array]:
    return call(*arrays, native=form.kernels.native, form=form, **options)


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def _convolution(x: Array, kernel: Array, bias: Array, form: Form) -> tuple[Array, Array]:
    y, means, _ = _run(_CONVOLUTION, form, x, kernel, bias, for_gradient=False)
    return y, means


def _convolution_forward(
    x: CustomVJPPrimal, kernel: CustomVJPPrimal, bias: CustomVJPPrimal, form: Form
) -> tuple[tuple[Array, Array], Any]:
    y, means, winners = _run(
        _CONVOLUTION, form, x.value, kernel.value, bias.value, for_gradient=True
    )
    # What is saved must be a tree of arrays, so its structure says whether `x` needs a gradient.
    return (y, means), (x.value, winners, kernel.value, () if x.perturbed else None)


def _convolution_backward(form: Form, saved: Any, cotangents: Any) -> tuple[Array | None, ...]:
    x, winners, kernel, wanted = saved
    dy, dmeans = (_dense(cotangent) for cotangent in cotangents)
    dx, dkernel, dbias = _run(
        _CONVOLUTION_GRADIENTS, form, x, winners, dy, dmeans, kernel, of_input=wanted is not None
    )
    return None if wanted is None else dx, dkernel, dbias


def _dense(cotangent: Any) -> Array:
    if isinstance(cotangent, jax.custom_derivatives.SymbolicZero):
        return ad.zeros_like_aval(cotangent.aval)
    array: Array = cotangent
    return array


_convolution.defvjp(_convolution_forward, _convolution_backward, symbolic_zeros=True)


@partial(jax.custom_vjp, nondiff_argnums=(5,))
def _residual(
    x: Array, kernel1: Array, bias1: Array, kernel2: Array, bias2: Array, form: Form
) -> Array:
    return _run(_RESIDUAL, form, x, kernel1, bias1, kernel2, bias2, for_gradient=False)[0]


def _residual_forward(
    x: Array, kernel1: Array, bias1: Array, kernel2: Array, bias2: Array, form: Form
) -> tuple[Array, tuple[Array, ...]]:
    y, hidden = _run(_RESIDUAL, form, x, kernel1, bias1, kernel2, bias2, for_gradient=True)
    return y, (x, hidden, kernel1, kernel2)


def _residual_backward(form: Form, saved: tuple[Array, ...], dy: Array) -> tuple[Array, ...]:
    x, hidden, kernel1, kernel2 = saved
    return tuple(_run(_RESIDUAL_GRADIENTS, form, x, hidden, dy, kernel1, kernel2))


_residual.defvjp(_residual_forward, _residual_backward)


def norm_relu(
    x: Float[Array, "B H W C"],
    scale: Float[Array, " C"],
    bias: Float[Array, " C"],
    local: bool,
    kernels: Kernels,
) -> Float[Array, "B H W C"]:
    """The statistics are those of each pixel if `local`, and else those of each image."""
    if kernels.native:
        return _native(x, scale, bias, local)
    if kernels.fusing and not local:
        return norm_images_relu(x, scale, bias)
    return plain.norm_relu(x, scale, bias, local=local)[0]


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def _native(x: Array, scale: Array, bias: Array, local: bool) -> Array:
    return _forward(x, scale, bias, local)[0]


def _forward(x: Array, scale: Array, bias: Array, local: bool) -> tuple[Array, tuple[Array, ...]]:
    return _NORM(x, scale, bias, native=True, local=local)[0], (x, scale, bias)


def _backward(local: bool, saved: tuple[Array, ...], dy: Array) -> tuple[Array, ...]:
    x, scale, bias = saved
    return tuple(_GRADIENTS(x, dy, scale, bias, native=True, local=local))


_native.defvjp(_forward, _backward)
