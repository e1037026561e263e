"""Gymnasium environments as a family. They are trained just as Procgen is."""

import re
from collections.abc import Collection
from functools import cache

from jaxrl_apdac.config import Values
from jaxrl_apdac.envs.custom.gym_game import GymGame
from jaxrl_apdac.envs.custom.gym_source import registered_code
from jaxrl_apdac.families.procgen.family import PPOFamily
from jaxrl_apdac.runs.schema import SettingValues

_registered = cache(GymGame)
"""Opening a game makes an environment, and a sweep asks for the same one many times."""


class _Gymnasium(PPOFamily[GymGame]):
    study, title = "gymnasium", "Gymnasium"
    env_help = "The id of a Gymnasium environment with images and discrete actions."
    benchmarked = False

    def names(self) -> Collection[str]:
        return ()

    def find(self, env: object) -> GymGame | None:
        """An id has a module, a namespace or a version. Without, it is likelier a misspelt game."""
        if isinstance(env, str):
            return _registered(env) if re.search(r"(?i)[:/]|-v\d+$", env) else None
        return GymGame(env) if callable(env) else env if isinstance(env, GymGame) else None

    def preset_values(self, environment: GymGame, preset: str) -> Values:
        return {**self.presets[preset], "bootstrap_time_limits": True}

    def users_code(self, env: object, environment: GymGame) -> object:
        return registered_code(environment.id) if environment.id else env

    def record(self, environment: GymGame, values: Values) -> SettingValues:
        return super().record(environment, {**values, "gymnasium_id": environment.id})


GYMNASIUM = _Gymnasium()
