"""Evaluates, logs and saves beside training, strictly in order."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Self

import jax

from jaxrl_apdac.runs.folder import SeedFolder
from jaxrl_apdac.runs.schema import Row
from jaxrl_apdac.training.experiment import Collector, Experiment
from jaxrl_apdac.training.status import Status, Stopped


class Recorder:
    """A checkpoint is written only after every row before it, evaluations included.

    So a kill cannot lose a pending evaluation: the run resumes from before it. `folders` are
    keyed by the seed's index in the collector.
    """

    def __init__(self, experiment: Experiment, status: Status, device: jax.Device) -> None:
        self._experiment, self._status, self._device = experiment, status, device
        self._thread = ThreadPoolExecutor(1, "recorder")
        self._error: BaseException | None = None
        self._last: dict[str, Future[None]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()
        if self._error:
            raise self._error

    def log(
        self, folders: Mapping[int, SeedFolder], rows: Sequence[Row], evaluate: Collector | None
    ) -> None:
        own = [(folder, rows[index]) for index, folder in folders.items()]
        if evaluate and own:
            self._wait("evaluate")
            weights = [evaluate.weights(index) for index in folders]

            def add_scores() -> None:
                seeds = [folder.seed for folder, _ in own]
                with suppress(Stopped):
                    points = self._experiment.evaluation.curve(
                        seeds, int(rows[0]["step"]), weights, self._status.check
                    )
                    for (_, row), point in zip(own, points, strict=True):
                        row |= point

            self._submit("evaluate", add_scores)
        for folder, row in own:
            self._submit("log", partial(self._write, folder, row))

    def save(self, folders: Mapping[int, SeedFolder], step: int, collector: Collector) -> None:
        self._wait("save")
        if self._experiment.large_snapshots:
            self._wait("evaluate")  # so as not to keep other groups waiting for that too
        for index, folder in folders.items():
            with self._experiment.snapshot_lock():
                saved = (step, collector.snapshot(index), collector.weights(index))
                self._submit("save", partial(folder.save, *saved))
                del saved
                if self._experiment.large_snapshots:
                    self._wait("save")

    def note_failure(self, folder: SeedFolder, cause: str) -> None:
        self._submit("log", partial(folder.note_failure, cause))

    def _write(self, folder: SeedFolder, row: Row) -> None:
        folder.log(row)
        self._status.latest[folder.seed] = self._status.latest.get(folder.seed, {}) | row

    def _wait(self, kind: str) -> None:
        """One evaluation and one save at most are pending, which bounds memory."""
        if kind in self._last:
            self._last[kind].result()

    def _submit(self, kind: str, task: Callable[[], None]) -> None:
        def attempt() -> None:
            if self._error:
                return
            try:
                with jax.default_device(self._device):  # each thread has its own
                    task()
            except BaseException as error:
                self._error = error
                self._status.stop.set()

        self._last[kind] = self._thread.submit(attempt)
