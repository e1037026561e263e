import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrl_apdac.ops import attention as ops

MATRIX = jnp.array([[1.0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
SOFTMAX = jnp.array([0.1, 0.4, 0.2, 0.3])


def test_an_object_weighs_the_attention_on_its_state_dimensions():
    weights = ops.object_weights(SOFTMAX, MATRIX, rescale=False)
    np.testing.assert_allclose(weights, [0.5, 0.2, 0.3], rtol=1e-6)


def test_rescaling_makes_the_heaviest_object_one():
    weights = ops.object_weights(SOFTMAX, MATRIX, rescale=True)
    np.testing.assert_allclose(weights, [1, 0.4, 0.6], rtol=1e-6)


def test_rescaling_leaves_zeros_when_no_object_has_any_attention():
    def weights(attention):
        return ops.object_weights(attention, MATRIX[:2], rescale=True)

    attention = jnp.array([0.0, 0, 0, 1])
    np.testing.assert_array_equal(weights(attention), [0, 0])
    assert np.isfinite(jax.jacrev(weights)(attention)).all()


def test_saturation_compares_each_object_with_its_even_share_and_stops_at_one():
    stateless = jnp.pad(MATRIX, [(0, 1), (0, 0)])
    weights = ops.saturated_weights(jnp.array([0.1, 0.1, 0.05, 0.75]), stateless)
    np.testing.assert_allclose(weights, [0.4, 0.2, 1, 0], rtol=1e-6)
    np.testing.assert_allclose(ops.saturated_weights(jnp.full(4, 0.25), MATRIX), 1)


def test_the_target_paints_objects_and_leaves_background_and_extra_distractors_dark():
    labels = jnp.array([[0, 1], [3, 4]], jnp.uint8)
    target = ops.attention_target(jnp.array([0.5, 0.25, 0.75]), labels)
    np.testing.assert_array_equal(target, [[0, 0.5], [0.75, 0]])


def test_area_shares_count_each_label_on_its_own():
    labels = jnp.array([[0, 0], [2, 1]], jnp.uint8)
    np.testing.assert_array_equal(ops.area_shares(labels, 3), [[0.5, 0.5], [0.25, 0.25]])


def test_alignment_divides_each_error_by_the_area_of_its_object():
    labels, attention = jnp.array([[0, 0], [0, 1]]), jnp.array([[0.3, 0.0], [0.0, 0.5]])
    # (0.3² / 0.75 + 0.5² / 0.25) / 2; the second object is out of view, and adds nothing.
    assert ops.alignment_loss(attention, labels, jnp.array([1.0, 0.7])) == pytest.approx(0.56)


def test_the_background_weight_multiplies_only_the_backgrounds_error():
    labels, attention = jnp.array([[0, 0], [0, 1]]), jnp.array([[0.3, 0.0], [0.0, 0.5]])
    loss = ops.alignment_loss(attention, labels, jnp.array([1.0]), background_weight=10)
    assert loss == pytest.approx((10 * 0.3**2 / 0.75 + 0.5**2 / 0.25) / 2)


_alignments = jax.jit(jax.vmap(jax.value_and_grad(ops.alignment_loss), (0, 0, None)))


@given(st.lists(st.sampled_from([0, 1, 2, 3, 4, 255]), min_size=12, max_size=12))
def test_alignment_takes_each_extra_distractor_as_an_object_of_weight_zero(pixels):
    labels = np.uint8(pixels).reshape(2, 2, 3)
    attention = np.linspace(0, 1, 12, dtype=np.float32).reshape(labels.shape)
    errors = attention - np.pad([0, 1, 0.5], (0, 253))[labels]
    areas = np.array([np.bincount(own.ravel())[own] / 6 for own in labels])
    losses, grads = _alignments(attention, labels, np.float32([1, 0.5]))
    np.testing.assert_allclose(losses, (errors**2 / areas).sum((1, 2)) / 2, rtol=1e-5)
    np.testing.assert_allclose(grads, errors / areas, rtol=1e-5)


def test_alignment_sends_its_gradient_to_the_attention_and_none_to_the_target():
    labels, attention = jnp.array([[0, 0], [0, 1]]), jnp.array([[0.3, 0.0], [0.0, 0.5]])
    grads = jax.grad(ops.alignment_loss, (0, 2))(attention, labels, jnp.array([1.0, 0.7]))
    np.testing.assert_allclose(grads[0], [[0.3 / 0.75, 0], [0, -0.5 / 0.25]], rtol=1e-6)
    np.testing.assert_array_equal(grads[1], 0)


def test_entropy_is_in_nats_and_survives_a_weight_of_zero():
    value, grad = jax.value_and_grad(ops.entropy)(jnp.array([0.5, 0.25, 0.25, 0]))
    assert value == pytest.approx(1.5 * math.log(2))
    assert np.isfinite(grad).all()


def test_attention_is_summed_over_task_objects_distractors_and_background():
    labels = jnp.array([[0, 1, 2], [3, 9, 9]], jnp.uint8)
    attention = jnp.array([[0.1, 0.9, 0.7], [0.2, 0.3, 0.4]])
    sums, pixels = ops.attention_by_region(attention, labels, task_objects=2)
    np.testing.assert_allclose(sums, [1.6, 0.9, 0.1], rtol=1e-6)
    np.testing.assert_array_equal(pixels, [2, 3, 1])
