"""Where each job stands, from the run folders and the ledger. Nothing is written."""

import socket
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from jaxrl_apdac.interface import InputError
from jaxrl_apdac.runs import records
from jaxrl_apdac.runs.stored import Stored
from jaxrl_apdac.sweep.ledger import RUNNING, Ledger
from jaxrl_apdac.sweep.plan import Job
from jaxrl_apdac.sweep.supervisor import Attempt

type State = Literal["done", "running", "queued", "failed", "stopped", "to do"]
STATES: tuple[State, ...] = ("done", "running", "queued", "failed", "stopped", "to do")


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
        stored = Stored.read(path)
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
