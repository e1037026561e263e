"""Starts what is unfinished and follows it, until every job has had its turn."""

import time
from collections.abc import Callable, Sequence
from typing import Protocol

from jaxrl_apdac.sweep.ledger import Ledger, SlurmError, alive
from jaxrl_apdac.sweep.plan import Job
from jaxrl_apdac.sweep.status import Standing, survey
from jaxrl_apdac.sweep.supervisor import Attempt

_TICK = 0.1
_SECONDS_BETWEEN_SURVEYS = 120


class Engine(Protocol):
    longest_pause: float
    """Seconds between looks at the jobs."""

    def start(self, jobs: Sequence[Job], live: Sequence[Attempt]) -> list[Job]:
        """Start the first jobs, as far as there is room beside `live`, and return them."""

    def stop(self, live: Sequence[Attempt], at_once: bool) -> list[Attempt]:
        """Ask jobs to end, and return those that are worth waiting for."""


def drive(
    jobs: Sequence[Job],
    ledger: Ledger,
    engine: Engine,
    signals: Sequence[int],
    show: Callable[[Sequence[Standing]], None],
) -> list[Standing]:
    """Try each unfinished job once, counting tries by other processes. Return how they stand.

    `signals` grows as stop signals arrive: one stops the jobs, and a second kills them.
    """
    with ledger.exclusive():
        attempts, states = ledger.look()
    over = {(stem, attempts[stem].batch) for stem in attempts.keys() - states.keys()}
    started: set[Job] = set()

    def is_due(standing: Standing) -> bool:
        attempt = standing.attempt
        if standing.state == "done" or standing.job in started:
            return False
        return attempt is None or (attempt.stem, attempt.batch) in over

    while True:
        try:
            with ledger.exclusive():
                standings, live = survey(jobs, ledger)
                due = [] if signals else [s.job for s in standings if is_due(s)]
                if new := engine.start(due, live):
                    started.update(new)
                    standings, live = survey(jobs, ledger)
            show(standings)
            own = [s.attempt for s in standings if s.attempt and s.state in ("running", "queued")]
            if seen := len(signals):
                if not (ending := engine.stop(own, at_once=seen > 1)):
                    return standings
                _wait(ending, 0.5, engine, signals, seen)
            elif not due and not own:
                return standings
            elif own or (live and len(new) < len(due)):
                _wait(live, _SECONDS_BETWEEN_SURVEYS, engine, signals, seen)
        except SlurmError:  # a busy Slurm controller is no reason to stop following
            if signals or not (started or states):
                raise
            time.sleep(engine.longest_pause)


def _wait(
    live: Sequence[Attempt], seconds: float, engine: Engine, signals: Sequence[int], seen: int
) -> None:
    """Until an attempt ends or a signal arrives, looking less and less often."""
    began = looked = time.monotonic()
    while len(signals) == seen and (now := time.monotonic()) < began + seconds:
        if now - looked > min(max(looked - began, 0.5), engine.longest_pause):
            if len(alive(live)) < len(live):
                return
            looked = now
        time.sleep(_TICK)
