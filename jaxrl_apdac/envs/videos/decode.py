"""One clip as upright frames, stretched to one size."""

import importlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.envs.videos.listing import Clip

if TYPE_CHECKING:
    from av import VideoFrame

# FFmpeg detects a format from the content, and some formats are lists of other files or URLs.
_SELF_CONTAINED = {
    "format_whitelist": "mov,avi,matroska,gif,mpegts,mpeg,flv",
    "protocol_whitelist": "none",
}


class FrameFormat(NamedTuple):
    height: int
    width: int
    mode: Literal["L", "RGB"]
    """Pillow's name for grey or for colour."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.height, self.width) + ((3,) if self.mode == "RGB" else ())


GREY = FrameFormat(210, 160, "L")
"""Atari's screen."""
COLOUR = FrameFormat(100, 100, "RGB")
"""The largest default image of a control task."""


class DamagedClip(Exception):
    """A clip cannot be decoded any further. The frames that it has already given are good."""


def check_decoder() -> None:
    try:
        importlib.import_module("av")
    except ImportError:
        raise InputError(
            "reading videos needs PyAV, which is the video extra: pip install av"
        ) from None


def decode(clip: Clip, limit: int, form: FrameFormat) -> Iterator[NDArray[np.uint8]]:
    """Yield the first `limit` frames of a clip."""
    paths = clip.paths()
    if clip.is_video:
        return _video(paths[0], limit, form)
    return (_picture(path, form) for path in paths[:limit])


def _video(path: Path, limit: int, form: FrameFormat) -> Iterator[NDArray[np.uint8]]:
    import av

    try:
        # Given a path, FFmpeg would read a name such as `a:b.mp4` as a protocol.
        with path.open("rb") as file, av.open(file, "r", options=_SELF_CONTAINED) as container:
            cover = av.stream.Disposition.attached_pic
            tracks = [track for track in container.streams.video if not track.disposition & cover]
            if not tracks:
                raise DamagedClip("it has no video track")
            for frame in itertools.islice(container.decode(tracks[0]), limit):
                if frame.is_corrupt:
                    raise DamagedClip("a frame is corrupt")
                yield _as_displayed(frame, form)
    except (av.FFmpegError, OSError, ValueError) as error:
        raise DamagedClip(getattr(error, "strerror", None) or error) from None


def _as_displayed(frame: "VideoFrame", form: FrameFormat) -> NDArray[np.uint8]:
    """Rotate and mirror a frame by its display matrix, which maps (x, y) to (ax + cy, bx + dy)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5] if matrix else (1, 0, 0, 0, 1)
    sideways = abs(b) > abs(a)
    height, width = (form.width, form.height) if sideways else (form.height, form.width)
    picture = frame.to_image(width=width, height=height, interpolation="AREA")
    pixels = np.asarray(picture.convert(form.mode))
    pixels, down, across = (pixels.swapaxes(0, 1), b, c) if sideways else (pixels, d, a)
    return pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]


def _picture(path: Path, form: FrameFormat) -> NDArray[np.uint8]:
    try:
        with Image.open(path, formats=("JPEG", "PNG")) as stored:
            stored.draft(form.mode, (form.height, form.height))
            picture = ImageOps.exif_transpose(stored)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        raise DamagedClip(f"{path.name!r} cannot be read as a picture") from None
    if picture.mode == "I;16":  # converting would clip it to white
        picture = picture.point(lambda level: level / 257)
    return np.asarray(
        picture.convert(form.mode).resize((form.width, form.height), Image.Resampling.BOX)
    )
