"""The forms that suit a GPU give plain JAX's values and gradients."""

import jax
import jax.numpy as jnp
import pytest

from jaxrl_apdac.kernels.choices import Kernels, current_platform
from jaxrl_apdac.kernels.convolution import convolution, norm_relu, residual
from jaxrl_apdac.kernels.fusing import join_arrays
from jaxrl_apdac.kernels.plain import Form
from jaxrl_apdac.networks.control import Layer, PixelAttention
from tests.kernels.comparing import assert_close, draw, with_gradients

GPU = Kernels.for_platform("gpu")
BLOCK = ((2, 4, 6, 3), (3, 3, 3, 3), (3,), (3, 3, 3, 3), (3,))


def block(kernels):
    def run(x, kernel1, bias1, kernel2, bias2):
        pooled, _ = convolution(x, (kernel1, bias1), Form(pool=True, kernels=kernels))
        return residual(pooled, (kernel1, bias1), (kernel2, bias2), kernels)

    return run


@pytest.mark.parametrize("width", [6, 5])  # an odd width cannot be folded
def test_a_pooled_convolution_and_a_residual_block_are_unchanged(width):
    arrays = draw((2, 4, width, 3), *BLOCK[1:])
    assert_close(*(with_gradients(block(kernels), *arrays) for kernels in (GPU, Kernels())))


@pytest.mark.parametrize(
    "axes", [(0, 0, 0, 0, 0), (None, None, 0, None, 0), (0, None, None, None, None)]
)
def test_each_seed_keeps_its_own_bias_under_vmap(axes):
    shapes = [
        shape if axis is None else (3, *shape) for shape, axis in zip(BLOCK, axes, strict=True)
    ]
    found = (
        jax.jit(jax.vmap(block(kernels), axes))(*draw(*shapes)) for kernels in (GPU, Kernels())
    )
    assert_close(*found)


def test_seeds_can_be_mapped_around_episodes_as_in_evaluation():
    arrays = draw((3, 2, *BLOCK[0]), *((3, *shape) for shape in BLOCK[1:]))

    def run(kernels):
        return jax.jit(jax.vmap(jax.vmap(block(kernels), (0, None, None, None, None))))(*arrays)

    assert_close(run(GPU), run(Kernels()))


def test_attention_that_sums_its_last_layer_has_the_same_weights_and_mask():
    image = jax.random.bits(jax.random.key(0), (2, 6, 6, 3), jnp.uint8)
    fused, plain = (PixelAttention((Layer(4, 3),), kernels=kernels) for kernels in (GPU, Kernels()))
    shapes, tree = jax.tree.flatten(jax.eval_shape(plain.init, jax.random.key(0), image))
    weights = tree.unflatten(draw(*(leaf.shape for leaf in shapes)))
    found = [with_gradients(lambda w, m=m: m.apply(w, image), weights) for m in (fused, plain)]
    assert_close(*found)


def test_a_norm_over_each_image_is_unchanged():
    x, scale, bias = draw((2, 4, 5, 3), (3,), (3,))
    found = [
        with_gradients(lambda *arrays, k=kernels: norm_relu(*arrays, False, k), x + 2, scale, bias)
        for kernels in (GPU, Kernels())
    ]
    assert_close(*found)


def test_gradients_are_joined_for_a_gpu_and_left_alone_on_a_cpu():
    tree = {"bias": jnp.array([1.0]), "kernel": jnp.array([[2.0, 3.0]])}
    vector, separate = join_arrays(tree, GPU)
    assert vector.tolist() == [1, 2, 3]
    assert separate(2 * vector)["kernel"].tolist() == [[4, 6]]
    assert join_arrays(tree, Kernels.for_platform("cpu"))[0] is tree


def test_the_default_device_chooses_the_kernels():
    with jax.default_device("tpu"):
        assert (current_platform(), Kernels.for_this_device()) == ("tpu", GPU)
    with jax.default_device(jax.devices("cpu")[0]):
        assert Kernels.for_this_device().native
