"""What earlier releases did not store, filled in as their files are read.

The tables here are frozen. They say what a missing value meant, whatever today's default is.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrl_apdac.base.config import Values
from jaxrl_apdac.ops.trees import Named

UNKNOWN_LENGTH = -1
"""The length of an episode that began before checkpoints held lengths."""

_IMPALA = {"blocks": "2,2,2", "memory": "none", "frame_difference": False}
_DUELING = {"centre": False, "layer_norm": False, "mask_channel": False}
_PIXEL_ACTOR = {"mask_channel": False, "silhouettes": 0}


def complete_network(entry: Any) -> None:
    """Add to a record's `network` the options that came later. It may hold anything."""
    if isinstance(entry, dict):
        complete_network(entry.get("standard"))
        if entry.get("kind") == "impala" and isinstance(options := entry.get("options"), dict):
            options.update(_IMPALA | options)
        if entry.get("kind") == "dueling":
            entry.update(_DUELING | entry)
        if isinstance(pixel := entry.get("pixel"), dict):
            pixel.update(_PIXEL_ACTOR | pixel)


def complete_checkpoint(arrays: Named, family: str) -> Named:
    """Procgen's games without a clock lie wholly in their first era."""
    missing: Named = {}
    for prefix in ("", "games."):
        if (streams := arrays.get(f"{prefix}streams")) is not None:
            missing[f"{prefix}episode_lengths"] = np.full(len(streams), UNKNOWN_LENGTH)
    if family == "procgen" and "env.episodes" in arrays:
        missing["env.clock"] = np.zeros_like(arrays["env.episodes"])
    return missing | arrays


def chosen_settings(run: Mapping[str, Any]) -> list[str]:
    """A run without `chosen` recorded only its command's words."""
    flags = [word.partition("=")[0] for word in run.get("command", ()) if word.startswith("--")]
    names = [flag.removeprefix("--").replace("-", "_").removeprefix("no_") for flag in flags]
    return list(run.get("chosen", names))


def is_of_first_release(settings: Values) -> bool:
    """APRiL's runs of the first release are known by a setting that it did not have."""
    return "return_steps" not in settings


def without_later_settings[Value](
    given: Mapping[str, Value], saved: Values, defaults: Values
) -> dict[str, Value]:
    """Leave out the settings that were added after a run began, if they have their defaults.

    A new setting's default must reproduce what was done before it existed. So the run is the same,
    and it keeps the record that it has.
    """
    return {name: x for name, x in given.items() if name in saved or x != defaults.get(name)}
