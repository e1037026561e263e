"""Small clips for tests. A frame is flat, and its grey level tells which it is."""

import av
import numpy as np
from PIL import Image

CODECS = {
    ".avi": ("avi", "mpeg4", "yuv420p"),
    ".gif": ("gif", "gif", "gray"),
    ".mkv": ("matroska", "mpeg4", "yuv420p"),
    ".mov": ("mov", "mpeg4", "yuv420p"),
    ".mp4": ("mp4", "mpeg4", "yuv420p"),
    ".webm": ("webm", "libvpx", "yuv420p"),
}


def flat(levels, height=32, width=48):
    return [np.full((height, width), level, np.uint8) for level in levels]


def write_video(path, frames, rotation=0, mirror=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    kind, codec, pixels = CODECS[path.suffix.lower()]
    with path.open("wb") as file, av.open(file, "w", kind) as container:
        stream = container.add_stream(codec, rate=25)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape
        stream.codec_context.pix_fmt = pixels
        if rotation or mirror:
            stream.set_display_rotation(rotation, hflip=mirror)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(Image.fromarray(frame))))
        container.mux(stream.encode())
    return path


def write_sound(path):
    with av.open(path, "w") as container:
        stream = container.add_stream("aac", rate=8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux(stream.encode(frame))
        container.mux(stream.encode())


def write_pictures(folder, frames, name="{}.jpg"):
    folder.mkdir(parents=True, exist_ok=True)
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / name.format(number))


def write_clips(folder, count=3, frames=8):
    """Clip `i` brightens by 16 levels from `20 + 210 * i / count`. Returns the folder."""
    for clip in range(count):
        levels = 20 + 210 * clip // count + 16 * np.arange(frames) // frames
        write_video(folder / f"clip-{clip}.mp4", flat(levels))
    return folder
