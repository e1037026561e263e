"""Real processes that are interrupted, killed or short of disk."""

import os
import resource
import signal
import time

import jax
import pytest

from jaxrl_apdac.cli.main import main
from tests import tiny
from tests.tiny import RUN

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(jax.default_backend() != "cpu", reason="resuming is exact on a CPU"),
]
FLAGS = [*tiny.FLAGS, "--seeds=2", "--steps=2560", "--eval-every=320", "--save-every=192"]


@pytest.fixture(scope="module")
def never_stopped(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs")
    assert main(["apdac", *FLAGS, f"--out={out}"]) == 0
    return out


def wait_for(process, condition):
    while not condition():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.002)


def lines(seed):
    path = seed / "metrics.jsonl"
    return path.read_bytes().count(b"\n") if path.exists() else 0


def assert_same_run(ours, theirs):
    for seed in ("seed-000", "seed-001"):
        tiny.assert_same_seed(ours / RUN / seed, theirs / RUN / seed)


def test_a_run_stopped_in_every_way_ends_like_one_never_stopped(never_stopped, spawn, tmp_path):
    seed = tmp_path / RUN / "seed-001"
    for number, rows in ((signal.SIGINT, 4), (signal.SIGTERM, 14)):
        process = spawn("apdac", *FLAGS, "--out", tmp_path)
        wait_for(process, lambda rows=rows: lines(seed) >= rows)
        process.send_signal(number)
        output = process.communicate()[0]
        assert process.returncode == 128 + number
        assert f"Stopped at step {lines(seed) * tiny.STRIDE:,}." in output
        assert "Traceback" not in output

    def saving():
        """Seed 0 has this step's checkpoint, and seed 1's is half written."""
        return any((seed / "checkpoints").glob("*tmp*"))

    for moment in (saving, lambda: lines(seed) >= 32):
        process = spawn("apdac", *FLAGS, "--out", tmp_path)
        wait_for(process, moment)
        process.kill()
        assert process.wait() == -signal.SIGKILL

    assert spawn("apdac", *FLAGS, "--out", tmp_path).wait() == 0
    assert_same_run(tmp_path, never_stopped)
    assert len(list((seed / "checkpoints").iterdir())) == 2


def test_a_failed_save_ends_the_run_and_loses_no_checkpoint(never_stopped, spawn, tmp_path):
    assert main(["apdac", *FLAGS, "--steps=320", f"--out={tmp_path}"]) == 0
    # A finished result is copied before it is extended, and that would fail before any checkpoint.
    for scores in tmp_path.glob("*/*/seed-*/scores.json"):
        scores.unlink()
    # It would cut the shared cache's files short too.
    reading_only = os.environ | {"JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": str(10**12)}
    process = spawn("apdac", *FLAGS, "--out", tmp_path, env=reading_only)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
    output = process.communicate()[0]
    assert process.returncode == 1
    assert "error: could not save step" in output
    assert "File too large" in output
    assert "Traceback" not in output
    assert main(["apdac", *FLAGS, f"--out={tmp_path}"]) == 0
    assert_same_run(tmp_path, never_stopped)


@pytest.mark.parametrize("algo", ["daac", "idaac"])
def test_daac_and_idaac_resume_between_value_phases(algo, command, tmp_path):
    flags = ["apdac", *tiny.FLAGS, f"--algo={algo}", "--value-every=3", "--eval-every=128"]
    for out, steps in (("whole", 320), ("resumed", 128), ("resumed", 320)):
        assert command(*flags, "--out", tmp_path / out, "--steps", steps).status == 0
    whole, resumed = (
        tmp_path / out / "bigfish" / algo / "seed-000" for out in ("whole", "resumed")
    )
    tiny.assert_same_seed(resumed, whole)
    assert [row["grad_norm/value"] > 0 for row in tiny.rows(whole)] == [1, 0, 0, 1, 0]
