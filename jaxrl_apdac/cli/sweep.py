"""`sweep`: run or finish a grid of runs, here or on Slurm."""

import shutil
import signal
import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import jax

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.base.words import count, printable, short
from jaxrl_apdac.cli.flags import parse
from jaxrl_apdac.launch.display import duration, handling_stops
from jaxrl_apdac.runs.stored import seeds_of
from jaxrl_apdac.sweep.driver import Engine, run_jobs
from jaxrl_apdac.sweep.file import Sweep, read_sweep
from jaxrl_apdac.sweep.ledger import (
    STATES,
    Ledger,
    Progress,
    Standing,
    progress,
    seconds_left,
    survey,
)
from jaxrl_apdac.sweep.local import Hardware, Local
from jaxrl_apdac.sweep.plan import Cost, Job, estimate, plan_jobs
from jaxrl_apdac.sweep.slurm import Slurm
from jaxrl_apdac.training.machine import gigabytes, nearest_existing

# Not `-m experiments...`, which a user's own package of that name would hide.
_PROGRAM = ["-uc", "from jaxrl_apdac.cli.main import main; raise SystemExit(main())"]
_SECONDS_BETWEEN_LINES = 100


@dataclass(frozen=True, kw_only=True)
class _Flags:
    """Run a grid of runs, and write their report. The same command runs what is unfinished."""

    file: Path
    """A TOML file, or the name of one that ships with the package, such as small."""
    set: tuple[str, ...] = field(default=(), metadata={"value": "KEY=VALUE"})
    """Replace or add a key of the file, as in --set steps=1M --set slurm.time=12:00:00."""
    dry_run: bool = False
    """List the jobs with the memory and disk that they need, and write nothing."""
    status: bool = False
    """Show where each job stands and the time left, and write nothing."""


def run(argv: Sequence[str]) -> int:
    flags = parse(_Flags, "sweep", argv)
    if flags.dry_run and flags.status:
        raise InputError("give --dry-run or --status, not both")
    with _on_the_cpu():
        return _run(read_sweep(flags.file, flags.set), flags)


def _run(sweep: Sweep, flags: _Flags) -> int:
    jobs, ledger = plan_jobs(sweep), Ledger(sweep.out)
    standings, _ = survey(jobs, ledger)
    if flags.status:
        _show_status(standings)
        return 0

    unfinished = [standing.job for standing in standings if standing.state != "done"]
    hardware = Hardware.find()
    platform = hardware.platform
    if sweep.slurm:
        platform = "gpu" if sweep.slurm.uses_gpus else "cpu"
    costs = estimate(jobs if flags.dry_run else unfinished, platform)
    if flags.dry_run:
        _show_plan(standings, costs, platform)
        _announce(sweep, standings, costs, hardware)
        return 0

    engine: Engine
    if sweep.slurm:
        engine = Slurm(sweep.name, ledger, _PROGRAM, sweep.slurm, _say)
    else:
        engine = Local(sweep.name, ledger, _PROGRAM, hardware, costs, _say)
    _announce(sweep, standings, costs, hardware)
    with _signals() as signals:
        standings = run_jobs(jobs, ledger, engine, signals, _Narrator(standings))
    return _conclude(sweep, ledger, standings, signals)


def _conclude(sweep: Sweep, ledger: Ledger, standings: list[Standing], signals: list[int]) -> int:
    _say(_summary(standings, [progress(standing) for standing in standings]))
    if signals:
        _say("The same command carries on.")
        return 128 + signals[0]
    from jaxrl_apdac.cli import report  # takes seconds, which --status is spared

    unfinished = [standing for standing in standings if standing.state != "done"]
    try:
        if any(seeds_of(standing.job.folder) for standing in standings):
            with ledger.exclusive():
                report.run([str(sweep.out)])
    except InputError as error:
        if not unfinished:
            raise
        print(f"note: there is no report yet: {error}", file=sys.stderr)
    for standing in unfinished:
        print(f"error: {standing.job} {standing.state}{_details(standing)}", file=sys.stderr)
    if unfinished:
        print("The same command tries these again.", file=sys.stderr)
    return 1 if unfinished else 0


@contextmanager
def _on_the_cpu() -> Iterator[None]:
    """Starting a GPU's or TPU's backend here would take its memory from the jobs."""
    earlier = jax.config.jax_platforms
    jax.config.update("jax_platforms", "cpu")
    try:
        yield
    finally:
        jax.config.update("jax_platforms", earlier)


@contextmanager
def _signals() -> Iterator[list[int]]:
    received: list[int] = []

    def handle(number: int, frame: object) -> None:
        if not received or number == signal.SIGINT:  # only a person asks for a kill
            received.append(number)

    with handling_stops(handle):
        yield received


def _announce(
    sweep: Sweep, standings: Sequence[Standing], costs: Mapping[Job, Cost], hardware: Hardware
) -> None:
    jobs = [standing.job for standing in standings]
    where = {
        "gpu": f"{count(len(hardware.gpus), 'GPU')}, one job each",
        "tpu": "this TPU VM, one job at a time",
        "cpu": f"a {len(hardware.cores)}-core CPU",
    }[hardware.platform]
    _say(
        f"{count(len(jobs), 'job')}, {count(sum(len(job.seeds) for job in jobs), 'seed')} and "
        f"{short(sum(job.steps for job in jobs))} steps, on {'Slurm' if sweep.slurm else where}. "
        f"Runs go to {sweep.out}"
    )
    if needed := sum(costs[s.job].disk for s in standings if s.state != "done"):
        folder = nearest_existing(sweep.out)
        _say(f"The unfinished jobs need up to {gigabytes(needed)} of disk.")
        if needed > (free := shutil.disk_usage(folder).free):
            print(f"warning: only {gigabytes(free)} of disk is free there", file=sys.stderr)


def _show_plan(standings: Sequence[Standing], costs: Mapping[Job, Cost], platform: str) -> None:
    places = ["MEMORY"] if platform == "cpu" else ["DEVICE", "HOST"]
    rows = [["RUN", "SEEDS", "STEPS", *places, "DISK", "STATE"]]
    for job, state, *_ in standings:
        memory, disk = costs[job]
        sizes = [sum(memory)] if platform == "cpu" else [memory.device, memory.host + memory.shared]
        rows.append(
            [
                job.run,
                job.span,
                short(job.point.settings.budget),
                *map(gigabytes, [*sizes, disk]),
                state,
            ]
        )
    _table(rows)


def _show_status(standings: Sequence[Standing]) -> None:
    progresses = [progress(standing) for standing in standings]
    rows = [["RUN", "SEEDS", "DONE", "STATE"]]
    for standing, so_far in zip(standings, progresses, strict=True):
        job, left = standing.job, seconds_left([standing], [so_far])
        state = standing.state + (f", about {duration(left)} left" if left else "")
        rows.append(
            [job.run, job.span, _share(so_far.steps, job.steps), state + _details(standing)]
        )
    _table(rows)
    _say(_summary(standings, progresses))


class _Narrator:
    """Prints each start and end, and now and then the whole sweep's progress."""

    def __init__(self, standings: Sequence[Standing]) -> None:
        self._told = {s.job: _news(s) for s in standings if s.state != "running"}
        self._printed = time.monotonic()

    def __call__(self, standings: Sequence[Standing]) -> None:
        now = time.strftime("%H:%M:%S")
        for standing in standings:
            news = _news(standing)
            if news != self._told.get(standing.job) and standing.state not in ("queued", "to do"):
                _say(f"{now} {standing.job} {standing.state}{_details(standing)}")
            self._told[standing.job] = news
        if time.monotonic() - self._printed > _SECONDS_BETWEEN_LINES:
            _say(_summary(standings, [progress(standing) for standing in standings]))
            self._printed = time.monotonic()


def _news(standing: Standing) -> tuple[str, str | None]:
    return standing.state, standing.attempt.batch if standing.attempt else None


def _summary(standings: Sequence[Standing], progresses: Sequence[Progress]) -> str:
    states = Counter(standing.state for standing in standings)
    share = _share(sum(so_far.steps for so_far in progresses), sum(s.job.steps for s in standings))
    line = ", ".join(f"{states[state]:,} {state}" for state in STATES if states[state])
    left = seconds_left(standings, progresses)
    return f"{line}; {share} of the steps{f'; about {duration(left)} left' if left else ''}."


def _details(standing: Standing) -> str:
    note = f": {printable(standing.note)}" if standing.note else ""
    return note + (f"\n    log: {standing.log}" if standing.log else "")


def _share(done: int, total: int) -> str:
    return f"{100 * done // total}%"


def _table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *cells, last in rows:
        _say("  ".join([*map(str.ljust, cells, widths), last]))


def _say(line: str) -> None:
    print(line, flush=True)
