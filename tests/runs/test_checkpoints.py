import errno
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from orbax.checkpoint import v1 as ocp

from jaxrl_apdac.ops.trees import from_named, to_named
from jaxrl_apdac.runs.checkpoints import Checkpoints, HostCheckpoints
from jaxrl_apdac.runs.records import read_scores
from tests.runs.histories import contents, folder, returns, train


def test_a_command_prints_no_traceback_for_a_write_whose_failure_nobody_awaited():
    program = """
import asyncio, sys
from jaxrl_apdac.runs.checkpoints import quiet_orbax

for _ in range(2):
    print("round", file=sys.stderr)
    asyncio.new_event_loop().create_future().set_exception(ValueError("No space left"))
    quiet_orbax()
"""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    _, before, after = done.stderr.split("round\n")
    assert "No space left" in before
    assert not after


ARRAYS = {"count": np.arange(3)}
AWKWARD = ["run [1]", "a**b", "back\\slash", "gs:", "a.__lock", "é", "\udcff"]


@pytest.mark.parametrize(
    "names", [AWKWARD[:1], AWKWARD, *(pytest.param([x], marks=pytest.mark.slow) for x in AWKWARD)]
)
def test_any_path_holds_a_whole_seed(tmp_path, names):
    out = tmp_path.joinpath(*names)
    train(out, 10)
    assert Checkpoints(folder(out) / "checkpoints").load(10)["count"] == 10
    assert read_scores(folder(out))["returns"]["test"] == returns(0, 10, 2)


@pytest.fixture
def two_saved(tmp_path, quick_saves):
    checkpoints = Checkpoints(tmp_path)
    for step in (1, 2):
        checkpoints.save(step, ARRAYS)
    return checkpoints


def test_nothing_is_deleted_for_a_save_that_cannot_be_read(two_saved, monkeypatch):
    monkeypatch.setattr(ocp, "save_checkpointables", lambda path, contents: path.mkdir())
    with pytest.raises(OSError, match=r"could not save step 3.*Earlier checkpoints are intact"):
        two_saved.save(3, ARRAYS)
    assert two_saved.steps() == [1, 2]


def test_a_first_save_that_was_killed_is_no_obstacle(tmp_path):
    (tmp_path / "1.orbax-checkpoint-tmp/arrays").mkdir(parents=True)
    Checkpoints(tmp_path).save(1, ARRAYS)
    assert [path.name for path in tmp_path.iterdir()] == ["1"]


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (OSError(errno.EMFILE, "Too many open files"), "Too many open files"),
        (PermissionError(errno.EACCES, "Permission denied"), "Permission denied"),
        (ValueError(f"UNAVAILABLE: [os_error_code='{errno.EIO}']"), "Input/output error"),
        (MemoryError(), "not enough memory"),
        (RuntimeError("can't start new thread"), "can't start new thread"),
    ],
)
def test_a_failure_of_the_machine_is_named_and_is_no_damage(
    two_saved, tmp_path, monkeypatch, error, cause
):
    def fail_on_the_newest(path, load=ocp.load_checkpointables):
        if path.name == "2":
            raise KeyError("no handler") from error  # as Orbax wraps it
        return load(path)

    monkeypatch.setattr(ocp, "load_checkpointables", fail_on_the_newest)
    before = contents(tmp_path)
    with pytest.raises(OSError, match=cause):
        two_saved.load_newest(lambda message: None)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("store", [Checkpoints, HostCheckpoints])
def test_an_optimiser_with_keys_narrow_floats_and_empty_arrays_resumes_exactly(tmp_path, store):
    noisy = optax.chain(optax.add_noise(0.1, 0.5, jax.random.key(0)), optax.sgd(0.1))
    parts = {"a/b": noisy, "c": optax.adam(0.1, mu_dtype=jnp.bfloat16)}
    optimizer = optax.multi_transform(parts, {"w": "a/b", "v": "c", "none": "c"})
    params = {"w": jnp.ones(2), "v": jnp.ones(3), "none": jnp.ones((0, 2))}
    update = jax.jit(lambda state: optimizer.update(params, state))
    keys = jax.random.split(jax.random.key(1, impl="rbg"))
    tree = {"state": update(optimizer.init(params))[1], "keys": keys}
    tree["narrow"] = [jnp.ones((), jnp.float8_e4m3fn), jnp.ones((2, 3), jnp.float16).T]

    store(tmp_path).save(1, to_named(tree))
    restored = from_named(jax.eval_shape(lambda: tree), store(tmp_path).load(1))
    chex.assert_trees_all_equal(update(restored["state"])[0], update(tree["state"])[0])
    chex.assert_trees_all_equal(restored["narrow"], tree["narrow"])
    assert (restored["keys"] == keys).all()
