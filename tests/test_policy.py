"""What a loaded `Policy` tells about itself."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_apdac import ActorCritic, InputError, Policy, StateAttention, load_policy
from jaxrl_apdac.ops.trees import to_named
from jaxrl_apdac.runs.policy_file import read_policy
from tests.test_format_1 import RUNS, STORED

APDAC, CONTROL, ATARI = (STORED / run / "seed-000/policy.safetensors" for run in RUNS)


def frames_for(policy):
    return np.random.default_rng(0).integers(256, size=(3, *policy.input_shape), dtype=np.uint8)


def changed(file, **entries):
    """The stored policy, with other entries in the description of its network."""
    weights, header = read_policy(file)
    return Policy(weights, header | {"network": header["network"] | entries})


@pytest.mark.parametrize("file", [APDAC, CONTROL, ATARI])
def test_the_weights_are_those_of_the_file_and_editing_them_leaves_the_policy_alone(file):
    policy = load_policy(file)
    policy.weights.clear()
    chex.assert_trees_all_equal(to_named(policy.weights), read_policy(file)[0])


def test_apdac_predicts_as_its_network_does_and_shows_its_gates():
    policy = load_policy(APDAC)
    network = ActorCritic(**read_policy(APDAC)[1]["network"]["options"])
    assert policy.input_shape == (64, 64, 3)
    frames = frames_for(policy)
    expected = jax.jit(network.apply)({"params": policy.weights}, frames)
    chex.assert_trees_all_close(policy.predict(frames), expected, atol=1e-6)
    gates = policy.attention(frames)
    assert len(gates) == 8
    assert gates["value/stage3/res2/se"].shape == (3, round(32 * network.width))


class Counting(nn.Module):
    """The likeliest action is the first pixel's number."""

    @nn.compact
    def __call__(self, frames):
        logits = self.param("gain", nn.initializers.ones, ()) * nn.one_hot(frames[:, 0, 0, 0], 4)
        return logits, jnp.zeros((len(frames), 1))


def test_a_users_network_acts_greedily_without_a_key_and_has_no_gates_to_show():
    header = {"network": {"kind": "own", "class": "Counting", "frame_shape": [1, 1, 1]}}
    header |= {"settings": {}}
    policy = Policy({"gain": np.float32(0.01)}, header, Counting())
    frames = np.uint8([3, 0, 2]).reshape(3, 1, 1, 1)
    assert policy(frames, greedy=True).tolist() == [3, 0, 2]
    assert policy.predict(frames).value.shape == (3,)
    with pytest.raises(InputError, match="needs a key, or greedy=True"):
        policy(frames)
    with pytest.raises(InputError, match="no attention gates"):
        policy.attention(frames)
    with pytest.raises(InputError, match=r"frames must be uint8 of shape \(batch, 1, 1, 1\)"):
        policy.predict(frames[0])


def test_an_atari_policy_gives_the_q_values_that_it_acts_on_and_its_mask():
    policy = load_policy(ATARI)
    frames = frames_for(policy)
    values, best, _ = policy.predict(frames)
    np.testing.assert_array_equal(values.argmax(-1), policy(frames, greedy=True))
    np.testing.assert_array_equal(values.max(-1), best)
    assert policy.attention(frames).shape == (3, 84, 84)
    with pytest.raises(InputError, match="no attention"):
        changed(ATARI, attention=None).attention(frames)


def test_a_state_policy_attends_to_normalised_states_and_has_no_logits():
    policy = changed(CONTROL, pixel=None)
    weights, states = policy.weights, np.linspace(-0.5, 0.5, 20, dtype="f").reshape(2, 10)
    scaled = (states - weights["moments"]["mean"]) / np.sqrt(weights["moments"]["variance"])
    network = StateAttention(read_policy(CONTROL)[1]["network"]["state"]["hidden"])
    expected = network.apply({"params": weights["state"]["attention"]}, scaled.clip(-5, 5))
    np.testing.assert_allclose(policy.attention(states), expected, rtol=1e-5)
    with pytest.raises(InputError, match="no logits or value"):
        policy.predict(states)
