"""A user's objective, annealing, the diagnostic metrics, and starting from a saved policy."""

from dataclasses import dataclass

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl_apdac as rl
from jaxrl_apdac.agents.pair import policy_weights
from jaxrl_apdac.families.fine_tuning import with_policy_weights
from jaxrl_apdac.ops.returns import explained_variance
from jaxrl_apdac.ops.trees import to_named
from tests.agents.test_in_users_code import (
    CONTROL,
    FRAMES,
    LABELLED,
    MASK,
    PAIRED,
    SIZES,
    Dense,
    N,
    Q,
    T,
    iteration,
    weights,
)
from tests.agents.test_on_policy import SPEC, Small, bandit

KEY = jax.random.key(0)


def one_update(config=None, **options):
    agent = rl.ppo(config or rl.PPOConfig(num_envs=8, minibatches=2), Small(), SPEC, **options)

    @jax.jit
    def run():
        state = agent.init(KEY)
        return agent.update(state, bandit(agent, state, KEY), KEY)

    return run()


def test_an_objective_made_of_the_standard_loss_trains_as_ppo_does():
    def objective(config, predict, batch, key):
        return rl.losses.ppo_loss(config, predict(batch["obs"]), batch)

    chex.assert_trees_all_close(one_update(objective=objective), one_update(), atol=1e-6)


def test_an_objective_gets_its_config_fresh_keys_the_extras_and_gradients_at_any_input():
    @dataclass(frozen=True, kw_only=True)
    class Config(rl.PPOConfig):
        weight: float = 0.25

    seen = []

    def objective(config, predict, batch, key):
        jax.debug.callback(lambda *x: seen.append(x), jax.random.bits(key), batch["episode_step"])
        aligned = jnp.all(batch["level"] == batch["action"])  # The bandit tags them alike.
        return config.weight * predict(jnp.zeros((1, 2))).logits[0, 2], {"aligned": aligned}

    config = Config(num_envs=8, minibatches=2, epochs=2, max_grad_norm=1e6)
    state, metrics = one_update(config, objective=objective, optimizer=optax.sgd(1.0))
    assert metrics["aligned"] == 1
    assert state.params["policy_head"]["bias"].tolist() == [0, 0, -1]  # four steps of 0.25
    jax.effects_barrier()
    assert len({int(bits) for bits, _ in seen}) == 4
    assert sorted(np.concatenate([steps for _, steps in seen])) == sorted([*range(64)] * 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": lambda c, predict, batch, key: 0.0}, "objective must return a scalar and"),
        ({"objective": lambda c, p, batch, key: (batch["value"], {})}, r"shapes \(\(32,\), {}\)"),
        ({"loss": lambda c, p, batch: (0.0, {"v": p.value})}, r"loss must .*'v': \(32,\)"),
        ({"loss": print, "objective": print}, "not both"),
    ],
)
def test_a_loss_of_the_wrong_form_is_refused(options, message):
    with pytest.raises(rl.InputError, match=message):
        one_update(**options)


def test_kl_and_clip_fraction_match_a_hand_calculation():
    ratios, zeros = np.float32([1, 1.1, 2, 0.5]), jnp.zeros(4)
    batch = dict.fromkeys(("value", "target", "advantage"), zeros)
    batch |= {"action": zeros.astype(int), "log_prob": np.log(0.5 / ratios)}
    _, metrics = rl.losses.ppo_loss(
        rl.PPOConfig(), rl.Prediction(np.zeros((4, 2)), zeros, 0), batch
    )
    # The mean of r - 1 - log r, in which the logarithms of 2 and 0.5 cancel.
    assert float(metrics["approx_kl"]) == pytest.approx((0.6 - np.log(1.1)) / 4)
    assert metrics["clip_fraction"] == 0.5


def test_explained_variance_is_undefined_only_for_constant_targets():
    target = jnp.float32([0, 4])
    assert explained_variance(target / 2 + 7, target) == 0.75  # 1 - 1 / 4
    assert jnp.isnan(explained_variance(jnp.arange(7.0), jnp.full(7, 0.1)))


def build(name, optimizer=None, **settings):
    if name == "april":
        config = rl.AprilConfig(actor_learning_rate=0.01, **settings)
        return rl.april(config, CONTROL, LABELLED, np.eye(2, 4), optimizer=optimizer), LABELLED
    if name == "april_ddqn":
        config = rl.DDQNConfig(learning_rate=0.01, **settings)
        return rl.april_ddqn(config, Q, MASK, PAIRED, optimizer=optimizer), PAIRED
    kind = {"ppo": rl.PPOConfig, "idaac": rl.IDAACConfig}[name]
    config = kind(learning_rate=0.01, **SIZES, **settings)
    return getattr(rl, name)(config, Dense(), FRAMES, optimizer=optimizer), FRAMES


SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in ("idaac", "april_ddqn", "april")]


@pytest.mark.parametrize("name", ["ppo", *SLOW])
def test_the_reported_rate_falls_linearly_and_then_no_weight_moves(name):
    agent, spec = build(name, anneal_steps=4 * T * N)
    advance = jax.jit(lambda state: iteration(name, agent, spec, state, KEY))
    states, rates = [jax.jit(agent.init)(KEY)], []
    for _ in range(6):
        state, metrics = advance(states[-1])
        states.append(state)
        rates.append(float(metrics["learning_rate"]))
    # An off-policy agent has observed a rollout by the time of its first update.
    shares = [0.75, 0.5, 0.25, 0, 0, 0] if "april" in name else [1, 0.75, 0.5, 0.25, 0, 0]
    assert rates == pytest.approx([0.01 * share for share in shares])
    chex.assert_trees_all_equal(weights(states[4]), weights(states[6]))


@pytest.mark.parametrize("name", ["ppo", *SLOW])
def test_annealing_scales_every_step_of_any_optimiser(name):
    add_one = optax.stateless(lambda grads, params: jax.tree.map(jnp.ones_like, params))
    settings = {"value_epochs": 1} if name == "idaac" else {}
    agent, spec = build(name, add_one, anneal_steps=4 * T * N, **settings)
    advance = jax.jit(lambda state: iteration(name, agent, spec, state, KEY))
    before, _ = advance(jax.jit(agent.init)(KEY))
    after, metrics = advance(before)
    moved = 0.5 if "april" in name else 2 * 0.75  # The PPO family has two minibatches.
    expected = jax.tree.map(lambda x: x + moved, weights(before))
    chex.assert_trees_all_close(weights(after), expected, atol=1e-5)
    assert "learning_rate" not in metrics


@pytest.mark.parametrize("name", ["april_ddqn", "april"])
def test_frozen_updates_train_only_the_critics_and_then_the_policys_rate_rises(name):
    add_one = optax.stateless(lambda grads, params: jax.tree.map(jnp.ones_like, params))
    agent, spec = build(name, add_one, frozen_updates=2)
    advance = jax.jit(lambda state: iteration(name, agent, spec, state, KEY)[0])
    state = jax.jit(agent.init)(KEY)
    for share in (0, 0, 0, 0.5, 1, 1):
        before, state = to_named(state), advance(state)
        for path, array in to_named(state).items():
            if ".params." in path:
                moved = 1 if ".critic." in path else share
                np.testing.assert_allclose(array - before[path], moved, atol=1e-5)


def filled(name, value):
    shapes = jax.eval_shape(build(name)[0].init, KEY)
    return jax.tree.map(lambda x: np.full(x.shape, value, x.dtype), shapes)


@pytest.mark.parametrize(
    ("name", "policy_of", "carried"),
    [
        ("idaac", lambda state: {"value": state.params["value"]}, ("params.value.",)),
        ("april_ddqn", policy_weights, (".params.", ".target.")),
        (
            "april",
            policy_weights,
            (
                *(".params.actor.", ".params.attention.", ".target.actor.", ".target.attention."),
                *(".explorer.", "moments.mean", "moments.variance"),
            ),
        ),
    ],
)
def test_a_saved_policy_replaces_its_networks_and_their_copies_only(name, policy_of, carried):
    fresh = filled(name, 1)
    state = with_policy_weights(fresh, policy_of(filled(name, 2)))
    chex.assert_trees_all_equal_shapes_and_dtypes(state, fresh)
    for path, array in to_named(state).items():
        expected = 1e6 if path == "moments.count" else 1 + any(x in path for x in carried)
        assert (array == expected).all(), path
    arrays = [leaf for leaf in jax.tree.leaves(state) if isinstance(leaf, jax.Array)]
    assert len({array.unsafe_buffer_pointer() for array in arrays}) == len(arrays)


def test_the_state_of_a_users_agent_cannot_take_a_saved_policy():
    with pytest.raises(rl.InputError, match="state is a dict"):
        with_policy_weights({}, {})
