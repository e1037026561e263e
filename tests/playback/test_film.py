"""What a GIF shows when it is decoded again."""

import io

import numpy as np
import pytest
from PIL import Image, ImageSequence

from jaxrl_apdac.policies.film import gif, grey


def decoded(panels):
    """Return the film's caption strips and its panels, the latter at their original sizes."""
    with Image.open(io.BytesIO(gif(panels, 15))) as film:
        pages = np.stack([frame.convert("RGB") for frame in ImageSequence.Iterator(film)])
    shown = {}
    for place, (caption, frames) in enumerate(panels.items()):
        scale, left = 192 // frames.shape[1], 196 * place
        shown[caption] = pages[:, 20::scale, left : left + 192 : scale].astype(int)
    return pages[:, :20], shown


def shimmering_water(random, steps):
    """Frames with thousands of similar colours, which is more than a GIF's palette holds."""
    return (np.array([40, 150, 200]) + random.integers(-25, 25, (steps, 64, 64, 3))).astype("u1")


@pytest.mark.parametrize("seed", range(3))
def test_a_sprite_of_one_pixel_in_one_frame_keeps_its_colour(seed):
    random = np.random.default_rng(seed)
    frames = shimmering_water(random, 6)
    frames[random.integers(6), *random.integers(64, size=2)] = (250, 30, 10)
    _, shown = decoded({"frame": frames})
    assert np.abs(shown["frame"] - frames).max() <= 12


@pytest.mark.parametrize("seed", range(3))
def test_masks_and_captions_stay_grey_beside_frames_of_every_colour(seed):
    random = np.random.default_rng(seed)
    mask = grey(random.random((3, 32, 32)))
    captions, shown = decoded(
        {"frame": random.integers(256, size=(3, 48, 48, 3), dtype="u1"), "mask": mask}
    )
    assert np.abs(shown["mask"] - mask).max() <= 2
    assert not np.ptp(shown["mask"], axis=-1).any()
    assert not np.ptp(captions, axis=-1).any()
    assert captions.min() < 50
    assert (captions[:, 0] == 255).all()


def test_a_film_of_few_colours_is_exact():
    random = np.random.default_rng(0)
    colours = random.integers(256, size=(20, 3), dtype="u1")
    frames = colours[random.integers(20, size=(4, 16, 16))]
    np.testing.assert_array_equal(decoded({"frame": frames})[1]["frame"], frames)


def test_a_background_that_stands_still_is_stored_once():
    frames = shimmering_water(np.random.default_rng(0), 1).repeat(20, 0)
    for step, frame in enumerate(frames):
        frame[step, step] = frame[-1 - step, -1 - step] = (250, 30, 10)
    assert len(gif({"frame": frames}, 15)) < 2 * len(gif({"frame": frames[:1]}, 15))
