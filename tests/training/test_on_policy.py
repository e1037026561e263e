from functools import cache

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxrl_apdac.base.interface import Agent
from jaxrl_apdac.families.ppo.build import ppo_trainer, procgen_games
from jaxrl_apdac.families.ppo.settings import PROCGEN
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.rollout_trainer import RolloutTrainer
from jaxrl_apdac.training.seeds import key_for, streams_for
from jaxrl_apdac.training.status import Stopped
from tests import tiny

SETTINGS = PROCGEN.resolve(**tiny.SETTINGS)


def ignore(share):
    pass


@cache
def trainer_for(batching="map", precision="float32"):
    return ppo_trainer(
        SETTINGS,
        procgen_games(SETTINGS, 1),
        Execution.choose(precision, batching),
    )[1]


def start(trainer, seeds):
    return trainer.start(seeds, 0, None, fresh_games=False, tick=ignore)


@cache
def first_iteration(seeds, *options):
    """Seed 3's rollout, and the change that its update makes."""
    trainer = trainer_for(*options)
    rollouts, _ = start(trainer, seeds).collect(ignore)
    states = [trainer.init(key_for(seed, "init")) for seed in seeds]
    results = trainer.learn(states, rollouts, [key_for(seed, "update") for seed in seeds], ignore)
    own = seeds.index(3)
    return rollouts[own], optax.tree.sub(results[own][0].params, states[own].params)


def cosine(a, b):
    return optax.tree.vdot(a, b) / optax.tree.norm(a) / optax.tree.norm(b)


@pytest.mark.parametrize("batching", ["map", "vmap"])
def test_seed_three_plays_and_learns_alike_alone_and_among_ten(batching):
    rollout, change = first_iteration(range(3, 4))
    among, change_among = first_iteration(range(10), batching)
    chex.assert_trees_all_equal(rollout._replace(extras={}), among._replace(extras={}))
    chex.assert_trees_all_close(rollout.extras, among.extras, atol=1e-5)
    assert optax.tree.norm(change) > 0.01
    chex.assert_trees_all_close(change, change_among, atol=0 if batching == "map" else 2e-5, rtol=0)


def test_an_update_in_pieces_equals_the_whole():
    (rollout, change), trainer = first_iteration(range(3, 4)), trainer_for()
    state, key = trainer.init(key_for(3, "init")), jax.random.split(key_for(3, "update"))[1]
    whole, _ = jax.jit(trainer.agent.update)(state, rollout, key)
    chex.assert_trees_all_close(change, optax.tree.sub(whole.params, state.params), atol=2e-5)


def test_bfloat16_training_moves_float32_weights_the_same_way():
    rollout, change = first_iteration(range(3, 4))
    trainer = trainer_for("map", "bfloat16")
    state = trainer.init(key_for(3, "init"))
    [(after, metrics)] = trainer.learn([state], [rollout], [key_for(3, "update")], ignore)
    assert {x.dtype.name for x in jax.tree.leaves((after.params, metrics))} == {"float32"}
    assert 0.9 < cosine(optax.tree.sub(after.params, state.params), change) < 1 - 1e-6


def test_an_undefined_explained_variance_is_left_out_but_weights_that_are_nan_are_kept(monkeypatch):
    trainer = trainer_for()
    metrics = [{"explained_variance": value, "weight_norm": value} for value in (np.nan, 0.5)]
    monkeypatch.setattr(
        trainer, "learn", lambda states, *_: list(zip(states, metrics, strict=True))
    )
    undefined, defined = start(trainer, range(2)).advance(ignore)
    assert "explained_variance" not in undefined
    assert np.isnan(undefined["weight_norm"])
    assert defined["explained_variance"] == 0.5


def test_rollouts_and_returns_are_the_games_own():
    """Playing the stored actions in a separate pool gives the stored frames, tags and returns."""
    collector = start(trainer_for(), [3, 4])
    env = procgen_games(SETTINGS, 1).training(streams_for(4, "train", 0, 4))
    now, totals, ended = env.reset(), np.zeros(4), []
    for _ in range(15):
        (other, rollout), (_, finished) = collector.collect(ignore)
        assert (other.obs != rollout.obs).any()
        assert rollout.action.size == trainer_for().steps_per_iteration
        rollout, expected = jax.device_get(rollout), []
        for time, action in enumerate(rollout.action):
            np.testing.assert_array_equal(rollout.obs[time], now.obs)
            np.testing.assert_equal({k: rollout.extras[k][time] for k in now.info}, now.info)
            now = env.step(action)
            np.testing.assert_equal([part[time] for part in rollout[2:5]], list(now[1:4]))
            totals += now.reward
            expected += totals[now.terminated | now.truncated].tolist()
            totals[now.terminated | now.truncated] = 0
        np.testing.assert_array_equal(rollout.last_obs, now.obs)
        assert finished["train/episodes"] == len(expected)
        assert finished.get("train/return") == (np.mean(expected) if expected else None)
        ended += expected
    assert any(ended)


@pytest.mark.parametrize("share", [0.1, 0.5, 0.8])
def test_an_abandoned_iteration_leaves_the_snapshot_as_it_was(share):
    def stop(done):
        if done >= share:
            raise Stopped

    collector = start(trainer_for(), [3, 4])
    collector.advance(ignore)
    before = [collector.snapshot(index) for index in range(2)]
    with pytest.raises(Stopped):
        collector.advance(stop)
    np.testing.assert_equal([collector.snapshot(index) for index in range(2)], before)


def test_each_seed_scales_rewards_by_its_own_statistics():
    collector = start(trainer_for(), [3, 4])
    for _ in range(8):
        collector.advance(ignore)
    first, second = (collector.snapshot(index) for index in range(2))
    assert first["agent.reward_scale.moments.count"] == pytest.approx(8 * tiny.STRIDE)
    assert (
        first["agent.reward_scale.moments.variance"]
        != second["agent.reward_scale.moments.variance"]
    )


@pytest.mark.parametrize("batching", ["map", "vmap"])
def test_acting_is_handed_only_the_arrays_that_it_reads_and_is_traced_once(batching):
    traces = []

    def init(key):
        return {"action": jnp.int32(7), "key": key, "moment": jnp.ones(3), "tag": jnp.arange(4) + 1}

    def act(state, obs, key, *, explore):
        traces.append(explore)
        return state["action"] + np.arange(4), {"tag": state["tag"]}

    agent = Agent(init, act, lambda state, *_: state, lambda state, *_: (state, {}))
    games, execution = procgen_games(SETTINGS, 1), Execution.choose("float32", batching)
    trainer = RolloutTrainer(agent, lambda state: state, games.training, (2, 4), execution)
    _, rollout = start(trainer, range(2)).collect(ignore)[0]
    np.testing.assert_array_equal(rollout.action, [[7, 8, 9, 10]] * 2)
    np.testing.assert_array_equal(rollout.extras["tag"], [[1, 2, 3, 4]] * 2)
    handed = trainer.acting_leaves(init(key_for(0, "init")), rollout.last_obs)
    assert [leaf is not None for leaf in handed] == [True, False, False, True]
    assert len(traces) == 1


def test_apdac_acts_without_its_optimisers_state():
    trainer = trainer_for()
    state, frames = trainer.template, np.zeros((4, 64, 64, 3), np.uint8)
    handed = [leaf for leaf in trainer.acting_leaves(state, frames) if leaf is not None]
    assert handed == jax.tree.leaves(state.params)
