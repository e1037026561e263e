"""How training reports its progress, and hears that it should stop."""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from jaxrl_apdac.runs.records import Row

type Tick = Callable[[float], None]
"""A long task calls this with the share that it has done. It may raise `Stopped` to end it."""


def in_parts(tick: Tick, names: Collection[str]) -> Iterator[tuple[str, Tick]]:
    """Divide a task into equal parts, and give each part's name a tick for its own progress."""
    for done, name in enumerate(names):
        yield name, partial(lambda done, share: tick((done + share) / len(names)), done)


class Stopped(Exception):
    """The user or the scheduler asked the run to stop."""


class Wave(NamedTuple):
    """The seeds that are in memory together. The run's other seeds train before or after them."""

    number: int
    total: int
    seeds: Sequence[int]


@dataclass
class Status:
    """The training threads write this, and a display reads it whenever it likes."""

    say: Callable[[str], None] = lambda message: None
    stop: threading.Event = field(default_factory=threading.Event)
    steps: dict[int, float] = field(default_factory=dict)
    """Each seed's steps, counting the share of the current iteration that is done."""
    latest: dict[int, Row] = field(default_factory=dict)
    """Each seed's newest value of every metric."""
    chores: dict[int, tuple[str, float]] = field(default_factory=dict)
    """What threads are doing in place of training, and the share of it that is done."""
    failures: dict[int, str] = field(default_factory=dict)
    """Why each diverged seed has no score."""
    wave: Wave | None = None
    on_row: Callable[[int, Row], None] = lambda seed, row: None
    """It is told of each row of metrics once that is written."""

    def check(self, share: float = 0) -> None:
        """A `Tick` that ignores the progress, and raises `Stopped` if the run should stop."""
        if self.stop.is_set():
            raise Stopped
