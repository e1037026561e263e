"""The command, with the real trainers."""

import os
import re
import signal
from types import SimpleNamespace

import psutil
import pytest

from jaxrl_apdac.sweep.plan import estimate
from tests import april_tiny, tiny
from tests.sweep.helpers import (
    APDAC,
    TINY_APDAC,
    assert_complete,
    jobs_of,
    standings,
    states,
    wait_until,
    write,
)


def test_games_and_rates_share_one_estimate_but_widths_and_seeds_do_not(tmp_path, monkeypatch):
    axes = {"env": ["bigfish", "maze"], "learning_rate": [1e-4, 1e-3], "width": [1, 2]}
    jobs, built = jobs_of(write(tmp_path, APDAC | axes, seeds=3, seeds_per_job=2)), []

    def build(settings, execution):
        built.append(settings)
        footprint = SimpleNamespace(guessed=lambda seeds: seeds)
        return SimpleNamespace(disk=settings.values["width"], footprint=footprint)

    monkeypatch.setattr("jaxrl_apdac.sweep.plan.build_experiment", build)
    assert list(estimate(jobs, "gpu").values()) == [(2, 2), (1, 1), (2, 4), (1, 2)] * 4
    assert len(built) == 2


@pytest.mark.slow
def test_a_dry_run_lists_the_jobs_and_starts_no_accelerator(tmp_path, spawn):
    file = write(tmp_path, TINY_APDAC | {"env": ["bigfish", "maze"]}, slurm={"time": 60}, seeds=3)
    # Starting this backend would be an error.
    process = spawn("sweep", file, "--dry-run", env=os.environ | {"JAX_PLATFORMS": "absent"})
    text = process.communicate()[0]
    assert process.returncode == 0, text
    assert re.search(r"maze/apdac +0-2 +25M +[\d.]+ [MG]B +[\d.]+ GB +[\d.]+ [MG]B +to do", text)
    assert "2 jobs, 6 seeds and 150M steps, on Slurm" in text
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.slow
def test_a_sweep_is_interrupted_orphaned_and_started_twice_and_still_ends(tmp_path, spawn, command):
    apdac = TINY_APDAC | {"steps": 640, "learning_rate": [5e-4, 0.1]}
    april = {"command": "april", "steps": 120} | april_tiny.tiny("baseline").recorded
    file = write(tmp_path, apdac, april, eval_episodes=2, curve_episodes=1)
    good, damaged, april = jobs_of(file)
    (damaged.folder / "seed-000/checkpoints/64").mkdir(parents=True)
    rows = good.folder / "seed-000/metrics.jsonl"

    first = spawn("sweep", file, start_new_session=True)
    wait_until(lambda: first.poll() is not None or (rows.exists() and rows.stat().st_size), 300)
    os.killpg(first.pid, signal.SIGINT)  # as a terminal sends Ctrl-C
    text = first.communicate()[0]
    assert (first.returncode, "Traceback" in text) == (130, False), text
    assert states(file)[0] == "stopped"
    assert (good.folder / f"seed-000/checkpoints/{tiny.rows(rows.parent)[-1]['step']}").exists()

    killed = spawn("sweep", file)
    wait_until(lambda: (now := standings(file)[0]).state == "running" and now.attempt.pid, 300)
    killed.kill()
    killed.wait()
    trainer = psutil.Process(standings(file)[0].attempt.pid)
    trainer.suspend()
    try:
        assert re.search(r"0.0005 +0 +\d+% +running", command("sweep", file, "--status").out)
        last = spawn("sweep", file)
        next(line for line in last.stdout if f"{good} running" in line)
    finally:
        trainer.resume()
    text = last.stdout.read()
    assert last.wait() == 1, text
    assert states(file) == ["done", "failed", "done"]
    assert f"error: {damaged} failed: {damaged.folder}/seed-000 has no run.json" in text
    log = tmp_path / "runs/sweep/jobs" / good.run / "seeds-0.log"
    assert log.read_text().count("=== ") == 2
    assert re.search(r"learning.rate ?= ?0.0005", (tmp_path / "runs/report/index.html").read_text())

    file.write_text(file.read_text().replace(", 0.1]", "]"))
    assert [job.folder for job in jobs_of(file)] == [good.folder, april.folder]
    assert_complete(file)
