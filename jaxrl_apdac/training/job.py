"""What the training loop is given, and what it tells the outside."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Protocol

from jaxrl_apdac.ops.trees import Named
from jaxrl_apdac.runs.records import Record

_LARGE_TURN = threading.Lock()

type Tick = Callable[[float], None]
"""Hears what share of a long task is done, and may raise `Stopped` to abandon it."""


def in_parts(tick: Tick, names: Collection[str]) -> Iterator[tuple[str, Tick]]:
    """For equal parts of a task, each name with the tick that hears of its own progress."""
    for done, name in enumerate(names):
        yield name, partial(lambda done, share: tick((done + share) / len(names)), done)


class Stopped(Exception):
    """The user or the scheduler asked the run to stop."""


class Collector(Protocol):
    """Seeds that stand at the same step, with their environments."""

    def advance(self, tick: Tick) -> list[Record]:
        """Play and learn for one iteration, and return each seed's metrics.

        A metric is not finite if the seed has diverged. After `Stopped`, the seeds stand where
        they stood before the call, and can be saved but not advanced. A collector that cannot go
        back calls `tick` only before it begins.
        """

    def snapshot(self, index: int) -> Named:
        """Everything that one seed needs to go on."""

    def weights(self, index: int) -> Named:
        """A frozen copy of what one seed's policy needs."""


class Trainer(Protocol):
    @property
    def steps_per_iteration(self) -> int: ...

    def start(
        self,
        seeds: Sequence[int],
        step: int,
        snapshots: Iterable[Named] | None,
        *,
        fresh_games: bool,
        tick: Tick,
    ) -> Collector:
        """Begin, or go on from each seed's snapshot, which is read when it is reached."""

    def weights(self, snapshot: Named) -> Named: ...


class Job(NamedTuple):
    trainer: Trainer
    curve: Callable[[Sequence[int], int, Sequence[Named], Tick], list[Record]]
    """(seeds, step, weights, tick) -> each seed's further metrics at that step.

    If it calls `tick`, a stop leaves that point out. Otherwise a stop waits for it.
    """
    score: Callable[[Sequence[int], int, Sequence[Named], Tick], list[Record]]
    """(seeds, step, weights, tick) -> each seed's final score."""
    curve_from_zero: bool = False
    """Also log a point of the curve before any training."""
    restarts_games: bool = False
    """Its games cannot be saved, so every resume is as with `fresh_games`."""
    large: bool = False
    """Snapshots are so large, as with replay, that the host should hold one at a time."""
    learns_from: int = 0
    """The first step by which the weights have had an update."""

    def turn(self) -> AbstractContextManager[object]:
        """Hold it while a snapshot is on the host. All groups and devices share it."""
        return _LARGE_TURN if self.large else nullcontext()


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Steps are per seed."""

    steps: int
    eval_every: int
    save_every: int
    devices: int = 1
    groups: int = 1
    """On each device."""
    fresh_games: bool = False


class Wave(NamedTuple):
    """The seeds that are in memory together."""

    number: int
    total: int
    seeds: Sequence[int]


@dataclass
class Status:
    """Written by the training threads, and read by a display whenever it likes."""

    say: Callable[[str], None] = lambda message: None
    stop: threading.Event = field(default_factory=threading.Event)
    steps: dict[int, float] = field(default_factory=dict)
    """By seed, counting the iteration under way by its share done."""
    latest: dict[int, Record] = field(default_factory=dict)
    """By seed, the newest value of each metric."""
    chores: dict[int, tuple[str, float]] = field(default_factory=dict)
    """What groups are doing in place of training, and the share done."""
    failures: dict[int, str] = field(default_factory=dict)
    wave: Wave | None = None

    def check(self, share: float = 0) -> None:
        """A `Tick` that only hears a stop."""
        if self.stop.is_set():
            raise Stopped
