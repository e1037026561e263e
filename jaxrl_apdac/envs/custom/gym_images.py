"""Where the image lies in a Gymnasium observation, and how its axes are laid out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from jaxrl_apdac.envs.custom.gym_source import checked_array, wrap_in
from jaxrl_apdac.interface import InputError

type Keys = tuple[str | int, ...]
"""The keys and indices that lead to one part of a nested observation."""

_FEW_CHANNELS = 4


@dataclass(frozen=True)
class Images:
    """Turns the observations of a space that holds one image into (height, width, channels)."""

    keys: Keys
    given_shape: tuple[int, ...]
    channels_first: bool
    ignored: tuple[str, ...]
    """The names of the observation's other parts."""

    @classmethod
    def of(cls, what: str, space: spaces.Space[Any]) -> "Images":
        parts = dict(_parts(space))
        shapes = {keys: part.shape or () for keys, part in parts.items() if _is_picture(part)}
        images = [keys for keys in shapes if parts[keys].dtype == np.uint8]
        if len(images) > 1:
            raise InputError(
                f"{what} must hold one image, got {', '.join(map(_location, images))}. To choose "
                f"or join them, {wrap_in('FilterObservation or TransformObservation')}"
            )
        if not images:
            got = " and ".join(_describe_space(keys, part) for keys, part in parts.items())
            remedy = (
                f"For levels from 0 to 255, {wrap_in('RescaleObservation and DtypeObservation')}"
                if shapes
                else f'To play from its "rgb_array" pictures, {wrap_in("AddRenderObservation")}'
            )
            raise InputError(
                f"{what} must be a Box of uint8 with shape (H, W), (H, W, C) or (C, H, W), or a "
                f"stack of those, alone or in a Dict; got {got}. {remedy}"
            )
        (keys,) = images
        ignored = tuple(_location(other) for other in parts if other != keys)
        return cls(keys, shapes[keys], _has_channels_first(what, shapes[keys]), ignored)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._arrange(np.zeros(self.given_shape, np.uint8)).shape

    def read(self, given: Any) -> NDArray[np.uint8]:
        try:
            for key in self.keys:
                given = given[key]
        except (LookupError, TypeError):
            raise InputError(
                f"an observation must hold {_location(self.keys)}, as its space says"
            ) from None
        return self._arrange(checked_array("the image", given, self.given_shape, np.uint8))

    def _arrange(self, image: NDArray[np.uint8]) -> NDArray[np.uint8]:
        image = np.moveaxis(image, -3, -1) if self.channels_first else np.atleast_3d(image)
        return np.concatenate(image, axis=-1) if image.ndim == 4 else image


def _parts(space: spaces.Space[Any], keys: Keys = ()) -> Iterator[tuple[Keys, spaces.Space[Any]]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _parts(part, (*keys, key))
    else:
        yield keys, space


def _is_picture(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and 2 <= len(space.shape) <= 4 and 0 not in space.shape


def _location(keys: Keys) -> str:
    return "obs" + "".join(f"[{key!r}]" for key in keys)


def _describe_space(keys: Keys, space: spaces.Space[Any]) -> str:
    is_box = isinstance(space, spaces.Box)
    kind = f"a Box of {space.dtype} with shape {space.shape}" if is_box else repr(space)
    return f"{kind} in {_location(keys)}" if keys else kind


def _has_channels_first(what: str, shape: tuple[int, ...]) -> bool:
    """Guess the layout. A stack defaults to channels last, so any image can be a stack of one."""
    frame = shape[-3:]
    if len(frame) < 3 or frame[2] <= _FEW_CHANNELS:
        return False
    first, last = _could_be_channels(*frame), _could_be_channels(*frame[::-1])
    if first == last and len(shape) == 3:
        raise InputError(
            f"cannot tell whether {what}, of shape {shape}, is (H, W, C) or (C, H, W). To make "
            f"it (1, H, W, C), {wrap_in('ReshapeObservation or TransformObservation')}"
        )
    return first and not last


def _could_be_channels(size: int, *others: int) -> bool:
    return size <= _FEW_CHANNELS or 2 * size <= min(others) or others[0] == others[1]
