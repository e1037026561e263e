import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_apdac.networks.impala import ActorCritic, Prediction
from jaxrl_apdac.policies.film import in_batches
from jaxrl_apdac.policies.saliency import gate_plot, look_inside, overlay

FRAMES = np.ones((2, 4, 4, 3), np.uint8)


class TwoPixels(nn.Module):
    """The policy reads pixel (0, 1), and the value three times pixel (2, 3)."""

    def __call__(self, frames):
        frames = frames.astype(jnp.float32)
        logits = jnp.stack([frames[:, 0, 1, 0], 0 * frames[:, 0, 1, 0]], -1)
        return Prediction(logits, -3 * frames[:, 2, 3, 1], logits)


def test_saliency_marks_the_pixels_that_each_output_reads():
    insight, policy, value = look_inside(TwoPixels(), {}, FRAMES), *np.zeros((2, 2, 4, 4))
    policy[:, 0, 1] = 1 / (1 + np.e)  # the slope of log sigmoid at 1
    value[:, 2, 3] = 3
    np.testing.assert_allclose(insight.policy, policy, atol=1e-6)
    np.testing.assert_allclose(insight.value, value, atol=1e-6)


def test_gates_are_named_by_branch_and_block():
    network = ActorCritic(15)
    weights = jax.eval_shape(network.init, jax.random.key(0), FRAMES)["params"]
    gates = jax.eval_shape(lambda weights: look_inside(network, weights, FRAMES), weights).gates
    blocks = ("se_in", "se_conv", "res1/se", "res2/se")
    assert {name: gate.shape for name, gate in gates.items()} == {
        f"{side}/stage3/{block}": (2, 32) for side in ("policy", "value") for block in blocks
    }


def test_no_saliency_leaves_a_grey_frame():
    assert (overlay(100 * FRAMES, np.zeros((2, 4, 4), np.float32)) == 60).all()


def test_batches_have_one_shape_and_cover_every_row():
    shapes = set()
    doubled = in_batches(lambda x: shapes.add(x.shape) or 2 * x, np.arange(7), size=3)
    assert (doubled.tolist(), shapes) == ([0, 2, 4, 6, 8, 10, 12], {(3,)})


class Casting(nn.Module):
    """Returns only logits, and a value as a column, which is three times pixel (2, 3)."""

    cast: object

    def __call__(self, frames):
        x = self.cast(frames)
        return jnp.zeros((len(x), 2)), 3 * x[:, 2, 3, :1]


@pytest.mark.parametrize(
    ("cast", "saliency"),
    [
        (lambda x: x.astype(jnp.bfloat16) / 2, 1.5),  # the slope
        # The others have no slope. Hiding the pixel takes it from 8 to 0.
        (lambda x: x.astype(jnp.uint8) / 2, 12),
        (lambda x: (x >> 1) * 1.0, 12),
        (lambda x: x / 2 if x.dtype == jnp.uint8 else x, 12),
    ],
)
def test_saliency_finds_the_pixel_however_a_network_casts_its_frames(cast, saliency):
    insight = jax.jit(lambda frames: look_inside(Casting(cast), {}, frames))(8 * FRAMES)
    expected = np.zeros((2, 4, 4))
    expected[:, 2, 3] = saliency
    np.testing.assert_array_equal(insight.value, expected)
    assert (insight.policy.any(), insight.gates) == (False, {})


class Sowing(nn.Module):
    sown: tuple

    def __call__(self, x):
        for name, axes in self.sown:
            self.sow("intermediates", name, x.mean(axes))
        return x


@pytest.mark.parametrize(
    ("sown", "count"),
    [
        ((), 0),
        ((("gate", 3), ("mean", (1, 2))), 0),
        ((("gate", (1, 2)),), 4),
        ((("channel_gate", (1, 2)), ("spatial_gate", 3)), 4),
    ],
)
def test_only_channel_gates_that_are_named_gate_count_as_gates(sown, count):
    network = ActorCritic(3, 3, lambda name: Sowing(sown, name=name), width=0.25)
    weights = jax.eval_shape(network.init, jax.random.key(0), FRAMES)["params"]
    gates = jax.eval_shape(lambda weights: look_inside(network, weights, FRAMES), weights).gates
    assert [gate.shape for gate in gates.values()] == [(2, 8)] * count


def test_gates_are_plotted_wherever_a_network_sows_them():
    def plot(level):
        return gate_plot({"trunk/excite": np.full((2, 3), level)}, "Gates")

    assert plot(0.25).startswith(b"\x89PNG")
    assert plot(0.25) != plot(0.75)
