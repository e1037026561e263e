"""Gymnasium environments for the PPO family, and the batching that APRiL's share."""

import re
import sys
from types import SimpleNamespace

import chex
import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.wrappers import FrameStackObservation, TimeLimit
from hypothesis import given
from hypothesis import strategies as st

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.envs.custom.gym_batch import GymGame
from tests.envs.toys import Dots

ID = "tests.envs.toys:Dots-v1"
STREAMS = np.array([7, -3, 2**31 - 1], np.int32)
scripts = st.lists(st.lists(st.integers(0, 3), min_size=3, max_size=3), max_size=12)


def play(env, script):
    return [env.reset(), *(env.step(np.array(actions)) for actions in script)]


def altered(**changes):
    def make():
        env = Dots()
        vars(env).update(changes)
        return env

    return make


@pytest.mark.parametrize("spelling", [ID, "tests.envs.toys:dots_v1", "tests.envs.toys:Dots"])
def test_an_id_gives_the_spec_the_limit_and_one_spelling(spelling):
    game = GymGame(spelling)
    assert (game.id, game.name, game.time_limit) == (ID, "Dots-v1", 5)
    assert game.spec == (jax.ShapeDtypeStruct((5, 7, 3), np.uint8), 4)


@pytest.mark.parametrize(
    ("shape", "expected", "convert"),
    [
        ((5, 7), (5, 7, 1), lambda x: x[..., None]),
        ((3, 9, 3), (3, 9, 3), lambda x: x),
        ((8, 8, 12), (8, 8, 12), lambda x: x),
        ((12, 16, 6), (12, 16, 6), lambda x: x),
        ((4, 5, 7), (5, 7, 4), lambda x: x.transpose(1, 2, 0)),
        ((9, 8, 8), (8, 8, 9), lambda x: x.transpose(1, 2, 0)),
        ((2, 5, 7, 3), (5, 7, 6), lambda x: np.dstack([x[0], x[1]])),
        ((2, 3, 64, 64), (64, 64, 6), lambda x: np.vstack([x[0], x[1]]).transpose(1, 2, 0)),
        ((4, 1, 5, 7), (5, 7, 4), lambda x: x[:, 0].transpose(1, 2, 0)),
        ((2, 6, 12, 16), (12, 16, 12), lambda x: np.vstack([x[0], x[1]]).transpose(1, 2, 0)),
        ((1, 10, 20, 16), (10, 20, 16), lambda x: x[0]),
    ],
)
def test_frames_arrive_with_their_channels_last(shape, expected, convert):
    game = GymGame(lambda: Dots(shape))
    step = game.make(STREAMS).reset()
    own, _ = Dots(shape).reset(seed=int(step.info["level"][1]))
    assert game.spec.obs.shape == expected
    np.testing.assert_array_equal(step.obs[1], convert(own), strict=True)


def test_gymnasiums_frame_stack_is_read_and_its_inner_time_limit_found():
    game = GymGame(lambda: FrameStackObservation(TimeLimit(Dots((6, 9)), 12), 4))
    assert (game.spec.obs.shape, game.time_limit, game.id) == ((6, 9, 4), 12, None)


def wrapped(space, convert):
    return lambda: wrappers.TransformObservation(Dots(), convert, space)


IMAGE, VECTOR = Dots().observation_space, spaces.Box(-1, 1, (2,))


@pytest.mark.parametrize(
    ("space", "convert", "ignored"),
    [
        (spaces.Dict(a=VECTOR, screen=IMAGE), lambda x: {"a": 0, "screen": x}, r"obs\['a'\]"),
        (
            spaces.Tuple([spaces.Text(9), spaces.Dict(rgb=IMAGE, depth=spaces.Box(0, 1, (5, 7)))]),
            lambda x: ("go", {"rgb": x}),
            r"obs\[0\], obs\[1\]\['depth'\]",
        ),
    ],
)
def test_the_one_image_in_an_observation_is_used_and_the_rest_is_named(space, convert, ignored):
    with pytest.warns(UserWarning, match=f"image, and not {ignored}$"):
        game = GymGame(wrapped(space, convert))
    script = [[0, 1, 3]] * 2
    chex.assert_trees_all_equal(*(play(g.make(STREAMS), script) for g in (game, GymGame(Dots))))


@pytest.mark.parametrize(
    ("make", "named", "remedy"),
    [
        (
            wrapped(spaces.Dict(left=IMAGE, right=IMAGE), lambda x: {"left": x, "right": x}),
            r"got obs\['left'\], obs\['right'\].*TransformObservation",
            lambda env: wrappers.TransformObservation(env, lambda obs: obs["left"], IMAGE),
        ),
        (
            altered(observation_space=VECTOR, render_mode="rgb_array", render=lambda: FRAME),
            'render_mode="rgb_array".*AddRenderObservation',
            wrappers.AddRenderObservation,
        ),
        (
            lambda: wrappers.TransformAction(Dots(), int, spaces.Box(0, np.inf, ())),
            "in TransformAction",
            lambda env: wrappers.TransformAction(env, np.float32, spaces.Discrete(4)),
        ),
        (
            lambda: wrappers.TransformAction(Dots(), lambda a: int(a[0] > 0), VECTOR),
            "DiscretizeAction",
            lambda env: wrappers.DiscretizeAction(env, 2),
        ),
        (
            lambda: wrappers.TransformAction(Dots(), sum, spaces.MultiBinary(2)),
            "TransformAction",
            lambda env: wrappers.TransformAction(env, lambda a: divmod(a, 2), spaces.Discrete(4)),
        ),
    ],
)
def test_a_refusal_names_a_wrapper_that_works(make, named, remedy):
    with pytest.raises(InputError, match=named):
        GymGame(make)
    assert GymGame(lambda: remedy(make())).spec.obs.shape == (5, 7, 3)


def following_the_advice(make, choice=0):
    """Return the first frame that the agent sees, with the conversion that the refusal spells."""
    with pytest.raises(InputError, match="in TransformObservation") as refusal:
        GymGame(make)
    code = re.findall("`(.*?)`", str(refusal.value))[choice]

    def convert(image):
        return eval(code, {"np": np, "image": image, "darkest": -3, "brightest": 5})

    space = spaces.Box(0, 255, convert(make().reset()[0]).shape, np.uint8)
    game = GymGame(lambda: wrappers.TransformObservation(make(), convert, space))
    return game.make(STREAMS).reset().obs[0]


@pytest.mark.parametrize(
    ("bounds", "dtype", "levels"),
    [
        ((0, 1), np.float32, (0, 1)),
        ((-1, 1), np.int8, (-1, 1)),
        ((0, 65535), np.uint16, (0, 65535)),
        ((-np.inf, np.inf), np.float64, (-3, 5)),
    ],
)
def test_the_advice_for_other_numbers_gives_levels_from_black_to_white(bounds, dtype, levels):
    image = np.array([levels] * 2, dtype)
    make = wrapped(spaces.Box(*bounds, image.shape, dtype), lambda x: image)
    assert following_the_advice(make)[..., 0].tolist() == [[0, 255]] * 2


def test_the_advice_for_unclear_axes_gives_either_layout():
    image = np.random.default_rng(0).integers(256, size=(10, 20, 16), dtype=np.uint8)
    make = wrapped(spaces.Box(0, 255, image.shape, np.uint8), lambda x: image)
    np.testing.assert_array_equal(following_the_advice(make, 0), image)
    np.testing.assert_array_equal(following_the_advice(make, 1), image.transpose(1, 2, 0))


def test_booleans_are_black_and_white_unless_they_lie_beside_an_image():
    cells, script = spaces.Box(0, 1, (5, 7, 3), bool), [[0, 1, 3]]
    alone = wrapped(cells, lambda x: x > 100)
    beside = wrapped(spaces.Dict(a=cells, b=IMAGE), lambda x: {"a": x > 100, "b": x})
    with pytest.warns(UserWarning, match=r"and not obs\['a'\]"):
        grey, lit, chosen = (
            play(GymGame(e).make(STREAMS), script)[1] for e in (Dots, alone, beside)
        )
    np.testing.assert_array_equal(lit.obs, np.uint8(255 * (grey.obs > 100)), strict=True)
    np.testing.assert_array_equal(chosen.obs, grey.obs)


@pytest.mark.parametrize(
    ("inside", "limit"),
    [
        ({"ale": SimpleNamespace(getInt={"max_num_frames_per_episode": 108_000}.get)}, 108_000),
        ({"game": SimpleNamespace(get_episode_timeout=lambda: 126_000)}, 126_000),
        ({"game": SimpleNamespace(get_episode_timeout=lambda: 0)}, 10_000),
        ({"max_steps": 20_000}, 20_000),
        ({"max_steps": 100, "game": "chess"}, 10_000),
        ({"max_steps": None}, 10_000),
    ],
)
def test_a_game_that_keeps_its_own_time_is_not_cut_short(inside, limit):
    assert GymGame(altered(**inside)).time_limit == limit


@pytest.mark.parametrize(
    ("name", "module", "package"),
    [
        ("ALE/Pong-v5", "ale_py", "ale-py"),
        ("SpaceInvadersNoFrameskip-v4", "ale_py", "ale-py"),
        ("minigrid-empty-5x5-v0", "minigrid", "minigrid"),
        ("VizdoomBasic-v1", "vizdoom.gymnasium_wrapper", "vizdoom"),
    ],
)
def test_a_well_known_id_names_the_package_that_it_needs(monkeypatch, name, module, package):
    monkeypatch.setattr(gymnasium, "registry", {})
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=f"needs `pip install {package}`"):
        GymGame(name)


@given(scripts)
def test_a_batch_plays_as_each_environment_does_alone(script):
    steps = play(GymGame(lambda: TimeLimit(Dots(start=-1), 3)).make(STREAMS), script)
    for row in range(3):
        env, time = Dots(start=-1), 0
        obs, _ = env.reset(seed=int(steps[0].info["level"][row]))
        np.testing.assert_array_equal(steps[0].obs[row], obs)
        for actions, step in zip(script, steps[1:], strict=True):
            obs, reward, terminated, *_ = env.step(actions[row] - 1)
            truncated = (time := time + 1) == 3 and not terminated
            assert (step.reward[row], step.terminated[row]) == (reward, terminated)
            assert step.truncated[row] == truncated
            if truncated:
                np.testing.assert_array_equal(step.final_obs[row], obs)
            if terminated or truncated:
                (obs, _), time = env.reset(seed=int(step.info["level"][row])), 0
            np.testing.assert_array_equal(step.obs[row], obs)
            assert step.info["episode_step"][row] == time


def test_an_episodes_seed_depends_on_its_stream_and_number_alone():
    game = GymGame(ID)
    quick = [step.info["level"] for step in play(game.make(STREAMS), [[3, 3, 3]] * 2)]
    slow = [step.info["level"] for step in play(game.make(STREAMS[::-1][:2]), [[0, 1]] * 10)]
    np.testing.assert_array_equal(np.array(quick)[:, [2, 1]], slow[::5])
    assert len(np.unique(quick)) == 9


def test_inactive_rows_stand_still():
    env = GymGame(ID).make(STREAMS)
    before, after = env.reset(), env.step(np.array([3, 1, 3]), np.array([False, True, False]))
    assert (before.obs == after.obs).all(axis=(1, 2, 3)).tolist() == [True, False, True]
    assert (after.reward.tolist(), after.terminated.any()) == ([0, 1, 0], False)


def test_an_endless_episode_is_cut_with_a_warning():
    env = GymGame(altered(step=lambda action: (np.zeros((5, 7, 3), "u1"), 0, False, False, {})))
    with pytest.warns(UserWarning, match="no time limit"):
        steps = play(env.make(STREAMS[:1]), [[0]] * 10_000)
    assert [time for time, step in enumerate(steps) if step.truncated[0]] == [10_000]


@given(scripts, scripts)
def test_a_padded_snapshot_continues_exactly(before, after):
    game = GymGame(ID)
    env, twin = game.make(STREAMS), game.make(STREAMS)
    last, snapshot = play(env, before)[-1], env.snapshot()
    assert all(len(x) == 3 and x.dtype.kind in "iu" for x in snapshot.values())
    snapshot["actions"] = np.pad(snapshot["actions"], ((0, 0), (0, 4)))
    restored = twin.restore(snapshot, lambda share: None)
    chex.assert_trees_all_equal((restored.obs, restored.info), (last.obs, last.info))
    assert not restored.truncated.any()
    for actions in map(np.array, after):
        chex.assert_trees_all_equal(twin.step(actions), env.step(actions))
    chex.assert_trees_all_equal(twin.snapshot(), env.snapshot())


@pytest.mark.parametrize("other", [lambda: Dots(seeded=False), lambda: TimeLimit(Dots(), 2)])
def test_a_replay_that_strays_or_ends_early_begins_the_next_episode_and_says_so(other):
    env, twin = GymGame(ID).make(STREAMS), GymGame(other).make(STREAMS)
    play(env, [[0, 1, 2]] * 3)
    with pytest.warns(UserWarning, match="does not repeat"):
        restored = twin.restore(env.snapshot(), lambda share: None)
    assert restored.truncated.all()
    assert restored.info["episode_step"].tolist() == [0, 0, 0]
    assert twin.snapshot()["episodes"].tolist() == [1, 1, 1]


def test_every_environment_is_closed_even_when_making_another_fails():
    made = []

    def make():
        if len(made) == 7:
            raise RuntimeError("no more")
        made.append(Dots())
        return made[-1]

    game = GymGame(make)
    env = game.make(STREAMS)
    assert [one.closed for one in made] == [True] * 2 + [False] * 3
    del env
    with pytest.raises(RuntimeError, match="no more"):
        game.make(STREAMS)
    assert [one.closed for one in made] == [True] * 7


FRAME = np.zeros((5, 7, 3), np.uint8)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("CartPol-v1", "Did you mean 'CartPole-v1'.*MODULE:ID"),
        ("tests.envs.toys:Dots-v2", "Did you mean 'Dots-v1'"),
        ("no_such_module:Dots-v1", "cannot import 'no_such_module'"),
        (
            "CartPole-v1",
            r"Box of uint8 or bool with shape \(H, W\).*got a Box of float32 with shape \(4,\)",
        ),
        ("FrozenLake-v1", "Box of uint8.*got Discrete"),
        (wrapped(spaces.Dict(rgb=IMAGE), lambda x: x), r"must hold obs\['rgb'\]"),
        (Dots(), "a function that makes a new environment"),
        (lambda: None, "must return one gymnasium.Env"),
        (lambda one=Dots(): one, "a new environment each time"),  # noqa: B008
        (lambda: gymnasium.make("Nothing-v0"), "cannot make"),
        (lambda: Dots((10, 20, 16)), "cannot tell whether"),
        (altered(action_space=spaces.MultiDiscrete([2, 2])), "must be Discrete, got MultiDiscrete"),
        (altered(reset=lambda seed: FRAME), r"reset must return \(observation, info\)"),
        (altered(step=lambda a: (FRAME, 0, False, {})), "truncated, info.*got 4 values"),
        (altered(step=lambda a: (FRAME, np.nan, False, False, {})), "one finite number, got nan"),
        (altered(step=lambda a: (FRAME, 0, None, False, {})), "True or False, got None"),
    ],
)
def test_what_cannot_be_played_is_refused_with_what_was_expected(env, message):
    with pytest.raises(InputError, match=message):
        GymGame(env).check_shares_a_process()


@pytest.mark.parametrize(
    ("frame", "got"),
    [(FRAME / 1, "float64"), (FRAME[:1], r"uint8 of shape \(1, 7, 3\)"), (None, "NoneType")],
)
def test_a_wrong_frame_is_refused_at_any_step(frame, got):
    game = GymGame(altered(draw=lambda action: frame if action == 2 else FRAME))
    with pytest.raises(InputError, match=rf"uint8 of shape \(5, 7, 3\).*got {got}"):
        play(game.make(STREAMS), [[0, 0, 0], [0, 2, 0]])


@pytest.mark.parametrize("actions", [[0, 0], [0, 0, 4], [-1, 0, 0], [0.0, 0.0, 0.0]])
def test_wrong_actions_are_refused(actions):
    with pytest.raises(InputError, match="3 integers from 0 to 3"):
        play(GymGame(ID).make(STREAMS), [actions])
