"""Networks with memory, dropout, batch statistics or narrow weights, in Linen and in NNX."""

from dataclasses import replace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.flatten_util import ravel_pytree

import jaxrl_apdac as rl
from jaxrl_apdac.runs.records import read_scores
from tests import tiny
from tests.own_envs import Dial, Recall

SPEC = rl.EnvSpec(jax.ShapeDtypeStruct((7, 10, 1), np.uint8), 3)
SIZES = {"num_envs": 2, "rollout_steps": 4, "minibatches": 2, "eval_every": 8, "quiet": True}
SIZES |= {"eval_episodes": 3, "curve_episodes": 3}
KEY = jax.random.key(0)


class Everything(nn.Module):
    @nn.compact
    def __call__(self, frames, train: bool):
        x = nn.Conv(4, (3, 3), 2, param_dtype=jnp.bfloat16)(frames / 255)
        x = nn.BatchNorm(use_running_average=not train, momentum=0.5)(x).reshape(x.shape[0], -1)
        x = rl.Memory(nn.LSTMCell(5))(nn.Dropout(0.3)(x, deterministic=not train))
        return nn.Dense(3, dtype=jnp.bfloat16, param_dtype=jnp.bfloat16)(x), nn.Dense(1)(x)


class AlwaysLearning(nn.Module):
    @nn.compact
    def __call__(self, frames):
        x = nn.BatchNorm(use_running_average=False, momentum=0.5)(frames / 255)
        x = nn.Dropout(0.5, deterministic=False)(x.reshape(len(x), -1))
        return nn.Dense(3)(x), nn.Dense(1)(x)


class InNNX(nnx.Module):
    def __init__(self, actions, rngs):
        self.norm, self.drop = (
            nnx.BatchNorm(1, momentum=0.5, rngs=rngs),
            nnx.Dropout(0.5, rngs=rngs),
        )
        self.layers = nnx.Sequential(nnx.Conv(1, 2, (3, 3), rngs=rngs), nnx.relu)
        self.policy, self.value = nnx.Linear(140, actions, rngs=rngs), nnx.Linear(140, 1, rngs=rngs)

    def __call__(self, frames):
        x = self.drop(self.layers(self.norm(frames / 255)).reshape(frames.shape[0], -1))
        return self.policy(x), self.value(x)


def play(agent, state, steps=6, envs=4):
    """A rollout on random frames that starts in the middle of its episodes, some of which end."""
    random, act = np.random.default_rng(0), jax.jit(agent.act, static_argnames="explore")
    frames = random.integers(256, size=(steps + 2, envs, 7, 10, 1), dtype=np.uint8)
    ended = random.random((steps, envs)) < 0.25
    carry = first = act(state, frames[-2], KEY, explore=True)[1].get("carry")
    rows = []
    for time in range(steps):
        action, extras = act(state, frames[time], jax.random.key(time), explore=True, carry=carry)
        carry = None if first is None else jnp.where(ended[time, :, None], 0, extras["carry"])
        tags = {"level": np.zeros(envs, np.int32), "episode_step": np.full(envs, time, np.int32)}
        rows.append((action, extras | tags))
    action, extras = jax.tree.map(lambda *x: np.stack(x), *rows)
    reward = np.float32(random.normal(size=ended.shape))
    return rl.Rollout(
        frames[:steps], action, reward, ended, ended & False, extras, frames[-1], first
    )


class Remembering(nn.Module):
    @nn.compact
    def __call__(self, frames):
        x = rl.Memory(nn.GRUCell(6))(frames.reshape(len(frames), -1) / 64)
        x = rl.Memory(nn.LSTMCell(4))(x)
        return 9 * nn.Dense(3)(x), nn.Dense(1, name="value")(x), x


@pytest.mark.parametrize(("steps", "minibatches"), [(6, 2), (6, 8), (96, 2)])
def test_learning_replays_the_memory_that_acting_had(steps, minibatches):
    config = rl.PPOConfig(num_envs=4, minibatches=minibatches, learning_rate=0)
    agent = rl.ppo(config, Remembering(), SPEC)
    state, update = jax.jit(agent.init)(KEY), jax.jit(agent.update)
    rollout = play(agent, state, steps)
    assert rollout.extras["carry"].shape == (steps, 4, 6 + 2 * 4)
    assert update(state, rollout, KEY)[1]["approx_kl"] < 1e-7
    forgetful = rollout._replace(first_carry=jnp.zeros_like(rollout.first_carry))
    assert update(state, forgetful, KEY)[1]["approx_kl"] > 1e-5


def test_idaac_with_drac_replays_the_memory_too():
    config = rl.IDAACConfig(num_envs=4, minibatches=2, learning_rate=0, augment="crop")
    agent = rl.idaac(config, Remembering(), SPEC)
    state = jax.jit(agent.init)(KEY)
    metrics = jax.jit(agent.update)(state, play(agent, state), KEY)[1]
    assert metrics["approx_kl"] < 1e-7
    assert min(metrics["loss/augmented_policy"], metrics["loss/augmented_value"]) > 0


@pytest.mark.parametrize("network", [AlwaysLearning(), rl.from_nnx(InNNX, 3)], ids=["linen", "nnx"])
def test_dropout_and_batch_statistics_are_for_learning_alone(network):
    agent = rl.ppo(rl.PPOConfig(num_envs=4, minibatches=1, learning_rate=0), network, SPEC)
    init, update = jax.jit(agent.init), jax.jit(agent.update)
    rollout = play(agent, state := init(KEY))
    assert not np.array_equal(*(ravel_pytree(init(k).params)[0] for k in jax.random.split(KEY)))
    alone = agent.act(state, rollout.obs[0, :1], jax.random.key(9), explore=True)[1]["value"]
    np.testing.assert_allclose(alone, rollout.extras["value"][0, :1], atol=1e-5)

    (learned, metrics), (_, other) = (update(state, rollout, key) for key in jax.random.split(KEY))
    assert abs(metrics["approx_kl"] - other["approx_kl"]) > 1e-3
    (averages,) = learned.params["batch_stats"].values()
    pixels = rollout.obs / 255
    np.testing.assert_allclose(averages["mean"], [pixels.mean() / 2], rtol=1e-4)
    np.testing.assert_allclose(averages["var"], [(1 + pixels.var()) / 2], rtol=1e-4)


def test_a_random_constant_of_an_nnx_module_is_the_same_in_acting_and_in_learning():
    class Projected(nnx.Module):
        def __init__(self, rngs):
            self.projection = nnx.Variable(jax.random.normal(rngs(), (70, 4)))
            self.out = nnx.Linear(4, 4, rngs=rngs)

        def __call__(self, frames):
            x = self.out(frames.reshape(len(frames), -1) / 255 @ self.projection[...])
            return x[:, :3], x[:, 3]

    config = rl.PPOConfig(num_envs=4, minibatches=1, learning_rate=0)
    agent = rl.ppo(config, rl.from_nnx(Projected), SPEC)
    state = jax.jit(agent.init)(KEY)
    assert jax.jit(agent.update)(state, play(agent, state), KEY)[1]["approx_kl"] < 1e-7


def test_bfloat16_weights_take_steps_that_bfloat16_cannot_hold():
    agent = rl.ppo(rl.PPOConfig(num_envs=4, minibatches=1, learning_rate=1e-6), Everything(), SPEC)
    state = jax.jit(agent.init)(KEY)
    learned, _ = jax.jit(agent.update)(state, play(agent, state), KEY)
    moved = learned.params["Dense_0"]["kernel"] - state.params["Dense_0"]["kernel"]
    np.testing.assert_allclose(abs(moved).max(), 1e-6, rtol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("network", [Everything(), rl.from_nnx(InNNX, 3)], ids=["linen", "nnx"])
def test_a_network_trains_resumes_and_is_scored_filmed_and_exported(network, tmp_path):
    def train(name, steps):
        return rl.train(Dial, network=network, out=tmp_path, name=name, steps=steps, **SIZES)

    whole, _, run = train("whole", 16), train("parts", 8), train("parts", 16)
    tiny.assert_same_seed(run / "seed-000", whole / "seed-000")
    played = rl.evaluate(run, env=Dial, network=network, video=True, videos=1, quiet=True)
    assert played.returns["test"][0] == read_scores(run / "seed-000")["returns"]["test"]
    assert [file.suffix for file in played.files] == [".csv", ".gif"]

    policy, frames = rl.load_policy(run / "seed-000", network=network), np.ones((5, 7, 10, 1), "u1")
    actions, carry = policy(frames, KEY, carry=(blank := policy.initial_carry(5)))
    exported = policy.export(["cpu"])
    if isinstance(network, Everything):
        assert carry.shape == (5, 10)
        assert not np.allclose(*(policy.predict(frames, carry=x).value for x in (blank, carry)))
        np.testing.assert_allclose(exported.call(frames, KEY, blank)[1], carry, atol=1e-5)
        with pytest.raises(rl.InputError, match="initial_carry"):
            policy(frames, KEY)
    else:
        np.testing.assert_array_equal(exported.call(frames, KEY), actions)


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_memory_solves_a_task_that_is_chance_without_it(tmp_path):
    def score(memory):
        sizes = {"width": 0.25, "embedding": 32, "num_envs": 16, "rollout_steps": 16}
        sizes |= {"steps": 51_200, "minibatches": 2, "eval_episodes": 400, "preset": "fast"}
        run = rl.train(Recall, "ppo", memory=memory, out=tmp_path, quiet=True, **sizes)
        return np.mean(read_scores(run / "seed-000")["returns"]["test"])

    print(scores := (score("none"), score("gru")))
    assert scores[0] < 0.6 < 0.95 < scores[1]


def test_what_cannot_be_used_is_refused_before_anything_is_written(tmp_path):
    class Noisy(nn.Module):
        @nn.compact
        def __call__(self, frames):
            x = jax.random.normal(self.make_rng("noise"), (len(frames), 3))
            return nn.Dense(3)(x), x[:, 0]

    def forgetful(*arguments):
        agent = rl.ppo(*arguments)
        return agent._replace(act=lambda *step, explore: agent.act(*step, explore=explore))

    for algo, network, cause in (
        ("ppo", InNNX(3, nnx.Rngs(0)), r"from_nnx\(InNNX"),
        ("ppo", Noisy(), "random numbers while it acts"),
        ("ppg", Remembering(), "no memory"),
        (rl.methods.apdac.derive("forgetful", agent=forgetful), Remembering(), "carry=None"),
    ):
        more = {"auxiliary_minibatches": 2} if algo == "ppg" else {}
        with pytest.raises(rl.InputError, match=cause):
            rl.train(Dial, algo, network=network, out=tmp_path, **SIZES, **more)
    assert not list(tmp_path.iterdir())


def test_a_plain_network_runs_in_the_kernels_in_every_family():
    class Mask(nn.Module):
        @nn.compact
        def __call__(self, images):
            return nn.sigmoid(nn.Conv(1, (3, 3))(images / 255)[..., 0])

    values, frames = rl.DuelingNetwork(3, [(2, 3, 1)], [4]), SPEC.blank_obs(2)
    dqn = rl.ddqn(rl.DDQNConfig(), values, SPEC, attention=Mask())
    batch = rl.Transition(frames, np.zeros(2, "i4"), np.zeros(2, "f4"), np.zeros(2, bool), frames)
    ppo = rl.ppo(replace(rl.PPOConfig(), num_envs=4, minibatches=2), Everything(), SPEC)
    for agent, experience in (dqn, batch), (ppo, play(ppo, ppo.init(KEY))):
        program = jax.make_jaxpr(agent.update)(jax.eval_shape(agent.init, KEY), experience, KEY)
        assert "native_convolution_gradients" in str(program)
        assert "conv_general_dilated" not in str(program)
