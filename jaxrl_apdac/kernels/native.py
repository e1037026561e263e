"""JAX operations that run a C++ kernel on a CPU, and a function in plain JAX anywhere else.

The choice is made when a program is lowered, so that one traced program serves a CPU, an
accelerator and `jax.export`, whose files must need nothing but JAX.
"""

import ctypes
import hashlib
import logging
import os
import platform
import shlex
import subprocess
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib.version
import numpy as np
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxrl_apdac.base.paths import cache_root

_SOURCE = Path(__file__).with_name("source")
_FLAGS = ("-std=c++17", "-O2", "-ffp-contract=fast", "-fno-math-errno", "-fPIC", "-pthread", "-w")
_LOCK = threading.Lock()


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


def is_available() -> bool:
    """Whether the kernels can be used here. The first call on a machine compiles them."""
    with _LOCK:
        return _load() is not None


def target_of(symbol: str) -> str | None:
    """The name by which XLA calls one of the kernels, or None if they cannot be built here."""
    with _LOCK:  # several threads may lower their first programs at once
        return _register(symbol)


def build() -> Path:
    """The library that suits this source, jaxlib, compiler and processor, compiled if it is new.

    `CXX` names the compiler. `CXXFLAGS` takes the place of `-march=native`.
    """
    compiler = [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *_FLAGS,
        *shlex.split(os.environ.get("CXXFLAGS") or "-march=native"),
    ]
    # The predefined macros name the compiler's version, and every instruction set that it will use.
    macros = _run([*compiler, "-dM", "-E", "-x", "c++", os.devnull])
    sources = [path.read_text("utf-8") for path in sorted(_SOURCE.iterdir())]
    versions = (jaxlib.version.__version__, platform.libc_ver())
    identity = repr((compiler, sorted(macros.splitlines()), versions, sources))
    kept, stem = cache_root() / "kernels", _digest(identity.encode())
    # Loading a damaged library kills the process, so its name also holds a digest of its bytes.
    for library in kept.glob(f"{stem}-*.so"):
        if library.stem == f"{stem}-{_digest(library.read_bytes())}":
            return library
    kept.mkdir(parents=True, exist_ok=True)
    # Jobs that start together each compile their own file, and rename it once it is whole.
    with tempfile.TemporaryDirectory(dir=kept) as folder:
        fresh, headers = Path(folder, f"{stem}.so"), jax.ffi.include_dir()
        _run([*compiler, "-shared", "-I", headers, _SOURCE / "calls.cc", "-o", fresh])
        return fresh.replace(kept / f"{stem}-{_digest(fresh.read_bytes())}.so")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


@cache
def _register(symbol: str) -> str | None:
    if (library := _load()) is None:
        return None
    target = f"jaxrl_apdac_{symbol}"
    jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(library[target]), platform="cpu")
    return target


@cache
def _load() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(build())
    except OSError as error:
        logging.getLogger(__name__).warning(
            "The native CPU kernels could not be built, so networks run several times slower. "
            "They need a C++ compiler such as g++ (%s).",
            error,
        )
        return None


def _run(command: Sequence[str | Path]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        lines = done.stderr.splitlines()
        cause = next((line for line in lines if "error" in line), f"status {done.returncode}")
        raise OSError(f"{command[0]} failed: {cause}")
    return done.stdout
