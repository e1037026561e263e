"""Users' MuJoCo scenes. Each scene that is drawn compiles for seconds, so few are."""

import copy
import re
import sys
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.envs.control.task import View
from jaxrl_apdac.envs.custom.mujoco_camera import Framing
from jaxrl_apdac.envs.custom.mujoco_model import Colours, control_ranges, find_objects
from jaxrl_apdac.envs.custom.mujoco_task import mujoco_task
from jaxrl_apdac.envs.episodes import Clock
from jaxrl_apdac.families.registry import resolve

mujoco = pytest.importorskip("mujoco")

STREAMS = np.array([3, -8, 11], np.int32)
SIZE = 48
ZOO = """
<mujoco>
  <asset><material name="glass" rgba="1 1 1 0"/></asset>
  <default><geom contype="0" conaffinity="0"/></default>
  <option gravity="0 0 0"/>
  <worldbody>
    <camera name="far" pos="0 0 50"/>
    <camera name="near" pos="0 -3 2" xyaxes="1 0 0 0 1 2" fovy="40"/>
    <geom type="plane" size="2 2 1"/>
    <body pos="0 -.5 .3"><geom type="box" size=".05 .05 .4"/></body>
    <geom type="ellipsoid" size="1 1 1" group="3"/>
    <geom size=".9" rgba="1 1 1 0"/>
    <geom size=".8" material="glass"/>
    <body name="junk" pos=".7 0 .9"><freejoint/><geom type="box" size=".2 .15 .1"/></body>
    <body pos="-.6 0 .3">
      <joint name="rail" type="slide" axis="1 0 0"/>
      <inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>
      <body>
        <joint name="turn" axis="0 1 0"/>
        <geom type="cylinder" size=".2 .15"/>
        <body pos="0 0 .3"><geom size=".12"/>
          <body><joint type="ball"/><geom type="capsule" fromto="0 0 0 0 0 .5" size=".08"/></body>
        </body>
      </body>
    </body>
    <body mocap="true" pos=".5 0 .25"><geom type="ellipsoid" size=".3 .15 .2"/></body>
  </worldbody>
  <actuator>
    <position joint="rail" ctrlrange="0 .4" kp="500"/>
    <general joint="turn" dyntype="filter" dynprm=".1" gear="5"/>
  </actuator>
</mujoco>
"""
ZOO_LABELS = [0, 0, 0, 0, 0, 4, 1, 1, 2, 3, 0]
"""By geom, and last for the sky. The world's own geoms come first."""


def scene(world="", assets="", joint='type="hinge"', motor="<motor joint='j'/>"):
    return f"""<mujoco><asset>{assets}</asset><worldbody>{world}
    <body name="arm"><joint name="j" {joint}/><geom size=".1" pos=".3 0 0"/></body>
    </worldbody><actuator>{motor}</actuator></mujoco>"""


def task_of(xml, reward=lambda data: 0, **options):
    return mujoco_task(xml, reward, name="scene", **options)


def tumble(data, rng):
    data.qvel[:] = rng.normal(size=data.model.nv)
    mujoco.mj_integratePos(data.model, data.qpos, data.qvel, 0.2)
    data.mocap_pos[0, 1] = rng.uniform(-0.3, 0.3)


@pytest.fixture(scope="module")
def zoo():
    options = {"reset": tumble, "camera": "near", "distractors": ["junk"], "time_limit": 4}
    return task_of(ZOO, lambda data: data.ctrl @ [1, 10] + 100 * data.time, **options)


@pytest.fixture(autouse=True)
def _no_rank_promotion():
    with jax.numpy_rank_promotion("raise"):
        yield


def play(env, steps, seed=0):
    script = np.random.default_rng(seed).uniform(-1, 1, (steps, 3, 2))
    return [env.reset(), *map(env.step, script)]


def data_of(model, physics):
    data = mujoco.MjData(model)
    mujoco.mj_setState(model, data, physics.view(float), mujoco.mjtState.mjSTATE_INTEGRATION)
    mujoco.mj_forward(model, data)
    return data


def mujocos_geoms(model, data, camera):
    """The geom that `mj_ray` meets at each pixel, or -1."""
    ticks = np.tan(np.deg2rad(model.cam_fovy[camera]) / 2) * ((2 * np.arange(SIZE) + 1) / SIZE - 1)
    eye, rotation = data.cam_xpos[camera], data.cam_xmat[camera].reshape(3, 3)
    hits, groups = np.zeros((SIZE, SIZE, 1), np.int32), np.uint8([1, 1, 1, 0, 0, 0])
    for row, column in np.ndindex(SIZE, SIZE):
        ray = rotation @ [ticks[column], -ticks[row], -1]
        mujoco.mj_ray(model, data, eye, ray, groups, True, -1, hits[row, column])
    return hits[..., 0]


def test_joints_belong_to_the_nearest_drawn_link_and_distractors_come_last(zoo):
    # State: free 15, slide 2, hinge 3, ball 9, mocap 9, activation 1. The slide's body is undrawn.
    owners = [4] * 15 + [1] * 5 + [2] * 9 + [3] * 9 + [0]
    np.testing.assert_array_equal(zoo.object_matrix, np.eye(5)[owners].T[1:])
    assert (zoo.task_objects, zoo.num_actions, zoo.has_distractors) == (3, 2, True)


def test_labels_and_state_agree_with_mujocos_own_geometry(zoo):
    env, model = zoo.make(STREAMS, image_size=SIZE), mujoco.MjModel.from_xml_string(ZOO)
    obs = play(env, 3)[-1].obs
    chex.assert_trees_all_equal_shapes_and_dtypes(obs, zoo.spec(SIZE).blank_obs(3))
    for row, physics in enumerate(env.snapshot()["physics"]):
        data = data_of(model, physics)
        expected = np.array(ZOO_LABELS)[mujocos_geoms(model, data, camera=1)]
        assert np.bincount(expected.ravel(), minlength=5).min() > 10
        assert (obs["labels"][row] != expected).sum() <= 1
        junk, angle = data.body("junk"), data.joint("turn").qpos[0]
        ball = data.xmat[5].reshape(3, 3).T @ data.xmat[6].reshape(3, 3)
        parts = [
            *(junk.xpos, junk.xmat[0::3], junk.xmat[1::3], data.qvel[:6]),
            [data.qpos[7], data.qvel[6], np.cos(angle), np.sin(angle), data.qvel[7]],
            *(ball[:, 0], ball[:, 1], data.qvel[8:], data.mocap_pos[0], [1, 0, 0, 0, 1, 0]),
            data.act,
        ]
        np.testing.assert_allclose(obs["state"][row], np.concatenate(parts), atol=1e-6)


def test_actions_span_the_control_ranges_and_a_step_lasts_a_twentieth_of_a_second(zoo):
    env = zoo.make(STREAMS, image_size=SIZE)
    before = env.reset()
    after = env.step([[-1, 0.5], [1, -3], [0, 0]], np.array([True, True, False]))
    # The controls are (0, 0.5) and (0.4, -1), and 100 times the time is 5.
    assert after.reward.tolist() == pytest.approx([10, -4.6, 0])
    np.testing.assert_array_equal(after.obs["state"][2], before.obs["state"][2])


def test_a_scene_and_its_look_depend_on_stream_and_episode_alone(zoo):
    steps = play(zoo.make(STREAMS, image_size=SIZE), 4)
    again = zoo.make(STREAMS[::-1], image_size=SIZE, first_episode=[1, 1, 1], threads=2).reset()
    chex.assert_trees_all_equal(jax.tree.map(lambda x: x[::-1], again.obs), steps[4].obs)
    assert steps[4].truncated.all()
    sky = [np.asarray(obs["image"])[0, 0, 0].tolist() for obs in (steps[0].obs, *steps[4][::5])]
    assert sky[0] == sky[2] != sky[1]


def test_a_snapshot_continues_bit_for_bit(zoo):
    env, twin = (zoo.make(STREAMS, image_size=SIZE) for _ in range(2))
    last = play(env, 6)[-1]
    chex.assert_trees_all_equal(twin.restore(env.snapshot(), lambda share: None).obs, last.obs)
    for _ in range(3):
        chex.assert_trees_all_equal(twin.step(np.ones((3, 2))), env.step(np.ones((3, 2))))


@pytest.mark.slow
def test_the_documented_reacher_is_framed_whole_and_can_be_solved():
    page, names = (Path(__file__).parents[2] / "docs/own-environments.md").read_text(), {}
    exec(next(x for x in re.findall(r"```python\n(.*?)```", page, re.S) if "<mujoco>" in x), names)
    env = names["task"].make(range(64), image_size=64)
    step, arrived = env.reset(), np.zeros(64, bool)
    labels = np.asarray(step.obs["labels"])
    assert not labels[:, (0, -1)].any()
    assert not labels[:, :, (0, -1)].any()
    assert all(np.median((labels == label).sum((1, 2))) > 15 for label in (1, 2, 3))
    for _ in range(49):
        state = step.obs["state"]
        angles, (x, y) = np.arctan2(state[:, [1, 4]], state[:, [0, 3]]), state[:, 6:8].T
        elbow = 2 * np.arccos(np.hypot(x, y) / 0.8)
        error = np.column_stack([np.arctan2(y, x) - elbow / 2, elbow]) - angles
        step = env.step(3 * np.angle(np.exp(1j * error)) - 0.3 * state[:, [2, 5]], ~arrived)
        arrived |= step.terminated
    assert arrived.mean() > 0.9


@pytest.mark.slow
def test_a_mesh_is_a_solid_that_the_camera_follows_in_two_frames():
    corners = [(x, y, z) for x in (0.5, 1.5) for y in (-0.1, 0.1) for z in (-0.1, 0.1)]
    mesh = f'<mesh name="rod" vertex="{" ".join(map(str, np.ravel(corners)))}"/>'
    xml = scene(
        assets=mesh, joint='type="slide" axis="1 0 0"', motor='<motor joint="j" gear="2e3"/>'
    )
    xml = xml.replace('size=".1" pos=".3 0 0"', 'name="rod" type="mesh" mesh="rod"')
    with pytest.warns(UserWarning, match="capsules are drawn for the mesh geoms 'rod'"):
        task = task_of(xml, two_frames=True)
    env = task.make(STREAMS, image_size=SIZE)
    steps = [env.reset(), *(env.step(np.ones((3, 1))) for _ in range(20))]
    assert (task.frames, steps[-1].obs["image"].shape) == (2, (3, SIZE, SIZE, 6))
    assert steps[-1].obs["state"][:, 0].min() > 20
    for labels in (*steps[0].obs["labels"], *steps[-1].obs["labels"]):
        rows, columns = np.nonzero(np.asarray(labels))
        assert len(rows) > 100
        assert np.ptp(columns) > 2 * np.ptp(rows)
        assert 0 < columns.min() < columns.max() < SIZE - 1


def test_the_default_view_ignores_the_wide_range_of_a_pushed_object():
    def distance(limit):
        puck = f'<body pos="0 1 0"><joint type="slide" range="-{limit} {limit}"/><geom size=".1"/>'
        model = mujoco.MjModel.from_xml_string(scene(puck + "</body>"))
        mujoco.mj_forward(model, data := mujoco.MjData(model))
        return Framing.of(model, find_objects(model, data, ()), [data]).sector.distance

    assert distance(100) == distance(0.1)


def test_a_file_loads_with_its_includes_however_it_was_saved(tmp_path):
    (tmp_path / "part.xml").write_text(scene())
    text = '\ufeff<?xml version="1.0"?>\r\n<mujoco><include file="part.xml"/></mujoco>\r\n'
    (path := tmp_path / "Scène.XML").write_bytes(text.encode())
    for xml in (path, str(path), '\ufeff\n<?xml version="1.0"?>' + scene()):
        assert task_of(xml).object_matrix.tolist() == [[1, 1, 1]]


def first_state(task):
    world = task.world(1, View(8, None, 0), 1)
    world.begin(np.ones(1, bool), Clock(*np.zeros((3, 1), np.int32)))
    return world.state()[0]


def test_a_spec_or_a_model_loads_and_may_be_changed_afterwards():
    spec = mujoco.MjSpec.from_string(scene(joint='type="slide" ref="2"'))
    model = spec.compile()
    tasks = [task_of(model), task_of(spec)]
    model.qpos0[0] = spec.joint("j").ref = 5
    assert [first_state(task)[0] for task in tasks] == pytest.approx([2, 2], abs=0.01)
    spec.add_actuator(target="nothing", trntype=mujoco.mjtTrn.mjTRN_JOINT)
    with pytest.raises(InputError, match="cannot load the model"):
        task_of(spec)


def slider(**keys):
    frames = "".join(f'<key name="{name}" qpos="{place}"/>' for name, place in keys.items())
    xml = scene(joint='type="slide" range="1 3"')
    return xml.replace("</mujoco>", f"<keyframe>{frames}</keyframe></mujoco>")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("keys", [{"arm_home": 3, "home": 2}, {"rest": 3, "robot/Home": 2}])
def test_episodes_start_from_the_home_keyframe(keys):
    assert first_state(task_of(slider(**keys)))[0] == pytest.approx(2, abs=0.01)
    nudged = task_of(slider(**keys), reset=lambda data, rng: data.qvel.fill(1))
    assert first_state(nudged).tolist() == [2, 1]


def test_a_default_start_beyond_the_limits_gets_a_warning():
    with pytest.warns(UserWarning, match="joints 'j' start outside their range.*'home'"):
        task_of(slider(rest=2))


def test_a_target_that_cannot_be_seen_gets_a_warning():
    with pytest.warns(UserWarning, match="'goal' has no visible geom"):
        task = task_of(scene('<body name="goal" mocap="true"><site/></body>'))
    assert task.object_matrix.tolist() == [[1] * 3 + [0] * 9]


def test_an_unstable_simulation_is_an_error_and_not_a_silent_reset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log
    task = task_of(scene(motor='<motor joint="j" gear="1e14"/>'))
    world, row = task.world(1, View(8, None, 0), 1), np.ones(1, bool)
    world.begin(row, Clock(*np.zeros((3, 1), np.int32)))
    with pytest.raises(InputError, match="unstable"):
        world.advance(row, np.ones((1, 1), np.float32))


def after(task, action, steps):
    """The reward of the last of several steps, which are not drawn."""
    world, row = task.world(1, View(8, None, 0), 1), np.ones(1, bool)
    world.begin(row, Clock.start([0]))
    return [world.advance(row, np.float32([action]))[0][0] for _ in range(steps)][-1]


CRATE = """
<mujoco>
  <worldbody>
    <geom type="plane" size="0 0 1"/>
    <body name="crate" pos="0 0 .1">
      <joint type="slide" axis="0 0 1"/>
      <geom type="box" size=".1 .1 .1" mass="2"/>
      <site name="skin" type="box" size=".2 .2 .2"/>
      <body pos="0 0 .3">
        <joint name="j" damping=".01"/><geom size=".05" pos=".1 0 0" mass="1"/>
      </body>
    </body>
  </worldbody>
  <actuator><motor joint="j" gear=".01"/></actuator>
  <sensor><touch site="skin"/></sensor>
</mujoco>
"""


def test_a_reward_sees_contact_forces_sensors_and_every_other_derived_field():
    seen = []
    after(task_of(CRATE, lambda data: seen.append(copy.copy(data)) or 0), [1], 20)
    data, weight = seen[-1], 3 * 9.81
    assert [data.body("crate").cfrc_ext[5], *data.sensordata] == pytest.approx([weight] * 2, 1e-3)
    # These sensors and this flag make MuJoCo compute the optional fields by itself.
    asking = '<accelerometer site="skin"/><subtreelinvel body="crate"/></sensor>'
    xml = CRATE.replace("</sensor>", asking + '<option><flag energy="enable"/></option>')
    full = mujoco.MjData(model := mujoco.MjModel.from_xml_string(xml))
    full.qpos, full.qvel, full.ctrl = data.qpos, data.qvel, data.ctrl
    mujoco.mj_forward(model, full)
    mujoco.mj_inverse(model, full)
    for name in [
        "cacc",
        "cfrc_int",
        "cfrc_ext",
        "subtree_linvel",
        "subtree_angmom",
        "energy",
        "qfrc_inverse",
    ]:
        assert np.abs(getattr(full, name)).max() > 1e-3, name
        np.testing.assert_allclose(getattr(data, name), getattr(full, name), 0, 1e-5, err_msg=name)


def servo(motor, joint):
    xml = scene(joint=f'damping="3" armature=".1" {joint}', motor=motor)
    tendon = '<tendon><fixed name="t"><joint joint="j" coef="-2"/></fixed></tendon>'
    options = '<compiler angle="radian"/><option gravity="0 0 0" integrator="implicitfast"/>'
    return xml.replace("<asset>", options + tendon * ("tendon" in motor) + "<asset>")


@pytest.mark.filterwarnings("ignore:the joints")
@pytest.mark.parametrize(
    ("motor", "joint", "angles"),
    [
        ('<position joint="j" kp="20"/>', 'range=".5 2.5"', (1, 2)),
        ('<position joint="j" kp="20" timeconst=".1"/>', 'type="slide" range="-4 8"', (-1, 5)),
        ('<position joint="j" kp="20" gear="-2"/>', 'range=".5 2.5"', (2, 1)),
        ('<position joint="j" kp="20"/>', "", (-np.pi / 2, np.pi / 2)),
        ('<position joint="j" kp="20"/>', 'type="slide"', (-0.5, 0.5)),
        ('<position joint="j" kp="20" ctrlrange="0 1"/>', 'range="-3 3"', (0.25, 0.75)),
        ('<position joint="j" kp="20" ctrlrange="0 1" ctrllimited="false"/>', "", (0.25, 0.75)),
        ('<position tendon="t" kp="20"/>', 'range=".5 2.5"', (2, 1)),
        (
            '<general joint="j" gainprm="5" biastype="affine" biasprm="3 -20"/>',
            'range="0 4"',
            (1, 3),
        ),
        ('<pid joint="j" kp="20" input="pos"/>', 'range=".5 2.5"', (1, 2)),
    ],
)
def test_half_an_action_takes_a_servo_halfway_to_the_end_of_its_range(motor, joint, angles):
    task = task_of(servo(motor, joint), lambda data: data.qpos[0])
    assert [after(task, [action], 500) for action in (-0.5, 0.5)] == pytest.approx(angles, abs=0.01)


@pytest.mark.parametrize(
    ("motor", "joint", "highest"),
    [
        ('<motor joint="j"/><velocity joint="j"/>', 'range="-3 3"', [1, 1]),
        ('<intvelocity joint="j" actrange="-3 3"/>', 'range="-3 3"', [1]),
        ('<pid joint="j" kp="1"/><position joint="j" gear="2"/>', 'range="-3 3"', [3, 1, 6]),
        ('<position joint="j" gear="0 2 0"/>', 'type="ball" range="0 2"', [4]),
        ('<orientation joint="j"/>', 'type="ball" range="0 2"', [2, 2, 2]),
        ('<orientation joint="j" input="quat"/>', 'type="ball"', [1, 1, 1, 1]),
    ],
)
def test_only_the_controls_that_set_a_position_span_their_joint(motor, joint, highest):
    ranges = control_ranges(mujoco.MjModel.from_xml_string(servo(motor, joint)))
    assert ranges.tolist() == [[-end, end] for end in highest]


def test_a_calibrated_camera_shows_a_point_where_mujocos_renderer_does():
    lens = 'resolution="64 48" sensorsize=".012 .009" focal=".02 .01" principal=".002 .001"'
    task = task_of(scene(f'<camera pos="0 -.2 2" {lens}/>'), reset=lambda data, rng: None)
    labels = np.asarray(task.make(STREAMS, image_size=64).reset().obs["labels"][0])
    # The ball is at (0.15, 0.1) on the plane of depth 1. It lies right of the image's centre by
    # (0.15 × 0.02 − 0.002) / 0.012 of its width, and above it by (0.1 × 0.01 + 0.001) / 0.009.
    expected = [31.5 - 64 * 2 / 9, 31.5 + 64 / 12]
    assert np.argwhere(labels).mean(0) == pytest.approx(expected, abs=0.4)


PAINTED = scene(
    """<camera pos="0 0 3"/>
    <geom name="mat" type="plane" size=".2 .2 1" pos="0 .6 -.4" rgba="0 1 0 1"/>
    <geom type="plane" size="0 0 1" pos="0 0 -.5"/>
    <body mocap="true" pos="-.5 0 0"><geom size=".2" rgba="1 0 0 1"/></body>
    <body name="toy" mocap="true" pos="0 -.6 0">
      <body><geom size=".2" material="blue"/></body>
    </body>
    """,
    """<texture name="cyan" builtin="flat" rgb1="0 1 1" rgb2="0 1 1" width="4"/>
    <material name="blue" rgba="1 0 1 1" texture="cyan"/>""",
)


def test_a_scene_keeps_its_colours_but_for_the_floor_and_what_is_named():
    obs = task_of(PAINTED, recolour=["arm"]).make(range(8), image_size=SIZE).reset().obs
    images, labels = np.asarray(obs["image"]), np.asarray(obs["labels"])

    def channels_lit(pixels):
        return pixels.reshape(-1, 3).any(axis=0).tolist()

    assert channels_lit(images[labels == 1]) == [True, False, False]
    assert channels_lit(images[labels == 2]) == [False, False, True]  # magenta times cyan
    assert channels_lit(images[:, 13, 24]) == [False, True, False]  # the mat
    for pixels in (images[:, 0, 0], images[:, 24, 29]):  # the floor and the arm
        assert len(set(pixels.argmax(axis=1))) > 1


@pytest.mark.parametrize(
    ("recolour", "kept"),
    [((), [1, 0, 1, 1, 1]), (["mat", "toy"], [0, 0, 1, 0, 1]), (["world"], [0] * 5)],
)
def test_a_name_recolours_a_geom_or_all_that_a_body_carries(recolour, kept):
    model = mujoco.MjModel.from_xml_string(PAINTED)
    objects = find_objects(model, mujoco.MjData(model), ())
    assert Colours.of(model, objects, recolour).kept.tolist() == kept


HILL = '<hfield name="h" nrow="2" ncol="2" size="1 1 1 1"/>'
CLOTH = (
    '<flexcomp name="cloth" type="grid" count="2 2 1" dim="2"><edge equality="true"/></flexcomp>'
)


@pytest.mark.parametrize(
    ("xml", "options", "message"),
    [
        (
            scene(
                '<geom name="a" type="hfield" hfield="h"/><geom type="hfield" hfield="h"/>', HILL
            ),
            {},
            r"cannot draw geom 'a' \(hfield\), geom number 1 \(hfield\)",
        ),
        (scene(CLOTH), {}, "cannot draw flex 'cloth'"),
        (scene(motor=""), {}, "needs a joint and an actuator"),
        (scene().replace("<geom", '<geom group="3"'), {}, "bodies that move and are drawn"),
        (scene('<camera name="a"/>'), {"camera": "b"}, r"no camera 'b'; it has \['a'\]"),
        (scene('<camera projection="orthographic"/>'), {}, "must be perspective"),
        (scene(), {"distractors": ["leg"]}, "no body 'leg'"),
        (scene(), {"recolour": "leg"}, r"no body or geom 'leg'.*\['world', 'arm'\]"),
        (scene(), {"distractors": ["world"]}, "must be a body that moves"),
        (scene(), {"distractors": "arm"}, "not all of them distractors"),
        (scene(), {"reward": lambda data: data.xpos[1]}, "one finite number"),
        (scene(), {"terminated": lambda data: None}, "True or False, got None"),
        (scene(), {"reset": lambda data, rng: data.qvel.fill(np.nan)}, "reset must leave finite"),
        (scene(), {"substeps": 0}, "substeps must be a whole number of at least 1"),
        (scene(), {"time_limit": 2.5}, "time_limit must be a whole number"),
        ("<mujoco><worldbody></mujoco>", {}, "cannot load the model: XML"),
        (None, {}, "MjModel or a mujoco.MjSpec, got NoneType"),
        ("no-such-file.xml", {}, "cannot load the model.*no-such-file.xml"),
    ],
    ids=lambda value: "xml" if str(value).startswith("<") else None,
)
def test_what_cannot_be_used_is_refused_by_name(xml, options, message):
    with pytest.raises(InputError, match=message):
        task_of(xml, **options)


def test_only_mujoco_is_needed(monkeypatch):
    monkeypatch.setitem(sys.modules, "dm_control", None)
    assert task_of(scene()).num_actions == 1
    monkeypatch.setitem(sys.modules, "mujoco", None)
    with pytest.raises(InputError, match="pip install mujoco"):
        task_of(scene())


def test_a_changed_model_or_reward_is_other_code_but_a_moved_or_commented_file_is_not(tmp_path):
    xml = """<mujoco><worldbody><body><joint name="j"/><geom size="0.1"/></body></worldbody>
    <actuator><motor joint="j" ctrlrange="-1 1" gear="2"/></actuator></mujoco>"""

    def digest(name, text=xml, reward=lambda data: 0.0):
        (tmp_path / name).write_text(text)
        task = mujoco_task(tmp_path / name, reward, name="arm")
        return resolve(None, task, None, {}).code["environment"]

    first = digest("first.xml")
    assert digest("second.xml", xml.replace("<actuator>", "<!-- Drives. --><actuator>")) == first
    assert digest("first.xml", xml.replace('gear="2"', 'gear="3"')) != first
    assert digest("first.xml", reward=lambda data: 1.0) != first
