"""The native kernels under JAX's transformations, as users' programs apply them."""

import os
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_apdac.kernels.choices import Kernels
from jaxrl_apdac.kernels.convolution import convolution, norm_relu, residual
from jaxrl_apdac.kernels.plain import Form
from tests.kernels.comparing import assert_close, draw, needs_compiler

pytestmark = needs_compiler
SHAPES = ((4, 6, 5, 4), (3, 3, 4, 4), (4,))


def loss(kernels, x, kernel, bias):
    y, means = convolution(x, (kernel, bias), Form(pool=True, means=True, kernels=kernels))
    y = residual(y, (kernel, bias), (kernel, bias), kernels)
    return (norm_relu(y, bias, bias, False, kernels) ** 2).sum() + means.sum()


NATIVE, PLAIN = (
    jax.value_and_grad(partial(loss, kernels), (0, 1, 2))
    for kernels in (Kernels.for_platform("cpu"), Kernels())
)


@pytest.mark.parametrize("axes", [(0, None, None), (2, None, None), (None, 0, 0), (0, 1, None)])
def test_vmap_over_images_or_weights(axes):
    shapes = [s if a is None else (*s[:a], 3, *s[a:]) for s, a in zip(SHAPES, axes, strict=True)]
    assert_close(*(jax.jit(jax.vmap(own, axes))(*draw(*shapes)) for own in (NATIVE, PLAIN)), 1e-4)


def test_images_that_share_weights_join_one_call_under_vmap():
    x, *weights = draw((3, *SHAPES[0]), *SHAPES[1:])
    run = jax.vmap(lambda x: loss(Kernels.for_platform("cpu"), x, *weights))
    assert "while" not in jax.jit(run).lower(x).as_text()


def test_without_jit_and_with_x64():
    arrays = draw(*SHAPES)
    expected = jax.jit(PLAIN)(*arrays)
    with jax.disable_jit():
        assert_close(NATIVE(*arrays), expected, 1e-4)
    with jax.enable_x64():
        assert_close(jax.jit(NATIVE)(*arrays), expected, 1e-4)
        doubles = [np.float64(array) for array in arrays]
        assert_close(jax.jit(NATIVE)(*doubles)[1][0], jax.jit(PLAIN)(*doubles)[1][0], 1e-6)


def test_a_gradient_of_a_gradient():
    def penalty(own):
        return jax.jit(jax.grad(lambda *arrays: (own(*arrays)[1][0] ** 2).sum(), 1))(*draw(*SHAPES))

    assert_close(penalty(NATIVE), penalty(PLAIN), 1e-4)


def test_an_empty_batch():
    _, (dx, dkernel, _) = jax.jit(NATIVE)(*draw((0, *SHAPES[0][1:]), *SHAPES[1:]))
    assert dx.size == 0
    assert not dkernel.any()


def test_an_export_holds_no_native_call_even_of_a_function_that_has_run_here():
    arrays, run = draw(*SHAPES), jax.jit(NATIVE)
    expected = run(*arrays)
    any_batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 6, 5, 4"), jnp.float32)
    for x, platforms in ((arrays[0], ["cpu"]), (any_batch, ["cpu", "cuda", "tpu"])):
        exported = jax.export.export(run, platforms=platforms)(x, *arrays[1:])
        assert "custom_call @jaxrl_apdac" not in exported.mlir_module()
        assert_close(exported.call(*arrays), expected, 1e-4)
    assert "custom_call @jaxrl_apdac" in run.lower(*arrays).as_text()


BITS = """
import hashlib, os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
import jax
from tests.kernels.test_in_users_code import *
x, *weights = draw((50, 32, 32, 16), (3, 3, 16, 16), (16,))
def run(x, weights):
    y, pull_back = jax.vjp(lambda x, w: residual(x, w, w, Kernels.for_platform("cpu")), x, weights)
    return y, pull_back(y)
results = [jax.tree.leaves(jax.jit(run)(x, weights)) for _ in range(10)]
print({hashlib.md5(b"".join(a.tobytes() for a in r)).hexdigest() for r in results})
"""


@pytest.mark.slow
def test_the_bits_do_not_depend_on_the_threads():
    one, many = (
        subprocess.check_output([sys.executable, "-c", BITS, str(cores)], text=True)
        for cores in (1, os.cpu_count())
    )
    assert one == many
    assert "," not in many


SHARDED = """
import jax
jax.config.update("jax_num_cpu_devices", 2)
from tests.kernels.test_in_users_code import *
x, *weights = draw(*SHAPES)
rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "rows"), jax.P("rows"))
assert_close(jax.jit(NATIVE)(jax.device_put(x, rows), *weights), PLAIN(x, *weights), 1e-4)
seeds = draw(*[(2, *shape) for shape in SHAPES])
assert_close(jax.pmap(NATIVE)(*seeds), jax.vmap(PLAIN)(*seeds), 1e-4)
each = jax.shard_map(jax.vmap(NATIVE), mesh=rows.mesh, in_specs=rows.spec, out_specs=rows.spec)
assert_close(jax.jit(each)(*seeds), jax.vmap(PLAIN)(*seeds), 1e-4)
"""


@pytest.mark.slow
def test_arrays_that_are_spread_over_devices():
    assert subprocess.run([sys.executable, "-c", SHARDED], check=False).returncode == 0
