"""The memory and disk that jobs need."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from jaxrl_apdac.envs.procgen import GAMES, SWITCHES
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.studies.study import Study
from jaxrl_apdac.sweep.naming import Point
from jaxrl_apdac.sweep.plan import Job
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.machine import Memory

_SHAPELESS = {"value_epochs", "value_every", "num_levels", "start_level", "difficulty", *SWITCHES}


class Cost(NamedTuple):
    memory: Memory
    """With all of the job's seeds at once on one device."""
    disk: int


def estimate(jobs: Sequence[Job], platform: str) -> dict[Job, Cost]:
    """Building a study also checks that its extras and input files are there."""
    studies: dict[Hashable, Study] = {}
    costs = {}
    for job in jobs:
        if (shapes := _shapes(job.point)) not in studies:
            try:
                studies[shapes] = job.point.run.study(_execution(job.point, platform))
            except InputError as error:
                raise InputError(f"{job.run}: {error}") from None
        study, seeds = studies[shapes], len(job.seeds)
        costs[job] = Cost(study.memory(seeds), study.disk * seeds)
    return costs


def _shapes(point: Point) -> Hashable:
    """What can change the size of an array. Tracing a study takes about a second."""
    ignored = _SHAPELESS | ({"env"} if point.env in GAMES else set())
    return frozenset(
        (key, value)
        for key, value in point.values.items()
        if key == "width" or not (key in ignored or isinstance(value, float))
    )


def _execution(point: Point, platform: str) -> Execution:
    options = point.run.options
    return Execution.for_platform(platform).overridden(options.precision, options.seed_batching)
