"""Rewritten programs give the values and gradients that XLA gives for the original ones."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxrl_apdac.kernels.rewriting import rewritten


def assert_same(function, *arguments, tolerance=2e-4):
    def both(run):
        y, pull_back = jax.vjp(run, *arguments)
        return y, pull_back(jnp.cos(jnp.arange(y.size)).reshape(y.shape).astype(y.dtype))

    ours, theirs = jax.jit(lambda: (both(lambda *x: rewritten(function, *x)), both(function)))()
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        a, b = np.asarray(a, np.float32), np.asarray(b, np.float32)
        np.testing.assert_allclose(a, b, atol=tolerance * max(1, np.abs(b).max()))
    gradient = jax.grad(lambda *x: rewritten(function, *x).astype(jnp.float32).sum())
    program = str(jax.make_jaxpr(gradient)(*arguments))
    assert "conv_general_dilated" not in program
    assert "select_and_scatter" not in program
    return program


def normal(random, *shape):
    return random.normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("seed", range(24))
def test_any_convolution(seed):
    random = np.random.default_rng(seed)
    rank, groups = (2, 2, 2, 1, 2, 3)[seed % 6], int(random.choice([1, 1, 2, 20]))

    def draw(*choices):
        picked = random.choice(choices, rank).tolist()
        return [picked[0]] * rank if seed % 4 else picked

    size, dilation = draw(1, 2, 3, 3, 5 if rank < 3 else 2), draw(1, 1, 1, 2)
    spacing = draw(1, 1, 1, 2)
    margins = random.integers(-1, 3, (rank, 2)).tolist()
    padding = margins if max(spacing) > 1 else ("SAME", "VALID", margins)[random.integers(3)]
    space, inputs = "HWD"[:rank], int(random.integers(1, 4))
    x = normal(random, 2, *random.integers(11, 14, rank), groups * inputs)
    kernel, strides = (
        normal(random, *size, inputs, groups * int(random.integers(1, 4))),
        draw(1, 2, 3),
    )
    layout = f"N{space}C" if seed % 5 else f"NC{space}"
    x = x if seed % 5 else np.moveaxis(x, -1, 1)

    def convolve(x, kernel):
        layouts = layout, f"{space}IO", layout
        options = strides, padding, spacing, dilation, layouts, groups
        return lax.conv_general_dilated(jax.nn.relu(x), kernel, *options)

    assert_same(convolve, x, kernel)


def pooled(x, padding="SAME", size=3, margin="SAME", **options):
    return nn.max_pool(
        nn.Conv(8, (size, size), padding=margin, **options)(x), (3, 3), (2, 2), padding
    )


def read_twice(x):
    y = nn.Conv(8, (3, 3), use_bias=False)(x)
    return nn.max_pool(y, (3, 3), (2, 2), "SAME") + y[:, ::2, ::2]


def small_pools(x):
    return nn.avg_pool(nn.max_pool(nn.Conv(4, (1, 1), 2)(x), (2, 2)), (3, 3), (2, 2), "SAME")


def tiles(x):
    return nn.avg_pool(nn.max_pool(nn.Dense(2)(x), (5, 2), (5, 2)), (2, 2), (2, 2))


def scanned(x):
    body = nn.scan(
        lambda conv, x, _: (conv(x), None),
        variable_broadcast="params",
        split_rngs={"params": False},
        length=2,
    )
    return body(nn.Conv(3, (3, 3)), x, None)[0]


def branched(x):
    kernel = jnp.ones((3, 3, 3, 3)) * nn.Dense(1)(jnp.ones(1))[0]
    branches = (lambda x: lax.conv(x, kernel, (1, 1), "SAME")), lambda x: x
    return lax.cond(x.sum() < 1e9, *branches, jnp.moveaxis(x, -1, 1))


LAYERS = {
    "Flax's pool": (pooled, 1),
    "IMPALA's pool": (lambda x: pooled(x, ((1, 1), (1, 1))), 1),
    "a pool after an even kernel": (lambda x: pooled(x, size=2), 0),
    "a pool after a stride": (lambda x: pooled(x, strides=3), 0),
    "a pool after no padding": (lambda x: pooled(x, margin="VALID"), 1),
    "a pool of an odd size": (lambda x: pooled(x[:, 1:, 1:]), 1),
    "an output that is read twice": (read_twice, 0),
    "small pools": (small_pools, 0),
    "ties": (lambda x: nn.max_pool(nn.relu(nn.Dense(3)(x)), (2, 2), (2, 2)), 0),
    "tiles that leave a rest": (tiles, 0),
    "transposed": (lambda x: nn.ConvTranspose(4, (3, 3), (2, 2))(x), 0),
    "circular": (lambda x: nn.Conv(4, (3, 3), padding="CIRCULAR")(x), 0),
    "bfloat16": (lambda x: nn.Conv(4, (3, 3), dtype=jnp.bfloat16, use_bias=False)(x), 0),
    "remat": (lambda x: nn.remat(nn.Conv)(4, (3, 3))(x), 0),
    "jit": (lambda x: nn.jit(nn.Conv)(4, (3, 3))(x), 0),
    "scan": (scanned, 0),
    "cond": (branched, 0),
}  # fmt: skip


@pytest.mark.parametrize("name", LAYERS)
def test_flax_layers(name):
    layers, fuses_the_pool = LAYERS[name]

    class Network(nn.Module):
        @nn.compact
        def __call__(self, x):
            return layers(x)

    random = np.random.default_rng(0)
    x = normal(random, 3, 12, 12, 3)
    shapes = jax.eval_shape(Network().init, jax.random.key(0), x)
    weights = jax.tree.map(lambda x: normal(random, *x.shape), shapes)
    program = assert_same(
        Network().apply, weights, x, tolerance=0.02 if name == "bfloat16" else 2e-4
    )
    assert ("pool=True" in program) == fuses_the_pool


def test_a_users_own_gradient_is_kept_although_it_is_called_relu():
    @jax.custom_jvp
    def relu(x):
        return jnp.maximum(x, 0)

    relu.defjvps(lambda tangent, y, x: tangent)
    random, layouts = np.random.default_rng(0), ("NHWC", "HWIO", "NHWC")

    def convolve(x, kernel):
        return lax.conv_general_dilated(relu(x), kernel, (1, 1), "SAME", dimension_numbers=layouts)

    assert_same(convolve, normal(random, 2, 6, 6, 3), normal(random, 3, 3, 3, 4))
