import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrl_apdac.ops.losses import draw_partners, order_loss

draw = jax.jit(draw_partners)


@given(
    st.lists(st.sampled_from([0, 7, 199, 2**31 - 2]), min_size=12, max_size=12), st.integers(0, 99)
)
def test_partners_share_the_level(levels, seed):
    levels = np.int32(levels)
    np.testing.assert_array_equal(levels[draw(jax.random.key(seed), levels)], levels)


def test_partners_are_uniform_over_the_level_including_oneself():
    keys = jax.random.split(jax.random.key(0), 6000)
    partners = jax.vmap(draw, (0, None))(keys, np.int32([5, 9, 5, 1, 5]))
    shares = np.bincount(partners[:, 2], minlength=5) / len(keys)
    np.testing.assert_allclose(shares, [1 / 3, 0, 1 / 3, 0, 1 / 3], atol=0.02)


def test_pairing_a_whole_rollout_needs_linear_memory():
    program = draw.lower(jax.random.key(0), np.zeros(16_384, np.int32)).compile()
    assert program.memory_analysis().temp_size_in_bytes < 200 * 16_384


def test_order_loss_reads_index_zero_as_earlier():
    logits = jnp.log(jnp.array([0.8, 0.2]))
    assert order_loss(logits, True) == pytest.approx(-np.log(0.8))
    assert order_loss(logits, 0.5) == pytest.approx(-np.log(0.8 * 0.2) / 2)
