"""The largest sizes and counts that are accepted. Each is far above what a run can use.

Past a limit comes a refusal, before anything is built. Below it, a run may still be refused because
this machine lacks the memory for it.
"""

import re
from collections.abc import Mapping

from jaxrl_apdac.base.interface import SettingError

LARGEST_COUNT = 2**31 - 1
"""Arrays are sized and indexed with 32 bits."""
MOST_DIGITS = 30
"""Of a whole number, as it is written."""
MOST_NESTING = 20
"""Of the lists and tables in a sweep file."""
MOST_SWEEP_BYTES, MOST_SWEEP_JOBS, MOST_SWEEP_SEEDS = 1_000_000, 100_000, 1_000_000
MOST_LAYERS = 100
"""In a setting that lists layers, such as `critic_hidden`."""
WIDEST_LAYER = 65_536
"""In units or channels."""

LARGEST = {
    "steps": 10**12,
    "num_envs": 100_000,
    "rollout_steps": 100_000,
    "batch_size": 100_000,
    "updates": 100_000,
    "epochs": 1_000,
    "value_epochs": 1_000,
    "auxiliary_epochs": 1_000,
    "auxiliary_every": 1_000,
    "frame_stack": 64,
    "image_size": 2_048,
    "random_shift": 2_048,
    "seeds": 100_000,
    "eval_episodes": 1_000_000,
    "curve_episodes": 1_000_000,
    "video_frames": 1_000_000,
    "embedding": WIDEST_LAYER,
    "classifier_hidden": WIDEST_LAYER,
    "eval_every": 10**12,
    "save_every": 10**12,
}
"""By the name of the setting. Any other whole number has the limit `LARGEST_COUNT`."""

_LISTS_OF_LAYERS = (
    *("actor_hidden", "critic_hidden", "state_hidden", "q_hidden"),
    *("actor_layers", "attention_layers", "q_layers"),
)


def check_limits(values: Mapping[str, object]) -> None:
    for name, value in values.items():
        if isinstance(value, int) and value > (largest := LARGEST.get(name, LARGEST_COUNT)):
            raise SettingError(name, f"must be at most {largest:,}")
        if name in _LISTS_OF_LAYERS and isinstance(value, str):
            if value.count(",") >= MOST_LAYERS:
                raise SettingError(name, f"must list at most {MOST_LAYERS} layers")
            if any(float(number) > WIDEST_LAYER for number in re.findall(r"[0-9]+", value)):
                raise SettingError(name, f"must have no number above {WIDEST_LAYER:,}")
