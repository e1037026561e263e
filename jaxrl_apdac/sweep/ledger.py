"""Keeps the latest attempt at each job in `OUT/sweep`, for all sweeps that write to OUT."""

import fcntl
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import cloudpickle  # type: ignore[import-untyped]

from jaxrl_apdac.runs.records import seed_path
from jaxrl_apdac.runs.shapes import check_shape
from jaxrl_apdac.sweep import supervisor
from jaxrl_apdac.sweep.plan import Job
from jaxrl_apdac.sweep.supervisor import Attempt, Supervisor

cloudpickle.register_pickle_by_value(supervisor)

RUNNING = "RUNNING"
_SHAPE = {"run": str, "seeds": [int], "batch": str, "cores": [int], "cause": str, "started": float}
_SHAPE |= dict.fromkeys(("owner", "pid", "steps_at_start"), int)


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
