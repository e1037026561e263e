"""SOAP (Vyas et al. 2024): Adam, run along the principal axes of each kernel's gradients.

The channels of a layer's input move together, and a few of their directions hold most of the
variance. Adam scales each weight alone, so those directions take most of every step. Along the
principal axes, the quiet directions learn as quickly as the loud ones.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Float

from jaxrl_apdac.base.interface import Tree

_MOMENTUM, _DECAY, _EPSILON = 0.9, 0.99, 1e-8
_STEPS_BETWEEN_TURNS = 16


class _Side(NamedTuple):
    """What is known of a kernel's inputs, or of its outputs."""

    covariance: Float[Array, "n n"]
    axes: Float[Array, "n n"]


class _Kernel(NamedTuple):
    mean: Float[Array, "inputs outputs"]
    """The running mean of the gradient."""
    square: Float[Array, "inputs outputs"]
    """The running mean of its square, along the axes."""
    sides: dict[int, _Side]


class SoapState(NamedTuple):
    steps: Array
    kernels: list[_Kernel]
    """Kernels of one shape are stacked, which saves calls."""


def soap(rate: float, longest_side: int = 1024) -> optax.GradientTransformation:
    """Each array is taken as a matrix whose columns are its last axis.

    A side beyond `longest_side` is not turned, as its axes would take more time than the gradient.
    """

    def init(params: Tree) -> SoapState:
        stacks, _ = _stack_by_shape(params)
        return SoapState(jnp.int32(0), _each(partial(_start, longest_side=longest_side), stacks))

    def update(grads: Tree, state: SoapState, params: Tree = None) -> tuple[Tree, SoapState]:
        stacks, unstack = _stack_by_shape(grads)
        count = state.steps + 1
        with jax.default_matmul_precision("highest"):
            kernels = _each(_observe, state.kernels, stacks)
            moves = _each(lambda kernel: -rate * _direction(kernel, count), kernels)
            # The first axes come from few gradients, so they turn after 1, 2, 4 and 8 steps too.
            is_due = (count % _STEPS_BETWEEN_TURNS == 0) | (_STEPS_BETWEEN_TURNS % count == 0)
            # Under `vmap`, a `cond` would do the work at every step. A loop does not.
            _, kernels = jax.lax.while_loop(
                lambda loop: loop[0],
                lambda loop: (jnp.bool_(False), _each(_turn, loop[1])),
                (is_due, kernels),
            )
        return unstack(moves), SoapState(count, kernels)

    return optax.GradientTransformation(init, update)


def _stack_by_shape(tree: Tree) -> tuple[list[Array], Callable[[Sequence[Array]], Tree]]:
    """A stack of matrices for each shape in the tree, and a function that gives the tree back."""
    leaves, structure = jax.tree.flatten(tree)
    places: dict[tuple[int, ...], list[int]] = {}
    for place, leaf in enumerate(leaves):
        places.setdefault(leaf.shape, []).append(place)

    def unstack(stacks: Sequence[Array]) -> Tree:
        matrices = dict(zip(chain(*places.values()), chain(*stacks), strict=True))
        arrays = [matrices[place].reshape(leaf.shape) for place, leaf in enumerate(leaves)]
        return jax.tree.unflatten(structure, arrays)

    return [
        jnp.stack([leaves[place].reshape(-1, shape[-1]) for place in group])
        for shape, group in places.items()
    ], unstack


def _each[T](function: Callable[..., T], *stacks: Sequence[Tree]) -> list[T]:
    """Apply a function of one kernel to every kernel of every stack."""
    return list(map(jax.vmap(function), *stacks))


def _start(weights: Array, longest_side: int) -> _Kernel:
    sides = {
        axis: _Side(jnp.zeros((size, size), weights.dtype), jnp.eye(size, dtype=weights.dtype))
        for axis, size in enumerate(weights.shape)
        if size <= longest_side
    }
    return _Kernel(jnp.zeros_like(weights), jnp.zeros_like(weights), sides)


def _times(x: Array, matrices: dict[int, Array]) -> Array:
    """Multiply each of these axes of `x` by its matrix."""
    for axis, matrix in matrices.items():
        x = x @ matrix if axis else matrix.T @ x
    return x


def _along_axes(kernel: _Kernel, x: Array) -> Array:
    return _times(x, {axis: side.axes for axis, side in kernel.sides.items()})


def _observe(kernel: _Kernel, gradient: Array) -> _Kernel:
    def blend(old: Array, new: Array, kept: float = _DECAY) -> Array:
        return kept * old + (1 - kept) * new

    products = gradient @ gradient.T, gradient.T @ gradient
    return _Kernel(
        blend(kernel.mean, gradient, _MOMENTUM),
        blend(kernel.square, _along_axes(kernel, gradient) ** 2),
        {
            axis: side._replace(covariance=blend(side.covariance, products[axis]))
            for axis, side in kernel.sides.items()
        },
    )


def _direction(kernel: _Kernel, count: Array) -> Array:
    """The first gradient only sets the axes, and moves nothing."""
    mean = _along_axes(kernel, optax.tree.bias_correction(kernel.mean, _MOMENTUM, count))
    square = optax.tree.bias_correction(kernel.square, _DECAY, count)
    step = jnp.where(count > 1, mean / (jnp.sqrt(square) + _EPSILON), 0)
    return _times(step, {axis: side.axes.T for axis, side in kernel.sides.items()})


def _turn(kernel: _Kernel) -> _Kernel:
    """Find the axes anew. Each new one takes its mean square from the old ones that it overlaps."""
    sides, overlaps = {}, {}
    for axis, (covariance, old) in kernel.sides.items():
        # Gradients can be so small that their products would be lost in the solver's rounding.
        scaled = covariance / (jnp.trace(covariance) + 1e-30) + 1e-9 * jnp.eye(
            len(old), dtype=old.dtype
        )
        new = jnp.linalg.eigh(scaled).eigenvectors
        sides[axis], overlaps[axis] = _Side(covariance, new), (old.T @ new) ** 2
    return _Kernel(kernel.mean, _times(kernel.square, overlaps), sides)
