from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_apdac.base.interface import TimeStep
from jaxrl_apdac.envs.procgen import Levels, Procgen
from jaxrl_apdac.policies.film import Camera
from jaxrl_apdac.training.evaluate import WAVE, Evaluator
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.seeds import streams_for

BIGFISH = partial(Procgen, Levels("bigfish", "easy", range(200, 10**6)))


def at_random(weights, obs, key):
    return (jax.random.randint(key, (len(obs),), 0, 15) + obs[:, 32, 32, 0] + weights) % 15


class Countdown:
    """Pays 1 a step, in episodes of `stream % 50 + 1` steps that start again at once."""

    def __init__(self, streams):
        self.lengths, self.time = streams % 50 + 1, 0

    def reset(self):
        return self.step(None)

    def step(self, actions, active=None):
        ones, ended = np.ones(len(self.lengths), np.float32), self.time % self.lengths == 0
        self.time += 1
        return TimeStep(ones, ones, ended, ended & False, {})


def test_long_episodes_count_as_much_as_short_ones():
    evaluator, count = Evaluator(lambda weights, obs, key: obs, Execution.choose()), WAVE + 7
    played = evaluator.play(Countdown, "test", [5], 9, [0], count)
    expected = streams_for(5, "eval/test", 9, count) % 50 + 1
    np.testing.assert_array_equal(played.returns, [expected])
    np.testing.assert_array_equal(played.lengths, [expected])


@pytest.mark.parametrize("most", [1, 20, 60])
def test_filming_plays_no_further_than_the_film_goes(most):
    evaluator, camera = Evaluator(lambda weights, obs, key: obs, Execution.choose()), Camera(most)
    played = evaluator.play(Countdown, "test", [5], 9, [0], 8, watch=camera.watch)
    whole = streams_for(5, "eval/test", 9, 8) % 50 + 1
    assert whole.min() < 20 < whole.max()
    assert list(map(len, camera.episodes())) == np.minimum(whole, most).tolist()
    assert played.lengths.max() <= most


def test_evaluation_ends_for_a_policy_that_never_finishes_a_level():
    stand_still = Evaluator(lambda weights, obs, key: jnp.full(len(obs), 4), Execution.choose())
    played = stand_still.play(
        partial(Procgen, Levels("maze", "easy", range(5))), "x", [0], 0, [0], 3
    )
    assert played.lengths.tolist() == [[500] * 3]
    assert played.returns.tolist() == [[0] * 3]


@pytest.mark.parametrize(("batching", "rows"), [("map", 4), ("vmap", 4), ("vmap", 32)])
def test_an_episode_does_not_depend_on_its_company(batching, rows):
    alone = Evaluator(at_random, Execution.choose()).play(BIGFISH, "test", [3], 64, [1], 3)
    execution = replace(Execution.choose(batching=batching), evaluation_rows=rows)
    among = Evaluator(at_random, execution).play(BIGFISH, "test", [2, 3], 64, [0, 1], 6)
    np.testing.assert_equal(jax.tree.map(lambda x: x[1:, :3], among), alone)
    assert len(set(among.info["level"].ravel())) == 12
