import envpool
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxrl_apdac import environments
from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.envs import procgen
from jaxrl_apdac.envs.pool import Pool
from jaxrl_apdac.envs.procgen import DIFFICULTIES, GAMES, Levels, Procgen
from jaxrl_apdac.ops.trees import below
from jaxrl_apdac.runs.migrate import complete_checkpoint
from jaxrl_apdac.training.seeds import streams_for
from tests.check_traces import check_game, check_level_stream


def make(game="bigfish", count=4, levels=range(200), difficulty="easy", seed=0):
    return Procgen(Levels(game, difficulty, levels), streams_for(seed, "train", 0, count), 2)


def play(env, count, steps, seed=0):
    random = np.random.default_rng(seed)
    return [env.step(random.integers(15, size=count)) for _ in range(steps)]


@pytest.mark.parametrize("game", GAMES)
def test_game_matches_the_traces_of_the_original(game, data):
    trace = data("procgen_traces.json")["games"][game]
    env = make(game, 1, range(trace["level"], trace["level"] + 1))

    def step(action):
        now = env.step(np.array([action]))
        return now.obs[0], now.reward[0], now.terminated[0] | now.truncated[0]

    check_game(trace, env.reset().obs[0], step)


def test_level_stream_matches_the_traces_of_the_original(data):
    stream = data("procgen_traces.json")["level_stream"]
    options = {name: stream[name] for name in ("seed", "num_levels", "start_level")}
    task = f"{stream['game'].capitalize()}Easy-v0"
    pool = Pool(task, ("level_seed",), stream["num_envs"], 2, **options)

    def step(actions):
        rows = pool.step(actions, pool.ids)
        return rows.info["level_seed"], rows.terminated | rows.truncated

    check_level_stream(stream, pool.reset(pool.ids).info["level_seed"], step)


@pytest.mark.parametrize("game", GAMES)
def test_replay_restores_every_game_in_hard_mode(game):
    env, copy = (make(game, difficulty="hard") for _ in range(2))
    env.reset()
    last = play(env, 4, 300)[-1]
    restored = copy.restore(env.snapshot(), lambda share: None)
    np.testing.assert_equal((restored.obs, restored.info), (last.obs, last.info))
    np.testing.assert_equal(play(copy, 4, 60, seed=1), play(env, 4, 60, seed=1))
    np.testing.assert_equal(copy.snapshot(), env.snapshot())


def test_hard_mode_is_another_game():
    easy, hard = (make("maze", difficulty=name).reset().obs for name in ("easy", "hard"))
    assert (easy != hard).any()


def test_the_modes_are_those_of_envpool():
    ours = {f"{g.title()}{mode.title()}-v0" for mode, games in DIFFICULTIES.items() for g in games}
    names = tuple(f"{game.title()}{end}" for game in GAMES for end in "EHM")
    assert ours == {name for name in envpool.list_all_envs() if name.startswith(names)}


@pytest.mark.parametrize(
    ("game", "mode"),
    [("maze", "memory"), ("chaser", "extreme")]
    + [(game, "exploration") for game in DIFFICULTIES["exploration"]],
)
def test_a_mode_plays_as_envpools_does(game, mode):
    levels = {} if mode == "exploration" else {"num_levels": 200}
    seeds = streams_for(0, "train", 0, 2).tolist()
    pool = Pool(f"{game.title()}{mode.title()}-v0", (), 2, 1, env_seed=seeds, **levels)
    ours = environments.procgen(game, 2, difficulty=mode).reset().obs
    np.testing.assert_array_equal(ours, pool.reset(pool.ids).obs.transpose(0, 2, 3, 1))


def test_each_switch_changes_the_picture_and_not_the_level():
    changes = [
        {"use_backgrounds": False},
        {"restrict_themes": True},
        {"use_monochrome_assets": True},
    ]
    steps = [environments.procgen("coinrun", 4, **change).reset() for change in [{}, *changes]]
    assert len({step.obs.tobytes() for step in steps}) == 4
    assert len({step.info["level"].tobytes() for step in steps}) == 1


@pytest.mark.parametrize(
    ("game", "options", "message"),
    [
        ("bigfish", {"difficulty": "memory"}, "no memory mode; only caveflyer, dodgeball"),
        ("maze", {"difficulty": "exploration", "levels": range(5)}, "one fixed level"),
    ],
)
def test_a_mode_that_would_abort_envpool_is_refused(game, options, message):
    with pytest.raises(InputError, match=message):
        environments.procgen(game, 1, **options)


@pytest.mark.parametrize(("era", "steps"), [(20, 150), (100, 260)])
def test_eras_bound_the_replay_and_leave_each_environment_on_its_own(monkeypatch, era, steps):
    monkeypatch.setattr(procgen, "_ERA_STEPS", era)
    env, copy, alone = (make("miner", n, range(2**31 - 1)) for n in (6, 6, 1))
    script = np.random.default_rng(0).integers(15, size=(steps, 6))
    played = [env.reset(), *map(env.step, script)]
    ended = np.array([now.terminated | now.truncated for now in played[1:]])
    assert len({level for now in played for level in now.info["level"]}) == 6 + ended.sum()
    for ours, own in zip(played, [alone.reset(), *map(alone.step, script[:, :1])], strict=True):
        np.testing.assert_equal((ours.obs[:1], ours.reward[:1]), (own.obs, own.reward))

    snapshot = env.snapshot()
    starts = [np.flatnonzero([True, *column]) for column in ended.T]
    assert snapshot["clock"].tolist() == [own[-1] for own in starts]
    assert snapshot["episodes"].tolist() == [sum(own // era == own[-1] // era) for own in starts]
    assert 1 < len(set(snapshot["clock"] // era)) == len(env._pools)
    restored = copy.restore(snapshot, lambda share: None)
    np.testing.assert_equal((restored.obs, restored.info), (played[-1].obs, played[-1].info))
    np.testing.assert_equal(play(copy, 6, 120), play(env, 6, 120))


def test_a_snapshot_without_a_clock_restores():
    env = make()
    env.reset()
    last, snapshot = play(env, 4, 200)[-1], env.snapshot()
    stored = {f"env.{name}": x for name, x in snapshot.items() if name != "clock"}
    snapshot = below(complete_checkpoint(stored, "procgen"), "env")
    np.testing.assert_array_equal(make().restore(snapshot, lambda share: None).obs, last.obs)


@settings(max_examples=8)
@given(steps=st.integers(0, 400), seed=st.integers(0, 2**31 - 1))
def test_replay_restores_from_any_step(steps, seed):
    env, copy = make("bossfight", 2, seed=seed), make("bossfight", 2, seed=seed)
    env.reset()
    play(env, 2, steps)
    copy.restore(env.snapshot(), lambda share: None)
    np.testing.assert_equal(play(copy, 2, 20), play(env, 2, 20))


def test_tags_describe_the_returned_frame():
    env = make()
    steps = [env.reset(), *play(env, 4, 400)]
    ended = np.array([now.terminated | now.truncated for now in steps[1:]])
    age, level = (np.array([s.info[name] for s in steps]) for name in ("episode_step", "level"))
    assert ended.any()
    np.testing.assert_array_equal(age[1:], np.where(ended, 0, age[:-1] + 1))
    np.testing.assert_array_equal(level[1:][~ended], level[:-1][~ended])
    time, index = np.argwhere(ended)[0]
    alone = make(count=1, levels=range(level[time + 1, index], level[time + 1, index] + 1))
    np.testing.assert_array_equal(steps[time + 1].obs[index], alone.reset().obs[0])


def test_environments_and_seeds_get_level_streams_of_their_own():
    streams = np.concatenate([streams_for(seed, "train", 0, 64) for seed in range(10)])
    env = Procgen(Levels("bigfish", "easy", range(2**31 - 1)), streams, 2)
    assert len(set(env.reset().info["level"])) == 640


@pytest.mark.slow
def test_the_pool_of_ten_seeds_runs_a_thousand_steps_on_training_levels_only():
    env, random, levels = make(count=640), np.random.default_rng(0), set()
    env.reset()
    for _ in range(1000):
        levels.update(env.step(random.integers(15, size=640)).info["level"])
    assert levels == set(range(200))


def test_inactive_environments_stand_still():
    env = make()
    env.reset()
    now = env.step(np.zeros(4, int), np.array([True, False, True, False]))
    assert now.info["episode_step"].tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(
    "actions", [[0, 0, 0], [0] * 5, [0, 0, 0, 15], [0, -1, 0, 0], [0, 0, 3.7, 0], [[0] * 4]]
)
def test_bad_actions_are_named_before_envpool_sees_them(actions):
    env = make()
    env.reset()
    with pytest.raises(InputError, match="actions must be"):
        env.step(np.array(actions))


@pytest.mark.parametrize("levels", [range(-1, 5), range(5, 5), range(2**31 - 5, 2**31 + 5)])
def test_levels_that_envpool_would_misread_are_refused(levels):
    with pytest.raises(InputError, match="levels must lie"):
        Levels("maze", "easy", levels)
