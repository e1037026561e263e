"""Running a study from a command or a program: progress, signals and the outcome."""

import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

from jaxrl_apdac.cli.display import show_progress
from jaxrl_apdac.cli.messages import announce, summarize
from jaxrl_apdac.cli.signals import handling_stops
from jaxrl_apdac.cli.streams import forgiving_output
from jaxrl_apdac.runs.checkpoints import quiet_orbax
from jaxrl_apdac.studies.catalog import Run
from jaxrl_apdac.studies.launch import Plan, cache_compilations, launch
from jaxrl_apdac.training.job import Status


def run_study(run: Run, command: Sequence[str]) -> int:
    status = Status()
    signals: list[int] = []

    @contextmanager
    def during(plan: Plan) -> Iterator[None]:
        quiet_orbax()
        cache_compilations()
        with _stop_on_signals(status, signals), show_progress(status, plan.schedule.steps):
            yield

    def warn(plan: Plan) -> None:
        if caveat := _untrained(plan):
            print(f"Warning: {caveat}", flush=True)

    def begin(plan: Plan) -> None:
        announce(plan)
        warn(plan)

    plan, failures, stopped_at = launch(run, command, status, announce=begin, during=during)
    if run.options.dry_run or not plan.seeds:
        return 0
    if signals and stopped_at:
        step = min(filter(None, stopped_at.values()), default=0)  # later waves have not begun
        print(f"Stopped at step {step:,}. The same command resumes.\nFiles: {plan.folder}")
        return 128 + signals[0]
    summarize(plan, failures)
    warn(plan)
    for seed, cause in sorted(failures.items()):
        print(f"error: seed {seed} has no score: {cause}", file=sys.stderr)
    return 1 if failures else 0


@forgiving_output()
def run_in_program(run: Run, *, quiet: bool) -> Path:
    """Without a command's signal handlers, compilation cache or exit status."""
    status = Status()
    if quiet:
        plan, failures, _ = launch(run, (), status)
    else:
        plan, failures, _ = launch(
            run,
            (),
            status,
            announce=partial(announce, advise=False),
            during=lambda plan: show_progress(status, plan.schedule.steps),
        )
        if not run.options.dry_run:
            summarize(plan, failures)
    if caveat := _untrained(plan):
        warnings.warn(caveat, stacklevel=4)  # at the call of `train`
    if failures:
        causes = "; ".join(f"seed {seed}: {cause}" for seed, cause in sorted(failures.items()))
        raise FloatingPointError(f"not every seed in {plan.folder} has a score. {causes}")
    return plan.folder


def _untrained(plan: Plan) -> str | None:
    first = plan.study.job.learns_from
    if all(max(step, plan.schedule.steps) >= first for step in plan.saved.values()):
        return None
    return (
        f"nothing is learned in {plan.schedule.steps:,} steps, which end within the warm-up, so "
        f"the scores are an untrained policy's. Raise --steps to {first:,} or more, or lower "
        "--warmup-steps."
    )


def _stop_on_signals(status: Status, received: list[int]) -> AbstractContextManager[None]:
    def handle(number: int, frame: object) -> None:
        if received and number == signal.SIGINT and status.stop.is_set():
            os._exit(128 + number)  # as safe as a kill
        received.append(number)
        status.stop.set()

    return handling_stops(handle)
