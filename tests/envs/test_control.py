"""The control tasks. Tests share batch and image sizes, as each new pair compiles for seconds."""

import importlib.util
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import chex
import jax
import numpy as np
import pytest

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.envs.control import navworld
from jaxrl_apdac.envs.control.task import View
from jaxrl_apdac.envs.control.tasks import TASKS
from tests.envs.control_play import SCRIPTED, first_episodes, hand_places, random_policy

N = 16
STREAMS = np.arange(N, dtype=np.int32) * 1_000_003 - 5
SIZES = {"navworld": 40, "jaco": 48, "walker": 40}

needs_mujoco = pytest.mark.skipif(
    importlib.util.find_spec("dm_control") is None, reason="needs the control extra"
)
JACO, WALKER = (pytest.param(name, marks=needs_mujoco) for name in ("jaco", "walker"))
every_task = pytest.mark.parametrize("name", ["navworld", JACO, WALKER])


@pytest.fixture(autouse=True)
def _no_rank_promotion():
    with jax.numpy_rank_promotion("raise"):
        yield


def make(name, streams=STREAMS, time_limit=None, **options):
    task = replace(TASKS[name], time_limit=time_limit or TASKS[name].time_limit)
    return task.make(streams, image_size=SIZES[name], **options)


def actions(name, steps, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (steps, N, TASKS[name].num_actions))


def play(env, script):
    return [env.reset(), *map(env.step, script)]


def rows(tree, index):
    return jax.tree.map(lambda x: np.asarray(x)[index], tree)


@every_task
def test_observations_match_the_spec_and_the_object_matrix(name):
    task = TASKS[name]
    step = play(make(name), actions(name, 1))[-1]
    chex.assert_trees_all_equal_shapes_and_dtypes(step.obs, task.spec(SIZES[name]).blank_obs(N))
    assert (step.reward.dtype, step.terminated.dtype, step.truncated.dtype) == ("f4", bool, bool)
    assert step.final_obs is step.obs
    assert set(np.unique(step.obs["labels"])) == set(range(len(task.object_matrix) + 1))
    assert (task.object_matrix.sum(axis=0) == 1).all()


def test_tasks_have_the_papers_sizes():
    facts = {
        name: (t.object_matrix.shape, t.spec(t.image_size).obs["image"].shape, t.has_distractors)
        for name, t in TASKS.items()
    }
    assert facts == {
        "navworld": ((5, 10), (60, 60, 3), True),
        "jaco": ((10, 26), (100, 100, 3), True),
        "walker": ((7, 24), (40, 40, 6), True),
    }


@every_task
def test_a_scene_depends_on_its_stream_and_episode_alone(name):
    steps = play(make(name, time_limit=4), actions(name, 12))
    episodes = sum(step.terminated | step.truncated for step in steps).astype(np.int32)
    fresh = np.flatnonzero(steps[-1].terminated | steps[-1].truncated)
    replayed = make(name, STREAMS[::-1], first_episode=episodes[::-1]).reset().obs
    assert len(fresh) > N // 2
    chex.assert_trees_all_equal(rows(steps[-1].obs, fresh), rows(replayed, N - 1 - fresh))
    images = np.concatenate([steps[0].obs["image"], replayed["image"]])
    assert len(np.unique(images, axis=0)) == 2 * N


@pytest.mark.parametrize(
    "name",
    [
        "navworld",
        *(pytest.param(n, marks=[needs_mujoco, pytest.mark.slow]) for n in ("jaco", "walker")),
    ],
)
def test_an_environment_plays_the_same_alone_as_in_a_batch(name):
    script = actions(name, 25)
    together, alone = play(make(name), script), play(make(name, STREAMS[5:6]), script[:, 5:6])
    chex.assert_trees_all_equal(
        rows([step[:4] for step in together], slice(5, 6)), [step[:4] for step in alone]
    )


@every_task
def test_final_obs_is_what_a_longer_episode_would_have_shown(name):
    script = 0.2 * actions(name, 3)
    cut, whole = play(make(name, time_limit=3), script)[-1], play(make(name), script)[-1]
    assert cut.truncated.sum() > N // 2
    assert not whole.truncated.any()
    chex.assert_trees_all_equal(rows(cut.final_obs, cut.truncated), rows(whole.obs, cut.truncated))


def test_reaching_the_target_on_the_last_step_terminates_and_does_not_truncate():
    env = make("navworld", time_limit=4)
    step, unfinished = env.reset(), np.ones(N, bool)
    for _ in range(4):
        unfinished &= ~step.terminated
        step = env.step(SCRIPTED["navworld"](step.obs["state"]))
    assert (step.terminated & unfinished).any()
    np.testing.assert_array_equal(step.truncated, unfinished & ~step.terminated)


@every_task
def test_a_restored_environment_continues_bit_for_bit(name):
    script, original = actions(name, 30), make(name)
    before = play(original, script[:15])[-1]
    snapshot = original.snapshot()
    expected = [original.step(action) for action in script[15:]]
    assert all(len(x) == N and x.size and type(x) is np.ndarray for x in snapshot.values())
    restored = make(name, threads=2)
    chex.assert_trees_all_equal(restored.restore(snapshot, lambda share: None).obs, before.obs)
    chex.assert_trees_all_equal([restored.step(action) for action in script[15:]], expected)


def test_a_snapshot_of_other_streams_is_refused():
    env = make("navworld")
    env.reset()
    with pytest.raises(ValueError, match="other streams"):
        make("navworld", STREAMS + 1).restore(env.snapshot(), lambda share: None)


@every_task
def test_inactive_rows_stand_still_and_leave_the_others_alone(name):
    script, active = actions(name, 2), np.arange(N) % 3 == 0
    expected, env = play(make(name), script), make(name)
    env.reset()
    env.step(script[1], np.zeros(N, bool))
    chex.assert_trees_all_equal(
        rows(env.step(script[0], active), active), rows(expected[1], active)
    )
    env.step(script[0], ~active)
    chex.assert_trees_all_equal(env.step(script[1]), expected[2])


@every_task
def test_instances_in_different_threads_do_not_disturb_each_other(name):
    def run(seed):
        with jax.numpy_rank_promotion("raise"):
            return play(make(name), actions(name, 4, seed))

    with ThreadPoolExecutor(3) as pool:
        chex.assert_trees_all_equal(list(pool.map(run, range(3))), list(map(run, range(3))))


@every_task
def test_extra_distractors_change_only_their_own_pixels(name):
    script, last = actions(name, 3), len(TASKS[name].object_matrix)
    plain, crowded = (play(make(name, extra_distractors=k), script)[-1] for k in (0, 8))
    extra = np.asarray(crowded.obs["labels"]) > last
    assert set(np.asarray(crowded.obs["labels"])[extra]) == set(range(last + 1, last + 9))
    np.testing.assert_array_equal(plain.obs["state"], crowded.obs["state"])
    np.testing.assert_array_equal(plain.reward, crowded.reward)
    for seen in (lambda obs: obs["labels"], lambda obs: obs["image"][..., -3:]):
        np.testing.assert_array_equal(
            rows(seen(plain.obs), ~extra), rows(seen(crowded.obs), ~extra)
        )


@pytest.mark.parametrize(
    ("name", "extra", "parts"),
    [
        ("navworld", 8, [[1], [2]]),
        pytest.param("jaco", 8, [range(1, 7), [7]], marks=needs_mujoco),
        pytest.param("walker", 0, [[1], [2, 5], [3, 6], [4, 7]], marks=needs_mujoco),
    ],
)
def test_target_and_body_are_in_view_in_every_sampled_scene(name, extra, parts):
    for episode in range(30):
        env = make(name, extra_distractors=extra, first_episode=np.full(N, episode))
        labels = np.asarray(env.reset().obs["labels"])
        for part in parts:
            assert np.isin(labels, part).any(axis=(1, 2)).all()
        if name != "navworld":
            assert not labels[:, [0, -1]].any()
            assert not np.isin(labels[:, :, [0, -1]], range(1, 8)).any()


@pytest.mark.parametrize(
    ("name", "least"), [("navworld", 1), pytest.param("jaco", 2, marks=needs_mujoco)]
)
def test_a_scripted_controller_always_reaches_the_target(name, least):
    for episode in range(4):
        env = make(name, first_episode=np.full(N, episode))
        returns, reached = first_episodes(env, SCRIPTED[name])
        assert reached.all()
        assert returns.mean() >= least


@pytest.mark.parametrize("bad", [np.zeros((N, 3)), np.zeros(2), np.full((N, 2), np.nan)])
def test_misshapen_or_non_finite_actions_are_refused(bad):
    env = make("navworld")
    env.reset()
    with pytest.raises(ValueError, match="actions must"):
        env.step(bad)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("navworld", {"clips": object()}, "navworld has no sky or floor"),
        ("navworld", {"extra_distractors": 9}, "0 to 8"),
        ("navworld", {"object_radius": 0.0}, "object_radius"),
        ("navworld", {"first_episode": np.zeros(3)}, "one entry per environment"),
        ("jaco", {"threads": 0}, "threads"),
    ],
)
def test_bad_settings_are_refused_by_name(name, options, message):
    with pytest.raises(InputError, match=message):
        make(name, **options)


def test_navworld_moves_by_a_step_of_015_within_its_walls():
    places = jax.numpy.array([[0.8, 0.0], [0.9, -0.3], [0, 0], [0, 0], [0, 0]])
    # x stops at the wall, 0.9. The target is then 0.3 - 0.15 away, or 0.3 - 0.075: ε is 0.2.
    moved, reached = navworld.move(places, np.array([1.0, -1.0]))
    np.testing.assert_allclose(moved, [[0.9, -0.15], *places[1:]])
    assert reached
    assert not navworld.move(places, np.array([1.0, -0.5]))[1]


def test_actions_beyond_one_are_clipped():
    script = np.sign(actions("navworld", 1))
    chex.assert_trees_all_equal(play(make("navworld"), script), play(make("navworld"), 9 * script))


def test_navworld_starts_at_least_03_from_the_target():
    places = jax.jit(jax.vmap(navworld.start))(jax.random.split(jax.random.key(0), 2000))
    assert 0.3 <= np.linalg.norm(places[:, 0] - places[:, 1], axis=1).min() < 0.32


def test_navworld_draws_each_shape_at_its_place_with_its_area():
    places = np.array([[0.55, 0.55], [-0.55, 0.55], [-0.55, -0.55], [0.55, -0.55], [0, 0]], "f4")
    draw = jax.jit(navworld.draw, static_argnums=2)
    labels = np.asarray(draw(jax.random.key(0), places, View(220, 0.3, 0))[1])
    # A pixel is 0.01 wide, so r is 30 pixels. A regular n-gon covers n/2 · sin(2π/n) · r².
    area = [(labels == label).sum() / 30**2 for label in range(1, 6)]
    assert area[:2] == pytest.approx([np.pi, 1.299], abs=0.03)
    assert all(min(abs(a - 2), abs(a - 2.378)) < 0.05 for a in area[2:])
    assert np.argwhere(labels == 2).mean(axis=0) == pytest.approx([54.5, 54.5], abs=0.5)


@needs_mujoco
def test_jaco_pays_the_squared_distance_from_hand_to_target():
    step = play(make("jaco"), actions("jaco", 2))[-1]
    state = step.obs["state"]
    target = np.column_stack([state[:, 18:20], np.full(N, 0.1)])
    expected = -((hand_places(state)[0] - target) ** 2).sum(axis=1)
    np.testing.assert_allclose(step.reward, expected, atol=1e-5)
    np.testing.assert_allclose(np.hypot(state[:, 18::2], state[:, 19::2]), 1, atol=1e-6)


@needs_mujoco
def test_jaco_draws_the_target_on_the_side_where_the_state_has_it():
    obs = make("jaco").reset().obs
    columns = [np.argwhere(frame == 7)[:, 1].mean() for frame in np.asarray(obs["labels"])]
    # The camera stands towards -x, so +y is on its left.
    assert np.corrcoef(columns, obs["state"][:, 19])[0, 1] < -0.9


@needs_mujoco
def test_a_walker_that_stands_still_earns_a_sixth():
    step = play(make("walker"), np.zeros((1, N, 6)))[-1]
    # stand = upright = 1 and move = 0: (3 + 1)/4 · (0 + 1)/6.
    np.testing.assert_allclose(step.reward, 1 / 6, atol=0.02)
    np.testing.assert_allclose(step.obs["state"][:, 0], 1.3, atol=0.02)


@needs_mujoco
def test_a_linear_policy_walks_to_the_time_limit_and_random_play_falls():
    returns, fell = first_episodes(make("walker"), SCRIPTED["walker"])
    assert returns.mean() > 200
    assert fell.mean() < 0.5
    returns, fell = first_episodes(make("walker"), random_policy("walker"))
    assert returns.mean() < 10
    assert fell.all()


@needs_mujoco
def test_walker_shows_the_previous_frame_and_changes_its_look_every_50_steps():
    env = make("walker")
    steps = [env.reset()]
    for _ in range(52):
        steps.append(env.step(SCRIPTED["walker"](steps[-1].obs["state"])))
    upright = ~np.any([step.terminated for step in steps], axis=0)
    images = np.stack([step.obs["image"] for step in steps])[:, upright].astype(int)
    old, new = images[..., :3], images[..., 3:]
    np.testing.assert_array_equal(old, np.concatenate([new[:1], new[:-1]]))
    change = np.abs(new - old).mean(axis=(1, 2, 3, 4))
    assert np.flatnonzero(change > 30).tolist() == [50]
    previous = env.snapshot()["previous_labels"][upright]
    assert np.asarray(steps[-1].obs["labels"])[upright][previous > 0].all()


@needs_mujoco
def test_walker_labels_agree_with_mujocos_renderer(tmp_path):
    from tests.envs.control_gl import walker_agreement

    if (agreement := walker_agreement(tmp_path, N, 3)) is None:
        pytest.skip("needs OpenGL")
    assert agreement >= 0.99


@needs_mujoco
@pytest.mark.slow
def test_jacos_capsules_cover_the_outline_of_its_meshes(tmp_path):
    from tests.envs.control_gl import jaco_overlap

    if (overlap := jaco_overlap(tmp_path, N, 2)) is None:
        pytest.skip("needs OpenGL")
    assert overlap >= 0.75


def run_python(code, **variables):
    env = {k: v for k, v in os.environ.items() if "DISPLAY" not in k and k != "MUJOCO_GL"}
    done = subprocess.run(
        [sys.executable, "-c", code], env=env | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_without_the_control_extra_navworld_runs_and_the_others_say_what_to_install():
    printed = run_python("""
import sys
sys.modules.update(mujoco=None, dm_control=None)
from jaxrl_apdac.envs.control.tasks import TASKS
from jaxrl_apdac.base.interface import InputError
for task in TASKS.values():
    try:
        print(task.make([0], image_size=8).reset().obs["image"].shape)
    except InputError as error:
        print(error)
""").splitlines()
    assert printed[0] == "(1, 8, 8, 3)"
    assert ["pip install mujoco dm_control" in line for line in printed[1:]] == [True, True]


@needs_mujoco
@pytest.mark.slow
@pytest.mark.parametrize(("name", "backend"), [("walker", ""), ("jaco", "egl")])
def test_mujoco_tasks_draw_with_no_display_and_no_opengl_library(name, backend):
    code = f"""
import re, sys
def without_opengl(event, args):
    if event == "ctypes.dlopen" and re.search(r"lib(E?GL|OpenGL|OSMesa)", str(args[0])):
        raise OSError("not installed")
sys.addaudithook(without_opengl)
from jaxrl_apdac.envs.control.tasks import TASKS
assert "mujoco" not in sys.modules
assert TASKS["{name}"].make([0], image_size=32).reset().obs["labels"].any()
assert "dm_control" not in sys.modules
"""
    run_python(code, MUJOCO_GL=backend)
