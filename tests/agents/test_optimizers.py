import jax
import numpy as np
import optax
import pytest
from scipy.stats import ortho_group

from jaxrl_apdac.agents.optimizer import for_hidden_kernels, muon
from jaxrl_apdac.agents.soap import soap


def test_muon_takes_the_hidden_kernels_and_leaves_heads_biases_and_narrow_layers():
    shapes = {
        "conv": (3, 3, 4, 16),
        "fc": (16, 32),
        "head": (32, 15),
        "gate": (32, 4),
        "bias": (32,),
    }
    random = np.random.default_rng(0)
    grads = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    optimizer = for_hidden_kernels("muon", muon(0.1), optax.scale(7.0), num_actions=15)
    steps, _ = jax.jit(optimizer.update)(grads, optimizer.init(grads), grads)
    for name in ("head", "gate", "bias"):
        np.testing.assert_allclose(steps[name], 7 * grads[name], rtol=1e-6)
    # A layer that widens by 2 has its step scaled by √2.
    for name, rate in (("conv", 0.1), ("fc", 0.1 * np.sqrt(2))):
        step, gradient = (np.reshape(x[name], (-1, shapes[name][-1])) for x in (steps, grads))
        left, _, right = np.linalg.svd(gradient, full_matrices=False)
        # Five Newton-Schulz steps leave each singular value within about a third of 1.
        np.testing.assert_allclose(left.T @ step @ right.T / -rate, np.eye(16), atol=0.35)


@jax.jit
def soap_steps(grads):
    def step(state, gradient):
        return soap(0.1).update(gradient, state)[::-1]

    return jax.lax.scan(step, soap(0.1).init(jax.tree.map(lambda x: x[0], grads)), grads)[1]


def test_soap_is_adam_along_axes_that_stay_where_they_are():
    """Gradients with the same singular vectors keep the axes still, so optax's Adam is exact."""
    random = np.random.default_rng(0)
    left, right = (ortho_group.rvs(4, random_state=random) for _ in range(2))
    values = np.float32([8, 4, 2, 1] * random.uniform(0.8, 1.2, (1000, 4)))
    values *= random.choice([-1, 1], values.shape, p=[0.3, 0.7])
    found = left.T @ soap_steps(np.float32(left * values[:, None] @ right.T)) @ right

    adam = optax.adam(0.1, 0.9, 0.99)
    _, expected = jax.lax.scan(lambda s, g: adam.update(g, s)[::-1], adam.init(values[0]), values)
    assert not found[0].any()
    # By then the first gradient, which came before any axes, is forgotten.
    np.testing.assert_allclose(np.diagonal(found, 0, 1, 2)[-50:], expected[-50:], atol=2e-4)


def test_soaps_steps_turn_with_the_channels_whatever_the_gradients_scale():
    random = np.random.default_rng(0)
    left, right = ortho_group.rvs(6, random_state=random), ortho_group.rvs(4, random_state=random)
    grads = random.normal(size=(1000, 6, 4)) * np.outer(2.0 ** np.arange(6), 2.0 ** np.arange(4))
    plain, turned = jax.vmap(soap_steps)(np.float32([grads, 1e-3 * left @ grads @ right.T]))
    np.testing.assert_allclose((left.T @ turned @ right)[-50:], plain[-50:], atol=2e-3)
    np.testing.assert_allclose(plain, soap_steps(np.float32(grads)), atol=2e-3)
    # The loudest gradient is 256 times the quietest.
    assert np.ptp(np.log2(plain[100:].std(0))) < 1


def test_soap_moves_each_kernel_of_a_tree_as_it_would_alone():
    random = np.random.default_rng(0)
    shapes = {"a": (4, 4), "b": (2, 3, 6), "c": (4, 4), "d": (2, 3, 6), "e": (4, 4)}
    grads = {name: random.standard_normal((20, *x), np.float32) for name, x in shapes.items()}
    for name, steps in soap_steps(grads).items():
        np.testing.assert_allclose(steps, soap_steps(grads[name]), atol=1e-3)


@pytest.mark.parametrize("shape", [(3, 3, 2, 8), (1025, 8)])
@pytest.mark.parametrize("scale", [0, 1e-30, 1e6])
def test_soaps_steps_are_bounded_even_where_a_channel_is_dead(shape, scale):
    grads = np.random.default_rng(0).standard_normal((20, *shape), np.float32) * np.float32(scale)
    grads[..., 0] = 0
    steps = soap_steps(grads)
    assert steps.shape == grads.shape
    assert abs(steps).max() < 1
