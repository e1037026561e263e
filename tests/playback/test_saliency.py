import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_apdac.networks.impala import ActorCritic, Prediction
from jaxrl_apdac.playback.film import in_batches
from jaxrl_apdac.playback.saliency import look_inside, overlay

FRAMES = np.ones((2, 4, 4, 3), np.uint8)


class TwoPixels(nn.Module):
    """The policy reads pixel (0, 1), and the value three times pixel (2, 3)."""

    def __call__(self, frames):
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
