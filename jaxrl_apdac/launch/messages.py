"""What a training run says before it begins, and when it has ended."""

import os
import shlex
import sys
import textwrap
from collections.abc import Collection
from typing import Any

import numpy as np

from jaxrl_apdac.launch.display import mean_with_interval
from jaxrl_apdac.runs.records import read_scores, seed_path
from jaxrl_apdac.training import machine
from jaxrl_apdac.training.experiment import Plan
from jaxrl_apdac.training.machine import installation_advice
from jaxrl_apdac.training.settings import Settings


def announce(plan: Plan, settings: Settings[Any]) -> None:
    options, record, seeds = plan.options, plan.record, plan.seeds
    host = f"{plan.host.number}/{plan.host.total}"
    if not seeds:
        print(f"Host {host} has no seed to train: the other hosts take all {options.seeds}.")
        return
    departures, devices = record["departures"].items(), record["device_count"]
    waves = f"{len(plan.waves):,}, of up to {len(plan.waves[0]):,} seeds: no more fit at once"
    # A run that began before a setting existed does not record it.
    kept = {**settings.values, **record["settings"], "steps": record["steps"]}
    lines = {
        "Run": f"{plan.folder}",
        "Host": f"{host}, with {len(seeds)} of {options.seeds} seeds"
        if plan.host.total > 1
        else "",
        "Seeds": f"{_span(seeds)}, {record['steps']:,} steps each, "
        f"{record['parameters']:,} parameters",
        "Waves": waves if len(plan.waves) > 1 else "",
        "Device": record["device"] + (f", {devices} devices" if devices > 1 else ""),
        "Precision": record["precision"],
        "Memory": machine.describe_memory(plan.memory),
        "Disk": "up to {} more, of {} free".format(*map(machine.gigabytes, plan.disk)),
        "Settings": " ".join(f"{name}={value}" for name, value in record["settings"].items()),
        "Changed": ", ".join(f"{k}={v['value']} (paper: {v['paper']})" for k, v in departures),
        "Kept": ", ".join(f"{k}={kept[k]} (a new run: {x})" for k, x in settings.adopted.items()),
    }
    for label, text in lines.items():
        wrapped = [text] if label == "Run" else textwrap.wrap(text, 88)
        for number, line in enumerate(wrapped):
            print(f"{'' if number else label:<11}{line}")

    if machine.unused_nvidia_gpu():
        print(
            "\nAn NVIDIA GPU is present, but JAX is using the CPU. Leave JAX_PLATFORMS unset, and "
            f"install CUDA support.\n{installation_advice()}"
        )
    print(flush=True)


def command_line(command: str, *words: str) -> str:
    """A command to paste, which starts the program the way that this one was started."""
    program = "uv run " if "UV_RUN_RECURSION_DEPTH" in os.environ else ""
    program += "jaxrl-apdac " if sys.argv[0].endswith("jaxrl-apdac") else "python -m experiments."
    return program + shlex.join([command, *words])


def _span(seeds: range) -> str:
    if len(seeds) == 1:
        return f"{seeds[0]}"
    return f"{seeds[0]} to {seeds[-1]}" + (f" by {seeds.step}" if seeds.step > 1 else "")


def summarize(plan: Plan, failed: Collection[int]) -> None:
    folders = [seed_path(plan.folder, seed) for seed in plan.seeds if seed not in failed]
    scores = [score for folder in folders if (score := read_scores(folder))]
    for step in sorted({score["step"] for score in scores}):
        seeds = [score["returns"] for score in scores if score["step"] == step]
        over = f"{len(seeds)} seeds" if len(seeds) > 1 else "one seed's episodes"
        print(f"Mean return at step {step:,}, with a 95% interval over {over}:")
        for name, episodes in seeds[0].items():
            values = (
                [float(np.mean(seed_returns[name])) for seed_returns in seeds]
                if len(seeds) > 1
                else episodes
            )
            print(f"  {name:<6} {mean_with_interval(values)}  ({len(episodes)} episodes a seed)")
    print(f"Files: {plan.folder}")
