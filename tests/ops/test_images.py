import jax
import numpy as np

from jaxrl_apdac.ops.images import masked, median_colour, random_shift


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
