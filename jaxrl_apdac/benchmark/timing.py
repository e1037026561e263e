"""Timing calls that run on the device, and whole runs."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxrl_apdac.benchmark.isolation import Result, peak_host_bytes
from jaxrl_apdac.runs.records import Record, read_metrics, seed_path
from jaxrl_apdac.studies.launch import plan_run, train_waves
from jaxrl_apdac.studies.study import RunOptions, Study
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.job import Status


class Trained(NamedTuple):
    steps_per_second: float
    """In all, from the start to the last save."""
    rows: list[list[Record]]
    """Each seed's metrics."""


def train_briefly(study: Study, options: RunOptions, execution: Execution) -> Trained:
    """The loop that the command runs, in a temporary folder and without the final score."""
    job = study.job._replace(score=lambda seeds, *_: [{"returns": {}} for _ in seeds])
    with tempfile.TemporaryDirectory() as out:
        options = replace(options, out=Path(out))
        plan = plan_run(study._replace(job=job), options, execution, ["benchmark"])
        began = time.perf_counter()
        train_waves(plan, Status())
        speed = options.seeds * plan.schedule.steps / (time.perf_counter() - began)
        return Trained(speed, [read_metrics(seed_path(plan.folder, s))[0] for s in plan.seeds])


def seconds_per_call(call: Callable[[], Any]) -> float:
    """The mean over three seconds or one call, after a call to warm up."""
    jax.block_until_ready(call())
    began, calls = time.perf_counter(), 0
    while (seconds := time.perf_counter() - began) < 3:
        jax.block_until_ready(call())
        calls += 1
    return seconds / calls


def measured(name: str, speed: float, note: str = "") -> Result:
    device = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)
    return Result(name, speed, peak_host_bytes(), device, note)
