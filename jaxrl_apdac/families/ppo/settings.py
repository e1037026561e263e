"""The settings and presets of the PPO family, on Procgen and on Gymnasium environments."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Literal

from jaxrl_apdac.agents.daac import DAACConfig
from jaxrl_apdac.agents.on_policy import OnPolicyConfig
from jaxrl_apdac.base.checks import match
from jaxrl_apdac.base.config import Config, Count, Range, Value, Values, config_from
from jaxrl_apdac.base.interface import InputError, SettingError
from jaxrl_apdac.base.limits import LARGEST_COUNT
from jaxrl_apdac.base.method import Method
from jaxrl_apdac.envs.custom.gym_batch import GymGame
from jaxrl_apdac.envs.custom.gym_source import registered_code
from jaxrl_apdac.envs.procgen import (
    ALL_LEVELS,
    GAMES,
    SWITCHES,
    Levels,
    choose_difficulty,
    fixed_levels,
)
from jaxrl_apdac.families.family import Family
from jaxrl_apdac.families.methods import PROCGEN_METHODS
from jaxrl_apdac.networks.impala import blocks_by_stage
from jaxrl_apdac.runs.records import SettingValues
from jaxrl_apdac.training.settings import Settings

_FINE_TUNING_RAMP = 100_000
"""A policy file holds no optimiser and no reward scale. The rates stay low while those settle."""
_FAST: Values = {
    "steps": 2_000_000,
    "anneal_steps": 2_000_000,
    "eval_every": 100_000,  # a good policy's episodes are long, so more points would take a while
    "optimizer": "soap",
    "muon_rate": 0.012,
    "learning_rate": 1e-3,
    "num_envs": 32,
    "rollout_steps": 64,
    "minibatches": 8,
    "gamma": 0.99,
    "blocks": "0,1,1",  # the first stage's blocks cost the most, and more steps gain more
    # The network finds the agent by what its actions move, and looks at the game from there.
    "frame_stack": 2,
    "frame_difference": True,
    "pooling": "attention",
    "inverse_coef": 0.2,
    # Every method makes one pass over a rollout, and has the same settings on every game.
    "epochs": 1,
    "value_epochs": 1,
    "value_every": 1,
    "advantage_coef": 0.25,
    "order_coef": 0.001,
    "classifier_hidden": 0,
    "auxiliary_epochs": 1,
    "auxiliary_minibatches": 8,
}
_PRESETS: dict[str, Values] = {
    "paper": {},
    "fast": _FAST,
    "strong": {"width": 2.0, "pooling": "average"},
}
_ADDITIONS = {"memory": ("gru", "gru"), "level_replay": (True, "plr"), "augment": ("crop", "drac")}
"""The value of each setting that adds a word to a run's name, and that word."""
_RATES = {"muon_rate": "muon", "soap_rate": "soap"}
"""The step sizes that only one optimiser has."""
_GYMNASIUM_ONLY = ("bootstrap_time_limits", "subprocesses")
_MOST_CHOSEN_LEVELS = 10_000  # each choice reads them all
_registered = cache(GymGame)
"""Opening a game makes an environment, and a sweep asks for the same one many times."""


@dataclass(frozen=True, kw_only=True)
class RolloutConfig(Config):
    """Learning"""

    rollout_steps: Count = 256
    """How many steps each environment plays in an iteration."""
    bootstrap_time_limits: bool = False
    """Count the last frame's value at a time limit. Only Gymnasium has this, and turns it on."""
    frame_stack: Count = 1
    """How many of the latest frames the agent sees, side by side in the channels."""
    subprocesses: bool = False
    """Give each Gymnasium environment a process, if it is slow or cannot share one, or a thread."""


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(Config):
    """The network"""

    shared_stages: Annotated[int, Range(0, 3)] = 2
    """How many of the three stages policy and value share."""
    width: Annotated[float, Range(0.25, 64)] = 1.0
    """Multiplies the channels of every convolution, in steps of 0.25."""
    pooling: Literal["flatten", "average", "attention"] = "flatten"
    """Flatten the last feature map, average it, or add to that average the place it attends to."""
    embedding: Count = 256
    """Units of the dense layer before the heads."""
    blocks: str = "2,2,2"
    """How many residual blocks each of the three stages has."""
    memory: Literal["none", "gru"] = "none"
    """A recurrent layer after the embedding, which is cleared at the end of an episode."""
    frame_difference: bool = False
    """With --frame-stack 2, look at the newer frame and at what has changed since the older."""

    def __post_init__(self) -> None:
        super().__post_init__()
        blocks_by_stage(self.blocks)
        if self.width % 0.25:
            why = "so that attention can reduce its channels by 8"
            raise SettingError("width", f"must be a multiple of 0.25, {why}; got {self.width}")


@dataclass(frozen=True, kw_only=True)
class LevelConfig(Config):
    """Procgen's levels"""

    difficulty: str = "easy"
    """easy or hard. Some games also have extreme, memory, or exploration of one fixed level."""
    num_levels: Annotated[int, Range(0)] = 200
    """How many levels to train on. Tests use all later ones. With 0, both use every level."""
    start_level: Annotated[int, Range(0)] = 0
    """The first training level."""
    use_backgrounds: bool = True
    """Draw pictures behind the game, and not black."""
    restrict_themes: bool = False
    """Draw every level in the same theme."""
    use_monochrome_assets: bool = False
    """Draw plain rectangles in place of sprites."""
    level_replay: bool = False
    """Choose the training levels by Prioritized Level Replay (PLR), and not uniformly."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.start_level + self.num_levels >= ALL_LEVELS.stop:
            raise InputError(
                f"--start-level plus --num-levels must be below {ALL_LEVELS.stop}, "
                "to leave levels for testing"
            )
        if self.start_level and not self.num_levels:
            raise InputError("--num-levels 0 plays every level, so --start-level must be 0")

    def changed_switches(self) -> dict[str, bool]:
        values = {name: getattr(self, name) for name in SWITCHES}
        return {name: on for name, on in values.items() if on != getattr(LevelConfig, name)}

    def levels(self, game: str, first_test_level: int = 0) -> dict[str, Levels]:
        """The sets `train` and `test`."""
        end = self.start_level + self.num_levels
        train = range(self.start_level, end) if self.num_levels else ALL_LEVELS
        sets = {"train": train, "test": range(max(end, first_test_level), ALL_LEVELS.stop)}
        fixed = fixed_levels(game, self.difficulty)
        return {
            name: Levels(game, self.difficulty, fixed or numbers, self.changed_switches())
            for name, numbers in sets.items()
        }


def first_test_level(values: Values) -> int:
    """The first level past those that a run, and any policy that it started from, trained on."""
    end = int(str(values.get("start_level", 0))) + int(str(values.get("num_levels", 0)))
    return max(end, int(str(values.get("first_test_level", 0))))


class PPOFamily[Environment](Family[Environment]):
    """What holds for these methods on any environment."""

    command, table = "apdac", "PROCGEN"
    methods, default_method = PROCGEN_METHODS, "apdac"
    presets, paper_preset = _PRESETS, "paper"
    configs: tuple[type, ...] = (RolloutConfig, NetworkConfig)
    named_settings: Collection[str] = tuple(_ADDITIONS)

    def implied(self, values: Values) -> Values:
        """A preset gives up the parts that the user's stack or pooling leaves no use for."""
        stack, changes = values.get("frame_stack", 1), dict[str, Value]()
        if stack != 2:
            changes["frame_difference"] = False
        if stack == 1 or values.get("pooling", "attention") != "attention":
            changes["inverse_coef"] = None
        return {name: x for name, x in changes.items() if name in values}

    def refuse_idle(self, environment: Environment, values: Values, given: Values) -> None:
        for rate, optimizer in _RATES.items():
            if rate in given and values.get("optimizer") != optimizer:
                raise SettingError(rate, f"has no effect without --optimizer {optimizer}")
        if "augment_coef" in given and values.get("augment") == "none":
            raise SettingError("augment_coef", "has no effect without --augment crop")

    def complete(self, environment: Environment, values: Values, given: Values) -> Values:
        """A preset that anneals does so over the run's own budget, and fine-tuning is gentle."""
        iteration = int(str(values["num_envs"])) * int(str(values["rollout_steps"]))
        preset, changes = self.presets[str(values["preset"])], dict[str, Value]()
        anneals = "anneal_steps" in preset and values.get("anneal_steps") == preset["anneal_steps"]
        if anneals:
            changes["anneal_steps"] = min(max(int(str(values["steps"])), iteration), LARGEST_COUNT)
        if values.get("init_from"):
            changes["ramp_steps"] = _FINE_TUNING_RAMP
            # A policy that was annealed loses much of its score at the rates that it began with.
            for name in ("learning_rate", *_RATES) if anneals else ():
                usual = preset.get(name, getattr(OnPolicyConfig, name))
                if isinstance(rate := values.get(name), float) and rate == usual:
                    changes[name] = rate / 4
        return {name: x if name in given else changes.get(name, x) for name, x in values.items()}

    def record(self, environment: Environment, values: Values) -> SettingValues:
        idle = [rate for rate, optimizer in _RATES.items() if values.get("optimizer") != optimizer]
        idle += ["augment_coef"] if values.get("augment") == "none" else []
        return super().record(environment, {k: x for k, x in values.items() if k not in idle})

    def run_name(self, values: Values) -> str:
        additions = [word for name, (on, word) in _ADDITIONS.items() if values.get(name) == on]
        return "-".join([super().run_name(values), *additions])

    def check(self, settings: Settings[Environment]) -> None:
        config = settings.section(settings.method.config)
        rollouts = settings.section(RolloutConfig)
        config.check_batch(rollouts.rollout_steps)
        if settings.section(NetworkConfig).frame_difference and rollouts.frame_stack != 2:
            raise SettingError("frame_difference", "needs --frame-stack 2")
        if isinstance(config, DAACConfig) and settings.values.get("shared_stages"):
            raise InputError(
                f"--algo {settings.method.name} trains policy and value apart, so --shared-stages "
                "must be 0"
            )


class _Procgen(PPOFamily[str]):
    name, title = "procgen", "Procgen"
    configs = (*PPOFamily.configs, LevelConfig)
    env_help = (
        f"A Procgen game: {', '.join(GAMES)}. Or the id of a Gymnasium environment with images and "
        "discrete actions, written MODULE:ID if importing MODULE registers it."
    )
    builder = "jaxrl_apdac.families.ppo.build:build_procgen"
    player = "jaxrl_apdac.families.ppo.play:procgen_player"
    examples = GAMES
    named_settings = ("difficulty", *SWITCHES, *_ADDITIONS)
    shapeless_settings = (
        *("env", "num_levels", "start_level", "value_epochs", "value_every"),
        *("difficulty", *SWITCHES, "level_replay"),
    )

    def names(self) -> Collection[str]:
        return GAMES

    def find(self, env: object) -> str | None:
        return match(env, GAMES)

    def complete(self, environment: str, values: Values, given: Values) -> Values:
        difficulty = choose_difficulty(environment, str(values["difficulty"]))
        values = {**super().complete(environment, values, given), "difficulty": difficulty}
        if not (fixed := fixed_levels(environment, difficulty)):
            return values
        usual = LevelConfig.start_level, LevelConfig.num_levels
        if (values["start_level"], values["num_levels"]) not in (usual, (fixed.start, len(fixed))):
            raise InputError(
                "--difficulty exploration plays one fixed level, so leave out --start-level "
                "and --num-levels"
            )
        return {**values, "start_level": fixed.start, "num_levels": len(fixed)}

    def refuse_idle(self, environment: str, values: Values, given: Values) -> None:
        super().refuse_idle(environment, values, given)
        for name in filter(values.get, _GYMNASIUM_ONLY):
            raise SettingError(name, "has no effect on Procgen")

    def check(self, settings: Settings[str]) -> None:
        super().check(settings)
        levels = settings.section(LevelConfig)
        if levels.level_replay and settings.method.level_chooser:
            raise SettingError(
                "level_replay", f"would replace {settings.method.name}'s own chooser"
            )
        if levels.level_replay and not 0 < levels.num_levels <= _MOST_CHOSEN_LEVELS:
            raise SettingError("level_replay", f"needs 1 to {_MOST_CHOSEN_LEVELS:,} --num-levels")

    def implied(self, values: Values) -> Values:
        changes = dict(super().implied(values))
        if match(values["difficulty"], ["hard"]) is not None:
            changes["num_levels"] = 500
            if "steps" not in self.presets[str(values["preset"])]:
                changes["steps"] = 200_000_000
        return changes

    def inherited(self, environment: str, values: Values, source: SettingValues) -> SettingValues:
        first = first_test_level(source)
        return {"first_test_level": first} if first > first_test_level(values) else {}

    def paper_values(self, environment: str, method: Method, values: Values) -> Values:
        paper = super().paper_values(environment, method, values)
        return {**paper, **self.implied({**values, "preset": self.paper_preset})}

    def record(self, environment: str, values: Values) -> SettingValues:
        """A switch for the game's look is recorded only if it is not at its default."""
        usual = SWITCHES.keys() - config_from(LevelConfig, values).changed_switches().keys()
        usual.update(_GYMNASIUM_ONLY)
        return super().record(environment, {k: x for k, x in values.items() if k not in usual})

    def run_name(self, values: Values) -> str:
        levels = config_from(LevelConfig, values)
        mode = [] if levels.difficulty == "easy" else [levels.difficulty]
        look = [SWITCHES[name] for name in levels.changed_switches()]
        return "-".join([super().run_name(values), *mode, *look])


PROCGEN = _Procgen()


class _Gymnasium(PPOFamily[GymGame]):
    name, title = "gymnasium", "Gymnasium"
    env_help = "The id of a Gymnasium environment with images and discrete actions."
    builder = "jaxrl_apdac.families.ppo.build:build_gymnasium"
    player = "jaxrl_apdac.families.ppo.play:gymnasium_player"

    def names(self) -> Collection[str]:
        return ()

    def find(self, env: object) -> GymGame | None:
        """An id has a module, a namespace or a version. Without, it is likelier a misspelt game."""
        if isinstance(env, str):
            return _registered(env) if re.search(r"(?i)[:/]|-v\d+$", env) else None
        return GymGame(env) if callable(env) else env if isinstance(env, GymGame) else None

    def preset_values(self, environment: GymGame, preset: str) -> Values:
        return {**self.presets[preset], "bootstrap_time_limits": True}

    def check(self, settings: Settings[GymGame]) -> None:
        super().check(settings)
        if settings.method.level_chooser:
            raise InputError(f"{settings.method.name} chooses levels, which only Procgen has")

    def users_code(self, env: object, environment: GymGame) -> object:
        return registered_code(environment.id) if environment.id else env

    def record(self, environment: GymGame, values: Values) -> SettingValues:
        return super().record(environment, {**values, "gymnasium_id": environment.id})


GYMNASIUM = _Gymnasium()
