"""Real trainers, killed again and again."""

import os
import random
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import jax
import psutil
import pytest

from tests import tiny
from tests.sweep.helpers import (
    TINY_APDAC,
    TINY_APRIL,
    assert_complete,
    jobs_of,
    standings,
    states,
    wait_until,
    write,
)

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(jax.default_backend() != "cpu", reason="resuming is exact on a CPU"),
]
KILLS = int(os.environ.get("SWEEP_KILLS", 20))
PATIENCE = 600


def unfinished_saves(job):
    return set(job.folder.glob("seed-*/checkpoints/*.orbax-checkpoint-tmp*"))


def checkpoints(job):
    return {path for path in job.folder.glob("seed-*/checkpoints/*") if path.name.isdigit()}


def kill(file, index, ended, moment, delay):
    """`kill -9` one job's next trainer. True if that left half a checkpoint."""

    def running():
        standing = standings(file)[index]
        new = standing.state == "running" and standing.attempt.batch not in ended
        return new and standing.attempt.pid and standing

    job, _, attempt, *_ = wait_until(running, PATIENCE, 0.2)
    ended.add(attempt.batch)
    trainer = psutil.Process(attempt.pid)

    earlier, stale = checkpoints(job), unfinished_saves(job)
    if moment != "start" and len(ended) > 2:  # the first kills come before any checkpoint
        wait_until(lambda: checkpoints(job) - earlier, PATIENCE)
    while moment == "save":
        wait_until(lambda: unfinished_saves(job), PATIENCE, 0.002)
        time.sleep(delay / 20)
        trainer.suspend()
        wait_until(lambda: trainer.status() == psutil.STATUS_STOPPED, pause=0.002)
        if unfinished_saves(job):
            break
        trainer.resume()
    else:
        time.sleep(delay * (10 if moment == "start" else 2))
    if delay > 0.25:
        trainer.parent().kill()  # so that nothing is left to record the end
    trainer.kill()
    with suppress(psutil.NoSuchProcess):
        wait_until(lambda: trainer.status() == psutil.STATUS_ZOMBIE)
    return bool(unfinished_saves(job) - (stale if moment == "start" else set()))


def test_both_trainers_finish_after_many_kills_as_if_there_had_been_none(tmp_path, spawn):
    iterations = 10 * KILLS + 20
    grids = [
        TINY_APDAC | {"steps": 64 * iterations, "save_every": 128, "eval_every": 64 * 25},
        TINY_APRIL | {"steps": 24 * iterations * 2, "save_every": 48, "eval_every": 24 * 25},
    ]
    file = write(tmp_path, *grids, seeds=2, eval_episodes=2, curve_episodes=1)
    draw, ended, torn = random.Random(0), set(), [0, 0]
    moments = (["save", "training", "save", "training", "start"] * KILLS)[:KILLS]
    draw.shuffle(moments)

    for moment in moments:
        sweep = spawn("sweep", file, start_new_session=True)
        try:
            with ThreadPoolExecutor(2) as threads:
                kills = [
                    threads.submit(kill, file, index, ended, moment, draw.uniform(0, 0.5))
                    for index in (0, 1)
                ]
            torn = [count + own.result() for count, own in zip(torn, kills, strict=True)]
            wait_until(lambda: states(file) == ["failed", "failed"], pause=0.2)
        finally:
            os.killpg(sweep.pid, signal.SIGKILL)
            sweep.communicate()
        rows = [x.read_text().count("\n") for x in sorted(tmp_path.glob("runs/*/*/*/*.jsonl"))]
        print(f"killed at {moment}; rows {rows}; kills inside a save {torn}")
    assert len(ended) == 2 * KILLS
    assert min(torn) >= moments.count("save") > 0

    # The undisturbed twin is a sweep too, because rounding depends on a job's number of cores.
    calm = [f"out={tmp_path / 'calm'}", "save_every=1M"]
    for flags in ([], [f"--set={change}" for change in calm]):
        sweep = spawn("sweep", file, *flags)
        text = sweep.communicate()[0]
        assert sweep.returncode == 0, text
    assert_complete(file)
    for log in tmp_path.glob("runs/sweep/jobs/*/*/*.log"):
        resumed = set(re.findall("Resuming from step .*", log.read_text()))
        print(f"{log.parent.name} resumed from {len(resumed)} different places")
        assert len(resumed) >= KILLS // 2
    for job, twin in zip(jobs_of(file), jobs_of(file, *calm), strict=True):
        for seed in ("seed-000", "seed-001"):
            tiny.assert_same_seed(job.folder / seed, twin.folder / seed)
