"""Running anyone's convolutions and pools in forms that are fast on a CPU.

Inside a loop, XLA's CPU backend takes the gradient of a convolution hundreds of times too slowly.
So a function is traced, and its program is run again with those operations replaced. That serves
Linen, NNX and direct calls of `jax.lax` alike.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxprs_in_params, primitives

from jaxrl_apdac.base.interface import Tree
from jaxrl_apdac.kernels.choices import Kernels
from jaxrl_apdac.kernels.convolution import convolution
from jaxrl_apdac.kernels.plain import Form
from jaxrl_apdac.kernels.pooling import max_of_tiles

type Margins = Sequence[tuple[int, int]]

_POOLS = (primitives.reduce_window_max_p, primitives.reduce_window_sum_p)
_MOST_POOL_TAPS = 27  # a larger window would take long to compile as slices
_BUNDLE = 16  # channels of a grouped convolution that run as one dense convolution


def rewritten(function: Callable[..., Tree], *arguments: Tree) -> Tree:
    """Compute `function(*arguments)`. The result has no forward-mode derivative."""
    program, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    results = _run(program, *jax.tree.leaves(arguments))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


@dataclass(frozen=True)
class _Layer:
    """A convolution that has not run yet, so that a bias and a pool can still join it."""

    x: Array
    kernel: Array
    form: Form
    bias: Array | None = None
    mirrored: bool = False
    """Run it on the mirror image. Flax pads a pool's far sides where ours pads the near ones."""

    @cached_property
    def output(self) -> Array:
        bias = jnp.zeros_like(self.kernel[0, 0, 0]) if self.bias is None else self.bias
        if not self.mirrored:
            return convolution(self.x, (self.kernel, bias), self.form)[0]
        weights = jnp.flip(self.kernel, (0, 1)), bias
        return jnp.flip(convolution(jnp.flip(self.x, (1, 2)), weights, self.form)[0], (1, 2))


def _run(program: Jaxpr, *arguments: Array) -> list[Array]:
    values: dict[Any, Any] = dict(zip(program.invars, arguments, strict=True))
    values |= dict(zip(program.constvars, program.consts, strict=True))
    reads = itertools.chain(program.outvars, *(step.invars for step in program.eqns))
    readers, before_relu = Counter(map(id, reads)), dict[int, Array]()

    def read(variable: Any) -> Array:
        value = variable.val if isinstance(variable, Literal) else values[variable]
        array: Array = value.output if isinstance(value, _Layer) else value
        return array

    for step in program.eqns:
        first = step.invars[0] if step.invars else None
        layer = None if isinstance(first, Literal) else values.get(first)
        is_open = isinstance(layer, _Layer) and readers[id(first)] == 1 and not layer.form.pool
        if is_open and layer and (joined := _joined(layer, step, *map(read, step.invars[1:]))):
            values[step.outvars[0]] = joined
            continue
        inputs = list(map(read, step.invars))
        if _is_relu(step):
            before_relu[id(step.outvars[0])] = inputs[0]
        with step.ctx.manager:
            results = _replacement(step, inputs, before_relu.get(id(first)))
        values |= dict(zip(step.outvars, results, strict=True))
    return list(map(read, program.outvars))


def _replacement(step: JaxprEqn, inputs: list[Array], before_relu: Array | None) -> Sequence[Any]:
    kind, options = step.primitive, step.params
    if kind in (primitives.conv_general_dilated_p, *_POOLS) and _suits(step):
        if kind not in _POOLS:
            return [_convolution(step, inputs[0], inputs[1], before_relu)]
        return [_pool(step, inputs[0])]
    if kind is primitives.jit_p and _has_work(step):
        return _run(options["jaxpr"], *inputs)
    if _has_work(step):
        options = jax.tree.map(_retraced, options, is_leaf=lambda x: not isinstance(x, dict))
    results = kind.bind(*inputs, **kind.get_bind_params(options))
    return list(results) if kind.multiple_results else [results]


def _has_work(step: JaxprEqn) -> bool:
    """Whether a call, loop or branch holds something to replace. A user's own gradient stays."""
    return step.primitive.name in ("jit", "scan", "cond", "remat2") and any(
        inner.primitive in (primitives.conv_general_dilated_p, *_POOLS) or _has_work(inner)
        for program in jaxprs_in_params(step.params)
        for inner in program.eqns
    )


def _retraced(option: Any) -> Any:
    if isinstance(option, tuple) and option and isinstance(option[0], Jaxpr):
        return tuple(map(_retraced, option))
    if isinstance(option, Jaxpr):
        return jax.make_jaxpr(partial(_run, option))(*option.in_avals)
    return option


def _suits(step: JaxprEqn) -> bool:
    options, types = step.params, list(map(_type_of, step.invars))
    if not all(x.dtype in (jnp.float32, jnp.bfloat16, jnp.float16) and x.size for x in types):
        return False
    if step.primitive in _POOLS:
        return bool(np.prod(options["window_dimensions"]) <= _MOST_POOL_TAPS)
    return bool(options["batch_group_count"] == 1 and _type_of(step.outvars[0]).size)


def _type_of(variable: Any) -> Any:
    return variable.aval


def _is_relu(step: JaxprEqn) -> bool:
    return step.primitive is primitives.custom_jvp_call_p and _source(step) == _source_of_relu()


def _source(call: JaxprEqn) -> str:
    return str(call.params["call_jaxpr"].debug_info.func_src_info)


@cache
def _source_of_relu() -> str:
    return _source(jax.make_jaxpr(jax.nn.relu)(0.0).eqns[0])


def _joined(layer: _Layer, step: JaxprEqn, *others: Array) -> _Layer | None:
    """The layer with this next step in it, if that adds a bias or is IMPALA's pool."""
    shape, options = _type_of(step.invars[0]).shape, step.params
    if step.primitive is primitives.add_p and layer.bias is None:
        is_bias = jnp.shape(others[0]) == (1, 1, 1, shape[3])
        return replace(layer, bias=others[0].ravel()) if is_bias else None
    names = "window_dimensions", "window_strides", "base_dilation", "window_dilation"
    window = [(1, 3, 3, 1), (1, 2, 2, 1), (1,) * 4, (1,) * 4]
    if step.primitive is not _POOLS[0] or [options[name] for name in names] != window:
        return None
    pooling = replace(layer, form=replace(layer.form, pool=True))
    if options["padding"] == ((0, 0), (1, 1), (1, 1), (0, 0)):
        return pooling
    is_symmetric = (
        layer.form.stride == 1 and len(layer.kernel) % 2 and not np.any(np.mod(shape[1:3], 2))
    )
    if is_symmetric and options["padding"] == ((0, 0), (0, 1), (0, 1), (0, 0)):
        return replace(pooling, mirrored=True)
    return None


def _convolution(
    step: JaxprEqn, x: Array, kernel: Array, before_relu: Array | None
) -> Array | _Layer:
    options, dtype = step.params, _type_of(step.outvars[0]).dtype
    (batch, channel, *space), (outputs, inputs, *taps), result = options["dimension_numbers"]
    strides, margins = options["window_strides"], list(options["padding"])
    order, back = (batch, *space, channel), np.argsort((result[0], *result[2:], result[1]))
    x = x.transpose(order).astype(jnp.float32)
    kernel = kernel.transpose(*taps, inputs, outputs).astype(jnp.float32)
    size, groups = kernel.shape[:-2], options["feature_group_count"]
    is_square = len(size) == 2 and size[0] == size[1] and strides[0] == strides[1]
    is_dense = {*options["rhs_dilation"]} == {1}
    same = margins == lax.padtype_to_pads(x.shape[1:-1], size, strides, "SAME")
    same = same and is_square and is_dense and {*options["lhs_dilation"]} == {1}
    padded = (
        x if same else _padded(x, 0, [(0, 0), *margins, (0, 0)], (1, *options["lhs_dilation"], 1))
    )
    if is_square and is_dense:
        form = Form(stride=strides[0], same=same, kernels=Kernels.for_platform("cpu"))
        is_usual = (
            order == tuple(back) == (0, 1, 2, 3) and _type_of(step.invars[0]).dtype == np.float32
        )
        if groups == 1 and is_usual and dtype == np.float32:
            if before_relu is not None and padded is x:
                return _Layer(before_relu, kernel, replace(form, relu=True))
            return _Layer(padded, kernel, form)
        y = _in_bundles(padded, kernel, groups, form)
    else:
        views = _taps(padded, (1, *size, 1), (1, *strides, 1), (1, *options["rhs_dilation"], 1))
        y = _from_taps(list(views), kernel, groups)
    return y.transpose(*back).astype(dtype)


def _in_bundles(x: Array, kernel: Array, groups: int, form: Form) -> Array:
    """Neighbouring groups share a dense kernel that has zeros between them."""
    inputs = kernel.shape[2]
    joined = max(n for n in range(1, max(_BUNDLE // inputs, 1) + 1) if groups % n == 0)
    outputs = []
    parts = jnp.split(x, groups // joined, -1), jnp.split(kernel, groups // joined, -1)
    for part, filters in zip(*parts, strict=True):
        owner = jnp.arange(filters.shape[3]) * joined // filters.shape[3]
        is_own = (jnp.arange(joined * inputs) // inputs)[:, None] == owner[None]
        dense = jnp.where(is_own[None, None], jnp.tile(filters, (1, 1, joined, 1)), 0)
        outputs.append(_Layer(part, dense, form).output)
    return jnp.concatenate(outputs, -1)


def _from_taps(views: Sequence[Array], kernel: Array, groups: int) -> Array:
    """Any convolution, as a product with what each tap of its kernel sees."""
    inputs, shape = kernel.shape[-2], views[0].shape[:-1]
    patches = jnp.stack([view.reshape(-1, groups, inputs) for view in views], 2)
    filters = kernel.reshape(len(views), inputs, groups, -1)
    return jnp.einsum("pgti,tigo->pgo", patches, filters).reshape(*shape, -1)


def _pool(step: JaxprEqn, x: Array) -> Array:
    options, is_max = step.params, step.primitive is _POOLS[0]
    padded = _padded(x, -np.inf if is_max else 0, options["padding"], options["base_dilation"])
    window = [options[f"window_{name}"] for name in ("dimensions", "strides", "dilation")]
    if window[0] == window[1] and {*window[2]} == {1}:
        counts = np.floor_divide(padded.shape, window[0])
        whole = lax.slice(padded, [0] * x.ndim, (counts * window[0]).tolist())
        tiles = whole.reshape(np.column_stack([counts, window[0]]).ravel().tolist())
        return max_of_tiles(tiles) if is_max else tiles.sum(range(1, tiles.ndim, 2))

    def larger(best: Array, pixel: Array) -> Array:
        """A tie goes to the first pixel, which then gets the whole gradient, as in XLA."""
        return jnp.where((pixel > best) | jnp.isnan(pixel), pixel, best)

    views = _taps(padded, *window)
    return reduce(larger, views) if is_max else reduce(jnp.add, views)


def _padded(x: Array, value: float, margins: Margins, spacing: Sequence[int]) -> Array:
    amounts = [(*margin, gap - 1) for margin, gap in zip(margins, spacing, strict=True)]
    return lax.pad(x, jnp.asarray(value, x.dtype), amounts) if np.any(amounts) else x


def _taps(
    x: Array, window: Sequence[int], strides: Sequence[int], dilation: Sequence[int]
) -> Iterator[Array]:
    """For each place in a window that slides over `x`, the pixels that come to lie there."""
    for place in itertools.product(*map(range, window)):
        starts = np.multiply(place, dilation)
        ends = x.shape - (np.subtract(window, 1) * dilation - starts)
        yield lax.slice(x, starts.tolist(), np.maximum(ends, starts).tolist(), strides)
