"""What the test sets add to a MuJoCo task's images: drawn distractors, and clips."""

import numpy as np
import pytest

from jaxrl_apdac.envs.control.drawing import _clip_frames
from jaxrl_apdac.envs.custom.mujoco_task import mujoco_task
from jaxrl_apdac.envs.episodes import Clock
from jaxrl_apdac.envs.videos.bank import Clips

pytest.importorskip("mujoco")

STREAMS = np.arange(6, dtype=np.int32)
PENDULUM = """
<mujoco><worldbody>
  <camera pos="0 -3 1" xyaxes="1 0 0 0 0 1"/>
  <geom type="plane" size="0 0 1"/>
  <geom name="post" type="box" pos="0 .5 .5" size=".1 .1 .5"/>
  <body pos="0 0 1"><joint name="j" axis="0 1 0"/>
    <geom type="capsule" fromto="0 0 0 1 0 0" size=".1"/></body>
</worldbody><actuator><motor joint="j"/></actuator></mujoco>
"""


@pytest.fixture(scope="module")
def observe():
    task = mujoco_task(PENDULUM, lambda data: 0, name="pendulum")

    def after_a_step(**view):
        env = task.make(STREAMS, image_size=32, **view)
        env.reset()
        obs = env.step(np.zeros((len(STREAMS), 1))).obs
        return np.asarray(obs["image"]), np.asarray(obs["labels"])

    return after_a_step


@pytest.mark.slow
def test_distractors_stay_behind_a_users_objects_and_more_move_no_others(observe):
    (plain, own), (few, few_labels), (many, labels) = (
        observe(extra_distractors=count) for count in (0, 4, 8)
    )
    assert [set(np.unique(x)) for x in (own, few_labels, labels)] == [
        set(range(count)) for count in (2, 6, 10)
    ]
    np.testing.assert_array_equal(labels == 1, own == 1)
    np.testing.assert_array_equal(many[labels <= 1], plain[labels <= 1])
    np.testing.assert_array_equal(many[labels <= 5], few[labels <= 5])
    assert (many != plain).any(axis=-1)[labels > 1].all()
    assert len({scene.tobytes() for scene in labels > 1}) == len(STREAMS)


@pytest.mark.slow
def test_clips_replace_the_sky_and_the_floor_and_nothing_else(observe):
    colour = np.array([1, 254, 2], np.uint8)
    clips = Clips(np.tile(colour, (3, 100, 100, 1)), np.array([0]), np.array([3]))
    (plain, labels), (image, same_labels) = observe(), observe(clips=clips)
    replaced = (image == colour).all(axis=-1)
    np.testing.assert_array_equal(labels, same_labels)
    np.testing.assert_array_equal(image[~replaced], plain[~replaced])
    assert replaced[:, [0, -1]].all()
    assert not replaced[labels > 0].any()
    assert not replaced[:, 22, 15:17].any()  # the post, which is background but no floor


def test_an_episode_plays_one_clip_a_frame_per_step_without_a_jump():
    clips = Clips(np.arange(10, dtype=np.uint8), np.array([0, 4, 5]), np.array([4, 1, 5]))
    clock = Clock.start(np.arange(40, dtype=np.int32))
    shown = np.array([_clip_frames(clips, clock._replace(step=clock.step + k)) for k in range(20)])
    assert {frozenset(episode) for episode in shown.T} == set(
        map(frozenset, (range(4), [4], range(5, 10)))
    )
    np.testing.assert_array_equal(np.abs(np.diff(shown.astype(int), axis=0)), shown[1:] != 4)
