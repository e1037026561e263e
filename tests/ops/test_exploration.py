import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_apdac.ops.exploration import action_gap, adapt_scale, perturb


def test_noise_reaches_kernels_and_biases_independently_and_spares_the_norms():
    layer = {"kernel": jnp.ones((50, 40)), "bias": jnp.ones(2000)}
    norm = {"scale": jnp.ones(4), "bias": jnp.zeros(4)}
    noisy = perturb({"dense1": layer, "norm1": norm}, jnp.float32(0.3), jax.random.key(0))
    kernel, bias = (noisy["dense1"][name].ravel() - 1 for name in ("kernel", "bias"))
    np.testing.assert_allclose([kernel.std(), bias.std()], 0.3, rtol=0.05)
    assert abs(np.corrcoef(kernel, bias)[0, 1]) < 0.1
    jax.tree.map(np.testing.assert_array_equal, noisy["norm1"], norm)


def test_the_gap_is_the_root_mean_square_over_all_action_dimensions():
    assert action_gap(jnp.zeros((2, 2)), jnp.array([[0.6, 0], [0, -0.8]])) == pytest.approx(0.5)


@pytest.mark.parametrize(("gap", "scale"), [(0.11, 0.1), (0.09, 0.4)])
def test_noise_shrinks_above_its_target_and_grows_below(gap, scale):
    assert adapt_scale(jnp.float32(0.2), jnp.float32(gap), 0.1, 2.0) == pytest.approx(scale)
