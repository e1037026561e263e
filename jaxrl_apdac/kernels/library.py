"""Compiles the C++ kernels on first use, keeps the result, and tells XLA about them."""

import ctypes
import hashlib
import logging
import os
import platform
import shlex
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import jax
import jaxlib.version

from jaxrl_apdac.caching import cache_root

_SOURCE = Path(__file__).with_name("source")
_FLAGS = ("-std=c++17", "-O2", "-ffp-contract=fast", "-fno-math-errno", "-fPIC", "-pthread", "-w")
_LOCK = threading.Lock()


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
