"""Each C++ kernel and its gradients, against XLA's own operations and autodiff.

`CXXFLAGS=-march=haswell` runs them on the AVX2 build. `sanitize.sh` adds AddressSanitizer.
"""

from dataclasses import replace
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from jaxrl_apdac.kernels import plain
from jaxrl_apdac.kernels.choices import Kernels
from jaxrl_apdac.kernels.convolution import convolution, norm_relu, residual
from jaxrl_apdac.kernels.native import target_of
from jaxrl_apdac.kernels.pooling import max_pool
from tests.kernels.comparing import CASES, assert_close, draw, needs_compiler, with_gradients

pytestmark = needs_compiler
NATIVE = Kernels.for_platform("cpu")
Form = partial(plain.Form, kernels=NATIVE)
CHANNELS = st.sampled_from([1, 2, 3, 4, 5, 8, 9, 12, 16, 18, 24, 32, 48, 64])
BATCHES = st.tuples(st.integers(1, 7), st.integers(1, 21), st.integers(1, 21))


def xla_convolution(x, kernel, bias, form):
    x, padding = jax.nn.relu(x) if form.relu else x, "SAME" if form.same else "VALID"
    layout = ("NHWC", "HWIO", "NHWC")
    y = jax.lax.conv_general_dilated(x, kernel, [form.stride] * 2, padding, None, None, layout)
    y += bias
    return max_pool(y) if form.pool else y, y.mean((1, 2))[:, : None if form.means else 0]


def compare_convolutions(x, kernel, bias, form, tolerance=2e-5):
    def ours(kernels):
        return lambda x, *weights: convolution(x, weights, replace(form, kernels=kernels))

    expected = with_gradients(lambda *arrays: xla_convolution(*arrays, form), x, kernel, bias)
    for kernels in (NATIVE, replace(NATIVE, native=False)):
        assert_close(with_gradients(ours(kernels), x, kernel, bias), expected, tolerance)


def test_the_kernels_are_built_and_called():
    def run(x, kernel, bias):
        y = residual(
            convolution(x, (kernel, bias), Form(kernels=NATIVE))[0], *[(kernel, bias)] * 2, NATIVE
        )
        return (norm_relu(y, bias, bias, True, NATIVE) ** 2).sum()

    text = jax.jit(jax.grad(run)).lower(*draw((1, 4, 4, 2), (3, 3, 2, 2), (2,))).as_text()
    assert text.count("custom_call @jaxrl_apdac_") == 6


@settings(max_examples=CASES)
@given(
    batch=BATCHES,
    inputs=CHANNELS,
    outputs=CHANNELS,
    size=st.integers(1, 8),
    form=st.builds(
        Form,
        stride=st.integers(1, 4),
        **dict.fromkeys(("same", "relu", "pool", "means"), st.booleans()),
    ),
)
@example((3, 64, 64), 3, 16, 3, Form(pool=True))  # IMPALA's first layer
@example((2, 84, 84), 4, 32, 8, Form(stride=4, same=False))  # the Q-network's
@example((2, 30, 30), 8, 8, 5, Form())  # Atari's small attention
def test_a_convolution_of_any_shape_equals_xlas(batch, inputs, outputs, size, form):
    size = size if form.same else min(size, *batch[1:])
    compare_convolutions(*draw((*batch, inputs), (size, size, inputs, outputs), (outputs,)), form)


@settings(max_examples=CASES)
@given(
    batch=BATCHES,
    channels=st.tuples(*[st.sampled_from([9, 12, 16, 18, 24, 32, 48, 64])] * 2),
    form=st.builds(Form, **dict.fromkeys(("same", "relu", "pool", "means"), st.booleans())),
)
@example((25, 16, 16), (32, 32), Form(pool=True, means=True))  # several tasks, the last one short
def test_winograds_convolution_equals_xlas(batch, channels, form):
    form = replace(form, same=form.same or min(batch[1:]) < 3)
    compare_convolutions(*draw((*batch, channels[0]), (3, 3, *channels), channels[1:]), form)


@settings(max_examples=CASES // 2)
@given(batch=BATCHES, channels=CHANNELS, levels=st.sampled_from([1, 2, 3]))
def test_a_tie_in_the_pool_goes_to_the_pixel_that_xla_picks(batch, channels, levels):
    x = -np.float32(np.random.default_rng(0).integers(1, levels + 1, (*batch, channels)))
    identity = np.eye(channels, dtype=np.float32)[None, None]
    compare_convolutions(x, identity, np.zeros(channels, np.float32), Form(pool=True))


@settings(max_examples=CASES // 2)
@given(batch=BATCHES, channels=CHANNELS)
@example((7, 32, 32), 16)
def test_a_residual_block_equals_xlas(batch, channels):
    def xla(x, *weights):
        hidden, _ = xla_convolution(x, *weights[:2], Form(relu=True))
        return jax.nn.relu(x) + xla_convolution(hidden, *weights[2:], Form(relu=True))[0]

    def ours(kernels):
        return lambda x, *weights: residual(x, weights[:2], weights[2:], kernels)

    arrays = draw((*batch, channels), *[(3, 3, channels, channels), (channels,)] * 2)
    expected = with_gradients(xla, *arrays)
    for kernels in (NATIVE, replace(NATIVE, native=False)):
        assert_close(with_gradients(ours(kernels), *arrays), expected)


@settings(max_examples=CASES // 2)
@given(batch=BATCHES, channels=CHANNELS.filter(lambda n: n > 3), local=st.booleans())
@example((3, 84, 84), 8, False)
@example((2, 5, 3), 3, False)
def test_the_layer_norm_equals_flaxs(batch, channels, local):
    def flax(x, scale, bias):
        norm = nn.LayerNorm(reduction_axes=(3,) if local else (1, 2, 3))
        return nn.relu(norm.apply({"params": {"scale": scale, "bias": bias}}, x))

    arrays = draw((*batch, channels), (channels,), (channels,))
    expected = with_gradients(flax, *arrays)
    for kernels in (NATIVE, Kernels()):
        ours = with_gradients(lambda *arrays, k=kernels: norm_relu(*arrays, local, k), *arrays)
        assert_close(ours, expected, 1e-4)


@pytest.mark.parametrize("channels", [3, 16, 18])
@pytest.mark.parametrize("layer", ["pool", "residual", "norm"])
def test_a_nan_is_never_lost_and_stays_in_its_own_image(layer, channels):
    """Winograd's tiles may spread it a few pixels further than XLA does."""
    x, kernel, bias = draw((3, 7, 6, channels), (3, 3, channels, channels), (channels,))

    def run(kernels):
        form, weights = Form(relu=True, pool=True, kernels=kernels), (kernel, bias)
        return {
            "pool": lambda x: convolution(x, weights, form)[0],
            "residual": lambda x: residual(x, weights, weights, kernels),
            "norm": lambda x: norm_relu(x, bias, bias, True, kernels),
        }[layer]

    ours, xla = jax.jit(run(NATIVE)), jax.jit(run(Kernels()))
    for row, column in np.ndindex(7, 6):
        spoilt = x.copy()
        spoilt[1, row, column, -1] = np.nan
        found, expected = np.isnan(ours(spoilt)), np.isnan(xla(spoilt))
        assert expected.any()
        assert found[expected].all()
        assert not found[[0, 2]].any()


def test_a_nan_in_a_gradient_reaches_the_weights():
    for channels in (3, 16):
        x, *weights = draw((2, 5, 5, channels), (3, 3, channels, channels), (channels,))
        form = Form(pool=True, kernels=NATIVE)
        y, pull_back = jax.vjp(lambda own, x=x, form=form: convolution(x, own, form)[0], weights)
        [(dkernel, dbias)] = pull_back(jnp.ones_like(y).at[1, 1, 1, 2].set(jnp.nan))
        assert np.isnan(dkernel[..., 2]).all()
        assert np.isnan(dbias).tolist() == [channel == 2 for channel in range(channels)]


X, SMALL, KERNEL, BIAS, MEANS = (2, 4, 4, 3), (2, 2, 2, 3), (3, 3, 3, 3), (3,), (2, 3)
FORM = {"stride": 1, "same": 1, "relu": 0, "pool": 1}
CALLS = {
    "convolution": ([X, KERNEL, BIAS], [SMALL, MEANS, "winners"], FORM),
    "convolution_gradients": ([X, "winners", SMALL, MEANS, KERNEL], [X, KERNEL, BIAS], FORM),
    "residual": ([X, KERNEL, BIAS, KERNEL, BIAS], [X, X], {}),
    "residual_gradients": ([X, X, X, KERNEL, KERNEL], [X, KERNEL, BIAS, KERNEL, BIAS], {}),
    "norm_relu": ([X, BIAS, BIAS], [X], {"local": 1}),
    "norm_relu_gradients": ([X, X, BIAS, BIAS], [X, BIAS, BIAS], {"local": 1}),
}


@pytest.mark.parametrize("symbol", CALLS)
def test_a_wrong_shape_in_any_array_is_an_error(symbol):
    arguments, results, numbers = CALLS[symbol]
    right = [
        np.zeros(SMALL, np.int8) if shape == "winners" else np.zeros(shape, np.float32)
        for shape in arguments + results
    ]

    def call(arrays, **changes):
        run = jax.ffi.ffi_call(target_of(symbol), arrays[len(arguments) :])
        options = {name: np.int64(value) for name, value in (numbers | changes).items()}
        return jax.block_until_ready(run(*arrays[: len(arguments)], **options))

    call(right)
    for index, array in enumerate(right):
        for wrong in (array[1:], array[..., 1:], array[None]):
            with pytest.raises(Exception, match=r"INVALID_ARGUMENT: .*(wrong shape|must)"):
                call([*right[:index], wrong, *right[index + 1 :]])
    if "stride" in numbers:
        with pytest.raises(Exception, match="stride must be positive"):
            call(right, stride=0)
