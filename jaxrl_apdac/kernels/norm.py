"""The layer norm and ReLU that follow each of APRiL's convolutions, as one fused kernel."""

from functools import partial

import jax
from jax import Array
from jaxtyping import Float

from jaxrl_apdac.kernels import plain
from jaxrl_apdac.kernels.choices import Kernels
from jaxrl_apdac.kernels.fusing import norm_images_relu
from jaxrl_apdac.kernels.native import NativeCall

_NORM = NativeCall("norm_relu", plain.norm_relu, dict, rows=1, row_wise=True)
_GRADIENTS = NativeCall(
    "norm_relu_gradients", plain.norm_relu_gradients, dict, rows=2, row_wise=False
)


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
