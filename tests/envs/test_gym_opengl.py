"""Gymnasium's MuJoCo environments draw their own frames, whatever others are made or closed."""

import gc
import importlib.util
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers

from jaxrl_apdac.envs.custom.gym_batch import GymGame
from jaxrl_apdac.envs.episodes import episode_seed

_NO_GL = 77
thread = threading.local()


class Viewer:
    """Like Gymnasium's, it draws and deletes in the thread's context, whoever made that."""

    def __init__(self, level, contexts):
        self.context, self.contexts = {"level": level}, contexts
        contexts.append(self.context)
        self.make_context_current()

    def make_context_current(self):
        thread.context = self.context

    def close(self):
        for context in self.contexts:  # as `glfw.terminate` does
            context["level"] = 0

    def __del__(self):
        getattr(thread, "context", {})["level"] = 0


class Arm(gymnasium.Env):
    observation_space = spaces.Box(0, 255, (2, 2), np.uint8)
    action_space = spaces.Discrete(2)

    def __init__(self, contexts):
        viewer = Viewer(len(contexts) + 1, contexts)
        self.mujoco_renderer = SimpleNamespace(viewer=viewer, _viewers={"rgb_array": viewer})
        self.cycle = self

    def reset(self, *, seed=None, options=None):
        gc.collect(1)
        return np.full((2, 2), thread.context["level"], np.uint8), {}

    def step(self, action):
        return self.reset()[0], 0, False, False, {}

    def close(self):
        for viewer in self.mujoco_renderer._viewers.values():
            viewer.close()


@pytest.mark.parametrize("elsewhere", [False, True], ids=["on its thread", "on another"])
def test_closing_one_batch_leaves_each_environment_of_another_its_own_frames(elsewhere):
    contexts = []
    game = GymGame(lambda: wrappers.TimeLimit(Arm(contexts), 9))
    kept = game.make([0, 1])
    with ThreadPoolExecutor(1) as other:
        closed = other.submit(game.make, [2]).result() if elsewhere else game.make([2])
    # Two environments were made to try the game out.
    assert kept.reset().obs[:, 0, 0, 0].tolist() == [3, 4]
    closed.close()
    del closed
    gc.collect()
    assert kept.step([0, 0]).obs[:, 0, 0, 0].tolist() == [3, 4]
    assert contexts[4]["level"] == (5 if elsewhere else 0)


def reacher():
    # By default the camera faces wherever the arm happened to be when it was first drawn.
    view = {"width": 32, "height": 32, "default_camera_config": {"lookat": np.zeros(3)}}
    env = gymnasium.make("Reacher-v5", render_mode="rgb_array", **view)
    return wrappers.DiscretizeAction(wrappers.AddRenderObservation(env), 2)


def compare_real_frames():
    try:
        alone = reacher()
    except (ImportError, AttributeError, RuntimeError):
        sys.exit(_NO_GL)
    seed = episode_seed(0, 0)
    expected = [alone.reset(seed=seed)[0], *(alone.step(1)[0] for _ in range(3))]
    assert np.std(expected) > 10
    game = GymGame(reacher)
    env = game.make([0, 1])
    frames = [env.reset().obs[0]]
    for _ in range(3):
        game.make([2]).reset()
        gc.collect()
        frames.append(env.step([1, 0]).obs[0])
    np.testing.assert_array_equal(frames, expected)


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("imageio"), reason="Gymnasium needs imageio")
def test_reachers_frames_are_those_of_an_environment_that_runs_alone():
    command = [sys.executable, "-m", "tests.envs.test_gym_opengl"]
    done = subprocess.run(command, env={"MUJOCO_GL": "egl"} | dict(os.environ), check=False)
    if done.returncode == _NO_GL:
        pytest.skip("needs OpenGL")
    assert done.returncode == 0


if __name__ == "__main__":
    compare_real_frames()
