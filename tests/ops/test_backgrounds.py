import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxrl_apdac.ops.images import add_noise, noise, shrink, swap_background


@given(st.integers(0, 255), st.integers(0, 2**32 - 1))
def test_the_swap_changes_the_most_common_grey_and_nothing_else(grey, seed):
    random = np.random.default_rng(seed)
    sprites, video = random.integers(256, size=(2, 30, 40), dtype=np.uint8)
    frame = np.where(random.random((30, 40)) < 0.4, sprites, grey).astype(np.uint8)
    swapped = jax.jit(swap_background)(frame, video)
    np.testing.assert_equal(np.asarray(swapped), np.where(frame == grey, video, frame))


def test_shrinking_weighs_each_pixel_by_the_area_that_it_covers():
    frame = np.tile(np.array([[0], [10], [100], [200], [250]], np.uint8), (1, 4))
    # (0 + 10 + 100 / 2) / 2.5 and (100 / 2 + 200 + 250) / 2.5
    assert shrink(frame, 2).tolist() == [[24, 24], [200, 200]]
    assert shrink(frame.T, 2).tolist() == [[24, 200], [24, 200]]


def test_noise_covers_all_grey_levels_evenly():
    counts = np.bincount(np.ravel(noise(jax.random.key(0), (210, 160))), minlength=256)
    assert 85 < counts.min() <= counts.max() < 180  # 131 ± 4 deviations


def test_added_noise_is_centred_on_the_pixel_and_does_not_wrap_round():
    frame, levels = np.uint8([[87, 87, 87, 87, 200]]), np.uint8([[128, 100, 255, 0, 255]])
    assert jax.jit(add_noise)(frame, levels).tolist() == [[87, 59, 214, 0, 255]]
