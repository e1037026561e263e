"""Where each job stands, from the run folders and from the latest attempts in `OUT/sweep`."""

import fcntl
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

import cloudpickle
import psutil

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.runs import records
from jaxrl_apdac.runs.records import check_shape, seed_path
from jaxrl_apdac.runs.stored import SeedContents
from jaxrl_apdac.sweep import supervisor
from jaxrl_apdac.sweep.plan import Job
from jaxrl_apdac.sweep.supervisor import Attempt, Supervisor

cloudpickle.register_pickle_by_value(supervisor)

RUNNING = "RUNNING"
_SHAPE = {"run": str, "seeds": [int], "batch": str, "cores": [int], "cause": str, "started": float}
_SHAPE |= dict.fromkeys(("owner", "pid", "steps_at_start"), int)
type State = Literal["done", "running", "queued", "failed", "stopped", "to do"]
STATES: tuple[State, ...] = ("done", "running", "queued", "failed", "stopped", "to do")


class SlurmError(OSError):
    """One of Slurm's commands gave no answer."""


class Ledger:
    def __init__(self, out: Path) -> None:
        self._folder = out / "sweep"

    def stem(self, job: Job) -> str:
        return str(self._folder / "jobs" / job.run / f"seeds-{job.span}")

    def batch_folder(self, batch: str) -> Path:
        """Each batch has a folder, because submitit names its files by job numbers that recur."""
        return self._folder / "submitit" / batch

    def attempts(self) -> dict[str, Attempt]:
        """Read the latest attempt at each job. The keys are the attempts' stems."""
        found = {}
        for path in self._folder.glob("jobs/*/*/seeds-*.json"):
            stem = str(path).removesuffix(".json")
            try:
                record = json.loads(path.read_bytes())
                check_shape(record, _SHAPE, path)
                found[stem] = Attempt(**record | {"stem": stem})
            except (TypeError, ValueError):  # as after a power cut; the run folders still tell
                continue
        return found

    def look(self) -> tuple[dict[str, Attempt], dict[str, str]]:
        """Return the attempts, and the states of those that are alive.

        The attempts are read again after the states, so one that has just ended has its outcome.
        """
        before = self.attempts()
        states, after = alive(before.values()), self.attempts()
        newer = [
            attempt
            for stem, attempt in after.items()
            if stem not in before or before[stem].batch != attempt.batch
        ]
        return after, states | alive(newer)

    def begin(self, job: Job, batch: str) -> Attempt:
        """Make a new attempt at a job, without writing it yet."""
        Path(stem := self.stem(job)).parent.mkdir(parents=True, exist_ok=True)
        return Attempt(
            stem=stem,
            run=job.run,
            seeds=list(job.seeds),
            words=job.words,
            batch=batch,
            host=socket.gethostname(),
            owner=os.getpid(),
        )

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Hold a lock, so that only one sweep at a time looks at the jobs and starts more."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / ".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def new_batch(sweep: str) -> str:
    return (
        f"{re.sub(r'[^A-Za-z0-9]+', '-', sweep).strip('-')[:32] or 'sweep'}-{uuid.uuid4().hex[:8]}"
    )


def supervise(
    job: Job, attempt: Attempt, program: list[str], variables: Mapping[str, str | None]
) -> Supervisor:
    """Record the attempt, and return the function to submit for it."""
    attempt.write()
    seeds = [str(seed_path(job.folder, seed)) for seed in job.seeds]
    return Supervisor(attempt, program, seeds, variables)


@contextmanager
def shielded() -> Iterator[None]:
    """Keep the terminal's signals from new processes, since they would end a job unsaved."""
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGHUP])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def alive(attempts: Iterable[Attempt]) -> dict[str, str]:
    """Map the stem of each attempt that is not over to RUNNING, or to the reason that it waits."""
    states: dict[str, str] = {}
    submitted = {}
    for attempt in attempts:
        if attempt.index is None:
            states |= {attempt.stem: RUNNING} if _is_locked(attempt.lock) else {}
        elif attempt.outcome != "ended":
            submitted[attempt.batch, attempt.index] = attempt.stem
    # Slurm is asked because locks need not reach across a cluster's nodes.
    if submitted and shutil.which("squeue"):
        queue = _queue({batch for batch, _ in submitted})
        states |= {submitted[task]: state for task, state in queue.items() if task in submitted}
    return states


def ask_slurm(*command: str) -> str:
    with shielded():
        answer = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if answer.returncode:
        raise SlurmError(f"{command[0]} failed: {answer.stderr.strip()}")
    return answer.stdout


def _queue(batches: set[str]) -> dict[tuple[str, int], str]:
    """Look up jobs in Slurm's queue by name, which is on record before they have a number."""
    flags = ["--noheader", "--all", "--array", f"--name={','.join(batches)}"]
    # A finished job can still be requeued until it has left COMPLETING.
    states = "--states=PENDING,RUNNING,SUSPENDED,COMPLETING,CONFIGURING,STOPPED,REQUEUED"
    queue = {}
    for line in ask_slurm("squeue", *flags, states, "--format=%j|%K|%T|%r").splitlines():
        batch, index, state, reason = line.split("|", 3)
        waiting = reason if state == "PENDING" else state.lower()
        queue[batch, int(index) if index.isdigit() else 0] = state if state == RUNNING else waiting
    return queue


def _is_locked(path: Path) -> bool:
    try:
        with path.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


class Standing(NamedTuple):
    job: Job
    state: State
    attempt: Attempt | None = None
    """The live one on any of its seeds, or else the last one at this very job."""
    note: str = ""
    log: Path | None = None


class Progress(NamedTuple):
    steps: int
    """Summed over seeds."""
    speed: float = 0.0
    """Steps a second since the job started, if it is running and has got that far."""


def survey(jobs: Sequence[Job], ledger: Ledger) -> tuple[list[Standing], list[Attempt]]:
    """Each job's standing, and the live attempts of every sweep in this output folder."""
    attempts, alive = ledger.look()
    live = [attempts[stem] for stem in alive]
    claims = {(attempt.run, seed): attempt for attempt in live for seed in attempt.seeds}

    standings = []
    for job in jobs:
        if busy := [claims[job.run, seed] for seed in job.seeds if (job.run, seed) in claims]:
            standings.append(_live(job, busy, alive))
        else:
            standings.append(_idle(job, attempts.get(ledger.stem(job)), ledger))
    # Local jobs have no queue but the process that is working through them.
    if any(s.state == "running" and s.attempt and has_owner(s.attempt) for s in standings):
        standings = [s._replace(state="queued") if s.state == "to do" else s for s in standings]
    return standings, live


def has_owner(attempt: Attempt) -> bool:
    """Whether the process that submitted it is still at work on this machine."""
    return attempt.host == socket.gethostname() and psutil.pid_exists(attempt.owner)


def progress(standing: Standing) -> Progress:
    job, attempt = standing.job, standing.attempt
    if standing.state == "done":
        return Progress(job.steps)
    reached = [_reached(records.seed_path(job.folder, seed)) for seed in job.seeds]
    steps = sum(min(step, job.point.settings.budget) for step, _ in reached)
    if standing.state != "running" or not attempt or attempt.seeds != list(job.seeds):
        return Progress(steps)
    # Until the trainer has resumed, the files may hold rows that a kill took back.
    if not attempt.started or all(written < attempt.started for _, written in reached):
        return Progress(steps)
    gained = max(steps - attempt.steps_at_start, 0)
    return Progress(steps, gained / max(time.time() - attempt.started, 1))


def seconds_left(standings: Sequence[Standing], progresses: Sequence[Progress]) -> float | None:
    """For the running and queued jobs, at the present speed. None until there is one."""
    left = [
        (standing.job.steps - progress.steps, progress.speed)
        for standing, progress in zip(standings, progresses, strict=True)
        if standing.state in ("running", "queued")
    ]
    if not (total := sum(speed for _, speed in left)):
        return None
    slowest = max(steps / speed for steps, speed in left if speed)
    return max(slowest, sum(steps for steps, _ in left) / total)


def _live(job: Job, attempts: Sequence[Attempt], alive: Mapping[str, str]) -> Standing:
    attempt = min(attempts, key=lambda attempt: alive[attempt.stem] != RUNNING)
    if (reason := alive[attempt.stem]) in (RUNNING, "completing"):
        return Standing(job, "running", attempt, log=attempt.log)
    return Standing(job, "queued", attempt, "" if reason == "None" else reason)


def _idle(job: Job, attempt: Attempt | None, ledger: Ledger) -> Standing:
    if all(_is_done(job, seed) for seed in job.seeds):
        return Standing(job, "done")
    if attempt is None or attempt.words != job.words:
        return Standing(job, "to do")
    if attempt.outcome == "stopped":
        return Standing(job, "stopped", attempt, log=attempt.log)
    if attempt.started:
        silent = (
            "its files are gone"
            if attempt.outcome
            else "it was killed, or its machine or disk failed"
        )
        return Standing(job, "failed", attempt, attempt.cause or silent, attempt.log)
    cause = attempt.cause or "it was cancelled or failed before training began"
    return Standing(job, "failed", attempt, cause, ledger.batch_folder(attempt.batch))


def _is_done(job: Job, seed: int) -> bool:
    path, episodes = records.seed_path(job.folder, seed), job.point.settings.options.eval_episodes
    try:
        stored = SeedContents.read(path)
    except InputError:  # the job will name the damaged file
        return False
    # The job mends a policy or a `run.json`, and names a seed that is a copy of another.
    is_own = all(record["seed"] == seed for record in (stored.run, stored.policy) if record)
    is_whole = not stored.can_mend_policy and bool(stored.run or not stored.policy)
    return is_own and is_whole and stored.is_scored(job.point.settings.budget, episodes)


def _reached(seed: Path) -> tuple[int, float]:
    """The last step in the metrics, and when it was written."""
    try:
        rows, _ = records.read_metrics(seed)
    except InputError:
        return 0, 0.0
    return (int(rows[-1]["step"]), (seed / records.METRICS).stat().st_mtime) if rows else (0, 0.0)
