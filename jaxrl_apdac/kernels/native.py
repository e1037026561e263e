"""JAX operations that run a C++ kernel on a CPU, and a function in plain JAX anywhere else.

The choice is made when a program is lowered, so that one traced program serves a CPU, an
accelerator and `jax.export`, whose files must need nothing but JAX.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxrl_apdac.kernels.library import target_of


class NativeCall:
    """One kernel. It is called like `plain`, with arrays and then options that can be hashed.

    The first `rows` arrays hold one row for each image, and the rest are weights. The kernel is
    `row_wise` if each row of every result depends on that image alone. `attributes` turns the
    options into the numbers that the C++ function `symbol` takes.
    """

    def __init__(
        self,
        symbol: str,
        plain: Callable[..., Sequence[Array]],
        attributes: Callable[..., Mapping[str, int]],
        *,
        rows: int,
        row_wise: bool,
    ) -> None:
        self._symbol, self._plain, self._attributes = symbol, plain, attributes
        self._rows, self._row_wise = rows, row_wise
        self._primitive = primitive = Primitive(f"native_{symbol}")
        primitive.multiple_results = True
        primitive.def_impl(self._run_at_once)
        primitive.def_abstract_eval(lru_cache(1024)(self._shapes))
        batching.primitive_batchers[primitive] = self._batch
        ad.primitive_jvps[primitive] = self._differentiate
        mlir.register_lowering(primitive, self._lower_plain)
        mlir.register_lowering(primitive, self._lower_for_cpu, platform="cpu")

    def __call__(self, *arrays: Array, native: bool, **options: Any) -> Sequence[Array]:
        types = [jax.typeof(array) for array in arrays]
        # XLA can split only its own operations over a mesh of devices.
        whole = all(kind.sharding.mesh.empty for kind in types)
        if native and whole and all(kind.dtype in (np.float32, np.int8) for kind in types):
            return tuple(self._primitive.bind(*arrays, **options))
        return self._plain(*arrays, **options)

    def _run_at_once(self, *arrays: Array, **options: Any) -> Any:
        with jax.disable_jit(False):
            return _jitted(self._primitive, **options)(*arrays)

    def _shapes(self, *types: ShapedArray, **options: Any) -> list[ShapedArray]:
        results = jax.eval_shape(partial(self._plain, **options), *types)
        return [ShapedArray(result.shape, result.dtype) for result in results]

    def _lower_plain(self, context: mlir.LoweringRuleContext, *values: Any, **options: Any) -> Any:
        return mlir.lower_fun(partial(self._plain, **options))(context, *values)

    def _lower_for_cpu(
        self, context: mlir.LoweringRuleContext, *values: Any, **options: Any
    ) -> Any:
        exporting = context.module_context.lowering_parameters.for_export
        if exporting or (target := target_of(self._symbol)) is None:
            return self._lower_plain(context, *values, **options)
        numbers = {name: np.int64(value) for name, value in self._attributes(**options).items()}
        return jax.ffi.ffi_lowering(target)(context, *values, **numbers)

    def _batch(
        self, arrays: Sequence[Array], axes: Sequence[int | None], **options: Any
    ) -> tuple[Sequence[Array], list[int]]:
        """Under `vmap`, images that share weights join one batch. Other calls take turns."""
        mapped = {i: jnp.moveaxis(arrays[i], a, 0) for i, a in enumerate(axes) if a is not None}

        def call(changed: Mapping[int, Array]) -> Any:
            return self._primitive.bind(*_replaced(arrays, changed), **options)

        if self._row_wise and list(mapped) == list(range(self._rows)):
            joined = call({i: jax.lax.collapse(array, 0, 2) for i, array in mapped.items()})
            results = [y.reshape(*mapped[0].shape[:2], *y.shape[1:]) for y in joined]
        else:
            results = jax.lax.map(call, mapped)
        return results, [0] * len(results)

    def _differentiate(
        self, arrays: Sequence[Array], tangents: Sequence[Any], **options: Any
    ) -> Any:
        """Only a gradient of a gradient comes here, since a first one has kernels of its own."""
        moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

        def plain(changed: Mapping[int, Array]) -> Sequence[Array]:
            return self._plain(*_replaced(arrays, changed), **options)

        return jax.jvp(plain, [{i: arrays[i] for i in moving}], [{i: tangents[i] for i in moving}])


def _replaced(arrays: Sequence[Array], changed: Mapping[int, Array]) -> list[Array]:
    return [changed.get(i, array) for i, array in enumerate(arrays)]


@cache
def _jitted(primitive: Primitive, **options: Any) -> Callable[..., Any]:
    return jax.jit(partial(primitive.bind, **options))
