"""dm_control's tasks by name, against dm_control itself."""

import importlib.util
from dataclasses import replace

import numpy as np
import pytest

from jaxrl_apdac.envs.control.suite import SUITE
from jaxrl_apdac.envs.control.task import View
from jaxrl_apdac.envs.control.tasks import TASKS
from jaxrl_apdac.envs.episodes import Clock, episode_seed
from jaxrl_apdac.families.april.control_settings import CONTROL

pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("dm_control"), reason="needs dm_control"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:dm_control"),
]
SLOW = pytest.mark.slow
STREAMS = np.arange(4, dtype=np.int32)
ROWS = np.ones(len(STREAMS), bool)


@pytest.fixture
def original(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "off")
    from dm_control import suite

    return lambda name, seed: suite.load(*name.split("-"), task_kwargs={"random": seed})


def begun(name):
    """The simulations alone. Nothing is drawn, so nothing is compiled."""
    world = SUITE[name].world(len(STREAMS), View(1, None, 0), 2)._world
    world.begin(ROWS, Clock.start(STREAMS))
    return world


def script(name):
    """Random actions that each last a few steps, which is violent enough to earn sparse rewards."""
    task, rng = SUITE[name], np.random.default_rng(0)
    shape = (task.time_limit, len(STREAMS), task.num_actions)
    return rng.uniform(-2, 2, shape).clip(-1, 1).astype(np.float32).repeat(3, 0)[: task.time_limit]


@pytest.mark.parametrize(
    "name", [name if name == "reacher-easy" else pytest.param(name, marks=SLOW) for name in SUITE]
)
def test_whole_episodes_have_dm_controls_start_rewards_and_length(original, name):
    task, world, actions = SUITE[name], begun(name), script(name)
    ours = np.array([world.advance(ROWS, action)[0] for action in actions])
    assert world.state().shape == (len(STREAMS), task.object_matrix.shape[1])
    for row in STREAMS:
        env = original(name, episode_seed(row, 0))
        env.reset()
        steps = [env.step(action) for action in actions[:, row].repeat(task.action_repeat, 0)]
        assert [step.last() for step in steps] == 999 * [False] + [True]
        theirs = np.reshape([step.reward for step in steps], (-1, task.action_repeat)).sum(1)
        np.testing.assert_allclose(ours[:, row], theirs, atol=1e-9)
    assert np.ptp(ours) > 0.1


@SLOW
@pytest.mark.parametrize("name", [name for name in SUITE if name not in ("walker-stand",)])
def test_every_object_is_seen_and_a_snapshot_continues_the_episode(name):
    task, actions = replace(SUITE[name], time_limit=6), script(name)
    env, resumed = (task.make(STREAMS, image_size=64) for _ in range(2))
    env.reset()
    labels = [env.step(action).obs["labels"] for action in actions[:4]]
    assert set(np.unique(labels)) == set(range(task.task_objects + 1))
    resumed.restore(env.snapshot(), lambda share: None)
    for action in actions[4:8]:
        ours, theirs = env.step(action), resumed.step(action)
        np.testing.assert_array_equal(ours.reward, theirs.reward)
        for part in ours.obs:
            np.testing.assert_array_equal(ours.obs[part], theirs.obs[part])


def test_reachers_state_ends_with_its_target(original):
    env = original("reacher-easy", episode_seed(0, 0))
    env.reset()
    target = env.physics.named.data.geom_xpos["target", :2]
    assert begun("reacher-easy").state()[0, -2:] == pytest.approx(target)


@SLOW
@pytest.mark.parametrize(("name", "speed"), [("walker-walk", 1.0), ("cheetah-run", 5.0)])
def test_a_runners_speed_shows_in_its_labels_and_the_distance_run_does_not(name, speed):
    world = SUITE[name].world(len(STREAMS), View(64, None, 0), 1)._world
    world.begin(ROWS, clock := Clock.start(np.zeros_like(STREAMS)))
    along_x = world._model.joint("rootx").id
    world._batch.qpos[1, along_x] += 30
    world._batch.qvel[2, along_x] += speed
    world._batch.forward()
    columns = [np.nonzero(labels)[1].mean() for labels in np.asarray(world.draw(ROWS, clock)[1])]
    assert columns[1] == pytest.approx(columns[0], abs=0.1)
    assert columns[2] > columns[0] + 3
    assert world.state()[1] == pytest.approx(world.state()[0])


def test_a_run_on_a_users_task_of_the_same_name_is_not_taken_for_dm_controls():
    ours = SUITE["reacher-easy"]
    theirs = replace(TASKS["navworld"], name=ours.name)
    assert CONTROL.stored_environment(CONTROL.resolve(ours.name, "april").recorded) is ours
    assert CONTROL.stored_environment(CONTROL.resolve(theirs, "april").recorded) is None
