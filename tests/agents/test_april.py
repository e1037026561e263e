import math
from functools import cache

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_apdac.agents.april import shift_images
from jaxrl_apdac.agents.ddpg import trust_loss
from jaxrl_apdac.base.interface import Rollout, Transition
from jaxrl_apdac.families.april.control import control_trainer
from jaxrl_apdac.networks.control import Critic, normalize_state
from jaxrl_apdac.ops.attention import alignment_loss, entropy
from jaxrl_apdac.ops.trees import to_named
from jaxrl_apdac.training.execution import Execution
from tests.april_tiny import tiny

KEY = jax.random.key(0)
NETWORKS = {f"{a}.{b}" for a in ("state", "pixel") for b in ("attention", "actor", "critic")}


class Variant:
    def __init__(self, algo, **changes):
        self.settings = tiny(algo, **changes)
        self.network, self.trainer = control_trainer(self.settings, Execution.choose("float32"))
        self.agent = self.trainer.agent
        self.update = jax.jit(self.agent.update)

    def state(self, seed=0):
        """Random weights, the same in every variant that has the network; Adam starts empty."""

        def fill(path, leaf):
            name = jax.tree_util.keystr(path)
            if "opt_state" in name or leaf.dtype != np.float32:
                return np.zeros(leaf.shape, leaf.dtype)
            values = np.random.default_rng([seed, *name.encode()]).uniform(-0.5, 0.5, leaf.shape)
            return np.float32(values + ("moments" in name))

        return jax.tree.map_with_path(fill, self.trainer.template[0])

    def step(self, state=None, batch=None):
        batches = dict.fromkeys(self.network.actors, batch or transitions())
        return self.update(state or self.state(), batches, KEY)

    def gradients(self, state=None, batch=None):
        """Adam's first moment after one step is a tenth of the gradient."""
        return {
            f"{agent}.{part}": jax.tree.map(lambda mu: 10 * np.asarray(mu), adam[0].mu)
            for agent, own in self.step(state, batch)[0].learners.items()
            for part, adam in own.opt_state.items()
        }


variant = cache(Variant)


def observations(seed, rows=4):
    rng = np.random.default_rng(seed)
    return {
        "state": rng.normal(size=(rows, 10)).astype(np.float32),
        "image": rng.integers(0, 256, (rows, 12, 12, 3), np.uint8),
        "labels": rng.integers(0, 6, (rows, 12, 12), np.uint8),
    }


def transitions(seed=0):
    action = np.random.default_rng(seed).uniform(-1, 1, (4, 2)).astype(np.float32)
    reward, terminated = np.float32([0, 0, 0, 1]), np.array([False, False, False, True])
    return Transition(observations(seed), action, reward, terminated, observations(seed + 100))


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_trust_loss_balances_any_pull_at_its_radius(scale):
    pull, anchor = scale * jnp.float32([[1, -7]]), jnp.float32([[2, 3]])  # its RMS is 5 * scale
    output = anchor - 0.1 * jnp.float32([[1, -7]]) / 5
    np.testing.assert_allclose(jax.grad(trust_loss)(output, anchor, pull, 0.1), -pull, rtol=1e-4)


def test_a_trust_radius_pulls_the_actor_back_to_a_target_that_hardly_moves():
    free, held = variant("state"), variant("state", trust_radius=1e-3)
    learner = (state := free.state()).learners["state"]
    params = jax.tree.map(np.copy, learner.target)
    params["actor"]["out"]["bias"] += 1
    state = state.replace(learners={"state": learner.replace(params=params)})
    pulled, usual = (x.gradients(state)["state.actor"]["out"]["bias"] for x in (held, free))
    assert (pulled > 100 * np.abs(usual)).all()
    after = held.step(state)[0].learners["state"].target["actor"]["out"]["bias"]
    np.testing.assert_allclose(after - learner.target["actor"]["out"]["bias"], 1e-4, rtol=0.01)


def with_other(key):
    return transitions()._replace(obs=observations(0) | {key: observations(1)[key]})


def differing(ours, theirs):
    def same(name):
        pairs = zip(jax.tree.leaves(ours[name]), jax.tree.leaves(theirs[name]), strict=True)
        return all(np.allclose(a, b, rtol=1e-4, atol=1e-6) for a, b in pairs)

    return {name for name in ours if not same(name)}


def swap(own, agent, part, copy="params"):
    """The state with other weights in one network."""
    state = own.state()
    getattr(state.learners[agent], copy)[part] = own.state(1).learners[agent].params[part]
    return state


def test_every_loss_matches_a_hand_calculation_on_constant_networks():
    april = variant("april")
    state = jax.tree.map(np.zeros_like, april.state()).replace(updates=np.int32(3))
    for own in state.learners.values():
        own.params["critic"]["out"]["bias"][:] = 0.3
        own.target["critic"]["out"]["bias"][:] = 2  # clipped to 1
        own.params["actor"]["out"]["bias"][:] = (1, -3)
    # The softmax is 0.25 on each of the agent's two dimensions, and 0.0625 on the other eight.
    state.learners["state"].params["attention"]["out"]["bias"][:2] = math.log(4)
    labels = np.zeros((4, 12, 12), np.uint8)
    labels[:, 0], labels[:, 1:4] = 1, 3
    batch = transitions()._replace(obs=observations(0) | {"labels": labels})
    critic = (3 * (0.3 - 0.9 * 1) ** 2 + (0.3 - 1) ** 2) / 4
    expected = {
        "state/loss/critic": critic,
        "pixel/loss/critic": critic,
        "state/loss/actor": -0.3,
        "pixel/loss/actor": -0.3 + 0.01 * (1 + 9) / 2,
        "state/loss/attention": 0.0008 * (0.5 * math.log(4) + 0.5 * math.log(16)),
        # The mask is 0.5; targets are 0, 1 and 0.25; each region counts as all 144 pixels.
        "pixel/loss/attention": 144 * (0.5**2 + 0.5**2 + 0.25**2) / 2,
        "pixel/target/objects": (1 + 0.25) / 2,
        "pixel/target/distractors": 0.25,
    }
    metrics = april.step(state, batch)[1]
    assert {name: float(metrics[name]) for name in expected} == pytest.approx(expected, rel=1e-5)


def test_a_saturated_target_and_a_heavier_background_reach_the_masks_loss():
    april = variant("april", saturate_target=True, background_weight=10.0)
    state = jax.tree.map(np.zeros_like, april.state())
    # The agent has half of the attention, and each other object 0.125 where 0.2 would be even.
    state.learners["state"].params["attention"]["out"]["bias"][:2] = math.log(4)
    labels = np.zeros((4, 12, 12), np.uint8)
    labels[:, 0], labels[:, 1:4] = 1, 3
    metrics = april.step(state, transitions()._replace(obs=observations(0) | {"labels": labels}))[1]
    expected = 144 * (10 * 0.5**2 + 0.5**2 + (0.625 - 0.5) ** 2) / 2
    assert float(metrics["pixel/loss/attention"]) == pytest.approx(expected, rel=1e-5)


def test_the_critic_discounts_each_of_several_steps_and_then_the_value_after_them():
    april = variant("state")
    state = jax.tree.map(np.zeros_like, april.state())
    state.learners["state"].target["critic"]["out"]["bias"][:] = 0.5
    batch = transitions()._replace(reward=np.float32([[1, 2]] * 3 + [[1, 0]]))
    expected = (3 * (1 + 0.9 * 2 + 0.9**2 * 0.5) ** 2 + 1) / 4
    assert float(april.step(state, batch)[1]["state/loss/critic"]) == pytest.approx(expected)


def test_gradients_are_those_of_the_papers_losses_written_one_by_one():
    own = variant("april", attention_value_coef=300.0, entropy_coef=0.1, entropy_delay=0)
    state, batch = own.state(), transitions()
    actors = own.network.actors
    s = normalize_state(state.moments, batch.obs["state"])
    inputs = {"state": s, "pixel": batch.obs["image"]}

    def critic_value(params, *inputs):
        return Critic((8,)).apply({"params": params}, *inputs)

    def actor_loss(params, name):
        policy = actors[name]
        drive = policy.output(params, inputs[name], policy.attend(params, inputs[name]))
        value = critic_value(params["critic"], s, jnp.tanh(drive))
        return -value.mean() + (0.01 if name == "pixel" else 0) * (drive**2).mean()

    def state_attention_loss(params):
        attention = actors["state"].attend(params, s)
        return actor_loss(params, "state") + 0.1 * jax.vmap(entropy)(attention).mean()

    def pixel_attention_loss(params):
        attention = actors["state"].attend(state.learners["state"].params, s)
        c = attention.reshape(4, 5, 2).sum(2)
        mask = actors["pixel"].attend(params, inputs["pixel"])
        errors = jax.vmap(alignment_loss)(mask, batch.obs["labels"], c / c.max(1, keepdims=True))
        return errors.mean() + 300 * actor_loss(params, "pixel")

    @jax.jit
    def reference(of_state, of_pixel):
        return {
            "state.actor": jax.grad(actor_loss)(of_state, "state")["actor"],
            "pixel.actor": jax.grad(actor_loss)(of_pixel, "pixel")["actor"],
            "state.attention": jax.grad(state_attention_loss)(of_state)["attention"],
            "pixel.attention": jax.grad(pixel_attention_loss)(of_pixel)["attention"],
        }

    expected = reference(state.learners["state"].params, state.learners["pixel"].params)
    got = own.gradients()
    chex.assert_trees_all_close(
        {name: got[name] for name in expected}, expected, rtol=2e-3, atol=1e-4
    )


@pytest.mark.parametrize(
    ("batch", "reached"),
    [
        (transitions()._replace(reward=np.ones(4, np.float32)), {"state.critic", "pixel.critic"}),
        (with_other("labels"), {"pixel.attention"}),
        (with_other("image"), {"pixel.attention", "pixel.actor"}),
        (with_other("state"), NETWORKS),
    ],
    ids=["reward", "labels", "image", "state"],
)
def test_each_part_of_a_transition_reaches_only_the_networks_that_learn_from_it(batch, reached):
    april = variant("april")
    assert differing(april.gradients(batch=batch), april.gradients()) == reached


def test_the_entropy_loss_starts_after_its_delay_and_reaches_the_state_attention_alone():
    april = variant("april")
    early, late = (april.gradients(april.state().replace(updates=np.int32(n))) for n in (2, 3))
    assert differing(early, april.gradients()) == set()
    assert differing(late, early) == {"state.attention"}


def test_the_state_attention_teaches_the_pixel_attention_and_learns_nothing_back():
    april = variant("april")
    taught = differing(april.gradients(swap(april, "state", "attention")), april.gradients())
    assert taught == {"state.attention", "state.actor", "pixel.attention"}
    back = differing(april.gradients(swap(april, "pixel", "attention")), april.gradients())
    assert back == {"pixel.attention", "pixel.actor"}


@pytest.mark.parametrize("part", ["attention", "actor", "critic"])
def test_target_networks_reach_only_their_own_critic(part):
    april = variant("april")
    states = [april.state(), swap(april, "pixel", part, "target")]
    for state in states:
        state.learners["pixel"].target["critic"]["out"]["bias"][:] = 0.6  # within the clip
    assert differing(*map(april.gradients, states)) == {"pixel.critic"}


def test_each_network_steps_at_its_own_rate_and_its_target_follows_by_polyak():
    april = variant("april")
    before, after = april.state().learners, april.step()[0].learners
    for name in NETWORKS:
        agent, part = name.split(".")
        setting = part if agent == "pixel" or part == "critic" else "state"
        old, new = before[agent], after[agent]
        moved = np.abs(new.params[part]["out"]["bias"] - old.params[part]["out"]["bias"]).max()
        assert moved == pytest.approx(april.settings.recorded[f"{setting}_learning_rate"], rel=0.01)
        keep = april.settings.values["polyak"]
        mixed = jax.tree.map(lambda t, p, k=keep: k * t + (1 - k) * p, old.target, new.params)
        chex.assert_trees_all_close(new.target, mixed, atol=1e-6)


@pytest.mark.parametrize("algo", ["no-sup", "no-back"])
def test_ablating_the_target_changes_the_pixel_attention_alone_and_unties_it(algo):
    own = variant(algo)
    assert differing(own.gradients(), variant("april").gradients()) == {"pixel.attention"}
    untaught = differing(own.gradients(swap(own, "state", "attention")), own.gradients())
    assert "pixel.attention" not in untaught
    from_labels = differing(own.gradients(batch=with_other("labels")), own.gradients())
    assert from_labels == ({"pixel.attention"} if algo == "no-back" else set())


def test_no_back_gives_distractors_full_weight():
    assert variant("no-back").step()[1]["pixel/target/distractors"] == 1


def test_known_objects_teach_the_mask_the_tasks_objects_whatever_the_state_agent_attends_to():
    own = variant("april", known_objects=True)
    metrics = own.step()[1]
    assert (metrics["pixel/target/objects"], metrics["pixel/target/distractors"]) == (1, 0)
    assert differing(own.gradients(), variant("april").gradients()) == {"pixel.attention"}
    untaught = differing(own.gradients(swap(own, "state", "attention")), own.gradients())
    assert "pixel.attention" not in untaught


def test_no_share_changes_only_whose_experience_each_agent_samples():
    april, apart = variant("april"), variant("no-share")
    assert april.trainer.sources == {"state": range(4), "pixel": range(4)}
    assert apart.trainer.sources == {"state": range(2), "pixel": range(2, 4)}
    mixed, _ = apart.update(apart.state(), {"state": transitions(1), "pixel": transitions()}, KEY)
    for agent, batch in (("state", transitions(1)), ("pixel", transitions())):
        chex.assert_trees_all_equal(
            mixed.learners[agent], april.step(batch=batch)[0].learners[agent]
        )


def test_the_state_agent_learns_alone_as_it_does_in_april():
    alone = variant("state").gradients()
    assert set(alone) == {"state.attention", "state.actor", "state.critic"}
    assert differing(alone, variant("april").gradients()) == set()


def test_the_baseline_is_the_pixel_agent_behind_an_open_mask():
    april = variant("april")
    state = april.state()
    for weights in (state.learners["pixel"].params, state.learners["pixel"].target):
        weights["attention"]["out"]["bias"][:] = 100
    baseline = variant("baseline").gradients()
    assert set(baseline) == {"pixel.actor", "pixel.critic"}
    assert differing(baseline, april.gradients(state)) == set()


def test_random_shift_changes_what_the_pixel_agent_learns_and_nothing_of_the_state_agent():
    changed = differing(variant("april", random_shift=2).gradients(), variant("april").gradients())
    assert {"pixel.attention", "pixel.actor"} <= changed
    assert not any(name.startswith("state") for name in changed)


def test_labels_shift_with_their_image_and_the_next_image_on_its_own():
    obs = observations(0)
    obs["labels"] = obs["image"][..., 0]
    batch = jax.jit(shift_images, static_argnums=2)(
        transitions()._replace(obs=obs, next_obs=obs), KEY, 3
    )
    np.testing.assert_array_equal(batch.obs["labels"], batch.obs["image"][..., 0])
    assert (batch.obs["image"] != batch.next_obs["image"]).any()


def test_updating_seeds_under_vmap_matches_updating_each_alone():
    april = variant("april")
    seeds = [
        (april.state(i), dict.fromkeys(("state", "pixel"), transitions(i)), KEY) for i in (0, 1)
    ]
    stacked = jax.tree.map(lambda *x: jnp.stack(x), *seeds)
    together = jax.jit(jax.vmap(april.agent.update))(*stacked)
    for index, seed in enumerate(seeds):
        own = jax.tree.map(lambda x, index=index: np.asarray(x)[index], together)
        chex.assert_trees_all_close(own, april.update(*seed), rtol=1e-3, atol=1e-5)


def test_exploring_is_random_in_the_warm_up_and_then_half_under_each_noisy_actor():
    april = variant("april")
    act, state, obs = (
        jax.jit(april.agent.act, static_argnames="explore"),
        april.state(),
        observations(0),
    )
    for own, drive in zip(state.learners.values(), (9, -9), strict=True):
        own.explorer["out"]["bias"][:] = drive
    sign = {name: np.sign(own.explorer["out"]["bias"][0]) for name, own in state.learners.items()}
    expected = np.repeat([sign["state"], sign["pixel"]], 4).reshape(4, 2)
    np.testing.assert_allclose(act(state, obs, KEY, explore=True)[0], expected, atol=1e-3)
    warming = state.replace(warmup_left=np.int32(1))
    assert len(np.unique(np.round(act(warming, obs, KEY, explore=True)[0], 3))) == 8
    # Without exploring, the clean pixel actor needs nothing but the image.
    clean = jax.jit(april.network.actors["pixel"].act)(state.learners["pixel"].params, obs["image"])
    got, _ = act(warming, {"image": obs["image"]}, KEY, explore=False)
    np.testing.assert_allclose(got, clean, atol=1e-5)


def test_observing_tracks_the_state_counts_down_the_warm_up_and_renews_the_noise():
    own = variant("state")
    obs = jax.tree.map(lambda x: x.reshape(6, 4, *x.shape[1:]), observations(0, rows=24))
    rollout = Rollout(obs, None, np.zeros((6, 4)), None, None, {}, None)
    before = jax.jit(own.agent.init)(KEY)
    after = jax.jit(own.agent.observe)(before, rollout, KEY)
    np.testing.assert_allclose(after.moments.mean, obs["state"].mean((0, 1)), atol=1e-4)
    np.testing.assert_allclose(after.moments.variance, obs["state"].var((0, 1)), atol=1e-4)
    assert after.warmup_left == 48 - 24
    old, new = before.learners["state"], after.learners["state"]
    assert new.noise == pytest.approx(0.1 / 1.01)  # at the start it moves actions by far over 0.1
    assert (old.explorer["out"]["kernel"] != new.explorer["out"]["kernel"]).all()
    chex.assert_trees_all_equal(old.params, new.params)


def test_an_imitating_pixel_agent_copies_the_state_agent_on_the_first_rows_and_has_no_critic():
    own, batch = variant("april", imitation_batch=3, saturation_coef=0.0), transitions()
    weights, obs = own.trainer.policy_of(state := own.state()), batch.obs
    teacher = own.network.act_as("state", weights, obs["state"])
    student = own.network.act_as("pixel", weights, obs["image"])
    expected = np.square(student - teacher)[:3].sum(1).mean()
    np.testing.assert_allclose(own.step(state, batch)[1]["pixel/loss/actor"], expected, rtol=1e-4)
    gradients, usual = own.gradients(), variant("april").gradients()
    assert gradients.keys() == NETWORKS - {"pixel.critic"}
    chex.assert_trees_all_close(gradients["state.actor"], usual["state.actor"], atol=1e-6)


def test_silhouettes_are_taught_by_the_labels_that_two_frames_share():
    pytest.importorskip("dm_control")
    own = variant("april", env="reacher-easy", silhouettes=True, known_objects=True)
    obs = own.trainer.make_env(np.arange(4, dtype=np.int32)).reset().obs
    obs["image"] = np.random.default_rng(0).integers(0, 256, (4, 12, 12, 6), np.uint8)
    batch, state = transitions()._replace(obs=obs, next_obs=obs), own.state()
    alone = own.network.modules.pixel_attention.clone(frames=1)
    weights = {"params": state.learners["pixel"].params["attention"]}
    masks = np.maximum(*(alone.apply(weights, x) for x in np.split(obs["image"], 2, -1)))
    losses = jax.vmap(alignment_loss, (0, 0, None))(masks, obs["labels"], np.ones(3, np.float32))
    np.testing.assert_allclose(
        own.step(state, batch)[1]["pixel/loss/attention"], losses.mean(), 1e-4
    )
    shown = own.network.attention(own.trainer.policy_of(state), obs["image"])
    np.testing.assert_allclose(shown, masks, atol=1e-5)


def test_soap_changes_only_the_steps_of_the_pixel_attentions_hidden_kernels():
    def stepped(optimizer):
        own = variant("april", attention_layers="8x3", attention_optimizer=optimizer)
        return to_named({name: x.params for name, x in own.step()[0].learners.items()})

    adam, soap = stepped("adam"), stepped("soap")
    changed = [name for name in adam if not np.allclose(adam[name], soap[name], atol=1e-5)]
    assert changed == ["pixel.attention.conv1.kernel"]
