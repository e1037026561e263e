"""Progress and scores in words: a bar on a terminal, plain lines anywhere else."""

import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Column

from jaxrl_apdac.training.status import Status

_SECONDS_BETWEEN_LINES = 30
_UNITS = (("weeks", 604_800), ("days", 86_400), ("hours", 3600), ("minutes", 60))


def duration(seconds: float) -> str:
    for unit, length in _UNITS:
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s"


def mean_with_interval(values: Sequence[float]) -> str:
    """Student's 95% interval for the mean."""
    from scipy.special import stdtrit

    if len(values) < 2:
        return f"{values[0]:.2f}"
    half = stdtrit(len(values) - 1, 0.975) * np.std(values, ddof=1) / np.sqrt(len(values))
    return f"{np.mean(values):.2f} ± {half:.2f}"


class Gauge:
    """Turns readings of a `Status` into a share done and a line of text."""

    def __init__(self, status: Status, steps: int) -> None:
        self._status, self._steps = status, steps
        self._readings: deque[tuple[float, float]] = deque(maxlen=2400)

    def read(self, now: float) -> tuple[float, str]:
        status = self._status
        steps = dict(status.steps)
        going = [min(steps[seed], self._steps) for seed in steps if seed not in status.failures]
        if chores := list(status.chores.values()):
            self._readings.clear()  # time spent on chores says nothing about training speed
        elif not self._readings or sum(steps.values()) != self._readings[-1][1]:
            self._readings.append((now, sum(steps.values())))
        step = float(np.mean(going)) if going else 0.0
        parts = [f"{step:,.0f}/{self._steps:,} steps"]
        if (wave := status.wave) and wave.total > 1:  # the share and the time left cover all waves
            running = [min(steps[s], self._steps) for s in wave.seeds if s not in status.failures]
            reached = f"{np.mean(running or 0):,.0f}/{self._steps:,} steps"
            parts = [f"wave {wave.number} of {wave.total}", reached]
        if status.stop.is_set():
            parts.append("saving (Ctrl-C again quits at once)")
        elif chores:
            parts.append(f"{chores[0][0]} {chores[0][1]:.0%}")
        elif len(self._readings) > 2:
            (began, first), (ended, last) = self._readings[1], self._readings[-1]
            speed = max((last - first) / (ended - began), 1e-9)
            left = duration((self._steps - step) * len(going) / speed)
            parts += [f"{speed:,.0f} steps/s in all", f"{left} left"]
        elif step < self._steps:
            parts.append("compiling")
        latest = list(status.latest.values())
        for name in dict.fromkeys(name for row in latest for name in row):
            if name.endswith("/return") and name.count("/") == 1:
                mean = np.mean([row[name] for row in latest if name in row])
                parts.append(f"{name.removesuffix('/return')} {mean:.2f}")
        return step / self._steps, ", ".join(parts)


@contextmanager
def show_progress(status: Status, steps: int) -> Iterator[None]:
    gauge, done, terminal = Gauge(status, steps), threading.Event(), sys.stdout.isatty()
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    text = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=False))
    bar = Progress(BarColumn(12), TaskProgressColumn(), text, console=console, disable=not terminal)
    task = bar.add_task("", total=1)
    status.say = console.print

    def refresh() -> None:
        printed, stopping = time.monotonic() - _SECONDS_BETWEEN_LINES + 10, False
        while True:
            last, now = done.wait(0.25), time.monotonic()
            share, line = gauge.read(now)
            if terminal:
                bar.update(task, completed=share, description=line)
            elif last or now - printed > _SECONDS_BETWEEN_LINES or stopping != status.stop.is_set():
                print(f"{share:4.0%} {line}", flush=True)
                printed, stopping = now, status.stop.is_set()
            if last:
                return

    thread = threading.Thread(target=refresh, name="display")
    with bar:
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
