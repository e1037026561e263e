"""What every study gives the training command, and the options that all of them take."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from jaxrl_apdac.checks import check_range, flag
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.runs.records import Record
from jaxrl_apdac.training.hosts import Host
from jaxrl_apdac.training.job import Job
from jaxrl_apdac.training.machine import Memory

_MOST_SEEDS = 100_000
MOST_EPISODES = 1_000_000
NOT_A_FLAG = {"flag": False}
"""The metadata of a settings field that holds an object from the user's program."""


def flag_values(settings: Any) -> Record:
    """The fields of a settings dataclass that are flags, and are set."""
    own = {f.name: getattr(settings, f.name) for f in fields(settings) if f.metadata != NOT_A_FLAG}
    return {name: value for name, value in own.items() if value is not None}


class Settings(Protocol):
    """What decides what is learned, with a value for every setting that applies."""

    def record(self) -> Record: ...

    def run_name(self) -> str:
        """The default name of the run's folder."""

    def default_steps(self) -> int: ...


def check_counts(settings: Settings) -> None:
    """Arrays are sized and indexed with 32 bits."""
    for name, value in settings.record().items():
        if isinstance(value, int) and value >= 2**31:
            raise InputError(f"{flag(name)} must be at most {2**31 - 1}, got {value}")


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """These may change when a run resumes."""

    seeds: int = 1
    """How many seeds to train. They share all devices, in waves if memory is short."""
    first_seed: int = 0
    """The number of the first one."""
    host: str | None = None
    """I/N, from 0/N: train only the I-th of N hosts' seeds. Default: JAX's process, as on a pod."""
    steps: int | None = None
    """Per seed, such as 25M or 500k, rounded down to whole iterations. Default: the paper's."""
    out: Path = Path("runs")
    """Runs go to OUT/ENV/NAME."""
    name: str | None = None
    """Default: the algorithm, with any other preset, difficulty or look."""
    eval_episodes: int = 100
    """Episodes per seed and set in the final score."""
    curve_episodes: int = 10
    """Episodes per seed at each point of the test curve."""
    eval_every: int | None = None
    """Steps between those points. Default: a fiftieth of the run, but at least 16k."""
    save_every: int = 1_000_000
    """Steps between checkpoints. One is also due every ten minutes, and on stopping."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the convolutions; auto is bfloat16 on accelerators. Weights and losses are float32."""
    seed_batching: Literal["auto", "vmap", "map"] = "auto"
    """Whether one call handles all seeds or one; auto chooses by the kind of device."""
    fresh_games: bool = False
    """On resuming, begin new episodes instead of replaying the old. Quicker, but not exact."""
    wandb: bool = False
    """Also send the curves to Weights & Biases, at each checkpoint."""
    dry_run: bool = False
    """Print the settings and the memory and disk needed, and write nothing."""

    def __post_init__(self) -> None:
        check_range(self, "seeds steps eval_episodes curve_episodes eval_every save_every", 1)
        check_range(self, "eval_episodes curve_episodes", 1, MOST_EPISODES)
        check_range(self, "first_seed", 0, 2**31 - 1)
        check_range(self, "seeds", 1, _MOST_SEEDS)
        if self.host is not None:
            Host.parse(self.host)
        if self.name is not None and not _is_folder_name(self.name):
            raise InputError(f"--name must be the name of one folder, got {self.name!r}")

    def seed_numbers(self) -> range:
        """Of all hosts."""
        return range(self.first_seed, self.first_seed + self.seeds)

    def folder(self, settings: Settings) -> Path:
        env: str = settings.record()["env"]
        return self.out.expanduser() / env / (self.name or settings.run_name())

    def budget(self, settings: Settings) -> int:
        """Steps per seed, in whole iterations."""
        values = settings.record()
        stride: int = values["num_envs"] * values["rollout_steps"]
        return max(1, (self.steps or settings.default_steps()) // stride) * stride


def _is_folder_name(name: str) -> bool:
    return name not in ("", ".", "..") and not {"/", "\0"} & set(name)


class Study(NamedTuple):
    job: Job
    settings: Settings
    record: Record
    """The study's part of `run.json`."""
    memory: Callable[[int], Memory]
    """What that many seeds need when they train at once on one device."""
    disk: int
    """Bytes of one seed's folder at its largest, for this run's budget."""
    remedy: str
    """What to change if one seed needs too much memory."""
    steps_per_core_second: float
    """A rough guess for a CPU, to warn of runs that would take days."""
    short_run: str
    """Flags for a run that takes minutes on a CPU."""
    prepare: Callable[[], object] = lambda: None
    """Slow work on the inputs. It follows all checks, and precedes any writing to the run."""


def seed_disk(snapshot: int, policy: int, iterations: int) -> int:
    """Two kept checkpoints and one being written, the policy and its successor, and the rows."""
    return 3 * snapshot + 2 * policy + 2000 * iterations + 10**6  # and the small files
