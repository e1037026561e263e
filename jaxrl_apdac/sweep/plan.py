"""From grids to jobs: one training command each, with the memory and disk that it needs."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl_apdac.base.checks import flag, match
from jaxrl_apdac.base.config import Value, Values
from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.base.user_code import is_reference
from jaxrl_apdac.families.registry import FAMILIES, build_experiment, resolve
from jaxrl_apdac.runs.stored import check_code, check_settings, furthest_run
from jaxrl_apdac.sweep.file import Grid, Sweep
from jaxrl_apdac.sweep.naming import Point, name_runs
from jaxrl_apdac.training.execution import Execution, Host
from jaxrl_apdac.training.experiment import Experiment
from jaxrl_apdac.training.machine import Memory
from jaxrl_apdac.training.settings import Settings


@dataclass(frozen=True, eq=False)
class Job:
    """Some seeds of one run."""

    point: Point
    folder: Path
    seeds: range

    @cached_property
    def run(self) -> str:
        """Its folder, below the output folder."""
        return f"{self.folder.parent.name}/{self.folder.name}"

    @cached_property
    def span(self) -> str:
        first, last = self.seeds[0], self.seeds[-1]
        every = f"-by-{self.seeds.step}" if self.seeds.step > 1 else ""
        return f"{first}-{last}{every}" if last > first else str(first)

    @property
    def steps(self) -> int:
        return len(self.seeds) * self.point.settings.budget

    @cached_property
    def words(self) -> list[str]:
        """The arguments of `jaxrl-apdac`."""
        place = {"out": self.folder.parents[1], "name": self.folder.name}
        seeds = {"first_seed": self.seeds[0], "seeds": self.seeds[-1] - self.seeds[0] + 1}
        origin = self.point.settings.origin.items()
        references = {key: reference for key, reference in origin if key in ("env", "algo")}
        values = self.point.given | references | place | seeds
        return [self.point.command, *(f"{flag(key)}={x}" for key, x in sorted(values.items()))]

    def __str__(self) -> str:
        return f"{self.run} seed{'s' * (len(self.seeds) > 1)} {self.span}"


class Cost(NamedTuple):
    memory: Memory
    """With all of the job's seeds at once on one device."""
    disk: int


def plan_jobs(sweep: Sweep) -> list[Job]:
    """Check every run, also against what is on disk. Nothing is written."""
    runs: dict[Hashable, tuple[Point, list[Grid]]] = {}
    for grid in sweep.grids:
        swept = set(grid.axes)
        for values in itertools.product(*grid.axes.values()):
            point = _point(grid, dict(zip(grid.axes, values, strict=True)), swept, sweep.out)
            runs.setdefault(point.identity, (point, []))[1].append(grid)

    jobs = []
    names = name_runs([point for point, _ in runs.values()], sweep.out)
    for point, grids in runs.values():
        folder = sweep.out / point.settings.env / names[point]
        if folder.exists():
            point = replace(point, settings=_as_stored(point.command, point.given, folder))
        host = Host.parse(point.settings.options.host or "0/1")
        jobs += [Job(point, folder, seeds) for seeds in map(host.share, _shares(grids)) if seeds]
    if not jobs:
        raise InputError("this host has no seeds to train; there are fewer seeds than hosts")
    return jobs


def _point(grid: Grid, chosen: dict[str, Value], swept: set[str], out: Path) -> Point:
    given = grid.fixed | chosen
    # The command line reads None as no name at all.
    if (name := str(given.get("name", ""))) == "None" or not name.isprintable():
        raise InputError(f"name must be the name of one folder, got {name!r}")
    try:
        return Point(grid.command, given, _resolve(grid.command, given), swept)
    except InputError as error:
        # What a new run is refused for, such as a lost `init_from`, must not strand a stored one.
        for folder in sorted(out.glob("*/*/")):
            if is_reference(given["env"]) or match(given["env"], [folder.parent.name]):
                with suppress(InputError):
                    settings = _as_stored(grid.command, given, folder)
                    options = replace(settings.options, name=name or None)
                    if furthest_run(folder) and settings.folder == folder:
                        return Point(grid.command, given, replace(settings, options=options), swept)
        where = ", ".join(f"{key} = {value}" for key, value in chosen.items())
        raise InputError(f"with {where}: {error}" if where else error) from None


def _as_stored(command: str, given: Values, folder: Path) -> Settings[Any]:
    """The run as its job will resume it, with the defaults that it began with."""
    place: dict[str, Value] = {"out": folder.parents[1], "name": folder.name}
    settings = _resolve(command, {**given, **place}, resuming=True)
    try:
        check_settings(folder, settings.recorded, settings.declared_defaults)
        check_code(folder, settings.code, accepted=settings.options.same_code)
    except InputError as error:
        keys = "In a sweep file, those flags are keys such as name and same_code."
        raise InputError(f"{error} {keys}") from None
    return settings


def _resolve(command: str, given: Values, *, resuming: bool = False) -> Settings[Any]:
    flags = {key: value for key, value in given.items() if key not in ("env", "algo")}
    return resolve(command, given["env"], str(given.get("algo", "")), flags, resuming=resuming)


def _shares(grids: Sequence[Grid]) -> Iterator[range]:
    """The seeds that any of the grids asks for, each once."""
    covered = 0
    for grid in sorted(grids, key=lambda grid: (grid.seeds.start, -grid.seeds.stop)):
        seeds = range(max(grid.seeds.start, covered), grid.seeds.stop)
        for start in range(0, len(seeds), grid.seeds_per_job):
            yield seeds[start : start + grid.seeds_per_job]
        covered = max(covered, seeds.stop)


def estimate(jobs: Sequence[Job], platform: str) -> dict[Job, Cost]:
    """The memory and disk of each job. This also checks its extras and input files."""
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
    ignored = FAMILIES[point.settings.family].shapeless_settings
    return frozenset(
        (key, value)
        for key, value in point.values.items()
        if key == "width" or not (key in ignored or isinstance(value, float))
    )
