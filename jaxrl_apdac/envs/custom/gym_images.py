"""Where the image lies in a Gymnasium observation, and how its axes are laid out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.envs.custom.gym_source import checked_array, wrap_in

type Keys = tuple[str | int, ...]
"""The keys and indices that lead to one part of a nested observation."""

_FEW_CHANNELS = 4


@dataclass(frozen=True)
class Images:
    """Turns the observations of a space that holds one image into (height, width, channels)."""

    keys: Keys
    given_shape: tuple[int, ...]
    channels_first: bool
    is_boolean: bool
    ignored: tuple[str, ...]
    """The names of the observation's other parts."""

    @classmethod
    def of(cls, what: str, space: spaces.Space[Any]) -> "Images":
        parts = dict(_parts(space))
        pictures = {keys: part for keys, part in parts.items() if is_picture(part)}
        images = [keys for keys, part in pictures.items() if part.dtype == np.uint8]
        # Beside an image of uint8, booleans are more likely a mask than what is to be seen.
        images = images or [keys for keys, part in pictures.items() if part.dtype == bool]
        if len(images) > 1:
            raise InputError(
                f"{what} must hold one image, got {', '.join(map(_location, images))}. To choose "
                f"or join them, {wrap_in('TransformObservation')}"
            )
        if not images:
            got = " and ".join(_describe_space(keys, part) for keys, part in parts.items())
            raise InputError(
                f"{what} must be a Box of uint8 or bool with shape (H, W), (H, W, C) or (C, H, W), "
                f"or a stack of those, alone or in a Dict; got {got}. "
                + _how_to_get_an_image(next(iter(pictures.values()), None))
            )
        (keys,) = images
        ignored = tuple(_location(other) for other in parts if other != keys)
        shape, is_boolean = pictures[keys].shape, pictures[keys].dtype == bool
        # A grid of booleans, as in MinAtar, can have as many channels as rows and columns.
        is_grid = is_boolean and len(shape) == 3 and len(set(shape)) == 1
        channels_first = not is_grid and _has_channels_first(what, shape)
        return cls(keys, shape, channels_first, is_boolean, ignored)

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
        kind = np.bool_ if self.is_boolean else np.uint8
        image = checked_array("the image", given, self.given_shape, kind)
        return self._arrange(image * np.uint8(255) if self.is_boolean else image)

    def _arrange(self, image: NDArray[np.uint8]) -> NDArray[np.uint8]:
        image = np.moveaxis(image, -3, -1) if self.channels_first else np.atleast_3d(image)
        return np.concatenate(image, axis=-1) if image.ndim == 4 else image


def _parts(space: spaces.Space[Any], keys: Keys = ()) -> Iterator[tuple[Keys, spaces.Space[Any]]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _parts(part, (*keys, key))
    else:
        yield keys, space


def is_picture(space: spaces.Space[Any]) -> TypeGuard[spaces.Box]:
    return isinstance(space, spaces.Box) and 2 <= len(space.shape) <= 4 and 0 not in space.shape


def _how_to_get_an_image(picture: spaces.Box | None) -> str:
    if picture is None:
        return 'To play from its pictures, make it with render_mode="rgb_array", ' + wrap_in(
            "AddRenderObservation"
        )
    bounds = f"{picture.low.min():g}, {picture.high.max():g}"
    levels = (
        f"np.interp(image, ({bounds if picture.is_bounded() else 'darkest, brightest'}), (0, 255))"
    )
    return f"To make the image `np.uint8({levels})`, {wrap_in('TransformObservation')}"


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
            "it `image[None]` in the first case, or `np.moveaxis(image, 0, -1)[None]` in the "
            f"second, {wrap_in('TransformObservation')}"
        )
    return first and not last


def _could_be_channels(size: int, *others: int) -> bool:
    return size <= _FEW_CHANNELS or 2 * size <= min(others) or others[0] == others[1]
