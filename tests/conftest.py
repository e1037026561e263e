import gc
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import hypothesis
import jax
import pytest

from jaxrl_apdac.cli.main import main
from jaxrl_apdac.kernels.native import is_available

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25)
hypothesis.settings.load_profile("seeded")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def pytest_configure(config):
    """One compilation cache for all workers and their children, and none in the user's home."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        cache = tempfile.TemporaryDirectory()
        config.add_cleanup(cache.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = cache.name
    # The native kernels are built once, beside the compiled programs.
    os.environ["XDG_CACHE_HOME"] = os.environ["JAX_COMPILATION_CACHE_DIR"]
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # workers share any GPU
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    # At the sizes of most tests, optimising a program takes far longer than running it.
    # JAX_DISABLE_MOST_OPTIMIZATIONS=0 runs them all as a user's programs are compiled.
    quick = os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1") == "1"
    jax.config.update("jax_disable_most_optimizations", quick)
    gc.set_threshold(100_000)  # tracing makes millions of objects, and few of them form cycles


def pytest_collection_finish():
    gc.freeze()  # the imported modules need no further search for garbage


@pytest.fixture
def optimised():
    """Compiles as a user's programs are compiled, for a test that runs them for long."""
    usual = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", usual)


@pytest.fixture(scope="session", autouse=True)
def native_kernels():
    """They are loaded before any test points the cache at a folder of its own."""
    is_available()


@pytest.fixture
def command(capsys):
    """Runs `jaxrl-apdac WORDS...` in this process."""

    def run(*words):
        capsys.readouterr()
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def spawn():
    """Starts `python -m experiments.NAME WORDS...`, and ends what is left of it afterwards."""
    started = []

    def start(name, *words, **options):
        started.append(
            subprocess.Popen(
                [sys.executable, "-m", f"experiments.{name}", *map(str, words)],
                **{"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options,
            )
        )
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture(scope="session")
def data():
    return lambda name: json.loads((Path(__file__).parent / "data" / name).read_text())
