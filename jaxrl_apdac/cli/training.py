"""What the training commands share: the banner, signals, the summary and the exit status."""

import os
import shlex
import signal
import sys
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import jax
import numpy as np

from jaxrl_apdac.cli.display import duration, mean_with_interval, show_progress
from jaxrl_apdac.runs.checkpoints import quiet_orbax
from jaxrl_apdac.runs.folder import SeedFolder, open_seeds
from jaxrl_apdac.runs.records import read_scores
from jaxrl_apdac.studies.catalog import Run
from jaxrl_apdac.studies.launch import Plan, cache_compilations, plan_run
from jaxrl_apdac.studies.study import RunOptions, Study
from jaxrl_apdac.training import machine
from jaxrl_apdac.training.job import Status
from jaxrl_apdac.training.loop import train
from jaxrl_apdac.training.tuning import Tuning


def run_study(run: Run, command: Sequence[str]) -> int:
    options = run.options
    tuning = Tuning.choose(options.precision, options.seed_batching)
    study = run.study(tuning)
    plan = plan_run(study, options, tuning, command)
    if options.dry_run:
        _announce(study, plan, options)
        return 0
    quiet_orbax()
    status = Status()
    with open_seeds(plan.folder, plan.seeds, plan.record) as folders:
        _announce(study, plan, options)
        cache_compilations()
        try:
            with _stop_on_signals(status) as signals, show_progress(status, plan.schedule.steps):
                train(study.job, plan.schedule, folders, status)
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise OSError(f"the device ran out of memory. {study.remedy}") from None
    if signals:
        step = min(folder.step for folder in folders)
        print(f"Stopped at step {step:,}. The same command resumes.\nFiles: {plan.folder}")
        return 128 + signals[0]
    _summarize([folder for folder in folders if folder.seed not in status.failures])
    print(f"Files: {plan.folder}")
    for seed, cause in sorted(status.failures.items()):
        print(f"error: seed {seed} has no score: {cause}", file=sys.stderr)
    return 1 if status.failures else 0


def _announce(study: Study, plan: Plan, options: RunOptions) -> None:
    record, seeds = plan.record, plan.seeds
    departures = record["departures"].items()
    lines = {
        "Run": f"{plan.folder}",
        "Seeds": f"{seeds[0]}{f' to {seeds[-1]}' if len(seeds) > 1 else ''}, "
        f"{record['steps']:,} steps each, {record['parameters']:,} parameters",
        "Device": record["device"],
        "Precision": record["precision"],
        "Memory": machine.describe_memory(study.memory(options.seeds)),
        "Settings": " ".join(f"{name}={value}" for name, value in record["settings"].items()),
        "Changed": ", ".join(f"{k}={v['value']} (paper: {v['paper']})" for k, v in departures),
    }
    for label, text in lines.items():
        wrapped = textwrap.wrap(text, 88) if label in ("Settings", "Changed") else [text]
        for number, line in enumerate(wrapped):
            print(f"{'' if number else label:<11}{line}")

    if machine.unused_nvidia_gpu():
        print(
            "\nAn NVIDIA GPU is present, but JAX is using the CPU. Install CUDA support with\n"
            '  uv run --extra cuda ...   or   pip install "jax[cuda13]"\n'
            "(jax[cuda12] for drivers before 580), and leave JAX_PLATFORMS unset."
        )
    seconds = len(seeds) * record["steps"] / (study.steps_per_core_second * machine.cores())
    if jax.default_backend() == "cpu" and seconds > 3600:
        trial = f"--env {record['settings']['env']} {study.short_run} --out "
        python = "uv run python" if "UV_RUN_RECURSION_DEPTH" in os.environ else "python"
        print(
            f"\nOn this CPU the whole run takes roughly {duration(seconds)}; it needs a GPU or "
            f"TPU. To try a few minutes:\n  {python} -m experiments.{record['command'][1]} "
            + trial
            + shlex.quote(str(options.out.expanduser().absolute()) + "-try")
        )
    print(flush=True)


@contextmanager
def _stop_on_signals(status: Status) -> Iterator[list[int]]:
    received: list[int] = []

    def handle(number: int, frame: object) -> None:
        if received and number == signal.SIGINT and status.stop.is_set():
            os._exit(128 + number)  # as safe as a kill
        received.append(number)
        status.stop.set()

    earlier = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _summarize(folders: Sequence[SeedFolder]) -> None:
    scores = [score for folder in folders if (score := read_scores(folder.path))]
    for step in sorted({score["step"] for score in scores}):
        seeds = [score["returns"] for score in scores if score["step"] == step]
        over = f"{len(seeds)} seeds" if len(seeds) > 1 else "one seed's episodes"
        print(f"Mean return at step {step:,}, with a 95% interval over {over}:")
        for name, episodes in seeds[0].items():
            values = [float(np.mean(own[name])) for own in seeds] if len(seeds) > 1 else episodes
            print(f"  {name:<6} {mean_with_interval(values)}  ({len(episodes)} episodes a seed)")
