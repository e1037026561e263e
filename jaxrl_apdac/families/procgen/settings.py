"""The settings of a run of the PPO family, beside those of its agent."""

from dataclasses import dataclass
from typing import Annotated, Literal

from jaxrl_apdac.config import Config, Count, Range, SettingError, Values
from jaxrl_apdac.envs.procgen import ALL_LEVELS, SWITCHES, Levels, fixed_levels
from jaxrl_apdac.interface import InputError


@dataclass(frozen=True, kw_only=True)
class RolloutConfig(Config):
    """Learning"""

    rollout_steps: Count = 256
    """How many steps each environment plays in an iteration."""
    bootstrap_time_limits: bool = False
    """Count the last frame's value at a time limit. Only Gymnasium has this, and turns it on."""


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(Config):
    """The network"""

    shared_stages: Annotated[int, Range(0, 3)] = 2
    """How many of the three stages policy and value share."""
    width: Annotated[float, Range(0.25, 64)] = 1.0
    """Multiplies the channels of every convolution, in steps of 0.25."""
    pooling: Literal["flatten", "average"] = "flatten"
    """Whether the last feature map is flattened or averaged."""
    embedding: Count = 256
    """Units of the dense layer before the heads."""

    def __post_init__(self) -> None:
        super().__post_init__()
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
