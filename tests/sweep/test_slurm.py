"""A real Slurm, which `slurm.sh` starts on loopback."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from jaxrl_apdac.runs.records import read_run
from jaxrl_apdac.sweep.slurm import Slurm
from tests.sweep.helpers import (
    APDAC,
    STAND_IN,
    TINY_APDAC,
    assert_complete,
    driving,
    jobs_of,
    standings,
    starts,
    states,
    wait_until,
    write,
)

NEEDED = ("slurmctld", "slurmd", "munged", "sbatch", "ss")
pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(
        os.geteuid() != 0 or not all(map(shutil.which, NEEDED)),
        reason="needs root, and Debian's slurm-wlm, munge and iproute2",
    ),
]
SCRIPT = Path(__file__).with_name("slurm.sh")
SMALL = Path(__file__).parents[2] / "experiments/sweeps/small.toml"
GRID = APDAC | {"steps": 16_384}
ASKED = {"partition": "main", "account": "lab", "time": 60, "gpus": 0, "cpus": 1, "memory": "5G"}


def slurm(*words):
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        subprocess.run([SCRIPT, "start", folder], check=True)
        daemons = [psutil.Process(int(x.read_text())) for x in Path(folder).glob("*.started")]
        try:
            patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
            ports = [own for daemon in daemons for own in daemon.net_connections()]
            assert {own.laddr.ip[:4] for own in ports if own.status == "LISTEN"} == {"127."}
            yield
        finally:
            subprocess.run([SCRIPT, "stop", folder], check=True)
        assert not psutil.wait_procs(daemons, 10)[1]


@pytest.fixture(autouse=True)
def empty_queue():
    yield
    slurm("scancel", "--me")
    wait_until(lambda: not slurm("squeue", "--noheader"), pause=0.5)


@pytest.fixture
def out(tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/hold").touch()
    return tmp_path / "runs"


def engine(sweep, ledger):
    slurm = Slurm(sweep.name, ledger, STAND_IN, sweep.slurm, print)
    slurm.longest_pause = 1
    return slurm


def task_of(standing):
    lines = slurm("squeue", "-hr", f"--name={standing.attempt.batch}", "--format=%K %i")
    tasks = dict(line.replace("N/A", "0").split() for line in lines.splitlines())
    return tasks[str(standing.attempt.index)]


def restart_soon(task):
    """Slurm holds a requeued job for two minutes."""
    wait_until(lambda: slurm("squeue", "-hr", "-j", task, "-o", "%T") == "PENDING\n", 90, 0.5)
    slurm("scontrol", "update", f"JobId={task}", "TimeLimit=60", "StartTime=now")


def bring_the_limit_near(task):
    """Slurm then sends its own warning, which it looks for every 30 s."""
    slurm("scontrol", "update", f"JobId={task}", "TimeLimit=5")


def test_the_small_sweep_finishes_through_a_time_limit_and_a_requeue(tmp_path, spawn, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = tmp_path / "small.toml"
    table = write(tmp_path, slurm=ASKED).read_text().partition("[slurm]")
    file.write_text(SMALL.read_text() + "".join(table[1:]))

    first = spawn("sweep", file, start_new_session=True)
    wait_until(lambda: first.poll() is not None or "running" in states(file), 300, 1)
    os.killpg(first.pid, signal.SIGINT)
    text = first.communicate()[0]
    assert first.returncode == 130, text
    assert text.count("Submitted") == text.count("scancel --name") == 2  # MaxArraySize is 3

    def training(index):
        rows = jobs_of(file)[index].folder / "seed-000/metrics.jsonl"
        wait_until(lambda: rows.exists() and rows.stat().st_size, 600, 0.2)
        standing = standings(file)[index]
        return standing, task_of(standing)

    second = spawn("sweep", file)
    timed, task = training(0)
    bring_the_limit_near(task)
    wait_until(lambda: "=== saving on SIGUSR2" in timed.log.read_text(), 90, 0.5)
    restart_soon(task)

    requeued, task = training(2)
    wait_until(
        lambda: (requeued.job.folder / "seed-000/metrics.jsonl").read_text().count("\n") > 1, 300
    )
    slurm("scontrol", "requeue", task)
    restart_soon(task)

    text = second.communicate()[0]
    assert (second.returncode, "Submitted" in text) == (0, False), text
    assert_complete(file)
    assert (tmp_path / "runs/small/report/index.html").exists()
    for standing in (timed, requeued):
        log = standing.log.read_text()
        assert re.search(r"Stopped at step.*=== \w{3} \w{3}.*Resuming from step", log, re.S), log
        assert "1-core CPU" in log


def test_a_users_method_is_swept_from_a_file_in_the_current_folder(tmp_path, spawn, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(Path(__file__).parents[2] / "docs/examples/drac.py", "mine.py")
    grid = {"algo": "mine:drac", "drac_coef": [0.1, 0.5], "steps": 64}
    file = write(
        tmp_path, TINY_APDAC | grid | {"eval_episodes": 2, "curve_episodes": 2}, slurm=ASKED
    )
    sweep = spawn("sweep", file)
    text = sweep.communicate()[0]
    assert (sweep.returncode, "Submitted" in text) == (0, True), text
    monkeypatch.syspath_prepend(tmp_path)
    assert_complete(file)
    recorded = [read_run(job.folder / "seed-000")["settings"] for job in jobs_of(file)]
    assert [settings["drac_coef"] for settings in recorded] == [0.1, 0.5]
    assert "DrAC" in (tmp_path / "runs/report/index.html").read_text()


def test_arrays_run_on_their_own_cores_and_paths_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    out = tmp_path / """it's "$(touch x)" `touch x`; #"""
    out.mkdir()
    (out / "hold").touch()
    (out / "fail-maze").touch()
    grid = GRID | {"env": ["bigfish", "miner", "maze", "ninja"], "name": "$(touch x)"}
    file = write(tmp_path, grid, slurm=ASKED, out=str(out))
    with driving(file, engine) as (result, _):
        wait_until(lambda: len(starts(out)) >= 2)
        (a,), (b,) = (start["cores"] for start in starts(out)[:2])
        assert a != b
        assert {"Account=lab", "Partition=main", "TimeLimit=01:00:00", "MinMemoryNode=5G"} <= {
            *slurm("scontrol", "show", "job", task_of(standings(file)[0])).split()
        }
        (out / "hold").unlink()
        assert [s.note or s.state for s in result.result(120)] == [
            *("done", "done", "told to fail", "done")
        ]
    assert len(starts(out)) == 4
    assert not list(tmp_path.rglob("x"))


def test_a_cancelled_job_saves_and_is_not_requeued(tmp_path, out, monkeypatch):
    monkeypatch.setenv("SECONDS_TO_SAVE", "5")
    file = write(tmp_path, GRID | {"env": ["bigfish", "maze"]}, slurm=ASKED)
    with driving(file, engine) as (result, _):
        wait_until(lambda: len(starts(out)) == 2)
        plain, warned = map(task_of, standings(file))
        slurm("scancel", "--signal=USR2", warned)
        slurm("scancel", plain, warned)
        assert [s.state for s in result.result(60)] == ["stopped", "stopped"]
    assert len(list(out.glob("*/apdac/seed-000/checkpoints/1"))) == 2
    assert not slurm("squeue", "--noheader")


def test_a_job_is_requeued_for_as_long_as_it_progresses(tmp_path, out):
    file = write(tmp_path, GRID, slurm=ASKED)
    with driving(file, engine) as (result, _):
        for start in range(1, 6):  # submitit by itself gives up after three
            wait_until(lambda start=start: len(starts(out)) == start, 120)
            task = task_of(standings(file)[0])
            if start == 5:
                (out / "stuck").touch()
            slurm("scancel", "--signal=USR2", task)
            if start < 5:
                restart_soon(task)
        assert "no progress within its time limit" in result.result(60)[0].note


def test_a_preempted_job_saves_and_comes_back(tmp_path, out):
    file = write(tmp_path, GRID, slurm=ASKED)
    with driving(file, engine) as (result, _):
        wait_until(lambda: starts(out))
        task = task_of(standings(file)[0])
        slurm("sbatch", "-p", "urgent", "-c", str(os.cpu_count()), "-o", os.devnull, "--wrap=true")
        wait_until((out / "bigfish/apdac/seed-000/checkpoints/1").exists, 120)
        (out / "hold").unlink()
        restart_soon(task)
        assert result.result(120)[0].state == "done"
    assert len(starts(out)) == 2


def test_a_refused_submission_says_why(tmp_path):
    with driving(write(tmp_path, GRID, slurm=ASKED | {"partition": "none"}), engine) as (result, _):
        assert "invalid partition specified: none" in result.result(60)[0].note
