"""Replay against a plain list of everything that happened."""

from collections import Counter
from functools import cache

import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from jaxrl_apdac.base.interface import TimeStep
from jaxrl_apdac.ops.replay import Replay
from jaxrl_apdac.ops.trees import bytes_of

ENVS, LENGTH, DRAWS = 2, 8, 600
ENDS = st.sampled_from(["", "", "terminated", "truncated"])
EVENTS = st.one_of(st.tuples(ENDS, ENDS), st.tuples(ENDS, ENDS), st.just("fresh games"))


@cache
def compiled(depth, return_steps=1):
    replay = Replay(
        obs={"stack": jax.ShapeDtypeStruct((depth,), np.int32)},
        action=jax.ShapeDtypeStruct((), np.int32),
        num_envs=ENVS,
        length=LENGTH,
        depths={"stack": depth},
        return_steps=return_steps,
    )
    sample = jax.jit(
        lambda state, envs: replay.sampler(state, envs)(jax.random.key(0), DRAWS), static_argnums=1
    )
    return jax.jit(replay.init), jax.jit(replay.begin), jax.jit(replay.add), sample


class Game:
    """Its frames are numbered in the order that it shows them, from 1000 times its index."""

    def __init__(self, index, depth):
        self.frame, self.depth, self.history = 1000 * index, depth, []
        self.open()

    def open(self):
        self.frame += 1
        self.stack = (self.frame,) * self.depth

    def step(self, end):
        """The action is the frame's number, and the reward half of it."""
        before, action = self.stack, self.frame
        if end != "terminated":
            self.frame += 1
            self.stack = (*before[1:], self.frame)
        after = self.stack
        self.history.append((before, action, action / 2, end == "terminated", after))
        if end:
            self.open()
        return action, after

    def remembered(self):
        return {step for step in self.history if step[0][0] > self.frame - LENGTH}

    def spans(self, steps):
        """Yield every remembered stretch of so many steps, and the shorter ones that terminate."""
        following = {step[0]: step for step in self.history}
        for first in self.remembered():
            span = [first]
            while len(span) < steps and not span[-1][3] and span[-1][4] in following:
                span.append(following[span[-1][4]])
            rewards = tuple(step[2] for step in span) + (0,) * (steps - len(span))
            if (terminated := span[-1][3]) or len(span) == steps:
                yield *first[:2], rewards, terminated, first[0] if terminated else span[-1][4]


def play(events, depth):
    init, begin, add, _ = compiled(depth)
    games = [Game(index, depth) for index in range(ENVS)]

    def obs(stacks=None):
        return {"stack": np.array(stacks or [game.stack for game in games], np.int32)}

    state = begin(init(), obs())
    for event in events:
        if event == "fresh games":
            for game in games:
                game.open()
            state = begin(state, obs())
            continue
        actions, finals = zip(*map(Game.step, games, event), strict=True)
        actions, ends = np.array(actions, np.int32), np.array(event)
        outcome = np.float32(actions / 2), ends == "terminated", ends == "truncated"
        state = add(state, actions, TimeStep(obs(), *outcome, {}, obs(finals)))
    return state, games


def draw(state, depth, envs=range(ENVS), return_steps=1):
    batch = jax.tree.map(lambda x: x.tolist(), compiled(depth, return_steps)[3](state, envs))
    if return_steps > 1:
        batch = batch._replace(reward=map(tuple, batch.reward))
    before, after = (map(tuple, obs["stack"]) for obs in (batch.obs, batch.next_obs))
    return Counter(zip(before, batch.action, batch.reward, batch.terminated, after, strict=True))


@pytest.mark.parametrize("depth", [1, 2, 4])
@settings(derandomize=True, deadline=None, max_examples=80, database=None)
@given(st.lists(EVENTS, max_size=3 * LENGTH), st.tuples(ENDS, ENDS))
@example(events=[("", "truncated")] * (3 * LENGTH), last=("", ""))
def test_samples_are_exactly_the_true_transitions_not_yet_overwritten(depth, events, last):
    """So none crosses an episode, a restart or the write position, before or after wrapping."""
    state, games = play([*events, last], depth)
    assert set(draw(state, depth)) == games[0].remembered() | games[1].remembered()


@pytest.mark.parametrize(("depth", "steps"), [(1, 2), (2, 3)])
@settings(derandomize=True, deadline=None, max_examples=80, database=None)
@given(st.lists(EVENTS, max_size=3 * LENGTH), ENDS)
@example(events=[("", "truncated")] * (3 * LENGTH), last="")
def test_transitions_of_several_steps_stop_at_a_termination_and_cross_nothing(
    depth, steps, events, last
):
    state, games = play([*events, (last, "terminated")], depth)
    expected = {span for game in games for span in game.spans(steps)}
    assert set(draw(state, depth, return_steps=steps)) == expected


def test_a_time_limit_leads_to_the_episodes_last_observation_and_is_no_termination():
    state, _ = play([("truncated", ""), ("terminated", "")], depth=1)
    assert set(draw(state, 1, range(1))) == {
        ((1,), 1, 0.5, False, (2,)),
        ((3,), 3, 1.5, True, (3,)),
    }


def test_a_learner_can_be_held_to_its_own_environments():
    state, games = play([("", "")] * 3, depth=1)
    assert set(draw(state, 1, range(1, 2))) == games[1].remembered()


def test_sampling_is_uniform_though_environments_hold_unequal_numbers_of_transitions():
    state, _ = play([("", "truncated")] * 20, depth=1)
    counts = draw(state, 1)
    assert len(counts) == 7 + 3
    assert all(35 < count < 85 for count in counts.values())  # 60 ± 7 each


def test_a_stack_of_frames_costs_one_uint8_frame_a_row():
    replay = Replay(
        obs=jax.ShapeDtypeStruct((84, 84, 4), np.uint8),
        action=jax.ShapeDtypeStruct((), np.int32),
        num_envs=64,
        length=1000,
        depths=4,
    )
    state = jax.eval_shape(replay.init)
    assert state.rows.obs.dtype == np.uint8
    assert bytes_of(state) / 64_000 < 84 * 84 + 16


@pytest.mark.parametrize(("shape", "depth"), [((84, 84, 4), 4), ((60, 60, 3), 1), ((60, 60), 1)])
@pytest.mark.parametrize("envs", [1, 8])
def test_frames_would_hardly_be_padded_on_a_tpu(shape, depth, envs):
    """A TPU rounds the last two axes of an array of bytes up to tiles of at most 32 by 128."""
    obs, action = jax.ShapeDtypeStruct(shape, np.uint8), jax.ShapeDtypeStruct((), np.int32)
    replay = Replay(obs=obs, action=action, num_envs=envs, length=10_000, depths=depth)
    last_two = np.array(jax.eval_shape(replay.init).rows.obs.shape[-2:])
    assert np.prod(np.ceil(last_two / (32, 128)) * (32, 128) / last_two) < 1.04


@pytest.mark.parametrize("shape", [(), (1,), (2, 3, 1)])
def test_an_observation_comes_back_in_its_shape(shape):
    obs, action = jax.ShapeDtypeStruct(shape, np.int32), jax.ShapeDtypeStruct((), np.int32)
    replay = Replay(obs=obs, action=action, num_envs=2, length=3)
    first = np.arange(2 * obs.size, dtype=np.int32).reshape(2, *shape)
    step = TimeStep(first + 100, np.zeros(2), np.zeros(2, bool), np.zeros(2, bool))

    @jax.jit
    def sample_second_environment():
        state = replay.add(replay.begin(replay.init(), first), np.zeros(2, np.int32), step)
        return replay.sample(state, jax.random.key(0), 1, range(1, 2))

    drawn = sample_second_environment()
    np.testing.assert_array_equal(drawn.obs, first[1:], strict=True)
    np.testing.assert_array_equal(drawn.next_obs, first[1:] + 100, strict=True)
