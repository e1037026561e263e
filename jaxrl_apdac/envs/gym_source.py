"""From a Gymnasium id or factory to fresh environments, and how their images are laid out."""

import difflib
import importlib
import re
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import get_env_id
from numpy.typing import NDArray

from jaxrl_apdac.checks import plain_name
from jaxrl_apdac.interface import InputError

type Env = gymnasium.Env[Any, Any]
type Factory = Callable[[], Env]

_FALLBACK_TIME_LIMIT = 10_000
_FEW_CHANNELS = 4


class Source(NamedTuple):
    """A kind of environment, and what one of them declared."""

    make: Factory
    id: str | None
    """As registered, after any `module:`. None for a factory."""
    name: str
    """Fit for a folder."""
    observation_space: spaces.Space[Any]
    action_space: spaces.Space[Any]
    own_time_limit: int | None

    @property
    def time_limit(self) -> int:
        """There always is one, or an evaluation might never end."""
        return self.own_time_limit or _FALLBACK_TIME_LIMIT


def open_source(env: str | Factory) -> Source:
    known = _find(env) if isinstance(env, str) else None
    if known is None and (isinstance(env, gymnasium.Env) or not callable(env)):
        raise InputError(
            f"expected a Gymnasium id or a function that makes a new environment, got {env!r}"
        )
    make = partial(_make, known or env)
    with closing(make()) as probe:
        label = probe.spec.id if probe.spec else type(probe.unwrapped).__name__
        limited = probe.has_wrapper_attr("_max_episode_steps")  # `spec` needs a registered one
        return Source(
            make,
            known,
            re.sub(r"[^\w.-]", "-", label),
            getattr(probe, "observation_space", spaces.Space()),
            getattr(probe, "action_space", spaces.Space()),
            int(probe.get_wrapper_attr("_max_episode_steps")) if limited else None,
        )


def _find(given: str) -> str:
    """The id that is meant, whatever its letter case. Without a version, it is the newest."""
    module, colon, name = given.rpartition(":")
    if colon:
        try:
            importlib.import_module(module)
        except (ImportError, TypeError, ValueError) as error:
            raise InputError(f"cannot import {module!r} for {given!r}: {error}") from error
    specs = sorted(gymnasium.registry.values(), key=lambda spec: spec.version or 0)
    ids = {plain_name(get_env_id(spec.namespace, spec.name, None)): spec.id for spec in specs}
    ids |= {plain_name(spec.id): spec.id for spec in specs}
    if found := name if name in gymnasium.registry else ids.get(plain_name(name)):
        return module + colon + found
    close = dict.fromkeys(ids[key] for key in difflib.get_close_matches(plain_name(name), ids, 4))
    hint = f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
    advice = "" if colon else " Write MODULE:ID for one that importing MODULE registers."
    raise InputError(f"unknown Gymnasium environment {name!r}.{hint}{advice}")


def _make(env: str | Factory) -> Env:
    try:
        made = gymnasium.make(env, disable_env_checker=True) if isinstance(env, str) else env()
    except gymnasium.error.Error as error:
        raise InputError(f"Gymnasium cannot make the environment: {error}") from error
    if not isinstance(made, gymnasium.Env):
        raise InputError(f"the factory must return one gymnasium.Env, got {made!r}")
    return made


def checked_array(what: str, given: Any, shape: tuple[int, ...], kind: type[Any]) -> NDArray[Any]:
    """An array of this shape whose dtype is, or is a kind of, `kind`."""
    array = np.asarray(given)
    if array.shape != shape or not np.issubdtype(array.dtype, kind):
        got = f"{array.dtype} of shape {array.shape}"
        raise InputError(
            f"{what} must be {kind.__name__} of shape {shape}, as its space says, "
            f"got {type(given).__name__ if array.dtype == object else got}"
        )
    return array


@dataclass(frozen=True)
class Images:
    """Turns the images of a space into (height, width, channels)."""

    given: tuple[int, ...]
    channels_first: bool

    @classmethod
    def of(cls, what: str, space: spaces.Space[Any]) -> "Images":
        is_box = isinstance(space, spaces.Box)
        shape = space.shape or ()
        if not is_box or space.dtype != np.uint8 or not 2 <= len(shape) <= 4 or 0 in shape:
            got = f"a Box of {space.dtype} with shape {shape}" if is_box else repr(space)
            raise InputError(
                f"{what} must be a Box of uint8 with shape (H, W), (H, W, C), (C, H, W) or "
                f"(frames, H, W, C), got {got}"
            )
        if len(shape) != 3 or shape[2] <= _FEW_CHANNELS:
            return cls(shape, channels_first=False)
        first, last = _could_be_channels(*shape), _could_be_channels(*shape[::-1])
        if first == last:
            raise InputError(
                f"cannot tell whether {what}, of shape {shape}, is (H, W, C) or (C, H, W); "
                "reshape it to (1, H, W, C)"
            )
        return cls(shape, channels_first=first)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.read(np.zeros(self.given, np.uint8)).shape

    def read(self, given: Any) -> NDArray[np.uint8]:
        image = checked_array("the image", given, self.given, np.uint8)
        if image.ndim == 4:
            return np.concatenate(image, axis=-1)
        return np.moveaxis(image, 0, -1) if self.channels_first else np.atleast_3d(image)


def _could_be_channels(size: int, *others: int) -> bool:
    return size <= _FEW_CHANNELS or 2 * size <= min(others) or others[0] == others[1]
