from functools import partial

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.families.april.control import control_trainer
from jaxrl_apdac.families.april.control_settings import CONTROL
from jaxrl_apdac.kernels.choices import Kernels
from jaxrl_apdac.networks.control import (
    Actor,
    Layer,
    PixelActor,
    PixelAttention,
    StateActor,
    normalize_state,
)
from jaxrl_apdac.networks.descriptions import same_networks
from jaxrl_apdac.ops.returns import Moments
from jaxrl_apdac.ops.trees import size_of
from jaxrl_apdac.runs.migrate import complete_network
from jaxrl_apdac.training.execution import Execution


def random_weights(module, *inputs):
    rng, shapes = np.random.default_rng(0), jax.eval_shape(module.init, jax.random.key(0), *inputs)
    return jax.tree.map(lambda x: rng.normal(size=x.shape).astype(np.float32), shapes)


def test_states_are_standardised_and_clipped_at_five_deviations():
    moments = Moments(1.0, jnp.array([1.0, 0, 2]), jnp.array([4.0, 1, 0]))
    np.testing.assert_allclose(normalize_state(moments, jnp.array([[2.0, -9, 2]])), [[0.5, -5, 0]])


def test_scaled_uniform_attention_passes_the_state_unchanged():
    state = np.float32([[1, -2, 3, 0.5]])
    scaled, plain = StateActor(2, (8,), True), StateActor(2, (8,), False)
    weights = random_weights(plain, state, state)
    np.testing.assert_allclose(
        jax.jit(scaled.apply)(weights, state, np.full((1, 4), 0.25, np.float32)),
        jax.jit(plain.apply)(weights, state, np.ones((1, 4), np.float32)),
        rtol=1e-5,
    )


@pytest.mark.parametrize("centre", [True, False])
def test_a_strided_mask_covers_an_odd_image_and_ignores_brightness_only_if_centred(centre):
    module = PixelAttention((Layer(4, 4, 2),), centre, local_norm=False, kernels=Kernels())
    image = np.random.default_rng(0).integers(0, 100, (1, 9, 9, 3), np.uint8)
    dark, bright = jax.jit(module.apply)(random_weights(module, image), np.r_[image, image + 150])
    assert dark.shape == (9, 9)
    assert np.allclose(dark, bright, atol=1e-4) == centre


@pytest.mark.parametrize(
    ("env", "flattened", "attention"),
    [("navworld", 48 * 48 * 32, 50), ("jaco", 88 * 88 * 32, 50), ("walker", 9 * 9 * 4, 56)],
)
def test_the_full_networks_have_the_papers_sizes(env, flattened, attention):
    full = CONTROL.resolve(env, preset="full")
    shapes = control_trainer(full, Execution.choose())[0].shapes["pixel"]
    assert shapes["actor"]["dense1"]["kernel"].shape == (flattened, 256)
    assert size_of(shapes["attention"]) // 1000 == attention


@pytest.mark.parametrize("mask_channel", [True, False])
def test_only_a_mask_channel_shows_an_object_that_has_the_backgrounds_colour(mask_channel):
    actor = PixelActor(2, (Layer(4, 3),), (8,), kernels=Kernels(), mask_channel=mask_channel)
    images, masks = np.full((2, 6, 6, 3), 90, np.uint8), np.zeros((2, 6, 6), np.float32)
    masks[0, 1, 1] = masks[1, 4, 4] = 1
    first, second = jax.jit(actor.apply)(random_weights(actor, images, masks), images, masks)
    assert np.allclose(first, second) != mask_channel


@pytest.mark.parametrize("option", ["mask_channel", "silhouettes", "centre", "layer_norm"])
def test_a_network_that_does_not_record_a_later_option_does_not_have_it(option):
    def entry(**options):
        if option in ("mask_channel", "silhouettes"):
            return {"standard": {"kind": "control", "pixel": options}}
        return {"standard": {"kind": "dueling", **options}}

    complete_network(older := entry())
    assert same_networks(older, entry(**{option: False}))
    assert not same_networks(older, entry(**{option: True}))


@pytest.mark.parametrize("stride", [1, 3])
def test_the_mask_and_its_gradient_on_a_cpu_equal_those_of_plain_jax(stride):
    image = np.random.default_rng(0).integers(0, 256, (2, 10, 10, 3), np.uint8)
    plain, tuned = (
        PixelAttention((Layer(4, 3, stride),), kernels=kernels)
        for kernels in (Kernels(), Kernels.for_platform("cpu"))
    )

    def mask_and_gradient(module):
        mask, pull_back = jax.vjp(lambda w: module.apply(w, image), random_weights(plain, image))
        return mask, pull_back(jnp.float32(image[..., 0] / 255))

    results = [jax.jit(mask_and_gradient, static_argnums=0)(module) for module in (plain, tuned)]
    chex.assert_trees_all_close(*results, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("frames", [2, 3])
def test_each_stacked_frame_gets_the_mask_that_it_would_get_alone(frames):
    images = np.random.default_rng(0).integers(0, 256, (frames, 5, 9, 9, 3), np.uint8)
    single = PixelAttention((Layer(4, 4, 2),))
    weights = random_weights(single, images[0])
    masks = jax.jit(single.clone(frames=frames).apply)(weights, np.concatenate(images, -1))
    expected = [jax.jit(single.apply)(weights, image) for image in images]
    np.testing.assert_allclose(masks, np.stack(expected, -1), atol=1e-5)


def test_an_actor_of_silhouettes_sees_which_frame_is_which_and_nothing_of_the_image():
    rng, actor = np.random.default_rng(0), PixelActor(2, (Layer(4, 3),), (8,), silhouettes=True)
    image, other = rng.integers(0, 256, (2, 1, 6, 6, 6), np.uint8)
    masks = rng.random((1, 6, 6, 2), np.float32)
    act = partial(jax.jit(actor.apply), random_weights(actor, image, masks))
    np.testing.assert_array_equal(act(image, masks), act(other, masks))
    assert not np.allclose(act(image, masks), act(image, masks[..., ::-1]))


@pytest.mark.parametrize(("channels", "masks"), [(3, 1), (4, 1), (6, 1), (6, 3)])
def test_masks_along_a_last_axis_are_refused_unless_there_is_one_for_each_frame(channels, masks):
    class Stray(nn.Module):
        def __call__(self, images):
            return jnp.ones((*images.shape[:3], masks))

    with pytest.raises(InputError, match="the attention"):
        Actor(PixelActor(1), Stray()).attend({"attention": {}}, jnp.zeros((2, 5, 5, channels)))
