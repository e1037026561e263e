import multiprocessing
from functools import partial

import chex
import numpy as np
import pytest
from gymnasium.wrappers import FrameStackObservation, TimeLimit

import jaxrl_apdac as rl
from jaxrl_apdac.envs.custom.gym_batch import GymGame
from jaxrl_apdac.envs.procgen import ChosenLevels, Levels, Procgen
from jaxrl_apdac.envs.wrappers import stack_frames
from tests import tiny
from tests.own_envs import Dial, Lonely

STREAMS = np.int32([3, 1, 4])
SCRIPT = np.random.default_rng(0).integers(3, size=(12, 3))


def play(env, cut=7, restored=None):
    steps = [env.reset(), *map(env.step, SCRIPT[:cut])]
    if restored:
        np.testing.assert_equal(restored.restore(env.snapshot(), lambda _: None).obs, steps[-1].obs)
    return steps + list(map((restored or env).step, SCRIPT[cut:]))


@pytest.mark.parametrize("limit", [4, 9])
def test_a_stack_of_frames_is_gymnasiums_and_goes_on_from_a_snapshot(limit):
    stacked = stack_frames(GymGame(lambda: TimeLimit(Dial(), limit)).make, 3)
    theirs = GymGame(lambda: FrameStackObservation(TimeLimit(Dial(), limit), 3)).make(STREAMS)
    for our, their in zip(play(stacked(STREAMS), 6, stacked(STREAMS)), play(theirs), strict=True):
        np.testing.assert_array_equal(our.obs, their.obs)
        if their.truncated.any():
            np.testing.assert_array_equal(our.final_obs, their.final_obs)


def test_stacked_games_play_on_alike_while_others_drop_out():
    stacked = stack_frames(partial(Procgen, Levels("bossfight", "easy", range(200))), 3)
    whole, thinning = stacked(STREAMS), stacked(STREAMS)
    whole.reset(), thinning.reset()
    for time, actions in enumerate(np.random.default_rng(0).integers(15, size=(150, 3))):
        active = time < np.array([5, 150, 80])
        expected = whole.step(actions).obs[active]
        np.testing.assert_array_equal(thinning.step(actions, active).obs[active], expected)


def test_chosen_levels_play_as_procgen_does_on_those_levels():
    levels, script = Levels("bossfight", "easy", range(200)), np.random.default_rng(0)
    usual = Procgen(levels, STREAMS)
    steps = [usual.reset()]
    actions = script.integers(15, size=(150, 3))
    steps += map(usual.step, actions)
    assert sum(step.terminated.sum() for step in steps) > 2
    chosen = ChosenLevels(levels, STREAMS, lambda row: steps[time].info["level"][row])
    for time, step in enumerate(steps):
        chex.assert_trees_all_equal(
            chosen.step(actions[time - 1]) if time else chosen.reset(), step
        )


@pytest.mark.slow
def test_subprocesses_play_the_same_games_and_end_with_their_batch():
    game = GymGame("tests.own_envs:Mine/Dial-v0")
    apart = partial(game.make, STREAMS, subprocesses=True)
    chex.assert_trees_all_equal(play(apart(), 7, apart()), play(game.make(STREAMS)))
    assert not multiprocessing.active_children()


@pytest.mark.slow
def test_a_game_that_needs_a_process_of_its_own_is_told_how_and_then_trains(tmp_path):
    sizes = {"num_envs": 2, "rollout_steps": 4, "minibatches": 1, "steps": 16, "quiet": True}
    sizes |= {"width": 0.25, "blocks": "0,0,0", "eval_episodes": 2, "curve_episodes": 2}
    with pytest.raises(rl.InputError, match=r"subprocesses=True.*only on the main thread"):
        rl.train(Lonely, out=tmp_path, **sizes)
    assert not list(tmp_path.iterdir())
    run = rl.train(Lonely, out=tmp_path, subprocesses=True, **sizes)
    tiny.assert_same_seed(run / "seed-000", rl.train(Dial, out=tmp_path, **sizes) / "seed-000")
    assert len(rl.evaluate(run, env=Lonely, quiet=True).returns["test"][0]) == 2
