import jax
import numpy as np
import optax

from jaxrl_apdac.agents.optimizer import for_hidden_kernels, muon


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
