import jax
import numpy as np
import pytest

from jaxrl_apdac.kernels.choices import Kernels
from jaxrl_apdac.kernels.xla_convolution import depth_to_space, space_to_depth
from jaxrl_apdac.networks.layers import Conv


def test_depth_to_space_lays_channels_out_as_squares_and_undoes_space_to_depth():
    x = np.arange(8.0).reshape(1, 1, 2, 4)
    np.testing.assert_array_equal(depth_to_space(x, 2)[0, ..., 0], [[0, 1, 4, 5], [2, 3, 6, 7]])
    np.testing.assert_array_equal(space_to_depth(depth_to_space(x, 2), 2), x)


@pytest.mark.parametrize(
    ("size", "stride", "padding", "platform"),
    [
        (4, 2, "same", "cpu"),
        (3, 2, "valid", "cpu"),
        (8, 2, "valid", "gpu"),
        (5, 3, "same", "gpu"),
        (1, 2, "same", "cpu"),
        (8, 1, "same", "cpu"),
    ],
)
def test_a_strided_layer_has_the_values_and_gradients_of_xlas(size, stride, padding, platform):
    rng = np.random.default_rng(0)
    x, kernel = rng.random((2, 11, 12, 3), np.float32), rng.random((size, size, 3, 4), np.float32)
    layer = Conv(4, size, padding, kernels=Kernels.for_platform(platform), stride=stride)

    def ours(x, kernel):
        return layer.apply({"params": {"kernel": kernel, "bias": np.zeros(4, np.float32)}}, x)

    def plain(x, kernel):
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(
            x, kernel, (stride, stride), padding.upper(), dimension_numbers=layout
        )

    def value_and_gradients(convolve):
        y, pull_back = jax.vjp(convolve, x, kernel)
        return y, *pull_back(y)

    both = jax.jit(lambda: (value_and_gradients(ours), value_and_gradients(plain)))()
    for got, expected in zip(*both, strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4)
