"""Sweep files from Python values, and ways to watch a sweep."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from jaxrl_apdac.sweep.driver import run_jobs
from jaxrl_apdac.sweep.file import read_sweep
from jaxrl_apdac.sweep.ledger import Ledger, survey
from jaxrl_apdac.sweep.plan import plan_jobs
from tests import april_tiny, tiny

STAND_IN = ["-IS", str(Path(__file__).with_name("stand_in.py"))]
APDAC = {"command": "apdac", "env": "bigfish"}
TINY_APDAC = APDAC | tiny.SETTINGS
TINY_APRIL = {"command": "april"} | april_tiny.tiny().recorded


def write(folder, *grids, slurm=None, **top):
    """The path of a new `sweep.toml`, whose runs go to `folder/runs` unless `out` is given."""
    tables = [("", {"out": str(folder / "runs")} | top), *(("[[grid]]", grid) for grid in grids)]
    lines = []
    for header, table in [*tables, *[("[slurm]", slurm)] * (slurm is not None)]:
        lines += [header, *(f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in table.items())]
    (folder / "sweep.toml").write_text("\n".join(lines) + "\n")
    return folder / "sweep.toml"


def jobs_of(file, *changes):
    return plan_jobs(read_sweep(Path(file), changes))


def standings(file):
    sweep = read_sweep(file)
    return survey(plan_jobs(sweep), Ledger(sweep.out))[0]


def states(file):
    return [standing.state for standing in standings(file)]


def starts(out):
    """What the stand-in trainer has noted."""
    path = out / "starts.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def wait_until(condition, seconds=60, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
    return result


@contextmanager
def driving(file, make_engine):
    """Runs a sweep in a thread. Gives its future, and its list of signals to add to."""
    sweep, signals = read_sweep(file), []
    engine = make_engine(sweep, Ledger(sweep.out))
    with ThreadPoolExecutor(1) as thread:
        try:
            arguments = plan_jobs(sweep), Ledger(sweep.out), engine, signals, lambda _: None
            yield thread.submit(run_jobs, *arguments), signals
        finally:
            signals += [2, 2]


def assert_complete(file):
    """Every seed is scored at its budget, and has each iteration's row once."""
    for job in jobs_of(file):
        stride = (
            job.point.settings.recorded["num_envs"] * job.point.settings.recorded["rollout_steps"]
        )
        first = 0 if job.point.command == "april" else stride
        for number in job.seeds:
            seed = job.folder / f"seed-{number:03d}"
            steps = [row["step"] for row in tiny.rows(seed)]
            assert steps == list(range(first, job.point.settings.budget + 1, stride))
            assert (
                json.loads((seed / "scores.json").read_text())["step"] == job.point.settings.budget
            )
