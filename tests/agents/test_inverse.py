"""The inverse model, and the attention and frame difference that it works with."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy.special import log_softmax

import jaxrl_apdac as rl
from jaxrl_apdac.runs.records import read_metrics, read_scores
from tests import tiny
from tests.my_methods import dial, small

KEY = jax.random.key(0)
SPEC = rl.EnvSpec(jax.ShapeDtypeStruct((16, 16, 2), np.uint8), 3)
SMALL = {"width": 0.25, "embedding": 8, "blocks": "0,0,0"}
LOOKING = {"pooling": "attention", "frame_difference": True}


class Guessing(nn.Module):
    @nn.compact
    def __call__(self, frames):
        x = frames.reshape(len(frames), -1) / 255
        self.sow("intermediates", "previous_action", nn.Dense(3, name="guess")(x))
        return nn.Dense(3)(x), nn.Dense(1)(x)


def random_rollout():
    random, shape = np.random.default_rng(0), (6, 4)
    frames = random.integers(256, size=(*shape, 16, 16, 2), dtype=np.uint8)
    reward, zeros = random.standard_normal(shape, np.float32), np.zeros(shape, np.int32)
    extras = {"log_prob": reward * 0 - 1, "value": reward * 0, "level": zeros}
    extras |= {"logits": random.standard_normal((*shape, 3), np.float32), "episode_step": zeros}
    terminated, truncated = random.random((2, *shape)) < 0.2
    action = random.integers(3, size=shape, dtype=np.int32)
    return rl.Rollout(frames, action, reward, terminated, truncated, extras, frames[0])


def test_the_loss_and_its_gradient_are_those_of_the_posterior_within_episodes():
    config = rl.PPOConfig(num_envs=4, minibatches=1, inverse_coef=0.3, max_grad_norm=1e9)
    agent, rollout = rl.ppo(config, Guessing(), SPEC, loss=lambda *_: (0.0, {})), random_rollout()
    state = agent.init(KEY)
    _, metrics = jax.jit(agent.update)(state, rollout, KEY)

    loss, slope = 0, 0
    for time, env in np.argwhere(~(rollout.terminated | rollout.truncated)[:-1]):
        x, action = rollout.obs[time + 1, env].ravel() / 255, rollout.action[time, env]
        guess = x @ state.params["guess"]["kernel"]
        posterior = log_softmax(guess + rollout.extras["logits"][time, env])
        loss -= posterior[action] / 24
        slope += np.outer([*x, 1], np.exp(posterior) - np.eye(3)[action]) / 24
    found = metrics["loss/inverse_all"], metrics["grad_norm/all"]
    np.testing.assert_allclose(found, [loss, 0.3 * np.linalg.norm(slope)], rtol=1e-4)


def test_an_agent_that_is_built_directly_refuses_to_learn_without_the_guess():
    config = rl.PPOConfig(num_envs=4, minibatches=1, inverse_coef=0.3)
    agent = rl.ppo(config, rl.ActorCritic(3, **SMALL), SPEC)
    with pytest.raises(rl.InputError, match="needs a network that guesses"):
        jax.eval_shape(agent.update, jax.eval_shape(agent.init, KEY), random_rollout(), KEY)


def test_each_of_idaacs_networks_learns_its_own_guess():
    config = rl.IDAACConfig(num_envs=4, minibatches=1, inverse_coef=0.2, value_epochs=1)
    network = rl.ActorCritic(3, shared_stages=0, attention=False, **SMALL, **LOOKING)
    agent = rl.idaac(config, network, SPEC)
    state = jax.jit(agent.init)(KEY)
    learned, metrics = jax.jit(agent.update)(state, random_rollout(), KEY)
    for side in ("policy", "value"):
        assert metrics[f"loss/inverse_{side}"] > 0
        old, new = (x.params[side]["focus"]["guess_head"]["kernel"] for x in (state, learned))
        assert not np.array_equal(old, new)


def test_the_weight_and_soaps_rate_can_be_swept_under_vmap():
    rollout = jax.device_put(random_rollout())

    def learn(weight, rate):
        sizes = {"num_envs": 4, "minibatches": 1, "epochs": 1}
        config = rl.PPOConfig(**sizes, inverse_coef=weight, optimizer="soap", soap_rate=rate)
        agent = rl.ppo(config, Guessing(), SPEC, loss=lambda *_: (0.0, {}))
        return agent.update(agent.init(KEY), rollout, KEY)[1]["grad_norm/all"]

    norms = jax.jit(jax.vmap(learn))(np.float32([0, 1, 3]), np.float32([0.1, 0.2, 0.3]))
    np.testing.assert_allclose(norms / norms[1], [0, 1, 3], rtol=1e-5)


def test_the_frame_difference_is_the_newer_frame_less_the_older_before_the_newer():
    frames = random_rollout().obs[0]
    older, newer = np.float32(frames).transpose(3, 0, 1, 2)
    network = rl.ActorCritic(3, **SMALL, frame_difference=True)
    variables = jax.jit(network.init)(KEY, frames)
    plain = rl.ActorCritic(3, **SMALL, white=255)
    expected = jax.jit(plain.apply)(variables, np.stack([newer - older, newer], -1))
    found = jax.jit(network.apply)(variables, frames)
    np.testing.assert_allclose(found.embedding, expected.embedding, atol=1e-5)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"inverse_coef": 0.2}, "--pooling attention"),
        ({"frame_difference": True}, "--frame-stack 2"),
        ({"soap_rate": 0.1}, "--optimizer soap"),
    ],
)
def test_a_setting_that_lacks_its_partner_is_refused(flags, cause, tmp_path):
    with pytest.raises(rl.InputError, match=cause):
        rl.train(**tiny.SETTINGS, **flags, steps=tiny.STRIDE, out=tmp_path, quiet=True)
    assert not list(tmp_path.iterdir())


def without_logits(config, network, spec):
    agent = rl.ppo(config, network, spec)

    def act(state, obs, key, *, explore):
        action, extras = agent.act(state, obs, key, explore=explore)
        return action, {name: extras[name] for name in ("log_prob", "value")}

    return agent._replace(act=act)


GUESSING = small.derive("guessing", network=lambda config, standard: Guessing())


@pytest.mark.parametrize(
    ("method", "guesses"),
    [(small, False), (GUESSING, True), (GUESSING.derive("acting", agent=without_logits), True)],
    ids=["silent", "guessing", "own act"],
)
def test_fast_trains_the_guess_of_a_users_network_if_it_makes_one(method, guesses, tmp_path):
    sizes = {"steps": 8, "eval_episodes": 1, "curve_episodes": 1, "out": tmp_path, "quiet": True}
    run = rl.train(dial, method, preset="fast", **sizes)
    assert any("loss/inverse_all" in row for row in read_metrics(run / "seed-000")[0]) == guesses


def test_a_weight_that_was_asked_for_needs_a_guess_under_fast_too(tmp_path):
    with pytest.raises(rl.InputError, match="needs a network that guesses"):
        rl.train(dial, small, preset="fast", inverse_coef=0.2, out=tmp_path, quiet=True)


@pytest.mark.slow
def test_a_run_with_soap_and_the_inverse_model_resumes_exactly_and_is_filmed(tmp_path):
    def train(name, iterations, **more):
        settings = tiny.SETTINGS | SMALL | LOOKING | {"env": "bossfight", "frame_stack": 2}
        settings |= {"optimizer": "soap", "inverse_coef": 0.2, "steps": iterations * tiny.STRIDE}
        settings |= {"eval_episodes": 1, "curve_episodes": 1, "eval_every": 128}
        return rl.train(**settings, **more, out=tmp_path, name=name, quiet=True)

    whole, _ = train("whole", 10, seeds=2), train("parts", 4, first_seed=1)
    seed = (run := train("parts", 10, first_seed=1)) / "seed-001"
    tiny.assert_same_seed(whole / "seed-001", seed)
    assert read_metrics(seed)[0][-1]["loss/inverse_all"] > 0
    played = rl.evaluate(run, video=True, videos=1, video_steps=4, quiet=True)
    assert played.returns["test"][1] == read_scores(seed)["returns"]["test"]
    assert ".gif" in [file.suffix for file in played.files]
    policy, frames = rl.load_policy(seed), np.ones((5, 64, 64, 6), np.uint8)
    np.testing.assert_array_equal(policy.export(["cpu"]).call(frames, KEY), policy(frames, KEY))


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        {"algo": "ppg", "auxiliary_every": 2, "auxiliary_minibatches": 1},
        {"algo": "idaac", "level_replay": True, "num_levels": 4},
        {"algo": "ppo", "augment": "crop", "memory": "gru"},
    ],
    ids=lambda flags: flags["algo"],
)
def test_every_kind_of_method_learns_to_guess_under_fast(flags, tmp_path):
    settings = tiny.SETTINGS | SMALL | {"env": "bossfight", "steps": 2 * tiny.STRIDE} | flags
    settings |= {"preset": "fast", "eval_episodes": 1, "curve_episodes": 1}
    last = read_metrics(rl.train(**settings, out=tmp_path, quiet=True) / "seed-000")[0][-1]
    losses = [x for name, x in last.items() if name.startswith("loss/inverse_")]
    assert len(losses) == (2 if flags["algo"] == "idaac" else 1)  # one for each optimiser
    assert all(0 < loss < 2 * np.log(15) for loss in losses)
