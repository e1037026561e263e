"""The score that is reported for a Gymnasium game under life-loss and reward wrappers."""

import chex
import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import ClipReward, RecordEpisodeStatistics, TimeLimit

from jaxrl_apdac.envs.custom import gym_batch
from jaxrl_apdac.envs.custom.gym_batch import GymGame
from jaxrl_apdac.training.evaluate import Evaluator
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.games import Games

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Arcade(gymnasium.Env):
    """Three lives of five steps, and ten points a step."""

    observation_space = spaces.Box(0, 255, (2, 2), np.uint8)
    action_space = spaces.Discrete(2)

    def __init__(self, tells_lives=False):
        self.tells_lives = tells_lives

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.frame(), {}

    def step(self, action):
        self.time += 1
        info = {"lives": 3 - self.time // 5} if self.tells_lives else {}
        return self.frame(), 10.0, self.time == 15, False, info

    def frame(self):
        return np.full((2, 2), self.time, np.uint8)


class OneLife(gymnasium.Wrapper):
    """Ends an episode with each life. Unless it `restarts`, the game then goes on."""

    def __init__(self, env, restarts=False):
        super().__init__(env)
        self.over, self.restarts = True, restarts

    def reset(self, **arguments):
        if self.over or self.restarts:
            self.env.reset(**arguments)
        return self.unwrapped.frame(), {}

    def step(self, action):
        frame, reward, terminated, truncated, info = self.env.step(action)
        self.over = terminated or truncated
        return frame, reward, self.unwrapped.time % 5 == 0, truncated, info


class Monitor(gymnasium.Wrapper):
    """Reports the score as Stable-Baselines3's wrapper does."""

    def step(self, action):
        *result, info = self.env.step(action)
        score = {"episode": {"r": 10 * self.unwrapped.time}} if any(result[2:]) else {}
        return *result, info | score


def clipped(env):
    return ClipReward(env, -1, 1)


def recorded(**options):
    return RecordEpisodeStatistics(Arcade(), **options)


STACKS = {
    "lives and clipping": (lambda: clipped(OneLife(recorded())), 150, 15),
    "clipping": (lambda: clipped(recorded()), 150, 15),
    "another key": (lambda: clipped(OneLife(recorded(stats_key="game"))), 150, 15),
    "another recorder": (lambda: clipped(OneLife(Monitor(Arcade(tells_lives=True)))), 150, 15),
    "no recorder": (lambda: OneLife(Arcade(tells_lives=True)), 150, 15),
    "a limit on each life": (lambda: TimeLimit(clipped(OneLife(recorded())), 6), 150, 15),
    "a limit outside the recorder": (lambda: TimeLimit(clipped(recorded()), 3), 30, 3),
    "a life restarts the game": (lambda: clipped(OneLife(recorded(), restarts=True)), 50, 5),
    "lives are recorded": (lambda: RecordEpisodeStatistics(OneLife(Arcade(True))), 50, 5),
    "nothing is recorded": (lambda: clipped(Arcade()), 15, 15),
}


@pytest.fixture(scope="module")
def evaluator():
    return Evaluator(lambda weights, obs, key: jnp.zeros(len(obs), int), Execution.choose())


@pytest.mark.parametrize(("make", "score", "length"), STACKS.values(), ids=STACKS)
def test_training_and_evaluation_report_the_score_of_the_whole_game(evaluator, make, score, length):
    game = GymGame(make)
    games = Games(game.make, [0], 2, 0, None, None)
    for _ in range(30):
        games.step(np.zeros(2, int))
    expected = {"x/return": score, "x/episode_length": length, "x/episodes": 60 // length}
    assert games.report("x") == [expected]
    played = evaluator.play(game.make, "test", [0], 0, [0], 2)
    assert (played.returns.tolist(), played.lengths.tolist()) == ([[score] * 2], [[length] * 2])


def test_the_agent_still_learns_from_clipped_rewards_and_single_lives():
    env = GymGame(STACKS["lives and clipping"][0]).make([0])
    env.reset()
    steps = [env.step([0]) for _ in range(15)]
    assert {step.reward[0] for step in steps} == {1}
    assert np.flatnonzero([step.terminated[0] for step in steps]).tolist() == [4, 9, 14]


@pytest.mark.parametrize("played", [5, 12, 22])
def test_a_game_resumes_in_a_later_life(played):
    game = GymGame(STACKS["lives and clipping"][0])
    env, twin = game.make([0]), game.make([0])
    env.reset()
    for _ in range(played):
        env.step([0])
    assert not twin.restore(env.snapshot(), lambda share: None).truncated[0]
    for _ in range(15):
        chex.assert_trees_all_equal(twin.step([0]), env.step([0]))


def test_evaluation_ends_although_the_lives_never_run_out(evaluator, monkeypatch):
    class Immortal(Arcade):
        def step(self, action):
            return *super().step(action)[:2], False, False, {"lives": 1}

    monkeypatch.setattr(gym_batch, "_LONGEST_GAME", 40)
    played = evaluator.play(GymGame(lambda: OneLife(Immortal())).make, "test", [0], 0, [0], 2)
    assert played.returns.tolist() == [[400, 400]]
