"""The options of a training command that do not decide what is learned."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from jaxrl_apdac.config import Config, Count, CountFromZero, Range, SettingError
from jaxrl_apdac.training.hosts import Host

EpisodeCount = Annotated[int, Range(1, 1_000_000)]


@dataclass(frozen=True, kw_only=True)
class RunOptions(Config):
    """The run. These may change when it resumes."""

    seeds: Annotated[int, Range(1, 100_000)] = 1
    """How many seeds to train. They share all devices, and take turns if memory is short."""
    first_seed: CountFromZero = 0
    """The number of the first seed."""
    host: str | None = None
    """Write I/N to train only the share of the seeds that falls to host I of N, counted from 0."""
    steps: Count = 25_000_000
    """Environment steps for each seed, such as 25M or 500k, rounded down to whole iterations."""
    out: Path = Path("runs")
    """The run is written to OUT/ENV/NAME."""
    name: str | None = None
    """The run's name. By default it is the method's, with any other preset, mode or look."""
    eval_episodes: EpisodeCount = 100
    """How many episodes of each evaluation set a seed plays for its final score."""
    curve_episodes: EpisodeCount = 10
    """How many it plays for each point of the learning curves."""
    eval_every: Count | None = None
    """Steps between those points. By default it is a fiftieth of the run, and at least 16k."""
    save_every: Count = 1_000_000
    """Steps between checkpoints. One is also saved about every ten minutes, and on stopping."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The convolutions' precision; auto is bfloat16 on accelerators. Weights stay float32."""
    seed_batching: Literal["auto", "vmap", "map"] = "auto"
    """Whether one call handles all seeds (vmap) or one (map); auto chooses by the device."""
    fresh_games: bool = False
    """On resuming, begin new episodes. That is quicker, but not exact. Atari always does."""
    same_code: bool = False
    """Go on with a run although your code has changed, as the change makes no difference to it."""
    wandb: bool = False
    """Also send the curves to Weights & Biases, at each checkpoint."""
    dry_run: bool = False
    """Print the settings and the memory and disk that the run needs, and write nothing."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.host is not None:
            Host.parse(self.host)
        if self.name is not None and (self.name in ("", ".", "..") or {"/", "\0"} & set(self.name)):
            raise SettingError("name", f"must be the name of one folder, got {self.name!r}")

    def folder(self, env: str, default_name: str) -> Path:
        return self.out.expanduser() / env / (self.name or default_name)

    def seed_numbers(self) -> range:
        """The seeds of all hosts together."""
        return range(self.first_seed, self.first_seed + self.seeds)
