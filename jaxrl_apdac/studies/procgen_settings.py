"""The settings of a run of the PPO family on Procgen."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from jaxrl_apdac.checks import check_range, choose
from jaxrl_apdac.envs.procgen import (
    ALL_LEVELS,
    GAMES,
    SPEC,
    SWITCHES,
    Levels,
    Procgen,
    choose_difficulty,
    fixed_levels,
)
from jaxrl_apdac.interface import InputError, MakeEnv
from jaxrl_apdac.runs.records import Record
from jaxrl_apdac.studies.on_policy_settings import Arena, OnPolicySettings

_LONGEST_EPISODE = 6000  # a checkpoint holds the actions of each game's current episode


@dataclass(frozen=True, kw_only=True)
class ProcgenSettings(OnPolicySettings):
    """These decide what is learned, so a run resumes only with the same ones."""

    difficulty: str = "easy"
    """easy or hard; in some games also extreme, memory, or exploration of one fixed level."""
    num_levels: int = 200
    """How many levels to train on. Tests use all later ones. With 0, both use every level."""
    start_level: int = 0
    """The first training level."""
    use_backgrounds: bool = True
    """Draw pictures behind the game, and not black."""
    restrict_themes: bool = False
    """Draw every level in the same theme."""
    use_monochrome_assets: bool = False
    """Draw plain rectangles in place of sprites."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "num_levels start_level", 0)
        if self.start_level + self.num_levels >= ALL_LEVELS.stop:
            raise InputError(
                f"--start-level plus --num-levels must be below {ALL_LEVELS.stop}, "
                "to leave levels for testing"
            )
        if self.start_level and not self.num_levels:
            raise InputError("--num-levels 0 plays every level, so --start-level must be 0")

    def resolve(self) -> Self:
        game = choose("game", self.env, GAMES)
        named = replace(self, env=game, difficulty=choose_difficulty(game, self.difficulty))
        if fixed := fixed_levels(game, named.difficulty):
            default = ProcgenSettings.start_level, ProcgenSettings.num_levels
            if (self.start_level, self.num_levels) not in (default, (fixed.start, len(fixed))):
                raise InputError(
                    "--difficulty exploration plays one fixed level, so leave out --start-level "
                    "and --num-levels"
                )
            named = replace(named, start_level=fixed.start, num_levels=len(fixed))
        return OnPolicySettings.resolve(named)

    def record(self) -> Record:
        """Without switches at their defaults, like the runs from before there were any."""
        usual = SWITCHES.keys() - self._switched().keys()
        return {name: value for name, value in super().record().items() if name not in usual}

    def run_name(self) -> str:
        mode = [] if self.difficulty == "easy" else [self.difficulty]
        return "-".join([super().run_name(), *mode, *(SWITCHES[name] for name in self._switched())])

    def levels(self) -> dict[str, Levels]:
        end = self.start_level + self.num_levels
        train = range(self.start_level, end) if self.num_levels else ALL_LEVELS
        sets = {"train": train, "test": range(end, ALL_LEVELS.stop)}
        fixed = fixed_levels(self.env, self.difficulty)
        return {
            name: Levels(self.env, self.difficulty, fixed or numbers, self._switched())
            for name, numbers in sets.items()
        }

    def _switched(self) -> dict[str, bool]:
        values = {name: getattr(self, name) for name in SWITCHES}
        return {name: on for name, on in values.items() if on != getattr(ProcgenSettings, name)}

    def arena(self, threads: int) -> Arena:
        levels = self.levels()
        sets: dict[str, MakeEnv] = {
            k: partial(Procgen, v, threads=threads) for k, v in levels.items()
        }
        ranges = {name: [own.numbers[0], own.numbers[-1]] for name, own in levels.items()}
        return Arena("procgen", SPEC, sets["train"], sets, {"levels": ranges}, _LONGEST_EPISODE)
