"""Training from a command or from a program, with its progress, signals and outcome."""

import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from jaxrl_apdac.launch.display import forgiving_output, handling_stops, show_progress
from jaxrl_apdac.launch.messages import announce, summarize
from jaxrl_apdac.launch.run import Builder, cache_compilations, launch, prepare_run
from jaxrl_apdac.runs.checkpoints import quiet_orbax
from jaxrl_apdac.runs.records import Row
from jaxrl_apdac.training.experiment import Experiment, Plan
from jaxrl_apdac.training.memory import shortage
from jaxrl_apdac.training.settings import Settings
from jaxrl_apdac.training.status import Status

type Callback = Callable[[int, Row], object]


def train_as_command(settings: Settings[Any], build: Builder, command: Sequence[str]) -> int:
    """Returns the exit status."""
    if not settings.options.dry_run:
        cache_compilations()  # counting the memory may compile the update
    experiment, plan = prepare_run(settings, build, command)
    announce(plan, settings)
    if risk := _tight_memory(experiment, plan):
        print(f"Warning: {risk}", flush=True)
    if caveat := _untrained(experiment, plan):
        print(f"Warning: {caveat}", flush=True)
    if plan.options.dry_run:
        return 0
    status, signals = Status(), list[int]()
    if not plan.seeds:
        launch(experiment, plan, status)  # it only waits for the other hosts
        return 0
    experiment.prepare()
    quiet_orbax()
    with _stop_on_signals(status, signals), show_progress(status, plan.steps):
        stopped_at = launch(experiment, plan, status)
    if signals and stopped_at:
        step = min(filter(None, stopped_at.values()), default=0)  # later waves have not begun
        print(f"Stopped at step {step:,}. The same command resumes.\nFiles: {plan.folder}")
        return 128 + signals[0]
    summarize(plan, status.failures)
    if caveat:
        print(f"Warning: {caveat}", flush=True)
    for seed, cause in sorted(status.failures.items()):
        print(f"error: seed {seed} has no score: {cause}", file=sys.stderr)
    return 1 if status.failures else 0


@forgiving_output()
def train_in_program(
    settings: Settings[Any], build: Builder, *, quiet: bool, callback: Callback | None = None
) -> Path:
    """Unlike a command, this handles no signals and leaves the compilation cache as it is."""
    (experiment, plan), status = prepare_run(settings, build, ()), Status()
    if not quiet:
        announce(plan, settings)
    if risk := _tight_memory(experiment, plan):
        warnings.warn(risk, stacklevel=4)  # at the call of `train`
    if not plan.options.dry_run:
        experiment.prepare()
        progress = nullcontext() if quiet else show_progress(status, plan.steps)
        with _calling(callback, status), progress:
            stopped_at = launch(experiment, plan, status)
        if not quiet and stopped_at:
            print(f"The callback stopped the run. The same call resumes.\nFiles: {plan.folder}")
        elif not quiet:
            summarize(plan, status.failures)
    if caveat := _untrained(experiment, plan):
        warnings.warn(caveat, stacklevel=4)  # at the call of `train`
    if failures := sorted(status.failures.items()):
        causes = "; ".join(f"seed {seed}: {cause}" for seed, cause in failures)
        raise FloatingPointError(f"not every seed in {plan.folder} has a score. {causes}")
    return plan.folder


@contextmanager
def _calling(callback: Callback | None, status: Status) -> Iterator[None]:
    """An exception from the callback stops the run too, and is raised once that has been saved."""
    one_at_a_time, errors = threading.Lock(), []

    def on_row(seed: int, row: Row) -> None:
        with one_at_a_time:
            try:
                if callback and not status.stop.is_set() and callback(seed, dict(row)):
                    status.stop.set()
            except Exception as error:
                errors.append(error)
                status.stop.set()

    status.on_row = on_row
    yield
    if errors:
        raise errors[0]


def _tight_memory(experiment: Experiment, plan: Plan) -> str | None:
    if not plan.seeds or not (lacking := shortage(plan.memory)):
        return None
    return (
        "memory may run out. One seed has room to learn, but with saving and evaluating it may "
        f"need {lacking}. {experiment.remedy}"
    )


def _untrained(experiment: Experiment, plan: Plan) -> str | None:
    first = experiment.learns_from
    if all(max(step, plan.steps) >= first for step in plan.saved.values()):
        return None
    return (
        f"nothing is learned in {plan.steps:,} steps, which end within the warm-up, so "
        f"the scores are those of the policy that the run began with. Raise --steps to {first:,} "
        "or more, or lower --warmup-steps and any --frozen-updates."
    )


def _stop_on_signals(status: Status, received: list[int]) -> AbstractContextManager[None]:
    def handle(number: int, frame: object) -> None:
        if received and number == signal.SIGINT and status.stop.is_set():
            os._exit(128 + number)  # as safe as a kill
        received.append(number)
        status.stop.set()

    return handling_stops(handle)
