"""Atari games as a family."""

from collections.abc import Collection

import numpy as np

from jaxrl_apdac.checks import flag, match
from jaxrl_apdac.config import Values, config_from, settings_of
from jaxrl_apdac.envs.atari.emulator import SIDE, STACK, GameConfig, Rules, bare_name, games
from jaxrl_apdac.envs.videos import survey
from jaxrl_apdac.families.atari.clips import inherited_clips
from jaxrl_apdac.families.atari.methods import METHODS
from jaxrl_apdac.families.atari.settings import PRESETS, BackgroundConfig, NetworkConfig
from jaxrl_apdac.families.family import Family
from jaxrl_apdac.families.off_policy.settings import (
    AttentionConfig,
    ReplayConfig,
    annealing_to_the_end,
    check_layers,
    check_replay,
    for_fine_tuning,
    refuse_idle,
    widths,
)
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.method import Method
from jaxrl_apdac.runs.schema import SettingValues
from jaxrl_apdac.settings import Settings

_OF_CLIPS = {"videos", "video_frames"}
_IDLE_WITH = {
    ("epsilon", 1): ("epsilon_steps",),
    ("gamma", 0): ("polyak",),
    ("attention_learning_rate", 0): ("attention_value_coef", "sparsity_coef"),
}


class _Atari(Family[str]):
    study, title, command, table = "atari", "Atari", "april", "ATARI"
    methods, default_method = METHODS, "april"
    presets, paper_preset = PRESETS, "full"
    configs = (ReplayConfig, BackgroundConfig, GameConfig, AttentionConfig, NetworkConfig)
    env_help = "An Atari game, such as pong or space_invaders."
    examples = ("pong",)
    named_settings = ("background",)

    def names(self) -> Collection[str]:
        return games()

    def find(self, env: object) -> str | None:
        return match(bare_name(env), games()) if isinstance(env, str) else None

    def refuse_idle(self, environment: str, values: Values, given: Values) -> None:
        refuse_idle(values, given, _IDLE_WITH)
        if given.get("episodic_life") and not _has_lives(environment):
            raise InputError(f"--episodic-life has no effect on {environment}, which has no lives")

    def complete(self, environment: str, values: Values, given: Values) -> Values:
        values = for_fine_tuning(annealing_to_the_end(values, given), given)
        background = given.get(
            "background", "natural" if values["videos"] else values["background"]
        )
        if background == "natural":
            if not values["videos"]:
                raise InputError("--background natural needs --videos, a folder of your own clips")
            return {**values, "background": background}
        for name in _OF_CLIPS & given.keys():
            raise InputError(f"{flag(name)} does not apply to --background {background}")
        return {name: value for name, value in values.items() if name not in _OF_CLIPS}

    def check(self, settings: Settings[str]) -> None:
        widths(settings.values, "q_hidden")
        check_replay(settings, STACK, settings.section(GameConfig).time_limit)
        check_layers(settings.values, "q_layers", SIDE)

    def record(self, environment: str, values: Values) -> SettingValues:
        """The videos count by what they hold, so their folder may move."""
        folder = config_from(BackgroundConfig, values).videos
        return super().record(
            environment, {**values, "videos": folder and survey(folder).fingerprint}
        )

    def inherited(self, environment: str, values: Values, source: SettingValues) -> SettingValues:
        return inherited_clips(config_from(BackgroundConfig, values), source)

    def paper_values(self, environment: str, method: Method, values: Values) -> Values:
        """The paper has every background, and one update a step however long an iteration is."""
        paper = super().paper_values(environment, method, values)
        free = {"rollout_steps", *settings_of(BackgroundConfig)}
        return {k: x for k, x in paper.items() if k not in free} | {
            "updates": values["rollout_steps"]
        }

    def run_name(self, values: Values) -> str:
        """`noise` has no suffix, as it was the default when the first runs were stored."""
        background = "" if values["background"] == "noise" else f"-{values['background']}"
        return super().run_name(values) + background


def _has_lives(game: str) -> bool:
    pool = Rules(game=game).pool(np.zeros(1, np.int32), threads=1)
    return bool(pool.reset(pool.ids).info["lives"][0])


ATARI = _Atari()
