"""Both trainers on several devices, in waves and on a full disk; and two hosts."""

import json
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxrl_apdac.runs.policy_file import read_policy
from jaxrl_apdac.runs.records import read_run, read_scores
from tests import tiny
from tests.counting import assert_complete
from tests.training.real_runs import TRAINERS, train

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="uses virtual CPU devices")
slow, long = pytest.mark.slow, pytest.mark.long
both = pytest.mark.parametrize("run", TRAINERS)


def child(*words, within=()):
    command = [*within, sys.executable, "-m", "tests.training.real_runs", *map(str, words)]
    env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    root = Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stderr


@pytest.fixture(scope="module")
def one_device(tmp_path_factory):
    out = tmp_path_factory.mktemp("one")
    assert [train(out, run, legs=2)[0] for run in TRAINERS] == [0, 0]
    return out


@pytest.fixture(scope="module")
def four_devices(tmp_path_factory):
    out = tmp_path_factory.mktemp("four")
    child("on_devices", out, 4)
    return out


def halfway(runs, out):
    """A copy, as a kill just before the last save would leave it."""
    shutil.copytree(runs, out, dirs_exist_ok=True)
    for run, (_, leg) in TRAINERS.items():
        for seed in (out / run).iterdir():
            shutil.rmtree(seed / f"checkpoints/{2 * leg}")
            (seed / "scores.json").unlink()
    return out


def assert_ran_everywhere(out, devices):
    places = json.loads((out / "places.json").read_text())
    parts = {
        "RolloutTrainer._act",
        "_step",
        "ReplayTrainer._act",
        "ReplayTrainer._learn",
        "Replay.add",
    }
    assert places.keys() >= parts | {"rendering", "Evaluator.__init__.<locals>.act"}
    assert places == {name: list(range(devices)) for name in places}


def assert_same(ours, theirs, devices, seeds=6):
    """Up to rounding, which follows the number of XLA's threads."""
    folders = list(ours.iterdir())
    assert len(folders) == seeds
    for seed in folders:
        other = theirs / seed.name
        weights = (read_policy(folder / "policy.safetensors")[0] for folder in (seed, other))
        jax.tree.map(partial(np.testing.assert_allclose, atol=1e-6), *weights)
        assert tiny.rows(seed) == [pytest.approx(row, 1e-4, 1e-6) for row in tiny.rows(other)]
        assert read_scores(seed) == read_scores(other)
        assert read_run(seed)["device_count"] == devices


@long
def test_six_seeds_on_four_devices_match_those_on_one(four_devices, one_device):
    assert_ran_everywhere(four_devices, 4)
    for run in TRAINERS:
        assert_same(four_devices / run, one_device / run, devices=4)


@long
def test_a_run_saved_on_four_devices_resumes_on_two_and_on_one(four_devices, one_device, tmp_path):
    two, one = (halfway(four_devices, tmp_path / name) for name in ("two", "one"))
    child("on_devices", two, 2)
    assert_ran_everywhere(two, 2)
    for run in TRAINERS:
        assert_same(two / run, one_device / run, devices=2)
        assert f"Resuming from step {TRAINERS[run][1]}." in train(one, run, legs=2)[1]
        assert_same(one / run, one_device / run, devices=1)


@slow
@both
def test_waves_give_the_same_results(run, one_device, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxrl_apdac.launch.run.seeds_at_once", lambda *_: 2)
    status, text = train(tmp_path, run, legs=2, seeds=3)
    assert (status, "wave 2 of 2" in text) == (0, True)
    assert_same(tmp_path / run, one_device / run, devices=1, seeds=3)


@slow
@both
def test_a_damaged_checkpoint_falls_back_and_says_so(run, one_device, tmp_path):
    seed = shutil.copytree(one_device / run / "seed-000", tmp_path / run / "seed-000")
    leg = TRAINERS[run][1]
    for file in (seed / f"checkpoints/{2 * leg}").rglob("d/*"):
        file.write_bytes(file.read_bytes()[:5])
    status, text = train(tmp_path, run, legs=2, seeds=1)
    assert (status, f"{2 * leg} is damaged; falling back to step {leg}" in text) == (0, True)
    assert_same(tmp_path / run, one_device / run, devices=1, seeds=1)


@slow
def test_two_hosts_cover_each_seed_once_and_wait_only_at_the_end(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda number: child("as_host", tmp_path, number, port), range(2)))
    devices = [json.loads((tmp_path / f"host-{n}.json").read_text()) for n in (0, 1)]
    assert devices == [{"0": [0], "2": [1]}, {"1": [0]}]  # of each seed's training and evaluation
    for seed in range(3):
        assert_complete(tmp_path / f"count/run/seed-00{seed}", 20)
    assert_complete(tmp_path / "count/alone/seed-001", 20)


@long
def test_a_full_disk_ends_the_run_clearly_and_it_resumes_once_there_is_room(one_device, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = 'mount -t tmpfs -o size=32m tmpfs "$0" && exec "$@"'
    within = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, disk]
    if not shutil.which("unshare") or subprocess.run([*within, "true"]).returncode:
        pytest.skip("needs a mount namespace, for a small disk of its own")
    assert "Traceback" not in child("on_a_small_disk", tmp_path / "runs", disk, within=within)
    for run, told in json.loads((tmp_path / "runs/told.json").read_text()).items():
        statuses, (in_saving, at_the_start, in_writing, _, resumed) = zip(*told, strict=True)
        assert statuses == (1, 2, 1, 2, 0)
        for text in (in_saving, in_writing):
            assert text.endswith(": No space left on device. Earlier checkpoints are intact.\n")
            assert f"Resuming from step {TRAINERS[run][1]}." in text
            assert "Traceback" not in text
        assert "more disk" in at_the_start
        assert f"Resuming from step {2 * TRAINERS[run][1]}." in resumed
        assert_same(tmp_path / "runs" / run, one_device / run, devices=1, seeds=1)
