"""The checked settings of one run, and the options that do not decide what is learned."""

import sys
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from jaxrl_apdac.base.code_digest import digest_of_code
from jaxrl_apdac.base.config import Config, Count, CountFromZero, Range, Values, config_from
from jaxrl_apdac.base.interface import SettingError
from jaxrl_apdac.base.limits import LARGEST
from jaxrl_apdac.base.method import Method
from jaxrl_apdac.networks.descriptions import Description
from jaxrl_apdac.ops.trees import Named
from jaxrl_apdac.runs.records import Departure, InitialPolicy, Origin, SettingValues
from jaxrl_apdac.training.execution import Host

EpisodeCount = Annotated[int, Range(1, LARGEST["eval_episodes"])]


@dataclass(frozen=True, kw_only=True)
class RunOptions(Config):
    """The run. These may change when it resumes."""

    seeds: Annotated[int, Range(1, LARGEST["seeds"])] = 1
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


class InitialWeights(NamedTuple):
    """The policy that `--init-from` names."""

    weights: Named
    network: Description
    record: InitialPolicy
    settings: SettingValues
    """Those of the run that trained it."""
    digest: str
    """The settings record this in place of the path, so the file may move."""
    is_lost: bool = False
    """The policy has changed or gone since the run began. The weights are then the run's own."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Settings[Environment]:
    """A family of environments makes these from flags. That is quick, and touches no device."""

    family: str
    """The family's name in `run.json`."""
    environment: Environment
    """What the family needs to make environments: a game's name, or a task."""
    method: Method
    values: Values
    """`env`, `algo`, `preset` and every other setting that decides what this method learns."""
    recorded: SettingValues
    """Those values as `run.json` holds them. A run resumes only with the same."""
    departures: dict[str, Departure]
    """The recorded values that are not the paper's."""
    options: RunOptions
    default_name: str
    """Of the run's folder, where `--name` gives none."""
    declared_defaults: Values = field(default_factory=dict)
    """What a stored run is taken to have had for a setting that it does not record."""
    origin: Origin = field(default_factory=Origin)
    initial: InitialWeights | None = None
    flags: Collection[str] = ()
    """The settings that were given as flags."""
    chosen: Collection[str] = ()
    """Those, and the settings whose defaults come from a user's method."""
    adopted: Values = field(default_factory=dict)
    """Today's defaults of the settings in which a stored run keeps others."""
    users_environment: object = None
    """What the user gave to make the environment, if it is not a built-in one."""
    read: set[str] = field(default_factory=set)
    """The fields of its config that a user's method has read so far."""

    def section[Section](self, config: type[Section]) -> Section:
        """One group of the settings. A setting that the method omits has its default there."""
        return config_from(config, self.values)

    def agent_config(self) -> Any:
        """The method's section. For a user's method, it notes in `read` which fields are used."""
        config = self.method.config
        return self.section(_noting_reads(config, self.read) if self.method.users_code else config)

    @property
    def code(self) -> dict[str, str]:
        """A digest of each part that is a user's own."""
        digests = {}
        if self.method.users_code:
            digests["method"] = digest_of_code(*self.method.users_code)
        if (env := self.users_environment) is not None:
            is_id = "gymnasium_id" in self.recorded  # An installed game is not the user's code.
            digests["environment"] = digest_of_code(env, installed_too=not is_id)
        return digests

    @property
    def env(self) -> str:
        return str(self.values["env"])

    @property
    def folder(self) -> Path:
        return self.options.folder(self.env, self.default_name)

    @property
    def budget(self) -> int:
        """The steps that each seed trains for, which are a whole number of iterations."""
        iteration = int(self.recorded["num_envs"]) * int(self.recorded["rollout_steps"])
        return max(1, self.options.steps // iteration) * iteration


def _noting_reads(config: type[Any], read: set[str]) -> type[Any]:
    def note(self: object, name: str) -> object:
        if sys._getframe(1).f_code.co_name not in ("__post_init__", "replace", "_replace"):
            read.add(name)
        return object.__getattribute__(self, name)

    return type(config.__name__, (config,), {"__getattribute__": note, "__module__": __name__})
