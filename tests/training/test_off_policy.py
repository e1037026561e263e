"""The collector, with an agent and a game that have nothing to do with DDPG."""

from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_apdac.base.interface import Agent, TimeStep
from jaxrl_apdac.ops.replay import Replay
from jaxrl_apdac.training.replay_trainer import Cadence, ReplayTrainer
from jaxrl_apdac.training.seeds import Batching
from jaxrl_apdac.training.status import Stopped


class Counting:
    """Shows (its index among four, the time), pays the action, and has a time limit of 4."""

    def __init__(self, streams):
        self.time = np.zeros(len(streams), np.int32)

    def reset(self):
        return TimeStep(self._obs(), None, None, np.zeros(len(self.time), bool))

    def step(self, actions):
        self.time = self.time + 1
        final, truncated = self._obs(), self.time == 4
        self.time = self.time % 4
        never = np.zeros_like(truncated)
        return TimeStep(self._obs(), actions.astype(np.float32), never, truncated, {}, final)

    def snapshot(self):
        return {"time": self.time}

    def restore(self, snapshot, progress):
        self.time = snapshot["time"]
        return self.reset()

    def _obs(self):
        return np.column_stack([np.arange(len(self.time), dtype=np.int32) % 4, self.time])


def init(key):
    return {"sum": jax.random.uniform(key), "seen": jnp.int32(0), "updates": jnp.int32(0)}


def act(state, obs, key, *, explore):
    return jax.random.randint(key, (len(obs),), 1, 3), {}


def observe(state, rollout, key):
    return state | {"seen": state["seen"] + rollout.reward.size}


def update(state, batches, key):
    metrics = {f"{name}/env": batch.obs[:, 0].mean() for name, batch in batches.items()}
    left, right = batches["left"], batches["right"]
    metrics["time_gap"] = jnp.abs(left.next_obs[:, 1] - left.obs[:, 1]).mean()
    metrics["same"] = jnp.all(left.obs == right.obs).astype(float)
    metrics["number"] = state["updates"].astype(float)
    total = state["sum"] + left.reward.sum() + jax.random.uniform(key)
    return state | {"sum": total, "updates": state["updates"] + 1}, metrics


@cache
def trainer(mode="map", *, shared=True, interleaved=False, updates_per_call=None):
    obs, action = jax.ShapeDtypeStruct((2,), np.int32), jax.ShapeDtypeStruct((), np.int32)
    cadence = Cadence(rollout_steps=3, updates=5, batch_size=16, warmup_steps=24)
    return ReplayTrainer(
        Agent(init, act, observe, update),
        lambda state: {"sum": state["sum"]},
        Counting,
        Replay(obs=obs, action=action, num_envs=4, length=10, depths=1),
        {"left": range(4 if shared else 1), "right": range(0 if shared else 3, 4)},
        replace(cadence, interleaved=interleaved, updates_per_call=updates_per_call),
        Batching(mode),
    )


def start(own, seeds, step=0, snapshots=None, *, fresh_games=False):
    return own.start(seeds, step, snapshots, fresh_games=fresh_games, tick=lambda share: None)


def advance(collector, iterations):
    return [collector.advance(lambda share: None) for _ in range(iterations)]


def test_updates_begin_once_the_warm_up_is_collected_and_observing_at_once():
    collector = start(trainer(), [0])
    rows = [row for (row,) in advance(collector, 3)]
    assert ["weight_norm" in row for row in rows] == [False, True, True]
    snapshot = collector.snapshot(0)
    assert (snapshot["agent.seen"], snapshot["agent.updates"]) == (36, 10)


@pytest.mark.parametrize("mode", ["map", "vmap"])
def test_interleaved_updates_keep_the_ratio_and_resume_exactly(mode):
    own = trainer(mode, interleaved=True)
    whole = start(own, [3, 7])
    assert "weight_norm" not in advance(whole, 2)[-1][0]
    resumed = start(own, [7, 3], 24, [whole.snapshot(1), whole.snapshot(0)])
    assert [rows[::-1] for rows in advance(resumed, 2)] == advance(whole, 2)
    assert whole.snapshot(0)["agent.updates"] == 10


def test_every_update_counts_equally_in_the_metrics_though_steps_take_unequal_numbers():
    own = trainer(interleaved=True)
    assert [list(own.cadence.updates_during(time)) for time in range(3)] == [[0], [1, 2], [3, 4]]
    (row,) = advance(start(own, [0]), 3)[-1]
    assert row["number"] == pytest.approx(2)


def test_returns_cover_whole_episodes_across_iterations():
    collector = start(trainer(), [0])
    (first,), (second,) = advance(collector, 2)
    assert first == {"explore/episodes": 0}
    assert second["explore/episodes"] == 4
    assert second["explore/return"] == collector.snapshot(0)["replay.rows.action"][:4].sum() / 4


def test_time_limits_reach_the_learner_with_the_true_last_observation():
    assert {row["time_gap"] for (row,) in advance(start(trainer(), [0]), 8)[1:]} == {1}


def test_learners_share_one_minibatch_or_draw_from_their_own_environments():
    assert advance(start(trainer(), [0]), 2)[-1][0]["same"] == 1
    (apart,) = advance(start(trainer(shared=False), [0]), 2)[-1]
    assert (apart["left/env"], apart["right/env"]) == (0, 3)


@pytest.mark.parametrize("mode", ["map", "vmap"])
@pytest.mark.parametrize("pause", [1, 5], ids=["part-filled", "wrapped"])
def test_a_seed_resumed_in_other_company_equals_the_uninterrupted_one(mode, pause):
    whole, first = start(trainer(), [7]), start(trainer(mode), [3, 7])
    expected = advance(whole, 7)[pause:]
    advance(first, pause)
    snapshots = [first.snapshot(1), first.snapshot(0)]
    advance(first, 1)  # which must not touch the snapshots
    resumed = start(trainer(mode), [7, 3], 12 * pause, snapshots)
    for (ours, other), (theirs,) in zip(advance(resumed, 7 - pause), expected, strict=True):
        assert ours == pytest.approx(theirs, rel=1e-6)
        assert ours != other
    for name, array in whole.snapshot(0).items():
        np.testing.assert_allclose(resumed.snapshot(0)[name], array, rtol=1e-6)


def test_replay_is_saved_only_as_far_as_it_is_filled():
    collector = start(trainer(), [0])
    advance(collector, 1)
    assert collector.snapshot(0)["replay.rows.obs"].shape == (4, 4, 2)


def test_fresh_games_keep_replay_and_join_no_new_episode_to_an_old_one():
    first = start(trainer(), [0])
    advance(first, 1)
    resumed = start(trainer(), [0], 12, [first.snapshot(0)], fresh_games=True)
    assert advance(resumed, 1)[0][0]["time_gap"] == 1
    assert resumed.snapshot(0)["replay.rows.acted"].sum() == 24


def test_a_game_that_cannot_be_restored_joins_nothing_and_scores_from_zero(monkeypatch):
    def restore(self, snapshot, progress):
        failed = np.arange(4) == 1
        self.time = snapshot["time"] * ~failed
        return TimeStep(self._obs(), None, None, failed)

    first = start(trainer(), [0])
    advance(first, 1)
    monkeypatch.setattr(Counting, "restore", restore)
    resumed = start(trainer(), [0], 12, [first.snapshot(0)])
    assert (resumed.snapshot(0)["games.returns"] > 0).tolist() == [True, False, True, True]
    assert advance(resumed, 1)[0][0]["time_gap"] == 1


def test_replay_is_written_in_place_even_after_a_snapshot():
    collector = start(trainer(), [0])
    held = collector.snapshot(0)
    place = collector.replays[0].rows.obs.unsafe_buffer_pointer()
    advance(collector, 2)
    assert collector.replays[0].rows.obs.unsafe_buffer_pointer() == place
    assert held["replay.written"].max() == 1


@pytest.mark.parametrize("mode", ["map", "vmap"])
@pytest.mark.parametrize(
    ("cadence", "ticks"), [({"interleaved": True}, 4), ({"updates_per_call": 1}, 9)]
)
def test_a_stop_after_any_step_or_update_takes_the_iteration_back(mode, cadence, ticks):
    def stop_at_the_last(share):
        calls_left.pop()
        if not calls_left:
            raise Stopped

    for calls in range(1, ticks + 1):
        collector, calls_left = start(trainer(mode, **cadence), [3, 7]), [True] * calls
        advance(collector, calls)  # so that replay is part-filled at first, and later wrapped
        before = [collector.snapshot(index) for index in range(2)]
        with pytest.raises(Stopped):
            collector.advance(stop_at_the_last)
        np.testing.assert_equal([collector.snapshot(index) for index in range(2)], before)


def test_taking_the_updates_in_several_calls_changes_nothing():
    whole, divided = start(trainer(), [0]), start(trainer(updates_per_call=1), [0])
    for (ours,), (theirs,) in zip(advance(divided, 4), advance(whole, 4), strict=True):
        assert ours == pytest.approx(theirs)
    np.testing.assert_equal(divided.snapshot(0), whole.snapshot(0))


@pytest.mark.parametrize("interleaved", [False, True])
def test_the_trainer_knows_the_step_of_its_first_update(interleaved):
    own = trainer(interleaved=interleaved)
    learned = ["weight_norm" in row for (row,) in advance(start(own, [0]), 3)]
    assert own.learns_from == 12 * (1 + learned.index(True))
