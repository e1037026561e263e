import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.ops.returns import Moments
from jaxrl_apdac.ops.trees import from_named, map_slices, mean_of_slices, to_named


@settings(max_examples=10)
@given(rows=st.integers(1, 40), most=st.integers(1, 16))
def test_slicing_changes_neither_rows_nor_means(rows, most):
    x = np.arange(2.0 * rows, dtype=np.float32).reshape(rows, 2)

    def square(x):
        assert len(x) <= most
        return x**2

    np.testing.assert_array_equal(map_slices(square, x, most), x**2)
    mean = mean_of_slices(lambda x: square(x).mean(0), x, most)
    np.testing.assert_allclose(mean, np.mean(x**2, 0), rtol=1e-5)


def test_arrays_are_named_by_their_paths_and_checked_on_return():
    tree = {"scale": Moments.start(2), "steps": (jnp.int32(3),)}
    named = to_named(tree)
    assert set(named) == {"scale.count", "scale.mean", "scale.variance", "steps.0"}
    assert from_named(tree, named)["steps"] == (3,)
    with pytest.raises(InputError, match=r"scale\.mean"):
        from_named(tree, named | {"scale.mean": np.zeros(3, np.float32)})
