"""The small steps around a convolution, in the forms that `Kernels.fusing` asks for.

cuDNN can add a bias and a skip connection and apply a ReLU as it writes a convolution's output,
which saves reading and writing that output again. XLA asks it to only if those steps directly
follow the convolution and nothing else reads the values between them.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from jaxrl_apdac.base.interface import Tree
from jaxrl_apdac.kernels.choices import Kernels


def relu(x: Array, kernels: Kernels) -> Array:
    return _relu(x) if kernels.fusing else jax.nn.relu(x)


def add_bias(
    y: Float[Array, "B H W C"],
    bias: Float[Array, " C"],
    kernels: Kernels,
    skip: Float[Array, "B H W C"] | None = None,
) -> Float[Array, "B H W C"]:
    """The sum of a convolution's output, its bias, and the skip connection if there is one."""
    return _add_fusably(y, bias, skip) if kernels.fusing else _add(y, bias, skip)


def computed_once(x: Array, kernels: Kernels) -> Array:
    """Keep a CPU from fusing the steps that make `x` into those that read it.

    Behind a transpose or a stack, it would repeat them for each reader, one number at a time.
    """
    apart: Callable[[Array], Array] = jax.lax.optimization_barrier
    return apart(x) if kernels.native else x


def weigh_channels(
    x: Float[Array, "... C"], kernel: Float[Array, "C 1"], *_: object, **__: object
) -> Float[Array, "... 1"]:
    """`x @ kernel` as a sum, for the `dot_general` of a dense layer with one output.

    Unlike a matrix product, a sum can compute `x` as it goes, so `x` is never stored.
    """
    return jnp.sum(x * jax.lax.broadcast_to_rank(kernel[:, 0], x.ndim), -1, keepdims=True)


def narrow_product(
    x: Float[Array, "B C"], kernel: Float[Array, "C D"], *_: object, **__: object
) -> Float[Array, "B D"]:
    """`x @ kernel` as a sum, for the `dot_general` of a dense layer with very few weights.

    A matrix product needs a kernel of its own, but a sum shares one with the steps around it.
    """
    return jnp.sum(x[:, :, None] * kernel[None], 1)


def norm_images_relu(
    x: Float[Array, "B H W C"], scale: Float[Array, " C"], bias: Float[Array, " C"]
) -> Float[Array, "B H W C"]:
    """A layer norm over each image and a ReLU, with one gain and one shift for each channel.

    The gradients of those two come from one pass over `x`, and all the norm's sums follow from
    them. The usual form needs two passes, and stores an array of the size of `x` between them.
    """
    wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    mean, square = (power.mean((1, 2, 3), keepdims=True) for power in (wide, wide * wide))
    gain = jax.lax.rsqrt(jnp.maximum(0, square - mean * mean) + 1e-6) * scale[None, None, None]
    return jax.nn.relu((wide * gain + (bias[None, None, None] - mean * gain)).astype(x.dtype))


def join_arrays(tree: Tree, kernels: Kernels) -> tuple[Tree, Callable[[Tree], Tree]]:
    """The tree as one vector if `kernels` asks for that, and a function that gives the tree back.

    A GPU needs two kernels for the norm of one vector, but one or two for each array of a tree.
    """
    return ravel_pytree(tree) if kernels.fusing else (tree, lambda tree: tree)


@jax.custom_jvp
def _relu(x: Array) -> Array:
    """Its gradient reads the output, so that nothing needs the input."""
    return jnp.maximum(x, 0)


# XLA would rewrite `y > 0` as `x > 0`, and so keep the input after all.
_relu.defjvps(lambda tangent, y, x: jnp.where(y <= 0, 0, tangent))


def _add(y: Array, bias: Array, skip: Array | None) -> Array:
    y += jax.lax.broadcast_to_rank(bias, y.ndim)
    return y if skip is None else skip + y


_add_under_vmap = custom_vmap(_add)


@_add_under_vmap.def_vmap
def _add_each(
    count: int, mapped: Sequence[bool | None], y: Array, bias: Array, skip: Array | None
) -> tuple[Array, bool]:
    """`vmap` runs several seeds' weights as one convolution, with their channels side by side.

    Adding in that same layout leaves no reshape between the convolution and the sum.
    """
    y, skip = jax.tree.map(
        lambda x, is_mapped: x if is_mapped else jax.lax.broadcast(x, (count,)),
        (y, skip),
        (mapped[0], mapped[2]),
    )
    if not mapped[1]:
        return _add_under_vmap(y, bias, skip), True
    y, skip = jax.tree.map(lambda x: jax.lax.collapse(jnp.moveaxis(x, 0, -2), -2), (y, skip))
    total = _add_under_vmap(y, bias.ravel(), skip)
    return jnp.moveaxis(total.reshape(*y.shape[:-1], *bias.shape), -2, 0), True


@jax.custom_jvp
def _add_fusably(y: Array, bias: Array, skip: Array | None) -> Array:
    total: Array = _add_under_vmap(y, bias, skip)
    return total


# JAX cannot take a gradient through a `custom_vmap`, so gradients use the plain sum.
_add_fusably.defjvp(lambda arrays, tangents: (_add(*arrays), _add(*tangents)))
