"""A bank's file holds raw frames, a JSON index, the number of frames and a checksum, in order."""

import fcntl
import json
import math
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import Progress

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.base.paths import cache_root
from jaxrl_apdac.envs.videos.decode import GREY, DamagedClip, FrameFormat, check_decoder, decode
from jaxrl_apdac.envs.videos.listing import Clip, Survey, as_first_released, content_mark

EDITION, FIRST_EDITION = "-2", ""
"""Suffixes of banks' file names. The first release split some folders in another way."""
# A clip normally gives this many frames, but fewer if the bank would hold too few clips otherwise.
_FRAMES_PER_CLIP, _FEWEST_CLIPS = 100, 20
_HOLD_OUT_ONE_IN = 5
_SECONDS_BETWEEN_LINES = 10
_COMPARED_FRAMES = (0, 1, 2, 4, 8, 16, 32, 64)
_SAME_WITHIN = 2  # grey levels in a block of 10 x 10 pixels, on average


class Clips(NamedTuple):
    frames: NDArray[np.uint8]
    """The frames, all of one `FrameFormat`, in a read-only memory map that train and test share."""
    starts: NDArray[np.int64]
    lengths: NDArray[np.int64]


class Bank(NamedTuple):
    train: Clips
    test: Clips

    def everything(self) -> Clips:
        """Return all the clips, for a task that trains on none of them."""
        starts = np.concatenate([self.train.starts, self.test.starts])
        lengths = np.concatenate([self.train.lengths, self.test.lengths])
        return Clips(self.train.frames, starts, lengths)


class Index(NamedTuple):
    lengths: list[int]
    held_out: list[bool]
    warnings: list[str]


def bank_path(fingerprint: str, max_frames: int, form: FrameFormat, edition: str) -> Path:
    kind = "" if form == GREY else f"-{form.height}x{form.width}{form.mode}"
    return cache_root() / "videos" / f"{fingerprint}-{max_frames}{kind}{edition}.bank"


def read_bank(path: Path, form: FrameFormat) -> tuple[Bank, list[str]] | None:
    """Return the bank and its stored warnings, or None if the file is missing or damaged."""
    try:
        raw = np.memmap(path, np.uint8, "r")
    except (OSError, ValueError):
        return None
    if len(raw) <= 12 or zlib.crc32(raw[:-4].data) != int.from_bytes(raw[-4:].tobytes()):
        return None
    end = int.from_bytes(raw[-12:-4].tobytes()) * math.prod(form.shape)
    index = Index(**json.loads(raw[end:-12].tobytes()))
    frames = raw[:end].reshape(-1, *form.shape)
    lengths, held_out = np.array(index.lengths, np.int64), np.array(index.held_out)
    starts = np.cumsum(lengths) - lengths
    train, test = (Clips(frames, starts[mask], lengths[mask]) for mask in (~held_out, held_out))
    return Bank(train, test), index.warnings


def write_bank(path: Path, fill: Callable[[Callable[[bytes], None]], Index]) -> None:
    """Write the frames that `fill` passes to its argument. The caller must hold the lock."""
    partial, checksum = path.with_suffix(".partial"), 0

    def write(data: bytes) -> None:
        nonlocal checksum
        file.write(data)
        checksum = zlib.crc32(data, checksum)

    try:
        with partial.open("wb") as file:
            index = fill(write)
            write(json.dumps(index._asdict()).encode() + sum(index.lengths).to_bytes(8))
            file.write(checksum.to_bytes(4))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the lock on a bank. The system releases it if the process ends, even by a crash."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("Waiting for another job to decode these videos.", file=sys.stderr, flush=True)
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached_bank(
    fingerprint: str, max_frames: int, form: FrameFormat = GREY, edition: str = EDITION
) -> Bank | None:
    """Find a cached bank without its clips."""
    return _read(bank_path(fingerprint, max_frames, form, edition), form)


def _read(path: Path, form: FrameFormat) -> Bank | None:
    stored = read_bank(path, form)
    if stored is None:
        return None
    bank, warnings = stored
    for warning in warnings:
        _warn(warning)
    return bank


def open_bank(
    survey: Survey, max_frames: int, form: FrameFormat = GREY, edition: str = EDITION
) -> Bank:
    """Return a bank of at most `max_frames` frames. Only the first job to ask decodes them."""
    if max_frames < 2:
        raise InputError(f"--video-frames must be at least 2, got {max_frames}")
    survey = as_first_released(survey) if edition == FIRST_EDITION else survey
    path = bank_path(survey.fingerprint, max_frames, form, edition)
    if bank := _read(path, form):
        return bank
    if any(clip.is_video for clip in survey.clips):
        check_decoder()
    try:
        with locked(path):
            if bank := _read(path, form):
                return bank
            write_bank(path, lambda write: _fill(survey, max_frames, form, write))
            if stored := read_bank(path, form):
                return stored[0]
            raise OSError("the file does not read back as it was written")
    except OSError as error:
        raise OSError(
            f"cannot keep the decoded videos in {path.parent}: {error.strerror or error}. They "
            f"take up to {max_frames * math.prod(form.shape) / 1e6:,.1f} MB. Make room, set "
            "XDG_CACHE_HOME to another folder, or lower --video-frames."
        ) from None


def unseen(clips: Clips, seen: Clips) -> Clips:
    """Leave out the grey clips that look like one of `seen`, whatever their names and encodings."""
    if not (len(clips.starts) and len(seen.starts)):
        return clips
    others = _thumbnails(seen)
    gaps = [np.nanmean(np.abs(others - own), 1).min() for own in _thumbnails(clips)]
    is_new = np.array(gaps) > _SAME_WITHIN
    return Clips(clips.frames, clips.starts[is_new], clips.lengths[is_new])


def _thumbnails(clips: Clips) -> NDArray[np.float32]:
    """Return a row of a few shrunk frames for each clip. Frames past its end are NaN."""
    blocks = (GREY.height // 10, GREY.width // 10)
    small = np.full((len(clips.starts), len(_COMPARED_FRAMES), *blocks), np.nan, np.float32)
    for row, start, length in zip(small, clips.starts, clips.lengths, strict=True):
        frames = clips.frames[[start + time for time in _COMPARED_FRAMES if time < length]]
        row[: len(frames)] = frames.reshape(-1, blocks[0], 10, blocks[1], 10).mean((2, 4))
    return small.reshape(len(small), -1)


def _fill(
    survey: Survey, max_frames: int, form: FrameFormat, write: Callable[[bytes], None]
) -> Index:
    kept, lengths, warnings = list[Clip](), list[int](), list[str]()
    room, share = max_frames, min(_FRAMES_PER_CLIP, max(max_frames // _FEWEST_CLIPS, 1))
    with _progress() as show:
        for position, clip in enumerate(survey.clips):
            limit = min(room, max(share, room // (len(survey.clips) - position)))
            length, damage = 0, None
            try:
                for frame in decode(clip, limit, form):
                    write(frame.tobytes())
                    length += 1
                    show(max(1 - (room - length) / max_frames, position / len(survey.clips)))
            except DamagedClip as error:
                damage = error
            if length:
                kept.append(clip)
                lengths.append(length)
            if damage or not length:
                outcome = f"kept only {length} frames of" if length else "skipped"
                warnings.append(f"{outcome} {clip.name!r}: {damage or 'it has no frames'}")
                _warn(warnings[-1])
            if not (room := room - length):
                break
    if len(kept) < 2:
        raise InputError(
            f"{len(kept)} of the {len(survey.clips):,} clips in {survey.folder} can be read. At "
            "least two are needed, so that one can be held out."
        )
    scenes = _scenes(kept, survey.footage)
    return Index(lengths, [scene % _HOLD_OUT_ONE_IN == 1 for scene in scenes], warnings)


def _scenes(clips: Sequence[Clip], footage: Mapping[Clip, str]) -> list[int]:
    """Number each clip's scene from 0. Clips that match in name or content share a number."""
    from scipy.cluster.hierarchy import DisjointSet

    same_scene: DisjointSet[str] = DisjointSet()
    for clip in clips:
        content = "/" + content_mark(clip).hex()  # no name of footage starts with "/"
        same_scene.add(footage[clip])
        same_scene.add(content)
        same_scene.merge(footage[clip], content)
    numbers: dict[str, int] = {}
    return [numbers.setdefault(same_scene[footage[clip]], len(numbers)) for clip in clips]


@contextmanager
def _progress() -> Iterator[Callable[[float], None]]:
    """Yield a function that shows the share done, as a bar on a terminal or else as lines."""
    if sys.stderr.isatty():
        with Progress(console=Console(stderr=True)) as bar:
            task = bar.add_task("Decoding videos", total=1)
            yield lambda done: bar.update(task, completed=done)
            bar.update(task, completed=1)
        return
    next_line_at = 0.0

    def show(done: float) -> None:
        nonlocal next_line_at
        if time.monotonic() >= next_line_at:
            print(f"{done:4.0%} decoding videos", file=sys.stderr, flush=True)
            next_line_at = time.monotonic() + _SECONDS_BETWEEN_LINES

    yield show
    next_line_at = 0.0
    show(1)


def _warn(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr, flush=True)
