"""Timing calls that run on the device, and whole runs."""

import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax

from experiments.benchmark.isolation import Result, peak_host_bytes
from experiments.benchmark.parts import count_seeds
from jaxrl_apdac.launch.run import plan_run, train_waves
from jaxrl_apdac.runs.records import Row, Scores, read_metrics, seed_path
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.experiment import Evaluation, Experiment
from jaxrl_apdac.training.machine import Memory, describe_memory
from jaxrl_apdac.training.memory import check_arrays_fit, estimate_memory, seeds_at_once
from jaxrl_apdac.training.settings import Settings
from jaxrl_apdac.training.status import Status


class Timed(NamedTuple):
    steps_per_second: float
    """In all, from the start to the last save."""
    rows: list[list[Row]]
    """The metrics of each seed that trained."""
    memory: Memory
    """What those seeds were expected to need."""


class _CurvesOnly(NamedTuple):
    """An evaluation that plays no final score, and with `None` no curves either."""

    evaluation: Evaluation | None

    def curve(self, seeds: Sequence[int], *arguments: Any) -> list[Row]:
        return self.evaluation.curve(seeds, *arguments) if self.evaluation else [{} for _ in seeds]

    def score(self, seeds: Sequence[int], *arguments: Any) -> list[Scores]:
        return [{"returns": {}} for _ in seeds]


def train_briefly(
    settings: Settings[Any], experiment: Experiment, execution: Execution, *, curves: bool = True
) -> Timed:
    """The loop that the command runs, in a temporary folder and without the final score.

    Only the seeds that fit at once train. Later waves would not run beside them.
    """
    evaluation: Any = _CurvesOnly(experiment.evaluation if curves else None)
    experiment = replace(experiment, evaluation=evaluation)
    with tempfile.TemporaryDirectory() as out:
        settings = replace(settings, options=replace(settings.options, out=Path(out)))
        plan = plan_run(settings, experiment, execution, ["benchmark"])
        seeds, began = plan.waves[0], time.perf_counter()
        train_waves(experiment, replace(plan, waves=[seeds]), Status())
        speed = len(seeds) * plan.steps / (time.perf_counter() - began)
        rows = [read_metrics(seed_path(plan.folder, seed))[0] for seed in seeds]
        return Timed(speed, rows, plan.memory)


def seeds_that_fit(experiment: Experiment, seeds: int) -> int:
    """How many of that many seeds would train at once on one device."""
    check_arrays_fit(experiment.footprint, experiment.remedy)
    return seeds_at_once(
        seeds, 1, estimate_memory(experiment.footprint, experiment.remedy, seeds, 1)
    )


def seconds_per_call(call: Callable[[], Any]) -> float:
    """The mean over three seconds or one call, after a call to warm up."""
    jax.block_until_ready(call())
    began, calls = time.perf_counter(), 0
    while (seconds := time.perf_counter() - began) < 3:
        jax.block_until_ready(call())
        calls += 1
    return seconds / calls


def measured_run(name: str, speed: float, timed: Timed) -> Result:
    """Its name ends with the number of seeds that trained."""
    estimate = f"estimate: {describe_memory(timed.memory)}"
    return measured(f"{name}, {count_seeds(len(timed.rows))}", speed, estimate)


def measured(name: str, speed: float, note: str = "") -> Result:
    device = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)
    return Result(name, speed, peak_host_bytes(), device, note)
