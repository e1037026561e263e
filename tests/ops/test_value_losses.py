import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_apdac.ops.losses import actor_loss, critic_loss

VALUE, REWARD = jnp.array([0.5, 0.0, 1.0]), jnp.array([0.0, 1.0, 0.0])
TERMINATED, NEXT = jnp.array([False, True, False]), jnp.array([0.8, 0.6, 4.0])


def test_the_critic_bootstraps_except_at_a_termination():
    loss = critic_loss(VALUE, REWARD, TERMINATED, NEXT, 0.5, (-np.inf, np.inf))
    assert loss == pytest.approx((0.1**2 + 1**2 + 1**2) / 3)  # targets 0.4, 1 and 2


def test_the_clip_bounds_the_bootstrap_and_not_the_reward():
    loss = critic_loss(VALUE, REWARD, TERMINATED, NEXT, 0.5, (0.85, 0.9))
    assert loss == pytest.approx((0.075**2 + 1**2 + 0.55**2) / 3)  # targets 0.425, 1 and 0.45


def test_no_gradient_flows_through_the_bootstrap():
    grad = jax.grad(critic_loss, 3)(VALUE, REWARD, TERMINATED, NEXT, 0.5, (-np.inf, np.inf))
    np.testing.assert_array_equal(grad, 0)


def test_the_actor_gains_value_and_pays_for_saturation():
    loss = actor_loss(jnp.array([1.0, 2.0]), jnp.array([[1.0, -3.0], [0.0, 2.0]]), 0.1)
    assert loss == pytest.approx(-1.5 + 0.1 * 14 / 4)
