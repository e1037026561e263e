"""Writing a run: one locked folder per seed."""

import fcntl
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import jax

from jaxrl_apdac.checks import flag
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.ops.trees import Named
from jaxrl_apdac.runs import records
from jaxrl_apdac.runs.checkpoints import Checkpoints
from jaxrl_apdac.runs.lone_checkpoints import LoneCheckpoints
from jaxrl_apdac.runs.metrics import MetricsLog
from jaxrl_apdac.runs.policy_file import write_policy
from jaxrl_apdac.runs.records import Record

_CHECKPOINTS, _LOCK = "checkpoints", ".lock"


class SeedFolder:
    """One seed's files. Only the holder of its lock makes one."""

    def __init__(self, path: Path, seed: int, run: Record, closing: ExitStack) -> None:
        self.path, self.seed, self._closing = path, seed, closing
        kind = LoneCheckpoints if jax.process_count() > 1 else Checkpoints
        self._checkpoints = kind(path / _CHECKPOINTS)
        earlier = records.read_run(path) if (path / records.RUN).exists() else {}
        self._run = {"format_version": records.FORMAT_VERSION, "seed": seed, **run}
        self._run |= {"fresh_games": earlier.get("fresh_games", []), "failure": None}
        self.step = 0
        """Of the newest checkpoint."""
        self.on_saved: Callable[[Path, int], None] = lambda path, step: None
        """Hears whenever the files up to a step are final."""

    def resume(self, warn: Callable[[str], None]) -> Named | None:
        """Go back to the newest readable checkpoint, and return it."""
        self.step, arrays = self._checkpoints.load_newest(warn)
        self._amend(steps=max(self._run["steps"], self.step))
        self._log = MetricsLog(self.path, self.step)
        self._closing.callback(_close_quietly, self._log)
        self.on_saved(self.path, self.step)
        return arrays

    def load(self) -> Named:
        return self._checkpoints.load(self.step)

    def log(self, row: Record) -> None:
        self._log.append(row)

    def save(self, step: int, arrays: Named, weights: Named) -> None:
        self._log.sync()
        self._checkpoints.save(step, arrays)
        self.step = step
        self.save_policy(weights)
        self.on_saved(self.path, step)

    def save_policy(self, weights: Named) -> None:
        header = {key: self._run[key] for key in ("study", "seed", "settings", "network")}
        write_policy(self.path / records.POLICY, weights, header | {"step": self.step})

    def is_scored(self) -> bool:
        return is_scored(self.path, self.step, self._run)

    def save_scores(self, scores: Record) -> None:
        records.write_json(self.path / records.SCORES, {"step": self.step} | scores)
        self.on_saved(self.path, self.step)

    def note_fresh_games(self) -> None:
        self._amend(fresh_games=sorted({*self._run["fresh_games"], self.step}))

    def note_failure(self, cause: str) -> None:
        self._amend(failure=cause)

    def _amend(self, **fields: object) -> None:
        self._run |= fields
        records.write_json(self.path / records.RUN, self._run)


def saved_steps(folder: Path, seeds: Sequence[int]) -> dict[int, int]:
    """The step of each seed's newest checkpoint, or 0."""
    return dict.fromkeys(seeds, 0) | {
        seed: max(Checkpoints(path / _CHECKPOINTS).steps(), default=0)
        for seed, path in _existing(folder, seeds).items()
    }


def is_scored(seed: Path, step: int, run: Record) -> bool:
    return records.scored_step(seed, run["evaluation"]["episodes"]) == step


def check_unlocked(folder: Path, seeds: Sequence[int]) -> None:
    for path in _existing(folder, seeds).values():
        if (path / _LOCK).exists():
            with ExitStack() as closing:
                _lock(path, closing)


def check_settings(folder: Path, run: Record) -> None:
    """Refuse to put seeds that learn differently into one run."""
    for path in records.find_seeds(folder, recursive=False):
        saved, given = records.read_run(path)["settings"], run["settings"]
        changes = [
            f"{flag(name)} was {saved.get(name)}, now {given.get(name)}"
            for name in saved | given
            if saved.get(name) != given.get(name)
        ]
        if changes:
            raise InputError(
                f"{path} was trained with other settings: {'; '.join(changes)}. "
                "Repeat them to resume, or start another run with --name."
            )


@contextmanager
def open_seeds(folder: Path, seeds: Sequence[int], run: Record) -> Iterator[list[SeedFolder]]:
    """Lock the seeds' folders. The system frees a lock when its process ends, however it does."""
    paths = {seed: records.seed_path(folder, seed) for seed in seeds}
    with ExitStack() as closing:
        # Existing folders first, so that a refused second writer has created nothing.
        for path in sorted(paths.values(), key=lambda path: not path.exists()):
            _lock(path, closing)
        check_settings(folder, run)
        yield [SeedFolder(path, seed, run, closing) for seed, path in paths.items()]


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


def _existing(folder: Path, seeds: Sequence[int]) -> dict[int, Path]:
    names = {path.name for path in folder.glob("seed-*")}
    paths = {seed: records.seed_path(folder, seed) for seed in seeds}
    return {seed: path for seed, path in paths.items() if path.name in names}


def _close_quietly(log: MetricsLog) -> None:
    with suppress(OSError):  # only a write that already failed, and was reported, is left to flush
        log.close()
