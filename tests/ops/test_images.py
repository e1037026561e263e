import jax
import numpy as np
import pytest

from jaxrl_apdac.ops.images import foreground, masked, median_colour, random_shift


def test_shifts_cover_every_offset_within_the_limit_and_repeat_the_edge():
    image = np.stack(np.mgrid[:7, :9], -1).astype(np.uint8)  # each pixel holds its own place
    keys = jax.random.split(jax.random.key(0), 300)
    shifted = np.asarray(jax.jit(jax.vmap(lambda key: random_shift(image, key, 2)))(keys))
    offsets = shifted[:, 3, 4].astype(int) - (3, 4)
    assert set(map(tuple, offsets)) == {(y, x) for y in range(-2, 3) for x in range(-2, 3)}
    np.testing.assert_array_equal(shifted, np.clip(image + offsets[:, None, None], 0, (6, 8)))


def test_the_median_colour_is_numpys_on_every_fourth_row_and_column():
    images = np.random.default_rng(0).integers(0, 256, (20, 10, 18, 3), np.uint8)
    images[0], images[1] = 0, 255
    expected = np.median(images[:, ::4, ::4], axis=(1, 2), keepdims=True)
    np.testing.assert_array_equal(jax.jit(median_colour)(images), expected)


def test_a_mask_dims_every_channel_and_can_follow_as_one_more():
    rng = np.random.default_rng(0)
    images, mask = rng.random((2, 3, 4, 6), np.float32), rng.random((2, 3, 4), np.float32)
    dimmed = mask[..., None] * images
    np.testing.assert_array_equal(masked(images, mask), dimmed)
    expected = np.concatenate([dimmed, mask[..., None]], -1)
    np.testing.assert_array_equal(masked(images, mask, append_mask=True), expected)


@pytest.mark.parametrize("append_mask", [False, True])
def test_masking_has_the_gradients_of_a_product(append_mask):
    rng = np.random.default_rng(1)
    images, mask = rng.random((2, 3, 4, 6), np.float32), rng.random((2, 3, 4), np.float32)
    result, pull_back = jax.vjp(lambda *x: masked(*x, append_mask=append_mask), images, mask)
    of_images, of_mask = pull_back(slope := rng.random(result.shape, np.float32))
    np.testing.assert_allclose(of_images, slope[..., :6] * mask[..., None], rtol=1e-6)
    expected = (slope[..., :6] * images).sum(-1) + slope[..., 6:].sum(-1)
    np.testing.assert_allclose(of_mask, expected, rtol=1e-5)


@pytest.mark.parametrize("platform", ["cpu", "default"])
def test_every_device_takes_the_commonest_level_for_the_background(platform, monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda x, **ways: ways[platform](x))
    frames = np.random.default_rng(0).integers(0, 256, (30, 60, 80), np.uint8)
    frames[0, :9], frames[1, :9] = 0, 255
    commonest = [np.bincount(frame[::3, ::4].ravel()).argmax() for frame in frames]
    expected = frames != np.reshape(commonest, (-1, 1, 1))
    np.testing.assert_array_equal(jax.vmap(foreground)(frames), expected)
