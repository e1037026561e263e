"""Clutter, blur and MuJoCo's own renderer change the images of an episode, and nothing else."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy.ndimage import convolve

from jaxrl_apdac import InputError
from jaxrl_apdac.envs.control.tasks import BUILT_IN
from tests.april_tiny import tiny

pytest.importorskip("dm_control")


def played(task, count, side, **view):
    env = BUILT_IN[task].make(np.arange(count, dtype=np.int32), image_size=side, **view)
    actions = np.full((count, BUILT_IN[task].num_actions), 0.5)
    steps = [env.reset().obs, *(env.step(actions).obs for _ in range(3))]
    return {name: np.array([obs[name] for obs in steps]) for name in steps[0]}


def test_clutter_moves_behind_the_robot_in_its_share_of_the_episodes():
    plain, cluttered = (played("cartpole-swingup", 100, 16, clutter=share) for share in (0, 0.6))
    for name in ("state", "labels"):
        np.testing.assert_array_equal(plain[name], cluttered[name])
    changed = (plain["image"] != cluttered["image"])[0].any(-1)
    assert not changed[plain["labels"][0] > 0].any()
    hidden = changed.any((1, 2))
    assert 45 < hidden.sum() < 75
    skies = np.float32(cluttered["image"][:, hidden, :3, :, -3:])
    assert (skies[0] != skies[3]).any((1, 2, 3)).all()
    assert skies[0].mean((1, 2)).std(0).min() > 30


def test_blur_spills_up_to_a_quarter_of_a_pixel_each_way_in_its_share_of_the_frames():
    plain, blurred = (played("cartpole-swingup", 25, 16, blur=share) for share in (0, 0.6))
    for name in ("state", "labels"):
        np.testing.assert_array_equal(plain[name], blurred[name])
    sharp, soft = (
        np.float32(x["image"][..., -3:]).reshape(-1, 16, 16, 3) for x in (plain, blurred)
    )
    spills = np.linspace(0, 0.25, 251)
    kernels = [np.outer(*2 * [[x, 1 - 2 * x, x]])[None, ..., None] for x in spills]
    errors = np.array(
        [abs(convolve(sharp, k, mode="nearest") - soft).max((1, 2, 3)) for k in kernels]
    )
    assert errors.min(0).max() < 1
    found = spills[errors.argmin(0)]
    assert 45 < np.count_nonzero(found) < 75
    assert found.max() > 0.2


@pytest.mark.parametrize("name", ["clutter", "blur"])
def test_only_a_mujoco_scene_takes_clutter_and_blur(name):
    with pytest.raises(InputError, match=f"--{name} does not apply to --env navworld"):
        tiny(**{name: 0.5})


def compare_renderers(task):
    """Run as a program, since MuJoCo chooses its OpenGL once in a process."""
    ours, stock = (played(task, 2, 64, stock=stock) for stock in (False, True))
    for name in ("state", "labels"):
        np.testing.assert_array_equal(ours[name], stock[name])
    # dm_control's robots are orange and Jaco's target is red, and all else is blue or grey.
    red, _, blue = np.moveaxis(np.int32(stock["image"][0, ..., -3:]), -1, 0)
    labels, is_warm = ours["labels"][0], red > blue + 20
    expected = labels == 7 if task == "jaco" else labels > 0
    assert (is_warm & expected).sum() > 0.6 * (is_warm | expected).sum()


@pytest.mark.slow
@pytest.mark.parametrize("task", ["jaco", "walker-walk"])
def test_mujoco_draws_the_objects_where_the_ray_caster_does(task):
    code = f"from tests.envs.test_backdrops import *; compare_renderers({task!r})"
    env = {"MUJOCO_GL": "egl"} | dict(os.environ)
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    if "needs OpenGL" in done.stderr:
        pytest.skip("there is no OpenGL")
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_without_opengl_the_set_says_how_to_get_it_and_nothing_is_written(spawn, tmp_path):
    words = "evaluate", "pretrained:walker", "--sets", "inter", "mujoco", "--out", tmp_path / "out"
    command = spawn(*words, env=os.environ | {"MUJOCO_GL": "off"})
    assert "MUJOCO_GL=egl" in command.communicate()[0]
    assert command.returncode == 2
    assert not list(tmp_path.iterdir())
