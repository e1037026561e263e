"""Scheduling on one machine, through submitit, with a stand-in for the trainers."""

import fcntl
import json
import os
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

from jaxrl_apdac.sweep import local
from jaxrl_apdac.sweep.ledger import Ledger, progress, seconds_left
from jaxrl_apdac.sweep.local import Hardware, Local, Slot
from tests import tiny
from tests.sweep.helpers import (
    APDAC,
    STAND_IN,
    driving,
    jobs_of,
    standings,
    starts,
    states,
    wait_until,
    write,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cores are pinned on Linux")
GRID = APDAC | {"steps": 16_384}


def on(*gpus):
    hardware = Hardware("gpu" if gpus else "tpu", gpus, sorted(os.sched_getaffinity(0)), 10**12)
    return lambda sweep, ledger: Local(sweep.name, ledger, STAND_IN, hardware, {}, print)


def finish(file, engine):
    with driving(file, engine) as (result, _):
        return result.result(60)


@pytest.fixture
def out(tmp_path):
    (tmp_path / "runs").mkdir()
    yield tmp_path / "runs"
    (tmp_path / "runs/hold").unlink(missing_ok=True)


def test_two_sweeps_at_once_run_each_job_once_and_one_job_on_a_gpu(tmp_path, out):
    file = write(tmp_path, GRID, seeds=3, seeds_per_job=1)
    (out / "hold").touch()
    with driving(file, on("3", "GPU-a")) as (first, _), driving(file, on("3", "GPU-a")) as (two, _):
        wait_until(lambda: len(starts(out)) == 2)
        assert states(file) == ["running", "running", "queued"]
        a, b = starts(out)
        assert {a["gpu"], b["gpu"]} == {"3", "GPU-a"}
        assert a["platforms"] == b["platforms"] == "cuda,cpu"
        assert {*a["cores"], *b["cores"]} == os.sched_getaffinity(0)
        assert not {*a["cores"]} & {*b["cores"]} or len(os.sched_getaffinity(0)) == 1
        (out / "hold").unlink()
        assert {s.state for s in first.result(60) + two.result(60)} == {"done"}
    assert sorted(start["seeds"] for start in starts(out)) == [[0], [1], [2]]


def test_a_failure_stops_no_other_job_and_alone_is_tried_again(tmp_path, out, command):
    file = write(tmp_path, GRID | {"env": ["maze", "bigfish"]})
    (out / "fail-maze").touch()
    failed, done = finish(file, on())
    assert (failed.state, failed.note, done.state) == ("failed", "told to fail", "done")
    assert "last words" in failed.log.read_text()

    before = tiny.contents(out)
    shown = command("sweep", file, "--status").out
    assert f"failed: told to fail\n    log: {failed.log}\n" in shown
    assert shown.endswith("1 done, 1 failed; 50% of the steps.\n")
    assert tiny.contents(out) == before

    (out / "fail-maze").unlink()
    assert [s.state for s in finish(file, on())] == ["done", "done"]
    assert [start["env"] for start in starts(out)] == ["maze", "bigfish", "maze"]
    assert states(write(tmp_path, GRID | {"steps": "1M"})) == ["to do"]


def test_a_trainer_holds_its_job_until_it_dies_and_no_longer(tmp_path, out):
    file = write(tmp_path, GRID)
    (out / "hold").touch()
    with driving(file, on()) as (result, _):
        trainer = psutil.Process(wait_until(lambda: starts(out))[0]["pid"])
        wait_until(lambda: standings(file)[0].attempt.started)
        supervisor = trainer.parent()
        supervisor.kill()
        supervisor.wait(60)
        assert states(file) == ["running"]
        trainer.kill()
        assert "killed" in result.result(60)[0].note
    (out / "hold").unlink()
    assert finish(file, on())[0].state == "done"


def test_a_stop_saves_and_more_seeds_wait_for_the_job_that_has_some(tmp_path, out):
    (out / "hold").touch()
    with driving(write(tmp_path, GRID, seeds=2), on("0", "1")) as (first, signals):
        wait_until(lambda: starts(out))
        with driving(write(tmp_path, GRID, seeds=3), on("0", "1")) as (second, _):
            time.sleep(0.3)
            assert len(Ledger(out).attempts()) == 1
            signals.append(signal.SIGTERM)
            first.result(60)
            assert (out / "bigfish/apdac/seed-000/checkpoints/1").exists()
            (out / "hold").unlink()
            assert second.result(60)[0].state == "done"
    assert [start["seeds"] for start in starts(out)] == [[0, 1], [0, 1, 2]]


def test_time_left_follows_the_speed_since_the_job_started(tmp_path, out):
    file = write(tmp_path, GRID, seeds=2, seeds_per_job=1)
    job = jobs_of(file)[0]
    attempt = Ledger(out).begin(job, "batch")
    attempt.started, attempt.steps_at_start = time.time() - 1000, 4096
    attempt.write()
    (job.folder / "seed-000").mkdir(parents=True)
    (job.folder / "seed-000/metrics.jsonl").write_text(json.dumps({"step": 8192}) + '\n{"st')
    with Path(attempt.lock).open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        now = standings(file)
    # 4096 steps took 1000 s, and 8192 + 16384 are left.
    assert seconds_left(now, [progress(s) for s in now]) == pytest.approx(6000, rel=0.02)


def test_a_cpu_takes_as_many_jobs_as_cores_and_memory_allow():
    cpu = Hardware("cpu", [], [0, 1, 2, 3, 4], memory=30)
    assert [x.cores for x in cpu.free_slots([], 9, 10)] == [[0], [1, 2], [3, 4]]
    assert [x.cores for x in cpu.free_slots([], 9, 1)] == [[0], [1], [2], [3], [4]]
    assert [x.cores for x in cpu.free_slots([], 9, 99)] == [[0, 1, 2, 3, 4]]
    assert [x.cores for x in cpu.free_slots([Slot(None, [1, 2])], 1, 10)] == [[0, 3, 4]]
    assert cpu.free_slots([Slot(None, [1, 2])], 1, 99) == []


@pytest.mark.parametrize(
    ("platforms", "visible", "gpus"),
    [("", "2, GPU-f", ["2", "GPU-f"]), ("", "1,-1,0", ["1"]), ("", "-1", []), ("cpu", "0", [])],
)
def test_gpus_are_those_that_the_environment_allows(platforms, visible, gpus, monkeypatch):
    monkeypatch.setattr(local, "find_spec", {"jax_plugins": "installed"}.get)
    monkeypatch.setenv("JAX_PLATFORMS", platforms)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert Hardware.find().gpus == gpus
