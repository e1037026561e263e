"""The memory and disk that jobs need."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from jaxrl_apdac.families.registry import FAMILIES, build_experiment
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.sweep.naming import Point
from jaxrl_apdac.sweep.plan import Job
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.experiment import Experiment
from jaxrl_apdac.training.machine import Memory


class Cost(NamedTuple):
    memory: Memory
    """With all of the job's seeds at once on one device."""
    disk: int


def estimate(jobs: Sequence[Job], platform: str) -> dict[Job, Cost]:
    """Building an experiment also checks that its extras and input files are there."""
    experiments: dict[Hashable, Experiment] = {}
    costs = {}
    for job in jobs:
        if (shapes := _shapes(job.point)) not in experiments:
            settings, options = job.point.settings, job.point.settings.options
            execution = Execution.for_platform(platform)
            execution = execution.overridden(options.precision, options.seed_batching)
            try:
                experiments[shapes] = build_experiment(settings, execution)
            except InputError as error:
                raise InputError(f"{job.run}: {error}") from None
        experiment, seeds = experiments[shapes], len(job.seeds)
        costs[job] = Cost(experiment.footprint.guessed(seeds), experiment.disk * seeds)
    return costs


def _shapes(point: Point) -> Hashable:
    """What can change the size of an array. Building an experiment takes about a second."""
    ignored = FAMILIES[point.settings.study].shapeless_settings
    return frozenset(
        (key, value)
        for key, value in point.values.items()
        if key == "width" or not (key in ignored or isinstance(value, float))
    )
