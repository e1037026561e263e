"""The settings of an Atari run, beside those of its agent and its replay, and the presets."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from jaxrl_apdac.config import Config, Range, Values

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
    "learning_rate": 4e-4,
    "centre_images": True,
    "q_layers": "16x4/4,32x3/2,32x3/2",
    "q_hidden": "128",
    "q_norm": True,
    "attention_layers": "8x2/2,8x4/2,8x3",
    "attention_learning_rate": 4e-3,
    "sparsity_coef": 0.03,
}
PRESETS: dict[str, Values] = {"lean": _LEAN, "full": _FULL, "fast": _FAST, "small": _SMALL}


@dataclass(frozen=True, kw_only=True)
class BackgroundConfig(Config):
    """The game"""

    background: Literal["none", "noise", "added-noise", "natural"] = "added-noise"
    """What replaces the game's background. With --videos it is natural."""
    videos: Path | None = None
    """A folder of your own clips, for the natural background."""
    video_frames: Annotated[int, Range(2)] = 30_000
    """The most frames to take from those clips, at 34 kB each."""


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(Config):
    """The networks"""

    q_layers: str = "32x8/4,64x4/2,64x3"
    """The Q-network's convolutions, written like --attention-layers."""
    q_hidden: str = "512"
    """The widths of the dense layers that lead to its value, and of those to its advantages."""
    q_norm: bool = False
    """Put a layer norm before every ReLU of the Q-network."""
