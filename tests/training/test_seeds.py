import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_apdac.training.seeds import Batching


@pytest.mark.parametrize("mode", ["map", "vmap"])
@pytest.mark.parametrize("seeds", [1, 3])
def test_split_gives_each_seed_its_rows_and_leaves_arrays_where_they_are(mode, seeds):
    numbers = np.random.default_rng(seeds).integers(99, size=(seeds * 2, 5), dtype=np.int32)
    rows = {"device": jnp.asarray(numbers), "host": numbers + 1, "none": None}
    rows["second"] = jnp.asarray(numbers[:, 0])
    batching = Batching(mode)
    packs = batching.split(rows, seeds)
    assert len(packs) == (seeds if mode == "map" else 1)
    for name, kind in {"device": jax.Array, "host": np.ndarray, "second": jax.Array}.items():
        assert all(isinstance(pack[name], kind) for pack in packs)
        np.testing.assert_array_equal(batching.join([pack[name] for pack in packs]), rows[name])
    assert packs[0]["host"].shape == ((2, 5) if mode == "map" else (seeds, 2, 5))
