"""The settings and presets of the Atari games."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np

from jaxrl_apdac.base.checks import flag, match
from jaxrl_apdac.base.config import Config, Fraction, Range, Values, config_from, settings_of
from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.base.method import Method
from jaxrl_apdac.envs.atari import SIDE, STACK, GameConfig, Rules, bare_name, games
from jaxrl_apdac.envs.videos.listing import survey
from jaxrl_apdac.families.april.clips import inherited_clips
from jaxrl_apdac.families.april.settings import (
    AttentionConfig,
    ReplayConfig,
    annealing_to_the_end,
    check_layers,
    check_replay,
    for_fine_tuning,
    refuse_idle,
    widths,
)
from jaxrl_apdac.families.family import Family
from jaxrl_apdac.families.methods import ATARI_METHODS
from jaxrl_apdac.runs.records import SettingValues
from jaxrl_apdac.training.settings import Settings

# The paper's values, and ours where it is silent, wherever the control tasks declare others.
_FULL: Values = {
    "steps": 10_000_000,
    "save_every": 10_000_000,
    "eval_episodes": 30,
    "num_envs": 64,
    "rollout_steps": 25,
    "updates": 25,
    "replay_size": 250_000,
    "batch_size": 512,
    "local_norm": False,
}
_FAST = {**_FULL, "attention_layers": "8x5,8x5"}
_SMALL = _FAST | {
    "steps": 64_000,
    "eval_episodes": 4,
    "curve_episodes": 2,
    "rollout_steps": 5,
    "updates": 5,
    "replay_size": 20_000,
    "batch_size": 32,
    "warmup_steps": 1280,
}
_LEAN: Values = {
    **_FULL,
    "steps": 400_000,
    "anneal_steps": 420_000,
    "eval_every": 40_000,
    "eval_episodes": 10,
    "curve_episodes": 2,
    "updates": 200,
    "replay_size": 100_000,
    "batch_size": 32,
    "return_steps": 5,
    "warmup_steps": 8000,
    "epsilon": 0.02,
    "epsilon_steps": 60_000,
    "polyak": 0.99,
    "adam_eps": 1e-5,
    "optimizer": "soap",
    "learning_rate": 4e-4,
    "centre_images": True,
    "q_layers": "16x4/4,32x3/2,32x3/2",
    "q_hidden": "128",
    "q_norm": True,
    "attention_layers": "8x2/2,8x4/2,8x3",
    "attention_learning_rate": 4e-3,
    "sparsity_coef": 0.03,
    "sprite_coef": 0.05,
}
_STRONG: Values = {
    **_LEAN,
    "imitation_batch": 32,
    "clutter": 0.5,
    "mask_channel": True,
    "attention_layers": "16x2/2,16x4/2,16x3",
    "local_norm": True,
}
PRESETS: dict[str, Values] = {
    "lean": _LEAN,
    "full": _FULL,
    "fast": _FAST,
    "small": _SMALL,
    "strong": _STRONG,
}
_OF_CLIPS = {"videos", "video_frames", "clutter"}
_IDLE_WITH = {
    ("epsilon", 1): ("epsilon_steps",),
    ("gamma", 0): ("polyak",),
    ("attention_learning_rate", 0): ("attention_value_coef", "sparsity_coef", "sprite_coef"),
    ("optimizer", "adam"): ("soap_rate",),
}


@dataclass(frozen=True, kw_only=True)
class BackgroundConfig(Config):
    """The game"""

    background: Literal["none", "noise", "added-noise", "natural"] = "added-noise"
    """What replaces the game's background. With --videos it is natural."""
    videos: Path | None = None
    """A folder of your own clips, for the natural background."""
    video_frames: Annotated[int, Range(2)] = 30_000
    """The most frames to take from those clips, at 34 kB each."""
    clutter: Fraction = 0.0
    """The share of training in which generated, moving clutter replaces those clips."""


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(Config):
    """The networks"""

    q_layers: str = "32x8/4,64x4/2,64x3"
    """The Q-network's convolutions, written like --attention-layers."""
    q_hidden: str = "512"
    """The widths of the dense layers that lead to its value, and of those to its advantages."""
    q_norm: bool = False
    """Put a layer norm before every ReLU of the Q-network."""


class _Atari(Family[str]):
    name, title, command, table = "atari", "Atari", "april", "ATARI"
    methods, default_method = ATARI_METHODS, "april"
    presets, paper_preset = PRESETS, "full"
    configs = (ReplayConfig, BackgroundConfig, GameConfig, AttentionConfig, NetworkConfig)
    env_help = "An Atari game, such as pong or space_invaders."
    builder = "jaxrl_apdac.families.april.atari:build"
    player = "jaxrl_apdac.families.april.atari:player"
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
        config = config_from(BackgroundConfig, values)
        return inherited_clips(config.videos, config.video_frames, source)

    def paper_values(self, environment: str, method: Method, values: Values) -> Values:
        """The paper has every background, and one update a step however long an iteration is."""
        paper = super().paper_values(environment, method, values)
        free = {"rollout_steps", *settings_of(BackgroundConfig).keys() - {"clutter"}}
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
