"""Gymnasium environments as APRiL's tasks, and APRiL's tasks as Gymnasium environments."""

import importlib
import importlib.util
import re
import subprocess
import sys
import warnings
from pathlib import Path

import chex
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import TimeLimit

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.envs.control import as_gymnasium
from jaxrl_apdac.envs.control.task import UNSEEN
from jaxrl_apdac.envs.control.tasks import TASKS
from jaxrl_apdac.envs.custom.gym_task import gymnasium_task
from tests.envs.control_play import SCRIPTED, first_episodes
from tests.envs.toys import Marker

MATRIX = [[0, 0, 1], [1, 1, 0]]
STREAMS = np.array([4, 9], np.int32)
SLOW = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not importlib.util.find_spec("dm_control"), reason="needs the control extra"
    ),
]


def marker_task(matrix=MATRIX, options=None, **parts):
    options = {"name": "marker"} | (options or {})
    return gymnasium_task(lambda: TimeLimit(Marker(**parts), 3), matrix, **options)


def play(env, steps):
    return [env.reset(), *(env.step([[-1, 1], [0.5, -7]]) for _ in range(steps))]


def test_a_task_takes_its_shapes_from_the_environment():
    task = marker_task(options={"distractors": 1})
    assert (task.image_shape, task.image_size, task.channels, task.frames) == ((6, 9), 6, 1, 1)
    assert (task.num_actions, task.time_limit, task.task_objects) == (2, 3, 1)
    assert not task.has_distractors
    for size, shape in [(6, (2, 6, 9)), (UNSEEN, (2, 1, 1))]:
        obs = task.make(STREAMS, image_size=size).reset().obs
        chex.assert_trees_all_equal_shapes_and_dtypes(obs, task.spec(size).blank_obs(2))
        assert obs["labels"].shape == shape
    with pytest.raises(InputError, match="6 high and 9 wide, so image_size cannot be 40"):
        task.spec(40)


def test_actions_are_stretched_and_a_time_limit_keeps_the_last_observation():
    steps = play(marker_task().make(STREAMS, image_size=6), 3)
    # The bounds are 0 to 10 and -4 to 2; -7 is clipped to -1.
    assert steps[3].final_obs["state"].tolist() == [[0, 2, 3], [7.5, -4, 3]]
    assert steps[3].final_obs["labels"][0, 0].argmax() == 3
    assert [step.obs["labels"][0, 0].argmax() for step in steps] == [0, 1, 2, 0]
    assert [step.info["time"][0] for step in steps] == [0, 1, 2, 0]
    assert [step.truncated[0] for step in steps] == [False, False, False, True]


def test_a_scene_can_be_replayed_by_its_number_and_a_snapshot_continued():
    task = marker_task()
    env, twin = (task.make(STREAMS, image_size=6) for _ in range(2))
    steps = play(env, 5)
    second = task.make(STREAMS, image_size=6, first_episode=[1, 1]).reset()
    chex.assert_trees_all_equal(second.obs, steps[3].obs)
    assert (steps[0].obs["image"] != steps[3].obs["image"]).any()
    chex.assert_trees_all_equal(twin.restore(env.snapshot(), lambda share: None).obs, steps[5].obs)
    chex.assert_trees_all_equal(twin.step(np.ones((2, 2))), env.step(np.ones((2, 2))))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": None}, r"Dict with state, image and labels, got \['image', 'state'\]"),
        ({"labels": spaces.Box(0, 2, (9, 6), int)}, r"image's shape \(6, 9\), got int64 with"),
        ({"labels": spaces.Box(0, 2, (6, 9))}, "labels must be integers.*got float32"),
        ({"image": spaces.Box(0, 1, (6, 9))}, "image must be a Box of uint8"),
        ({"state": spaces.Box(0, 1, (3, 1))}, "state must be a Box of floats with one axis"),
        ({"action": spaces.Box(-np.inf, 1, (2,))}, "Box of floats with finite bounds"),
        ({"action": spaces.Discrete(2)}, "Box of floats with finite bounds, got Discrete"),
        ({"matrix": np.transpose(MATRIX)}, r"shape \(objects, 3\).*got \(3, 2\)"),
        ({"matrix": [[1], [0, 1]]}, r"shape \(objects, 3\)"),
        ({"matrix": np.zeros((2, 3))}, "at least one 1"),
        ({"matrix": [[0, 0, 2], [1, 1, 0]]}, "only 0 and 1"),
        ({"matrix": np.ones((256, 3))}, "255 rows"),
        ({"matrix": MATRIX[:1]}, r"from 0 \(background\) to 1 .*got 0 to 2"),
        ({"options": {"name": "../up"}}, "name must be letters"),
        ({"options": {"name": "NavWorld"}}, "built-in task"),
        ({"options": {"distractors": 2}}, "below the 2 objects"),
        ({"options": {"value_range": (1, 0)}}, r"\(lowest, highest\)"),
    ],
)
def test_a_wrong_declaration_is_refused_with_what_was_expected(changes, message):
    with pytest.raises(InputError, match=message):
        marker_task(**changes)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda obs: obs["image"], "must hold state, image and labels, got ndarray"),
        (lambda obs: obs | {"state": np.zeros(4)}, r"state must be floating of shape \(3,\)"),
        (lambda obs: obs | {"state": np.full(3, np.nan)}, "state must be finite"),
        (lambda obs: obs | {"labels": obs["labels"] * 128}, "got 0 to 256"),
        (lambda obs: obs | {"labels": obs["labels"] - 1}, "got -1 to 1"),
        (lambda obs: obs | {"labels": obs["labels"] / 1}, "labels must be integer"),
    ],
)
def test_a_wrong_observation_is_refused_at_any_step(spoil, message):
    env = marker_task(spoil=spoil).make(STREAMS, image_size=6)
    with pytest.raises(InputError, match=message):
        play(env, 2)


def test_the_documented_navworld_passes_through_gymnasium_and_can_be_solved():
    page, names = (Path(__file__).parents[2] / "docs/own-environments.md").read_text(), {}
    exec(next(x for x in re.findall(r"```python\n(.*?)```", page, re.S) if "NavWorld" in x), names)
    task, original = names["task"], TASKS["navworld"]
    assert task.spec(task.image_size) == original.spec(60)
    assert (task.time_limit, task.task_objects) == (20, 2)
    np.testing.assert_array_equal(task.object_matrix, original.object_matrix)
    returns, arrived = first_episodes(task.make(range(8), image_size=60), SCRIPTED["navworld"])
    assert (returns.tolist(), arrived.all()) == ([1] * 8, True)


@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        ("NavWorld", {}, (60, 60, 3)),
        ("NavWorld", {"image_only": True}, (60, 60, 3)),
        pytest.param(
            "JacoReach", {"image_size": 48, "extra_distractors": 2}, (48, 48, 3), marks=SLOW
        ),
        pytest.param("Walker2D", {}, (40, 40, 6), marks=SLOW),
    ],
)
def test_registered_environments_pass_gymnasiums_checks(name, options, shape):
    env = gymnasium.make(f"jaxrl_apdac/{name}-v0", render_mode="rgb_array", **options)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*observation space m.*infinity")
        check_env(env.unwrapped)
    env.reset(seed=0)
    obs = env.step(env.action_space.sample())[0]
    image = obs if options.get("image_only") else obs["image"]
    assert image.shape == shape
    np.testing.assert_array_equal(env.render(), image[..., -3:])


def test_gymnasiums_navworld_shows_the_arrival_and_stops_at_its_time_limit():
    env = gymnasium.make("jaxrl_apdac/NavWorld-v0")
    env.reset(seed=1)
    assert [env.step(np.zeros(2, "f4"))[3] for _ in range(20)] == [False] * 19 + [True]
    (obs, _), terminated = env.reset(seed=1), False
    while not terminated:
        action = SCRIPTED["navworld"](obs["state"][None])[0]
        obs, reward, terminated, truncated, _ = env.step(action)
        assert not truncated
    assert reward == 1
    assert np.linalg.norm(obs["state"][:2] - obs["state"][2:4]) <= 0.2


@pytest.mark.filterwarnings("error")
def test_registering_again_changes_nothing():
    before = dict(gymnasium.registry)
    importlib.reload(as_gymnasium)
    assert all(spec is before[name] for name, spec in gymnasium.registry.items())


@pytest.mark.slow
def test_only_the_registration_module_registers_and_it_loads_no_simulator():
    program = """
import sys, gymnasium
import jaxrl_apdac, jaxrl_apdac.envs.custom.gym_batch, jaxrl_apdac.envs.custom.gym_task
import jaxrl_apdac.envs.custom.mujoco_task
ours = lambda: [name for name in gymnasium.registry if "jaxrl" in name]
assert not ours()
gymnasium.make("jaxrl_apdac.envs.control.as_gymnasium:jaxrl_apdac/NavWorld-v0")
assert len(ours()) == 3 and not {"mujoco", "envpool"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
