"""Writing a run: one locked folder per seed."""

import fcntl
import json
import os
import struct
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.ops.trees import Named
from jaxrl_apdac.runs import records
from jaxrl_apdac.runs.checkpoints import Checkpoints, HostCheckpoints
from jaxrl_apdac.runs.migrate import complete_checkpoint
from jaxrl_apdac.runs.policy_file import read_policy, write_policy
from jaxrl_apdac.runs.records import (
    METRICS,
    POLICY,
    RUN,
    SCORES,
    PolicyHeader,
    Row,
    RunRecord,
    Scores,
    Start,
    read_metrics,
    write_atomically,
)
from jaxrl_apdac.runs.stored import SeedContents, check_network, check_settings, seeds_of

_LOCK = ".lock"
_OF_A_START = tuple(Start.__annotations__)


class MetricsLog:
    def __init__(self, seed: Path, step: int) -> None:
        """Continue after `step`, dropping any rows that a killed run wrote beyond it."""
        # With no checkpoint, a row for step 0 is written again too.
        rows = [row for row in read_metrics(seed)[0] if step and row["step"] <= step]
        self._path = seed / METRICS
        write_atomically(self._path, b"".join(map(_line, rows)))

        board = seed / "tensorboard"
        board.mkdir(exist_ok=True)
        for old in board.glob("events.out.tfevents.*.jaxrl_apdac"):
            old.unlink()
        self._board = board / f"events.out.tfevents.{time.time_ns()}.jaxrl_apdac"
        self._write_events(rows)

    def append(self, row: Row) -> None:
        with self._path.open("ab") as file:
            file.write(_line(row))
        self._write_events([row])

    def sync(self) -> None:
        """Make the rows as durable as the checkpoint that follows them."""
        with self._path.open("ab") as file:
            os.fsync(file.fileno())

    def _write_events(self, rows: Iterable[Row]) -> None:
        with self._board.open("ab") as file:
            file.writelines(map(_event, rows))


class SeedFolder:
    """One seed's files. Only the holder of its lock makes one.

    The records of an earlier command change only once this one has something to add to them.
    """

    def __init__(self, path: Path, seed: int, run: RunRecord) -> None:
        self.path, self.seed = path, seed
        kind = HostCheckpoints if jax.process_count() > 1 else Checkpoints
        self._checkpoints = kind(path / records.CHECKPOINTS)
        self._given: RunRecord = {"format_version": records.FORMAT_VERSION, "seed": seed, **run}
        self._run: dict[str, Any] = {}
        """What `run.json` holds now, with any fields that a later release has added."""
        self._log: MetricsLog | None = None
        self._fresh_games: list[int] = []
        self.step = 0
        """Of the newest checkpoint, or of the score if the seed was already finished."""
        self.on_saved: Callable[[Path, int], None] = lambda path, step: None
        """Hears whenever the files up to a step are final."""

    def resume(
        self, warn: Callable[[str], None], weights: Callable[[Named], Named]
    ) -> Named | None:
        """Find the seed's step, mend what can be mended, and return any checkpoint to train from.

        `weights` takes the policy's out of a checkpoint.
        """
        stored, budget = SeedContents.read(self.path), self._given["steps"]
        stored.check(self.seed, self._given)
        try:
            checkpoint, arrays = (
                self._checkpoints.load_newest(warn) if stored.checkpoint else (0, {})
            )
        except InputError:
            if not stored.is_finished(budget):
                raise
            warn(f"{self.path} is finished, but cannot be extended: its checkpoints are damaged.")
            checkpoint, arrays = 0, {}
        stored = replace(stored, checkpoint=checkpoint)
        self._stored, self._run, self.step = stored, dict(stored.run or {}), stored.step(budget)
        if not self.step:
            self._begin()
        else:
            if not stored.run:
                self._restore_run(warn)
            if mend := stored.can_mend_policy:
                self._save_policy(stored.checkpoint, weights(arrays))
            # A kill between a checkpoint and its policy leaves an older one, which is no damage.
            if not stored.policy:
                outcome = "it is written again" if mend else "no checkpoint can restore it"
                warn(f"{self.path / POLICY} was missing or damaged; {outcome}.")
            rows, _ = records.read_metrics(self.path)
            if missing := records.missing_rows(rows, self._given["settings"], self.step):
                warn(f"{self.path / METRICS} lacks {missing}, so its curves have a gap.")
            if same_code := self._given.get("same_code"):
                self._amend(same_code=same_code)
        self.on_saved(self.path, self.step)
        return complete_checkpoint(arrays, self._given["study"]) if 0 < self.step < budget else None

    def load(self) -> Named:
        return complete_checkpoint(self._checkpoints.load(self.step), self._given["study"])

    def load_policy(self) -> Named:
        weights, header = read_policy(self.path / POLICY)
        if header["step"] != self.step:
            raise InputError(f"{self.path} no longer has the weights of step {self.step:,}")
        return weights

    def log(self, row: Row) -> None:
        self._begin().append(row)

    def save(self, step: int, arrays: Named, weights: Named, *, hurry: bool = False) -> None:
        self._begin().sync()
        self._checkpoints.save(step, arrays, hurry=hurry)
        self.step = step
        self._save_policy(step, weights)
        self.on_saved(self.path, step)

    def is_scored(self) -> bool:
        return self._stored.is_scored(self._given["steps"], self._given["evaluation"]["episodes"])

    def save_scores(self, scores: Scores) -> None:
        if not self._log:
            self._keep_result()
            self._log = MetricsLog(self.path, self.step)
        episodes = {"episodes": self._given["evaluation"]["episodes"]}
        self._amend(steps=self.step, evaluation=self._run["evaluation"] | episodes, failure=None)
        records.write_json(self.path / SCORES, {"step": self.step, **scores})
        self.on_saved(self.path, self.step)

    def note_fresh_games(self) -> None:
        """Before anything is logged."""
        self._fresh_games = [self.step]

    def note_failure(self, cause: str) -> None:
        self._begin()
        self._amend(failure=cause)

    def _begin(self) -> MetricsLog:
        """Record that this command trains the seed. Work after its step is being done again."""
        if not self._log:
            self._keep_result()
            earlier = self._run
            last = {"start_step": 0} | {key: earlier[key] for key in _OF_A_START if key in earlier}
            starts = [*earlier.get("earlier_starts", []), last]
            restarts = [step for step in earlier.get("fresh_games", []) if step < self.step]
            self._run = dict(self._given)
            self._amend(
                start_step=self.step,
                earlier_starts=[start for start in starts if start["start_step"] < self.step],
                fresh_games=restarts + self._fresh_games,
                failure=None,
            )
            self._log = MetricsLog(self.path, self.step)
        return self._log

    def _keep_result(self) -> None:
        """Copy the result of a smaller budget, before any of its files change."""
        scored = self._stored.scored_step
        if 0 < scored < self._given["steps"]:
            (kept := records.earlier_path(self.path, scored)).mkdir(parents=True, exist_ok=True)
            # Once a larger budget has begun, only the score is still that of the result.
            names = [SCORES, METRICS, POLICY, RUN] if self._run["steps"] == scored else [SCORES]
            for name in names:
                if (self.path / name).exists():
                    records.write_atomically(kept / name, (self.path / name).read_bytes())

    def _restore_run(self, warn: Callable[[str], None]) -> None:
        """The policy's header has vouched for the settings. How they were run is not known."""
        known = {key: value for key, value in self._given.items() if key not in _OF_A_START}
        sets = self._stored.scores["returns"] if self._stored.scores else {}
        evaluation = {k: v for k, v in self._given["evaluation"].items() if k in ("levels", "sets")}
        if sets and "sets" in evaluation:
            evaluation["sets"] = list(sets)
        evaluation |= {"episodes": min(map(len, sets.values()))} if sets else {}
        steps = max(self._stored.scored_step, self._stored.policy_step)
        self._amend(**known | {"steps": steps, "evaluation": evaluation})
        warn(f"{self.path / RUN} was missing; it is written again from the policy's settings.")

    def _save_policy(self, step: int, weights: Named) -> None:
        run = self._given
        header = PolicyHeader(
            study=run["study"],
            seed=self.seed,
            settings=run["settings"],
            network=run["network"],
            step=step,
        )
        if "origin" in run:
            header["origin"] = run["origin"]
        write_policy(self.path / POLICY, weights, header)

    def _amend(self, **fields: object) -> None:
        self._run = self._run | fields
        records.write_json(self.path / RUN, self._run)


def check_unlocked(folder: Path, seeds: Sequence[int]) -> None:
    wanted = {records.seed_path(folder, seed).name for seed in seeds}
    for path in seeds_of(folder):
        if path.name in wanted and (path / _LOCK).exists():
            with ExitStack() as closing:
                _lock(path, closing)


@contextmanager
def open_seeds(folder: Path, seeds: Sequence[int], run: RunRecord) -> Iterator[list[SeedFolder]]:
    """Lock the seeds' folders. The system frees a lock when its process ends, however it does."""
    paths = {seed: records.seed_path(folder, seed) for seed in seeds}
    with ExitStack() as closing:
        # Existing folders first, so that a refused second writer has created nothing.
        for path in sorted(paths.values(), key=lambda path: not path.exists()):
            _lock(path, closing)
        check_settings(folder, run["settings"], {})
        check_network(folder, run)
        yield [SeedFolder(path, seed, run) for seed, path in paths.items()]


def _lock(seed: Path, closing: ExitStack) -> None:
    try:
        seed.mkdir(parents=True, exist_ok=True)
        lock = closing.enter_context((seed / _LOCK).open("a"))
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError(
            f"another process is training {seed}. Wait for it, or change --first-seed or --name."
        ) from None
    except OSError as error:
        raise InputError(f"cannot write to {seed}: {error.strerror}. Change --out.") from None


def _event(row: Row) -> bytes:
    """Encode a row as a TFRecord. TensorBoardX's writer would keep a file open for every seed."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    tags = [tag for tag in row if tag != "step" and isinstance(row[tag], int | float)]
    summary = {"value": [{"tag": tag, "simple_value": row[tag]} for tag in tags]}
    data = Event(wall_time=time.time(), step=row["step"], summary=summary).SerializeToString()
    parts = (struct.pack("<Q", len(data)), data)
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)


def _line(row: Row) -> bytes:
    return (json.dumps(row) + "\n").encode()
