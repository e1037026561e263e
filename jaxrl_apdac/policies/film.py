"""Recording episodes, and turning pictures of them into GIFs."""

import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from jaxrl_apdac.base.interface import TimeStep, Tree

_SIDE, _CAPTION_HEIGHT, _GAP = 192, 20, 4
_GREYS = 52
_COLOURS = 255 - _GREYS  # A GIF's 256th index is left to mark the pixels that have not changed.
_NEAREST_GREY = np.round(np.linspace(0, _GREYS - 1, 256)).astype(np.uint8)


class Camera:
    """Records observations when its `watch` is passed to `Evaluator.play`.

    It follows one batch of environments, so all the episodes must be played at the same time.
    """

    def __init__(self, max_steps: int) -> None:
        self._max_steps = max_steps
        self._episodes: list[list[Tree]] = []

    def watch(self, step: TimeStep, live: NDArray[np.bool_]) -> bool:
        """Record a step, and say whether the film is full, so that nothing more need be played."""
        if not self._episodes:
            self._episodes = [[] for _ in live]
        obs = jax.device_get(step.obs)
        for row in np.flatnonzero(live):
            self._episodes[row].append(jax.tree.map(lambda x, row=row: x[row].copy(), obs))
        return max(map(len, self._episodes)) >= self._max_steps

    def episodes(self) -> list[Tree]:
        """Return each episode's observations, stacked over time."""
        return [jax.tree.map(lambda *x: np.stack(x), *steps) for steps in self._episodes]


def in_batches(fn: Callable[[Tree], Tree], rows: Tree, size: int = 16) -> Tree:
    """Compute `fn(rows)` in batches of one size, so that any number of rows shares a program."""
    count = len(jax.tree.leaves(rows)[0])
    parts = [
        fn(jax.tree.map(lambda x, i=i: x.take(range(i, i + size), axis=0, mode="clip"), rows))
        for i in range(0, count, size)
    ]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *parts)


def grey(maps: NDArray[Any]) -> NDArray[np.uint8]:
    """Convert values from 0 to 1 into grey RGB images."""
    return np.repeat(np.round(255 * maps.clip(0, 1))[..., None], 3, -1).astype(np.uint8)


def newest_in_colour(frames: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the newest frame as RGB, from grey or colour frames stacked along the channels."""
    return frames[..., -1:].repeat(3, -1) if frames.shape[-1] % 3 else frames[..., -3:]


def attention_panels(
    frames: NDArray[np.uint8], attention: NDArray[Any], target: NDArray[Any] | None
) -> dict[str, NDArray[np.uint8]]:
    panels = {"frame": frames, "attention": grey(attention)}
    panels |= {} if target is None else {"target": grey(target)}
    return panels | {"masked frame": np.asarray(np.round(frames * attention[..., None]), np.uint8)}


def gif(panels: Mapping[str, NDArray[np.uint8]], frames_per_second: float) -> bytes:
    """Encode a GIF that plays RGB sequences side by side, with their keys as captions."""
    sequences, palette = _share_one_palette(list(panels.values()))
    page = Image.new("L", (len(panels) * (_SIDE + _GAP) - _GAP, _SIDE + _CAPTION_HEIGHT), "white")
    for place, caption in enumerate(panels):
        middle = (place * (_SIDE + _GAP) + _SIDE / 2, _CAPTION_HEIGHT / 2)
        ImageDraw.Draw(page).text(middle, caption, "black", anchor="mm", font_size=13)
    blank = Image.fromarray(_NEAREST_GREY[np.asarray(page)])
    frames = []
    for pictures in zip(*sequences, strict=True):
        frame = blank.copy()
        for place, picture in enumerate(pictures):
            large = Image.fromarray(picture).resize((_SIDE, _SIDE), Image.Resampling.NEAREST)
            frame.paste(large, (place * (_SIDE + _GAP), _CAPTION_HEIGHT))
        frame.putpalette(palette)
        frames.append(frame)
    file, duration = io.BytesIO(), round(1000 / frames_per_second)
    frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=duration, loop=0)
    return file.getvalue()


def _share_one_palette(
    sequences: Sequence[NDArray[np.uint8]],
) -> tuple[list[NDArray[np.uint8]], bytes]:
    """Return every pixel's index into one palette, and that palette.

    With one palette for the whole film, a GIF has to store only the pixels that change. The palette
    begins with greys, so that masks and captions are never tinted. Its other colours are spread
    evenly over those that occur. Favouring the common ones would give a small sprite the colour of
    its background.
    """
    pixels = np.concatenate([sequence.reshape(1, -1, 3) for sequence in sequences], axis=1)
    reduced = Image.fromarray(pixels).quantize(_COLOURS, Image.Quantize.MAXCOVERAGE)
    red, green, blue = pixels[0].T
    is_grey = (red == green) & (green == blue)
    indices = np.where(is_grey, _NEAREST_GREY[red], _GREYS + np.asarray(reduced)[0])
    parts = np.split(indices, np.cumsum([sequence[..., 0].size for sequence in sequences[:-1]]))
    shaped = [part.reshape(rgb.shape[:-1]) for part, rgb in zip(parts, sequences, strict=True)]
    return shaped, grey(np.linspace(0, 1, _GREYS)).tobytes() + bytes(reduced.getpalette() or ())
