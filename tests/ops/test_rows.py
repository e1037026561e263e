import jax
import numpy as np
import pytest

from jaxrl_apdac.ops.trees import map_rows, map_rows_in_chunks


@pytest.mark.parametrize("chunk", [None, 2, 8])
def test_chosen_rows_are_mapped_and_the_rest_are_zero_with_one_compilation(chunk):
    traces = []

    @jax.jit
    def run(rows):
        traces.append(rows)
        args = lambda row: {"sum": row.sum()}, rows, jax.numpy.arange(10).reshape(5, 2)
        return (map_rows_in_chunks(*args, chunk) if chunk else map_rows(*args))["sum"]

    for rows in np.array([[0, 0, 0, 0, 0], [1, 0, 1, 1, 0], [0, 0, 0, 0, 1], [1] * 5], bool):
        np.testing.assert_array_equal(run(rows), rows * [1, 5, 9, 13, 17])
    assert len(traces) == 1
