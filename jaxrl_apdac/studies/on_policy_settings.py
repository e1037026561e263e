"""The settings of a run of the PPO family, and their published values."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, NamedTuple, Self

from jaxrl_apdac.agents.on_policy.daac import DAACConfig
from jaxrl_apdac.agents.on_policy.idaac import IDAACConfig
from jaxrl_apdac.agents.on_policy.learner import OnPolicyConfig
from jaxrl_apdac.agents.on_policy.ppo import PPOConfig
from jaxrl_apdac.checks import check_range, choose, flag
from jaxrl_apdac.interface import EnvSpec, InputError, MakeEnv
from jaxrl_apdac.runs.records import Record
from jaxrl_apdac.studies.study import flag_values

CONFIGS: dict[str, type[OnPolicyConfig]] = {
    "apdac": PPOConfig,
    "pdac": PPOConfig,
    "ppo": PPOConfig,
    "daac": DAACConfig,
    "idaac": IDAACConfig,
}
_NETWORK = {"width": 1.0, "pooling": "flatten", "shared_stages": 2}
_BY_ALGO = {
    "ppo": {"epochs": 3, "shared_stages": 3},
    "daac": {"shared_stages": 0},
    "idaac": {"shared_stages": 0},
}
_PRESETS: dict[str, Record] = {"paper": {}, "strong": {"width": 2.0, "pooling": "average"}}

# From github.com/rraileanu/idaac. The other ten games use the configs' defaults.
_TUNED = ("value_epochs", "value_every", "advantage_coef", "order_coef", "classifier_hidden")
_BY_GAME = {
    "bigfish": (9, 32, 0.05, 0.01, 4),
    "chaser": (1, 1, 0.15, 0.001, 0),
    "climber": (9, 1, 0.05, 0.001, 64),
    "dodgeball": (9, 32, 0.25, 0.001, 64),
    "miner": (9, 32, 0.25, 0.1, 64),
    "plunder": (1, 8, 0.3, 0.1, 0),
}


class Arena(NamedTuple):
    """Where a run trains and is scored."""

    study: str
    spec: EnvSpec
    training: MakeEnv
    sets: dict[str, MakeEnv]
    """Of the final score. The curve follows `test`."""
    evaluation: Record
    """What `run.json` says of them."""
    snapshot_bytes: int
    """Of one environment, at most."""


@dataclass(frozen=True, kw_only=True)
class OnPolicySettings(OnPolicyConfig, ABC):
    env: str
    """One of Procgen's 16 games, such as bigfish, or a Gymnasium id, which may be MODULE:ID."""
    algo: str = "apdac"
    """apdac, pdac (without attention), ppo, daac or idaac."""
    preset: str = "paper"
    """paper, or strong: double width and average pooling."""
    rollout_steps: int = 256
    """Steps of each environment per iteration."""
    epochs: int | None = None  # type: ignore[assignment]
    """Passes over each rollout. Default: 3 for ppo, else 1."""
    value_coef: float | None = None
    """Weight of the value loss, except in daac and idaac. Default: 0.5."""
    width: float | None = None
    """Multiplies every convolution's channels, in steps of 0.25. Default: the preset's."""
    pooling: str | None = None
    """flatten the last feature map, or take its average. Default: the preset's."""
    shared_stages: int | None = None
    """Stages that policy and value share, 0 to 3. Default: 3 for ppo, 2 for pdac and apdac."""
    embedding: int = 256
    """Units of the dense layer before the heads."""
    value_epochs: int | None = None
    """daac, idaac: passes of the value network. Default: the game's published value."""
    value_every: int | None = None
    """daac, idaac: iterations between value phases. Default: the game's."""
    advantage_coef: float | None = None
    """daac, idaac: weight of the advantage loss. Default: the game's."""
    order_coef: float | None = None
    """idaac: weight of the order loss. Default: the game's."""
    classifier_hidden: int | None = None
    """idaac: hidden units of the order classifier, 0 for linear. Default: the game's."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "rollout_steps embedding", 1)
        check_range(self, "shared_stages", 0, 3)
        check_range(self, "width", 0.25, 64)
        self.check_batch(self.rollout_steps)
        if self.width is not None and self.width % 0.25:
            raise InputError(
                "--width must be a multiple of 0.25, so that attention can reduce its channels "
                f"by 8; got {self.width}"
            )

    def resolve(self) -> Self:
        """With names spelled one way, and a value for every setting that the algorithm has."""
        named = replace(
            self,
            algo=choose("algorithm", self.algo, CONFIGS),
            preset=choose("preset", self.preset, _PRESETS),
            pooling=self.pooling
            if self.pooling is None
            else choose("pooling", self.pooling, ("flatten", "average")),
        )
        defaults, given = (
            _published(named.algo, named.env) | _PRESETS[named.preset],
            flag_values(named),
        )
        for name in (field.name for field in fields(self) if field.default is None):
            if name in given and name not in defaults:
                raise InputError(f"{flag(name)} does not apply to --algo {named.algo}")
        resolved = replace(named, **(defaults | given))
        if isinstance(resolved.agent_config(), DAACConfig) and resolved.shared_stages:
            raise InputError(
                f"--algo {named.algo} trains policy and value apart, so --shared-stages must be 0"
            )
        return resolved

    def record(self) -> Record:
        return {"env": self.env, "algo": self.algo} | flag_values(self)

    def run_name(self) -> str:
        return self.algo + ("" if self.preset == "paper" else f"-{self.preset}")

    def default_steps(self) -> int:
        return 25_000_000

    def departures(self) -> Record:
        paper = {f.name: f.default for f in fields(self)} | _published(self.algo, self.env)
        return {
            name: {"value": value, "paper": paper[name]}
            for name, value in flag_values(self).items()
            if value != paper[name] and name not in ("env", "algo", "preset")
        }

    def agent_config(self) -> Any:
        config = CONFIGS[self.algo]
        return config(**{field.name: getattr(self, field.name) for field in fields(config)})

    @abstractmethod
    def arena(self, threads: int) -> Arena: ...


def _published(algo: str, game: str) -> Record:
    defaults = asdict(CONFIGS[algo]())
    tuned = dict(zip(_TUNED, _BY_GAME.get(game, ()), strict=False))
    own = {name: tuned.get(name, value) for name, value in defaults.items()}
    return own | _NETWORK | _BY_ALGO.get(algo, {})
