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
    """Runs evaluations, logging and saving on one background thread, in the order asked for.

    A checkpoint is therefore written only after all earlier rows and their evaluations. If the
    process is killed while an evaluation is pending, the run resumes from before it. In every
    method, `folders` maps a seed's index in the collector to its folder.
    """

    def __init__(self, experiment: Experiment, status: Status, device: jax.Device) -> None:
        self._experiment, self._status, self._device = experiment, status, device
        self._thread = ThreadPoolExecutor(1, "recorder")
        self._error: BaseException | None = None
        self._newest_task: dict[str, Future[None]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()
        if self._error:
            raise self._error

    def log(
        self, folders: Mapping[int, SeedFolder], rows: Sequence[Row], evaluate: Collector | None
    ) -> None:
        """Log a row per seed. Given a collector in `evaluate`, add its policies' scores first."""
        entries = [(folder, rows[index]) for index, folder in folders.items()]
        if evaluate and entries:
            self._wait("evaluate")
            weights = [evaluate.weights(index) for index in folders]

            def add_scores() -> None:
                seeds = [folder.seed for folder, _ in entries]
                with suppress(Stopped):
                    points = self._experiment.evaluation.curve(
                        seeds, int(rows[0]["step"]), weights, self._status.check
                    )
                    for (_, row), point in zip(entries, points, strict=True):
                        row |= point

            self._submit("evaluate", add_scores)
        for folder, row in entries:
            self._submit("log", partial(self._write, folder, row))

    def finish_evaluating(self) -> None:
        self._wait("evaluate")

    def save(self, folders: Mapping[int, SeedFolder], step: int, collector: Collector) -> None:
        self._wait("save")
        if self._experiment.large_snapshots:
            self._wait("evaluate")  # or this thread would hold the lock throughout it
        hurry = self._experiment.large_snapshots and self._status.stop.is_set()
        for index, folder in folders.items():
            with self._experiment.snapshot_lock():
                saved = (step, collector.snapshot(index), collector.weights(index))
                self._submit("save", partial(folder.save, *saved, hurry=hurry))
                del saved
                if self._experiment.large_snapshots:
                    self._wait("save")

    def note_failure(self, folder: SeedFolder, cause: str) -> None:
        self._submit("log", partial(folder.note_failure, cause))

    def _write(self, folder: SeedFolder, row: Row) -> None:
        folder.log(row)
        self._status.latest[folder.seed] = self._status.latest.get(folder.seed, {}) | row

    def _wait(self, kind: str) -> None:
        """Wait for the newest task of this kind. Letting only one be pending bounds memory."""
        if kind in self._newest_task:
            self._newest_task[kind].result()

    def _submit(self, kind: str, task: Callable[[], None]) -> None:
        def attempt() -> None:
            if self._error:
                return
            try:
                with jax.default_device(self._device):  # the default is set per thread
                    task()
            except BaseException as error:
                self._error = error
                self._status.stop.set()

        self._newest_task[kind] = self._thread.submit(attempt)
