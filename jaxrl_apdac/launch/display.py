"""The terminal while a run goes on: its progress, its signals, and output that cannot end it."""

import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO, cast

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Column

from jaxrl_apdac.training.status import Status

_SECONDS_BETWEEN_LINES = 30
_UNITS = (("weeks", 604_800), ("days", 86_400), ("hours", 3600), ("minutes", 60))
_IN_ASCII = str.maketrans({"±": "+/-", "×": "x"})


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


@contextmanager
def handling_stops(handle: Callable[[int, object], None]) -> Iterator[None]:
    stops = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        stops.append(signal.SIGHUP)
    earlier = {number: signal.signal(number, handle) for number in stops}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


class _Forgiving:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __eq__(self, other: object) -> bool:
        """When logging is set up anew, absl closes its stream unless it equals a standard one."""
        return other is self or other == self._stream

    def __hash__(self) -> int:
        return hash(self._stream)

    def write(self, text: str) -> int:
        with suppress(OSError):
            try:
                self._stream.write(text)
            except UnicodeEncodeError:
                self._stream.write(
                    text.translate(_IN_ASCII).encode("ascii", "backslashreplace").decode()
                )
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()


@contextmanager
def forgiving_output() -> Iterator[None]:
    """What cannot be printed is dropped, and signs that cannot be encoded are spelled out."""
    # A new file takes the lowest free number, and must not take that of a closed standard stream.
    while (nowhere := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(nowhere, True)
    with os.fdopen(nowhere, "w") as null:
        streams = [
            null if not s or getattr(s, "closed", False) else s for s in (sys.stdout, sys.stderr)
        ]
        out, err = (cast(TextIO, _Forgiving(stream)) for stream in streams)
        try:
            with redirect_stdout(out), redirect_stderr(err):
                yield
        finally:
            for stream in streams:
                try:
                    stream.flush()
                except OSError:  # Python would fail on it again as it exits, with status 120
                    os.dup2(nowhere, stream.fileno())
