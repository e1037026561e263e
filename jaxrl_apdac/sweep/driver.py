"""Starts the unfinished jobs of a sweep and follows them, until each has been tried once."""

import time
from collections.abc import Callable, Sequence
from typing import Protocol

from jaxrl_apdac.sweep.ledger import Ledger, SlurmError, Standing, alive, survey
from jaxrl_apdac.sweep.plan import Job
from jaxrl_apdac.sweep.supervisor import Attempt

_ACTIVE_STATES = ("running", "queued")
_SECONDS_BETWEEN_SIGNAL_CHECKS = 0.1
_SECONDS_BETWEEN_SURVEYS = 120


class Engine(Protocol):
    """The place where jobs run, which is this machine or a Slurm cluster."""

    longest_pause: float
    """The longest time between two checks on the jobs, in seconds."""

    def start(self, jobs: Sequence[Job], live: Sequence[Attempt]) -> list[Job]:
        """Start as many of `jobs` as fit beside the `live` attempts, in order, and return them."""

    def stop(self, live: Sequence[Attempt], at_once: bool) -> list[Attempt]:
        """Ask jobs to end, and return those that are worth waiting for."""


def run_jobs(
    jobs: Sequence[Job],
    ledger: Ledger,
    engine: Engine,
    signals: Sequence[int],
    show: Callable[[Sequence[Standing]], None],
) -> list[Standing]:
    """Try each unfinished job once, and return the state in which each is left.

    A try by another process counts too. The caller appends to `signals` as stop signals arrive.
    The first one stops the jobs, and the second kills them.
    """
    with ledger.exclusive():
        attempts, states = ledger.look()
    ended_earlier = {(stem, attempts[stem].batch) for stem in attempts.keys() - states.keys()}
    started: set[Job] = set()

    def is_due(standing: Standing) -> bool:
        attempt = standing.attempt
        if standing.state == "done" or standing.job in started:
            return False
        return attempt is None or (attempt.stem, attempt.batch) in ended_earlier

    while True:
        try:
            with ledger.exclusive():
                standings, live = survey(jobs, ledger)
                due = [] if signals else [s.job for s in standings if is_due(s)]
                if new := engine.start(due, live):
                    started.update(new)
                    standings, live = survey(jobs, ledger)
            show(standings)
            active = [s.attempt for s in standings if s.attempt and s.state in _ACTIVE_STATES]
            if seen := len(signals):
                if not (ending := engine.stop(active, at_once=seen > 1)):
                    return standings
                _wait(ending, 0.5, engine, signals, seen)
            elif not due and not active:
                return standings
            elif active or (live and len(new) < len(due)):
                _wait(live, _SECONDS_BETWEEN_SURVEYS, engine, signals, seen)
        except SlurmError:  # a busy Slurm controller is no reason to stop following
            if signals or not (started or states):
                raise
            time.sleep(engine.longest_pause)


def _wait(
    live: Sequence[Attempt], seconds: float, engine: Engine, signals: Sequence[int], seen: int
) -> None:
    """Wait until an attempt ends or a new signal arrives, checking less and less often."""
    began = looked = time.monotonic()
    while len(signals) == seen and (now := time.monotonic()) < began + seconds:
        if now - looked > min(max(looked - began, 0.5), engine.longest_pause):
            if len(alive(live)) < len(live):
                return
            looked = now
        time.sleep(_SECONDS_BETWEEN_SIGNAL_CHECKS)
