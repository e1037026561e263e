"""The PPO family's rules, on a network small enough to reason about."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_apdac.agents.daac import DAACConfig, daac
from jaxrl_apdac.agents.idaac import IDAACConfig, idaac
from jaxrl_apdac.agents.ppo import PPOConfig, ppo
from jaxrl_apdac.base.interface import EnvSpec, Rollout
from jaxrl_apdac.networks.impala import Prediction
from jaxrl_apdac.ops.returns import Moments

SPEC, KEY = EnvSpec(jax.ShapeDtypeStruct((2,), jnp.float32), 3), jax.random.key(0)
SIZES = {"num_envs": 8, "minibatches": 2, "learning_rate": 1e-2}
AGENTS = {
    "ppo": lambda: ppo(PPOConfig(**SIZES, epochs=2), Small(), SPEC),
    "daac": lambda: daac(DAACConfig(**SIZES, value_every=3, value_epochs=2), Small(), SPEC),
    "idaac": lambda: idaac(IDAACConfig(**SIZES, value_every=3, value_epochs=2), Small(), SPEC),
}


class Small(nn.Module):
    @nn.compact
    def __call__(self, x):
        policy, value = (nn.tanh(nn.Dense(8, name=name)(x)) for name in ("policy", "value"))
        logits = nn.Dense(3, name="policy_head")(policy)
        return Prediction(logits, nn.Dense(1, name="value_head")(value)[:, 0], policy)


class FirstInputIsTheValue(nn.Module):
    @nn.compact
    def __call__(self, x):
        return Prediction(nn.Dense(3, name="policy_head")(x), x[:, 0], x)


def bandit(agent, state, key):
    """One-step episodes in which action 1 pays."""
    obs = jax.random.normal(key, (8, 8, 2))
    act = jax.vmap(lambda obs, key: agent.act(state, obs, key, explore=True))
    action, extras = act(obs, jax.random.split(key, 8))
    tags = {"level": action, "episode_step": jnp.arange(64).reshape(8, 8)}
    done = jnp.ones((8, 8), bool)
    return Rollout(obs, action, jnp.float32(action == 1), done, ~done, extras | tags, obs[0])


def test_advantages_stop_at_terminations_and_time_limits_alike():
    config = PPOConfig(num_envs=3, minibatches=1, gamma=0.5, gae_lambda=0.5)
    agent = ppo(config, FirstInputIsTheValue(), SPEC)
    state = agent.init(KEY)
    unit = Moments(jnp.float32(1e30), jnp.float32(0), jnp.float32(1))
    state = state.replace(reward_scale=state.reward_scale._replace(moments=unit))
    # Environment 0 terminates at once, 1 times out at once, and 2 ends on the last step.
    terminated, truncated = np.bool([[1, 0, 0], [0, 0, 1]]), np.bool([[0, 1, 0], [0, 0, 0]])
    value = np.float32([[2] * 3, [4] * 3])
    extras = {"value": value, "log_prob": 0 * value}
    last = np.float32([[8, 0]] * 3)
    rollout = Rollout(
        SPEC.blank_obs(2, 3),
        np.int32(value),
        np.ones((2, 3), "f"),
        terminated,
        truncated,
        extras,
        last,
    )
    advantage = agent.update.begin(state, rollout, KEY).samples["target"].reshape(2, 3) - value
    # Last step: 1 + 8/2 − 4 = 1, or 1 − 4 at an end. First: 1 − 2 at an end, or 1 + 4/2 − 2 − 3/4.
    np.testing.assert_allclose(advantage, [[-1, -1, 0.25], [1, 1, -3]], atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "total"), [({"gamma": 0.5}, 1.99), ({"reward_gamma": 0.5}, 1.5)]
)
def test_reward_scaling_has_a_discount_of_its_own(settings, total):
    agent = ppo(PPOConfig(num_envs=1, minibatches=1, **settings), Small(), SPEC)
    ones = jnp.ones((2, 1))
    extras = {"value": ones, "log_prob": ones}
    rollout = Rollout(
        SPEC.blank_obs(2, 1), ones, ones, ones == 0, ones == 0, extras, jnp.ones((1, 2))
    )
    work = agent.update.begin(agent.init(KEY), rollout, KEY)
    assert work.state.reward_scale.sums[0] == pytest.approx(total)


def test_every_epoch_visits_each_sample_once_in_a_new_order():
    agent = AGENTS["ppo"]()
    state = agent.init(KEY)
    [order] = agent.update.begin(state, bandit(agent, state, KEY), KEY).orders
    first, second = order.reshape(2, 64).tolist()
    assert sorted(first) == sorted(second) == list(range(64))
    assert first != second


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENTS)
def test_agent_learns_a_bandit_inside_a_users_jit_vmap_and_scan(name):
    agent = AGENTS[name]()

    def train(key):
        def iteration(state, key):
            rollout = bandit(agent, state, key)
            return agent.update(agent.observe(state, rollout, key), rollout, key)[0], rollout.reward

        return jax.lax.scan(iteration, agent.init(key), jax.random.split(key, 60))[1]

    with jax.numpy_rank_promotion("raise"):
        rewards = jax.jit(jax.vmap(train))(jax.random.split(KEY, 2))
    assert (rewards[:, :2].mean((1, 2, 3)) < 0.6).all()
    assert (rewards[:, -5:].mean((1, 2, 3)) > 0.8).all()


@pytest.mark.parametrize("name", ["daac", "idaac"])
def test_value_network_takes_no_step_between_its_turns(name):
    agent = AGENTS[name]()
    state, update = agent.init(KEY), jax.jit(agent.update)
    for number in range(4):
        rollout = bandit(agent, state, jax.random.key(number))
        work = agent.update.begin(state, rollout, KEY)
        after, metrics = update(state, rollout, KEY)
        assert [phase.length(work) for phase in agent.update.phases] == [2, 0 if number % 3 else 4]
        if number % 3:
            chex.assert_trees_all_equal(after.params["value"], state.params["value"])
            chex.assert_trees_all_equal(after.opt_state["value"], state.opt_state["value"])
            error = work.samples["value"] - work.samples["target"]
            np.testing.assert_allclose(metrics["loss/value"], 0.5 * np.mean(error**2), rtol=1e-5)
        else:
            assert (after.params["value"]["kernel"] != state.params["value"]["kernel"]).all()
        state = after


@pytest.mark.parametrize(("width", "rows"), [(8, 64), (40_000, 64), (50_000, 32)])
def test_a_small_minibatch_is_sliced_finer_only_if_its_activations_are_large(width, rows):
    seen = []

    class Wide(nn.Module):
        @nn.compact
        def __call__(self, x):
            seen.append(len(x))
            outputs = nn.Dense(4)(nn.tanh(nn.Dense(width)(x)))
            return outputs[:, :3], outputs[:, 3]

    agent = ppo(PPOConfig(num_envs=8, minibatches=1), Wide(), SPEC)

    def learn(key):
        state = agent.init(key)
        rollout = bandit(agent, state, key)
        longer = jax.tree.map(lambda x: jnp.concatenate([x, x]), rollout)
        return agent.update(state, longer._replace(last_obs=rollout.last_obs), key)

    jax.eval_shape(learn, KEY)
    assert seen[-1] == rows
