"""The settings of a run of the PPO family on Procgen."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from jaxrl_apdac.checks import check_range, choose
from jaxrl_apdac.envs.procgen import ALL_LEVELS, DIFFICULTIES, GAMES, SPEC, Levels, Procgen
from jaxrl_apdac.interface import InputError, MakeEnv
from jaxrl_apdac.studies.on_policy_settings import Arena, OnPolicySettings

_LONGEST_EPISODE = 6000  # a checkpoint holds the actions of each game's current episode


@dataclass(frozen=True, kw_only=True)
class ProcgenSettings(OnPolicySettings):
    """These decide what is learned, so a run resumes only with the same ones."""

    difficulty: str = "easy"
    """easy or hard."""
    num_levels: int = 200
    """How many levels to train on. Tests use all later ones. With 0, both use every level."""
    start_level: int = 0
    """The first training level."""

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
        difficulty = choose("difficulty", self.difficulty, DIFFICULTIES)
        named = replace(self, env=choose("game", self.env, GAMES), difficulty=difficulty)
        return OnPolicySettings.resolve(named)

    def run_name(self) -> str:
        return super().run_name() + ("" if self.difficulty == "easy" else f"-{self.difficulty}")

    def levels(self) -> dict[str, Levels]:
        end = self.start_level + self.num_levels
        train = range(self.start_level, end) if self.num_levels else ALL_LEVELS
        sets = {"train": train, "test": range(end, ALL_LEVELS.stop)}
        return {name: Levels(self.env, self.difficulty, numbers) for name, numbers in sets.items()}

    def arena(self, threads: int) -> Arena:
        levels = self.levels()
        sets: dict[str, MakeEnv] = {
            k: partial(Procgen, v, threads=threads) for k, v in levels.items()
        }
        ranges = {name: [own.numbers[0], own.numbers[-1]] for name, own in levels.items()}
        return Arena("procgen", SPEC, sets["train"], sets, {"levels": ranges}, _LONGEST_EPISODE)
