"""Checks and conversions that all of a user's own environments share."""

import re
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxrl_apdac.base.checks import plain_name
from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.envs.control.tasks import TASKS

MAX_OBJECTS = 255
"""Labels are stored as bytes, and 0 is the background."""


def checked_name(name: str) -> str:
    """Check a task's name, which must also serve as the name of its folder of runs."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"name must be letters, digits, '_', '-' and '.', got {name!r}")
    if plain_name(name) in TASKS:
        raise InputError(f"the name {name!r} belongs to a built-in task; choose another")
    return name


def checked_count(what: str, value: int, least: int = 1) -> int:
    if not isinstance(value, Integral) or value < least:
        raise InputError(f"{what} must be a whole number of at least {least}, got {value!r}")
    return int(value)


def checked_value_range(bounds: tuple[float, float]) -> tuple[float, float]:
    if np.shape(bounds) != (2,) or not bounds[0] < bounds[1]:
        raise InputError(f"value_range must be (lowest, highest), got {bounds!r}")
    return float(bounds[0]), float(bounds[1])


def checked_outcome(reward: Any, *ends: Any) -> tuple[float, list[bool]]:
    """Check one step's reward and end-of-episode flags, and return them as Python values."""
    value = np.asarray(reward)
    if value.size != 1 or value.dtype.kind not in "biuf" or not np.isfinite(value).all():
        raise InputError(f"a reward must be one finite number, got {reward!r}")
    for end in ends:
        if np.size(end) != 1 or np.asarray(end).dtype.kind not in "biuf":
            raise InputError(f"whether an episode ended must be True or False, got {end!r}")
    return float(value.item()), [bool(end) for end in ends]


def stretch(actions: NDArray[np.float32], low: NDArray[Any], high: NDArray[Any]) -> NDArray[Any]:
    """Rescale actions from [-1, 1] to [low, high]."""
    low, high = low.astype(np.float64), high.astype(np.float64)
    return np.asarray(np.clip((low + high) / 2 + actions * (high - low) / 2, low, high))
