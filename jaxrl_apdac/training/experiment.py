"""What the training loop is given: an experiment says what to train, and a plan says where."""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from jaxrl_apdac.networks.descriptions import Description
from jaxrl_apdac.ops.trees import Named
from jaxrl_apdac.runs.records import EvaluationRecord, Row, RunRecord, Scores
from jaxrl_apdac.training.execution import Host
from jaxrl_apdac.training.machine import Disk, Memory
from jaxrl_apdac.training.memory import Footprint
from jaxrl_apdac.training.settings import RunOptions
from jaxrl_apdac.training.status import Tick

_ONE_LARGE_SNAPSHOT = threading.Lock()


class Collector(Protocol):
    """Seeds that stand at the same step, with their environments."""

    def advance(self, tick: Tick) -> list[Row]:
        """Play and learn for one iteration, and return each seed's metrics.

        A metric is not finite if the seed has diverged. After `Stopped`, the seeds stand where
        they stood before the call, and can be saved but not advanced. A collector that cannot go
        back calls `tick` only before it begins.
        """

    def snapshot(self, index: int) -> Named:
        """Everything that one seed needs to go on from here."""

    def weights(self, index: int) -> Named:
        """A copy of one seed's policy, which further training does not change."""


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
        """Begin, or go on from each seed's snapshot, which is read only when it is needed."""

    def weights(self, snapshot: Named) -> Named: ...


class Evaluation(Protocol):
    """Plays each seed's `weights`, which are those that it had at `step`."""

    def curve(
        self, seeds: Sequence[int], step: int, weights: Sequence[Named], tick: Tick
    ) -> list[Row]:
        """Each seed's point of the learning curves, as metrics.

        If this calls `tick`, a stop leaves the point out. Otherwise a stop waits for it.
        """

    def score(
        self, seeds: Sequence[int], step: int, weights: Sequence[Named], tick: Tick
    ) -> list[Scores]:
        """Each seed's final score, as in `scores.json` but without the step."""


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """A method and its environments, built and ready to train, with what they will cost."""

    trainer: Trainer
    evaluation: Evaluation
    network: Description
    parameters: int
    """How many weights one seed learns."""
    sets: EvaluationRecord
    """What `run.json` says of the evaluation's sets."""
    footprint: Footprint
    disk: int
    """The bytes of one seed's folder at its largest, for this run's budget."""
    remedy: str
    """What the user can change if one seed needs too much memory."""
    prepare: Callable[[], object] = lambda: None
    """Slow work on the inputs, which is done after all checks and before anything is written."""
    curve_from_zero: bool = False
    """Whether the curves also get a point before any training."""
    restarts_games: bool = False
    """Whether its games cannot be saved, so that every resume begins new episodes."""
    large_snapshots: bool = False
    """Whether snapshots are so large, as with replay, that the host should hold one at a time."""
    learns_from: int = 0
    """The first step by which the weights have had an update."""

    def snapshot_lock(self) -> AbstractContextManager[object]:
        """A thread holds this while it has a snapshot in the host's memory.

        Other threads then wait before they load or copy theirs, if snapshots are large.
        """
        return _ONE_LARGE_SNAPSHOT if self.large_snapshots else nullcontext()


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Where and for how long an experiment's seeds train on this machine."""

    options: RunOptions
    folder: Path
    host: Host
    saved: dict[int, int]
    """The step at which each of this host's seeds stands. A host may have none."""
    waves: list[tuple[int, ...]]
    steps: int
    """The budget of each seed."""
    eval_every: int
    devices: int
    groups: int
    """How many threads share out the seeds of each device."""
    memory: Memory
    disk: Disk
    record: RunRecord
    """What every seed's `run.json` holds."""

    @property
    def seeds(self) -> range:
        return self.host.share(self.options.seed_numbers())
