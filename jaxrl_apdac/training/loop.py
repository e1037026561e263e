"""The only training loop: restore, then advance, log, evaluate and save on schedule."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Self

import jax
import scipy.linalg  # noqa: F401  # loads the BLAS that JAX uses, so that its limit can be set
from threadpoolctl import threadpool_limits

from jaxrl_apdac.ops.trees import Named
from jaxrl_apdac.runs.folder import SeedFolder
from jaxrl_apdac.runs.records import Row
from jaxrl_apdac.training.experiment import Collector, Experiment, Plan
from jaxrl_apdac.training.machine import reuse_freed_memory
from jaxrl_apdac.training.status import Status, Stopped, Tick

SPEED = "speed/steps_per_second_per_seed"
_SECONDS_BETWEEN_SAVES = 600  # so that a kill costs little on a slow machine too
_SAVING_SHARE = 0.05  # the most time that those saves may take; a large replay saves slowly


def train(
    experiment: Experiment, plan: Plan, folders: Sequence[SeedFolder], status: Status
) -> None:
    """Train and score every seed, or save and return early once `status.stop` is set."""
    reuse_freed_memory()
    saved: dict[int, Named | None] = {}
    for folder in folders:
        saved[folder.seed] = folder.resume(status.say, experiment.trainer.weights)
        if experiment.large_snapshots:
            del saved[folder.seed]  # it is read again when its turn comes
        status.steps[folder.seed] = folder.step
    resumed = {folder.step for folder in folders if 0 < folder.step < plan.steps}
    if resumed:
        status.say(f"Resuming from step {' and '.join(f'{step:,}' for step in sorted(resumed))}.")
    if finished := sum(folder.is_scored() for folder in folders):
        status.say(f"Already finished: {finished:,} of {len(folders):,} seeds.")

    def run(device: jax.Device, share: Sequence[SeedFolder]) -> None:
        try:
            with suppress(Stopped), jax.default_device(device):
                _Group(experiment, plan, saved, status, device).run(share)
        except BaseException:
            status.stop.set()  # the other groups save and end
            raise

    devices = jax.local_devices()[: plan.devices]
    groups = min(len(devices) * plan.groups, len(folders))
    folders = sorted(folders, key=lambda f: f.step >= plan.steps)  # spreads the unfinished evenly
    # An environment that forks while OpenBLAS's threads are at work hangs the process for good.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(groups, "group") as threads:
        shares = [(devices[i % len(devices)], folders[i::groups]) for i in range(groups)]
        try:
            futures = [threads.submit(run, *share) for share in shares]
            # A signal can land on another thread, and is then handled only when this one wakes.
            while wait(futures, timeout=0.2).not_done:
                pass
            for future in futures:
                future.result()
        except KeyboardInterrupt:  # in a program that handles no signals itself
            status.stop.set()
            raise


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
        self._status.on_row(folder.seed, row)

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


class _Group:
    """Trains the seeds that share a thread and a device. Their arrays stay on that device."""

    def __init__(
        self,
        experiment: Experiment,
        plan: Plan,
        saved: dict[int, Named | None],
        status: Status,
        device: jax.Device,
    ) -> None:
        self._experiment, self._plan, self._saved, self._status = experiment, plan, saved, status
        self._device = device

    def run(self, folders: Sequence[SeedFolder]) -> None:
        """Train and score the seeds. If they resume at different steps, the last catch up first."""
        budget, started = self._plan.steps, set[SeedFolder]()
        # Seeds join the others by way of a checkpoint. If that would restart their games, they
        # train to the end by themselves instead.
        fresh = self._plan.options.fresh_games or self._experiment.restarts_games
        while behind := [f for f in self._healthy(folders) if f.step < budget]:
            step, next_step, *_ = sorted({folder.step for folder in behind} | {budget})
            furthest_behind = [folder for folder in behind if folder.step == step]
            resumes = step > 0 and started.isdisjoint(furthest_behind)
            started.update(furthest_behind)
            self._train(
                furthest_behind, step, budget if fresh else next_step, fresh_games=fresh and resumes
            )
        unscored = [folder for folder in self._healthy(folders) if not folder.is_scored()]
        for step in sorted({folder.step for folder in unscored}):
            self._score([folder for folder in unscored if folder.step == step], step)

    def _train(
        self, folders: list[SeedFolder], step: int, until: int, *, fresh_games: bool
    ) -> None:
        """Train until step `until`, or until a seed diverges or the run is stopped, and save.

        If the games cannot be saved, dropping a diverged seed would restart those of the other
        seeds. So that seed plays on beside them, and its further results are discarded.
        """
        plan, stride = self._plan, self._experiment.trainer.steps_per_iteration
        collector = self._start(folders, step, fresh_games)
        healthy = dict(enumerate(folders))
        min_healthy = 1 if self._experiment.restarts_games else len(folders)
        saved_step, save_due = step, time.monotonic() + _SECONDS_BETWEEN_SAVES

        def tick(share: float) -> None:
            self._status.steps |= {f.seed: step + share * stride for f in healthy.values()}
            self._status.check()

        with Recorder(self._experiment, self._status, self._device) as recorder:
            if step == 0 and self._experiment.curve_from_zero:
                # Training waits, since a stop after a checkpoint would lose this point for good.
                with self._activity("first evaluation"):
                    recorder.log(healthy, [{"step": 0} for _ in folders], collector)
                    recorder.finish_evaluating()
            try:
                while step < until and len(healthy) >= min_healthy:
                    began = time.perf_counter()
                    rows = collector.advance(tick)
                    speed = stride / (time.perf_counter() - began)
                    step += stride
                    for index, row in enumerate(rows):
                        if index in healthy and not all(map(math.isfinite, row.values())):
                            self._fail(healthy.pop(index), step, recorder)
                        rows[index] = {"step": step, **row, SPEED: speed}
                    evaluate = step % plan.eval_every < stride or step == plan.steps
                    recorder.log(healthy, rows, collector if evaluate else None)
                    now = time.monotonic()
                    if now > save_due or step % plan.options.save_every < stride:
                        recorder.save(healthy, step, collector)
                        pause = max(
                            _SECONDS_BETWEEN_SAVES, (time.monotonic() - now) / _SAVING_SHARE
                        )
                        saved_step, save_due = step, time.monotonic() + pause
                    tick(0)
            except Stopped:
                self._status.steps |= {folder.seed: step for folder in healthy.values()}
            if step > saved_step:
                recorder.save(healthy, step, collector)

    def _start(self, folders: list[SeedFolder], step: int, fresh: bool) -> Collector:
        with self._activity("restoring games" if step else "starting") as tick, ExitStack() as held:
            if step:
                held.enter_context(self._experiment.snapshot_lock())
            snapshots = map(self._snapshot, folders) if step else None
            for folder in folders if fresh else ():
                folder.note_fresh_games()
            seeds = [folder.seed for folder in folders]
            return self._experiment.trainer.start(
                seeds, step, snapshots, fresh_games=fresh, tick=tick
            )

    def _score(self, folders: list[SeedFolder], step: int) -> None:
        with self._activity("final evaluation") as tick:
            weights = [folder.load_policy() for folder in folders]
            scores = self._experiment.evaluation.score(
                [folder.seed for folder in folders], step, weights, tick
            )
            for folder, score in zip(folders, scores, strict=True):
                if step < self._experiment.learns_from:
                    score["untrained"] = True
                folder.save_scores(score)

    def _snapshot(self, folder: SeedFolder) -> Named:
        return self._saved.pop(folder.seed, None) or folder.load()

    def _healthy(self, folders: Sequence[SeedFolder]) -> list[SeedFolder]:
        return [folder for folder in folders if folder.seed not in self._status.failures]

    def _fail(self, folder: SeedFolder, step: int, recorder: Recorder) -> None:
        cause = f"its loss or weights turned NaN or infinite at step {step:,}"
        self._status.failures[folder.seed] = cause
        self._status.say(f"Seed {folder.seed} stopped: {cause}.")
        recorder.note_failure(folder, cause)

    @contextmanager
    def _activity(self, name: str) -> Iterator[Tick]:
        """Show the progress of slow work other than training, which reports through the tick."""

        def tick(share: float) -> None:
            self._status.chores[id(self)] = (name, share)
            self._status.check()

        try:
            tick(0)
            yield tick
        finally:
            del self._status.chores[id(self)]
