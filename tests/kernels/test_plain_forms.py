"""The fast forms of convolution and pooling give plain JAX's values and gradients."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxrl_apdac.kernels.pooling import max_pool, max_pool_with_winners
from jaxrl_apdac.kernels.xla_convolution import convolve, convolve_with_written_gradient


def with_gradients(fn, *args):
    def run(*args):
        out, pull_back = jax.vjp(fn, *args)
        return out, pull_back(jnp.cos(jnp.arange(out.size, dtype=out.dtype)).reshape(out.shape))

    return jax.jit(run)(*args)


@settings(max_examples=12)
@given(
    shape=st.sampled_from([(5, 4), (4, 8), (6, 7)]),
    window=st.sampled_from([(3, (1, 1)), (3, (0, 0)), (4, (1, 2))]),
    fold=st.sampled_from([1, 2, 4]),
)
def test_written_gradient_and_folding_equal_the_plain_convolution(shape, window, fold):
    (size, margin), random = window, np.random.default_rng(0)
    x = random.standard_normal((2, *shape, 3), np.float32)
    kernel = random.standard_normal((size, size, 3, 5), np.float32)
    plain = with_gradients(lambda x, k: convolve(x, k, (margin, margin)), x, kernel)
    for form in (convolve, convolve_with_written_gradient):
        fast = with_gradients(lambda x, k, f=form: f(x, k, (margin, margin), fold), x, kernel)
        chex.assert_trees_all_close(fast, plain, atol=1e-4)


@settings(max_examples=12)
@given(height=st.integers(1, 7), width=st.integers(1, 7), levels=st.sampled_from([1, 2, 100]))
def test_saved_winners_equal_the_plain_pool_even_among_ties(height, width, levels):
    x = -np.float32(np.random.default_rng(0).integers(1, levels + 1, (2, height, width, 3)))
    fast, plain = (with_gradients(pool, x) for pool in (max_pool_with_winners, max_pool))
    chex.assert_trees_all_close(fast, plain, atol=1e-6)


def test_pool_pads_every_side():
    # Windows are centred on 0 and 2. Padding only the end would give [2, 3].
    assert max_pool(jnp.arange(4.0).reshape(1, 1, 4, 1)).ravel().tolist() == [1, 3]
