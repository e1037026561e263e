"""The settings of a Procgen run, and their published values."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

from jaxrl_apdac.agents.daac import DAACConfig
from jaxrl_apdac.agents.idaac import IDAACConfig
from jaxrl_apdac.agents.on_policy import OnPolicyConfig
from jaxrl_apdac.agents.ppo import PPOConfig
from jaxrl_apdac.checks import check_range, choose, flag
from jaxrl_apdac.envs.procgen import ALL_LEVELS, DIFFICULTIES, GAMES, Levels
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.runs.records import Record

_CONFIGS: dict[str, type[OnPolicyConfig]] = {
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


@dataclass(frozen=True, kw_only=True)
class ProcgenSettings(OnPolicyConfig):
    """These decide what is learned, so a run resumes only with the same ones."""

    env: str
    """One of Procgen's 16 games, such as bigfish."""
    algo: str = "apdac"
    """apdac, pdac (without attention), ppo, daac or idaac."""
    preset: str = "paper"
    """paper, or strong: double width and average pooling."""
    difficulty: str = "easy"
    """easy or hard."""
    num_levels: int = 200
    """How many levels to train on. Tests use all later ones. With 0, both use every level."""
    start_level: int = 0
    """The first training level."""
    rollout_steps: int = 256
    """Steps of each environment per iteration."""
    epochs: int | None = None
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
        check_range(self, "num_levels start_level", 0)
        check_range(self, "shared_stages", 0, 3)
        check_range(self, "width", 0.25, 64)
        self.check_batch(self.rollout_steps)
        if self.width is not None and self.width % 0.25:
            raise InputError(
                "--width must be a multiple of 0.25, so that attention can reduce its channels "
                f"by 8; got {self.width}"
            )
        if self.start_level + self.num_levels >= ALL_LEVELS.stop:
            raise InputError(
                f"--start-level plus --num-levels must be below {ALL_LEVELS.stop}, "
                "to leave levels for testing"
            )
        if self.start_level and not self.num_levels:
            raise InputError("--num-levels 0 plays every level, so --start-level must be 0")

    def resolve(self) -> Self:
        """With names spelled one way, and a value for every setting that the algorithm has."""
        named = replace(
            self,
            env=choose("game", self.env, GAMES),
            algo=choose("algorithm", self.algo, _CONFIGS),
            preset=choose("preset", self.preset, _PRESETS),
            difficulty=choose("difficulty", self.difficulty, DIFFICULTIES),
            pooling=self.pooling
            if self.pooling is None
            else choose("pooling", self.pooling, ("flatten", "average")),
        )
        defaults, given = _published(named.algo, named.env) | _PRESETS[named.preset], named.record()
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
        chosen = {name: value for name, value in asdict(self).items() if value is not None}
        return {"env": self.env, "algo": self.algo} | chosen

    def run_name(self) -> str:
        parts = (self.algo, self.preset, self.difficulty)
        return "-".join(part for part in parts if part not in ("paper", "easy"))

    def default_steps(self) -> int:
        return 25_000_000

    def departures(self) -> Record:
        paper = type(self)(env=self.env, algo=self.algo, preset="paper").resolve().record()
        return {
            name: {"value": value, "paper": paper[name]}
            for name, value in self.record().items()
            if value != paper[name] and name != "preset"
        }

    def agent_config(self) -> Any:
        config = _CONFIGS[self.algo]
        return config(**{field.name: getattr(self, field.name) for field in fields(config)})

    def levels(self) -> dict[str, Levels]:
        end = self.start_level + self.num_levels
        train = range(self.start_level, end) if self.num_levels else ALL_LEVELS
        sets = {"train": train, "test": range(end, ALL_LEVELS.stop)}
        return {name: Levels(self.env, self.difficulty, numbers) for name, numbers in sets.items()}


def _published(algo: str, game: str) -> Record:
    defaults = asdict(_CONFIGS[algo]())
    tuned = dict(zip(_TUNED, _BY_GAME.get(game, ()), strict=False))
    own = {name: tuned.get(name, value) for name, value in defaults.items()}
    return own | _NETWORK | _BY_ALGO.get(algo, {})
