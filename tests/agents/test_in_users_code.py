"""The public agents, with networks and optimisers that are not ours."""

from dataclasses import replace

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl_apdac as rl

KEY, T, N = jax.random.key(0), 3, 2
IMAGE = jax.ShapeDtypeStruct((6, 9, 1), np.uint8)
FRAMES = rl.EnvSpec(IMAGE, 3)
PAIRED = rl.EnvSpec({"image": IMAGE, "clean": IMAGE}, 3)
STATE = {"state": jax.ShapeDtypeStruct((4,), np.float32)}
LABELLED = rl.EnvSpec({"image": IMAGE, "labels": IMAGE.update(shape=(6, 9))} | STATE, 2)
SIZES = {"num_envs": N, "minibatches": 2}
MASK, Q = rl.PixelAttention([(2, 3, 1)]), rl.DuelingNetwork(3, [(2, 3, 2)], [4])
CONTROL = rl.AprilNetworks(rl.PixelActor(2, [(2, 3, 2)], [4]), MASK, rl.StateActor(2, [4]))


class Dense(nn.Module):
    outputs: object = lambda logits, value, embedding: (logits, value, embedding)

    @nn.compact
    def __call__(self, frames):
        x = frames.reshape(len(frames), -1) / 255
        embedding = nn.Dense(4)(x)
        return self.outputs(nn.Dense(3)(embedding), nn.Dense(1, name="value")(x), embedding)


def impala(**options):
    return rl.ActorCritic(3, width=0.25, embedding=4, **options)


AGENTS = {
    "apdac": lambda **own: (rl.ppo(rl.PPOConfig(**SIZES), impala(), FRAMES, **own), FRAMES),
    "ppo": lambda **own: (rl.ppo(rl.PPOConfig(**SIZES), Dense(), FRAMES, **own), FRAMES),
    "daac": lambda **own: (rl.daac(rl.DAACConfig(**SIZES), Dense(), FRAMES, **own), FRAMES),
    "idaac": lambda **own: (rl.idaac(rl.IDAACConfig(**SIZES), Dense(), FRAMES, **own), FRAMES),
    "ddqn": lambda **own: (rl.ddqn(rl.DDQNConfig(), Q, FRAMES, **own), FRAMES),
    "april_ddqn": lambda **own: (rl.april_ddqn(rl.DDQNConfig(), Q, MASK, PAIRED, **own), PAIRED),
    "april": lambda **own: (
        rl.april(rl.AprilConfig(random_shift=1), CONTROL, LABELLED, np.eye(2, 4), **own),
        LABELLED,
    ),
}


def iteration(name, agent, spec, state, key):
    """As a user would write it: floats take JAX's default precision."""
    obs = jax.tree.map(lambda x: x + 1.0 if x.dtype == np.float32 else x + 1, spec.blank_obs(N))
    obs = obs | {"state": jax.random.normal(key, (N, 4))} if name == "april" else obs
    action, extras = agent.act(state, obs, key, explore=True)
    extras |= dict.fromkeys(("level", "episode_step"), jnp.arange(N))
    reward, ended = jax.random.uniform(key, (N,)), jnp.arange(N) > 0
    steps = (obs, action, reward, ended, ~ended, extras)
    batch = rl.Rollout(*jax.tree.map(lambda x: jnp.stack([x] * T), steps), obs)
    state = agent.observe(state, batch, key)
    if "ddqn" in name or name == "april":
        shape = jax.ShapeDtypeStruct(action.shape[1:], action.dtype)
        replay = rl.Replay(obs=spec.obs, action=shape, num_envs=N, length=4)
        held = replay.add(replay.begin(replay.init(), obs), action, rl.TimeStep(obs, *steps[2:5]))
        batch = replay.sample(held, key, 4)
    return agent.update(state, batch, key)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * name.startswith("ap")) for name in AGENTS],
)
def test_an_agent_traces_once_and_runs_with_x64_and_without_rank_promotion(name):
    chex.clear_trace_counter()
    with jax.enable_x64(), jax.numpy_rank_promotion("raise"):
        agent, spec = AGENTS[name]()

        @jax.jit
        @chex.assert_max_traces(1)
        def advance(state, key):
            return iteration(name, agent, spec, state, key)

        first = state = jax.jit(agent.init)(KEY)
        for seed in range(3):
            state, metrics = advance(state, jax.random.key(seed))
        chex.assert_trees_all_equal_shapes_and_dtypes(first, state)
        chex.assert_tree_all_finite((state, metrics))
        assert np.float64 not in {leaf.dtype.type for leaf in jax.tree.leaves(state)}


def weights(state):
    return [own.params for own in getattr(state, "learners", {"": state}).values()]


@pytest.mark.parametrize("name", ["idaac", "ddqn", pytest.param("april", marks=pytest.mark.slow)])
def test_an_optimiser_of_ones_own_steps_every_network(name):
    """This one needs the weights, and sets them to zero."""
    to_zero = optax.stateless(lambda grads, params: jax.tree.map(jnp.negative, params))
    agent, spec = AGENTS[name](optimizer=to_zero)
    state, _ = jax.jit(lambda key: iteration(name, agent, spec, agent.init(key), key))(KEY)
    assert not any(leaf.any() for leaf in jax.tree.leaves(weights(state)))


def test_a_loss_of_ones_own_sees_whole_minibatches_on_every_device():
    def loss(config, prediction, batch):
        return prediction.value.mean(), {"rows": len(batch["action"])}

    network = Dense(lambda logits, value, embedding: (logits, value))
    agent = rl.ppo(rl.PPOConfig(num_envs=N, minibatches=1), network, FRAMES, loss=loss)
    zeros = jnp.zeros((20, N))
    extras, obs = {"log_prob": zeros, "value": zeros}, FRAMES.blank_obs(20, N)
    rollout = rl.Rollout(obs, zeros.astype(int), zeros, zeros > 0, zeros > 0, extras, obs[0])
    assert jax.jit(agent.update)(jax.jit(agent.init)(KEY), rollout, KEY)[1]["rows"] == 40


class Cached(nn.Module):
    @nn.compact
    def __call__(self, frames):
        return self.variable("cache", "frames", lambda: frames).value


def on_policy(network, factory=rl.ppo, config=rl.PPOConfig, **sizes):
    return factory(config(**SIZES | sizes), network, FRAMES), FRAMES


@pytest.mark.parametrize(
    ("name", "build", "message"),
    [
        ("ppo", lambda: on_policy(Dense(lambda logits, *_: logits)), r"return \(logits, value\)"),
        ("ppo", lambda: on_policy(Dense(lambda a, b, c: (c, b))), r"logits .* \(batch, 3\), got"),
        ("ppo", lambda: on_policy(Dense(lambda a, b, c: (a, a))), r"value must be .* \(batch\)"),
        ("ppo", lambda: on_policy(Cached()), "params and batch_stats, but this one has cache"),
        ("ppo", lambda: on_policy(Dense(), num_envs=4), r"\(steps, num_envs\) = \(3, 4\)"),
        ("ppo", lambda: (on_policy(Dense())[0], PAIRED), r"obs must be uint8 of shape \(batch, 6,"),
        (
            "ppo",
            lambda: (on_policy(Dense())[0], rl.EnvSpec(IMAGE.update(dtype=np.float32), 3)),
            "uint8",
        ),
        ("daac", lambda: on_policy(impala(shared_stages=3), rl.daac, rl.DAACConfig), "value side"),
        ("daac", lambda: on_policy(impala(), rl.daac, rl.DAACConfig), "set shared_stages=0"),
        ("daac", lambda: on_policy(Dense(lambda *x: x[:2]), rl.daac, rl.DAACConfig), "embedding"),
        (
            "ddqn",
            lambda: (rl.ddqn(rl.DDQNConfig(), Q, FRAMES._replace(num_actions=5)), FRAMES),
            "5",
        ),
        ("ddqn", lambda: (rl.ddqn(rl.DDQNConfig(), Q, FRAMES, attention=Q), FRAMES), "attention"),
        ("april_ddqn", lambda: (AGENTS["april_ddqn"]()[0], FRAMES), "dictionary of"),
        (
            "april",
            lambda: rl.april(rl.AprilConfig(), CONTROL, LABELLED),
            r"\(objects, 4\), got None",
        ),
        ("april", lambda: rl.april(rl.AprilConfig(), CONTROL, PAIRED), "state, image and labels"),
        ("april", lambda: AGENTS["april"](teacher="state"), "teacher must be 'attention'"),
    ],
)
def test_a_wrong_shape_or_dtype_is_answered_with_what_was_expected(name, build, message):
    def attempt():
        agent, spec = build()
        return iteration(name, agent, spec, agent.init(KEY), KEY)

    with pytest.raises(rl.InputError, match=message):
        jax.eval_shape(attempt)


@pytest.mark.parametrize(
    ("name", "kind", "build", "spec"),
    [
        ("idaac", rl.IDAACConfig, lambda c: rl.idaac(replace(c, **SIZES), Dense(), FRAMES), FRAMES),
        ("april_ddqn", rl.DDQNConfig, lambda c: rl.april_ddqn(c, Q, MASK, PAIRED), PAIRED),
        ("april", rl.AprilConfig, lambda c: rl.april(c, CONTROL, LABELLED, np.eye(4)), LABELLED),
    ],
)
def test_every_float_of_a_config_can_be_traced(name, kind, build, spec):
    def metrics(floats):
        agent = build(kind(**floats))
        return iteration(name, agent, spec, agent.init(KEY), KEY)[1]

    floats = {k: value for k, value in vars(kind()).items() if isinstance(value, float)}
    assert len(floats) > 8
    assert jax.eval_shape(metrics, floats)
