"""Seeded arrays, and comparisons of functions together with their gradients."""

import os
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

CASES = int(os.environ.get("KERNEL_CASES", 10))
"""Random shapes for each property. Each costs a compilation, so the default is small."""

needs_compiler = pytest.mark.skipif(
    jax.default_backend() != "cpu" or not shutil.which("c++"),
    reason="the native kernels need a CPU and a C++ compiler",
)


def draw(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def with_gradients(function, *arrays):
    """Its result when it is differentiated, its gradients, and its result when it is not."""

    def weights(y):
        return jnp.cos(jnp.arange(y.size, dtype=y.dtype)).reshape(y.shape) + 0.25

    def run(*arrays):
        out, pull_back = jax.vjp(function, *arrays)
        return out, pull_back(jax.tree.map(weights, out)), function(*arrays)

    return jax.jit(run)(*arrays)


def assert_close(found, expected, tolerance=2e-5):
    """Each array's error is relative to its largest entry."""
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        scale = np.abs(np.asarray(theirs)).max(initial=1)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale, strict=True)
