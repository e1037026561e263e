"""PPG, PLR and DrAC, against values that NumPy works out from their papers' equations."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy.special import log_softmax, softmax

import jaxrl_apdac as rl
from jaxrl_apdac.agents.drac import drac_terms, random_crop
from jaxrl_apdac.agents.level_replay import replay_weights
from jaxrl_apdac.agents.ppg import auxiliary_loss
from jaxrl_apdac.runs.records import read_metrics
from tests import tiny

KEY = jax.random.key(0)
SPEC = rl.EnvSpec(jax.ShapeDtypeStruct((4, 4, 1), np.uint8), 3)


class Linear(nn.Module):
    @nn.compact
    def __call__(self, frames):
        x = frames.reshape(len(frames), -1) / 255
        embedding = nn.Dense(5, name="trunk")(x)
        return nn.Dense(3, name="policy")(embedding), nn.Dense(1, name="value")(x), embedding


def outputs(params, frames):
    def dense(name, x):
        return x @ np.asarray(params[name]["kernel"], float) + params[name]["bias"]

    x = frames.reshape(-1, 16) / 255
    embedding = dense("trunk", x)
    return dense("policy", embedding), dense("value", x)[:, 0], embedding


def rollout_of(random, steps=4, envs=2):
    """Every episode is one step long, so a target is its scaled reward."""
    frames = random.integers(256, size=(steps, envs, 4, 4, 1), dtype=np.uint8)
    reward, ended = np.float32(random.normal(size=(steps, envs))), np.ones((steps, envs), bool)
    extras = {"log_prob": reward * 0 - 1, "value": reward * 0}
    return rl.Rollout(frames, np.int32(reward > 0), reward, ended, ~ended, extras, frames[0])


def unscaled(scale):
    """So many rewards of variance 1 have been seen that further ones change nothing."""
    return scale._replace(moments=type(scale.moments)(*np.float32([1e30, 0, 1])))


def test_ppgs_auxiliary_loss():
    random = np.random.default_rng(0)
    old, new = random.normal(size=(2, 6, 3))
    value, head, target = random.normal(size=(3, 6))
    divergence = (softmax(old, 1) * (log_softmax(old, 1) - log_softmax(new, 1))).sum(1).mean()
    expected = (
        np.mean((head - target) ** 2) / 2 + np.mean((value - target) ** 2) / 2 + 3 * divergence
    )
    # An action that is ruled out adds nothing.
    old, new = (np.pad(x, ((0, 0), (0, 1)), constant_values=-np.inf) for x in (old, new))
    batch, prediction = {"old_logits": old, "target": target}, rl.Prediction(new, value, None)
    total, _ = auxiliary_loss(rl.PPGConfig(clone_coef=3), prediction, head, batch)
    assert total == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("rate", [0, 0.01])
def test_ppgs_auxiliary_phase_follows_its_iterations_and_learns_from_all_their_frames(rate):
    sizes = {"num_envs": 2, "rollout_steps": 4, "minibatches": 2, "auxiliary_minibatches": 2}
    config = rl.PPGConfig(**sizes, auxiliary_every=3, auxiliary_epochs=2, learning_rate=rate)
    agent, random = rl.ppg(config, Linear(), SPEC), np.random.default_rng(0)
    state, update = jax.jit(agent.init)(KEY), jax.jit(agent.update)
    state = state.replace(reward_scale=unscaled(state.reward_scale))
    rollouts, kept = [rollout_of(random) for _ in range(6)], np.zeros((3, 4, 2, 4, 4, 1), np.uint8)
    for i, rollout in enumerate(rollouts):
        kept[i % 3], head = rollout.obs, state.params["auxiliary_head"]
        state, metrics = update(state, rollout._replace(kept_obs=kept.copy()), KEY)
        assert np.isfinite(metrics["auxiliary/kl"]) == (i % 3 == 2)
        moved = not np.array_equal(head["kernel"], state.params["auxiliary_head"]["kernel"])
        assert moved == (rate > 0 and i % 3 == 2)
    assert [int(state.opt_state[name][0].count) for name in ("all", "auxiliary")] == [12, 24]
    assert (metrics["auxiliary/kl"] > 1e-6) == (rate > 0)
    if rate == 0:
        targets = np.ravel([rollout.reward for rollout in rollouts[3:]])
        _, value, embedding = outputs(state.params, kept)
        guess = embedding @ head["kernel"][:, 0]
        errors = [np.mean((x - targets) ** 2) / 2 for x in (guess, value)]
        errors.append(np.mean((value - targets)[-8:] ** 2) / 2)
        names = "auxiliary/head", "auxiliary/value", "loss/value"
        np.testing.assert_allclose([metrics[name] for name in names], errors, rtol=1e-4)


def test_ppg_starts_from_its_authors_initialiser():
    network = rl.ActorCritic(3, shared_stages=0, attention=False, width=0.25, embedding=8)
    params = jax.jit(rl.ppg(rl.PPGConfig(num_envs=2), network, SPEC).init)(KEY).params
    stage = params["policy"]["stage2"]
    layers = stage["conv"], stage["res1"]["conv2"], params["value"]["fc"], params["value_head"]
    for layer, length in zip(layers, (1, 0.639, 1.4, 0.1), strict=True):
        units = layer["kernel"].reshape(-1, len(layer["bias"]))
        np.testing.assert_allclose(np.linalg.norm(units, axis=0), length, rtol=1e-5)


def test_a_crop_is_a_window_of_the_frame_with_twelve_pixels_of_its_edges_around_it():
    frame = np.stack([*np.indices((64, 64), np.uint8)], -1)
    padded = np.pad(frame, ((12, 12), (12, 12), (0, 0)), "edge")
    crops = np.asarray(jax.vmap(random_crop, (None, 0))(frame, jax.random.split(KEY, 300)))
    corners = crops[:, 32, 32] - 20
    assert set(corners[:, 0]) == set(corners[:, 1]) == set(range(25))
    for crop, (top, left) in zip(crops, corners, strict=True):
        np.testing.assert_array_equal(crop, padded[top : top + 64, left : left + 64])


def test_dracs_terms_and_that_they_pull_only_the_augmented_prediction():
    frames = np.random.default_rng(0).integers(256, size=(5, 4, 4, 1), dtype=np.uint8)
    params, many = Linear().init(KEY, frames)["params"], np.tile(frames, (4000, 1, 1, 1))

    def terms(params, augment):
        def predict(obs):
            logits, value, _ = Linear().apply({"params": params}, obs)
            return rl.Prediction(logits, value[:, 0], None)

        return drac_terms(augment, predict, many, jax.random.split(KEY, len(many)))

    (logits, value, _), (flipped, other, _) = (
        outputs(params, x) for x in (frames, frames[:, ::-1])
    )
    found = jax.tree.map(float, terms(params, flip := lambda frame, key: frame[::-1]))
    cross_entropy = -(softmax(logits, 1) * log_softmax(flipped, 1)).sum(1).mean()
    assert found["policy"] == pytest.approx(float(cross_entropy), abs=0.01)
    assert found["value"] == pytest.approx(float(np.mean((other - value) ** 2)) / 2, rel=1e-4)
    slope = jax.grad(lambda params: terms(params, flip)["value"])(params)["value"]["bias"]
    np.testing.assert_allclose(slope, np.mean(other - value), rtol=1e-3)


def test_drac_is_added_to_a_users_loss_with_its_weight():
    def gradient_norm(weight):
        config = rl.PPOConfig(num_envs=2, minibatches=1, augment="crop", augment_coef=weight)
        agent = rl.ppo(config, Linear(), SPEC, loss=lambda *_: (0.0, {}))
        rollout = rollout_of(np.random.default_rng(0))
        return float(jax.jit(agent.update)(agent.init(KEY), rollout, KEY)[1]["grad_norm/all"])

    assert 0 < 3 * gradient_norm(0.1) == pytest.approx(gradient_norm(0.3), rel=1e-5)


def test_plrs_sampling_weights():
    by_rank = np.array([1 / 9, 1, 1 / 16, 1 / 4])  # ranks 3, 1, 4 and 2, at a temperature of 0.5
    expected = 0.7 * by_rank / by_rank.sum() + 0.3 * np.array([0.1, 0, 0.6, 0.3])
    found = replay_weights(np.array([0.2, 5, 0.1, 0.3]), np.array([1, 0, 6, 3]), 0.5, 0.3)
    np.testing.assert_allclose(found, expected)


def test_plr_scores_the_last_piece_of_each_level_and_sees_all_levels_before_it_replays():
    config, random = rl.PPOConfig(num_envs=2, gamma=0.5, gae_lambda=1), np.random.default_rng(0)
    chooser = rl.prioritized_levels(config, range(10, 14))
    state = chooser.init()
    state["reward_scale"] = unscaled(state["reward_scale"])

    def draw(count):
        nonlocal state
        levels = []
        for _ in range(count):
            state, level = chooser.choose(state, random)
            levels.append(level)
        return levels

    assert draw(2) == [10, 11]
    np.testing.assert_array_equal(state["age"], [1, 0, 2, 2])
    reward = np.float32([[1, 2, 4], [-8, 0, 1]]).T
    ended, levels = np.bool_([[0, 1, 0], [1, 0, 1]]).T, np.int32([[10, 10, 12], [11, 12, 12]]).T
    extras = {"value": reward * 0, "level": levels}
    rollout = rl.Rollout(None, levels, reward, ended, ended & False, extras, None)
    state = chooser.update(state, rollout, np.float32([2, 9]))
    # Level 12 has a finished piece of mean 0.75, and then an unfinished one of 4 + 0.5 × 2.
    np.testing.assert_allclose(state["score"], [2, 8, 5, 0], rtol=1e-5)
    assert set(draw(20)) == {13}
    state["seen"][3] = True
    assert np.mean(np.equal(draw(2000), 11)) == pytest.approx(0.9, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        {"algo": "ppg", "auxiliary_every": 3, "auxiliary_epochs": 1, "augment": "crop"},
        {"level_replay": True, "num_levels": 5, "frame_stack": 2, "memory": "gru"},
    ],
    ids=["ppg-drac", "plr-stack-gru"],
)
def test_a_run_resumes_exactly_whatever_seeds_train_beside_it(flags, tmp_path):
    def train(name, iterations, **more):
        sizes = tiny.SETTINGS | {"env": "bossfight", "blocks": "0,0,0", "eval_every": 128}
        sizes |= {"eval_episodes": 1, "curve_episodes": 1, "steps": iterations * tiny.STRIDE}
        return rl.train(**sizes | flags | more, out=tmp_path, name=name, quiet=True) / "seed-001"

    whole, _ = train("whole", 10, seeds=3), train("parts", 4, first_seed=1)
    tiny.assert_same_seed(whole, train("parts", 10, first_seed=1))
    assert sum(row["train/episodes"] for row in read_metrics(whole)[0][4:]) > 0


def test_a_users_chooser_decides_the_levels_and_must_keep_to_the_training_ones(tmp_path):
    played = set()

    def train(level):
        def only_one(config, levels):
            def update(state, rollout, last_value):
                played.update(np.ravel(rollout.extras["level"]).tolist())
                return state

            return rl.LevelChooser(dict, lambda state, random: (state, level), update)

        method = rl.methods.apdac.derive(f"only-{level}", level_chooser=only_one)
        sizes = tiny.SETTINGS | {"env": "bossfight", "blocks": "0,0,0", "steps": tiny.STRIDE}
        rl.train(algo=method, **sizes, out=tmp_path, eval_episodes=1, curve_episodes=1, quiet=True)

    train(7)
    assert played == {7}
    with pytest.raises(rl.InputError, match=r"training level, in range\(0, 200\), but it gave 200"):
        train(200)
