from functools import cache

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxrl_apdac.agents.april_ddqn import april_ddqn, ddqn
from jaxrl_apdac.agents.double_q import DDQNConfig
from jaxrl_apdac.base.interface import EnvSpec, InputError, Rollout, Transition
from jaxrl_apdac.families.april.atari import AtariGames, atari_trainer
from jaxrl_apdac.families.methods import ATARI_METHODS
from jaxrl_apdac.networks.dueling import DuelingNetwork
from jaxrl_apdac.networks.rebuilding import rebuild
from jaxrl_apdac.ops.attention import mask_loss
from jaxrl_apdac.ops.losses import double_q_target
from jaxrl_apdac.ops.trees import to_named
from jaxrl_apdac.training.execution import Execution
from tests.atari_tiny import tiny

KEY = jax.random.key(0)


def test_the_double_q_target_values_the_online_choice_with_the_target_network():
    online, slow = jnp.array([[1.0, 3], [5, 2], [0, 1]]), jnp.array([[9.0, 4], [6, 8], [7, 7]])
    reward, terminated = jnp.array([1.0, 0, -1]), jnp.array([False, False, True])
    # 1 + 4 / 2, though the target network prefers 9; 0 + 6 / 2; and no bootstrap
    assert double_q_target(reward, terminated, online, slow, 0.5).tolist() == [3, 3, -1]


def test_the_dueling_head_adds_the_value_to_centred_advantages():
    network, x = DuelingNetwork(3, layers=(), hidden=()), jnp.full((1, 1, 1, 1), 2.0)
    value = {"kernel": jnp.array([[5.0]]), "bias": jnp.array([1.0])}
    advantage = {"kernel": jnp.array([[0.0, 1, 2]]), "bias": jnp.array([0.0, 0, 3])}
    q = network.apply({"params": {"value_out": value, "advantage_out": advantage}}, x)
    # V = 11, and A = (0, 2, 7) has the mean 3
    assert q.tolist() == [[8, 10, 15]]


@pytest.mark.parametrize("layer_norm", [True, False])
def test_only_layer_norms_make_the_values_independent_of_contrast(layer_norm):
    network = DuelingNetwork(3, layers=[(4, 2, 1)], hidden=[8], layer_norm=layer_norm)
    x = np.random.default_rng(0).normal(size=(1, 4, 4, 2)).astype(np.float32)
    faint, strong = jax.jit(network.apply)(network.init(KEY, x), np.r_[x, 5 * x])
    assert np.allclose(faint, strong, atol=1e-5) == layer_norm


def test_the_mask_loss_sums_over_pixels_and_sends_no_gradient_to_its_target():
    attention, target = jnp.array([[[0.5, 1.0]], [[0.2, 0.0]]]), jnp.array([[[1.0, 0]], [[0, 0]]])
    # ((0.25 + 1) / 2 + 0.04 / 2) / 2
    assert float(mask_loss(attention, target)) == pytest.approx(0.3225)
    assert not jax.grad(mask_loss, 1)(attention, target).any()


class Linear(nn.Module):
    """Q = w × the one masked pixel."""

    @nn.compact
    def __call__(self, x):
        return x.reshape(-1, 1) * self.param("w", lambda key: jnp.array([1.0, 2.0]))[None]


class Gate(nn.Module):
    """h = g × the one pixel."""

    @nn.compact
    def __call__(self, image):
        return self.param("g", lambda key: jnp.float32(0.5)) * image[..., 0] / 255


def pixel(level):
    return jnp.full((1, 1, 1, 1), level, jnp.uint8)


def by_hand(teacher, **config):
    """Plain gradient descent at rate 1, on a clean pixel of 0.2 and a noisy one of 1."""
    obs = {"image": pixel(255), "clean": pixel(51), "foreground": pixel(204)}
    spec = EnvSpec(jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), obs), 2)
    config = DDQNConfig(gamma=0.25, polyak=0.9, **config)
    agent = april_ddqn(config, Linear(), Gate(), spec, teacher=teacher, optimizer=optax.sgd(1.0))
    batch = Transition(obs, jnp.array([0]), jnp.array([7.0]), jnp.array([False]), obs)
    return agent, agent.init(KEY), batch


@pytest.mark.parametrize(
    ("teacher", "nu", "gate"),
    [
        # The pixel agent's Q is 0.5 and its target clip(7) + 0.25 × 1, so dHuber/dg is -0.75.
        (None, 1.0, 0.5 + 0.75),
        # The state agent's attention is 0.1, which adds 0.5 - 0.1 to that gradient.
        ("attention", 1.0, 0.5 + 0.75 - 0.4),
        ("attention", 2.0, 0.5 + 1.5 - 0.4),
        ("foreground", 1.0, 0.5 + 0.75 + 0.3),
    ],
)
def test_an_update_matches_the_gradients_worked_out_by_hand(teacher, nu, gate):
    agent, state, batches = by_hand(teacher, attention_value_coef=nu)
    state, metrics = agent.update(state, batches, KEY)
    ours, teachers = state.learners["pixel"], state.learners["state"]
    assert float(metrics["pixel/loss/q"]) == pytest.approx(0.75**2 / 2)
    assert float(ours.params["attention"]["g"]) == pytest.approx(gate)
    assert ours.params["actor"]["w"].tolist() == pytest.approx([1 + 0.75 * 0.5, 2])  # whatever nu
    assert ours.target["actor"]["w"].tolist() == pytest.approx([1.0375, 2])
    # Its Q is 0.02 against 1.01, with dQ/dg = 0.04. Nothing comes back from its pupil.
    assert float(teachers.params["attention"]["g"]) == pytest.approx(0.5 + 0.99 * 0.04)


def test_an_imitating_pixel_agent_moves_towards_the_state_agents_choices_whatever_the_reward():
    agent, state, batch = by_hand(None, imitation_batch=1)
    after, metrics = agent.update(state, batch._replace(reward=jnp.array([-3.0])), KEY)
    # The values are (0.02, 0.04) and (0.5, 1). Over 0.05, the logits differ by 0.4 and by 10.
    theirs, ours = (np.array([1, np.exp(gap)]) / (1 + np.exp(gap)) for gap in (0.4, 10))
    divergence = np.sum(theirs * np.log(theirs / ours))
    assert float(metrics["pixel/loss/imitation"]) == pytest.approx(divergence, rel=1e-5)
    # The loss has the weight 0.5, and the masked pixel is 0.5.
    expected = np.array([1, 2]) + 0.5 * 0.5 * (theirs - ours) / 0.05
    np.testing.assert_allclose(after.learners["pixel"].params["actor"]["w"], expected, atol=1e-5)
    usual, _ = by_hand(None)[0].update(state, batch._replace(reward=jnp.array([-3.0])), KEY)
    chex.assert_trees_all_close(after.learners["state"], usual.learners["state"])


def test_a_lone_agent_has_nobody_to_imitate():
    spec = EnvSpec(jax.ShapeDtypeStruct((1, 1, 1), np.uint8), 2)
    with pytest.raises(InputError, match="imitation_batch needs both"):
        ddqn(DDQNConfig(imitation_batch=1), Linear(), spec)


def test_unclipped_errors_meet_hubers_slope_and_sparsity_costs_only_the_state_agent():
    agent, state, batches = by_hand(None, clip_rewards=False, sparsity_coef=0.5)
    state, metrics = agent.update(state, batches, KEY)
    gates = {name: float(own.params["attention"]["g"]) for name, own in state.learners.items()}
    assert float(metrics["pixel/loss/q"]) == pytest.approx(6.75 - 0.5)
    assert gates == pytest.approx({"pixel": 0.5 + 1, "state": 0.5 + 0.04 - 0.5 * 0.2})


def test_the_state_attention_pays_for_what_it_shows_and_for_the_sprites_that_it_hides():
    class Blind(nn.Module):
        @nn.compact
        def __call__(self, x):
            return jnp.zeros((len(x), 2)) + self.param("q", nn.initializers.zeros, (1, 2))

    class Stencil(nn.Module):
        @nn.compact
        def __call__(self, image):
            return self.param("mask", nn.initializers.constant(0.5), image.shape[:3])

    # The second pixel is darker in one frame, the third brighter in the other.
    clean = jnp.array([[[[80, 80], [10, 80], [80, 200], [80, 80]]]], jnp.uint8)
    obs = {"clean": clean, "image": clean[:, :, ::-1] // 2 + 1}
    spec = EnvSpec(jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), obs), 2)
    config = DDQNConfig(sparsity_coef=0.4, sprite_coef=1.2)
    agent = april_ddqn(config, Blind(), Stencil(), spec, optimizer=optax.sgd(1.0))
    batch = Transition(obs, jnp.array([0]), jnp.array([0.0]), jnp.array([False]), obs)
    state, metrics = agent.update(agent.init(KEY), batch, KEY)
    mask = state.learners["state"].params["attention"]["mask"]
    assert mask.ravel().tolist() == pytest.approx([0.4, 0.7, 0.7, 0.4])
    assert float(metrics["state/loss/attention"]) == pytest.approx(0.4 * 0.5 + 1.2 * 0.25)


def test_soap_rate_moves_only_the_hidden_kernels_of_a_q_network_with_many_actions():
    images = jax.random.randint(KEY, (8, 4, 4, 2), 0, 256).astype(jnp.uint8)
    spec = EnvSpec(jax.ShapeDtypeStruct(images.shape[1:], images.dtype), 18)
    config = DDQNConfig(optimizer="soap", learning_rate=0)
    agent = ddqn(config, DuelingNetwork(18, layers=[(8, 2, 2)], hidden=[16]), spec)
    batch = Transition(images, jnp.arange(8), jnp.ones(8), jnp.ones(8, bool), images)
    start, update = agent.init(KEY), jax.jit(agent.update)
    end = update(update(start, batch, KEY)[0], batch, KEY)[0]
    before, after = (to_named(x.learners["pixel"].params["actor"]) for x in (start, end))
    moved = {name for name in before if (before[name] != after[name]).any()}
    assert moved == {"conv1.kernel", "value1.kernel", "advantage1.kernel"}


def test_each_of_several_steps_has_its_reward_clipped_and_discounted():
    agent, state, batch = by_hand(None)
    metrics = agent.update(state, batch._replace(reward=jnp.array([[7.0, 0, -3]])), KEY)[1]
    # Q is 0.5, and the next step's value 1.
    error = (1 - 0.25**2 + 0.25**3 * 1) - 0.5
    assert float(metrics["pixel/loss/q"]) == pytest.approx(error**2 / 2)


def test_epsilon_falls_in_a_straight_line_after_the_warm_up_and_then_stays():
    agent, state, _ = by_hand(None, warmup_steps=10, epsilon=0.2, epsilon_steps=20)
    obs = dict.fromkeys(("image", "clean", "foreground"), jnp.full((8000, 1, 1, 1), 255, jnp.uint8))
    ten_steps, epsilons = Rollout(*[None] * 2, jnp.zeros((5, 2)), *[None] * 4), []
    for _ in range(5):
        # The greedy action is 1, and half of the random ones are 0.
        epsilons.append(2 * float(1 - agent.act(state, obs, KEY, explore=True)[0].mean()))
        state = agent.observe(state, ten_steps, KEY)
    assert epsilons == pytest.approx([1, 1, 0.6, 0.2, 0.2], abs=0.04)


def test_play_is_random_while_warming_up_and_then_each_agent_drives_half():
    agent, state, _ = by_hand(None, warmup_steps=10, epsilon=0.1)
    state.learners["state"].params["actor"]["w"] = jnp.array([2.0, 1.0])
    obs = dict.fromkeys(("image", "clean", "foreground"), jnp.full((2000, 1, 1, 1), 255, jnp.uint8))

    def halves(state, explore=True):
        return agent.act(state, obs, KEY, explore=explore)[0].reshape(2, -1).mean(1).tolist()

    assert halves(state) == pytest.approx([0.5, 0.5], abs=0.05)
    assert halves(state, explore=False) == [1, 1]
    state = agent.observe(state, Rollout(*[None] * 2, jnp.zeros((5, 2)), *[None] * 4), KEY)
    assert halves(state) == pytest.approx([0.05, 0.95], abs=0.02)


@cache
def trainer(algo, platform="cpu"):
    return atari_trainer(AtariGames.for_training(tiny(algo)), Execution.for_platform(platform))[1]


def random_batches(own, seed):
    random = np.random.default_rng(seed)

    def obs():
        shapes = own.replay.obs.items()
        return {k: random.integers(256, size=(3, *x.shape), dtype=np.uint8) for k, x in shapes}

    outcome = (random.integers(6, size=3, dtype=np.int32), np.float32([1, 0, -1]), np.eye(3)[0] > 0)
    return dict.fromkeys(own.sources, Transition(obs(), *outcome, obs()))


@pytest.mark.parametrize("centre", [True, False])
def test_a_stored_policy_acts_as_its_agent_did_and_ignores_brightness_only_if_centred(centre):
    games = AtariGames.for_training(tiny(centre_images=centre, q_norm=True))
    network, own = atari_trainer(games, Execution.choose())
    state, stored = own.init(KEY), rebuild(network.description)
    weights = own.policy_of(state)
    dark = np.random.default_rng(0).integers(0, 100, (8, 84, 84, 4), np.uint8)
    frames = np.r_[dark, dark + 150]
    values = jax.jit(stored.predict)(weights, frames).logits
    assert np.allclose(values[:8], values[8:], atol=1e-6) == centre
    actions, _ = own.agent.act(state, dict.fromkeys(own.replay.obs, frames), KEY, explore=False)
    assert actions.tolist() == values.argmax(-1).tolist()


@pytest.mark.parametrize("channel", [True, False])
def test_a_stored_q_network_sees_the_mask_on_blank_frames_only_as_a_channel(channel):
    games = AtariGames.for_training(tiny(centre_images=True, q_norm=True, mask_channel=channel))
    network, own = atari_trainer(games, Execution.choose())
    weights, policy = own.policy_of(own.init(KEY)), rebuild(network.description).actors["pixel"]
    masks = np.zeros((2, 84, 84), np.float32)
    masks[1, 40:44, 40:44] = 1
    values = policy.output(weights["pixel"], np.full((2, 84, 84, 4), 236, np.uint8), masks)
    assert np.array_equal(*values) != channel


def test_a_vmapped_update_matches_single_seeds():
    own, keys = trainer("april"), jax.random.split(KEY)
    seeds = [(own.init(key), random_batches(own, i), key) for i, key in enumerate(keys)]
    stacked = jax.tree.map(lambda *x: jnp.stack(x), *seeds)
    together = jax.jit(jax.vmap(own.agent.update))(*stacked)
    for index, seed in enumerate(seeds):
        alone = jax.jit(own.agent.update)(*seed)
        chex.assert_trees_all_close(
            jax.tree.map(lambda x, i=index: x[i], together), alone, atol=2e-5
        )


@pytest.mark.parametrize("algo", ATARI_METHODS)
def test_each_variant_learns_from_what_it_should_and_lowers_for_tpu_and_cuda(algo):
    own = trainer(algo, "gpu")
    state, batches = own.template[0], random_batches(own, 0)

    def both(state, batches, key):
        acted = own.agent.act(state, batches["pixel"].obs, key, explore=True)
        return own.agent.update(state, batches, key)[1], acted

    exported = jax.export.export(jax.jit(both), platforms=["tpu", "cuda"])(state, batches, KEY)
    metrics, _ = exported.out_tree.unflatten(exported.out_avals)
    two = algo not in ("baseline", "attention-only")
    assert ("state/loss/q" in metrics) == two == ("clean" in own.replay.obs)
    assert ("pixel/mean_attention" in metrics) == (algo != "baseline")
    assert ("pixel/loss/attention" in metrics) == (two and algo != "no-sup")
    assert own.sources["pixel"] == range(algo == "no-share", 2)
