"""The process that submitit runs. It holds a job's lock, starts the trainer and records its end.

This module is pickled whole and imports nothing of the package, so it starts without loading JAX.
"""

import fcntl
import json
import os
import random
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Literal

import submitit

_STOPS = (signal.SIGINT, signal.SIGTERM)
_LOG_TAIL = 1 << 16


@dataclass(kw_only=True)
class Attempt:
    """One submission of a job. The sweep writes it, and then only the supervisor does."""

    stem: str
    """The path of this record, the job's lock and its log, without their suffixes."""
    run: str
    seeds: list[int]
    words: list[str]
    batch: str
    """A name that no other submission has. On Slurm it is the name of the job array."""
    index: int | None = None
    """The job's index in that array, or None for a local job."""
    host: str = ""
    owner: int = 0
    """The id of the process that submitted the job."""
    gpu: str | None = None
    cores: list[int] = field(default_factory=list)
    pid: int = 0
    """The id of the trainer's process."""
    started: float = 0.0
    steps_at_start: int = 0
    outcome: Literal["", "ended", "stopped", "failed"] = ""
    cause: str = ""

    @property
    def lock(self) -> Path:
        return Path(f"{self.stem}.lock")

    @property
    def log(self) -> Path:
        return Path(f"{self.stem}.log")

    def write(self) -> None:
        partial = Path(f"{self.stem}.{os.getpid()}.partial")
        partial.write_text(json.dumps(asdict(self)))
        partial.replace(f"{self.stem}.json")


class Supervisor:
    def __init__(
        self,
        attempt: Attempt,
        program: Sequence[str],
        seed_folders: Sequence[str],
        variables: Mapping[str, str | None],
    ) -> None:
        """`program` holds the arguments that make Python run the trainer.

        `variables` are set in the trainer's environment, or removed from it if they are None.
        """
        self._attempt, self._program = attempt, program
        self._seed_folders, self._variables = seed_folders, variables
        self._trainer: subprocess.Popen[bytes] | None = None
        self._signals: set[int] = set()

    def __call__(self) -> None:
        attempt, job = self._attempt, submitit.JobEnvironment()
        warning = signal.Signals[f"SIG{job.USR_SIG}"]
        for number in (*_STOPS, warning):
            signal.signal(number, self._stop)
        on_slurm = attempt.index is not None
        if on_slurm:
            attempt.cores = _allocated_cores(job.raw_job_id)

        with attempt.lock.open("a") as lock, attempt.log.open("a+b", buffering=0) as log:
            fcntl.flock(lock, fcntl.LOCK_EX)  # --status may hold it for a moment
            before = self._saved()
            attempt.host, attempt.steps_at_start = socket.gethostname(), before[0]
            log.write(f"=== {time.ctime()}, job {job.job_id} on {attempt.host}\n".encode())
            start = log.tell()
            status = self._train(lock, log, warning)
            attempt.outcome, attempt.cause = _judge(status, log, start)

            again = False
            if on_slurm and attempt.outcome == "stopped":
                again = self._wants_requeue(job.raw_job_id, warning in self._signals, before)
            attempt.write()
            if again:
                log.write(b"=== requeueing\n")
                subprocess.run(["scontrol", "requeue", job.job_id], stdout=log, stderr=log)

    def _train(self, lock: IO[str], log: IO[bytes], warning: signal.Signals) -> int:
        attempt = self._attempt

        def prepare() -> None:
            signal.signal(warning, signal.SIG_IGN)  # Slurm sends it to every process
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)
            if attempt.cores and hasattr(os, "sched_setaffinity"):
                os.sched_setaffinity(0, attempt.cores)  # every pool of threads is sized by this

        variables = {**os.environ, **self._variables}
        # The trainer shares the lock, so the job counts as running while either of them lives.
        self._trainer = subprocess.Popen(
            [sys.executable, *self._program, *attempt.words],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env={name: value for name, value in variables.items() if value is not None},
            pass_fds=[lock.fileno()],
            preexec_fn=prepare,
        )
        if self._signals:
            self._trainer.terminate()
        attempt.pid, attempt.started = self._trainer.pid, time.time()
        attempt.write()
        return self._trainer.wait()

    def _stop(self, number: int, frame: object) -> None:
        self._signals.add(number)
        if self._trainer:
            self._trainer.terminate()
            with suppress(OSError), self._attempt.log.open("a") as log:
                log.write(f"=== saving on {signal.Signals(number).name}\n")

    def _saved(self) -> tuple[int, list[int]]:
        """Return the total steps in the newest checkpoints, and when each score was written."""
        steps, scored = 0, []
        for seed in map(Path, self._seed_folders):
            names = [path.name for path in seed.glob("checkpoints/*")]
            steps += max((int(name) for name in names if name.isdigit()), default=0)
            scored += [path.stat().st_mtime_ns for path in seed.glob("scores.json")]
        return steps, scored

    def _wants_requeue(self, job: str, warned: bool, before: tuple[int, list[int]]) -> bool:
        about = _describe(job)
        running = about.get("JobState", "RUNNING") == "RUNNING"
        if running and about.get("PreemptTime", "None") != "None":
            return True  # in its grace time, after which Slurm would have done so
        if not (running and warned) and about.get("Reason") != "TimeLimit":
            return False  # cancelled, or already requeued by Slurm
        if self._saved() == before:
            self._attempt.outcome = "failed"
            self._attempt.cause = "it made no progress within its time limit; raise slurm.time"
            return False
        return True


def _judge(
    status: int, log: IO[bytes], start: int
) -> tuple[Literal["ended", "stopped", "failed"], str]:
    if status == 0:
        return "ended", ""
    if any(status in (-number, 128 + number) for number in (*_STOPS, signal.SIGHUP)):
        return "stopped", ""
    if status < 0:
        hint = ", as happens when memory runs out" if status == -signal.SIGKILL else ""
        return "failed", f"killed by signal {-status} ({signal.strsignal(-status)}){hint}"
    log.seek(max(start, log.seek(0, os.SEEK_END) - _LOG_TAIL))
    lines = log.read().decode(errors="replace").strip().splitlines() or [f"exit status {status}"]
    errors = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
    return "failed", errors[0] if errors else lines[-1]


def _describe(job: str) -> dict[str, str]:
    """Return Slurm's fields for a job, or no fields if Slurm does not answer."""
    command = ["scontrol", "--details", "show", "job", job]
    text = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
    # The last task of an array has the array's number, which lists all of them.
    records = [part for part in text.split("\n\n") if part.startswith(f"JobId={job} ")]
    return dict(reversed(re.findall(r"(\w+)=(\S*)", "".join(records))))


def _allocated_cores(job: str) -> list[int]:
    """Return the cores that Slurm set aside for a job, or none if it already confines the job."""
    allowed, count = sorted(os.sched_getaffinity(0)), int(os.environ["SLURM_CPUS_PER_TASK"])
    if len(allowed) <= count:
        return []
    spans = re.findall(r"(\d+)(?:-(\d+))?", _describe(job).get("CPU_IDs", ""))
    listed = [core for low, high in spans for core in range(int(low), int(high or low) + 1)]
    usable = [core for core in listed if core in allowed]
    return usable[:count] if len(usable) >= count else random.sample(allowed, count)
